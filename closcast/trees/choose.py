"""The default tree algorithm: the quickest method that suits the fabric and the group."""

from collections.abc import Collection

from closcast.fabric.model import Fabric
from closcast.trees.branch import graft
from closcast.trees.clos import NONE, clos_of
from closcast.trees.direct import direct_tree
from closcast.trees.model import Load, Tree


def default(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None = None
) -> Tree:
    """An optimal tree on a whole Clos, and a near-optimal one on any other graph."""
    if all(terminal == root for terminal in terminals):
        return {}
    if clos := clos_of(fabric):
        pods = {clos.pod[root], *map(clos.pod.__getitem__, terminals)}
        if NONE not in pods and (tree := direct_tree(clos, root, terminals, pods, load)):
            return clos.graph.spread(tree, load)
    tree = {}
    for terminal in sorted(terminals):
        tree |= graft(fabric, tree, root, terminal, load)
    return tree
