"""The one way to improve: take the worst off, and move it if that loses no packet and gains enough.

First come the addresses that wait, then pairs that meet, then the routes on the fullest links, and
then those that waste most. Each move serves one more group, or lowers the sum of all crossings and
tolls, so the work ends. `plan` runs it until it does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from heapq import nsmallest
from itertools import takewhile
from math import inf

from closcast.rules.plan import blocks
from closcast.rules.plan.clearing import Clearing
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Holding, NoRoomError, Refusal, precedence
from closcast.rules.plan.replacement import Replacement, carry_out
from closcast.rules.plan.routing import is_broadcast, may_lengthen, yardstick
from closcast.rules.plan.service import Service
from closcast.rules.route.cuts import hot_arcs
from closcast.trees.model import STEEPNESS

_QUEUE_PATIENCE = 24
"""The rest of those that wait for one switch are passed over, once so many have found no room."""
_IN_VAIN = 8
"""A search for room that fails takes about as long as serving so many groups."""
_PATIENCE, _FORGIVEN = 200, 4
"""The most failures that a sweep may have, and how many a success, or a freed entry, forgives."""
_SWEEPS, _SHORTEST, _LONGEST = 16, 2000, 8000
"""A sweep tries one route in so many, within these limits."""
_GAIN = 0.05
"""The least that a move must save, in crossings of the moved group's packets."""
_EFFORT, _LEAST_EFFORT = 1_000_000, 1000
"""The moves to try for the fullest links' sake after each event: the first over the number of
links, since a move takes longer on a larger fabric. A daemon has the time for at least the second.
"""
_FUTILE = 0.01
"""A plan that could move only this share of its routes saves itself the search for them."""
_ARC_PATIENCE = 12
_OVERTAKEN = 16
"""The most broadcasts that one is tried ahead of."""
_WORTH_A_LINK = 0.5
"""The least tolls that a route must save, to go back to links that have returned."""
_SETTLED = 0.001
"""A sweep that saves less than this share of the traffic is the last."""


