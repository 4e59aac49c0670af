"""A request for a tree, restated as a plain Steiner problem on an undirected graph.

A host with one usable link is replaced by its switch. A host with several stays in the graph, with
a toll on each of its edges that is above the cost of any tree: a good tree pays it only once, so
the host neither forwards nor sends two copies, and the search picks its link like any other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from closcast.fabric.model import Fabric
from closcast.trees.graph import graph_of
from closcast.trees.model import Load, Tree, unreachable

Edge = tuple[int, int]


class Problem:
    def __init__(
        self,
        fabric: Fabric,
        root: int,
        terminals: Collection[int],
        load: Load | None,
        *,
        switches_only: bool = False,
    ) -> None:
        """Raises InputError for a terminal that cannot be reached.

        With `switches_only`, every host is held to its first cheapest link.
        """
        self.fabric, self.load, self.graph = fabric, load, graph_of(fabric)
        self._source = root
        ends = {root, *terminals}
        self.homes = self._reachable_homes(root, sorted(ends)) if len(ends) > 1 else {}
        """For each host, the switches that it could use, each with the best link to it."""
        single = {
            host: next(iter(homes))
            for host, homes in self.homes.items()
            if switches_only or len(homes) == 1
        }
        self.replaced = {host: self.homes[host][switch] for host, switch in single.items()}
        """For each host that its switch stands for, its link."""
        self.root = single.get(root, root)
        self.terminals = {single.get(node, node) for node in ends}
        """The nodes to join, `root` among them."""
        self.costs = self.graph.costs
        """For each node, neighbour -> cost."""
        if len(single) < len(self.homes):
            self._add_hosts([host for host in self.homes if host not in single])

    def link(self, a: int, b: int) -> int:
        """The link that an edge stands for."""
        low, high = sorted((a, b))
        return (self.homes[high] if high in self.homes else self.graph.links[high])[low]

    def tree(self, edges: Iterable[Edge]) -> Tree:
        """The tree that has these edges, and the links of the hosts that were replaced."""
        onward: dict[int, dict[int, int]] = defaultdict(dict)
        for link in [*(self.link(a, b) for a, b in edges), *self.replaced.values()]:
            a, b = self.fabric.ends[link]
            onward[a][b] = onward[b][a] = link
        tree: Tree = {}
        queue = [self._source]
        for node in queue:
            for child, link in sorted(onward[node].items()):
                if child not in tree and child != self._source:
                    tree[child] = link
                    queue.append(child)
        return self.graph.spread(tree, self.load)

    def _reachable_homes(self, root: int, ends: list[int]) -> dict[int, dict[int, int]]:
        fabric, component = self.fabric, self.graph.components
        hosts = (node for node in ends if not fabric.is_switch(node))
        homes = {host: host_links(fabric, host, self.load, sends=host == root) for host in hosts}
        places = {node: {component[s] for s in homes.get(node, [node])} for node in ends}
        # A host sends on one link, so one component must hold every terminal.
        best = max(
            sorted(places[root]), key=lambda c: sum(c in own for own in places.values()), default=-1
        )
        for node in ends:
            if best not in places[node] and node != root:
                raise unreachable(fabric, root, node)
        return {
            host: {switch: link for switch, link in links.items() if component[switch] == best}
            for host, links in homes.items()
        }

    def _add_hosts(self, hosts: list[int]) -> None:
        toll = 1 + 2 * sum(link.cost for link in self.fabric.links)
        self.costs = self.costs + [{} for _ in self.fabric.hosts]
        for host in hosts:
            for switch, link in self.homes[host].items():
                cost = self.costs[host][switch] = toll + self.fabric.links[link].cost
                self.costs[switch] = {**self.costs[switch], host: cost}


def host_links(fabric: Fabric, host: int, load: Load | None, *, sends: bool) -> dict[int, int]:
    """For each switch that a live link joins to `host`, the cheapest and least loaded such link."""

    def burden(way: tuple[int, int]) -> tuple[float, float]:
        switch, link = way
        arc = fabric.arc(link, host if sends else switch)
        return fabric.links[link].cost, load.toll([arc]) if load else 0

    best: dict[int, int] = {}
    for switch, link in sorted(fabric.adjacent[host], key=burden):
        if fabric.is_switch(switch):
            best.setdefault(switch, link)
    return best
