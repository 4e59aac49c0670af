"""The daemon's timers, in seconds, and its limits."""

from dataclasses import dataclass
from ipaddress import IPv4Address


@dataclass(frozen=True, slots=True, kw_only=True)
class DaemonSettings:
    switch_timeout: float = 10
    """How long a switch that is not connected is waited for, before its links count as down."""
    flap_hold: float = 60
    """The longest that a flapping link is held down. 0 turns damping off."""
    poll: float = 10
    """How often to read back each switch's table and ports. 0 never does, nor probes links."""
    query_interval: float = 125
    leave_time: float = 2
    """How long after a leave another member on the same port has to speak up."""
    querier_address: IPv4Address | None = None
    """The source of queries. None takes an address near each host's own."""
    groups_per_port: int = 4096
    """The most IGMP and MLD memberships that one port may hold."""
    addresses_per_port: int = 64
    """The most addresses that are learned behind one port."""
    address_age: float = 300
    """How long a learned address is kept that is neither heard of nor answers."""
    packet_rate: float = 200
    """The most frames a second that are read from one port, of each kind."""
    group_id_count: int = 32_768
    dry_run: bool = False
