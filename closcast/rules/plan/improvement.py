"""The one way to improve: take the worst off, and move it if that loses no packet and gains enough.

First come the addresses that wait, then pairs that meet, then the routes on the fullest links, and
then those that waste most. Each move serves one more group, or lowers the sum of all crossings and
tolls, so the work ends. `plan` runs it until it does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest
from itertools import chain, islice, takewhile
from math import inf

from closcast.rules.plan import blocks
from closcast.rules.plan.gains import GAIN, Mover
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Holding, precedence
from closcast.rules.plan.routing import is_broadcast
from closcast.rules.plan.service import Service
from closcast.rules.route.cuts import hot_arcs
from closcast.rules.route.reservations import is_arc

_QUEUE_PATIENCE = 24
"""The rest of those that wait for one resource are passed over, once so many have found no room."""
_INSISTED = 2
"""A daemon makes no more room for those that wait, after so many in a row have got none."""
_PATIENCE, _FORGIVEN = 200, 4
"""The most failures that a sweep may have, and how many a success, or a freed entry, forgives."""
_SWEEPS, _SHORTEST, _LONGEST = 16, 2000, 8000
"""A sweep tries one route in so many, within these limits."""
_SETTLED = 0.001
"""A sweep that saves less than this share of the traffic is the last."""
_EFFORT, _LEAST_EFFORT = 1_000_000, 1000
"""The moves to try for the fullest links' sake after each event: the first over the number of
links, since a move takes longer on a larger fabric. A daemon has the time for at least the second.
"""
_FUTILE = 0.01
"""A plan that could move only this share of its routes saves itself the search for them."""
_ARC_PATIENCE, _OVERTAKEN = 12, 16
"""How many of an arc's groups may fail to move, and how many others each is tried ahead of."""
_LARGE = 1 / 16
"""A group with this share of an arc's traffic may be too large to fit elsewhere by itself."""
_WORTH_A_LINK = 0.5
"""The least tolls that a route must save, to go back to links that have returned."""


