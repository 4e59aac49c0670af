"""A tree that goes round some of its links and switches, at the price of more links.

The other algorithms never lengthen a tree for the load's sake. This one cuts off whatever hangs
below the parts to avoid, and joins each terminal again by its cheapest way, tolls and entries
included. On a Clos that is often a second uplink from the sender's leaf.
"""

from collections.abc import Callable, Collection, Container
from heapq import heappop, heappush
from math import inf

from closcast.fabric.model import Fabric
from closcast.trees.model import Tree, pruned

_TRANSIT = 0.5
"""A leaf in transit carries traffic that is not its own, so of two equal ways it loses."""


def detoured(
    fabric: Fabric,
    tree: Tree,
    root: int,
    terminals: Collection[int],
    avoid: tuple[Container[int], Container[int]],
    toll: Callable[[int], float],
    price: Callable[[int], float],
) -> Tree:
    """`avoid` is some links and some switches. A terminal with no other way keeps the one it has.

    `toll` is that of an arc, and `price` that of passing through a switch.
    """
    links, switches = avoid
    kept: Tree = {}
    for node, link in tree.items():
        parent = fabric.peer(node, link)
        if link not in links and (parent == root or (parent in kept and parent not in switches)):
            kept[node] = link
    kept = pruned(fabric, kept, terminals)
    for terminal in tree:
        if terminal in terminals and terminal not in kept:
            if not (branch := _branch(fabric, kept, root, terminal, avoid, toll, price)):
                return tree
            kept |= branch
    return kept


def _branch(
    fabric: Fabric,
    tree: Tree,
    root: int,
    terminal: int,
    avoid: tuple[Container[int], Container[int]],
    toll: Callable[[int], float],
    price: Callable[[int], float],
) -> Tree:
    """Dijkstra's search, from the terminal back to the tree."""
    heap, count = [(0.0, terminal, -1)], len(fabric.switches)
    forwarding = {root, *(fabric.peer(node, link) for node, link in tree.items())}
    onward: dict[int, int] = {}
    while heap:
        cost, node, link = heappop(heap)
        if node in onward or cost == inf:
            continue
        onward[node] = link
        if node == root or node in tree:
            branch: Tree = {}
            while node != terminal:
                link, node = onward[node], fabric.peer(node, onward[node])
                branch[node] = link
            return branch
        for parent, link in fabric.adjacent[node]:
            if parent < count and not (parent in onward or link in avoid[0] or parent in avoid[1]):
                more = fabric.links[link].cost + toll(fabric.arc(link, parent))
                if parent not in forwarding:
                    more += price(parent) + _TRANSIT * (fabric.tiers[parent] == 1)
                heappush(heap, (cost + more, parent, link))
    return {}
