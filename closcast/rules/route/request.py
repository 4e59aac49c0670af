"""A request: everything that an encoding is given to route one demand."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from closcast.fabric import Fabric
from closcast.rules.model.addresses import Addresses
from closcast.rules.model.route import Demand, Route, pruned, rerooted
from closcast.rules.model.table import GroupEntry, Masked, Rule
from closcast.rules.route.entries import route_on
from closcast.rules.route.fringe import Price, choose, split
from closcast.rules.route.room import FULL, Room
from closcast.rules.static.layout import EXACT, Layout
from closcast.trees import Tree, TreeAlgorithm, graft

Forest = tuple[Tree, list[int]]
"""A tree for each part of the fabric that has senders, as one mapping, and their roots."""


@dataclass(frozen=True, slots=True)
class Encoding:
    """A way to turn demands into rules. A bare function stands for `Encoding(function)`."""

    route: Callable[[Request], Route]
    bitmaps: bool = True
    """Wants the static rules that decode bitmaps and carry groups upward."""
    static: Callable[[Layout, int], Iterable[Rule | GroupEntry]] | None = None
    """A switch's static rules for labels of the encoding's own."""
    shares: bool = False
    """What does not fit is merged, or sent on the shared tree, rather than refused."""
    merges: bool = False
    """Groups share rules even while there is room for each to have its own."""


@dataclass(slots=True)
class Request:
    layout: Layout
    demand: Demand
    room: Room
    algorithm: TreeAlgorithm
    addresses: Addresses
    previous: Route | None = None
    """The route to change as little as possible."""
    restoring: bool = False
    """Give `previous` its very entries again, whatever they cost now."""
    steered: bool = True
    """Prefer the tree that the static way up leads to."""
    within: Fabric | None = None
    """The part of the fabric to find a new tree in, if not all."""
    free: bool = False
    """Plan as if every switch had room."""
    _forest: Forest | None = None
    _ascents: list[list[int]] | None = None

    @property
    def price(self) -> Price:
        """What an entry on each switch costs this demand: 0 where there is plenty of room."""
        return (lambda switch: 0) if self.free else self.room.price(self.demand.weight)

    def on_tree(self, price: Price) -> Route:
        """The route on this demand's tree whose entries and wasted crossings cost least."""
        layout, demand = self.layout, self.demand
        tree, roots = self.forest()
        self.choose_address()
        if self.previous is not None:
            price = self._keeping(self.previous, price)
        tree, fans = split(layout, demand, tree, price)
        # A new route hangs from the top of its way up, so that the switches below need no entry.
        climbs = demand.climbs and self.previous is None
        summits = [path[-1] for path in self.ascents()] if climbs else roots
        hung = tree
        for summit in summits:
            hung = rerooted(layout.fabric, hung, summit)
        entered, cost = choose(layout, demand, hung, fans, summits, price)
        # A crowded summit can be spared too, as a relay for labels that the sender's leaf writes.
        relays = summits != roots and len(demand.senders) == 1 and layout.relays[summits[0]]
        if relays and price(summits[0]) > price(roots[0]):
            low, low_cost = choose(layout, demand, tree, fans, roots, price)
            if low_cost < cost:
                return route_on(layout, demand, tree, roots, low, fans)
        return route_on(layout, demand, hung, summits, entered, fans)

    def forest(self) -> Forest:
        """The previous tree, grafted and pruned, or else a new one from the first sender's leaf."""
        if self._forest is None:
            self._forest = self._regrown()
        if self._forest is None:
            self.previous, self.restoring = None, False
            self._forest = self._grown()
        return self._forest

    def ascents(self) -> list[list[int]]:
        """The switches from each root up to the highest one that its tree climbs straight to."""
        if self._ascents is None:
            tree, roots = self.forest()
            self._ascents = [[root] for root in roots]
            for path in self._ascents:
                for child in path:
                    for parent in filter(tree.__contains__, self.layout.parents[child]):
                        if tree[parent] in self.layout.outputs[child]:
                            path.append(parent)
                            break
        return self._ascents

    def choose_address(self) -> None:
        """Give the demand an address if it has none, with bits that climb along its tree."""
        layout, demand = self.layout, self.demand
        if demand.address is not None:
            return
        value = mask = 0
        if demand.climbs and demand.senders:
            tree, _ = self.forest()
            for switch, parent in pairwise(self.ascents()[0]):
                choice = layout.uplinks[switch].index((parent, tree[parent]))
                bits = layout.way_up_match(switch, choice)
                value, mask = value | bits.value, mask | bits.mask
        width = layout.way_up_bits if layout.style.way_up else 0
        demand.address = Masked(self.addresses.single(Masked(value, mask), width), EXACT)

    def _keeping(self, previous: Route, price: Price) -> Price:
        """Prices under which a route changes only where its members have."""
        restoring = self.restoring

        def keeping(switch: int) -> float:
            if switch in previous.rules:
                return -1 if restoring else min(price(switch), 0)
            return FULL if restoring or switch in previous.hairpins else price(switch)

        return keeping

    def _grown(self) -> Forest:
        layout, demand, load = self.layout, self.demand, self.room.load
        fabric = self.within or layout.fabric
        tree: Tree = {}
        roots = []
        for senders, receivers in self._parts():
            root = senders[0]
            load.prefer = self._static_path(root) if self.steered and demand.climbs else ()
            if len(senders) == 1 or layout.uplinks[root]:
                part = self.algorithm(fabric, root, senders[1:] + receivers, load)
            else:
                # Off a Clos, spanning the senders too would bend the paths that every packet takes.
                part = self.algorithm(fabric, root, receivers, load)
                for leaf in senders:
                    part |= graft(fabric, part, root, leaf, load)
            load.prefer = ()
            tree = tree | part if tree else part
            roots.append(root)
        return tree, roots

    def _parts(self) -> list[tuple[list[int], list[int]]]:
        """The senders' and receivers' leaves in each part of the fabric that has senders."""
        senders, receivers = self.demand.senders, self.demand.receivers
        if not self.layout.partitioned:
            return [(list(senders), list(receivers))] if senders else []
        part = self.layout.component
        return [
            ([s for s in senders if part[s] == number], [r for r in receivers if part[r] == number])
            for number in dict.fromkeys(part[leaf] for leaf in senders)
        ]

    def _static_path(self, switch: int) -> list[int]:
        links: list[int] = []
        while self.demand.address is not None:
            link = self.layout.way_up(switch, self.demand.address.value)
            if link is None or link in self.layout.fabric.down:
                break
            links.append(link)
            switch = self.layout.fabric.peer(switch, link)
        return links

    def _regrown(self) -> Forest | None:
        previous, fabric, part = self.previous, self.layout.fabric, self.layout.component
        if previous is None or not fabric.down.isdisjoint(previous.links):
            return None
        terminals = {**self.demand.senders, **self.demand.receivers}
        roots = {part[root]: root for root in previous.roots}
        if len(roots) < len(previous.roots) or roots.keys() != {part[t] for t in terminals}:
            return None
        tree = previous.tree(fabric)
        for leaf in terminals:
            if leaf not in tree and leaf != roots[part[leaf]]:
                tree |= graft(fabric, tree, roots[part[leaf]], leaf, self.room.load)
        tree = pruned(fabric, tree, terminals)
        tops = []
        for root in roots.values():
            while root not in terminals:
                children = [n for n, link in tree.items() if fabric.peer(n, link) == root]
                if len(children) > 1:
                    break
                root = children[0]
                del tree[root]
            tops.append(root)
        return tree, tops
