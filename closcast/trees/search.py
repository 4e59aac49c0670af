"""Steiner trees on any graph with costs: grow by shortest paths, then improve locally.

A tree grows by taking the nearest terminal next (Takahashi and Matsuyama). Two moves then improve
it until neither can: cut out a path or a fork and rejoin the pieces by shortest paths, or add a
switch and span again. On a small graph it all starts afresh from a few other terminals; on a large
one a limit on work ends it early. Work is counted in edges, never in seconds, so the answer does
not depend on the machine.

Load enters as a surcharge too small to outweigh any real cost.
"""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise
from math import ceil, inf

from closcast.trees.model import Load, reluctance
from closcast.trees.problem import Edge, Problem

STARTS = 4
RESTART_WORK = 30_000
"""Edges looked at, after which there is no fresh start."""
WORK = 400_000
"""Edges looked at, after which the best tree so far is the answer."""
SURCHARGE = 1e-7
"""What each unit of reluctance adds to an edge, as a share of its cost."""

Costs = Sequence[dict[int, float]]
Sketch = dict[int, set[int]]
"""An undirected tree: each node's neighbours in it."""


def search(problem: Problem) -> list[Edge]:
    costs = _surcharged(problem, problem.load) if problem.load else problem.costs
    run = _TreeSearch(costs, problem.terminals)
    trees = list(_attempts(problem, run))
    load = problem.load
    if load and load.thorough and len(problem.terminals) > 2 and max(load.tables) < 1:
        # With no full table to avoid, the load only breaks ties, and may lead to a worse optimum.
        trees += _attempts(problem, _TreeSearch(problem.costs, problem.terminals))
    best = min(trees, key=run.cost)
    return [(a, b) for a in best for b in best[a] if a < b]


def _attempts(problem: Problem, run: "_TreeSearch") -> Iterator[Sketch]:
    order = [problem.root, *sorted(problem.terminals - {problem.root})]
    for first in range(0, len(order), ceil(len(order) / STARTS)):
        tree = run.span(run.join([{node} for node in order[first:] + order[:first]], inf))
        yield run.improve(tree) if len(order) > 2 else tree
        if len(order) == 2 or run.work > RESTART_WORK:
            break


def _surcharged(problem: Problem, load: Load) -> Costs:
    """The costs, plus a little for full tables, busy links, and links that are not preferred.

    The search has no directions, so each link is taken to carry the tree away from the root.
    """
    costs, hops = [dict(own) for own in problem.costs], _hops(problem)
    for a, links in enumerate(problem.graph.links):
        for b, link in links.items():
            if a < b:
                relays = [node for node in (a, b) if node not in problem.terminals]
                arc = problem.fabric.arc(link, a if hops.get(a, 0) <= hops.get(b, 0) else b)
                costs[a][b] *= 1 + SURCHARGE * reluctance(load, arc, relays)
                costs[b][a] = costs[a][b]
    return costs


def _hops(problem: Problem) -> dict[int, int]:
    """How far from the root each node is that can be reached."""
    hops, queue = {problem.root: 0}, [problem.root]
    for node in queue:
        for other in problem.costs[node].keys() - hops.keys():
            hops[other] = hops[node] + 1
            queue.append(other)
    return hops


