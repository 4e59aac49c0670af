"""A multicast group, as its user asks for it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Group:
    """Who sends and who receives. A sender never gets its own packets, even if it is a receiver."""

    name: str
    receivers: tuple[str, ...]
    senders: tuple[str, ...] | None = None
    """None lets any host send."""
    address: str | None = None
    """None lets the planner choose one. Once chosen, it never changes."""
    weight: float = 1.0
    """Relative traffic. Heavier groups get the scarce entries first."""
    private: bool = False
    """No copy may reach a host outside the group. This is no access control."""
    source_specific: bool = False
    """Carries only its one sender's packets, so it can share its address with other groups."""
