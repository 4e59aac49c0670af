"""Recursive doubling and halving: partners whose positions differ in one bit.

That needs a power of two. Each rank beyond it hands its data to a neighbour first, and gets the
result from that neighbour last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from closcast.collectives.algorithms.trees import binomial_spread
from closcast.collectives.layout import Ints
from closcast.collectives.model import Call, Schedule, Step, Steps, View
from closcast.collectives.patterns import backwards, distances, in_turn, mirrored


@dataclass(frozen=True)
class Cube:
    """The first `size` positions exchange. Each of the rest rides on one of them."""

    size: int
    order: Ints
    carriers: Ints
    """For each position from `size` on, the one that it rides on."""

    @classmethod
    def of(cls, call: Call) -> "Cube":
        size = 1 << (call.ranks.bit_length() - 1)
        order, paired = call.root_first(call.layout.order), 2 * (call.ranks - size)
        order = np.hstack([order[0:paired:2], order[paired:], order[1:paired:2]])
        return cls(size, order, np.arange(call.ranks - size))

    @property
    def riders(self) -> Ints:
        return np.arange(self.size, len(self.order))

    def members(self, view: View, distance: int) -> Ints:
        src = view.senders(lambda me: me ^ distance)
        return src[src < self.size]

    def folded(self, inner: Steps, chunks: int, *, unfold: bool = True) -> Steps:
        """A reduction among the cube alone, made to serve the riders too."""
        if not len(self.carriers):
            return inner
        out = Step(self.carriers, self.riders, 0, chunks)
        return in_turn(lambda _: [mirrored(out)], inner, lambda _: [out] if unfold else [])

    def exchanges(self, *, far_first: bool, riders: bool = False) -> Steps:
        """An allgather of the cube's blocks and, with `riders`, of the blocks that they carry."""

        def step(view: View, distance: int) -> Step:
            src = self.members(view, distance)
            if far_first:
                stride = 2 * distance
                first, count = src % stride, self.size // stride
            else:
                first, count, stride = src & -distance, distance, 1
            own = Step(src, src ^ distance, first, count, stride)
            if not riders:
                return own
            carried = np.minimum(count, -((first - len(self.carriers)) // stride))
            return Step.join([own, replace(own, chunk=first + self.size, count=carried)])

        order = distances(self.size)[:: -1 if far_first else 1]
        return lambda view: (step(view, distance) for distance in order)

    def allgather(self, *, far_first: bool) -> Steps:
        if not len(self.carriers):
            return self.exchanges(far_first=far_first)
        board = Step(self.riders, self.carriers, self.riders)
        alight = Step(self.carriers, self.riders, self.riders + 1, len(self.order) - 1)
        inner = self.exchanges(far_first=far_first, riders=True)
        return in_turn(lambda _: [board], inner, lambda _: [alight])


def recursive_doubling(call: Call) -> Schedule:
    cube = Cube.of(call)
    if call.collective == "allgather":
        return Schedule(call, cube.allgather(far_first=False), call.ranks, ranks=cube.order)

    def swaps(view: View) -> Iterator[Step]:
        for distance in distances(cube.size):
            src = cube.members(view, distance)
            yield Step(src, src ^ distance, reduce=True)

    return Schedule(call, cube.folded(swaps, 1), ranks=cube.order)


def reversed_doubling(call: Call) -> Schedule:
    """The farthest partner first, so that the smallest messages take the longest paths."""
    cube = Cube.of(call)
    return Schedule(call, cube.allgather(far_first=True), call.ranks, ranks=cube.order)


def rabenseifner(call: Call, cube: Cube | None = None) -> Schedule:
    """Recursive halving, nearest partner first, and then the way back."""
    cube = cube or Cube.of(call)
    if call.collective == "reduce-scatter":
        steps = backwards(cube.allgather(far_first=True))
        return Schedule(call, steps, call.ranks, ranks=cube.order)
    doubling = cube.exchanges(far_first=True)
    gather = backwards(binomial_spread(cube.size, blocks=True), reduce=False)
    to_all = call.collective == "allreduce"
    inner = in_turn(backwards(doubling), doubling if to_all else gather)
    return Schedule(call, cube.folded(inner, cube.size, unfold=to_all), cube.size, ranks=cube.order)
