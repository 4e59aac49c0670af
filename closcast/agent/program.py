"""A rank's part of a schedule, turned into tasks that streams of bytes can serve.

Every send and receive becomes one contiguous range of bytes. A message in several pieces is
gathered into, or scattered from, a STAGING buffer by a local copy. So is one whose memory is
overwritten in the same step, since two ranks that swap a chunk would each wait for the other to
read. A task follows those before it by the byte: a chunk is passed on while it still arrives.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from closcast.agent.streams import Turn
from closcast.collectives import DATA, EVERYONE, RAIL, SCRATCH, Operation, Part, Span

STAGING = SCRATCH + 1
_NOTHING = Span(DATA, 0, 0)
_ANY_TURN = Turn()


class Conduit(NamedTuple):
    """The stream that a task uses. Tasks on one conduit run in order."""

    kind: Literal["receive", "local", "send"]
    peer: int = 0
    multicast: int = 0
    """The group, or 0 for a unicast."""


@dataclass(frozen=True, slots=True)
class Task:
    number: int
    reads: tuple[Span, ...]
    """In bytes, as are `writes`."""
    writes: tuple[Span, ...]
    size: int
    after: tuple[tuple[int, int | None], ...]
    """Earlier tasks, each with how far into this one it starts, or None if it must end first."""
    reduce: bool = False
    incoming_first: bool = False
    turn: Turn = _ANY_TURN


@dataclass(slots=True)
class Program:
    conduits: dict[Conduit, list[Task]] = field(default_factory=dict)
    tasks: int = 0
    scratch: int = 0
    staging: int = 0
    inbound: int = 0
    """Bytes that come over the network."""
    followed: set[int] = field(default_factory=set)
    """The tasks that others wait for. A send that is not among them is never overwritten."""


class Surroundings(NamedTuple):
    ranks: int
    neighbours: Collection[int]
    """The other ranks that share this one's memory."""
    paths: int = 1
    """How many of the links between switches this host's own link can fill, as on a mesh."""
    rail: Collection[int] = ()
    """The other ranks of this one's rail."""
    crowd: Callable[[Operation], float] | None = None
    """That of a send's turn, where its receivers do not hear from as many as this rank does."""


def compile_part(part: Part, itemsize: int, surroundings: Surroundings) -> Program:
    return _Compiler(part, itemsize, surroundings).program


class _Compiler:
    def __init__(self, part: Part, itemsize: int, surroundings: Surroundings) -> None:
        ranks, neighbours, self._paths, rail, self._crowd = surroundings
        self.program = Program(scratch=part.scratch * itemsize)
        self._itemsize = itemsize
        self._neighbours = neighbours
        self._groups = {
            EVERYONE: (ranks - 1, neighbours),
            RAIL: (len(rail), [peer for peer in rail if peer in neighbours]),
        }
        """How many others each has, and those of them that shared memory serves."""
        self._made: dict[int, list[tuple[int, Span | None]]] = defaultdict(list)
        """For each operation, the tasks that touch its memory, with their range if they stream."""
        operations = part.operations
        self._crowds = Counter(
            op.step for op in operations if op.kind == "receive" and op.peer not in neighbours
        )
        overwritten = {
            earlier
            for op in operations
            for earlier in op.after
            if op.writes and operations[earlier].step == op.step
        }
        for index, op in enumerate(operations):
            if op.kind == "send":
                self._send(index, op, index in overwritten)
            elif op.kind == "receive":
                self._receive(index, op)
            else:
                self._copy(index, op, self._bytes(op.reads), self._bytes(op.writes))

    def _send(self, index: int, op: Operation, overwritten: bool) -> None:
        spans = self._bytes(op.reads) or (_NOTHING,)
        staged = len(spans) > 1 or overwritten
        if staged:
            span = self._stage(spans)
            after = ((self._copy(index, op, spans, (span,)), None),)
        conduits = [Conduit("send", op.peer)]
        if op.multicast:
            others, near = self._groups[op.multicast]
            conduits = [Conduit("send", op.peer, op.multicast)] if others > len(near) else []
            conduits += [Conduit("send", peer) for peer in near]
        crowd = max(1, self._crowds[op.step])
        # A multicast's crowd comes over one tree, while unicasts may each have a path.
        turn = Turn(op.step, crowd * self._paths if op.multicast else max(crowd, self._paths))
        turn = Turn(op.step, self._crowd(op)) if self._crowd else turn
        for conduit in conduits:
            if staged:
                self._add(conduit, (span,), (), after, turn=turn)
            else:
                # A crowd's multicasts fill every link, so one that began early would only queue.
                follows = None if op.multicast and crowd > 1 else spans[0]
                task = self._add(conduit, spans, (), self._after(op, follows), turn=turn)
                self._made[index].append((task, spans[0]))

    def _receive(self, index: int, op: Operation) -> None:
        spans = self._bytes(op.writes) or (_NOTHING,)
        remote = op.peer not in self._neighbours
        conduit = Conduit("receive", op.peer, op.multicast if remote else 0)
        self.program.inbound += _size(spans) if remote else 0
        if len(spans) > 1:
            span = self._stage(spans)
            self._copy(index, op, (span,), spans, (self._add(conduit, (), (span,), ()), None))
        else:
            task = self._add(conduit, (), spans, self._after(op, spans[0]), op)
            self._made[index].append((task, spans[0]))

    def _copy(
        self,
        index: int,
        op: Operation,
        reads: tuple[Span, ...],
        writes: tuple[Span, ...],
        *also: tuple[int, None],
    ) -> int:
        after = (*self._after(op, None), *also)
        task = self._add(Conduit("local"), reads, writes, after, None if op.kind == "send" else op)
        self._made[index].append((task, None))
        return task

    def _add(
        self,
        conduit: Conduit,
        reads: tuple[Span, ...],
        writes: tuple[Span, ...],
        after: tuple[tuple[int, int | None], ...],
        combining: Operation | None = None,
        turn: Turn = _ANY_TURN,
    ) -> int:
        how = (combining.reduce, combining.incoming_first) if combining else (False, False)
        task = Task(self.program.tasks, reads, writes, _size(reads or writes), after, *how, turn)
        self.program.conduits.setdefault(conduit, []).append(task)
        self.program.tasks += 1
        self.program.followed.update(earlier for earlier, _ in after)
        return task.number

    def _after(self, op: Operation, mine: Span | None) -> tuple[tuple[int, int | None], ...]:
        earlier = (made for index in op.after for made in self._made[index])
        return tuple((task, _offset(theirs, mine)) for task, theirs in earlier)

    def _stage(self, spans: tuple[Span, ...]) -> Span:
        start = self.program.staging
        self.program.staging += _size(spans)
        return Span(STAGING, start, self.program.staging)

    def _bytes(self, spans: tuple[Span, ...]) -> tuple[Span, ...]:
        scale = self._itemsize
        return tuple(Span(buffer, start * scale, stop * scale) for buffer, start, stop in spans)


def _size(spans: tuple[Span, ...]) -> int:
    return sum(span.stop - span.start for span in spans)


def _offset(theirs: Span | None, mine: Span | None) -> int | None:
    if theirs is None or mine is None or theirs.buffer != mine.buffer:
        return None
    overlap = min(theirs.stop, mine.stop) > max(theirs.start, mine.start)
    return theirs.start - mine.start if overlap else None
