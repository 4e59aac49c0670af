"""A schedule: who sends which chunks to whom, step by step.

An algorithm is written once, as a schedule, and is then checked, run and simulated. It speaks of
*positions*: the ranks renumbered by `Schedule.order`, so that neighbours are near and the root is
0. Where the buffer has a block for each rank, the blocks are renumbered with them.

A step is a set of transfers held as arrays, and steps are made as they are asked for, so that
32,768 ranks need no object for each message. Every transfer of a step reads what the step before
left. Transfers between one pair of positions travel as one message. Reductions into one chunk
apply in the order of their senders, the rank's own first, each with the lower position's operand
on the left.

Positions past the ranks' are *relays*: hosts outside the job, which forward or add for it. They
hold no data of their own and hear no multicast. So the first operand to reach one of their chunks
is a plain write, and the others may be reduced into it in the same step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from closcast.collectives.layout import Ints, Layout
from closcast.errors import InputError

COLLECTIVES = (
    "broadcast",
    "reduce",
    "allreduce",
    "allgather",
    "reduce-scatter",
    "alltoall",
    "gather",
    "scatter",
    "barrier",
)
ROOTED = frozenset({"broadcast", "reduce", "gather", "scatter"})
BLOCKED = frozenset({"allgather", "reduce-scatter", "alltoall", "gather", "scatter"})
"""The collectives whose buffer has one block for each rank."""

DATA, RESULT, SCRATCH = range(3)
"""A rank's buffers. Only alltoall has a RESULT; the others work in place on DATA."""

EVERYONE = -1
"""The destination of a multicast: the group of all the other ranks."""
RAIL = -2
"""The destination of one stripe's multicast: the ranks of the sender's rail, one on each server."""

Column = int | Ints
"""A value for each transfer, or one for all."""


@dataclass(frozen=True)
class Call:
    """One collective, as every rank calls it."""

    collective: str
    layout: Layout
    size: int = 0
    """Bytes in the whole buffer."""
    root: int = 0
    seed: int = 0
    """For the algorithms that shuffle."""
    slices: int | None = None
    """How many pieces a pipelined algorithm makes. By default it goes by the size."""

    def __post_init__(self) -> None:
        if self.collective not in COLLECTIVES:
            known = ", ".join(COLLECTIVES)
            raise InputError(f"unknown collective {self.collective!r}: choose from {known}")
        if not 0 <= self.root < self.ranks:
            raise InputError(f"root {self.root} is not one of the ranks 0 to {self.ranks - 1}")
        if self.size < 0:
            raise InputError(f"size {self.size} is negative")
        if self.slices is not None and self.slices < 1:
            raise InputError(f"there must be at least 1 slice, not {self.slices}")

    @property
    def ranks(self) -> int:
        return len(self.layout)

    def root_first(self, order: Ints) -> Ints:
        """`order`, turned so that it starts at the root if the collective has one."""
        if self.collective not in ROOTED:
            return order
        return np.roll(order, -int(np.argmax(order == self.root)))


class Transfer(NamedTuple):
    """One of a step's transfers, for those who take them one by one."""

    src: int
    dst: int
    chunk: int
    chunks: int
    stride: int
    reduce: int
    buffer: int
    to_buffer: int
    to_chunk: int
    to_stride: int


