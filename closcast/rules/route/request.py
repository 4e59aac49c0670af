"""A request: everything that an encoding is given to route one demand."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf

from closcast.rules.model.route import Demand, Route, nothing
from closcast.rules.route import shapes
from closcast.rules.route.room import FULL, Price
from closcast.rules.route.shapes import DemandPart, Outline
from closcast.rules.route.tree_route import tree_route
from closcast.rules.static.base import OwnRules
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import WayUp
from closcast.trees import Load, Tree, TreeAlgorithm, detoured, graft, pruned, rerooted

_FEW_LEAVES = 64
"""A group may always have a gate on this many leaves, however few of them receive."""
_MOST_WASTE = 5
"""What meeting at the summit costs at most, in crossings, where no switch relays."""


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
    load: Load
    way_up: WayUp | None
    algorithm: TreeAlgorithm
    previous: Route | None = None
    """The route to change as little as possible."""
    contrary: bool = False
    """One sender's tree follows its way up if its leaf's entries are dear. This inverts that."""
    avoid: tuple[Collection[int], Collection[int]] | None = None
    """The links and the switches that its tree should go round, even if it is longer so."""
    may_transit: bool = True
    """Whether going round may lead through another leaf of a Clos."""
    trees: dict[int, Tree] = field(default_factory=dict)
    """Those found so far, by their roots."""

    @property
    def price(self) -> Price:
        """What an entry on each switch costs this demand: 0 where there is plenty of room."""
        return self.load.price

    def choose_address(self) -> int:
        """The demand's address, or the first of its block."""
        assert self.demand.address is not None
        return self.demand.address.value

    def on_tree(self, price: Price) -> Route:
        """The route on this demand's tree whose entries and wasted crossings cost least."""
        if self.previous is not None:
            price = _keeping(self.previous, price)
        outline_of = self._of_many if self.demand.sole is None else self._of_one
        outlines = [(part, outline_of(part, price)) for part in self.parts()]
        return (
            tree_route(self.layout, self.demand, self.way_up, outlines) if outlines else nothing()
        )

    def parts(self) -> list[DemandPart]:
        """The members in each part of the fabric that has both senders and receivers."""
        layout, senders, receivers = self.layout, self.demand.senders, self.demand.receivers
        if len(layout.parts) == 1:
            return [DemandPart(senders, receivers)] if senders and receivers else []
        sending = layout.parts if senders is layout.everyone else layout.by_part(senders)
        heard = layout.by_part(receivers)
        return [
            DemandPart(sending[number], some) for number, some in heard.items() if number in sending
        ]

    def tree(self, part: DemandPart, prefer: Sequence[int] = ()) -> tuple[Tree, int]:
        """A tree over a part's senders and receivers, and its root: the first sender's leaf."""
        root = next(iter(part.senders))
        if root not in self.trees:
            leaves = part.senders | part.receivers if self.previous or self.avoid else {}
            tree = self._regrown(root, leaves)
            tree = self._grown(part, root, prefer) if tree is None else tree
            self.trees[root] = self._detoured(tree, root, leaves) if self.avoid else tree
        return self.trees[root], root

    def spans(self, part: DemandPart) -> bool:
        """Whether a gate on each sender's leaf is in proportion to the group."""
        return len(part.senders) <= max(_FEW_LEAVES, 2 * len(part.receivers))

    # Where the gates lie

    def _of_one(self, part: DemandPart, price: Price) -> Outline:
        leaf = next(iter(part.senders))
        way: list[int] = []
        if self.way_up and self.demand.climbs and (self.previous or self.contrary or price(leaf)):
            way = self.way_up.path(leaf, self.choose_address())
        tree, _ = self.tree(part, way if way and bool(price(leaf)) != self.contrary else ())
        best = None
        for climbed in self._climbs(part, tree, way, price):
            outline = shapes.from_sender(self.layout, part.receivers, tree, leaf, climbed, price)
            best = outline if best is None or outline.burden < best.burden else best
            if not best.burden:
                break
        assert best is not None
        return best

    def _climbs(
        self, part: DemandPart, tree: Tree, way: list[int], price: Price
    ) -> Iterator[list[int]]:
        """How far the packets might climb before their gate: where they did, or where it pays."""
        fabric, previous, switch = self.layout.fabric, self.previous, next(iter(part.senders))
        if previous is None or previous.climb is None:
            yield []
            if previous is not None:
                return
        saved, wasted, waste = 0.0, 0, switch in part.receivers
        climbed: list[int] = []
        for link in way:
            saved, wasted = saved + price(switch), wasted + waste
            switch = fabric.peer(switch, link)
            if tree.get(switch) != link:
                break
            climbed = [*climbed, link]
            if previous is None and saved > wasted:
                yield climbed
            elif previous and previous.climb and switch == previous.climb.gate:
                break
        if previous is not None:
            yield climbed

    def _of_many(self, part: DemandPart, price: Price) -> Outline:
        """Gates on the leaves waste no crossing, so they win while their entries are cheap."""
        summit, previous = self._summit(part), self.previous
        if summit is None or (previous and previous.entries and previous.climb is None):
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
        is_open = previous is None and self.spans(part)
        if (is_open and (met.burden >= FULL or self.load.thorough)) or toll + _toll(
            price, met.relays()
        ) < min(met.waste, _MOST_WASTE):
            spread = spread or self._from_leaves(part, price)
        return spread if spread and spread.burden < met.burden else met

    def _above(self, part: DemandPart) -> int:
        """A switch above the first sender's leaf, whose price stands for those of its tier."""
        assert self.way_up is not None
        leaf = next(iter(part.senders))
        links = self.way_up.path(leaf, self.choose_address())
        return self.layout.fabric.peer(leaf, links[0]) if links else leaf

    def _from_leaves(self, part: DemandPart, price: Price) -> Outline:
        return shapes.from_leaves(self.layout, part, *self.tree(part), price)

    def _from_summit(self, part: DemandPart, summit: int, price: Price) -> Outline | None:
        assert self.way_up is not None
        tree = self._regrown(summit, part.receivers, rooted=True)
        if tree is None:
            tree = self.algorithm(self.layout.fabric, summit, part.receivers, self.load)
        tree = self._detoured(tree, summit, part.receivers) if self.avoid else tree
        bounce = self.way_up.bounce(summit, self.choose_address())
        return shapes.from_summit(self.layout, part.receivers, tree, summit, bounce, price)

    def _summit(self, part: DemandPart) -> int | None:
        """Where this part's senders can meet."""
        if not (self.way_up and self.demand.climbs):
            return None
        summit, component = self.way_up.summit(self.choose_address()), self.layout.component
        is_ours = summit is not None and component[summit] == component[next(iter(part.receivers))]
        return summit if is_ours else None

    # Trees

    def _grown(self, part: DemandPart, root: int, prefer: Sequence[int]) -> Tree:
        fabric, load = (
            self.layout.fabric,
            replace(self.load, prefer=prefer) if prefer else self.load,
        )
        if self.demand.sole is not None:
            return self.algorithm(fabric, root, part.receivers, load)
        if any(fabric.tiers[peer] > 1 for peer, _ in reversed(fabric.intact.adjacent[root])):
            return self.algorithm(fabric, root, {**part.senders, **part.receivers}, load)
        # Off a Clos, spanning the senders too would bend the paths that every packet takes.
        tree = self.algorithm(fabric, root, part.receivers, load)
        for leaf in part.senders:
            tree |= graft(fabric, tree, root, leaf, load)
        return tree

    def _regrown(self, root: int, leaves: Collection[int], *, rooted: bool = False) -> Tree | None:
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
                tree |= graft(fabric, tree, roots[0], leaf, self.load)
        return pruned(fabric, rerooted(fabric, tree, root), leaves)

    def _detoured(self, tree: Tree, root: int, leaves: Collection[int]) -> Tree:
        assert self.avoid is not None
        load = self.load

        @cache
        def toll(arc: int) -> float:
            return load.toll([arc])

        @cache
        def price(switch: int) -> float:
            is_leaf = self.layout.host_links[switch] and self.layout.uplinks[switch]
            return inf if is_leaf and not self.may_transit else load.price(switch)

        return detoured(self.layout.fabric, tree, root, leaves, self.avoid, toll, price)


def _keeping(previous: Route, price: Price) -> Price:
    """Prices under which a route changes only where its members have."""
    return lambda switch: 0 if switch in previous.entries else price(switch)


def _toll(price: Price, switches: Iterable[int]) -> float:
    """The price of an entry on each of these switches, or as much of it as rules that out."""
    toll = 0.0
    for switch in switches:
        toll += price(switch)
        if toll >= _MOST_WASTE:
            break
    return toll
