"""The ledger: one record for each group, and the room that their routes take.

A record never changes. Every change is the removal of some records and the addition of others,
which makes it simple to undo. `reroute` makes nearly all of them, and the cause of a change says
what may become of a served group that no longer fits:

    cause       a group that does not fit             may members who stay lose packets?
    REQUEST     stays as it is; the change is refused   no
    RETURN      PARTIAL: keeps its route                no
    SQUEEZE     WAITING                                 if there is no room to move without loss
    FAILURE     WAITING                                 the same, or if that repairs it sooner

A WAITING or PARTIAL group is SERVED again as soon as there is room.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import number
from closcast.rules.model.addresses import Addresses
from closcast.rules.model.route import Route
from closcast.rules.model.table import Masked, RuleTable
from closcast.rules.order.sequencer import Sequencer
from closcast.rules.route.request import Encoding
from closcast.rules.route.room import Room, Shortage
from closcast.rules.static.base import Base
from closcast.rules.static.layout import Layout
from closcast.trees import TreeAlgorithm


class State(Enum):
    SERVED = "it reaches every member that live links lead to"
    PARTIAL = "it has no room yet for the members that returning links have brought back"
    WAITING = "it reaches nobody"


class Cause(Enum):
    """Each value is the state of a group that no longer fits, and whether to hurry."""

    REQUEST = State.SERVED, False
    RETURN = State.PARTIAL, False
    SQUEEZE = State.WAITING, False
    FAILURE = State.WAITING, True

    def __init__(self, misfit: State, hurry: bool) -> None:
        self.misfit, self.hurry = misfit, hurry
        self.is_forced = misfit is State.WAITING


class Refusal(NamedTuple):
    text: str = ""
    """What follows the group's name."""
    switch: int | None = None
    """Where room would help."""

    def of(self, name: str) -> str:
        return f"group {name!r} {self.text}"


class NoRoomError(RefusedError):
    def __init__(self, refusal: Refusal, name: str | None = None) -> None:
        super().__init__(refusal.of(name) if name else f"the change {refusal.text}")
        self.refusal = refusal


@dataclass(slots=True, eq=False)
class Record:
    """One group, or the groups of one block, in the order of their addresses."""

    groups: tuple[Group, ...]
    block: Masked | None
    """The addresses that its rules match. None only in a draft whose address is to be chosen."""
    state: State = State.SERVED
    route: Route | None = None
    """While WAITING, only a source-specific group has one: gates that drop."""
    refusal: Refusal | None = None
    avoid: frozenset[int] = frozenset()
    """While PARTIAL, the links that it goes on treating as down."""
    loose: bool = False
    """A block whose groups differ, so that they have strays."""

    @property
    def name(self) -> str:
        return self.groups[0].name

    @property
    def weight(self) -> float:
        groups = self.groups
        return groups[0].weight if len(groups) == 1 else sum([group.weight for group in groups])

    def addresses(self) -> list[int]:
        if self.block is not None and len(self.groups) == 1:
            return [self.block.value]
        return [number(str(group.address)) for group in self.groups]


