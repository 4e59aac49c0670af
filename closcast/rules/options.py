"""How to plan: everything that shapes the rules, other than the fabric and the groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from closcast.errors import InputError

PRIORITIES = 100
"""closcast uses this many priorities, from `Options.first_priority` up."""
OVERFLOWS = ("refuse", "merge")
LEAST = "least"
"""As the flow budget of an offline plan, it asks for the least at which every group fits."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    encoding: str | Callable[..., Any] = "auto"
    """A name, `file.py:name`, or the function itself."""
    algorithm: str | Callable[..., Any] = "default"
    """The tree algorithm, likewise."""
    flow_budget: int | None = None
    """Caps every switch; one with a smaller budget of its own keeps that."""
    group_budget: int | None = None
    overflow: str = "refuse"
    """What becomes of a group that does not fit: `refuse` it, or `merge` it and allow strays."""
    multicast_only: bool = False
    """Share the switches: no unicast, ARP, LLDP or catch-all rule."""
    relay_arp: bool = False
    """Send all ARP and neighbour discovery through the daemon, not over the broadcast tree."""
    first_table: int = 0
    table_count: int | None = None
    """How many tables to use, from `first_table` on. None means all that the switch has."""
    first_priority: int = 1000
    first_group_id: int = 1
    address_pool: str = "239.0.0.0/8"
    """Where groups without an address get theirs."""
    label_range: str = "238.0.0.0/8"
    """Under `prefix`, the destination addresses that are labels written by agents."""
    over_cover: bool = False
    """Under `prefix`, take a whole block when most of it is wanted: fewer copies, some strays."""

    def __post_init__(self) -> None:
        for kind, plugin in ("encoding", self.encoding), ("algorithm", self.algorithm):
            if not (isinstance(plugin, str) or callable(plugin)):
                raise InputError(
                    f"the {kind} is a name, file.py:name or a function, not {plugin!r}"
                )
        if isinstance(self.flow_budget, str):
            raise InputError(
                f"a flow budget is a number, or for a plan {LEAST!r}, not {self.flow_budget!r}"
            )

    @property
    def merges(self) -> bool:
        """Whether groups with different receivers may share rules."""
        return "merge" in (self.overflow, self.encoding)
