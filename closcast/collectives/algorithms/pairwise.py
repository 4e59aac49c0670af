"""Pairwise exchange: at step k, every rank sends one block to the rank k places on."""

from collections.abc import Iterator

from closcast.collectives.algorithms.bruck import shifted
from closcast.collectives.model import RESULT, Call, Schedule, Step, View


def pairwise(call: Call) -> Schedule:
    def alltoall(view: View) -> Iterator[Step]:
        for distance in range(call.ranks):
            src, dst = shifted(view, distance)
            yield Step(src, dst, dst, to_buffer=RESULT, to_chunk=src)

    def reduce_scatter(view: View) -> Iterator[Step]:
        for distance in range(1, call.ranks):
            src, dst = shifted(view, distance)
            yield Step(src, dst, dst, reduce=True)

    return Schedule(call, alltoall if call.collective == "alltoall" else reduce_scatter, call.ranks)
