"""A user's own tree algorithm, with a check of each tree before anything is built on it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy

from closcast.errors import InputError
from closcast.fabric.model import Fabric
from closcast.fabric.plugins import user_error
from closcast.trees.model import Load, Tree, TreeAlgorithm, pruned


class OwnCodeError(InputError):
    """A user's tree algorithm or encoding has crashed, or has returned nonsense."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Whatever goes wrong in this block is the fault of the function `file.py:name`."""
    try:
        yield
    except OwnCodeError:
        raise
    except SystemExit as error:
        raise OwnCodeError(f"{name} failed: it tried to exit") from error
    except Exception as error:
        file, _, function = name.rpartition(":")
        if not file.endswith(".py"):
            raise OwnCodeError(f"{name} failed: {type(error).__name__}: {error}") from error
        raise OwnCodeError(f"{function} failed at {user_error(file, error)}") from error


def checked(name: str, algorithm: TreeAlgorithm, *, prune: bool = False) -> TreeAlgorithm:
    """`algorithm`, with its crashes and wrong trees turned into an OwnCodeError."""

    def run(fabric: Fabric, root: int, terminals: Collection[int], load: Load | None) -> Tree:
        with blaming(name):
            tree = algorithm(fabric, root, copy(terminals), load)
            if fault := _fault(fabric, root, terminals, tree):
                raise OwnCodeError(f"{name} gave no valid tree from {fabric.names[root]}: {fault}")
        # NumPy's integers pass for numbers here, but could not be saved.
        tree = {int(node): int(link) for node, link in tree.items()}
        return pruned(fabric, tree, terminals) if prune else tree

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
