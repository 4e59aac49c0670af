"""A set of ranks, and the ordered sequence of calls that they make together."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from closcast.agent.arrays import Array, bytes_of, combiner, type_name
from closcast.agent.engine import Binding, Request
from closcast.agent.execution import Confirm
from closcast.agent.job import Job, digest
from closcast.agent.program import Surroundings, compile_part
from closcast.collectives import DATA, Call, Layout, Operation, Part, Span, choose, part, schedule
from closcast.collectives.model import BLOCKED, ROOTED
from closcast.errors import ClosCastError

PROGRAMS_KEPT = 256
CUT_THROUGH = {"chain", "ring", "multicast"}
"""Algorithms whose slices would only add messages, since agents forward by the byte."""
EAGER = 256 << 10
"""Up to this many bytes, a sender goes on once its receivers have begun the call. Waiting for the
end would leave its link idle for a round trip, which matters only beside so short a transfer."""
_EMPTY = np.empty(0, np.uint8)


class Lane:
    def __init__(self, job: Job, name: object, ranks: Sequence[int], layout: Layout) -> None:
        """`ranks` are the job's, and `name` is the same on all of them and unique in the job."""
        self.job, self.name, self.ranks, self.layout = job, name, ranks, layout
        self.rank = ranks.index(job.launch.rank)
        self.number = digest(name) & ~1
        near = job.engine.shared.neighbours
        self.neighbours = {rank for rank, in_job in enumerate(ranks) if in_job in near}
        own_rate, paths = job.engine.endpoint.settings.rate, 1
        if layout.kind == "mesh" and layout.rate and own_rate:
            paths = max(1, round(own_rate / layout.rate))
        self._surroundings = Surroundings(len(ranks), self.neighbours, paths)
        self.closed = False
        self._collective = lru_cache(PROGRAMS_KEPT)(self._bind_collective)
        self._message = lru_cache(PROGRAMS_KEPT)(self._bind_message)

    def start(
        self,
        collective: str,
        data: Array = _EMPTY,
        result: Array = _EMPTY,
        *,
        root: int = 0,
        op: str | None = None,
        algorithm: str = "auto",
        finish: Callable[[], None] | None = None,
    ) -> Future[None]:
        """Run a schedule on flat arrays."""
        binding = self._collective(collective, data.size, data.dtype, root, op, algorithm)
        return self._submit(Request(binding, (bytes_of(data), bytes_of(result)), finish))

    def start_message(
        self,
        data: Array,
        sender: int,
        receiver: int,
        tag: int,
        finish: Callable[[], None] | None = None,
    ) -> Future[None]:
        binding = self._message(data.size, data.dtype, sender, receiver, tag)
        return self._submit(Request(binding, (bytes_of(data), _EMPTY.data), finish))

    def announce(self, value: Any) -> Any:
        """Rank 0's JSON value, on every rank."""
        text = np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)
        length = np.array([len(text)])
        self.start("broadcast", length).result()
        text = np.resize(text, length[0])
        self.start("broadcast", text).result()
        return json.loads(text.tobytes())

    def unanimous(self, vote: bool) -> bool:
        votes = np.array([vote])
        self.start("allreduce", votes, op="min").result()
        return bool(votes[0])

    def _submit(self, request: Request) -> Future[None]:
        if self.closed:
            raise ClosCastError("the communicator is closed")
        return self.job.engine.submit(request)

    def _bind_collective(
        self,
        collective: str,
        count: int,
        dtype: np.dtype[Any],
        root: int,
        op: str | None,
        algorithm: str,
    ) -> Binding:
        combine = None if op is None else combiner(op, dtype)
        call = Call(collective, self.layout, count * dtype.itemsize, root, seed=self.job.number)
        name = choose(call) if algorithm == "auto" else algorithm
        if name in CUT_THROUGH:
            call = replace(call, slices=1)
        mine = part(schedule(call, name), self.rank, count)
        each = f"{len(self.ranks)} x {count // len(self.ranks)}" if collective in BLOCKED else count
        words = [] if collective == "barrier" else [f"{each} {type_name(dtype)}"]
        words += [f"root={root}"] if collective in ROOTED else []
        words += [f"op={op}"] if op else []
        words += [] if algorithm == "auto" else [f"algorithm={name}"]
        description = f"{collective}({', '.join(words)})"
        program = compile_part(mine, dtype.itemsize, self._surroundings)
        # A result that depends on every rank proves that all made this call. In the rooted ones,
        # only word from its receivers proves that to a sender.
        confirm: Confirm = None
        if collective in ROOTED:
            confirm = "start" if call.size <= EAGER else "end"
        return Binding(program, self.number, self.ranks, description, confirm, combine)

    def _bind_message(
        self, count: int, dtype: np.dtype[Any], sender: int, receiver: int, tag: int
    ) -> Binding:
        spans = (Span(DATA, 0, count),)
        if sender == self.rank:
            operation = Operation("send", 0, receiver, False, spans, (), False, False, ())
        else:
            operation = Operation("receive", 0, sender, False, (), spans, False, False, ())
        program = compile_part(Part((operation,), 0), dtype.itemsize, self._surroundings)
        description = f"message({count} {type_name(dtype)}, {sender} to {receiver}, tag={tag})"
        number = digest(self.name, sender, receiver, tag) & ~1
        return Binding(program, number, self.ranks, description, confirm="end")
