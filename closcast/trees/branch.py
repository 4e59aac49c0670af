"""The cheapest branch from a tree to one more terminal: how a join leaves the rest untouched."""

from collections.abc import Collection
from heapq import heappop, heappush
from math import inf

from closcast.fabric.model import Fabric
from closcast.trees.clos import clos_of
from closcast.trees.graph import Graph, bits, graph_of, mask_of
from closcast.trees.model import Load, Tree, reluctance, unreachable

WEIGHED = 8
"""Of the switches with the emptiest tables, how many have their links' loads compared."""


def graft(
    fabric: Fabric, tree: Collection[int], root: int, terminal: int, load: Load | None = None
) -> Tree:
    """The items to add to `tree` so that it reaches `terminal`, parents first."""
    if terminal == root or terminal in tree:
        return {}
    graph, switches = graph_of(fabric), len(fabric.switches)
    on_tree = mask_of([node for node in {root, *tree} if node < switches])
    if graph.uniform and on_tree and terminal < switches:
        clos = clos_of(fabric)
        transit = clos.leaves & ~(1 << root) if clos else 0
        branch = _by_hops(graph, graph.layers(on_tree, 1 << terminal), transit, load)
    else:
        branch = _by_cost(fabric, {root, *tree}, terminal, load)
    if not branch:
        raise unreachable(fabric, root, terminal)
    return graph.spread(branch, load)


def _by_hops(graph: Graph, layers: list[int], transit: int, load: Load | None) -> Tree:
    """A path through `layers`: by no leaf in `transit` and no full table, if there is one."""
    if not layers:
        return {}
    direct = [layer & ~transit for layer in layers[:-1]] + layers[-1:]
    attempts = (direct, 1.0), (direct, inf), (layers, 1.0), (layers, inf)
    return next(filter(None, (_descend(graph, own[:], full, load) for own, full in attempts)))


def _descend(graph: Graph, layers: list[int], full: float, load: Load | None) -> Tree:
    """Depth first, best switch first, past no table at `full`. Dead ends leave `layers`."""
    preferred = {node for link in load.prefer for node in graph.ends[link]} if load else set()
    path, branch = [layers[0]], Tree()
    while 0 < len(path) < len(layers):
        hop = len(path)
        choices = list(bits(graph.around(path[-1]) & layers[hop]))
        if load and hop < len(layers) - 1:
            roomy = [switch for switch in choices if load.tables[switch] < full]
            choices = [switch for switch in choices if switch in preferred] or roomy
        if not choices:
            layers[hop - 1] ^= path.pop()
            if branch:
                branch.popitem()
            continue
        turn = layers[-1].bit_length() % len(choices)
        choices = choices[turn:] + choices[:turn]
        switch = _lightest(graph, choices, path[-1], layers[-1], load)
        parent = _lightest(graph, list(bits(graph.near[switch] & path[-1])), 0, 1 << switch, load)
        branch[switch] = graph.links[switch][parent]
        path.append(1 << switch)
    return branch


def _lightest(graph: Graph, switches: list[int], before: int, after: int, load: Load | None) -> int:
    """The switch whose entry, with its links from one set and to another, costs least."""
    if load is None or len(switches) == 1:
        return switches[0]

    def burden(switch: int) -> float:
        links, near, ends = graph.links[switch], graph.near[switch], graph.ends
        ways = [(other, links[other]) for other in bits(near & before)][:1]
        ways += [(switch, links[other]) for other in bits(near & after)]
        arcs = (2 * link + (ends[link][0] != sender) for sender, link in ways)
        return load.price(switch) + load.toll(arcs)

    return min(sorted(switches, key=load.tables.__getitem__)[:WEIGHED], key=burden)


def _by_cost(fabric: Fabric, on_tree: set[int], terminal: int, load: Load | None) -> Tree:
    """Dijkstra's search from the terminal. The load decides between paths of equal cost."""
    heap: list[tuple[float, float, int, int]] = [(0, 0, terminal, -1)]
    back: dict[int, int] = {}
    while heap:
        cost, crowding, node, link = heappop(heap)
        if node in back:
            continue
        back[node] = link
        if node in on_tree:
            branch = {}
            while node != terminal:
                link, node = back[node], fabric.peer(node, back[node])
                branch[node] = link
            return branch
        for other, link in fabric.adjacent[node]:
            # A host at the root sends on one link, so only an empty tree may start there.
            if other not in back and (fabric.is_switch(other) or on_tree == {other}):
                relays = [] if other in on_tree else [other]
                more = reluctance(load, fabric.arc(link, other), relays) if load else 0
                heappush(heap, (cost + fabric.links[link].cost, crowding + more, other, link))
    return {}
