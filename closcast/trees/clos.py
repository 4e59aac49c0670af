"""A Clos of two or three tiers, recognised from its links and reduced to bit masks.

A *pod* is a set of leaves with the *spines* that join them; *cores* join the pods. A *plane* is
one spine in each pod, with the cores that those spines share. A *lane* is a plane with one of its
cores: a ready-made tree that reaches every leaf. Each leaf has the set of lanes that are live all
the way down to it, so one AND over a group's leaves finds the lanes that serve the whole group.
"""

from __future__ import annotations

import copy
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from closcast.fabric.model import Fabric
from closcast.trees.graph import Graph, bits, graph_of, per_fabric

LEAF, SPINE, CORE = 1, 2, 3
NONE = -1


@dataclass(frozen=True, slots=True)
class Plane:
    spines: tuple[int, ...]
    """For each pod, its spine in this plane, or NONE."""
    cores: tuple[int, ...]
    first_lane: int
    """The lane of `cores[i]` is `first_lane + i`."""

    @property
    def lanes(self) -> int:
        return ((1 << len(self.cores)) - 1) << self.first_lane

    def live_cores(self, lanes: int) -> Sequence[int]:
        live = lanes >> self.first_lane & (1 << len(self.cores)) - 1
        if live.bit_count() == len(self.cores):
            return self.cores
        return [core for i, core in enumerate(self.cores) if live >> i & 1]


class Descents(NamedTuple):
    """For each leaf, its live link to one plane, and the arc that descends that; or NONE."""

    links: Sequence[int]
    arcs: Sequence[int]


class Clos:
    def __init__(self, fabric: Fabric) -> None:
        """`fabric` is intact, and its links join only neighbouring tiers."""
        self.graph = graph = graph_of(fabric)
        self.tiers = fabric.tiers[: len(fabric.switches)]
        self.spines: list[tuple[int, ...]] = []
        """For each pod, its spines."""
        self.pod = [NONE] * len(fabric.names)
        """For each node, its pod if it is a leaf."""
        self.leaves = sum(1 << s for s, tier in enumerate(self.tiers) if tier == LEAF)
        self.downward = [
            2 * link + (fabric.tiers[a] < fabric.tiers[b])
            for link, (a, b) in enumerate(fabric.ends)
        ]
        """For each link, the arc that descends it."""
        self._find_pods()
        self.planes = self._find_planes()
        self.plane_lanes = [plane.lanes for plane in self.planes]
        self.all_lanes = sum(self.plane_lanes)
        self.plane_spines = [
            _picker(spines) for spines in zip(*(plane.spines for plane in self.planes), strict=True)
        ]
        """For each pod, picks from a list of all switches its spine in each plane."""
        self.core_lanes = [0] * len(self.tiers)
        self.planes_of: list[list[int]] = [[] for _ in self.tiers]
        """For each spine and core, the planes that it is in: one, in a fat-tree."""
        for number, plane in enumerate(self.planes):
            for lane, core in enumerate(plane.cores, plane.first_lane):
                self.core_lanes[core] |= 1 << lane
            for switch in {*plane.spines, *plane.cores} - {NONE}:
                self.planes_of[switch].append(number)
        self.lanes = self._live_lanes(graph)
        """For each leaf and spine, the lanes that are live from their core down to it."""
        self._descents: dict[int, Descents] = {}

    def damaged(self, graph: Graph) -> Clos:
        other = copy.copy(self)
        other.graph, other.lanes, other._descents = graph, self._live_lanes(graph), {}
        return other

    def descents(self, plane: int) -> Descents:
        if plane not in self._descents:
            links, spines = [NONE] * len(self.tiers), self.planes[plane].spines
            for leaf in self._tier(LEAF):
                links[leaf] = self.graph.links[leaf].get(spines[self.pod[leaf]], NONE)
            arcs = array("i", [self.downward[link] if link != NONE else NONE for link in links])
            self._descents[plane] = Descents(links, arcs)
        return self._descents[plane]

    def _find_pods(self) -> None:
        graph = self.graph
        for first in bits(self.leaves):
            if self.pod[first] != NONE:
                continue
            leaves, spines = 1 << first, 0
            while (more := graph.around(leaves)) != spines:
                spines, leaves = more, graph.around(more) & self.leaves
            for leaf in bits(leaves):
                self.pod[leaf] = len(self.spines)
            self.spines.append(tuple(sorted(bits(spines))))

    def _find_planes(self) -> list[Plane]:
        """A core that has several spines in a pod is in as many planes."""
        pod_of = {spine: pod for pod, spines in enumerate(self.spines) for spine in spines}
        shared: dict[tuple[int, ...], list[int]] = {}
        for core in self._tier(CORE):
            below: list[list[int]] = [[] for _ in self.spines]
            for spine in sorted(self.graph.links[core]):
                below[pod_of[spine]].append(spine)
            for turn in range(max(map(len, below))):
                spines = tuple(some[turn % len(some)] if some else NONE for some in below)
                shared.setdefault(spines, []).append(core)
        planes, first_lane = [], 0
        for spines, cores in shared.items():
            planes.append(Plane(spines, tuple(cores), first_lane))
            first_lane += len(cores)
        return planes

    def _live_lanes(self, graph: Graph) -> list[int]:
        lanes = [0] * len(self.tiers)
        for spine in self._tier(SPINE):
            own = sum(self.plane_lanes[plane] for plane in self.planes_of[spine])
            lanes[spine] = own & sum(map(self.core_lanes.__getitem__, graph.links[spine]))
        for leaf in self._tier(LEAF):
            lanes[leaf] = sum(map(lanes.__getitem__, graph.links[leaf]))
        return lanes

    def _tier(self, tier: int) -> Iterable[int]:
        return (switch for switch, own in enumerate(self.tiers) if own == tier)


def _picker(places: Sequence[int]) -> Callable[[Sequence[float]], Sequence[float]]:
    first, last = places[0], places[-1]
    if list(places) == list(range(first, last + 1)) and first != NONE:
        return itemgetter(slice(first, last + 1))
    return lambda items: [items[place] for place in places]


@per_fabric
def clos_of(fabric: Fabric) -> Clos | None:
    """None unless links join only neighbouring tiers, of three at most, at one cost for each."""
    graph = graph_of(fabric)
    if fabric.down:
        intact = clos_of(fabric.intact)
        return intact.damaged(graph) if intact else None
    tiers = fabric.tiers
    kinds = {
        (tiers[a] + tiers[b], link.cost)
        for link, (a, b) in zip(fabric.links, fabric.ends, strict=True)
        if tiers[a] and tiers[b]
    }
    flat = any(tiers[a] == tiers[b] for a, b in fabric.ends)
    if flat or max(tiers, default=0) > CORE or len(kinds) != len(dict(kinds)):
        return None
    return Clos(fabric)
