"""The default tree algorithm: the quickest method that suits the fabric and the group."""

from collections.abc import Collection

from closcast.fabric.model import Fabric
from closcast.trees.clos import NONE, clos_of
from closcast.trees.direct import direct_tree
from closcast.trees.model import Load, Tree, unreachable
from closcast.trees.problem import Problem
from closcast.trees.repair import repaired_tree
from closcast.trees.search import search


def default(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None = None
) -> Tree:
    """An optimal tree on a whole Clos, and a near-optimal one on any other graph."""
    if all(terminal == root for terminal in terminals):
        return {}
    if tree := _between_leaves(fabric, root, terminals, load):
        return tree
    problem = Problem(fabric, root, terminals, load)
    if len(problem.terminals) == 1:
        return problem.tree([])
    if tree := _between_leaves(fabric, problem.root, problem.terminals, load):
        return problem.tree(fabric.ends[link] for link in tree.values())
    return problem.tree(search(problem))


def _between_leaves(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None
) -> Tree | None:
    """None unless the fabric is a Clos, and the root and terminals are its leaves."""
    clos = clos_of(fabric)
    if not clos:
        return None
    pods = {clos.pod[root], *map(clos.pod.__getitem__, terminals)}
    if NONE in pods:
        return None
    tree = direct_tree(clos, root, terminals, pods, load)
    if not tree and clos.graph.uniform:
        component = clos.graph.components
        for terminal in terminals:
            if component[terminal] != component[root]:
                raise unreachable(fabric, root, terminal)
        tree = repaired_tree(clos, root, terminals, load)
    return tree and clos.graph.spread(tree, load)
