"""Timing without barriers: a message waits only for its data.

Each rank also sends in the order of its steps, or the head of a chain would send all its slices at
once. This follows every message by itself, so it is for schedules of modest size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from closcast.collectives.model import EVERYONE
from closcast.collectives.parts import Message, messages
from closcast.errors import InputError
from closcast.sim.fluid import Clock
from closcast.sim.job import Job, Messages, Traffic

MOST_MESSAGES = 100_000


@dataclass(slots=True, eq=False)
class _Task:
    """Sending a message, or, without one, just waiting for other tasks."""

    message: Message | None = None
    waiting: int = 0
    followers: list[_Task] = field(default_factory=list)

    def follow(self, earlier: _Task) -> None:
        earlier.followers.append(self)
        self.waiting += 1


class Pipelined:
    def __init__(self, job: Job, clock: Clock, tick: Callable[[], None]) -> None:
        self.job = job
        self.clock = clock
        self._tick = tick
        self._arrivals: dict[tuple[int, ...], _Task] = defaultdict(_Task)
        self._known: dict[tuple[int, int, int], Traffic] = {}

    def start(self) -> None:
        self._refuse_if_large()
        beginning = _Task()
        for position in range(len(self.job.host)):
            self._add_tasks(position, beginning)
        self._finish(beginning)

    def _refuse_if_large(self) -> None:
        total, ranks = 0, self.job.schedule.call.ranks
        for step in self.job.schedule.steps():
            self.job.steps += 1
            total += int(np.where(Messages.of(step).dst == EVERYONE, ranks, 1).sum())
            if total > MOST_MESSAGES:
                raise InputError(
                    f"the schedule has over {MOST_MESSAGES:,} messages, too many to pipeline: "
                    "simulate it step by step"
                )

    def _add_tasks(self, position: int, beginning: _Task) -> None:
        tasks: list[_Task] = []
        step, earlier_sent, all_sent = -1, beginning, beginning
        for message in messages(self.job.schedule, position):
            task = _Task(message if message.src == position else None)
            for index in message.after:
                task.follow(tasks[index])
            tasks.append(task)
            if message.src != position:
                task.follow(self._arrival(message))
                continue
            if message.step != step:
                step, earlier_sent, all_sent = message.step, all_sent, _Task()
            task.follow(earlier_sent)
            all_sent.follow(task)

    def _arrival(self, message: Message) -> _Task:
        return self._arrivals[message.step, message.src, message.dst, message.reduce]

    def _finish(self, task: _Task) -> None:
        self.job.seconds = self.clock.now
        finished = [task]
        while finished:
            for follower in finished.pop().followers:
                follower.waiting -= 1
                if follower.waiting:
                    continue
                if follower.message:
                    self._send(follower, follower.message)
                else:
                    finished.append(follower)

    def _send(self, task: _Task, message: Message) -> None:
        traffic = self._traffic(message.src, message.dst, len(message.reads))
        self.job.count(traffic)
        self._tick()

        def when_sent() -> None:
            self.clock.after(traffic.delay, partial(self._finish, self._arrival(message)))
            self._finish(task)

        self.clock.start(traffic.flows, when_sent)

    def _traffic(self, src: int, dst: int, chunks: int) -> Traffic:
        job, key = self.job, (src, dst, chunks)
        adaptive = job.router.routing == "adaptive"
        if adaptive or key not in self._known:
            pending = self.clock.pending(len(job.network.capacity)) if adaptive else 0
            self._known[key] = job.traffic(Messages(*np.array(key)[:, None]), pending)
        return self._known[key]
