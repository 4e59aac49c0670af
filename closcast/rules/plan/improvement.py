"""The one way to improve: take the worst off, and move it if that loses no packet and gains enough.

First come the addresses that wait, and then the routes that waste most. Each move serves one more
group, or lowers the sum of all crossings and tolls, so the work ends. `plan` runs it until it does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import nsmallest
from math import inf

from closcast.rules.plan import blocks
from closcast.rules.plan.clearing import Clearing
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Holding, NoRoomError, Refusal
from closcast.rules.plan.replacement import Replacement, carry_out
from closcast.rules.plan.service import Service

_QUEUE_PATIENCE = 24
"""The rest of those that wait for one switch are passed over, once so many have found no room."""
_IN_VAIN = 8
"""A search for room that fails takes about as long as serving so many groups."""
_PATIENCE = 200
"""A sweep ends after this many failures. Each success forgives a few."""
_SWEEP, _SWEEPS = 2000, 16
"""A sweep tries this many routes, or of more, one in so many."""
_GAIN = 0.05
"""The least that a move must save, in crossings of the moved group's packets."""
_SETTLED = 0.001
"""A sweep that saves less than this share of the traffic is the last."""


class Improvement:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: list[int] = []
        self._setbacks: Counter[int | None] = Counter()
        self._sweep: Iterator[Holding] | None = None
        self._failures, self._saved, self._peak = 0, 0.0, 1.0
        self._tried: dict[Holding, int] = {}
        self._hopeful: dict[Holding, None] = {}
        self._has_freed = self._is_stirred = False

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting or (self._has_freed and self._ledger.unmet))

    @property
    def has_work(self) -> bool:
        return bool(self._sweep or self._hopeful or (self._is_stirred and self._ledger.wasteful))

    def stir(self) -> None:
        """Room has appeared, or weights have changed."""
        self._has_freed = self._is_stirred = True
        self._ledger.hopeless.clear()

    def consider(self, holdings: Iterable[Holding]) -> None:
        """These may gain, even though nothing else has changed."""
        self._hopeful.update(dict.fromkeys(holdings))

    def retry(self, count: float) -> None:
        """Try so many of the addresses that wait, the heaviest first."""
        ledger, service = self._ledger, Service(self._ledger)
        if not self._waiting:
            self._has_freed, self._setbacks = False, Counter()
            self._waiting = sorted(ledger.unmet, key=self._weight, reverse=True)[::-1]
        while self._waiting and count > 0:
            refusal = ledger.unmet.get(address := self._waiting.pop())
            if refusal and self._setbacks[refusal.switch] < _QUEUE_PATIENCE:
                count, before = count - 1, ledger.records[address].served(address)
                service.settle(address, ledger.terms)
                if address in ledger.unmet and ledger.records[address].served(address) == before:
                    self._setbacks[refusal.switch] += 1
                    count -= _IN_VAIN
                else:
                    self._setbacks[refusal.switch], self._has_freed = 0, True

    def improve(self, count: float) -> None:
        """Try to shorten so many routes."""
        ledger, service = self._ledger, Service(self._ledger)
        self._sweep = self._sweep or self._worst_first()
        while count > 0 and (holding := next(self._sweep, None)):
            count -= 1
            if service.fuse(holding.block.value, ledger.terms) or self._move(
                holding, service.clearing
            ):
                self._failures, self._has_freed = max(0, self._failures - 4), True
            elif holding.serial:
                self._failures += 1
                self._tried[holding] = self._tried.get(holding, 0) + 1
            if ledger.bookings is None:
                ledger.commit()
        if count > 0:
            self._sweep = None

    def _worst_first(self) -> Iterator[Holding]:
        """Those that have failed before go to the back, so that each sweep sees new ones."""
        ledger, tried = self._ledger, self._tried
        is_stirred, self._is_stirred, self._peak = self._is_stirred, False, ledger.room.find_peak()
        hopeful, self._hopeful = self._hopeful, {}
        wasteful = ledger.wasteful if is_stirred else [h for h in hopeful if h in ledger.wasteful]
        self._tried = {holding: times for holding, times in tried.items() if holding.serial}
        self._saved = 0
        for holding in hopeful:
            if holding.serial and next(blocks.fusions(ledger, holding.block.value), None):
                yield holding
        self._failures = 0
        most = max(_SWEEP, len(wasteful) // _SWEEPS)
        for holding in nsmallest(
            most, wasteful, key=lambda h: (tried.get(h, 0), -h.weight * (h.route.waste or 1))
        ):
            if self._failures > _PATIENCE:
                break
            if holding.serial:
                yield holding
        self._is_stirred |= self._saved > _SETTLED * abs(ledger.room.traffic)

    def _move(self, holding: Holding, clearing: Clearing) -> bool:
        """It takes free entries, or else buys those that save other groups less."""
        ledger, room = self._ledger, self._ledger.room
        terms = ledger.terms._replace(horizon=0, peak=self._peak or None, thorough=True)
        change, before = Replacement([holding], [holding.draft]), room.traffic
        for buys in False, True:
            with suppress(NoRoomError), ledger.attempt():
                clearing.buy(change, terms) if buys else carry_out(ledger, change, terms)
                if before - room.traffic < _GAIN * holding.weight:
                    raise NoRoomError(Refusal())
                self._saved += before - room.traffic
                return True
        return False

    def _weight(self, address: int) -> float:
        return self._ledger.weight_of(self._ledger.records[address].wanted)


def finish(improvement: Improvement) -> None:
    while improvement.has_waiting or improvement.has_work:
        (improvement.improve if improvement.has_work else improvement.retry)(inf)
