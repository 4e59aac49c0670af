"""What a tree is, and what a tree algorithm is given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from closcast.errors import InputError
from closcast.fabric.model import Fabric

Tree = dict[int, int]
"""For each node but the root, the link towards the root. Parents come before their children."""


STEEPNESS = 8
"""A link's burden grows as this power of its traffic, so the fullest links outweigh the rest."""


def _free(switch: int) -> float:
    return 0


@dataclass(slots=True)
class Load:
    """How busy the fabric is, and what that costs the group that a tree is for."""

    tables: Sequence[float]
    """For each switch, from 0 (empty) to 1 (full)."""
    arcs: Sequence[float]
    """For each direction of each link, its traffic times its `slowness`."""
    slowness: Sequence[float]
    """For each direction, the usual link's rate over its own."""
    weight: float = 1
    """The group's own traffic."""
    peak: float = 1
    """The fullest of `arcs`."""
    price: Callable[[int], float] = _free
    """What an entry on a switch costs, in link crossings."""
    prefer: Sequence[int] = ()
    """Links that climb from the root. They are taken wherever that lengthens no tree."""
    thorough: bool = False
    """Compare every choice, and not only a few."""
    surcharge: Callable[[int], float] | None = None
    """What an arc costs beyond its toll: one that is reserved, too full, or a rival's."""

    @classmethod
    def empty(cls, fabric: Fabric) -> Load:
        arcs = 2 * len(fabric.links)
        return cls([0.0] * len(fabric.switches), [0.0] * arcs, [1.0] * arcs)

    def toll(self, arcs: Iterable[int], share: float = 1) -> float:
        """What it costs, in crossings, to put a share of the group's traffic on these arcs.

        A small group pays STEEPNESS on the fullest arc, and half of that at nine tenths of it.
        """
        fill, slowness, scale = self.arcs, self.slowness, 1 / self.peak
        step = max(self.weight * scale, 1e-9)
        more, toll = step * share, 0.0
        if self.surcharge:
            arcs = list(arcs)
            toll = step * sum(map(self.surcharge, arcs))
        for arc in arcs:
            before = fill[arc] * scale
            toll += (before + more * slowness[arc]) ** STEEPNESS - before**STEEPNESS
        return toll / step


TreeAlgorithm = Callable[[Fabric, int, Collection[int], Load | None], Tree]
"""(fabric, root, terminals, load) -> a tree of live links, in which no host forwards."""


def tree_cost(fabric: Fabric, tree: Tree) -> float:
    """The sum of the costs of the tree's links."""
    return sum(fabric.links[link].cost for link in tree.values())


def rerooted(fabric: Fabric, tree: Tree, root: int) -> Tree:
    """The same links, hanging from another of the tree's nodes."""
    turned, rest, node = {}, dict(tree), root
    while node in rest:
        link = rest.pop(node)
        node = fabric.peer(node, link)
        turned[node] = link
    return turned | rest


def pruned(fabric: Fabric, tree: Tree, terminals: Iterable[int]) -> Tree:
    """The tree without its branches that hold no terminal."""
    needed, ends = set(terminals), fabric.ends
    for node, link in reversed(tree.items()):
        if node in needed:
            needed.update(ends[link])
    return {node: link for node, link in tree.items() if node in needed}


def reluctance(load: Load, arc: int, relays: Collection[int]) -> float:
    """The load's objection to an arc and the switches that it adds, as one number for searches.

    A preferred link outweighs a full table, which outweighs dear entries and busy links.
    """
    fills = [load.tables[relay] for relay in relays]
    toll = load.toll([arc]) + sum(map(load.price, relays))
    tables = sum(100 if fill >= 1 else fill / 1000 for fill in fills)
    return tables + toll / (1 + toll) - 300 * (arc >> 1 in load.prefer)


def unreachable(fabric: Fabric, root: int, terminal: int) -> InputError:
    return InputError(
        f"{fabric.names[terminal]} cannot be reached from {fabric.names[root]}: "
        "no path of live links through switches joins them"
    )
