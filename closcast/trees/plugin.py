"""A user's own tree algorithm, with a check of each tree before anything is built on it."""

from collections.abc import Collection

from closcast.errors import ClosCastError, InputError
from closcast.fabric.model import Fabric
from closcast.fabric.plugins import user_error
from closcast.trees.model import Load, Tree, TreeAlgorithm


def checked(name: str, algorithm: TreeAlgorithm) -> TreeAlgorithm:
    """`algorithm`, named `file.py:name`, with its crashes and wrong trees turned into messages."""

    def run(fabric: Fabric, root: int, terminals: Collection[int], load: Load | None) -> Tree:
        try:
            tree = algorithm(fabric, root, terminals, load)
        except ClosCastError:
            raise
        except Exception as error:
            raise user_error(name.rpartition(":")[0], error) from error
        if fault := _fault(fabric, root, terminals, tree):
            raise InputError(f"{name} gave no valid tree from {fabric.names[root]}: {fault}")
        return tree

    return run


def _fault(fabric: Fabric, root: int, terminals: Collection[int], tree: object) -> str | None:
    if not isinstance(tree, dict):
        return f"expected a dict of node -> link, got {type(tree).__name__}"
    names, reached = fabric.names, {root}
    for node, link in tree.items():
        if node not in range(len(names)) or link not in range(len(fabric.links)):
            return f"{node!r}: {link!r} is not a node number with a link number"
        if node == root:
            return "the root must not be in it"
        if node not in fabric.ends[link] or link in fabric.down:
            return f"{fabric.link_name(link)} is no live link of {names[node]}"
        parent = fabric.peer(node, link)
        if parent not in reached:
            return f"{names[node]} comes before its parent, {names[parent]}"
        if not fabric.is_switch(parent) and (parent != root or len(reached) > 1):
            return f"{names[parent]} is a host: it sends one copy, and never forwards"
        reached.add(node)
    missing = [names[terminal] for terminal in terminals if terminal not in reached]
    return f"it does not reach {missing[0]}" if missing else None