class _TreeSearch:
    def __init__(self, costs: Costs, terminals: set[int]) -> None:
        self.costs, self.terminals = costs, terminals
        self.work = 0

    def cost(self, tree: Sketch) -> float:
        return sum(self.costs[a][b] for a in tree for b in tree[a] if a < b)

    def improve(self, tree: Sketch) -> Sketch:
        """Tries every move in turn, and again for as long as one of them helps."""
        cost, before = self.cost(tree), inf
        while cost < before:
            before = cost
            for move, places in (self._recut, self._key_nodes), (self._insert, self._bystanders):
                for node in places(tree):
                    if self.work > WORK:
                        return tree
                    for nodes in move(tree, node):
                        other = self.span(nodes)
                        if self.cost(other) < cost:
                            tree, cost = other, self.cost(other)
                            break
        return tree

    def join(self, pieces: list[set[int]], limit: float) -> set[int]:
        """The pieces and shortest paths that join them; nothing if those cost `limit` or more."""
        joined = set(pieces[0])
        waiting = {node: piece for piece in pieces[1:] for node in piece}
        distance = dict.fromkeys(joined, 0.0)
        heap = [(0.0, node) for node in joined]
        heapify(heap)
        previous: dict[int, int] = {}
        while waiting:
            if not heap or heap[0][0] >= limit:
                return set()
            far, node = heappop(heap)
            if node in waiting:
                limit -= far
                fresh = list(waiting[node])
                while (node := previous[node]) not in joined:
                    fresh.append(node)
                for node in fresh:
                    waiting.pop(node, None)
                    joined.add(node)
                    distance[node] = 0
                    heappush(heap, (0, node))
            elif far == distance[node]:
                self.work += len(self.costs[node])
                for other, cost in self.costs[node].items():
                    if (further := far + cost) < distance.get(other, limit):
                        distance[other], previous[other] = further, node
                        heappush(heap, (further, other))
        return joined

    def span(self, nodes: set[int]) -> Sketch:
        """The cheapest spanning tree of connected `nodes`, less the twigs that serve nobody."""
        first = min(nodes)
        tree: Sketch = {}
        heap = [(0.0, first, first)]
        while len(tree) < len(nodes):
            _, node, parent = heappop(heap)
            if node in tree:
                continue
            tree[node] = set()
            if node != first:
                tree[node].add(parent)
                tree[parent].add(node)
            self.work += len(self.costs[node])
            for other, cost in self.costs[node].items():
                if other in nodes and other not in tree:
                    heappush(heap, (cost, other, node))
        twigs = list(nodes - self.terminals)
        for node in twigs:
            if len(tree.get(node, ())) == 1 and node not in self.terminals:
                [parent] = tree.pop(node)
                tree[parent].remove(node)
                twigs.append(parent)
        return tree

    def _is_key(self, tree: Sketch, node: int) -> bool:
        return node in self.terminals or len(tree[node]) > 2

    def _key_nodes(self, tree: Sketch) -> list[int]:
        return sorted(node for node in tree if self._is_key(tree, node))

    def _recut(self, tree: Sketch, node: int) -> Iterator[set[int]]:
        """Cheaper ways to join what is left without a path from `node`, or without them all."""
        if node not in tree or not self._is_key(tree, node):
            return
        paths = [self._path_to_key(tree, node, step) for step in sorted(tree[node])]
        cuts = [[path] for path in paths if node < path[-1]]
        if node not in self.terminals:
            cuts.append(paths)
        for cut in cuts:
            edges = [edge for path in cut for edge in pairwise(path)]
            pieces = [_piece(tree, path[-1], path[-2]) for path in cut]
            if len(cut) == 1:
                pieces.append(_piece(tree, node, cut[0][1]))
            self.work += len(tree)
            saved = sum(self.costs[a][b] for a, b in edges)
            if nodes := self.join(sorted(pieces, key=len), saved):
                yield nodes

    def _path_to_key(self, tree: Sketch, *start: int) -> list[int]:
        path = list(start)
        while not self._is_key(tree, path[-1]):
            path += tree[path[-1]] - {path[-2]}
        return path

    def _bystanders(self, tree: Sketch) -> list[int]:
        return sorted({other for node in tree for other in self.costs[node]} - tree.keys())

    def _insert(self, tree: Sketch, node: int) -> Iterable[set[int]]:
        """The tree with one more switch, if that could be a fork. `_recut` finds mere paths."""
        touches = len(self.costs[node].keys() & tree.keys())
        return [{node, *tree}] if touches > 2 and node not in tree else []


def _piece(tree: Sketch, start: int, away_from: int) -> set[int]:
    """The nodes on the side of `start`, were its edge to `away_from` cut."""
    seen, queue = {start, away_from}, [start]
    for node in queue:
        for other in tree[node]:
            if other not in seen:
                seen.add(other)
                queue.append(other)
    return set(queue)
