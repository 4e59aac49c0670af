"""Multicast trees: the cheapest set of live links that joins a root to its terminals."""

from closcast.trees.branch import graft
from closcast.trees.choose import default
from closcast.trees.graph import components
from closcast.trees.model import Load, Tree, TreeAlgorithm, tree_cost

ALGORITHMS: dict[str, TreeAlgorithm] = {"default": default}

__all__ = [
    "ALGORITHMS",
    "Load",
    "Tree",
    "TreeAlgorithm",
    "components",
    "default",
    "graft",
    "tree_cost",
]
