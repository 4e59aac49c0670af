"""Finds links between switches that lose some of their frames, and finds out when that is over.

A direction that the polls make suspect gets an *inquiry*, which takes a `Bracket` each second until
the brackets give a verdict. No step of it relies on time, only on what must have come first:

1. The sender is read.
2. A numbered probe follows the frames that it has counted. Once that is heard, they have crossed.
3. The receiver is read, until its count moves. Some switches answer from a cache, and only a count
   that has moved is known to be newer than the question before.
4. The sender is read in the same way.

A lossy link carries little or nothing, so its counters say no more. It gets a *test* of a thousand
probes instead, after a rest that doubles each time that it relapses.

Inquiries and tests are generators, which yield whenever they must wait.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ..events import PortCounts, PortsRead
from .balance import Bracket, FrameCounts, Screen, judge, received, sent
from .network import LiveLinks, Port

T = TypeVar("T")
_Waiting = Generator[None, None, T]
_Side = Callable[[PortCounts | None], FrameCounts | None]

_INQUIRIES_AT_ONCE, _TESTS_AT_ONCE = 16, 4
_BRACKET_PERIOD, _RETRY, _TRIES = 1.0, 0.25, 60
_TEST_PROBES, _TEST_BATCH, _MAY_BE_LOST = 1000, 25, 3
"""A link that loses 1% passes one test in a hundred, and one that loses 0.1% fails two."""
_PATIENCE = 1.0
_LONGEST_REST = 3600.0
"""A link that has been sound for as long starts afresh."""


class _NoEvidenceError(Exception):
    """A switch lacks a counter, or a probe or a counter shows no sign of life."""


@dataclass(slots=True)
class _LinkTest:
    steps: Iterator[None]
    far: Port
    falls: int
    """How often the two ports had gone down when it began."""
    heard: set[int] = field(default_factory=set)


class Losses:
    """`probe` sends a numbered probe. `ask` has ports read, unless an answer is still to come."""

    def __init__(
        self,
        network: LiveLinks,
        probe: Callable[[Port, float, int], None],
        ask: Callable[[int, float], bool],
    ) -> None:
        self._network, self._probe, self._ask = network, probe, ask
        self._screen = Screen(network.settings.poll / 2)
        self._suspects: dict[Port, None] = {}
        self._tasks: dict[Port, _LinkTest] = {}
        """By the sending port: a test if it is lossy, and otherwise an inquiry."""
        self._answers = Counter[int]()
        self._counts: dict[int, Mapping[int, PortCounts]] = {}
        self._serials = itertools.count(1)
        self._rests: dict[Port, float] = {}
        self._rested_since: dict[Port, float] = {}
        self._now = 0.0

    def ports_read(self, event: PortsRead, now: float) -> None:
        self._answers[event.dpid] += 1
        self._counts[event.dpid] = event.counts
        suspects = self._screen.suspects(event.dpid, event.clock, event.counts, self._network.far)
        self._suspects |= {origin: None for origin in suspects if origin not in self._tasks}
        self._advance(now)

    def heard(self, origin: Port, here: Port, serial: int, now: float) -> None:
        if (task := self._tasks.get(origin)) and here == task.far:
            task.heard.add(serial)
            self._advance(now)

    def forget(self, dpid: int) -> None:
        """The switch has disconnected."""
        self._screen.forget(dpid)
        self._counts.pop(dpid, None)
        self._tasks = {
            o: task for o, task in self._tasks.items() if dpid not in (o[0], task.far[0])
        }

    def tick(self, now: float, serving: Container[int]) -> None:
        lossy = self._network.lossy
        for origin in lossy:
            rest = self._rests.setdefault(origin, self._network.settings.poll)
            is_due = self._rested_since.setdefault(origin, now) + rest <= now
            if is_due and len(self._tasks.keys() & lossy.keys()) < _TESTS_AT_ONCE:
                self._begin(origin, self._test, serving)
        while self._suspects and len(self._tasks.keys() - lossy.keys()) < _INQUIRIES_AT_ONCE:
            del self._suspects[origin := next(iter(self._suspects))]
            if origin not in lossy:
                self._begin(origin, self._inquire, serving)
        self._advance(now)

    def _begin(
        self, origin: Port, work: Callable[[Port, Port], Iterator[None]], serving: Container[int]
    ) -> None:
        network, far = self._network, self._network.far.get(origin)
        if far is None or origin in self._tasks:
            return
        if all(end[0] in serving and network.carries(end) for end in (origin, far)):
            falls = network.falls[origin] + network.falls[far]
            self._tasks[origin] = _LinkTest(work(origin, far), far, falls)

    def _advance(self, now: float) -> None:
        self._now, network = now, self._network
        for origin, task in list(self._tasks.items()):
            # What a link loses as it fails is not held against it.
            has_fallen = network.falls[origin] + network.falls[task.far] != task.falls
            if has_fallen or network.far.get(origin) != task.far or not _goes_on(task.steps):
                del self._tasks[origin]

    def _inquire(self, origin: Port, far: Port) -> Iterator[None]:
        brackets: list[Bracket] = []
        while True:
            before = yield from self._read(origin, sent)
            yield from self._flush(origin)
            arrived = yield from self._read_afresh(far, received, origin)
            after = yield from self._read_afresh(origin, sent, origin)
            brackets.append(Bracket(before, arrived, after))
            if (share := judge(brackets)) is not None:
                break
            yield from self._wait(_BRACKET_PERIOD)
        if share:
            is_relapse = self._now - self._rested_since.get(origin, -_LONGEST_REST) < _LONGEST_REST
            rest = 2 * self._rests.get(origin, 0) * is_relapse or self._network.settings.poll
            self._rests[origin], self._rested_since[origin] = min(rest, _LONGEST_REST), self._now
            self._network.set_lossy(origin, share)

    def _test(self, origin: Port, far: Port) -> Iterator[None]:
        """Probes go at half the rate at which the daemon reads them from one port."""
        heard, pace = (
            self._tasks[origin].heard,
            2 * _TEST_BATCH / self._network.settings.packet_rate,
        )
        has_passed = True
        for count in range(_TEST_BATCH, _TEST_PROBES + 1, _TEST_BATCH):
            began, serials = self._now, [self._send(origin) for _ in range(_TEST_BATCH)]
            yield from self._wait(_PATIENCE, origin, serials[-1])
            if not (has_passed := count - len(heard) <= _MAY_BE_LOST):
                break
            yield from self._wait(began + pace - self._now)
        self._rested_since[origin] = self._now
        # Even a failure is news: by now there may be room to spare a link that had to stay in use.
        self._network.set_lossy(origin, 0 if has_passed else self._network.lossy[origin])

    def _read(self, port: Port, side: _Side) -> _Waiting[FrameCounts]:
        """The answer to a question that is put from now on."""
        dpid = port[0]
        wanted = self._answers[dpid] + (1 if self._ask(dpid, self._now) else 2)
        while self._answers[dpid] < wanted:
            self._ask(dpid, self._now)
            yield
        if (tally := side(self._counts[dpid].get(port[1]))) is None:
            raise _NoEvidenceError
        return tally

    def _read_afresh(self, port: Port, side: _Side, origin: Port) -> _Waiting[FrameCounts]:
        """A count that the switch itself takes from now on."""
        first = yield from self._read(port, side)
        for attempt in range(_TRIES):
            if (tally := (yield from self._read(port, side))).frames != first.frames:
                return tally
            yield from self._flush(origin)  # On a quiet link, only this moves the count.
            yield from self._wait(_RETRY if attempt else 0)
        raise _NoEvidenceError

    def _flush(self, origin: Port) -> _Waiting[None]:
        """Wait until a probe that is sent from now on has crossed."""
        first = self._send(origin)
        for _ in range(_TRIES):
            if (yield from self._wait(_RETRY, origin, first)):
                return
            self._send(origin)
        raise _NoEvidenceError

    def _wait(self, seconds: float, origin: Port | None = None, serial: int = 0) -> _Waiting[bool]:
        """Ends early, with True, if that probe or a later one is heard."""
        until = self._now + seconds
        while not (origin and max(self._tasks[origin].heard, default=0) >= serial):
            if self._now >= until:
                return False
            yield
        return True

    def _send(self, origin: Port) -> int:
        self._probe(origin, self._now, serial := next(self._serials))
        return serial


def _goes_on(steps: Iterator[None]) -> bool:
    try:
        next(steps)
    except (StopIteration, _NoEvidenceError):
        return False
    return True
