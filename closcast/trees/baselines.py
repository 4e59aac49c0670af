"""The algorithms to compare with: PEEL's layer peeling, and networkx's Steiner approximation.

Neither looks at the load, and both hold each host to its cheapest link.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from closcast.fabric.model import Fabric
from closcast.trees.graph import bits, graph_of, mask_of, per_fabric
from closcast.trees.model import Load, Tree
from closcast.trees.problem import Edge, Problem

if TYPE_CHECKING:
    import networkx as nx


def peel(fabric: Fabric, root: int, terminals: Collection[int], load: Load | None = None) -> Tree:
    """Layer peeling (Abdous et al., HotNets 2025). It counts hops, whatever the links cost.

    Switches lie in layers by their hops from the root. From the outermost layer inward, it takes
    the switch that is adjacent to the most nodes that still need a parent, until none does.
    """
    problem = Problem(fabric, root, terminals, None, switches_only=True)
    graph, wanted = problem.graph, mask_of(problem.terminals)
    seen = 1 << problem.root
    layers = [seen]
    while wanted & ~seen:
        layers.append(graph.around(layers[-1]) & ~seen)
        seen |= layers[-1]

    edges: list[Edge] = []
    while len(layers) > 1:
        orphans = layers.pop() & wanted
        while orphans:
            choices = graph.around(orphans) & layers[-1]
            parent = max(
                bits(choices & wanted or choices),  # A switch on the tree already is free.
                key=lambda switch: (graph.near[switch] & orphans).bit_count(),
            )
            edges += [(parent, child) for child in bits(graph.near[parent] & orphans)]
            orphans &= ~graph.near[parent]
            wanted |= 1 << parent
    return problem.tree(edges)


def networkx(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None = None
) -> Tree:
    """networkx's `steiner_tree`, by Mehlhorn's method: at most twice the optimal cost."""
    from networkx.algorithms.approximation import steiner_tree

    problem = Problem(fabric, root, terminals, None, switches_only=True)
    if len(problem.terminals) == 1:
        return problem.tree([])
    graph = networkx_graphs(fabric)[problem.graph.components[problem.root]]
    return problem.tree(steiner_tree(graph, sorted(problem.terminals), method="mehlhorn").edges)


@per_fabric
def networkx_graphs(fabric: Fabric) -> dict[int, nx.Graph[int]]:
    """A graph for each component, since `steiner_tree` wants a connected one."""
    import networkx as nx

    graph = graph_of(fabric)
    parts: dict[int, nx.Graph[int]] = {label: nx.Graph() for label in set(graph.components)}
    for a, (label, costs) in enumerate(zip(graph.components, graph.costs, strict=True)):
        parts[label].add_weighted_edges_from((a, b, cost) for b, cost in costs.items() if a < b)
    return parts