class Improvement:
    def __init__(self, ledger: Ledger, *, offline: bool = False) -> None:
        self._ledger, self._is_offline = ledger, offline
        self._effort, self._least = 0, 0 if offline else _LEAST_EFFORT
        self._waiting: list[int] = []
        self._setbacks: Counter[int | None] = Counter()
        self._sweep: Iterator[tuple[Holding, float]] | None = None
        self._failures, self._patience, self._saved, self._peak = 0, 0.0, 0.0, 1.0
        self._tried: dict[Holding, int] = {}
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
        self._patience = min(_PATIENCE, self._patience + _FORGIVEN * freed)
        links, routes = len(self._ledger.base.layout.fabric.links), len(self._ledger.holdings)
        self._effort = min(max(_EFFORT // (1 + links), self._least), 4 * routes)
        if self._is_offline and self._effort < _FUTILE * routes:
            self._effort = 0
        self._has_freed = self._is_stirred = True
        self._ledger.hopeless.clear()

    def consider(self, holdings: Iterable[Holding]) -> None:
        """These may gain, even though nothing else has changed."""
        self._hopeful.update(dict.fromkeys(holdings))

    def spread(self) -> None:
        """Some links have more to carry."""
        self._effort, self._is_loaded = max(self._effort, _ARC_PATIENCE * 4), True

    def retry(self, count: float) -> None:
        """Try so many of the addresses that wait, the heaviest first."""
        ledger, service = self._ledger, Service(self._ledger)
        if not self._waiting:
            self._has_freed, self._setbacks = False, Counter()
            self._waiting = sorted(ledger.unmet, key=self._weight, reverse=True)[::-1]
        while self._waiting and count > 0:
            refusal = ledger.unmet.get(address := self._waiting.pop())
            if refusal and self._setbacks[refusal.resource] < _QUEUE_PATIENCE:
                count, before = count - 1, ledger.records[address].served(address)
                service.settle(address, ledger.terms)
                if address in ledger.unmet and ledger.records[address].served(address) == before:
                    self._setbacks[refusal.resource] += 1
                    count -= _IN_VAIN
                else:
                    self._setbacks[refusal.resource], self._has_freed = 0, True

    def improve(self, count: float) -> None:
        """Try to move so many routes."""
        ledger, service = self._ledger, Service(self._ledger)
        self._sweep = self._sweep or self._worst_first()
        while count > 0 and (candidate := next(self._sweep, None)):
            count, (holding, bar) = count - 1, candidate
            has_moved = (
                self._part(holding, service)
                or service.fuse(holding.block.value, ledger.terms)
                or self._move(holding, service.clearing, bar)
            )
            if not has_moved and bar < _WORTH_A_LINK and (others := self._neighbours(holding)):
                count, has_moved = count - len(others), self._overtake(holding, others)
            if has_moved:
                self._failures, self._has_freed = max(0, self._failures - _FORGIVEN), True
            elif holding.serial:
                self._failures += 1
                self._tried[holding] = self._tried.get(holding, 0) + 1
            if ledger.bookings is None:
                ledger.commit()
        if count > 0:
            self._sweep = None

    def _worst_first(self) -> Iterator[tuple[Holding, float]]:
        """Each comes with the least tolls that would be worth its move.

        Those that have failed before go to the back, so that each sweep sees new ones.
        """
        ledger, room, hopeful = self._ledger, self._ledger.room, self._hopeful
        is_stirred, is_loaded = self._is_stirred, self._is_stirred or self._is_loaded
        self._is_stirred, self._is_loaded, self._hopeful, self._saved = False, False, {}, 0
        self._tried = tried = {h: times for h, times in self._tried.items() if h.serial}
        self._peak = room.reference(0) if not is_loaded or room.find_peak() else 0
        together = ledger.pairs.together(ledger.base.layout.fabric) if is_stirred else ()
        yield from ((holding, inf) for holding in list(together) if holding.serial)
        for holding in hopeful:
            if holding.serial and next(blocks.fusions(ledger, holding.block.value), None):
                yield holding, inf
        if is_loaded:
            yield from ((holding, _GAIN) for holding in self._on_full_links())
        wasteful = ledger.wasteful if is_stirred else [h for h in hopeful if h in ledger.wasteful]
        self._failures, most = 0, min(max(_SHORTEST, len(wasteful) // _SWEEPS), _LONGEST)
        patience, self._patience = max(self._patience, 2 * _FORGIVEN), 0
        for holding in nsmallest(
            most, wasteful, key=lambda h: (tried.get(h, 0), -h.weight * (h.route.waste or 1))
        ):
            if self._failures > patience:
                break
            may_return = holding.route.is_detour and not self._is_offline
            if holding.serial:
                yield holding, _WORTH_A_LINK if may_return else inf
        if self._saved > _SETTLED * abs(room.traffic):
            self._is_stirred, self._patience = True, max(patience, self._patience)

    def _on_full_links(self) -> Iterator[Holding]:
        """Those without a rate on reserved links, and then the heaviest on each hot arc."""
        ledger, room, tried = self._ledger, self._ledger.room, self._tried
        reserved, fabric = room.reservations.taken.keys(), ledger.base.layout.fabric
        guests = ledger.crossing({arc >> 1 for arc in reserved}) if reserved else ()
        guests = [h for h in guests if not (h.claim or reserved.isdisjoint(h.route.traffic.arcs))]
        self._failures = 0
        for holding in sorted(guests, key=lambda h: (tried.get(h, 0), -h.weight)):
            if holding.serial and self._failures <= _PATIENCE:
                yield holding
        hot = hot_arcs(fabric, room.arcs, room.slowness, room.busy) if self._effort > 0 else {}
        failed = set[Holding]()
        for arc, enough in takewhile(lambda _: self._effort > 0, hot.items()):
            there = [h for h in ledger.crossing([arc >> 1]) if arc in h.route.traffic.arcs]
            patience = _ARC_PATIENCE
            for holding in sorted(there, key=lambda h: (tried.get(h, 0), -h.weight)):
                if room.arcs[arc] <= enough or min(patience, self._effort) <= 0:
                    break
                if holding.serial and holding not in failed:
                    self._effort -= 1
                    yield holding
                    patience -= bool(holding.serial)
                    failed.add(holding)
                    self._is_loaded |= not holding.serial

    def _part(self, holding: Holding, service: Service) -> bool:
        ledger, fabric = self._ledger, self._ledger.base.layout.fabric

        def overlap(holding: Holding) -> int:
            return sum(ground.size for ground in ledger.pairs.shared(fabric, holding).values())

        if before := overlap(holding):
            with suppress(NoRoomError), ledger.attempt():
                change = Replacement([holding], [holding.draft])
                if overlap(*service.place(change, holding.groups[0], ledger.terms)) >= before:
                    raise NoRoomError(Refusal())
                return True
        return False

    def _move(self, holding: Holding, clearing: Clearing, bar: float) -> bool:
        """It takes free entries, or else buys those that save other groups less."""
        ledger, room, group = self._ledger, self._ledger.room, holding.groups[0]
        terms = ledger.terms._replace(horizon=0, peak=self._peak or None, thorough=True)
        change, traffic = Replacement([holding], [holding.draft]), room.traffic

        def tolls(holding: Holding) -> float:
            peak = yardstick(group, holding.weight, max(self._peak, holding.weight / 4))
            return room.strain(holding.route, holding.weight, peak, reserves=bool(group.rate))

        paid, trades = tolls(holding), may_lengthen(room, group, holding.route)
        for buys in (False, True)[: 1 + bool(holding.route.waste or holding.route.is_detour)]:
            with suppress(NoRoomError), ledger.attempt():
                (new,) = clearing.buy(change, terms) if buys else carry_out(ledger, change, terms)
                saved, eased = (traffic - room.traffic) / holding.weight, paid - tolls(new)
                eased = min(eased, 0) if buys else eased  # Those that it moves may pay more.
                if trades or may_lengthen(room, group, new.route):
                    gains = saved + eased >= (_GAIN if saved >= _GAIN else bar)
                else:
                    gains = saved >= _GAIN or (saved > -1e-6 and eased >= bar)
                if not gains:
                    raise NoRoomError(Refusal())
                self._saved += traffic - room.traffic
                return True
        return False

    def _neighbours(self, holding: Holding) -> list[Holding]:
        """If a broadcast shares a link with about one more, the broadcasts on its leaves."""
        ledger, room, route = self._ledger, self._ledger.room, holding.route
        if not is_broadcast(holding.groups[0]):
            return []
        fill = max((room.arcs[arc] / room.slowness[arc] for arc in route.traffic.arcs), default=0)
        if round(fill / holding.weight) != 2:
            return []
        fabric = ledger.base.layout.fabric
        leaves = {
            end for link in route.links for end in fabric.ends[link] if fabric.tiers[end] == 1
        }
        near = ledger.crossing({link for leaf in leaves for _, link in fabric.adjacent[leaf]})
        others = (h for h in near if h is not holding and is_broadcast(h.groups[0]))
        return nsmallest(
            _OVERTAKEN,
            others,
            key=lambda h: (h.route.roots != route.roots, -h.route.cost, h.serial),
        )

    def _overtake(self, holding: Holding, others: Iterable[Holding]) -> bool:
        """Route a broadcast as if another were not there, and then that other.

        One that came earlier may have taken, with no need, the only links that would do.
        """
        ledger, room, weight = self._ledger, self._ledger.room, holding.weight
        terms = ledger.terms._replace(horizon=0, peak=self._peak or None, thorough=True)
        peak = yardstick(holding.groups[0], weight, max(self._peak, weight / 4))

        def burden(arcs: Iterable[int], fill: Sequence[float]) -> float:
            return float(sum([(fill[arc] / peak) ** STEEPNESS * peak for arc in arcs]))

        before, traffic = room.arcs[:], room.traffic
        for other in others:
            with suppress(NoRoomError), ledger.attempt():
                with room.without(other.route, other.weight):
                    news = carry_out(ledger, Replacement([holding], [holding.draft]), terms)
                if news[0].route.links == holding.route.links:
                    raise NoRoomError(Refusal())
                news += carry_out(ledger, Replacement([other], [other.draft]), terms)
                used = {arc for h in (holding, other, *news) for arc in h.route.traffic.arcs}
                eased = burden(used, before) - burden(used, room.arcs)
                if traffic - room.traffic + eased < _WORTH_A_LINK * weight:
                    raise NoRoomError(Refusal())
                return True
        return False

    def _weight(self, address: int) -> tuple[float, float]:
        wanted = self._ledger.records[address].wanted
        return max(map(precedence, wanted), default=0), self._ledger.weight_of(wanted)


def finish(improvement: Improvement) -> None:
    while improvement.has_waiting or improvement.has_work:
        (improvement.improve if improvement.has_work else improvement.retry)(inf)
