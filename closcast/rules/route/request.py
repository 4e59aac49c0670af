"""A request: everything that an encoding is given to route one demand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from closcast.fabric import Fabric
from closcast.rules.model.addresses import ANYWHERE, Addresses
from closcast.rules.model.route import Demand, Route, nothing, pruned, rerooted, together
from closcast.rules.model.table import EXACT, Masked
from closcast.rules.route import shapes
from closcast.rules.route.entries import route_of
from closcast.rules.route.room import FULL, Price, Room
from closcast.rules.route.shapes import Part, Shape
from closcast.rules.static.base import OwnRules
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import WayUp
from closcast.trees import Tree, TreeAlgorithm, graft

_FEW_LEAVES = 64
"""A group may always have a gate on this many leaves, however few of them receive."""
_MOST_WASTE = 5
"""What meeting at the summit costs at most, in crossings, where no switch relays."""
_SUMMITS_COMPARED = 3


@dataclass(frozen=True, slots=True)
class Encoding:
    """A way to turn demands into rules. A bare function stands for `Encoding(function)`."""

    route: Callable[[Request], Route]
    bitmaps: bool = True
    """Wants the static rules that decode bitmaps and carry groups upward."""
    static: OwnRules | None = None
    """A switch's static rules for labels of the encoding's own."""
    shares: bool = False
    """Groups with equal members share rules when tables are crowded."""

    def __call__(self, request: Request) -> Route:
        return self.route(request)


@dataclass(slots=True)
class Request:
    layout: Layout
    demand: Demand
    way_up: WayUp | None
    room: Room
    algorithm: TreeAlgorithm
    addresses: Addresses
    price: Price
    """What an entry on each switch costs this demand: 0 where there is plenty of room."""
    colour: int = 0
    previous: Route | None = None
    """The route to change as little as possible."""
    thorough: bool = False
    """Look for room everywhere, and not only where the way up leads."""
    within: Fabric | None = None
    """The part of the fabric to find a new tree in, if not all."""
    _trees: dict[int, tuple[Tree, int]] = field(default_factory=dict)

    def varied(self, **changes: Any) -> Request:
        """Another try at the same demand."""
        return replace(self, price=self.room.price(self.demand.weight), _trees={}, **changes)

    def on_tree(self, price: Price) -> Route:
        """The route on this demand's tree whose entries and wasted crossings cost least."""
        if self.previous is not None:
            price = _keeping(self.previous, price)
        shape_of = self._of_many if self.demand.sole is None else self._of_one
        shaped = [(part, shape_of(part, price)) for part in self.parts()]
        self.choose_address()
        routes = [route_of(self.layout, self.demand, *each, self.colour) for each in shaped]
        return together(routes) if routes else nothing()

    def parts(self) -> list[Part]:
        """The members in each part of the fabric that has both senders and receivers."""
        layout, senders, receivers = self.layout, self.demand.senders, self.demand.receivers
        if len(layout.parts) == 1:
            return [Part(senders, receivers)] if senders and receivers else []
        sending = layout.parts if senders is layout.everyone else layout.by_part(senders)
        heard = layout.by_part(receivers)
        return [Part(sending[number], some) for number, some in heard.items() if number in sending]

    def tree(self, part: Part) -> tuple[Tree, int]:
        """A tree over a part's senders and receivers, and its root: the first sender's leaf."""
        root = next(iter(part.senders))
        if root not in self._trees:
            kept = self._regrown(root, part.senders | part.receivers) if self.previous else None
            self._trees[root] = self._grown(part, root) if kept is None else kept, root
        return self._trees[root]

    def spans(self, part: Part) -> bool:
        """Whether a gate on each sender's leaf is in proportion to the group."""
        return len(part.senders) <= max(_FEW_LEAVES, 2 * len(part.receivers))

    def choose_address(self, steering: Masked = ANYWHERE) -> int:
        """The demand's address. If it has none, it gets one with these bits."""
        if self.demand.address is None:
            bits = self.way_up.planes.spread.shift if self.way_up else 0
            self.demand.address = Masked(self.addresses.single(steering, bits), EXACT)
        return self.demand.address.value

    # Where the gates lie

    def _of_one(self, part: Part, price: Price) -> Shape:
        tree, leaf = self.tree(part)
        best = None
        for climbed in self._climbs(part, tree, leaf, price):
            shape = shapes.from_sender(self.layout, part.receivers, tree, leaf, climbed, price)
            best = shape if best is None or shape.burden < best.burden else best
            if not best.burden:
                break
        assert best is not None
        return best

    def _climbs(self, part: Part, tree: Tree, leaf: int, price: Price) -> Iterator[Sequence[int]]:
        """How far the packets might climb before their gate: where they did, or where it pays."""
        fabric, previous = self.layout.fabric, self.previous
        if not (self.way_up and self.demand.climbs):
            yield ()
            return
        if self.demand.address is None:
            self.choose_address(self._steering(self.way_up, tree, leaf))
        if previous is None or previous.high_gate is None:
            yield ()
            if previous is not None:
                return
        switch, saved, wasted = leaf, 0.0, 0
        climbed: list[int] = []
        for link in self.way_up.path(leaf, self.choose_address()):
            saved, wasted = saved + price(switch), wasted + (leaf in part.receivers)
            switch = fabric.peer(switch, link)
            if tree.get(switch) != link:
                break
            climbed = [*climbed, link]
            if previous is None and saved > wasted:
                yield climbed
            elif previous is not None and switch == previous.high_gate:
                break
        if previous is not None:
            yield climbed

    def _steering(self, way_up: WayUp, tree: Tree, switch: int) -> Masked:
        """The address bits that climb along a tree. Its first links are those nearest its root."""
        value = mask = 0
        ends, tiers = self.layout.fabric.ends, self.layout.fabric.tiers
        for node, link in tree.items():
            if switch not in ends[link] or tiers[node] <= tiers[switch]:
                break
            bits = way_up.steering.get(link, ANYWHERE)
            value, mask, switch = value | bits.value, mask | bits.mask, node
        return Masked(value, mask)

    def _of_many(self, part: Part, price: Price) -> Shape:
        """Gates on the leaves waste no crossing, so they win while their entries are cheap."""
        summit, previous = self._summit(part), self.previous
        if summit is None or (previous and previous.rules and previous.high_gate is None):
            return self._from_leaves(part, price)
        toll = _toll(price, part.senders) if previous is None and self.spans(part) else inf
        spread = None
        if toll < 2 and not price(self._above(part)):
            spread = self._from_leaves(part, price)
            if spread.burden < 2:
                return spread
        met = self._from_summit(part, summit, price)
        if met is None:
            return spread or self._from_leaves(part, price)
        is_full = met.burden >= FULL and previous is None and self.spans(part)
        if is_full or toll + _toll(price, met.relays()) < min(met.waste, _MOST_WASTE):
            spread = spread or self._from_leaves(part, price)
        return spread if spread and spread.burden < met.burden else met

    def _above(self, part: Part) -> int:
        """A switch above the first sender's leaf, whose price stands for those of its tier."""
        assert self.way_up is not None
        leaf = next(iter(part.senders))
        links = self.way_up.path(leaf, self.choose_address())
        return self.layout.fabric.peer(leaf, links[0]) if links else leaf

    def _from_leaves(self, part: Part, price: Price) -> Shape:
        return shapes.from_leaves(self.layout, part, *self.tree(part), price)

    def _from_summit(self, part: Part, summit: int, price: Price) -> Shape | None:
        assert self.way_up is not None
        tree = self._regrown(summit, part.receivers, rooted=True)
        if tree is None:
            tree = self.algorithm(self.layout.fabric, summit, part.receivers, self.room.load)
        bounce = self.way_up.bounce(summit, self.choose_address())
        return shapes.from_summit(self.layout, part.receivers, tree, summit, bounce, price)

    def _summit(self, part: Part) -> int | None:
        """Where this part's senders can meet. A new address names a summit that has room."""
        way_up, component = self.way_up, self.layout.component
        if not (way_up and way_up.lanes and self.demand.climbs):
            return None
        if self.demand.address is None:
            lanes, tables, turn = way_up.lanes, self.room.load.tables, self.addresses.turn
            count = len(lanes) if self.thorough else _SUMMITS_COMPARED
            some = [lanes[(turn + step) % len(lanes)] for step in range(count)]
            self.choose_address(min(some, key=lambda lane: tables[lane[0]])[1])
        summit, leaf = way_up.summit(self.choose_address()), next(iter(part.receivers))
        return summit if summit is not None and component[summit] == component[leaf] else None

    # Trees

    def _grown(self, part: Part, root: int) -> Tree:
        demand, load, fabric = self.demand, self.room.load, self.within or self.layout.fabric
        if demand.sole is not None:
            steers = demand.climbs and not self.thorough and self.price(root) > 0
            if self.way_up and demand.address and steers:
                load.prefer = self.way_up.path(root, demand.address.value)
            try:
                return self.algorithm(fabric, root, part.receivers, load)
            finally:
                load.prefer = ()
        if any(fabric.tiers[peer] > 1 for peer, _ in reversed(fabric.intact.adjacent[root])):
            return self.algorithm(fabric, root, {**part.senders, **part.receivers}, load)
        # Off a Clos, spanning the senders too would bend the paths that every packet takes.
        tree = self.algorithm(fabric, root, part.receivers, load)
        for leaf in part.senders:
            tree |= graft(fabric, tree, root, leaf, load)
        return tree

    def _regrown(self, root: int, leaves: dict[int, int], *, rooted: bool = False) -> Tree | None:
        """The previous tree, grafted and pruned to join these leaves to `root`, if it still can."""
        previous, fabric, part = self.previous, self.layout.fabric, self.layout.component
        if previous is None or not fabric.down.isdisjoint(previous.links):
            return None
        roots = [old for old in previous.roots if part[old] == part[root]]
        if len(roots) != 1 or (rooted and roots != [root]):
            return None
        tree = {n: link for n, link in previous.tree(fabric).items() if part[n] == part[root]}
        for leaf in (root, *leaves):
            if leaf not in tree:
                tree |= graft(fabric, tree, roots[0], leaf, self.room.load)
        return pruned(fabric, rerooted(fabric, tree, root), leaves)


def _keeping(previous: Route, price: Price) -> Price:
    """Prices under which a route changes only where its members have."""
    return lambda switch: 0 if switch in previous.rules else price(switch)


def _toll(price: Price, switches: Iterable[int]) -> float:
    """The price of an entry on each of these switches, or as much of it as rules that out."""
    toll = 0.0
    for switch in switches:
        toll += price(switch)
        if toll >= _MOST_WASTE:
            break
    return toll