@dataclass(frozen=True, slots=True)
class Step:
    """`src` sends `count` chunks, `stride` apart from `chunk` on, to `dst`.

    Chunk numbers wrap around their buffer. The chunks land where they came from unless a `to_`
    column says otherwise. A transfer from a position to itself is a local copy, and one of no
    chunks is left out.
    """

    src: Column
    dst: Column
    chunk: Column = 0
    count: Column = 1
    stride: Column = 1
    reduce: bool | Ints | NDArray[np.bool_] = False
    buffer: Column = DATA
    to_buffer: Column | None = None
    to_chunk: Column | None = None
    to_stride: Column | None = None

    @classmethod
    def join(cls, steps: Iterable[Step]) -> Step:
        """One step that does all of these at once."""
        tables = [step.table() for step in steps]
        return cls(*np.concatenate([np.empty((len(fields(cls)), 0), np.int64), *tables], axis=1))

    def columns(self) -> tuple[Column | NDArray[np.bool_], ...]:
        """The fields, with the `to_` ones filled in. They broadcast against each other."""
        return (
            self.src,
            self.dst,
            self.chunk,
            self.count,
            self.stride,
            self.reduce,
            self.buffer,
            self.buffer if self.to_buffer is None else self.to_buffer,
            self.chunk if self.to_chunk is None else self.to_chunk,
            self.stride if self.to_stride is None else self.to_stride,
        )

    def table(self) -> Ints:
        """All the transfers: a row for each field."""
        rows = self.columns()
        table = np.empty((len(rows), *np.broadcast(*rows).shape), np.int64)
        for number, row in enumerate(rows):
            table[number] = row
        table = table.reshape(len(rows), -1)
        return table[:, table[3] > 0]

    def transfers(self, position: int | None = None) -> list[Transfer]:
        """The transfers one by one, by sender; only those that touch `position` if it is given."""
        table = self.table()
        if position is not None:
            src, dst = table[:2]
            table = table[:, (src == position) | (dst == position) | (dst < 0)]
        return sorted(map(Transfer._make, table.T.tolist()), key=lambda transfer: transfer.src)


@dataclass(frozen=True, slots=True)
class View:
    """Whose part of a schedule is wanted: one position's, or everyone's."""

    everyone: Ints
    position: int | None = None

    def senders(self, *sources: Callable[[Ints], Column]) -> Ints:
        """The positions whose sends a step must list. Each of `sources` says who sends to whom.

        Listing more is never wrong, but with this a rank makes its part without making the rest.
        """
        if self.position is None:
            return self.everyone
        me = np.array([self.position])
        found = np.unique(np.hstack([me, *(source(me) for source in sources)]))
        return found[(found >= 0) & (found < len(self.everyone))]


Steps = Callable[[View], Iterable[Step]]


@dataclass(frozen=True, eq=False)
class Schedule:
    """How one call is carried out."""

    call: Call
    generate: Steps
    chunks: int = 1
    """Equal pieces that the buffer is cut into. With a block for each rank, a multiple of them."""
    scratch: int = 0
    """Chunks of SCRATCH. Its chunk c is as long as DATA's chunk c modulo `chunks`."""
    ranks: Ints | None = None
    """The rank at each position, where the order of the topology will not do."""
    relays: tuple[int, ...] = ()
    """The hosts at the positions after the ranks'."""

    @cached_property
    def order(self) -> Ints:
        """The rank at each position."""
        return self.call.root_first(self.call.layout.order if self.ranks is None else self.ranks)

    @cached_property
    def members(self) -> Ints:
        """As `order`, with the relays, whose numbers follow the ranks'."""
        return np.hstack([self.order, self.call.ranks + np.arange(len(self.relays))])

    @cached_property
    def rails(self) -> Ints:
        """The layout's rails, as positions."""
        return np.argsort(self.order)[self.call.layout.rails]

    def audience(self, src: int, dst: int) -> Ints:
        """The positions that a transfer reaches. Those of a multicast may include its sender."""
        if dst == RAIL:
            return self.rails[:, (self.rails == src).any(axis=0)].ravel()
        return np.arange(self.call.ranks) if dst == EVERYONE else np.array([dst])

    def steps(self, position: int | None = None) -> Iterable[Step]:
        """Every step, with at least the transfers that touch `position` (by default, with all)."""
        return self.generate(View(np.arange(self.call.ranks), position))

    def addresses(self, buffer: int, first: int, count: int, stride: int) -> list[tuple[int, int]]:
        """The (buffer, chunk) pairs of a strided range."""
        length = self.scratch if buffer == SCRATCH else self.chunks
        if not length:
            raise InputError("the schedule uses SCRATCH but asks for none")
        return [(buffer, (first + i * stride) % length) for i in range(count)]

    def reads(self, transfer: Transfer) -> list[tuple[int, int]]:
        return self.addresses(transfer.buffer, transfer.chunk, transfer.chunks, transfer.stride)

    def writes(self, transfer: Transfer) -> list[tuple[int, int]]:
        return self.addresses(
            transfer.to_buffer, transfer.to_chunk, transfer.chunks, transfer.to_stride
        )


CollectiveAlgorithm = Callable[[Call], Schedule]
"""Raises InputError for a call that it cannot serve."""
