"""Timing as agents run a schedule: without barriers, and passing data on while it still arrives.

A message is cut into *pieces*, and each waits only for its own data. Those to one receiver leave in
order. A sender's link goes to its earliest step first, and a later one takes what that leaves, as
when the earlier is held up inside the fabric. This follows every piece by itself, so it is for
schedules of modest size.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise

import numpy as np

from closcast.collectives.model import EVERYONE, RAIL
from closcast.collectives.parts import Address, Message, messages, with_dependencies
from closcast.errors import InputError
from closcast.sim.fluid import Clock
from closcast.sim.job import Messages, SimulatedJob, Transmission

MOST_MESSAGES = 100_000
PIECES = 8
MOST_PIECES = 20_000
"""A schedule that would have more is cut less finely, down to whole messages."""
STEPS_AHEAD = 16
"""How many of a sender's steps may be under way at once. Agents have no such limit."""


@dataclass(slots=True, eq=False)
class _Task:
    """Sending a piece, or, without an action, just waiting for other tasks."""

    action: Callable[[_Task], None] | None = None
    waiting: int = 0
    followers: list[_Task] = field(default_factory=list)

    def follow(self, earlier: _Task) -> None:
        earlier.followers.append(self)
        self.waiting += 1


class Pipelined:
    def __init__(
        self, job: SimulatedJob, clock: Clock, tick: Callable[[], None], pieces: int
    ) -> None:
        self.job = job
        self.clock = clock
        self._tick = tick
        self._pieces = min(pieces, self._count_pieces())
        self._arrivals: dict[tuple[int, ...], _Task] = defaultdict(_Task)
        self._known: dict[tuple[int, int, int], Transmission] = {}

    def start(self) -> None:
        beginning = _Task()
        for position in range(len(self.job.host)):
            self._add_tasks(position, beginning)
        self._finish(beginning)

    def _count_pieces(self) -> int:
        """The most that each message can be cut into."""
        total, chunks, call = 0, 0, self.job.schedule.call
        reach = [call.ranks, len(call.layout.rails)]
        for step in self.job.schedule.steps():
            self.job.steps += 1
            sent = Messages.of(step)
            total += int(np.select([sent.dst == EVERYONE, sent.dst == RAIL], reach, 1).sum())
            chunks += int(sent.chunks.sum())
            if total > MOST_MESSAGES:
                raise InputError(
                    f"the schedule has over {MOST_MESSAGES:,} messages, too many to pipeline: "
                    "simulate it step by step"
                )
        return max(1, MOST_PIECES // max(total, chunks // 10, 1))

    def _add_tasks(self, position: int, beginning: _Task) -> None:
        whole = list(messages(self.job.schedule, position))
        pieces = with_dependencies(piece for message in whole for piece in self._cut(message))
        tasks: list[_Task] = []
        latest: dict[int, _Task] = {}
        step, steps_sent = -1, deque([beginning] * (STEPS_AHEAD + 1), STEPS_AHEAD + 1)
        for message in whole:
            if message.src == position and message.step != step:
                step, all_sent = message.step, _Task()
                all_sent.follow(steps_sent[-1])
                steps_sent.append(all_sent)
            for number in range(self._pieces):
                arrival = self._arrivals[(*message[:4], number)]
                task = _Task()
                for index in next(pieces).after:
                    task.follow(tasks[index])
                tasks.append(task)
                if message.src != position:
                    task.follow(arrival)
                    continue
                task.action = partial(self._send, message, number, arrival)
                task.follow(steps_sent[0])
                task.follow(latest.get(message.dst, beginning))
                steps_sent[-1].follow(task)
                latest[message.dst] = task

    def _cut(self, message: Message) -> Iterator[Message]:
        """Its pieces, whose addresses are pieces of chunks.

        A message from several places is gathered before any of it leaves, and one to several
        places is of use only when all of it has come.
        """
        reads, writes = self._shares(message.reads), self._shares(message.writes)
        if not _is_one_run(message.reads):
            reads = [[*chain(*reads)], *[[]] * (self._pieces - 1)]
        if not _is_one_run(message.writes):
            writes = [*[[]] * (self._pieces - 1), [*chain(*writes)]]
        for read, written in zip(reads, writes, strict=True):
            yield message._replace(reads=read, writes=written)

    def _shares(self, addresses: list[Address]) -> list[list[Address]]:
        count, each = self._pieces, len(addresses)
        fine = [(buffer, chunk * count + i) for buffer, chunk in addresses for i in range(count)]
        return [fine[number * each : (number + 1) * each] for number in range(count)]

    def _finish(self, task: _Task) -> None:
        self.job.seconds = self.clock.now
        finished = [task]
        while finished:
            for follower in finished.pop().followers:
                follower.waiting -= 1
                if follower.waiting:
                    continue
                if follower.action:
                    follower.action(follower)
                else:
                    finished.append(follower)

    def _send(self, message: Message, number: int, arrival: _Task, task: _Task) -> None:
        traffic = self._traffic(message.src, message.dst, len(message.reads))
        if not number:
            self.job.count(traffic)
            self._tick()

        def when_sent() -> None:
            self.clock.after(traffic.delay, partial(self._finish, arrival))
            self._finish(task)

        self.clock.start(traffic.flows, when_sent, (int(self.job.core[message.src]), message.step))

    def _traffic(self, src: int, dst: int, chunks: int) -> Transmission:
        """That of the whole message, but with the flows of one piece."""
        job, key = self.job, (src, dst, chunks)
        adaptive = job.router.routing == "adaptive"
        if adaptive or key not in self._known:
            pending = self.clock.pending(len(job.network.capacity)) if adaptive else 0
            whole = job.traffic(Messages(*np.array(key)[:, None]), pending)
            size, seconds = whole.flows.size / self._pieces, whole.flows.seconds / self._pieces
            self._known[key] = whole._replace(
                flows=replace(whole.flows, size=size, seconds=seconds)
            )
        return self._known[key]


def _is_one_run(addresses: list[Address]) -> bool:
    return all(b == (a[0], a[1] + 1) for a, b in pairwise(addresses))
