"""The unfinished updates, and the order in which their steps go to the switches.

An update's steps go one after another, each once the last is confirmed. Updates that share no
switch and no group cannot affect each other, so they run side by side. To that end each switch and
each group has a lane, and an update runs when it is first in all of its lanes.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from closcast.rules.model.update import Step, Update

SETTLE = 0.05
"""Open vSwitch may act on an old rule for 17 ms after its barrier reply."""


@dataclass(slots=True, eq=False)
class Job:
    mark: int
    steps: deque[Step]
    """Those not yet confirmed. The first is on its way if `sent`."""
    lanes: set[tuple[str, str]]
    is_move: bool
    """It takes traffic from one way to another, and the order of its steps prevents loss."""
    behind: int = 0
    """In how many lanes it is not first."""
    sent: bool = False
    unconfirmed: set[str] = field(default_factory=set)
    """The switches that have yet to confirm the step that was sent."""
    idle_since: float | None = None


class Backlog:
    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._lanes: defaultdict[tuple[str, str], deque[Job]] = defaultdict(deque)
        self._running: list[Job] = []
        self.deadline = math.inf
        """When a step that is settling falls due."""

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def oldest(self) -> float:
        """The mark of the oldest unfinished update."""
        return next(iter(self._jobs), math.inf)

    def moves(self) -> Iterator[Step]:
        """The unconfirmed steps of the moves, in an order in which they could be sent."""
        return (step for job in self._jobs.values() if job.is_move for step in job.steps)

    def add(self, mark: int, update: Update) -> None:
        steps = deque(step for step in update.steps if step.changes)
        if not steps:
            return
        lanes = {("switch", change.switch) for step in steps for change in step.changes}
        lanes.update(("group", name) for name in update.groups)
        is_move = not update.lossy and any(step.settle for step in steps)
        job = self._jobs[mark] = Job(mark, steps, lanes, is_move)
        for lane in lanes:
            job.behind += bool(self._lanes[lane])
            self._lanes[lane].append(job)
        if not job.behind:
            self._running.append(job)

    def due(self, now: float) -> Iterator[tuple[Job, Step]]:
        """The steps to send now. The caller fills in `unconfirmed` before it takes the next."""
        self.deadline = math.inf
        waiting = []
        while self._running:
            job = self._running.pop()
            while self._is_due(job, now):
                job.sent, job.idle_since = True, None
                yield job, job.steps[0]
            if job.steps:
                waiting.append(job)
            else:
                self._finish(job)
        self._running = waiting

    def _is_due(self, job: Job, now: float) -> bool:
        if job.sent and not job.unconfirmed:
            job.sent = False
            job.steps.popleft()
        if job.sent or not job.steps:
            return False
        if job.idle_since is None:
            job.idle_since = now
        if job.steps[0].settle and now < job.idle_since + SETTLE:
            self.deadline = min(self.deadline, job.idle_since + SETTLE)
            return False
        return True

    def _finish(self, job: Job) -> None:
        del self._jobs[job.mark]
        for lane in job.lanes:
            queue = self._lanes[lane]
            queue.popleft()
            if not queue:
                del self._lanes[lane]
                continue
            queue[0].behind -= 1
            if not queue[0].behind:
                self._running.append(queue[0])
