"""Mininet topologies, the lab, packet capture and the pytest plugin."""
