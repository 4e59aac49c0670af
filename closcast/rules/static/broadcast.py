"""The shared tree: one tree to every host, for 224.0.0.0/24 and for groups that fit nowhere else.

Where switches have no static way up, one ordinary entry each carries such groups. Where they have,
a group without entries climbs to a dead end, which labels it FLOOD and puts it on the tree. The
label's *colour* lets a new tree go in beside the old one, so that a drain loses nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Demand, Route, pruned
from closcast.rules.model.table import IN_PORT, Action, Masked, Output, Rule
from closcast.rules.route.entries import route_on
from closcast.rules.static.fixed import labelled
from closcast.rules.static.layout import ANY_MULTICAST, MULTICAST, Layout
from closcast.trees import Tree, default

LINK_LOCAL = Masked(0xE0000000, 0xFFFFFF00)


class SharedTree:
    """Spans every switch, and keeps as many of the `known` links as are alive."""

    def __init__(self, layout: Layout, known: Iterable[int] = (), colour: int = 0) -> None:
        self.layout, self.colour = layout, colour
        fabric = layout.fabric
        leaves: dict[int, list[int]] = {}
        for leaf in layout.everyone:
            leaves.setdefault(layout.component[leaf], []).append(leaf)
        self.roots = [some[0] for some in leaves.values()]
        best = (
            link for some in leaves.values() for link in default(fabric, some[0], some).values()
        )
        lowest_first = sorted(range(len(fabric.switches)), key=fabric.tiers.__getitem__)
        tiers = fabric.tiers
        rest = (
            link
            for s in lowest_first
            for peer, link in fabric.adjacent[s]
            if tiers[peer] >= tiers[s]
        )
        self.tree = _spanning(layout, chain(known, best, rest), self.roots)
        self.carrying = pruned(fabric, self.tree, layout.everyone)
        """The part that leads to hosts."""
        self._onward: dict[int, list[int]] = {root: [] for root in self.roots}
        for node, link in self.tree.items():
            self._onward[node] = [link]
            if node in self.carrying:
                self._onward[fabric.peer(node, link)].append(link)

    def demand(self, *, everything: bool) -> Demand:
        """What the tree's ordinary entries match: link-local groups, or all."""
        everyone = self.layout.everyone
        if everything:
            return Demand(everyone, everyone, MULTICAST, band=priority.SHARED)
        return Demand(everyone, everyone, LINK_LOCAL, band=priority.LINK_LOCAL, covered=True)

    def route(self, *, everything: bool) -> Route:
        demand = self.demand(everything=everything)
        route = route_on(self.layout, demand, self.carrying, self.roots, self._onward)
        route.covered = demand.covered
        return route

    def __contains__(self, switch: int) -> bool:
        return switch in self._onward

    def flood_rules(self, switch: int) -> Iterator[Rule]:
        """Carry FLOOD to every host but its sender."""
        if switch not in self:
            return
        layout = self.layout
        onward, hosts = self._outputs(switch)
        match = labelled(self._label, labels.WHOLE)
        rank, wipe = layout.priority + priority.LABEL, labels.write(labels.PLAIN)
        yield Rule(layout.table, rank, match, (*onward, wipe, *hosts) if hosts else onward)
        for place, link in enumerate(layout.hosts_of(switch, layout.everyone.get(switch, 0))):
            own = match._replace(ipv4_src=layout.sources[layout.fabric.peer(switch, link)])
            others = hosts[:place] + hosts[place + 1 :]
            yield Rule(layout.table, rank + 1, own, (*onward, wipe, *others) if others else onward)

    def dead_ends(self, switch: int, *, flooding: bool) -> Iterator[Rule]:
        """Put on the tree what can climb no further. While no group needs that, they drop."""
        layout, fabric = self.layout, self.layout.fabric
        uplinks = [link for _, link in layout.uplinks[switch]]
        if switch not in self or (uplinks and fabric.down.isdisjoint(uplinks)):
            return
        onward, hosts = self._outputs(switch)
        actions: tuple[Action, ...] = (*hosts, labels.write(self._label), *onward)
        rank = layout.priority + priority.SHARED
        for link in self._onward[switch]:
            if fabric.tiers[fabric.peer(switch, link)] < fabric.tiers[switch]:
                match = ANY_MULTICAST._replace(in_port=fabric.port(switch, link))
                back = (*actions, Output(IN_PORT)) if flooding else ()
                yield Rule(layout.table, rank + priority.BY_PORT, match, back)
        yield Rule(layout.table, rank, ANY_MULTICAST, actions if flooding else ())

    @property
    def _label(self) -> int:
        return self.layout.space | labels.FLOOD | self.colour

    def _outputs(self, switch: int) -> tuple[tuple[Output, ...], tuple[Output, ...]]:
        outputs = self.layout.outputs[switch]
        hosts = self.layout.hosts_of(switch, self.layout.everyone.get(switch, 0))
        onward = sorted(self._onward[switch])
        return tuple(outputs[link] for link in onward), tuple(outputs[link] for link in hosts)


def _spanning(layout: Layout, candidates: Iterable[int], roots: list[int]) -> Tree:
    """Kruskal's tree over the live links between switches, taken in this order."""
    fabric = layout.fabric
    leader = list(range(len(fabric.switches)))
    chosen: set[int] = set()

    def find(node: int) -> int:
        while leader[node] != node:
            leader[node] = node = leader[leader[node]]
        return node

    for link in candidates:
        a, b = fabric.ends[link]
        if link not in fabric.down and fabric.is_switch(max(a, b)) and find(a) != find(b):
            leader[find(a)] = find(b)
            chosen.add(link)
            if len(chosen) == len(leader) - 1:
                break
    tree: Tree = {}
    queue = list(roots)
    for node in queue:
        for peer, link in fabric.adjacent[node]:
            if link in chosen and link != tree.get(node):
                tree[peer] = link
                queue.append(peer)
    return tree
