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

Lack = Literal[
    "flows",
    "groups",
    "tables",
    "set_field",
    "masks",
    "in_port",
    "late_rewrites",
    "copies",
    "flow_statistics",
]
"""What a switch turned out to be short of: a size, or one of the abilities in `Features`."""

UNREADABLE: tuple[Action, ...] = (Output(0),)
"""In a table that was read, actions that we never write. No plan has it, so it gets replaced."""


@dataclass(frozen=True, slots=True)
class Features:
    """What a switch holds and can do, in the terms of `Switch`. None means no limit."""

    flow_budget: int | None = None
    group_budget: int | None = None
    tables: int | None = None
    set_field: bool = True
    masks: bool = True
    in_port: bool = True
    late_rewrites: bool = True
    """It takes a rewrite after an output."""
    copies: bool = True
    """It takes several outputs in one rule."""
    flow_statistics: bool = True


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
    lag: float = 0
    """The most seconds by which those counts may be out of date."""
    clock: float = 0
    """When the shell read them, in real seconds. The core's own time may stand still."""


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Answers a `Read`: the switch would not list its entries."""

    dpid: int
    reason: str


class PortCounts(NamedTuple):
    rx_packets: int
    tx_packets: int
    rx_bytes: int
    tx_bytes: int
    dropped: tuple[int, int] | None = None
    """The frames that it had no room for, received and to be sent. None if it does not tell."""


@dataclass(frozen=True, slots=True)
class PortsRead:
    """Answers `ReadPorts` with what the switch would tell: states, and counters."""

    dpid: int
    ports: Mapping[int, bool]
    counts: Mapping[int, PortCounts]
    clock: float = 0
    """As in `TableRead`."""
    uptime: float | None = None
    """The same moment by the switch's own clock, if it tells."""


@dataclass(frozen=True, slots=True)
class Rival:
    """Another daemon, on another state, controls these switches. None: it has gone."""

    problem: str | None
    prevails: bool = False
    """We have left the switches to it, for good."""


@dataclass(frozen=True, slots=True)
class Demoted:
    """A daemon of a later generation has claimed a switch."""

    dpid: int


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
    | Unreadable
    | PortsRead
    | RuleRemoved
    | Rival
    | Demoted
)


class Edit(NamedTuple):
    """Adds an entry (`old` is None), deletes one (`new` is None), or replaces one in place."""

    old: Rule | GroupEntry | None
    new: Rule | GroupEntry | None


@dataclass(frozen=True, slots=True)
class Write:
    """Apply the edits in order, then answer with `Confirmed` or `Rejected`.

    With no edits it is a beat, which the switch itself must still answer.
    """

    dpid: int
    batch: int
    edits: list[Edit]


@dataclass(frozen=True, slots=True)
class Read:
    """Answer with `TableRead`: the table after every earlier `Write` and before any later one."""

    dpid: int
    wipe: bool = False
    """Delete our flows instead of listing them."""
    may_write: bool = True
    """The shell may first rewrite rules whose form is out of date, and whose meaning is not."""


@dataclass(frozen=True, slots=True)
class ReadPorts:
    """Answer with `PortsRead`, once every earlier message has been dealt with."""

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


Message = Write | Read | ReadPorts | PacketOut | Disconnect


class Term(NamedTuple):
    """One daemon's time in charge."""

    post: Callable[[Event], None]
    admits: Callable[[int], bool] = lambda dpid: True
    """Whether a dpid is one of ours."""
    generation: int | None = None
    """Under a lease, the number by which switches shut out the daemons that held it before."""
    state: bytes | None = None
    """Eight bytes that tell its state from any other. None: it only looks, and rivals nobody."""


class Shell(Protocol):
    """Every method is called on the daemon's asyncio loop, and none may block it."""

    @property
    def reach(self) -> int:
        """How many switches it could take charge of at once."""

    async def start(self) -> str:
        """Let switches connect, and leave them alone. Returns where it listens, for people."""

    def take_charge(self, term: Term) -> None:
        """Claim each switch, now or when it connects, and report its events."""

    def stand_by(self) -> None:
        """Report no more, and send no more."""

    def rewire(self, fabric: Fabric) -> None:
        """The fabric has changed. Called before the writes that follow from it."""

    def follow_links(self, failed: frozenset[int]) -> None:
        """These links of the fabric, and no others, now carry nothing. Called after `rewire`."""

    def send(self, message: Message) -> None:
        """A message for a switch that is not connected is dropped."""

    async def port_counts(self) -> dict[int, dict[int, PortCounts]]:
        """For each connected switch's dpid, the counters of each port."""

    async def stop(self) -> None:
        """Close every connection, and leave the rules in place."""
