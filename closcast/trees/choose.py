"""The default tree algorithm: the quickest method that suits the fabric and the group."""

from collections.abc import Collection

from closcast.errors import InputError
from closcast.fabric.model import Fabric
from closcast.trees.branch import graft
from closcast.trees.clos import LEAF, NONE, clos_of
from closcast.trees.direct import descent, direct_tree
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
    if tree := _from_above(fabric, root, terminals, load):
        return tree
    if tree := _between_hosts(fabric, root, terminals, load):
        return tree
    problem = Problem(fabric, root, terminals, load)
    if len(problem.terminals) == 1:
        return problem.tree([])
    if tree := _between_leaves(fabric, problem.root, problem.terminals, load):
        return problem.tree(fabric.ends[link] for link in tree.values())
    return problem.tree(search(problem))


def _from_above(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None
) -> Tree | None:
    """From a Clos's spine or core straight down, with a graft for each leaf that is cut off so."""
    clos = clos_of(fabric)
    if not clos or fabric.tiers[root] <= LEAF or NONE in map(clos.pod.__getitem__, terminals):
        return None
    tree = clos.graph.spread(descent(clos, root, terminals), load)
    for leaf in [leaf for leaf in terminals if leaf not in tree]:
        tree |= graft(fabric, tree, root, leaf, load)
    return tree


def _between_hosts(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None
) -> Tree | None:
    """A short cut for hosts that each have one link, to leaves that can reach one another."""
    hosts = sorted({*terminals} - {root})
    links = [fabric.adjacent[host] for host in (root, *hosts)]
    if fabric.is_switch(min(root, hosts[0])) or {*map(len, links)} != {1}:
        return None
    (first, first_link), *homes = [own[0] for own in links]
    leaves = {leaf for leaf, _ in homes} - {first}
    try:
        between = _between_leaves(fabric, first, leaves, load) if leaves else None
    except InputError:
        return None  # The long way names the host, and not just its leaf.
    if not between:
        return None
    return {first: first_link} | between | {h: own[1] for h, own in zip(hosts, homes, strict=True)}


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
