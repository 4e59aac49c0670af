"""Near-optimal trees on a damaged Clos: the best of several drafts, each trimmed of idle relays.

With equal link costs the best tree is the one with the fewest relays, so a tree stays a set of
bits until the very end. Each draft grows from another terminal, since the best tree may join its
planes in a pod far from the root. Drafting ends at a lower bound, or after a fixed amount of work.
Among equal trees the best has the fewest leaves in transit, because those need rules of their own,
and then the emptiest tables.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from closcast.trees.clos import Clos
from closcast.trees.draft import Drafter
from closcast.trees.graph import Graph, bits
from closcast.trees.model import Load, Tree

WORK = 600
"""Drafts times terminals."""
MOST_DRAFTS = 24


class _Rank(NamedTuple):
    """Lowest is best."""

    relays: int
    leaves_in_transit: int
    fullest_table: float


def repaired_tree(clos: Clos, root: int, leaves: Collection[int], load: Load | None) -> Tree:
    """The tree from `root` to `leaves`, all of which it can reach, but not directly."""
    graph, drafter = clos.graph, Drafter(clos, root, leaves)
    terminals, good_enough = drafter.terminals, _Rank(drafter.fewest_relays(), 0, 1)
    others = list(bits(terminals))
    ranks: dict[int, _Rank] = {}
    for attempt in range(min(MOST_DRAFTS, 1 + WORK // len(others))):
        start = drafter.random.choice(others) if attempt % 3 else root
        relays = _trimmed(graph, terminals, drafter.draft(start, None if attempt % 2 else load))
        transit = sum(terminals >> s & 1 for s, _ in _feeds(graph, root, terminals, relays)) - 1
        fullest = max(load.tables[relay] for relay in bits(relays)) if load else 0
        ranks[relays] = _Rank(relays.bit_count(), transit, fullest)
        if ranks[relays] < good_enough:
            break
    return _oriented(graph, root, terminals, min(ranks, key=ranks.__getitem__))


def _trimmed(graph: Graph, terminals: int, relays: int) -> int:
    """`relays` less those that the tree can do without."""
    once = twice = 0
    for relay in bits(relays):
        twice |= once & graph.near[relay]
        once |= graph.near[relay]
    junctions, served_by_one = terminals & twice, terminals & ~twice
    for relay in bits(relays):
        if not graph.near[relay] & served_by_one:
            rest = relays ^ 1 << relay | junctions
            if graph.reach(rest & -rest, rest) == rest:
                relays ^= 1 << relay
    return relays


def _feeds(graph: Graph, root: int, terminals: int, relays: int) -> Iterator[tuple[int, int]]:
    """Each switch that forwards, with the relays that it feeds. A leaf is the last resort."""
    near = graph.near
    queue, reached = [root], 0
    for parent in queue:
        children = near[parent] & relays
        yield parent, children
        relays ^= children
        reached |= near[parent]
        queue += bits(children)
        if relays and parent == queue[-1]:
            spare = reached & terminals & graph.around(relays)
            queue.append(max(bits(spare), key=lambda leaf: (near[leaf] & relays).bit_count()))


def _oriented(graph: Graph, root: int, terminals: int, relays: int) -> Tree:
    tree, unfed = Tree(), terminals ^ 1 << root
    for parent, children in _feeds(graph, root, terminals, relays):
        for child in bits(children | graph.near[parent] & unfed):
            tree[child] = graph.links[parent][child]
        unfed &= ~graph.near[parent]
    return tree
