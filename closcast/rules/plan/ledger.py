"""The ledger: a record for each address, the room that their routes take, and indexes to both.

Records and holdings never change. They are replaced, and a journal of that can undo any change.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from closcast.fabric import Group
from closcast.fabric.identifiers import number
from closcast.rules.model.addresses import Addresses, around_any
from closcast.rules.model.table import Masked, RuleTable
from closcast.rules.order.sequencer import Booking
from closcast.rules.plan.index import Index
from closcast.rules.plan.pairs import Pairs
from closcast.rules.plan.record import (
    TRANSITIONS,
    Cause,
    Holding,
    NoRoomError,
    Record,
    Refusal,
    State,
    Wish,
)
from closcast.rules.route.request import Encoding
from closcast.rules.route.reservations import claim_of, is_arc, pool_of
from closcast.rules.route.room import Room, Terms
from closcast.rules.static.base import Base
from closcast.trees import TreeAlgorithm
from closcast.trees.plugin import OwnCodeError

Mark = tuple[int, int]


class Ledger:
    """One that is `offline` makes its index only when it is first needed, which may be never."""

    def __init__(
        self, base: Base, encoding: Encoding, algorithm: TreeAlgorithm, *, offline: bool = False
    ) -> None:
        self.base, self.encoding, self.algorithm = base, encoding, algorithm
        layout = base.layout
        self.terms = Terms(layout, base.way_up)
        self.merges = layout.options.merges
        """The user has agreed to strays."""
        self.own_share = 0.7 if layout.style.bitmaps else 0.4
        """If it `merges`, how full a table may be for a group to get rules of its own there. The
        rest is for blocks to grow into, which takes far more without labels than with them."""
        self.smallest_first = False
        """Of equally heavy groups, those with the fewest receivers are admitted first."""
        # Open routes take more entries to move than marked ones.
        kept = (2 if layout.style.way_up else 4) if encoding.shares or self.merges else 0
        spare = [kept and kept + (budget or 0) // 250 for budget in layout.flow_budgets]
        self.room = Room(base, spare)
        self.records: dict[int, Record] = {}
        self.addresses = Addresses(layout.options.address_pool, self.records.keys(), self.beneath)
        self.pairs = Pairs(self.records)
        self.unmet: dict[int, Refusal] = {}
        """The one queue: the addresses that want more room."""
        self.stale: dict[Holding, Cause] = {}
        """The holdings that a change of the fabric has outdated."""
        self.holdings: dict[int, Holding] = {}
        self.claimants: dict[int, dict[Holding, None]] = defaultdict(dict)
        """For each arc, the holdings that have reserved some of it."""
        self.incomplete: dict[Holding, None] = {}
        """Those that were routed while a member was cut off."""
        self.wasteful: dict[Holding, None] = {}
        """Those that more entries, or the links that are down, might shorten."""
        self.climbers = 0
        """How many have a gate above the leaves."""
        self.kin: dict[str | None, dict[Holding, None]] = defaultdict(dict)
        """If it `merges`, those that may, by their sole sender."""
        self.kinds: dict[int, int | None] = {}
        """For a hash of some members, the address of a recent group with them, if in a run."""
        self.shares: dict[str, int] = Counter()
        """For each host, the holdings that it has by IGMP alone."""
        self.hopeless: set[Hashable] = set()
        """The attempts to make room that have failed since room last appeared."""
        self.measured: dict[str, float] = {}
        """The kilobits a second of each group that has been seen to send."""
        self.colour = 2
        """The even colour that no route has had yet. Source-specific groups take the odd ones."""
        self.bookings: list[Booking] | None = None
        """The moves of the update that is being made. None while planning offline."""
        self.touched: dict[int, Record | None] = {}
        """The addresses that have changed, each with its record as it was."""
        self.mishaps: dict[str, OwnCodeError] | None = None if offline else {}
        """By group, the failures of a user's code that are yet to be told. Offline, they raise."""
        self._places = None if offline else Index(len(spare), self.holdings)
        self._loose: dict[Masked, Holding] = {}
        self._masks: Counter[int] = Counter()
        self._serials = count(1)
        self._journal: list[tuple[Any, ...]] = []
        """For each change, the method that undoes it, and its arguments."""

    @property
    def users(self) -> list[dict[Holding, None]]:
        """For each switch, the holdings that have entries there."""
        return self._indexed().users

    def users_of(self, resource: int) -> dict[Holding, None]:
        return self.claimants[~resource] if is_arc(resource) else self.users[resource]

    def is_alone(self, address: int) -> bool:
        """Whether an address must have rules of its own, whatever its groups would allow."""
        record, paired = self.records[address], self.pairs.opposed
        return record.wish.alone or bool(paired and any(g.name in paired for g in record.wanted))

    def is_shortcut(self, group: Group) -> bool:
        """Whether it is a root's own tree, without which its job's group serves the same hosts."""
        if not (group.job and group.source_specific and group.address) or group.rate:
            return False
        record = self.records.get(number(group.address))
        return any(
            not other.source_specific
            and (other.job, {*other.receivers}) == (True, {*group.receivers})
            and group.sole_sender in (other.senders or ())
            for other in (record.wanted if record else ())
        )

    def needs_guard(self, group: Group) -> bool:
        """Whether it must keep its packets from the group beneath, even while it waits."""
        return group.source_specific and not (group.is_joined or self.is_shortcut(group))

    def crossing(self, links: Iterable[int]) -> list[Holding]:
        return self._indexed().crossing(links)

    def beneath(self, address: int) -> Holding | None:
        """The holding that takes an address's packets, but for source-specific groups."""
        own = self.records[address].holding(None) if address in self.records else None
        if own or not self._loose:
            return own
        return next(filter(None, map(self._loose.get, around_any(address, self._masks))), None)

    def is_broken(self, holding: Holding) -> bool:
        """Whether it waits for a repair that may cost it packets."""
        cause = self.stale.get(holding)
        return bool(cause and cause.is_forced)

    def is_behind(self, holding: Holding) -> bool:
        """Whether it was routed without some links that are back, and may miss a member."""
        return not holding.avoid <= self.base.layout.fabric.down

    def weight_of(self, groups: Iterable[Group]) -> float:
        total = 0.0
        for group in groups:
            total += (
                group.rate / 1000 if group.rate else self.measured.get(group.name, group.weight)
            )
        return total if 1e-20 < total < 1e20 else min(max(total, 1e-20), 1e20)

    def tables(self) -> dict[str, RuleTable]:
        fabric = self.base.layout.fabric
        tables = [self.base.table(switch) for switch in range(len(fabric.switches))]
        rules_of = [table.rules for table in tables]
        for holding in self.holdings.values():
            for rules in holding.route.written():
                for switch, some in rules.items():
                    for rule in some:
                        rules_of[switch][rule[:3]] = rule
        return dict(zip(fabric.names, tables, strict=False))

    def no_room(
        self, lacks: dict[int, int], what: str = "does not fit", crowded: Iterable[int] = ()
    ) -> NoRoomError:
        """It names no budget that would do: with a larger one, other groups take more too."""
        if arcs := [~resource for resource in lacks if is_arc(resource)]:
            # A host's link is the likelier cause, since no other tree avoids it.
            fabric, reserved = self.base.layout.fabric, self.room.reservations
            arc = max(
                arcs, key=lambda a: (not fabric.is_switch(max(fabric.ends[a >> 1])), lacks[~a])
            )
            text = reserved.shortfall(arc, lacks[~arc] + min(reserved.free(arc), 1e18))
            return NoRoomError(Refusal(f"{what}: {text}", ~arc), lacks, frozenset(crowded))
        switch, room, layout = max(lacks, key=lacks.__getitem__), self.room, self.base.layout
        budget = layout.flow_budgets[switch]
        text = f"{what}: switch {layout.fabric.names[switch]} has a flow budget of {budget}"
        kept = [
            f"{entries} for {purpose}"
            for entries, purpose in (
                (room.spare[switch], "moving groups without loss"),
                (room.reserve, "taking a group out of a block"),
                (room.idle[switch], "links that return"),
            )
            if entries > 0
        ]
        text += ", which is full" + (f" but for {' and '.join(kept)}" if kept else "")
        return NoRoomError(Refusal(text, switch), lacks, frozenset(crowded))

    # Changes, all of which `undo` can take back

    def wish(self, address: int, wish: Wish) -> None:
        old = self.records.get(address)
        self.put(address, Record(wish, wish.groups, old.holdings if old else ()))

    def conclude(self, address: int, refusal: Refusal | None, cause: Cause) -> None:
        """Give a record the state that it has come to, or raise NoRoomError if it may not."""
        wish, wanted, holdings, state, _ = self.records[address]
        is_lit = any(not holding.shut for holding in holdings)
        new = State.SERVED if refusal is None else State.PARTIAL if is_lit else State.WAITING
        if refusal and new not in TRANSITIONS[cause][state]:
            raise NoRoomError(refusal)
        is_void = not (wish.groups or holdings or wish.alone)
        self.put(address, None if is_void else Record(wish, wanted, holdings, new, refusal))

    def put(self, address: int, record: Record | None) -> None:
        old = self.records.get(address)
        self.touched.setdefault(address, old)
        self._journal.append((Ledger._set, address, old))
        self._set(address, record)

    def take(self, holding: Holding) -> None:
        if (first := holding.groups[0]).rate:
            holding.claim = claim_of(self.base.layout.fabric, first, holding.route)
        self._journal.append((Ledger._strike, holding))
        self._enter(holding)
        for address in holding.addresses():
            wish, wanted, holdings, state, refusal = self.records[address]
            self.put(address, Record(wish, wanted, (*holdings, holding), state, refusal))
        if (
            holding.avoid
            and self.is_behind(holding)
            and not self.unmet.keys() >= {*holding.addresses()}
        ):
            self.outdate([holding], Cause.RETURN)

    def release(self, holding: Holding) -> None:
        self._journal.append((Ledger._enter, holding))
        self._strike(holding)
        if self.bookings is not None:
            self.room.reservations.vacate(holding.block.value, holding.claim)
        for address in holding.addresses():
            wish, wanted, holdings, state, refusal = self.records[address]
            others = tuple([other for other in holdings if other is not holding])
            self.put(address, Record(wish, wanted, others, state, refusal))

    def outdate(self, holdings: Iterable[Holding], cause: Cause) -> None:
        for holding in holdings:
            if holding.serial and not self.is_broken(holding):
                self._journal.append((Ledger._queue, holding, self.stale.get(holding)))
                self._queue(holding, cause)

    def forget(self, holding: Holding) -> None:
        """It is stale no longer, or no more can be done about that."""
        self._journal.append((Ledger._queue, holding, self.stale.get(holding)))
        self._queue(holding, None)

    def rebase(self, base: Base) -> None:
        self._journal.append((Ledger._rest_on, self.base))
        self._rest_on(base)

    def mark(self) -> Mark:
        return len(self._journal), len(self.bookings or ())

    def undo(self, mark: Mark = (0, 0)) -> None:
        while len(self._journal) > mark[0]:
            method, *arguments = self._journal.pop()
            method(self, *arguments)
        if self.bookings:
            del self.bookings[mark[1] :]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If this block finds no room, it changes nothing."""
        mark = self.mark()
        try:
            yield
        except NoRoomError:
            self.undo(mark)
            raise

    def commit(self) -> None:
        """What has been done can no longer be undone."""
        self._journal.clear()

    def reweigh(self, holding: Holding) -> None:
        self.room.take(holding.route, holding.weight, -1)
        holding.weight = self.weight_of(holding.groups)
        self.room.take(holding.route, holding.weight)

    def inherit(self, other: Ledger) -> None:
        """Take over another's records, as yet without their holdings, and its update."""
        self.addresses.turn, self.colour = other.addresses.turn, other.colour
        self.measured, self.bookings = other.measured, other.bookings
        for address, record in other.records.items():
            refusal = record.refusal and Refusal(record.refusal.text)
            self._set(address, record._replace(holdings=(), refusal=refusal))

    def _indexed(self) -> Index:
        self._places = self._places or Index(len(self.room.used), self.holdings)
        return self._places

    def _queue(self, holding: Holding, cause: Cause | None) -> None:
        if cause:
            self.stale[holding] = cause
        else:
            self.stale.pop(holding, None)

    def _rest_on(self, base: Base) -> None:
        self.base, self.terms = base, Terms(base.layout, base.way_up)
        self.room.resize(base)

    def _set(self, address: int, record: Record | None) -> None:
        old = self.records.get(address)
        if not (old and record and old.wanted is record.wanted):
            self.pairs.follow(address, old.wanted if old else (), record.wanted if record else ())
        if record:
            self.records[address] = record
        else:
            self.records.pop(address, None)
        if record and record.refusal:
            self.unmet[address] = record.refusal
        elif self.unmet:
            self.unmet.pop(address, None)

    def _enter(self, holding: Holding) -> None:
        route = holding.route
        holding.serial = serial = next(self._serials)
        self.holdings[serial] = holding
        self.room.take(route, holding.weight)
        if self._places:
            self._places.enter(holding)
        self._index(holding, 1)

    def _strike(self, holding: Holding) -> None:
        route = holding.route
        del self.holdings[holding.serial]
        holding.serial = 0
        self.room.take(route, holding.weight, -1)
        if self._places:
            self._places.strike(holding)
        self._index(holding, -1)

    def _index(self, holding: Holding, times: int) -> None:
        first, route = holding.groups[0], holding.route
        lists: list[dict[Holding, None]] = []
        self.climbers += times if route.climb else 0
        if holding.claim:
            self.room.reservations.add(pool_of(first), holding.claim, times)
            lists += map(self.claimants.__getitem__, holding.claim)
        if holding.avoid:
            lists.append(self.incomplete)
        if route.waste or route.is_detour:
            lists.append(self.wasteful)
        if self.merges and first.may_share:
            lists.append(self.kin[first.sole_sender])
        for holdings in lists:
            holdings.update({holding: None}) if times > 0 else holdings.pop(holding)
        for host in first.receivers if first.is_joined else ():
            self.shares[host] += times
        if len(holding.groups) > 1:
            self._masks[holding.block.mask] += times
            self._masks = +self._masks
            if holding.loose:
                loose = self._loose
                loose.update({holding.block: holding}) if times > 0 else loose.pop(holding.block)
            if not self.merges:
                # To take one group out of a block, the rest must be split into this many pieces.
                pieces = max((mask & -mask for mask in self._masks), default=1).bit_length() - 1
                self.room.reserve = min(pieces, self.room.smallest // 4)