class Ledger:
    def __init__(self, base: Base, encoding: Encoding, algorithm: TreeAlgorithm) -> None:
        self.encoding, self.algorithm = encoding, algorithm
        self._rest_on(base)
        layout = base.layout
        self.merges = layout.options.merges
        """The user has agreed to strays."""
        self.own_share = 0.7 if layout.style.bitmaps else 0.4
        """If it `merges`, how full a table may be for a group to get rules of its own there. The
        rest is for blocks to grow into, which takes far more without labels than with them."""
        # Open routes take more entries to move than marked ones.
        kept = (2 if layout.style.way_up else 4) if encoding.shares or self.merges else 0
        spare = [kept and kept + (budget or 0) // 250 for budget in layout.flow_budgets]
        self.room = Room(layout.fabric, base.capacity, spare)
        self.addresses = Addresses(layout.options.address_pool)
        self.records: dict[str, Record] = {}
        self.groups: dict[str, Group] = {}
        self.refused: dict[str, str] = {}
        """The reason for each WAITING group."""
        self.queues: dict[int | None, dict[Record, None]] = defaultdict(dict)
        """The records that want more room, by the switch that they last found short."""
        self.unguarded: Counter[int] = Counter()
        """The addresses of waiting source-specific groups that have no gate to drop for them."""
        self.kin: dict[str | None, dict[Record, None]] = defaultdict(dict)
        """If it `merges`, the served records that may, by their sole sender."""
        self.kinds: dict[int, int | None] = {}
        """For a hash of some members, the address of a recent group with them, if in a run."""
        self.sequencer: Sequencer | None = None
        """None while planning offline."""
        self.touched: set[str] = set()
        self.freed = False
        """Room has appeared since the queues were last tried."""
        self._journal: list[tuple[Record, bool] | tuple[Base, list[int]]] = []

    def layout_avoiding(self, links: frozenset[int]) -> Layout:
        if links not in self._layouts:
            fabric = self.layout.fabric
            self._layouts[links] = self.layout.on(fabric.with_down(fabric.down | links))
        return self._layouts[links]

    def all(self) -> list[Record]:
        return list(dict.fromkeys(self.records.values()))

    def current(self, names: Iterable[str]) -> Iterator[Record]:
        """The records of these groups, each as it is when its turn comes."""
        return filter(None, map(self.records.get, names))

    def general(self, address: int) -> Record | None:
        """The record whose rules take an address's packets, but for source-specific groups."""
        for name in self.addresses.users.get(address, ()):
            if not self.groups[name].source_specific:
                return self.records[name]
        block = self.addresses.covering(address)
        return block and self.records[self.addresses.blocks[block]]

    def tables(self) -> dict[str, RuleTable]:
        tables = [self.base.table(s) for s in range(len(self.layout.fabric.switches))]
        for record in self.all():
            for switch, rules in record.route.rules.items() if record.route else ():
                for rule in rules:
                    tables[switch].rules[rule[:3]] = rule
        return dict(zip(self.layout.fabric.names, tables, strict=False))

    def refusal(self, shortage: Shortage, what: str = "does not fit") -> Refusal:
        entries, switch = shortage
        name, budget = self.layout.fabric.names[switch], self.layout.flow_budgets[switch] or 0
        text = f"{what}: switch {name} has a flow budget of {budget}, and would need"
        return Refusal(f"{text} {budget + entries}", switch)

    # Changes, all of which `undo` can take back

    def add(self, record: Record) -> Record:
        self._journal.append((record, True))
        self._enter(record)
        return record

    def remove(self, record: Record) -> None:
        self._journal.append((record, False))
        self._strike(record)

    def rebase(self, base: Base, capacity: list[int]) -> None:
        self._journal.append((self.base, list(self.room.capacity)))
        self._rest_on(base)
        self.room.resize(capacity)

    def mark(self) -> tuple[int, int]:
        return len(self._journal), 0 if self.sequencer is None else len(self.sequencer)

    def undo(self, mark: tuple[int, int] = (0, 0)) -> None:
        while len(self._journal) > mark[0]:
            match self._journal.pop():
                case Record() as record, added:
                    (self._strike if added else self._enter)(record)
                case Base() as base, list() as capacity:
                    self._rest_on(base)
                    self.room.resize(capacity)
        if self.sequencer is not None:
            self.sequencer.rewind(mark[1])

    def commit(self) -> None:
        """What has been done can no longer be undone."""
        if self.sequencer is not None:
            self.touched |= {
                group.name
                for record, _ in self._journal
                if isinstance(record, Record)
                for group in record.groups
            }
        self._journal.clear()

    def _rest_on(self, base: Base) -> None:
        self.base, self.layout = base, base.layout
        self._layouts = {frozenset[int](): base.layout}

    def _enter(self, record: Record) -> None:
        users = self.addresses.users
        for group, address in zip(record.groups, record.addresses(), strict=True):
            self.records[group.name], self.groups[group.name] = record, group
            users[address] = (*users[address], group.name) if address in users else (group.name,)
            if record.state is State.WAITING and record.refusal:
                self.refused[group.name] = record.refusal.of(group.name)
        if record.route:
            self.room.take(record.route)
        if record.state is not State.SERVED or len(record.groups) > 1 or self.merges:
            self._index(record, 1)

    def _strike(self, record: Record) -> None:
        users = self.addresses.users
        for group, address in zip(record.groups, record.addresses(), strict=True):
            del self.records[group.name], self.groups[group.name]
            if len(names := users.pop(address)) > 1:
                users[address] = tuple(name for name in names if name != group.name)
            self.refused.pop(group.name, None)
        if record.route:
            self.room.take(record.route, times=-1)
        self._index(record, -1)

    def _index(self, record: Record, count: int) -> None:
        assert record.block is not None
        first = record.groups[0]
        lists = [self.queues[record.refusal.switch]] if record.refusal else []
        if self.merges and record.state is State.SERVED and first.may_share:
            lists.append(self.kin[sole_sender(first)])
        for records in lists:
            records.update({record: None}) if count > 0 else records.pop(record)
        if first.source_specific and record.route is None:
            _tally(self.unguarded, record.block.value, count)
        if len(record.groups) > 1:
            blocks = self.addresses.blocks
            blocks.update({record.block: record.name}) if count > 0 else blocks.pop(record.block)
            _tally(self.addresses.masks, record.block.mask, count)
            if not self.merges:
                # To take one group out of a block, the rest must be split into this many pieces.
                pieces = (
                    max((mask & -mask for mask in self.addresses.masks), default=1).bit_length() - 1
                )
                self.room.reserve = min(pieces, self.room.smallest // 4)


def sole_sender(group: Group) -> str | None:
    senders = group.senders
    return senders[0] if senders and senders.count(senders[0]) == len(senders) else None


def _tally(counter: Counter[int], key: int, count: int) -> None:
    counter[key] += count
    if not counter[key]:
        del counter[key]
