"""The daemon's conversations with hosts, routers and cables."""
