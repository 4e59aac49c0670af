"""`auto`: the algorithm with the least estimated time.

A rank cannot afford to simulate, so each candidate has a closed form: its steps, each at the cost
of a message, and the bytes on its busiest link. The estimate reads only the call, so every rank
chooses alike. The tests hold the choices against the simulator.
"""

import math
from collections.abc import Iterator

from closcast.collectives.model import Call

Estimates = Iterator[tuple[str, float]]


def choose(call: Call) -> str:
    """The name of the algorithm that `auto` takes. Of equals, the first listed wins."""
    model = _Model(call)
    estimates = getattr(model, call.collective.replace("-", "_"))()
    return str(min(estimates, key=lambda estimate: estimate[1])[0])


class _Model:
    """Times are in bytes: what a link would carry meanwhile."""

    def __init__(self, call: Call) -> None:
        self.layout = call.layout
        self.ranks = call.ranks
        self.size = call.size
        self.message = max(call.layout.message_bytes, 1)
        self.rounds = (self.ranks - 1).bit_length()
        self.others = self.size * (self.ranks - 1) / self.ranks
        self.uneven = self.ranks & (self.ranks - 1) != 0

    def time(self, steps: float, size: float) -> float:
        return steps * self.message + size

    def pipeline(self, depth: int, size: float) -> float:
        fill = max(depth - 1, 0) * self.message
        return (math.sqrt(fill) + math.sqrt(size)) ** 2 + self.message

    def broadcast(self) -> Estimates:
        if self.layout.multicast:
            yield "multicast", self.time(1, self.size)
        yield from self._trees()

    def _trees(self) -> Estimates:
        yield "binomial", self.rounds * self.time(1, self.size)
        yield "binary-tree", self.pipeline(self.rounds, 2 * self.size)
        yield "chain", self.pipeline(self.ranks - 1, self.size)

    def reduce(self) -> Estimates:
        yield from self._trees()

    def allreduce(self) -> Estimates:
        fold = self.uneven * self.time(1, self.size)
        ring = self.time(self.ranks - 1, self.others)
        halving = self.time(self.rounds, 1.2 * self.others) + fold
        if self.layout.multicast:
            yield "multicast-tree", (self.rounds + 1) * self.time(1, self.size)
            yield "multicast-halving", halving + self.time(self.rounds, self.others)
            yield "multicast", ring + self.time(self.rounds, self.others)
        yield "recursive-doubling", self.rounds * self.time(1, self.size) + fold
        yield "rabenseifner", 2 * halving
        yield "ring", 2 * ring

    def allgather(self) -> Estimates:
        if self.layout.multicast:
            yield "multicast", self.time(self.rounds, self.others)
        name = "reordered-bruck" if self.uneven else "reversed-doubling"
        yield name, self.time(self.rounds, 1.2 * self.others)
        yield "ring", self.time(self.ranks - 1, self.others)

    def reduce_scatter(self) -> Estimates:
        yield "bruck" if self.uneven else "rabenseifner", self.time(self.rounds, 1.2 * self.others)
        yield "ring", self.time(self.ranks - 1, self.others)

    def alltoall(self) -> Estimates:
        yield "pairwise", self.time(self.ranks - 1, self.others)
        yield "bruck", self.rounds * self.time(1, self.size / 2)

    def gather(self) -> Estimates:
        yield "binomial", self.time(self.rounds, self.others)

    scatter = gather

    def barrier(self) -> Estimates:
        yield "bruck", self.time(self.rounds, 0)
