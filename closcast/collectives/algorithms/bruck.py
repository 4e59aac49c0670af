"""Bruck's algorithms: partners a power of two apart round a circle, for any number of ranks."""

from collections.abc import Iterator

import numpy as np

from closcast.collectives.layout import Ints
from closcast.collectives.model import RESULT, SCRATCH, Call, Schedule, Step, Steps, View
from closcast.collectives.patterns import backwards, distances


def bruck(call: Call) -> Schedule:
    ranks = call.ranks
    match call.collective:
        case "alltoall":
            return Schedule(call, _alltoall, ranks, scratch=ranks)
        case "barrier":
            return Schedule(call, _dissemination)
        case "reduce-scatter":
            return Schedule(call, backwards(_allgather(ranks, far_first=True)), ranks)
    return Schedule(call, _allgather(ranks, far_first=False), ranks)


def reordered_bruck(call: Call) -> Schedule:
    """The farthest partner first, so that the smallest messages take the longest paths."""
    return Schedule(call, _allgather(call.ranks, far_first=True), call.ranks)


def shifted(view: View, distance: int) -> tuple[Ints, Ints]:
    """Senders, and the positions that lie `distance` further round the circle."""
    ranks = len(view.everyone)
    src = view.senders(lambda me: (me - distance) % ranks)
    return src, (src + distance) % ranks


def _allgather(ranks: int, *, far_first: bool) -> Steps:
    def steps(view: View) -> Iterator[Step]:
        for distance in distances(ranks)[:: -1 if far_first else 1]:
            src, dst = shifted(view, -distance)
            if far_first:
                yield Step(src, dst, src, len(range(distance, ranks, 2 * distance)), 2 * distance)
            else:
                yield Step(src, dst, src, min(distance, ranks - distance))

    return steps


def _dissemination(view: View) -> Iterator[Step]:
    for distance in distances(len(view.everyone)):
        yield Step(*shifted(view, distance), reduce=True)


def _alltoall(view: View) -> Iterator[Step]:
    """Block j of SCRATCH has j positions to travel, and makes one jump for each bit of j."""
    ranks, me = len(view.everyone), view.senders()
    yield Step(me, me, me, ranks, to_buffer=SCRATCH, to_chunk=0)
    for distance in distances(ranks):
        src, dst = shifted(view, distance)
        # The blocks with this bit set are runs, or equally strides: take whichever are fewer.
        if 2 * distance * distance < ranks:
            first, stride = np.arange(distance, 2 * distance), 2 * distance
            count = -((first - ranks) // stride)
        else:
            first, stride = np.arange(distance, ranks, 2 * distance), 1
            count = np.minimum(distance, ranks - first)
        yield Step(src[:, None], dst[:, None], first, count, stride, buffer=SCRATCH)
    yield Step(me, me, 0, ranks, buffer=SCRATCH, to_buffer=RESULT, to_chunk=me, to_stride=-1)
