"""The cheapest branch from a tree to one more terminal."""

from collections.abc import Collection
from heapq import heappop, heappush

from closcast.fabric.model import Fabric
from closcast.trees.model import Load, Tree, unreachable


def graft(
    fabric: Fabric, tree: Collection[int], root: int, terminal: int, load: Load | None = None
) -> Tree:
    """The items to add to `tree` so that it reaches `terminal`, parents first."""
    heap: list[tuple[float, float, int, int]] = [(0, 0, terminal, -1)]
    back: dict[int, int] = {}
    while heap:
        cost, busy, node, link = heappop(heap)
        if node in back:
            continue
        back[node] = link
        if node in tree or node == root:
            branch = {}
            while node != terminal:
                link = back[node]
                node = fabric.peer(node, link)
                branch[node] = link
            return branch
        for other, link in fabric.adjacent[node]:
            if other not in back and (fabric.is_switch(other) or (other == root and not tree)):
                full = load.tables[other] if load and fabric.is_switch(other) else 0
                heappush(heap, (cost + fabric.links[link].cost, busy + full, other, link))
    raise unreachable(fabric, root, terminal)
