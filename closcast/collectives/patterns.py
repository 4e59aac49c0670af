"""Pieces that many algorithms are made of.

The main one is duality: a spreading schedule run backwards, with its copies turned into
reductions, collects. A broadcast becomes a reduce, and an allgather a reduce-scatter.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from closcast.collectives.layout import HOST, Ints
from closcast.collectives.model import Call, Step, Steps, View

MOST_SLICES = 512


def mirrored(step: Step, *, reduce: bool = True) -> Step:
    """The same transfers the other way."""
    return replace(step, src=step.dst, dst=step.src, reduce=reduce)


def backwards(steps: Steps, *, reduce: bool = True) -> Steps:
    """The dual of a spreading schedule. It holds all the steps at once, so they should be few."""
    return lambda view: [mirrored(step, reduce=reduce) for step in list(steps(view))[::-1]]


def in_turn(*phases: Steps) -> Steps:
    return lambda view: (step for phase in phases for step in phase(view))


def distances(ranks: int) -> list[int]:
    """1, 2, 4, ... below `ranks`."""
    return [1 << bit for bit in range((ranks - 1).bit_length())]


def slices(call: Call, depth: float, size: float) -> int:
    """How many pieces to send `size` bytes in, along `depth` hops.

    More pieces fill the pipeline sooner but cost more messages; the square root balances the two.
    """
    best = math.sqrt(max(depth - 1, 0) * size / max(call.layout.message_bytes, 1))
    return call.slices or max(1, min(round(best), MOST_SLICES))


def random_state(call: Call) -> "np.random.RandomState":
    """The same on all of a job's ranks, and unlike that of a job on other hosts.

    NumPy never changes this generator's stream, so ranks agree whatever their versions.
    """
    first_host = int(call.layout.array[:, HOST].min())
    return np.random.RandomState([call.seed % 2**32, first_host % 2**32])


@dataclass(frozen=True)
class Pipeline:
    """Chunks that follow each other down a tree, or up it, one hop a step."""

    child: Ints
    parent: Ints
    depth: Ints
    """For each edge, the edges above it."""
    count: int
    first: int | Ints = 0
    """The first of the `count` chunks that cross each edge."""

    def down(self, view: View) -> Iterator[Step]:
        return self._steps(view, range(self._length))

    def up(self, view: View) -> Iterator[Step]:
        return map(mirrored, self._steps(view, range(self._length)[::-1], flip=True))

    @property
    def _length(self) -> int:
        return self.count + int(self.depth.max()) if len(self.depth) else 0

    def _steps(self, view: View, times: range, *, flip: bool = False) -> Iterator[Step]:
        edges = np.array(np.broadcast_arrays(self.parent, self.child, self.depth, self.first))
        if view.position is not None:
            edges = edges[:, (edges[:2] == view.position).any(axis=0)]
        edges = edges[:, np.argsort(edges[2], kind="stable")]
        for time in times:
            start, stop = np.searchsorted(edges[2], [time - self.count + 1, time + 1])
            parent, child, depth, first = edges[:, start:stop]
            # Flipped, chunk 0 climbs first, so that it can also be the first to come down again.
            chunk = self.count - 1 - (time - depth) if flip else time - depth
            yield Step(parent, child, first + chunk)
