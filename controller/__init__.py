"""The daemon: a pure core, and thin shells for OpenFlow, P4Runtime and HTTP."""
