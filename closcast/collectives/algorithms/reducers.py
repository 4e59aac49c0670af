"""Reductions in one pass: reducers add, so a rank sends one buffer and receives at most one.

The buffer goes in slices, each one step behind the last. A rank sends them to the reducer on its
leaf, so only partial sums cross the fabric. In an allreduce each reducer owns a chunk of every
slice, gets the others' partial sums of it, and multicasts the whole sum. Were the owners' shares
long stretches, all would send to one owner at a time, over one link.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from closcast.collectives.layout import Ints
from closcast.collectives.model import EVERYONE, Call, Schedule, Step, View
from closcast.collectives.patterns import slices
from closcast.errors import InputError

Stage = Callable[[int], Step]
"""What happens to a slice at one point of its way."""


class _Cast(NamedTuple):
    """Who plays which part, as positions."""

    ranks: Ints
    own: Ints
    """Each rank's reducer."""
    reducers: Ints

    @property
    def place(self) -> Ints:
        """How many ranks of the same reducer come before each."""
        by_reducer = np.argsort(self.own, kind="stable")
        first = np.searchsorted(self.own[by_reducer], self.own[by_reducer])
        place: Ints = (self.ranks - first)[np.argsort(by_reducer)]
        return place


def reducers(call: Call) -> Schedule:
    layout = call.layout
    if not layout.reducers or call.ranks < 2:
        raise InputError("it needs several ranks, and reducers to serve them")
    if call.collective == "allreduce" and not layout.multicast:
        raise InputError("it needs multicast, which these ranks do not have")
    order = call.root_first(
        layout.order[np.argsort(layout.reducer_of[layout.order], kind="stable")]
    )
    working, own = np.unique(layout.reducer_of[order], return_inverse=True)
    cast = _Cast(np.arange(call.ranks), call.ranks + own, call.ranks + np.arange(len(working)))
    count = slice_count(call)
    chunks, stages = _STAGES[call.collective](cast, count)

    def steps(view: View) -> Iterator[Step]:
        for time in range(count + len(stages) - 1):
            under_way = range(max(0, time - count + 1), min(time + 1, len(stages)))
            yield Step.join(stages[number](time - number) for number in under_way)

    hosts = tuple(layout.reducers[number].host for number in working)
    return Schedule(call, steps, chunks, ranks=order, relays=hosts)


def depth(call: Call) -> int:
    """The steps that a slice takes."""
    working = len(call.layout.working_reducers)
    return working + 1 if call.collective == "reduce" else 2 + (working > 1)


def slice_count(call: Call) -> int:
    """Slices cost less here than along a chain of ranks, which wait for each in turn."""
    return call.slices or min(slices(call, 4 * depth(call), call.size), 32 * depth(call))


def _allreduce(cast: _Cast, count: int) -> tuple[int, list[Stage]]:
    width, later = len(cast.reducers), cast.place > 0
    src, dst = _pairs(cast.reducers)
    stages: list[Stage] = [
        lambda piece: Step(cast.ranks, cast.own, piece * width, width, reduce=later),
        lambda piece: Step(src, dst, piece * width + dst - cast.reducers[0], reduce=True),
        lambda piece: Step(cast.reducers, EVERYONE, piece * width + np.arange(width)),
    ]
    return count * width, stages if width > 1 else stages[::2]


def _reduce(cast: _Cast, count: int) -> tuple[int, list[Stage]]:
    """Along a chain of the reducers, so that no leaf takes in more than one buffer."""
    way, later = [*np.roll(cast.reducers, cast.reducers[0] - cast.own[0] - 1), 0], cast.place > 0

    def hop(number: int) -> Stage:
        return lambda piece: Step(way[number], way[number + 1], piece, reduce=way[number + 1] > 0)

    def collect(piece: int) -> Step:
        return Step(cast.ranks, cast.own, piece, reduce=later)

    return count, [collect, *map(hop, range(len(cast.reducers)))]


def _reduce_scatter(cast: _Cast, count: int) -> tuple[int, list[Stage]]:
    """A rank keeps its own block and adds that last, so it sends no more than in a ring."""
    ranks, own, place = cast.ranks, cast.own, cast.place
    sizes = np.bincount(own - cast.reducers[0])
    firsts = np.cumsum(sizes) - sizes
    src, dst = _pairs(cast.reducers)
    owner = dst - cast.reducers[0]
    # A reducer's first rank leaves a hole at its own block. The next rank fills it, or if there is
    # none, the first of the other reducers.
    fills, added = (place == 1).astype(np.int64), place > 0
    opens = (sizes[owner] == 1) & (src == cast.reducers[0] + (owner == 0))

    def collect(piece: int) -> Step:
        return Step.join(
            [
                Step(ranks, own, piece, ranks - fills, count, added),
                Step(ranks, own, (ranks + 1) * count + piece, len(ranks) - 1 - ranks, count, added),
                Step(ranks, own, (ranks - 1) * count + piece, fills),
            ]
        )

    stages: list[Stage] = [
        collect,
        lambda piece: Step(src, dst, firsts[owner] * count + piece, sizes[owner], count, ~opens),
        lambda piece: Step(own, ranks, ranks * count + piece, reduce=True),
    ]
    return len(ranks) * count, stages if len(sizes) > 1 else stages[::2]


def _pairs(positions: Ints) -> tuple[Ints, Ints]:
    """Each with every other."""
    one, other = np.nonzero(~np.eye(len(positions), dtype=bool))
    return positions[one], positions[other]


_STAGES = {"allreduce": _allreduce, "reduce": _reduce, "reduce-scatter": _reduce_scatter}
