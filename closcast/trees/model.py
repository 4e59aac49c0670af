"""What a tree is, and what a tree algorithm is given."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Iterable, MutableSequence, Sequence
from dataclasses import dataclass

from closcast.errors import InputError
from closcast.fabric.model import Fabric

Tree = dict[int, int]
"""For each node but the root, the link towards the root. Parents come before their children."""


@dataclass(slots=True)
class Load:
    """How busy the fabric is. It decides between trees of equal cost, and never adds cost."""

    tables: list[float]
    """For each switch, from 0 (empty) to 1 (full)."""
    links: MutableSequence[float]
    """For each link, its traffic, in any one unit."""
    prefer: Sequence[int] = ()
    """Links that climb from the root. They are taken unless they lead to a full table."""

    @classmethod
    def empty(cls, fabric: Fabric) -> Load:
        return cls([0.0] * len(fabric.switches), array("d", [0]) * len(fabric.links))


TreeAlgorithm = Callable[[Fabric, int, Collection[int], Load | None], Tree]
"""(fabric, root, terminals, load) -> a tree of live links, in which no host forwards."""


def tree_cost(fabric: Fabric, tree: Tree) -> float:
    """The sum of the costs of the tree's links."""
    return sum(fabric.links[link].cost for link in tree.values())


def reluctance(load: Load, link: int, relays: Iterable[int]) -> float:
    """The load's objection to a link and the switches that it adds, as one number for searches.

    A full table outweighs a preferred link, which outweighs other tables, and those the traffic.
    """
    tables = sum(100 if (own := load.tables[relay]) >= 1 else own**4 + own for relay in relays)
    traffic = load.links[link] / (1 + load.links[link])
    return tables - 10 * (link in load.prefer) + traffic / 1000


def unreachable(fabric: Fabric, root: int, terminal: int) -> InputError:
    return InputError(
        f"{fabric.names[terminal]} cannot be reached from {fabric.names[root]}: "
        "no path of live links through switches joins them"
    )
