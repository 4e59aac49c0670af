"""A context, as in MPI: a set of ranks, and the sequence of calls that they make together."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from closcast.agent.arrays import Array, bytes_of, combiner, type_name
from closcast.agent.engine import Engine
from closcast.agent.execution import Confirm
from closcast.agent.job import Job, digest
from closcast.agent.program import Surroundings, compile_part
from closcast.agent.reducers.orders import Reduction
from closcast.agent.submission import Binding, Letter, Submission
from closcast.collectives import (
    DATA,
    RESULT,
    Call,
    Layout,
    Operation,
    Part,
    Span,
    choose,
    part,
    schedule,
)
from closcast.collectives.auto import wins_beside_allgather
from closcast.collectives.model import BLOCKED, ROOTED
from closcast.collectives.roots import LARGE
from closcast.errors import ClosCastError, InputError

PROGRAMS_KEPT = 256
CUT_THROUGH = {"chain", "ring", "striped-ring", "multicast"}
"""Algorithms whose slices would only add messages, since agents forward by the byte."""
EAGER = 256 << 10
"""Up to this many bytes, a sender goes on once its receivers have begun the call. Waiting for the
end would leave its link idle for a round trip, which matters only beside so short a transfer."""
_SLOW = {"float16": 2.5, "bfloat16": 1.5}
"""How much longer a reducer takes over these, which NumPy converts before it adds."""
_EMPTY = np.empty(0, np.uint8)


class Context:
    def __init__(self, job: Job, name: object, ranks: Sequence[int], layout: Layout) -> None:
        """`ranks` are the job's, and `name` is the same on all of them and unique in the job."""
        self.job, self.name, self.ranks, self.layout = job, name, ranks, layout
        self.rank = ranks.index(job.launch.rank)
        self.number = digest(name) & ~3
        self._envelopes = digest(name, "envelopes") & ~1
        near = job.engine.shared.neighbours
        self.neighbours = {rank for rank, in_job in enumerate(ranks) if in_job in near}
        own_rate, paths = job.engine.endpoint.settings.rate, 1
        if layout.kind == "mesh" and layout.rate and own_rate:
            paths = max(1, round(own_rate / layout.rate))
        self.rail: list[int] = []
        """The ranks of this one's rail, if it is on one."""
        if layout.stripes > 1:
            self.rail = layout.rails[:, (layout.rails == self.rank).any(axis=0)].ravel().tolist()
        others = [rank for rank in self.rail if rank != self.rank]
        self._surroundings = Surroundings(len(ranks), self.neighbours, paths, others)
        self.closed = False
        self.root_watchers: dict[int, Callable[[int, int, Future[None]], None]] = {}
        """For a group, what to tell of each call in which only one rank multicasts much to it."""
        self.through_reducers: Callable[[Reduction, str, bool], Binding] | None = None
        self.bind = lru_cache(PROGRAMS_KEPT)(self._bind_collective)
        self._uneven = lru_cache(PROGRAMS_KEPT)(self._bind_uneven)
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
        timeout: float | None = None,
    ) -> Future[None]:
        """Run a schedule on flat arrays."""
        binding = self.bind(collective, data.size, data.dtype, root, op, algorithm)
        buffers = bytes_of(data), bytes_of(result)
        timeout = timeout or self.job.launch.timeout
        call = self._engine().submit(Submission(binding, buffers, timeout, finish))
        for group, rank, size in binding.roots:
            self.root_watchers[group](rank, size, call)
        return call

    def start_uneven(
        self,
        data: Array,
        gives: tuple[int, ...],
        result: Array,
        takes: tuple[int, ...],
        finish: Callable[[], None],
        timeout: float,
    ) -> Future[None]:
        """An alltoall in which a rank knows only its own counts of elements."""
        binding, buffers = (
            self._uneven(gives, takes, data.dtype),
            (bytes_of(data), bytes_of(result)),
        )
        return self._engine().submit(Submission(binding, buffers, timeout, finish))

    def start_message(
        self,
        data: Array,
        peer: int | None,
        tag: int,
        *,
        sending: bool,
        timeout: float,
        finish: Callable[[], None] | None = None,
    ) -> Future[int]:
        contents = f"{data.size} {type_name(data.dtype)}"
        bind = partial(self._message, sending, contents, data.nbytes)
        message = Letter(sending, peer, tag, bytes_of(data), contents, timeout, bind, finish)
        return self._engine().mail(self._envelopes, self.ranks, message)

    def call(self, collective: str, count: int, dtype: np.dtype[Any], root: int) -> Call:
        layout = self.layout
        if layout.reducers and layout.add_rate and (slower := _SLOW.get(type_name(dtype))):
            layout = replace(layout, add_rate=layout.add_rate / slower)
        return Call(collective, layout, count * dtype.itemsize, root, seed=self.job.number)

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

    def _engine(self) -> Engine:
        if self.closed:
            raise ClosCastError("the communicator is closed")
        return self.job.engine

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
        call = self.call(collective, count, dtype, root)
        name = choose(call) if algorithm == "auto" else algorithm
        optional = algorithm == "auto" and name != "reducers" and wins_beside_allgather(call)
        if name in CUT_THROUGH:
            call = replace(call, slices=1)
        plan = schedule(call, name)
        each = f"{len(self.ranks)} x {count // len(self.ranks)}" if collective in BLOCKED else count
        words = [] if collective == "barrier" else [f"{each} {type_name(dtype)}"]
        words += [f"root={root}"] if collective in ROOTED else []
        words += [f"op={op}"] if op else []
        words += [] if algorithm == "auto" else [f"algorithm={name}"]
        description = f"{collective}({', '.join(words)})"
        if (name == "reducers" or optional) and self.through_reducers and op:
            reduction = Reduction(collective, count, type_name(dtype), op, root)
            return self.through_reducers(reduction, description, optional)
        if plan.relays:
            raise InputError("the schedule relays through hosts outside the job, which run no rank")
        mine = part(plan, self.rank, count)
        program = compile_part(mine, dtype.itemsize, self._surroundings)
        # A result that depends on every rank proves that all made this call. In the rooted ones,
        # only word from its receivers proves that to a sender.
        confirm: Confirm = None
        if collective in ROOTED:
            confirm = "start" if call.size <= EAGER else "end"
        roots = tuple(self._roots(mine, dtype.itemsize))
        binding = Binding(program, self.number, self.ranks, description, confirm, combine, roots)
        return replace(binding, fills="in") if collective == "allgather" else binding

    def _roots(self, mine: Part, itemsize: int) -> Iterator[tuple[int, int, int]]:
        for group in self.root_watchers:
            sent = Counter[int]()
            for op in (op for op in mine.operations if op.multicast == group):
                rank, spans = (self.rank, op.reads) if op.kind == "send" else (op.peer, op.writes)
                sent[rank] += itemsize * sum(span.stop - span.start for span in spans)
            if len(sent) == 1 and sent.total() >= LARGE:
                yield group, self.ranks[next(iter(sent))], sent.total()

    def _bind_uneven(
        self, gives: tuple[int, ...], takes: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Binding:
        """The pairwise exchange. Empty blocks are sent too, so the call proves that all made it."""
        rank, size = self.rank, len(self.ranks)
        reads, writes = (
            [(Span(buffer, *ends),) for ends in pairwise(accumulate(counts, initial=0))]
            for buffer, counts in ((DATA, gives), (RESULT, takes))
        )
        operations = [_copy("local", 0, rank, reads[rank], writes[rank])]
        for step in range(1, size):
            to, source = (rank + step) % size, (rank - step) % size
            operations.append(_copy("send", step, to, reads[to], ()))
            operations.append(_copy("receive", step, source, (), writes[source]))
        program = compile_part(Part(tuple(operations), 0), dtype.itemsize, self._surroundings)
        return Binding(program, self.number, self.ranks, f"alltoallv({type_name(dtype)})")

    def _bind_message(self, sending: bool, contents: str, size: int, peer: int) -> Binding:
        spans = (Span(DATA, 0, size),)
        if sending:
            operation, ends = _copy("send", 0, peer, spans, ()), (self.rank, peer)
        else:
            operation, ends = _copy("receive", 0, peer, (), spans), (peer, self.rank)
        program = compile_part(Part((operation,), 0), 1, self._surroundings)
        description = f"message({contents}, {ends[0]} to {ends[1]})"
        return Binding(program, digest(self.name, *ends) & ~1, self.ranks, description, "end")


def _copy(
    kind: Literal["send", "receive", "local"],
    step: int,
    peer: int,
    reads: tuple[Span, ...],
    writes: tuple[Span, ...],
) -> Operation:
    return Operation(kind, step, peer, 0, reads, writes, False, False, ())
