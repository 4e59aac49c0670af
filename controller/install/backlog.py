"""The unfinished updates, and the order in which their steps go to the switches.

An update comes as *strands*, each of which moves one piece of traffic. A strand's steps go one
after another, each once the last is confirmed. Strands run side by side, whichever updates they
are from, so a repair or a join passes the moves that were planned before it. A strand waits only

- for an earlier one that changes the same addresses, or the static rules that it counts on;
- for earlier rounds on a switch that cannot hold all unfinished strands at once.

A step may first have to let packets in flight pass. A switch that stands still passes none, so the
clock alone does not end such a pause: the strand's switches must also answer a few *beats* in turn.

Clearing away old routes takes the switches nearly as long as putting in the new. So while repairs
keep coming, and nothing waits for it, it is put off.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from closcast.rules.model.update import Strand, Update, UpdateStep

SETTLE = 0.05
"""Open vSwitch may act on an old rule for 17 ms after its barrier reply."""
BEATS = 4
"""A packet gets at least one link further in each."""
BEAT = SETTLE / (BEATS + 1)
LULL = 0.5
"""Repairs are over when no more have come for so long, though some were announced."""


@dataclass(slots=True, eq=False)
class PendingStrand:
    mark: float
    strand: Strand
    round: int
    steps: deque[UpdateStep]
    """Those not yet confirmed. The first is on its way if `sent`."""
    switches: set[str]
    passed: frozenset[str]
    """The switches in which one of its packets may be held."""
    ends_by_deleting: bool
    started: bool = False
    sent: bool = False
    unconfirmed: set[str] = field(default_factory=set)
    """The switches that have yet to confirm the step that was sent."""
    idle_since: float | None = None
    beats: int = 0
    """Those that its pause still needs."""
    beat_since: float = 0

    @property
    def only_clears(self) -> bool:
        return len(self.steps) == 1 and self.steps[0].settle and self.ends_by_deleting


class Progress(NamedTuple):
    """How the unfinished strands have changed since their reader last looked."""

    begun: list[Strand]
    confirmed: list[UpdateStep]


class Backlog:
    """`spare` gives the entries that a switch has free at this moment, and `heard` the time at
    which the latest beat that it has answered was sent.
    """

    def __init__(self, spare: Callable[[str], float], heard: Callable[[str], float]) -> None:
        self._spare, self._heard = spare, heard
        self._jobs: dict[PendingStrand, None] = {}
        self._running: list[PendingStrand] = []
        self._growth: Counter[str] = Counter()
        self._rounds = itertools.count()
        self._may_start = False
        self._next_beat = -math.inf
        self._repairs_until: float | None = -math.inf
        """None if more have just been announced."""
        self.deadline = math.inf
        """When a step that is settling falls due."""
        self.progress = Progress([], [])

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def oldest(self) -> float:
        """The mark of the oldest unfinished update."""
        return next((job.mark for job in self._jobs if job.mark < math.inf), math.inf)

    @property
    def has_optional(self) -> bool:
        return any(job.mark == math.inf for job in self._jobs)

    def unfinished(self) -> Iterator[Strand]:
        """What is unconfirmed of the strands that need their order to prevent loss."""
        return _unfinished(self._jobs)

    def add(self, mark: float, update: Update) -> None:
        rounds: dict[int, int] = defaultdict(self._rounds.__next__)
        self._repairs_until = None if update.repairs_follow else -math.inf
        for strand in update.strands:
            if steps := deque(step for step in strand.steps if step.changes):
                switches = {change.switch for step in steps for change in step.changes}
                passed = frozenset(switches.union(strand.crossed))
                deletes = all(change.delete for change in steps[-1].changes)
                job = PendingStrand(
                    mark, strand, rounds[strand.round], steps, switches, passed, deletes
                )
                self._jobs[job] = None
                self.progress.begun.extend(_unfinished([job]))
                self._growth.update(strand.growth)
                self._may_start = True

    def due(self, now: float, queueing: float = 0) -> list[PendingStrand]:
        """The jobs whose first step is to be sent now. The caller fills in `unconfirmed`.

        A step that must let packets in flight pass also waits the seconds of `queueing`.
        """
        self.deadline = math.inf
        for job in self._running:
            if job.sent and not job.unconfirmed:
                job.sent = False
                self.progress.confirmed.append(job.steps.popleft())
            if not job.steps:
                del self._jobs[job]
                self._growth.subtract(job.strand.growth)
                for switch in job.strand.growth:
                    if not self._growth[switch]:
                        del self._growth[switch]
                self._may_start = True
        self._running = [job for job in self._running if job.steps]
        if self._may_start and len(self._running) < len(self._jobs):
            self._start()
        self._may_start = False
        pause, heard = SETTLE + queueing, cache(self._heard)
        waiting = [job for job in self._running if not job.sent]
        self._repairs_until = now + LULL if self._repairs_until is None else self._repairs_until
        if now < self._repairs_until and len(self._running) == len(self._jobs):
            waiting = [job for job in waiting if job.beats or not job.only_clears]
            self.deadline = self._repairs_until
        return [job for job in waiting if self._is_due(job, now, pause, heard)]

    def beat(self, now: float) -> set[str]:
        """The switches to send a beat to now."""
        pausing = [job for job in self._running if job.beats]
        is_time = now >= self._next_beat
        if pausing and is_time:
            self._next_beat = now + BEAT
        self.deadline = min(self.deadline, self._next_beat if pausing else math.inf)
        return set[str]().union(*(job.passed for job in pausing if is_time))

    def _start(self) -> None:
        subjects: set[int] = set()
        first_round: dict[str, int] = {}
        tight = {switch for switch, growth in self._growth.items() if growth > self._spare(switch)}
        for place, job in enumerate(self._jobs):
            strand = job.strand
            if not job.started and not (
                (place and strand.is_joint)
                or not subjects.isdisjoint(strand.after)
                or not subjects.isdisjoint(strand.subjects or ())
                or any(first_round.get(s, job.round) != job.round for s in tight & {*strand.growth})
            ):
                job.started = True
                self._running.append(job)
            if strand.subjects is None:
                break
            subjects.update(strand.subjects)
            for switch in tight & job.switches:
                first_round.setdefault(switch, job.round)

    def _is_due(
        self, job: PendingStrand, now: float, pause: float, heard: Callable[[str], float]
    ) -> bool:
        if job.idle_since is None:
            job.idle_since, job.beat_since, job.beats = now, now, BEATS * job.steps[0].settle
        if job.beats and min(map(heard, job.passed)) >= job.beat_since:
            job.beats, job.beat_since = job.beats - 1, math.nextafter(now, math.inf)
        if job.beats or (job.steps[0].settle and now < job.idle_since + pause):
            self.deadline = min(self.deadline, math.inf if job.beats else job.idle_since + pause)
            return False
        job.sent, job.idle_since = True, None
        return True


def _unfinished(jobs: Iterable[PendingStrand]) -> Iterator[Strand]:
    for job in jobs:
        if not job.strand.is_addition:
            yield job.strand._replace(steps=list(job.steps), round=job.round)
