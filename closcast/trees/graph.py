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


def mask_of(members: Iterable[int]) -> int:
    """The set of these distinct members."""
    return sum([1 << member for member in members])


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
        pairs = zip(fabric.links, fabric.ends, strict=True)
        self.uniform = len({link.cost for link, ends in pairs if max(ends) < count}) <= 1
        """All links between switches cost the same: the best tree has the fewest switches."""

    def damaged(self, fabric: Fabric) -> Graph:
        """This graph of an intact fabric, less the links that are down in `fabric`."""
        other = copy.copy(self)
        vars(other).pop("components", None)
        other.costs, other.links, other.near = self.costs[:], self.links[:], self.near[:]
        other.twins = dict(self.twins)
        touched = {node for link in fabric.down for node in fabric.ends[link]}
        for switch in filter(fabric.is_switch, touched):
            other._read(fabric, switch)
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
        self.near[switch] = mask_of(costs)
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

    def reach(self, start: int, within: int = -1) -> int:
        """The set `start`, and all that paths through the set `within` join to it."""
        frontier = seen = start
        while frontier:
            frontier = self.around(frontier) & within & ~seen
            seen |= frontier
        return seen

    def layers(self, here: int, there: int) -> list[int]:
        """The switches on the paths of fewest hops between two sets, hop by hop; [] if none.

        The search runs from both ends, and always moves the smaller frontier.
        """
        out, back = [here], [there]
        seen_out, seen_back = here, there
        while not out[-1] & back[-1]:
            if not (out[-1] and back[-1]):
                return []
            if out[-1].bit_count() <= back[-1].bit_count():
                out.append(self.around(out[-1]) & ~seen_out)
                seen_out |= out[-1]
            else:
                back.append(self.around(back[-1]) & ~seen_back)
                seen_back |= back[-1]
        layers = [out.pop() & back.pop()]
        for layer in reversed(out):
            layers.insert(0, self._touching(layer, layers[0]))
        for layer in reversed(back):
            layers.append(self._touching(layer, layers[-1]))
        return layers

    def _touching(self, switches: int, others: int) -> int:
        if others.bit_count() < switches.bit_count():
            return self.around(others) & switches
        return mask_of([switch for switch in bits(switches) if self.near[switch] & others])

    def across(self, switch: int, links: Iterable[int]) -> list[int]:
        """The switches at the far ends of those of `links` that `switch` has."""
        pairs = [self.ends[link] for link in links]
        return [a + b - switch for a, b in pairs if switch in (a, b) and max(a, b) < len(self.near)]

    @cached_property
    def components(self) -> list[int]:
        """For each switch, the first switch of its connected component."""
        labels = [-1] * len(self.near)
        for first in range(len(labels)):
            if labels[first] < 0:
                for switch in bits(self.reach(1 << first)):
                    labels[switch] = first
        return labels

    def spread(self, tree: Tree, load: Load | None) -> Tree:
        """Moves each link of `tree`, in place, to the best of its parallel twins."""
        if self.twins and load:
            for node, link in tree.items():
                if twins := self.twins.get(link):
                    arcs = [2 * twin + (self.ends[twin][0] == node) for twin in twins]
                    best = min(arcs, key=lambda a: (a >> 1 not in load.prefer, load.toll([a])))
                    tree[node] = best >> 1
        return tree


@per_fabric
def graph_of(fabric: Fabric) -> Graph:
    return graph_of(fabric.intact).damaged(fabric) if fabric.down else Graph(fabric)


def components(fabric: Fabric) -> list[int]:
    """For each switch, a number that it shares with just the switches that it can reach."""
    return graph_of(fabric).components
