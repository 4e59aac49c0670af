"""The ledger: which groups there are and how each is carried, with a journal to undo changes.

It also turns each change of route into steps, unless it is planning offline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from closcast.fabric import Group
from closcast.fabric.identifiers import number
from closcast.rules.model import priority
from closcast.rules.model.addresses import Addresses
from closcast.rules.model.route import Demand, Route
from closcast.rules.model.table import Masked, RuleTable
from closcast.rules.order import moves
from closcast.rules.order.moves import NO_ROUTE, Move
from closcast.rules.order.sequencer import Care, Sequencer
from closcast.rules.route.request import Request
from closcast.rules.route.room import Room
from closcast.rules.static.base import Base
from closcast.rules.static.layout import EXACT, Layout
from closcast.trees import TreeAlgorithm, default

Key = str | Masked
"""What gets a route: a group, by name, or a block of merged groups."""
K = TypeVar("K")
V = TypeVar("V")


class Ledger:
    def __init__(self, base: Base, algorithm: TreeAlgorithm) -> None:
        self.base, self.algorithm = base, algorithm
        self.room = Room(base.layout.fabric, base.capacity, base.spare)
        self.addresses = Addresses(base.layout.options.address_pool)
        self.groups: dict[str, Group] = {}
        self.routes: dict[Key, Route] = {}
        self.merged: dict[str, Masked] = {}
        """Group -> the block that carries it."""
        self.shared: dict[Key, bool] = {}
        """What the shared tree carries."""
        self.refused: dict[str, str] = {}
        """Group -> why nothing carries it."""
        self.touched: set[str] = set()
        self.sequence: Sequencer | None = None
        self._journal: list[Callable[[], object]] = []

    @property
    def layout(self) -> Layout:
        return self.base.layout

    def tables(self) -> dict[str, RuleTable]:
        tables = [self.base.table(s) for s in range(len(self.layout.fabric.switches))]
        for route in self.routes.values():
            for switch, rules in route.rules.items():
                for rule in rules:
                    tables[switch].rules[rule[:3]] = rule
        return dict(zip(self.layout.fabric.names, tables, strict=False))

    # Demands

    def demand(self, group: Group) -> Demand:
        layout = self.layout
        senders = layout.everyone if group.senders is None else layout.bitmaps(group.senders)
        demand = Demand(senders, self._heard(senders, layout.bitmaps(group.receivers)))
        demand.weight, demand.private, demand.exact = group.weight, group.private, group.exact
        if group.address is not None:
            demand.address = Masked(number(group.address), EXACT)
            demand.covered = self.addresses.covering(demand.address.value) is not None
        if group.source_specific and group.senders and senders:
            demand.source = layout.sources[layout.fabric.index[group.senders[0]]]
            demand.band, demand.covered = priority.SPECIFIC, True
        # With an entry on its sender's leaf, a private group never strays onto the shared tree.
        exposed = group.private and self.base.shares
        demand.climbs = layout.style.way_up and not demand.covered and not exposed
        return demand

    def block_demand(self, block: Masked) -> Demand:
        layout, groups = self.layout, [self.groups[name] for name in self.addresses.blocks[block]]
        senders = layout.everyone
        if all(group.senders is not None for group in groups):
            senders = layout.bitmaps(host for group in groups for host in group.senders or ())
        receivers = layout.bitmaps({host for group in groups for host in group.receivers})
        weight = sum(group.weight for group in groups)
        return Demand(senders, self._heard(senders, receivers), block, None, priority.BLOCK, weight)

    def _heard(self, senders: dict[int, int], receivers: dict[int, int]) -> dict[int, int]:
        """The receivers that some other host's packets can reach."""
        part = self.layout.component
        parts = [senders]
        if self.layout.partitioned or not senders:
            numbers = {part[leaf] for leaf in senders}
            parts = [{s: bits for s, bits in senders.items() if part[s] == n} for n in numbers]
            receivers = {leaf: bits for leaf, bits in receivers.items() if part[leaf] in numbers}
        for some in parts:
            if len(some) == 1:
                ((leaf, bits),) = some.items()
                if bits.bit_count() == 1 and receivers.get(leaf, 0) & bits:
                    receivers[leaf] ^= bits
                    if not receivers[leaf]:
                        del receivers[leaf]
        return receivers

    def request(self, demand: Demand, previous: Route | None = None) -> Request:
        return Request(self.layout, demand, self.room, self.algorithm, self.addresses, previous)

    # Changes, all of which `undo` can take back

    def set(self, mapping: dict[K, V], key: K, value: V | None) -> None:
        """Set a key, or with None delete it."""
        self.on_undo(_assign, mapping, key, mapping.get(key))
        _assign(mapping, key, value)

    def on_undo(self, action: Callable[..., object], *arguments: object) -> None:
        if self.sequence is not None:
            self._journal.append(partial(action, *arguments))

    def release(self, key: Key) -> Route | None:
        """Stop counting a route, and return it. Its rules stay until it is moved."""
        route = self.routes.get(key)
        if route is not None:
            self.set(self.routes, key, None)
            self.room.give(route)
            self.on_undo(self.room.take, route)
        return route

    def keep(self, key: Key, route: Route | None) -> None:
        if route is not None:
            self.set(self.routes, key, route)
            self.room.take(route)
            self.on_undo(self.room.give, route)

    def rebase(self, base: Base, capacity: list[int] | None = None) -> None:
        old, room = self.base, self.room
        self.on_undo(room.resize, room.capacity, room.spare)
        self.on_undo(setattr, self, "base", old)
        self.base = base
        room.resize(capacity or base.capacity, base.spare)

    def move(
        self,
        old: Route | None,
        new: Route | None,
        demand: Demand | None,
        care: Care,
        reserved: int = 0,
    ) -> bool:
        """Schedule a change of route. `demand` is the traffic to keep flowing, if there is any."""
        if self.sequence is None or (old or NO_ROUTE).rules == (new or NO_ROUTE).rules:
            return True
        ways = self._ways(old, new, demand, care)
        return self.sequence.offer(
            ways, old, new, self.room, self.layout.fabric.names, care, reserved
        )

    def _ways(
        self, old: Route | None, new: Route | None, demand: Demand | None, care: Care
    ) -> Iterator[Move | None]:
        covered = self.base.catches_all or any(r.covered for r in (old, new) if r)
        flowing = demand is not None and bool(demand.receivers)
        if flowing and old and new and old.rules and new.rules and (old.roots or old.at_ingress):
            yield moves.in_place(self.layout.fabric, old, new, covered=covered)
        swap = moves.swap(old or NO_ROUTE, new or NO_ROUTE, covered=covered)
        if demand is not None and flowing:
            exact = replace(demand, climbs=False)
            forest = Request(self.layout, exact, self.room, default, self.addresses).forest()
            yield moves.detour(self.layout, demand, forest, old or NO_ROUTE, swap)
        if care is not Care.LOSSLESS or not flowing:
            swap.lossy = flowing
            yield swap

    def cut(self) -> None:
        """What is scheduled from now on starts when all that came before has ended."""
        if self.sequence is not None:
            self.sequence.cut()

    def begin(self) -> Sequencer:
        self.sequence, self.touched, self._journal = Sequencer(), set(), []
        return self.sequence

    def mark(self, *, cut: bool = True) -> int:
        """A point to `undo` to. Without a `cut`, nothing may be scheduled before undoing."""
        mark = len(self._journal)
        if cut and self.sequence is not None:
            self.on_undo(self.sequence.rewind, self.sequence.cut())
        return mark

    def undo(self, mark: int = 0) -> None:
        while len(self._journal) > mark:
            self._journal.pop()()

    def end(self) -> None:
        self.sequence, self._journal = None, []


def _assign(mapping: dict[K, V], key: K, value: V | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
