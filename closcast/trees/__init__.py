"""Multicast trees: the cheapest set of live links that joins a root to its terminals."""

from closcast.fabric.plugins import name_of, resolve
from closcast.trees.baselines import networkx, peel
from closcast.trees.branch import graft
from closcast.trees.choose import default
from closcast.trees.detour import detoured
from closcast.trees.graph import components
from closcast.trees.integer import optimal
from closcast.trees.model import Load, Tree, TreeAlgorithm, pruned, rerooted, tree_cost
from closcast.trees.plugin import checked

ALGORITHMS: dict[str, TreeAlgorithm] = {
    "default": default,
    "peel": peel,
    "optimal": optimal,
    "networkx": networkx,
}


def find_algorithm(name: str | TreeAlgorithm, *, prune: bool = False) -> TreeAlgorithm:
    """One of `ALGORITHMS`, or a user's function or `file.py:name`, whose trees are then checked.

    With `prune`, those lose any branch that leads to no terminal.
    """
    if not isinstance(name, str):
        return checked(name_of(name), name, prune=prune)
    algorithm = resolve(name, ALGORITHMS, "tree algorithm")
    return algorithm if name in ALGORITHMS else checked(name, algorithm, prune=prune)


__all__ = [
    "ALGORITHMS",
    "Load",
    "Tree",
    "TreeAlgorithm",
    "components",
    "default",
    "detoured",
    "find_algorithm",
    "graft",
    "pruned",
    "rerooted",
    "tree_cost",
]
