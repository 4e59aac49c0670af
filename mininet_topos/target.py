"""What forwards packets in a lab. A new kind of switch is one subclass and one line in `TARGETS`.

A target works from the caller's process, through `lab.start` and `lab.run`. By the time of `start`
each port in `lab.wiring.ports[switch]` is an interface in the switches' namespace.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pkgutil import resolve_name
from typing import Any

from closcast.errors import InputError
from closcast.fabric import Fabric
from closcast.fabric.names import suggest

from .site import Site

TARGETS = {"ovs": "ovs:OpenVSwitch", "dummy": "ovs:Dummy", "bmv2": "bmv2:Bmv2"}


class Target(ABC):
    has_hosts = True
    has_bfd = False
    shares_socket = True
    """Frames on several ports count against one socket: the switch's, or else their sender's."""
    headroom = 0
    """Bytes that the switches may add to a frame between them."""

    def __init__(
        self, lab: Site, table_sizes: dict[str, int], bfd: bool = False, datapath: str | None = None
    ) -> None:
        """`table_sizes`: for each switch with a limit, the most flows that one table may take."""
        self.lab = lab
        self.table_sizes = table_sizes
        self.bfd = bfd
        self.datapath = datapath

    @classmethod
    @abstractmethod
    def missing(cls) -> list[str]:
        """What this machine lacks, each with its fix."""

    @classmethod
    def choose(cls, datapath: str) -> str | None:
        """The datapath that its switches would have, if they know of such a thing."""
        if datapath != "auto":
            raise InputError(f"only the target ovs has a choice of datapath: drop {datapath!r}")
        return None

    @classmethod
    def lacks_for(cls, datapath: str) -> list[str]:
        """As `missing`, for one datapath."""
        return []

    @classmethod
    def adapt(cls, fabric: Fabric) -> Fabric:
        """The fabric as the daemon should know it."""
        return fabric

    def daemon_options(self) -> dict[str, Any]:
        """Flags for `closcast serve`, such as `{"target": "p4runtime"}`."""
        return {}

    @abstractmethod
    def start(self) -> None:
        """Start every switch, empty."""

    @abstractmethod
    def connect(self, controllers: Sequence[str]) -> None:
        """The daemons, if there are any, now listen for OpenFlow at these addresses."""

    @abstractmethod
    def power_off(self, switch: str) -> None:
        """Make a switch drop its controller and forget its rules. The lab sees to its links."""

    @abstractmethod
    def power_on(self, switch: str) -> None: ...

    def set_down(self, down: Collection[int]) -> None:  # noqa: B027
        """Exactly these links are down now. Their interfaces already show it."""

    @abstractmethod
    def flows(self, switch: str) -> list[str]:
        """One line for each flow entry, as the switch tells it: sorted, without statistics."""

    @abstractmethod
    def group_entries(self, switch: str) -> list[str]: ...

    def snapshot(self) -> object:
        """Something that differs once any switch's rules or settings do."""
        return [(self.flows(s.name), self.group_entries(s.name)) for s in self.lab.fabric.switches]


def find_target(name: str) -> type[Target]:
    if name not in TARGETS:
        known = ", ".join(TARGETS)
        raise InputError(f"no target {name!r}{suggest(name, TARGETS)}: there are {known}")
    target: type[Target] = resolve_name(f"{__package__}.{TARGETS[name]}")
    return target
