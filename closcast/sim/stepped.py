"""Timing with a barrier after each step: a job's next step starts when all of this one has arrived.

Nothing is kept of a step but the last one's traffic, which a ring repeats thousands of times.
"""

from collections.abc import Callable
from functools import partial

from closcast.sim.fluid import Clock
from closcast.sim.job import Job, Messages, Traffic


class Stepped:
    def __init__(self, job: Job, clock: Clock, tick: Callable[[], None], *, alone: bool) -> None:
        self.job = job
        self.clock = clock
        self._tick = tick
        self._alone = alone
        self._steps = iter(job.schedule.steps())
        self._last: tuple[Messages, Traffic] | None = None
        self._began = 0.0

    def start(self) -> None:
        """Send the next step, or note the time if there is none."""
        job, clock = self.job, self.clock
        took, skipped = clock.now - self._began, 0.0
        for step in self._steps:
            job.steps += 1
            self._tick()
            messages = Messages.of(step)
            repeats = self._last is not None and messages.same(self._last[0])
            if self._last is None or not repeats or self._adapts_to_others():
                pending = (
                    clock.pending(len(job.network.capacity)) if self._adapts_to_others() else 0
                )
                self._last = messages, job.traffic(messages, pending)
            job.count(self._last[1])
            if not (repeats and self._alone):
                clock.after(skipped, partial(self._send, self._last[1]))
                return
            skipped += took
        job.seconds = clock.now + skipped

    def _adapts_to_others(self) -> bool:
        return self.job.router.routing == "adaptive" and not self._alone

    def _send(self, traffic: Traffic) -> None:
        self._began = self.clock.now
        self.clock.start(traffic.flows, partial(self.clock.after, traffic.delay, self.start))
