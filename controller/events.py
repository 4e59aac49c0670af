"""The seam between the pure core and a shell: events in, messages out.

A shell speaks one protocol to the switches and decides nothing. For each switch it carries out
messages in the order given, and reports events in the order they happened.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from closcast.fabric import Fabric
from closcast.rules.model.table import Action, GroupEntry, Output, Rule, RuleKey, RuleTable

Lack = Literal["flows", "groups", "tables", "set_field"]
"""What a switch turned out to be short of."""

UNREADABLE: tuple[Action, ...] = (Output(0),)
"""In a table that was read, actions that we never write. No plan has it, so it gets replaced."""


@dataclass(frozen=True, slots=True)
class Features:
    """What a switch holds and can do, in the terms of `Switch`. None means no limit."""

    flow_budget: int | None = None
    group_budget: int | None = None
    tables: int | None = None
    set_field: bool = True


@dataclass(frozen=True, slots=True)
class Connected:
    dpid: int
    features: Features
    ports: Mapping[int, bool]
    """Each port's number, and whether it is up."""


@dataclass(frozen=True, slots=True)
class Disconnected:
    """Whatever the switch had not answered is void."""

    dpid: int


@dataclass(frozen=True, slots=True)
class PortChanged:
    dpid: int
    port: int
    up: bool


@dataclass(frozen=True, slots=True)
class PacketIn:
    dpid: int
    port: int
    frame: bytes


@dataclass(frozen=True, slots=True)
class Confirmed:
    """Answers a `Write`: all of it is in the switch."""

    dpid: int
    batch: int


@dataclass(frozen=True, slots=True)
class Rejected:
    """Answers a `Write`: some of it is not in the switch."""

    dpid: int
    batch: int
    reason: str
    lack: Lack | None = None


@dataclass(frozen=True, slots=True)
class TableRead:
    """Answers a `Read`, with closcast's own entries only."""

    dpid: int
    table: RuleTable
    byte_counts: Mapping[RuleKey, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RuleRemoved:
    """One of closcast's rules has left a switch, whoever removed it."""

    dpid: int
    key: RuleKey


Event = (
    Connected
    | Disconnected
    | PortChanged
    | PacketIn
    | Confirmed
    | Rejected
    | TableRead
    | RuleRemoved
)


class Edit(NamedTuple):
    """Adds an entry (`old` is None), deletes one (`new` is None), or replaces one in place."""

    old: Rule | GroupEntry | None
    new: Rule | GroupEntry | None


@dataclass(frozen=True, slots=True)
class Write:
    """Apply the edits in order, then answer with `Confirmed` or `Rejected`."""

    dpid: int
    batch: int
    edits: list[Edit]


@dataclass(frozen=True, slots=True)
class Read:
    """Answer with `TableRead`: the table after every earlier `Write` and before any later one."""

    dpid: int


@dataclass(frozen=True, slots=True)
class PacketOut:
    dpid: int
    port: int
    frame: bytes


@dataclass(frozen=True, slots=True)
class Disconnect:
    """Close the connection, and report `Disconnected`."""

    dpid: int


Message = Write | Read | PacketOut | Disconnect


class PortCounts(NamedTuple):
    rx_packets: int
    tx_packets: int
    rx_bytes: int
    tx_bytes: int


class Shell(Protocol):
    """Every method is called on the daemon's asyncio loop, and none may block it."""

    async def start(self, post: Callable[[Event], None]) -> str:
        """Start to report events through `post`. Returns where the shell listens, for people."""

    def rewire(self, fabric: Fabric) -> None:
        """The fabric has changed. Called before the writes that follow from it."""

    def send(self, message: Message) -> None:
        """A message for a switch that is not connected is dropped."""

    async def port_counts(self) -> dict[int, dict[int, PortCounts]]:
        """For each connected switch's dpid, the counters of each port."""

    async def stop(self) -> None:
        """Close every connection, and leave the rules in place."""
