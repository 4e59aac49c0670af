"""Jobs on real machines: `launcher` runs here, and through ssh starts a `keeper` on each host."""

from closcast.remote.launcher import RemoteJob, parse_hosts

__all__ = ["RemoteJob", "parse_hosts"]
