"""Closed forms for how long the common phases of an algorithm take, in seconds.

Sizes are in whole buffers. What a fabric adds is *crowding*: how many of a step's messages share
its busiest link. That is read from how the ranks fill their hosts, switches and groups.
"""

import math

import numpy as np

from closcast.collectives.layout import ASSUMED_RATE, SWITCH, Layout
from closcast.collectives.patterns import distances

_FEW_RANKS, _RECEIVE_BUFFER = 256, 4 << 20
_HASHED = 1.1
"""On a Clos, flows that leave a leaf together now and then share an uplink."""


class Estimate:
    def __init__(self, layout: Layout, size: int) -> None:
        self.layout, self.size = layout, size
        self.ranks = len(layout)
        self.pods, self.switches, self.hosts = (len(np.unique(level)) for level in layout.array.T)
        self.spans_dragonfly = layout.kind == "dragonfly" and self.pods > 1
        self.cores = self.ranks / self.hosts
        self.wire = 8 * size / (layout.rate or ASSUMED_RATE) * (self.hosts > 1)
        self.sharing = self.cores / layout.stripes
        """Ranks on each NIC."""
        self.copy = 8 * size / min(layout.copy_rate or math.inf, layout.inside_rate or math.inf)
        self.all_at_once = self.ranks <= _FEW_RANKS or size <= _RECEIVE_BUFFER or not layout.burst
        """Whether all may send to one rank in one step, without swamping its buffer."""
        self.rounds = len(distances(self.ranks))
        self.others = 1 - 1 / self.ranks
        """The part of a buffer that belongs to other ranks."""

    def step(self, buffers: float, messages: float = 2, talkers: float = 1) -> float:
        """The busiest link carries `buffers`, and a rank handles `messages`, in and out.

        So many `talkers` of a host's ranks do that over its NIC.
        """
        layout = self.layout
        handling = messages * max(layout.core_cost, layout.nic_cost * talkers)
        return layout.latency + max(buffers * self.wire, handling)

    def crowding(self, distance: int) -> float:
        """When every rank sends to the one so many positions away."""
        if distance < self.cores:
            return 0
        if distance < self.ranks / self.switches:
            return self.sharing
        per_pod = self.ranks / self.pods
        if self.layout.kind == "dragonfly":
            return per_pod if distance >= per_pod else self.ranks / self.switches
        if self.layout.kind == "mesh":
            return distance if distance < per_pod else distance / per_pod * self.cores
        return self.sharing * (_HASHED if self.switches < self.hosts else 1)

    def shifts(self) -> float:
        """The mean crowding over all distances."""
        return sum(map(self.crowding, range(1, self.ranks))) / self.ranks

    def exchange(self, distance: int, buffers: float) -> float:
        if crowding := self.crowding(distance):
            return self.step(buffers * crowding, talkers=min(crowding, self.cores))
        return self.step(0, talkers=0) + 2 * buffers * self.copy

    def halving(self) -> float:
        """Recursive halving, nearest first; or the same backwards, as an allgather."""
        return sum(self.exchange(d, 1 / min(2 * d, self.ranks)) for d in distances(self.ranks))

    def exchanges(self, buffers: float) -> float:
        """Every rank sends so much at each distance."""
        return sum(self.exchange(distance, buffers) for distance in distances(self.ranks))

    def gather(self) -> float:
        """Up a binomial tree."""
        return self.rounds * self.step(self.others / max(self.rounds, 1), 1)

    def ring(self) -> float:
        """One lap. In any of a dragonfly's groups, the way in may share a link with the way out."""
        crowding = min(2, 1 + self.pods / 32) if self.spans_dragonfly else 1
        return (self.ranks - 1) * self._passing(crowding / self.ranks)

    def binomial(self) -> float:
        return sum(
            self.step(d >= self.cores, 1) + self.copy * (d < self.cores)
            for d in distances(self.ranks)
        )

    def pipeline(self, depth: int, buffers: float) -> float:
        """In the best number of slices, which is at least one."""
        best = math.sqrt(max(depth - 1, 0) * buffers * self.wire / (self.step(0) or 1e-9))
        slices = max(1, best)
        return (slices + depth - 1) * self._passing(buffers / slices)

    def reducing(self, sent: float, slices: int, depth: int, *, multicast: bool) -> float:
        """Each rank sends so much to its reducer, and the ranks then agree that all went well."""
        layout, bits = self.layout, 8 * self.size
        switch, _, rate, uplinks, uplink_rate = np.array(layout.reducers).T
        ranks = np.bincount(layout.reducer_of, minlength=len(rate))
        if not (layout.rate and rate[ranks > 0].all()):
            return math.inf
        away = switch[layout.reducer_of] != layout.array[:, SWITCH]
        partial = 1 - 1 / np.count_nonzero(ranks)
        # Unicast enters a leaf by one link. The sums come by another, if there is one.
        entering = sent * np.bincount(layout.reducer_of, away, len(rate)) + partial
        entering += partial * (multicast & (uplinks < 2))
        leaving = sent * np.bincount(layout.array[away, SWITCH]).max(initial=0)
        buffers = np.maximum(entering, leaving) / np.maximum(uplink_rate, layout.rate)
        adding = (sent * ranks + partial) / np.minimum(rate, layout.add_rate or math.inf)
        hosts = sent * np.bincount(layout.nic).max() / layout.rate
        seconds = bits * max(hosts, np.maximum(buffers, adding)[ranks > 0].max())
        handling = slices * (ranks.max() + 2 * np.count_nonzero(ranks)) * layout.core_cost
        pipeline = max(seconds, handling) * (slices + depth - 1) / slices + depth * layout.latency
        return float(pipeline) + self.exchanges(0)

    def _passing(self, buffers: float) -> float:
        """Every rank passes so much on, some of them through shared memory."""
        return max(self.step(buffers), 2 * buffers * self.copy * (self.cores > 1))
