"""Timing with a barrier after each step: a job's next step starts when all of this one has arrived.

Nothing is kept of a step but the last one's traffic, which a ring repeats thousands of times.
"""

from functools import partial

from closcast.errors import RefusedError
from closcast.sim.fluid import Action, Clock
from closcast.sim.job import Job, Messages, Traffic


class Stepped:
    def __init__(
        self,
        job: Job,
        clock: Clock,
        tick: Action = lambda: None,
        *,
        alone: bool = False,
        done: Action = lambda: None,
        refused: Action | None = None,
    ) -> None:
        """`refused` takes over if a multicast finds no rules. Without it, that is an error."""
        self._done, self._refused = done, refused
        self.job = job
        self.clock = clock
        self._tick = tick
        self._alone = alone
        self._steps = iter(job.schedule.steps())
        self._last: tuple[Messages, Traffic] | None = None
        self._network = job.network
        self._began = 0.0

    def start(self) -> None:
        """Send the next step, or note the time if there is none.

        With no other job about, a step that repeats the last one takes as long, and is not sent.
        """
        job, clock = self.job, self.clock
        took, skipped = clock.now - self._began, 0.0
        for step in self._steps:
            job.steps += 1
            self._tick()
            try:
                traffic, repeats = self._traffic(Messages.of(step))
            except RefusedError:
                if not self._refused:
                    raise
                self._refused()
                return
            job.count(traffic)
            if not (repeats and self._alone):
                clock.after(skipped, partial(self._send, traffic))
                return
            skipped += took
        job.seconds = clock.now + skipped
        self._done()

    def _traffic(self, messages: Messages) -> tuple[Traffic, bool]:
        """These messages' traffic, and whether it is the last step's again."""
        adapts = self.job.router.routing == "adaptive" and not self._alone
        same_routes, self._network = self._network is self.job.network, self.job.network
        if self._last and same_routes and not adapts and messages.same(self._last[0]):
            return self._last[1], True
        pending = self.clock.pending(len(self.job.network.capacity)) if adapts else 0
        self._last = messages, self.job.traffic(messages, pending)
        return self._last[1], False

    def _send(self, traffic: Traffic) -> None:
        self._began = self.clock.now
        self.clock.start(traffic.flows, partial(self.clock.after, traffic.delay, self.start))
