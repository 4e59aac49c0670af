"""What ranks ask of reducers, and the program that either side makes of it. No I/O.

A large buffer goes in *rounds*, each the same schedule on a stretch of it, or of each of its
blocks. A reducer works on one round at a time, which bounds its memory. A rank runs them as one
program, so that its link stays busy between them.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from closcast.agent.arrays import BFLOAT16, combiner, type_name
from closcast.agent.program import Surroundings, compile_part
from closcast.agent.submission import Binding
from closcast.collectives import Call, Layout, Operation, Part, Schedule, Span, part, schedule
from closcast.collectives.model import BLOCKED

ROUND = 4 << 20
STREAM = 2
"""Of the orders. Every context's streams have other numbers."""
LENGTH_BYTES, LONGEST_ORDER = 4, 1 << 20


class Reduction(NamedTuple):
    collective: str
    length: int
    """Elements in the whole buffer."""
    type: str
    op: str
    root: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return BFLOAT16 if self.type == type_name(BFLOAT16) else np.dtype(self.type)

    def blocks(self, ranks: int) -> int:
        return ranks if self.collective in BLOCKED else 1

    def rounds(self, ranks: int) -> Iterator[range]:
        """The elements of a block that each takes. They have at most two lengths."""
        each = self.length // self.blocks(ranks)
        count = max(1, min(each, -(-self.length * self.dtype.itemsize // ROUND)))
        return (range(a, b) for a, b in pairwise(each * n // count for n in range(count + 1)))


class Order(NamedTuple):
    context: int
    seal: str
    reduction: Reduction
    ranks: Sequence[int] = ()
    """The job's rank for each of the context's. Only a context's first order has them."""
    group: str | None = None
    """The address at which they hear multicasts."""

    def pack(self) -> bytes:
        text = json.dumps(self).encode()
        return len(text).to_bytes(LENGTH_BYTES) + text

    @classmethod
    def parse(cls, text: bytes) -> Order:
        context, seal, reduction, *rest = json.loads(text)
        return cls(context, seal, Reduction(*reduction), *rest)


class Team(NamedTuple):
    """A context's ranks, and the reducers that serve them."""

    context: int
    ranks: Sequence[int]
    layout: Layout
    first_reducer: int
    """The job's number for the first of the layout's reducers."""

    def rank_binding(self, reduction: Reduction, rank: int) -> Binding:
        """All the rounds, on the whole buffer."""
        block = reduction.length // reduction.blocks(len(self.ranks))
        rounds = list(reduction.rounds(len(self.ranks)))
        plans = {size: self._schedule(reduction, size) for size in set(map(len, rounds))}
        parts = {size: _part(plan, reduction, rank) for size, plan in plans.items()}
        whole = _in_turn(((parts[len(stretch)], stretch) for stretch in rounds), block)
        return self._bind(
            reduction, plans[len(rounds[0])], whole, Surroundings(0, (), crowd=_alone)
        )

    def reducer_binding(self, reduction: Reduction, size: int, number: int) -> Binding:
        """One round, of so many elements of a block, for the reducer with this number."""
        plan, ranks = self._schedule(reduction, size), len(self.ranks)
        own, reducers = self.layout.reducers[number - self.first_reducer], len(plan.relays)
        slowest = self.layout.rate or own.rate

        def crowd(op: Operation) -> float:
            """Its link is faster than any that its messages go on to."""
            if not own.rate:
                return reducers if op.multicast else 1
            if op.peer < ranks:
                return own.rate / slowest * (reducers if op.multicast else 1)
            senders = 1 if reduction.collective == "reduce" else reducers - 1
            return max(1, own.rate / (own.uplink_rate or slowest) * senders)

        mine = _part(plan, reduction, ranks + plan.relays.index(own.host))
        return self._bind(reduction, plan, mine, Surroundings(ranks, (), crowd=crowd))

    def _schedule(self, reduction: Reduction, size: int) -> Schedule:
        size *= reduction.blocks(len(self.ranks)) * reduction.dtype.itemsize
        return schedule(Call(reduction.collective, self.layout, size, reduction.root), "reducers")

    def _bind(
        self, reduction: Reduction, plan: Schedule, mine: Part, surroundings: Surroundings
    ) -> Binding:
        numbers = {each.host: n for n, each in enumerate(self.layout.reducers, self.first_reducer)}
        members = [*self.ranks, *(numbers[host] for host in plan.relays)]
        program = compile_part(mine, reduction.dtype.itemsize, surroundings)
        combine = combiner(reduction.op, reduction.dtype)
        return Binding(program, self.context, members, reduction.collective, combine=combine)


def _part(plan: Schedule, reduction: Reduction, member: int) -> Part:
    return part(plan, member, plan.call.size // reduction.dtype.itemsize)


def _alone(op: Operation) -> float:
    """A reducer's link has room for all of its ranks."""
    return 1


def _in_turn(rounds: Iterable[tuple[Part, range]], block: int) -> Part:
    """One part that does these, each on its stretch of blocks that have so many elements."""
    operations: list[Operation] = []
    for mine, stretch in rounds:
        before, step = len(operations), operations[-1].step + 1 if operations else 0
        operations += (
            replace(
                op,
                step=step + op.step,
                reads=tuple(_placed(op.reads, stretch, block)),
                writes=tuple(_placed(op.writes, stretch, block)),
                after=tuple(before + index for index in op.after),
            )
            for op in mine.operations
        )
    return Part(tuple(operations), 0)


def _placed(spans: Iterable[Span], stretch: range, block: int) -> Iterator[Span]:
    for buffer, start, stop in spans:
        while start < stop:
            number, offset = divmod(start, len(stretch))
            size, at = min(stop - start, len(stretch) - offset), number * block + stretch[offset]
            yield Span(buffer, at, at + size)
            start += size
