"""Multicast that fits a datacenter fabric's switches, and collectives that use it."""
