"""Timing with a barrier after each step: a job's next step starts when all of this one has arrived.

A ring repeats one step thousands of times. Equal steps in a row can be *merged*, into one that is
so many times as large and as late. That is exact for a job that is alone. Among other jobs it
smooths over the moments at which the job would have paused.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from closcast.errors import RefusedError
from closcast.sim.fluid import Action, Clock
from closcast.sim.job import Messages, SimulatedJob, Transmission


class Stepped:
    def __init__(
        self,
        job: SimulatedJob,
        clock: Clock,
        tick: Action = lambda: None,
        *,
        merged: bool,
        done: Action = lambda: None,
        refused: Action | None = None,
    ) -> None:
        """`refused` takes over if a multicast finds no rules. Without it, that is an error."""
        self.job = job
        self.clock = clock
        self._tick, self._done, self._refused = tick, done, refused
        self._sends = self._merged() if merged else self._one_by_one()

    def start(self) -> None:
        """Send the next step, or note the time if there is none."""
        try:
            traffic = next(self._sends, None)
        except RefusedError:
            if not self._refused:
                raise
            self._refused()
            return
        if traffic is None:
            self.job.seconds = self.clock.now
            self._done()
        else:
            self.job.count(traffic)
            self.clock.start(traffic.flows, partial(self.clock.after, traffic.delay, self.start))

    def _merged(self) -> Iterator[Transmission]:
        for messages, times in self._runs():
            flows, delay, link_bytes, count = self._traffic(messages)
            flows = replace(flows, size=flows.size * times, seconds=flows.seconds * times)
            yield Transmission(flows, delay * times, link_bytes * times, count * times)

    def _one_by_one(self) -> Iterator[Transmission]:
        for messages, times in self._runs():
            yield (traffic := self._traffic(messages))
            for _ in range(times - 1):
                yield self._traffic(messages) if self._adapts else traffic

    def _runs(self) -> Iterator[tuple[Messages, int]]:
        """Each step, and how many times in a row it comes."""
        last, times = None, 0
        for step in self.job.schedule.steps():
            self.job.steps += 1
            self._tick()
            messages = Messages.of(step)
            if last and not messages.same(last):
                yield last, times
                times = 0
            last, times = messages, times + 1
        if last:
            yield last, times

    @property
    def _adapts(self) -> bool:
        return self.job.router.routing == "adaptive"

    def _traffic(self, messages: Messages) -> Transmission:
        pending = self.clock.pending(len(self.job.network.capacity)) if self._adapts else 0
        return self.job.traffic(messages, pending)
