"""The rules for a tree, once it is known which of its switches get an entry.

An entry sends a packet to every neighbour that has receivers behind it. A switch never sends a
packet back where it came from, so the one entry serves all senders. The exception is a neighbour
on the fringe with both senders and receivers behind it: packets from it get an entry of their
own, which returns them by IN_PORT.
"""

from collections.abc import Collection, Sequence

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Demand, Route
from closcast.rules.model.table import IN_PORT, Action, Output, Rule
from closcast.rules.route.fringe import Fan, Fans
from closcast.rules.static.layout import Layout
from closcast.trees import Tree

BACK = Output(IN_PORT)
MARK = labels.write(labels.PLAIN)
"""Says that an entry has seen the packet, which then never takes the way up."""


class _Builder:
    def __init__(
        self,
        layout: Layout,
        demand: Demand,
        tree: Tree,
        roots: Sequence[int],
        entered: Collection[int],
        fans: Fans,
    ) -> None:
        self.layout, self.demand, self.tree, self.entered = layout, demand, tree, entered
        self.roots = tuple(roots)
        self.heard: dict[int, int] = {}
        """Switch -> how many leaves with receivers are at or below it."""
        self.sending = set(demand.senders)
        """The switches with senders at or below them."""
        self.onward: dict[int, list[int]] = {}
        """Switch -> the links to its children that have an entry and receivers."""
        self.copies = {node: list(fan) for node, fan in fans.items()}
        self.links = (*tree.values(), *(link for fan in fans.values() for link, _ in fan))
        self.waste = 0

    def gather(self) -> None:
        """Pass labels and counts up from the leaves to the roots."""
        layout, heard, copies, sending = self.layout, self.heard, self.copies, self.sending
        receivers, kind = self.demand.receivers, layout.space | labels.BITMAP
        heard.update(dict.fromkeys(receivers, 1))
        for node, fan in copies.items():
            heard[node] = heard.get(node, 0) + len(fan)
        for node, link in reversed(self.tree.items()):
            parent = layout.fabric.peer(node, link)
            if node in sending:
                sending.add(parent)
            if node not in heard:
                continue
            heard[parent] = heard.get(parent, 0) + heard[node]
            if node in self.entered:
                self.onward.setdefault(parent, []).append(link)
                continue
            if bits := receivers.get(node):
                needed = [(link, kind | page) for page in labels.pages(bits, layout.widths[node])]
            else:
                child = layout.relays[node]
                needed = [(link, child[down] | label) for down, label in copies[node]]
            copies.setdefault(parent, []).extend(needed)
            self.waste += len(needed) - 1

    def route(self) -> Route:
        fabric, entered = self.layout.fabric, self.entered
        depth = dict.fromkeys(self.roots, 0)
        top = {root: root for root in self.roots}
        for node in filter(self.sending.union(entered).__contains__, self.tree):
            parent = fabric.peer(node, self.tree[node])
            depth[node], top[node] = depth[parent] + 1, top[parent]
        climbers = {node: hops for node, hops in depth.items() if node not in entered}
        hairpins = frozenset(node for node in climbers if node in self.heard)
        rules = {node: self._rules(node, top[node], hairpins) for node in depth if node in entered}
        climbed, returned = self._first_senders_way()
        hosts = sum(map(int.bit_count, self.demand.receivers.values()))
        branches = len(self.heard.keys() - self.roots)
        route = Route(
            "bitmap" if self.copies else "exact",
            rules,
            self.links,
            1 + hosts + branches + self.waste + climbed + returned,
            self.waste + returned,
            self.roots,
        )
        if climbers:
            route.climbers, route.hairpins = climbers, hairpins
        return route

    def _first_senders_way(self) -> tuple[int, int]:
        """Links up from the first sender that carry nothing down, and those crossed both ways."""
        climbed = returned = 0
        node = next(iter(self.demand.senders))
        while node in self.tree:
            if node not in self.heard:
                climbed += 1
            elif node not in self.entered:
                returned += 1
            node = self.layout.fabric.peer(node, self.tree[node])
        return climbed, returned

    def _rules(self, switch: int, root: int, hairpins: Collection[int]) -> tuple[Rule, ...]:
        layout, demand = self.layout, self.demand
        outputs = layout.outputs[switch]
        hosts = layout.hosts_of(switch, demand.receivers.get(switch, 0))
        actions: list[Action] = [outputs[link] for link in hosts]
        onward = self.onward.get(switch, [])
        if self.heard.get(root, 0) > self.heard.get(switch, 0) and switch in self.sending:
            onward = [*onward, self.tree[switch]]
        if onward and layout.style.way_up and demand.band < priority.LINK_LOCAL:
            actions.append(MARK)
        actions += [outputs[link] for link in onward]

        copies = self.copies.get(switch, [])
        table, rank, match = layout.table, layout.priority + demand.band, demand.match
        uplinks = (self.tree[node] for node in sorted(hairpins))
        returning = [link for link in uplinks if link in outputs and link != self.tree.get(switch)]
        rules = [
            Rule(
                table,
                rank + priority.BY_PORT,
                match._replace(in_port=outputs[back].port),
                (*actions, *labelled_copies(copies, outputs | {back: BACK})),
            )
            for back in returning
        ]
        if not returning or self._hears_others(switch, returning):
            rules.append(Rule(table, rank, match, (*actions, *labelled_copies(copies, outputs))))
        return tuple(rules)

    def _hears_others(self, switch: int, returning: Collection[int]) -> bool:
        """Whether any sender's packets reach a switch on another link than these."""
        for node in self.demand.senders:
            link = None
            while node != switch and node in self.tree:
                link = self.tree[node]
                node = self.layout.fabric.peer(node, link)
            if node != switch or link not in returning:
                return True
        return False


def labelled_copies(fan: Fan, outputs: dict[int, Output]) -> list[Action]:
    actions: list[Action] = []
    for link, label in fan:
        actions += labels.write(label), outputs[link]
    return actions


def route_on(
    layout: Layout,
    demand: Demand,
    tree: Tree,
    roots: Sequence[int],
    entered: Collection[int],
    fans: Fans | None = None,
) -> Route:
    """The route with entries on exactly these switches, which include the roots."""
    if not roots:
        return Route("exact", {}, (), 0)
    builder = _Builder(layout, demand, tree, roots, entered, fans or {})
    builder.gather()
    return builder.route()
