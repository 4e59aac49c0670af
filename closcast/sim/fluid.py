"""Flows that share resources max-min fairly, and the clock that they run by.

A resource is whatever a message needs time on: one direction of a link, a core, a NIC. A flow needs
so many seconds of each of its resources, all at once and in proportion. Rates change only when a
flow starts or ends, so the clock jumps from one such moment to the next.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from closcast.collectives.layout import Ints

Floats = NDArray[np.float64]
Action = Callable[[], None]
Turn = tuple[int, int]
"""A sender, and a step of its. Its later steps get only what the earlier ones leave."""

_CLOSE = 1 + 1e-9
"""Numbers within this ratio are equal but for rounding."""


@dataclass(frozen=True, slots=True)
class Flows:
    """Some flows, and a sparse matrix of what they need."""

    size: Floats
    """Of each flow, above zero. Fair shares are equal in bytes a second."""
    flow: Ints
    resource: Ints
    seconds: Floats

    @classmethod
    def join(cls, parts: Sequence[Flows]) -> Flows:
        firsts = np.cumsum([0, *(len(part.size) for part in parts)])
        return cls(
            np.concatenate([part.size for part in parts]),
            np.concatenate([part.flow + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.resource for part in parts]),
            np.concatenate([part.seconds for part in parts]),
        )

    def only(self, keep: NDArray[np.bool_]) -> Flows:
        needs, renumbered = keep[self.flow], np.cumsum(keep) - 1
        flow = renumbered[self.flow[needs]]
        return Flows(self.size[keep], flow, self.resource[needs], self.seconds[needs])


NO_FLOWS = Flows(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def fair_rates(flows: Flows, room: Floats | None = None) -> Floats:
    """Each flow's bytes a second; infinite if it needs nothing.

    This is progressive filling, many levels at a time: a resource is full as soon as none of its
    flows is offered less elsewhere. If `room` gives each resource's free share, that is used up.
    """
    rates = np.full(len(flows.size), np.inf)
    flow, resource, per_byte = flows.flow, flows.resource, flows.seconds / flows.size[flows.flow]
    room = np.ones(resource.max(initial=0) + 1) if room is None else room
    while len(flow):
        offer = room[resource] / np.bincount(resource, per_byte)[resource]
        rates[flow] = np.inf
        np.minimum.at(rates, flow, offer)
        rate = rates[flow]
        has_room = np.zeros(len(room), bool)
        has_room[resource[rate * _CLOSE < offer]] = True
        fixed = np.zeros(len(rates), bool)
        fixed[flow[~has_room[resource]]] = True
        room -= np.bincount(resource, per_byte * rate * fixed[flow], len(room))
        rest = ~fixed[flow]
        flow, resource, per_byte = flow[rest], resource[rest], per_byte[rest]
    return rates


class Clock:
    """Runs batches of flows, and calls back when each batch has been sent.

    With `slack`, a flow that ends keeps its share for at most that part of the longest flow's time.
    Flows that end close together then cost one new sharing, and not one each.
    """

    def __init__(self, slack: float = 0) -> None:
        self.now = 0.0
        self._slack = slack
        self._flows = NO_FLOWS
        self._left: Floats = np.empty(0)
        self._batch: Ints = np.empty(0, np.int64)
        self._rates: Floats | None = None
        self._starting: list[tuple[int, Flows]] = []
        self._when_sent: dict[int, Action] = {}
        self._turns: dict[int, Turn] = {}
        self._timers: list[tuple[float, int, Action]] = []
        self._serials = count()

    def start(self, flows: Flows, when_sent: Action, turn: Turn | None = None) -> None:
        if not len(flows.flow):
            self.after(0, when_sent)
            return
        batch = next(self._serials)
        self._starting.append((batch, flows))
        self._when_sent[batch] = when_sent
        if turn:
            self._turns[batch] = turn

    def after(self, delay: float, action: Action) -> None:
        heapq.heappush(self._timers, (self.now + delay, next(self._serials), action))

    def pending(self, resources: int) -> Floats:
        """The seconds of work that wait for each of the first so many resources."""
        self._admit()
        flows = self._flows
        seconds = flows.seconds * (self._left / flows.size)[flows.flow]
        return np.bincount(flows.resource, seconds, resources)[:resources].astype(float)

    def run(self) -> None:
        while self._when_sent or self._timers:
            if self._timers and (not self._when_sent or self._timers[0][0] <= self.now * _CLOSE):
                time, _, action = heapq.heappop(self._timers)
                self.now = max(self.now, time)
                action()
            else:
                self._admit()
                self._advance()

    def _admit(self) -> None:
        if not self._starting:
            return
        batches, parts = zip(*self._starting, strict=True)
        self._flows = Flows.join([self._flows, *parts])
        self._left = np.concatenate([self._left, *(part.size for part in parts)])
        self._batch = np.hstack([self._batch, np.repeat(batches, [len(p.size) for p in parts])])
        self._starting, self._rates = [], None

    def _advance(self) -> None:
        """Move on to the next timer, or to when the end of a flow next matters."""
        if len(self._when_sent) == 1 and not self._timers and (rest := self._time_for_all()):
            self.now += rest
            return self._end(np.ones(len(self._left), bool))
        if self._rates is None:
            self._rates = self._rates_in_turn() if self._turns else fair_rates(self._flows)
        with np.errstate(divide="ignore"):
            needed = self._left / self._rates
        timer = self._timers[0][0] - self.now if self._timers else np.inf
        elapsed = min(self._stride(self._rates, needed), timer)
        self.now += float(elapsed)
        ended = needed <= elapsed * _CLOSE
        self._left[~ended] -= self._rates[~ended] * elapsed
        return self._end(ended) if ended.any() else None

    def _rates_in_turn(self) -> Floats:
        """Every sender's earliest step is served first, then each one's second, and so on."""
        place = {
            turn: number
            for _, own in groupby(sorted(set(self._turns.values())), key=itemgetter(0))
            for number, turn in enumerate(own)
        }
        places = np.array([place[self._turns[batch]] for batch in self._batch.tolist()])
        rates, room = np.empty(len(places)), np.ones(self._flows.resource.max() + 1)
        for number in range(places.max() + 1):
            rates[places == number] = fair_rates(self._flows.only(places == number), room)
            room[room < _CLOSE - 1] = 0
        return rates

    def _stride(self, rates: Floats, needed: Floats) -> float:
        """Until rates change, or with slack a little longer, but never past the end of a batch.

        They change only when a flow leaves a full resource on which others go on.
        """
        flows = self._flows
        ends, use = needed[flows.flow], flows.seconds * (rates / flows.size)[flows.flow]
        full = np.bincount(flows.resource, use) * _CLOSE >= 1
        last = np.zeros(len(full))
        np.maximum.at(last, flows.resource, ends)
        change = ends[ends * _CLOSE < np.where(full, last, 0)[flows.resource]].min(initial=np.inf)
        if self._slack:
            change = max(change, self._slack * needed.max())
        firsts = np.concatenate(([0], (self._batch[1:] != self._batch[:-1]).nonzero()[0] + 1))
        return float(min(change, np.maximum.reduceat(needed, firsts).min()))

    def _time_for_all(self) -> float | None:
        """When the last flow will end, if that is plain without following them one by one.

        It is no sooner than the busiest resource has done its work. It is no later than if each
        flow kept its least equal share, which can only grow. For equal flows the two agree.
        """
        flows = self._flows
        per_byte, left = flows.seconds / flows.size[flows.flow], self._left[flows.flow]
        soonest = np.bincount(flows.resource, per_byte * left).max(initial=0)
        latest = (left * np.bincount(flows.resource, per_byte)[flows.resource]).max(initial=0)
        return float(soonest) if latest <= soonest * _CLOSE else None

    def _end(self, ended: NDArray[np.bool_]) -> None:
        self._flows = NO_FLOWS if ended.all() else self._flows.only(~ended)
        self._left, self._batch, self._rates = self._left[~ended], self._batch[~ended], None
        for batch in sorted(self._when_sent.keys() - set(self._batch.tolist())):
            self._turns.pop(batch, None)
            self._when_sent.pop(batch)()
