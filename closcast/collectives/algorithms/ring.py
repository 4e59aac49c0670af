"""The ring: every rank passes a block to the next, until each has been all the way round."""

from collections.abc import Iterator
from dataclasses import dataclass

from closcast.collectives.algorithms.stripes import can_stripe, striped
from closcast.collectives.algorithms.trees import chain
from closcast.collectives.model import ROOTED, Call, Schedule, Step, Steps, View
from closcast.collectives.patterns import in_turn
from closcast.errors import InputError


@dataclass(frozen=True)
class Ring:
    ranks: int
    slices: int = 1
    """Chunks in a block. With two, one is on the wire while the other is being received."""

    @classmethod
    def of(cls, call: Call) -> "Ring":
        worth_two = call.size / call.ranks >= 32 * call.layout.message_bytes > 0
        return cls(call.ranks, call.slices or (2 if worth_two else 1))

    @property
    def chunks(self) -> int:
        return self.ranks * self.slices

    def phases(self, collective: str) -> Steps:
        if collective == "allreduce":
            return in_turn(self.reduce_scatter, self.allgather)
        return self.allgather if collective == "allgather" else self.reduce_scatter

    def allgather(self, view: View) -> Iterator[Step]:
        return self._lap(view, reduce=False)

    def reduce_scatter(self, view: View) -> Iterator[Step]:
        return self._lap(view, reduce=True)

    def _lap(self, view: View, *, reduce: bool) -> Iterator[Step]:
        src = view.senders(lambda me: (me - 1) % self.ranks)
        dst = (src + 1) % self.ranks
        # A block that is being reduced starts one hop past its owner, so that it ends there.
        first = (src - reduce) * self.slices
        for hop in range(self.ranks - 1):
            for piece in range(self.slices):
                yield Step(src, dst, first + (piece - hop * self.slices), reduce=reduce)


def ring(call: Call) -> Schedule:
    if call.collective in ROOTED:
        return chain(call)
    laps = Ring.of(call)
    return Schedule(call, laps.phases(call.collective), laps.chunks)


def striped_ring(call: Call) -> Schedule:
    """A ring of the servers on each rail."""
    if not can_stripe(call):
        raise InputError(
            "it needs ranks on several NICs of each of several servers, "
            "and for an allgather equally many on each NIC"
        )
    return striped(call, ring)