class Improvement:
    def __init__(self, ledger: Ledger, *, offline: bool = False) -> None:
        self._ledger, self._is_offline = ledger, offline
        self._waiting: list[int] = []
        self._setbacks: Counter[int | None] = Counter()
        self._sweep: Iterator[None] | None = None
        self._current: Mover | None = None
        self._effort, self._patience, self._in_vain, self._peak = 0, 0.0, 0, 0.0
        self._tried: Counter[Holding] = Counter()
        self._hopeful: dict[Holding, None] = {}
        self._has_freed = self._is_stirred = self._is_loaded = False

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting or (self._has_freed and self._ledger.unmet))

    @property
    def has_work(self) -> bool:
        is_due = (self._is_stirred or self._is_loaded) and self._ledger.holdings
        return bool(self._sweep or self._hopeful or is_due)

    def stir(self, freed: float = inf) -> None:
        """So many entries have come free; or links have returned, or weights have changed."""
        links, routes = len(self._ledger.base.layout.fabric.links), len(self._ledger.holdings)
        effort = max(_EFFORT // (1 + links), 0 if self._is_offline else _LEAST_EFFORT)
        if not (self._is_offline and effort < _FUTILE * routes):
            self._effort = int(max(self._effort, min(effort, 16 * routes, _ARC_PATIENCE * freed)))
        self._patience = min(_PATIENCE, self._patience + _FORGIVEN * freed)
        self._has_freed = self._is_stirred = self._is_loaded = True
        self._ledger.hopeless.clear()

    def consider(self, holdings: Iterable[Holding]) -> None:
        """These are new, and may gain even though nothing has come free."""
        ledger = self._ledger
        for holding in holdings:
            if holding in ledger.wasteful or blocks.is_crowded(ledger):
                self._hopeful[holding] = None
            if holding.claim or holding.weight > _LARGE * ledger.room.peak:
                self._effort, self._is_loaded = max(self._effort, 4 * _ARC_PATIENCE), True

    def retry(self, count: float) -> None:
        """Try so many of the addresses that wait, the heaviest first."""
        ledger, service = self._ledger, Service(self._ledger)
        if not self._waiting:
            self._has_freed, self._setbacks, self._in_vain = False, Counter(), 0
            self._waiting = sorted(ledger.unmet, key=self._weight, reverse=True)[::-1]
        while self._waiting and count > 0:
            refusal = ledger.unmet.get(address := self._waiting.pop())
            service.clearing.insists = insists = self._is_offline or self._in_vain < _INSISTED
            if not refusal or self._setbacks[refusal.resource] >= _QUEUE_PATIENCE:
                continue
            if insists or not self._is_full(refusal.resource):
                count, before = count - 1, ledger.records[address].served(address)
                service.settle(address, ledger.terms)
                if address in ledger.unmet and ledger.records[address].served(address) == before:
                    self._setbacks[refusal.resource] += 1
                    self._in_vain += 1
                else:
                    self._setbacks[refusal.resource], self._has_freed = 0, True

    def improve(self, count: float) -> None:
        """Try so many moves."""
        self._sweep, self._current = self._sweep or self._worst_first(), None
        for _ in self._sweep:
            if self._ledger.bookings is None:
                self._ledger.commit()
            if (count := count - 1) <= 0:
                return
        self._sweep = None

    def _worst_first(self) -> Iterator[None]:
        """One sweep, which pauses after each move that it tries."""
        ledger, room, hopeful = self._ledger, self._ledger.room, self._hopeful
        is_stirred, is_loaded, patience = self._is_stirred, self._is_loaded, self._patience
        self._is_stirred, self._is_loaded, self._hopeful, self._patience = False, False, {}, 0
        self._tried = Counter({h: times for h, times in self._tried.items() if h.serial})
        self._current, self._peak = (
            None,
            room.reference(0) if not is_loaded or room.find_peak() else 0,
        )
        together = list(ledger.pairs.together(ledger.base.layout.fabric)) if is_stirred else []
        twins = (h for h in hopeful if h.serial and next(blocks.fusions(ledger, h.block.value), 0))
        yield from self._each(chain(together, twins), inf, lambda _: inf)
        if is_loaded:
            yield from self._each(self._on_reserved_links(), _PATIENCE, lambda _: GAIN)
            yield from self._relieve()
        wasteful = ledger.wasteful if is_stirred else [h for h in hopeful if h in ledger.wasteful]
        most, traffic = min(max(_SHORTEST, len(wasteful) // _SWEEPS), _LONGEST), room.traffic
        worst = self._in_turn(wasteful, lambda h: h.weight * (h.route.waste or 1), most)
        yield from self._each(worst, max(patience, 2 * _FORGIVEN), self._bar)
        if traffic - room.traffic > _SETTLED * abs(traffic):
            self._is_stirred, self._patience = True, max(patience, self._patience)

    def _each(
        self, holdings: Iterable[Holding], patience: float, bar: Callable[[Holding], float]
    ) -> Iterator[None]:
        failures = 0
        for holding in holdings:
            if failures > patience:
                break
            if holding.serial:
                has_moved = self._note(holding, self._mover().better(holding, bar(holding)))
                failures = max(0, failures - _FORGIVEN) if has_moved else failures + 1
                yield

    def _relieve(self) -> Iterator[None]:
        """Move the heaviest groups off each hot arc: alone, or else ahead of a lighter one."""
        ledger, room, failed = self._ledger, self._ledger.room, set[Holding]()
        fabric = ledger.base.layout.fabric
        hot = hot_arcs(fabric, room.arcs, room.slowness, room.busy) if self._effort > 0 else {}
        for arc, enough in takewhile(lambda _: self._effort > 0, hot.items()):
            there = (h for h in ledger.crossing([arc >> 1]) if arc in h.route.traffic.arcs)
            stuck = list[Holding]()
            moves: Iterator[tuple[Holding, Holding | None]] = chain(
                ((h, None) for h in self._in_turn(there, lambda h: h.weight) if h not in failed),
                ((h, other) for h in islice(stuck, 2) for other in self._blocking(h, arc)),
            )
            for holding, other in moves:
                if room.arcs[arc] <= enough or self._effort <= 0:
                    break
                if holding.serial and (other.serial if other else len(stuck) < _ARC_PATIENCE):
                    mover, self._effort = self._mover(), self._effort - 1
                    has_moved = (
                        mover.overtake(holding, other) if other else mover.better(holding, GAIN)
                    )
                    self._is_loaded |= self._note(holding, has_moved)
                    stuck += [] if has_moved or other else [holding]
                    yield
            failed.update(stuck)

    def _blocking(self, holding: Holding, arc: int) -> list[Holding]:
        """The groups that a large one might change places with: no heavier, and on its leaves."""
        ledger, fabric, route = self._ledger, self._ledger.base.layout.fabric, holding.route
        if holding.weight * ledger.room.slowness[arc] < _LARGE * ledger.room.arcs[arc]:
            return []
        links = route.links if is_broadcast(holding.groups[0]) else [arc >> 1]
        lower = {min(fabric.ends[link], key=fabric.tiers.__getitem__) for link in links}
        near = ledger.crossing({link for switch in lower for _, link in fabric.adjacent[switch]})
        others = (h for h in near if h is not holding and h.weight <= holding.weight)
        return nsmallest(
            _OVERTAKEN,
            others,
            key=lambda h: (h.route.roots != route.roots, -h.weight, -h.route.cost),
        )

    def _on_reserved_links(self) -> list[Holding]:
        """Those that have no rate."""
        reserved = self._ledger.room.reservations.taken.keys()
        near = self._ledger.crossing({arc >> 1 for arc in reserved}) if reserved else ()
        there = (h for h in near if not (h.claim or reserved.isdisjoint(h.route.traffic.arcs)))
        return self._in_turn(there, lambda holding: holding.weight)

    def _in_turn(
        self, holdings: Iterable[Holding], harm: Callable[[Holding], float], most: int = _LONGEST
    ) -> list[Holding]:
        """Those that have failed before go to the back, so that each sweep sees new ones."""
        tried = self._tried.get
        return nsmallest(most, holdings, key=lambda holding: (tried(holding, 0), -harm(holding)))

    def _mover(self) -> Mover:
        """The fabric may change while a sweep pauses, so each part of it has its own."""
        self._current = self._current or Mover(self._ledger, self._peak)
        return self._current

    def _note(self, holding: Holding, has_moved: bool) -> bool:
        self._has_freed |= has_moved
        self._tried[holding] += 1
        return has_moved

    def _is_full(self, resource: int | None) -> bool:
        ledger = self._ledger
        is_table = resource is not None and not is_arc(resource)
        return is_table and ledger.room.free(resource or 0, ledger.terms) <= 0

    def _bar(self, holding: Holding) -> float:
        return _WORTH_A_LINK if holding.route.is_detour and not self._is_offline else inf

    def _weight(self, address: int) -> tuple[float, float, int]:
        wanted = self._ledger.records[address].wanted
        size = sum(len(group.receivers) for group in wanted)
        return max(map(precedence, wanted), default=0), self._ledger.weight_of(wanted), size


def finish(improvement: Improvement) -> None:
    while improvement.has_waiting or improvement.has_work:
        (improvement.improve if improvement.has_work else improvement.retry)(inf)
