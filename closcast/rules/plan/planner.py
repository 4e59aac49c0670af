"""The planner: keeps rule tables for a fabric and its groups, and changes them incrementally.

It is pure, and for one thread. Each method that changes something returns the `Update` that takes
the switches there. One that raises has changed nothing. What it leaves for later, `work` does.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from itertools import islice
from operator import lt
from typing import Any

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, LearnedAddress, check_group
from closcast.fabric.identifiers import number
from closcast.fabric.names import suggest
from closcast.rules.model.addresses import multicast_range
from closcast.rules.model.table import RuleTable
from closcast.rules.model.update import Strand, Update, UpdateStep
from closcast.rules.options import Options
from closcast.rules.order import sequencer
from closcast.rules.order.cut import cut, labels_differ
from closcast.rules.plan import blocks, documents, rewiring, topology
from closcast.rules.plan.admission import Progress, admit
from closcast.rules.plan.closure import follow_routes
from closcast.rules.plan.improvement import Improvement, finish
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Holding, Record, Wish
from closcast.rules.plan.replica import Replica
from closcast.rules.plan.view import PlannerView
from closcast.rules.route.encodings import find_encoding
from closcast.rules.route.room import OPEN_ENDED
from closcast.rules.static.base import Base, EarlierChoices

_DEFAULTS = Options()
_WAYS = (math.inf, False), (math.inf, True), *((share, False) for share in (0.9, 0.7, 0.5, 0.25, 0))
"""A ledger's `own_share` and `smallest_first`, from the fewest strays to the most. A small group
takes few entries by itself, and merged it would have mostly strays."""
_HOPELESS = 16
"""With more groups than this waiting, the next way is tried at once."""
_CUSHION = 0.04
"""`load` prices as if this much more were to come, so the last groups find their entries."""


class PlannerWork(Enum):
    """What is left to do, the most urgent first."""

    REPAIR = "routes that a change of the fabric has outdated"
    RETRY = "groups that wait, now that there may be room"
    IMPROVE = "routes that could be shorter, and links that could be used again"


class Planner(PlannerView):
    """Raises RefusedError if a flow budget cannot hold even unicast and broadcast."""

    def __init__(self, fabric: Fabric, options: Options = _DEFAULTS) -> None:
        self._adopt(rewiring.new_ledger(fabric, options, EarlierChoices()))

    @classmethod
    def load(
        cls,
        fabric: Fabric,
        groups: Iterable[Group],
        options: Options = _DEFAULTS,
        progress: Progress | None = None,
        *,
        memory: EarlierChoices | None = None,
        alone: Collection[str] = (),
    ) -> Planner:
        """Plan all the groups that there will be. If they may merge, they do as late as will do."""
        empty = rewiring.new_ledger(fabric, options, memory or EarlierChoices())
        wishes = _wishes(fabric, options, groups, alone)

        def attempt(way: tuple[float, bool], patience: float) -> tuple[Ledger, dict[str, str]]:
            ledger = Ledger(empty.base, empty.encoding, empty.algorithm, offline=True)
            ledger.own_share, ledger.smallest_first = way
            refused = admit(ledger, wishes, Cause.WISH, _CUSHION, progress, patience)
            if len(ledger.unmet) <= patience:
                (improvement := Improvement(ledger, offline=True)).stir()
                finish(improvement)
            ledger.own_share, ledger.smallest_first = empty.own_share, False
            return ledger, refused

        quick = (attempt(way, _HOPELESS) for way in _WAYS if empty.merges)
        whole = (attempt(way, math.inf) for way in (_WAYS if empty.merges else _WAYS[:1]))
        fits = next((plan for plan in quick if not plan[0].unmet), None)
        ledger, refused = fits or min(whole, key=lambda plan: len(plan[0].unmet))
        follow_routes(ledger)
        planner = cls.__new__(cls)._adopt(ledger)
        planner.refused |= refused
        return planner

    @classmethod
    def restore(cls, fabric: Fabric, replica: Replica) -> tuple[Planner, Update]:
        """The planner that `take_unsaved` described, and its way to the present fabric."""
        ledger, tables = replica.finish()
        planner = cls.__new__(cls)._adopt(ledger, tables)
        planner._unsaved = dict.fromkeys(replica.void)
        with planner._change() as update:
            if replica.work == PlannerWork.REPAIR.name:
                topology.recheck(ledger)
            if replica.work:
                planner._improvement.stir()
        if not replica.is_for(fabric):
            present = documents.with_down(fabric, replica.down)
            update.strands += planner.reconfigure(present, replica.options, must=True).strands
        return planner, update

    def _adopt(self, ledger: Ledger, tables: dict[str, RuleTable] | None = None) -> Planner:
        ledger.commit()
        self._show(ledger)
        self._improvement, self._repairs = Improvement(ledger), list[Holding]()
        self._unsaved: dict[str, Holding | None] = {}
        self._saved: dict[str, object] = {}
        self._may_return = False
        self.tables = tables or ledger.tables()
        return self

    # Groups

    def want(self, wishes: Sequence[Wish], cause: Cause = Cause.WISH) -> Update:
        """Each wish replaces its address's last. What finds no room waits, unless required."""
        records, was_crowded = self._ledger.records, blocks.is_crowded(self._ledger)
        news = [w for w in wishes if w.required or not _is_known(records.get(w.address or 0), w)]
        forced, others = list[Wish](), list[Wish]()
        for wish in news:
            # Only a wish that takes something away is worth a packet.
            is_forced = cause.is_forced and _takes_away(records.get(wish.address or 0), wish)
            (forced if is_forced else others).append(wish)
        with self._change() as update:
            for some, own in (forced, cause), (others, Cause.WISH if cause.is_forced else cause):
                update.refused |= admit(self._ledger, some, own, OPEN_ENDED) if some else {}
        if not was_crowded and blocks.is_crowded(self._ledger):
            self._improvement.consider(self._ledger.holdings.values())
        return update

    def measure(self, rates: Mapping[str, float | None]) -> None:
        """These groups now count by so many kilobits a second, or with None by their weights."""
        ledger, holdings = self._ledger, dict.fromkeys(filter(None, map(self._holding, rates)))
        for name, rate in rates.items():
            ledger.measured.pop(name, None)
            ledger.measured |= {} if rate is None else {name: rate}
        for holding in holdings:
            ledger.reweigh(holding)
            self._improvement.stir()

    # The fabric

    def set_down(self, failed: Iterable[int], drained: Iterable[int] = ()) -> Update:
        """Say which links have failed, and which are alive but must carry nothing.

        Leaving newly drained links loses no packet, or else raises RefusedError.
        """
        ledger, lost, spared = self._ledger, frozenset(failed), frozenset(drained)
        with self._change() as update:
            topology.fail(ledger, lost)
            topology.restore(ledger, self.fabric.down - lost - spared)
            topology.drain(ledger, spared)
        self.held = self.fabric.down - lost - spared
        return update

    def set_learned_addresses(self, learned_addresses: Sequence[LearnedAddress]) -> Update:
        """Forward to these learned addresses, and no others. No group is pushed out for them."""
        with self._change() as update:
            topology.house(self._ledger, learned_addresses)
        return update

    def reconfigure(self, fabric: Fabric, options: Options, *, must: bool = False) -> Update:
        """Follow a change of hosts, links, budgets, features or options, keeping what still holds.

        A change of encoding, or of what the static rules can do, replaces every multicast rule.
        Unless it `must`, a change that only adds to the fabric is refused before a group gives way.
        """
        ledger, before = self._ledger, self.tables
        new, cause = rewiring.successor(ledger, fabric, options)
        with self._change() as update:
            if cause:
                rewiring.rewire(
                    ledger, new, Cause.SQUEEZE if must and not cause.is_forced else cause
                )
            else:
                new.measured = ledger.measured
                admit(
                    new,
                    [
                        record.wish._replace(required=frozenset())
                        for record in ledger.records.values()
                    ],
                    Cause.WISH,
                    OPEN_ENDED,
                )
            new.commit()
            new.touched, self._ledger = dict(ledger.records) | ledger.touched, new
            self.tables = {s.name: before.get(s.name) or RuleTable() for s in fabric.switches}
        self._improvement, self.held = Improvement(new), frozenset()
        self._improvement.stir()
        self._improvement.consider(new.holdings.values())
        if not cause:
            self.tables, update.lossy = new.tables(), True
            update.strands = [Strand.alone(self.catch_up(before))]
        return update

    # What is left to do

    @property
    def pending(self) -> PlannerWork | None:
        if self._ledger.stale:
            return PlannerWork.REPAIR
        if self._improvement.has_waiting:
            return PlannerWork.RETRY
        may_return = self._may_return and bool(self.held or self.base.shunned)
        return PlannerWork.IMPROVE if may_return or self._improvement.has_work else None

    def work(self, count: int) -> Update:
        """Do the most urgent kind of work, for about so many groups."""
        ledger, kind = self._ledger, self.pending
        with self._change(is_work=kind is not PlannerWork.REPAIR) as update:
            if kind is PlannerWork.REPAIR:
                if len(self._repairs) != len(ledger.stale):
                    self._repairs = topology.heaviest_first(ledger.stale)
                    self._repairs.sort(key=lambda holding: not ledger.stale[holding].is_forced)
                part, self._repairs = self._repairs[:count], self._repairs[count:]
                topology.revise(ledger, part)
                update.repairs_follow = any(map(ledger.is_broken, self._repairs[:1]))
            elif kind is PlannerWork.RETRY:
                self._improvement.retry(count)
            elif self._may_return and (self.held or self.base.shunned):
                topology.restore(ledger, self.held)
                self.held, self._may_return = self.held & self.fabric.down, False
            else:
                self._improvement.improve(count)
                update.is_optional = True
        return update

    def catch_up(self, held: Mapping[str, RuleTable]) -> list[UpdateStep]:
        """The steps to `tables`, from whatever the switches hold."""
        return cut(self.base.layout, held, self.tables)

    def recognises(self, held: Mapping[str, RuleTable]) -> bool:
        """Whether the switches hold rules, and their labels mean what ours do."""
        pairs = ((table, self.tables[name]) for name, table in held.items() if name in self.tables)
        differs = (a != b and labels_differ(self.base.layout, a, b) for a, b in pairs)
        return any(table.rules for table in held.values()) and not any(differs)

    def take_unsaved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The documents that have changed: of the whole plan, and of holdings. None deletes."""
        ledger, layout, singles = self._ledger, self.base.layout, {}
        for key, version, make in (
            (
                "setting",
                layout.intact,
                lambda: documents.setting_document(layout.fabric, layout.options),
            ),
            ("base", ledger.base, lambda: documents.base_document(ledger)),
            ("work", self.pending, lambda: self.pending.name if self.pending else None),
        ):
            if self._saved.get(key) is not version:
                self._saved[key], singles[key] = version, make()
        unsaved, self._unsaved = self._unsaved, {}
        return singles, {
            k: h and documents.holding_document(h, self.fabric) for k, h in unsaved.items()
        }

    @contextmanager
    def _change(self, *, is_work: bool = False) -> Iterator[Update]:
        first, update = self._ledger, Update()
        base, first.bookings = first.base, []
        try:
            yield update
            follow_routes(self._ledger)
        except BaseException:
            first.undo()
            first.touched = {}
            raise
        finally:
            bookings, first.bookings, self._ledger.bookings = first.bookings, None, None
        ledger = self._ledger
        ledger.commit()
        update.strands = sequencer.strands(bookings)
        update.lossy = any(move.lossy for booked in bookings for move in booked.moves)
        for strand in update.strands:
            for step in strand.steps:
                step.apply(self.tables)
        gone, new = self._publish(update.groups)
        for name in update.groups.difference(self.groups) if ledger.measured else ():
            ledger.measured.pop(name, None)
        self._unsaved |= dict.fromkeys(map(documents.holding_key, gone))
        self._unsaved |= {documents.holding_key(holding): holding for holding in new}
        if _relieves(base, ledger.base):
            self._improvement.stir()
        elif not is_work and (freed := _freed(gone, new)):
            self._improvement.stir(freed)
        self._may_return |= bool(gone) and ledger.base.layout is base.layout
        if not is_work:
            self._improvement.consider(new)


def _relieves(old: Base, new: Base) -> bool:
    """Whether groups have more links to use, or more entries."""
    if old is new:
        return False
    is_back = not old.layout.fabric.down | old.shunned <= new.layout.fabric.down | new.shunned
    return is_back or any(map(lt, old.capacity, new.capacity))


def _freed(gone: Iterable[Holding], new: Iterable[Holding]) -> int:
    entries: Counter[int] = Counter()
    for holdings, count in (gone, entries.update), (new, entries.subtract):
        for holding in holdings:
            count(holding.route.entries)
            count({~arc: rate for arc, rate in holding.claim.items()})
    return (+entries).total()


def _is_known(record: Record | None, wish: Wish) -> bool:
    if record is None:
        return wish.address is not None and not (wish.groups or wish.alone)
    return record.wish[:4] == wish[:4] and not any(holding.shut for holding in record.holdings)


def _takes_away(record: Record | None, wish: Wish) -> bool:
    served = record.served(wish.address or 0).values() if record else ()
    return any(group not in (*wish.groups, *(wish.instead or ())) for group in served)


def _wishes(
    fabric: Fabric, options: Options, groups: Iterable[Group], alone: Collection[str]
) -> list[Wish]:
    """One for each address, or raise InputError. Only source-specific groups may share one."""
    wishes, at, names = [], dict[int, list[Group]](), set[str]()
    paired = list[Group]()
    labels = multicast_range(options.label_range, "the label range")
    reserved = (
        range(int(labels[0]), int(labels[-1]) + 1) if find_encoding(options.encoding).static else ()
    )
    for group in groups:
        check_group(fabric, group)
        if group.name in names:
            raise InputError(f"there are two groups named {group.name!r}")
        names.add(group.name)
        paired += [group] if group.apart_from else ()
        if group.address is None:
            wishes.append(Wish(None, (group,), None, group.name in alone))
            continue
        if (address := number(group.address)) in reserved:
            raise InputError(
                f"group {group.name!r}: {group.address} is in {labels}, which is reserved for "
                "labels; choose another address or another label range"
            )
        for other in at.setdefault(address, []):
            if other.source == group.source:
                raise InputError(
                    f"group {group.name!r}: {other.name!r} already has {group.address}"
                )
        at[address].append(group)
    if stray := next((g for g in paired if g.apart_from not in names), None):
        hint = suggest(str(stray.apart_from), islice(names, 1000))
        raise InputError(f"group {stray.name!r}: there is no group {stray.apart_from!r}{hint}")
    given = (
        Wish(a, tuple(some), None, any(g.name in alone for g in some)) for a, some in at.items()
    )
    return [*given, *wishes]
