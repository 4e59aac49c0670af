"""The live switches as a simple graph, in the forms that hot loops want.

Parallel links count as one edge, at the cost of the cheapest. A set of switches is often an
integer with one bit for each, so that a whole frontier moves in a few machine operations.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from closcast.fabric.model import Fabric
from closcast.trees.model import Load, Tree

T = TypeVar("T")


def per_fabric(build: Callable[[Fabric], T]) -> Callable[[Fabric], T]:
    """Keeps a result for as long as its fabric lives. The result must not refer to the fabric."""
    results: WeakKeyDictionary[Fabric, T] = WeakKeyDictionary()

    @wraps(build)
    def cached(fabric: Fabric) -> T:
        try:
            return results[fabric]
        except KeyError:
            return results.setdefault(fabric, build(fabric))

    return cached


def bits(mask: int) -> Iterator[int]:
    """The members of a set, highest first."""
    while mask:
        highest = mask.bit_length() - 1
        yield highest
        mask ^= 1 << highest


class Graph:
    """Each list has an item for each switch."""

    def __init__(self, fabric: Fabric) -> None:
        count = len(fabric.switches)
        self.ends = fabric.ends
        self.costs: list[dict[int, float]] = [{}] * count
        """Neighbour -> the cost of getting there."""
        self.links: list[dict[int, int]] = [{}] * count
        """Neighbour -> a cheapest link to it."""
        self.near = [0] * count
        """The neighbours, as a set of bits."""
        self.twins: dict[int, list[int]] = {}
        """For a link in `links` that has live parallel links of its cost: all of them."""
        for switch in range(count):
            self._read(fabric, switch)
        self.uniform = len({cost for costs in self.costs for cost in costs.values()}) <= 1
        """All edges cost the same, so the best tree is the one with the fewest switches."""
        self.size = sum(map(len, self.costs)) // 2
        """The number of edges when nothing is down."""

    def damaged(self, fabric: Fabric) -> Graph:
        """This graph of an intact fabric, less the links that are down in `fabric`."""
        other = copy.copy(self)
        vars(other).pop("components", None)
        other.costs, other.links, other.near = self.costs[:], self.links[:], self.near[:]
        other.twins = dict(self.twins)
        touched = {node for link in fabric.down for node in fabric.ends[link]}
        for switch in filter(fabric.is_switch, touched):
            other._read(fabric, switch)
        if self.uniform:  # A dearer parallel link may have taken a failed one's place.
            dearest = max((max(costs.values(), default=0) for costs in self.costs), default=0)
            other.uniform = all(max(c.values(), default=0) <= dearest for c in other.costs)
        return other

    def _read(self, fabric: Fabric, switch: int) -> None:
        costs: dict[int, float] = {}
        cheapest: dict[int, list[int]] = {}
        for neighbour, link in fabric.adjacent[switch]:
            if neighbour >= len(self.near) or neighbour == switch:
                continue
            cost = fabric.links[link].cost
            if neighbour not in costs or cost < costs[neighbour]:
                costs[neighbour], cheapest[neighbour] = cost, [link]
            elif cost == costs[neighbour]:
                cheapest[neighbour].append(link)
        self.costs[switch] = costs
        self.links[switch] = {neighbour: min(links) for neighbour, links in cheapest.items()}
        self.near[switch] = sum(1 << neighbour for neighbour in costs)
        for links in cheapest.values():
            if len(links) > 1:
                self.twins[min(links)] = sorted(links)
            elif self.twins:
                self.twins.pop(links[0], None)

    def around(self, switches: int) -> int:
        """Every neighbour of a set of switches."""
        near, found = self.near, 0
        while switches:
            highest = switches.bit_length() - 1
            found |= near[highest]
            switches ^= 1 << highest
        return found

    def across(self, switch: int, links: Iterable[int]) -> list[int]:
        """The nodes at the far ends of those of `links` that `switch` has."""
        return [sum(self.ends[link]) - switch for link in links if switch in self.ends[link]]

    @cached_property
    def components(self) -> list[int]:
        """For each switch, the first switch of its connected component."""
        labels = [-1] * len(self.near)
        for first in range(len(labels)):
            frontier = seen = 1 << first if labels[first] < 0 else 0
            while frontier:
                frontier = self.around(frontier) & ~seen
                seen |= frontier
            for switch in bits(seen):
                labels[switch] = first
        return labels

    def spread(self, tree: Tree, load: Load | None) -> Tree:
        """Moves each link of `tree`, in place, to the best of its parallel twins."""
        if self.twins and load:
            for node, link in tree.items():
                if twins := self.twins.get(link):
                    tree[node] = min(twins, key=lambda t: (t not in load.prefer, load.links[t]))
        return tree


@per_fabric
def graph_of(fabric: Fabric) -> Graph:
    return graph_of(fabric.intact).damaged(fabric) if fabric.down else Graph(fabric)


def components(fabric: Fabric) -> list[int]:
    """For each switch, a number that it shares with just the switches that it can reach."""
    return graph_of(fabric).components
