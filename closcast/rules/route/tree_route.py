"""A route that is a tree. Its entries and its traffic are counted from its shape, and its rules are
written only when someone asks for them.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from math import inf

from closcast.rules.model.route import (
    NO_RULES,
    Bitmaps,
    Demand,
    Route,
    Rules,
    Traffic,
    hanging,
    merged,
)
from closcast.rules.model.table import Match
from closcast.rules.route.entries import Inlet, TreeShape, packed, write
from closcast.rules.route.shapes import DemandPart, Outline
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import WayUp

_GATHERED = 1000
"""Counts as the saving of a gate at which senders meet. Without it, each leaf needs one, so
the route with the fewest links is the likeliest to do without."""


class TreeRoute(Route):
    """It has a shape for each part of the fabric that it serves."""

    __slots__ = ("climbs", "layout", "match", "shapes", "specific")

    def __init__(
        self,
        layout: Layout,
        match: Match,
        shapes: tuple[TreeShape, ...],
        traffic: Traffic,
        *,
        encoding: str,
        cost: float,
        waste: float,
        specific: bool,
        climbs: bool,
    ) -> None:
        self.layout, self.match, self.shapes, self.traffic = layout.intact, match, shapes, traffic
        self.encoding, self.cost, self.waste = encoding, cost, waste
        self.specific, self.climbs, self.price = specific, climbs, 0
        self.gates = self.branches = NO_RULES
        self.is_open, self.is_detour, self.past = not layout.style.way_up, False, ()
        self.colour = None if self.is_open else 0
        self.roots, self.climb, self.entries = (), None, {}
        links: tuple[int, ...] = ()
        entries = self.entries
        for shape in shapes:
            links, self.roots = links + shape.links, (*self.roots, shape.root)
            self.climb = self.climb or shape.climb
            for switch in (*shape.gates, *shape.branches(layout, is_open=self.is_open)):
                entries[switch] = entries.get(switch, 0) + 1
            for switch, _ in shape.ported + shape.inlets:
                entries[switch] = entries.get(switch, 0) + 1
        self.links = links

    def written(self) -> tuple[Rules, Rules]:
        gates, branches = NO_RULES, NO_RULES
        for shape in self.shapes:
            more = write(self.layout, shape, self.match, self.specific, self.colour)
            gates, branches = merged(gates, more[0]), merged(branches, more[1])
        for switch, guards in self.gates.items():
            # One that names no port would stop the sender's own packets, if it came before a gate.
            ported = tuple(guard for guard in guards if guard.match.in_port or not self.is_open)
            gates = merged(gates, {switch: ported} if ported else NO_RULES)
            blind = tuple(guard for guard in guards if guard not in ported)
            branches = merged(branches, {switch: blind} if blind else NO_RULES)
        return gates, branches

    def saving(self, switch: int) -> float:
        layout, ends = self.layout, self.layout.fabric.ends
        if self.climb and self.climb.leaf is None and switch == self.climb.gate:
            return _GATHERED + len(self.links)
        if not layout.host_links[switch]:
            return max(0, sum([switch in ends[link] for link in self.links]) - 2)
        for shape in self.shapes:
            if switch in shape.gates or any(switch == own for own, _ in shape.ported):
                return inf if not self.climbs else 1 if len(shape.gates) == 1 else 2
            if not layout.widths[switch]:
                nodes = shape.root, *hanging(layout.fabric, shape[:1], shape.links)
                if dict(zip(nodes, shape.hosts, strict=True)).get(switch):
                    return inf
        return inf if switch in self.gates else 1


def tree_route(
    layout: Layout,
    demand: Demand,
    way_up: WayUp | None,
    outlines: Sequence[tuple[DemandPart, Outline]],
) -> TreeRoute:
    cost, waste, price, has_labels, shapes = 0.0, 0.0, 0.0, False, []
    for part, outline in outlines:
        first, bits = next(iter(part.senders.items()))
        own = bool(part.receivers.get(first, 0) & bits & -bits)
        deliveries = sum(map(int.bit_count, part.receivers.values())) - own
        cost, waste = max(cost, 1 + outline.crossings + deliveries), max(waste, outline.waste)
        price += outline.burden - outline.waste
        has_labels = has_labels or outline.has_labels()
        shapes.append(_shape(layout, demand, part, outline))
    route = TreeRoute(
        layout,
        demand.match,
        tuple(shapes),
        _traffic(layout, demand, way_up, outlines),
        encoding="bitmap" if has_labels else "exact",
        cost=cost,
        waste=waste,
        specific=demand.specific,
        climbs=demand.climbs,
    )
    route.price = price or 0
    return route


def _shape(layout: Layout, demand: Demand, part: DemandPart, outline: Outline) -> TreeShape:
    tree, root, heard, marked = outline.tree, outline.root, part.receivers.get, layout.style.way_up
    hosts = packed([heard(root, 0), *map(heard, tree, repeat(0))])
    gates, forks = tuple(outline.gates), tuple(outline.forks)
    ported: tuple[Inlet, ...] = ()
    inlets = ported
    is_ported = demand.by_port and not outline.climb
    if by_ports := part.senders if is_ported else outline.routers:
        ported = tuple(
            (s, link) for s, bits in by_ports.items() for link in layout.hosts_of(s, bits)
        )
    if is_ported:
        gates, inlets = (), () if marked else tuple(_inlets(layout, outline))
    links, rising = tuple(tree.values()), tuple(outline.rising)
    return TreeShape(root, links, hosts, gates, forks, ported, inlets, rising, outline.climb)


def _inlets(layout: Layout, outline: Outline) -> Iterator[Inlet]:
    """The links by which other switches send to an open entry that hosts must not send to."""
    tree = outline.tree
    for switch in {**outline.forks, **dict.fromkeys(outline.gates)}:
        if layout.host_links[switch]:
            own = layout.outputs[switch]
            links = [tree[node] for node in outline.rising if tree[node] in own and node != switch]
            if switch in tree and any(leaf != switch for leaf in outline.gates):
                links.append(tree[switch])
            yield from ((switch, link) for link in sorted(links))


def _traffic(
    layout: Layout,
    demand: Demand,
    way_up: WayUp | None,
    outlines: Sequence[tuple[DemandPart, Outline]],
) -> Traffic:
    """Senders count alike. Where any host may send, the receivers are taken to."""
    ends = layout.fabric.ends
    if demand.sole is not None and not (outlines[0][1].waste or outlines[0][1].climb):
        tree = outlines[0][1].tree
        return Traffic(array("i", [2 * x + (ends[x][0] == node) for node, x in tree.items()]))
    shares: dict[int, float] = {}
    for part, outline in outlines:
        is_anyone = demand.senders is layout.everyone and not demand.reserves
        behind = _shares(part.receivers if is_anyone else part.senders)
        climb, copies = outline.climb, _copies(outline)
        for node, link in reversed(outline.tree.items()):
            a, b = ends[link]
            down, own = 2 * link + (a == node), behind.pop(node, 0)
            if own:
                behind[a + b - node] = behind.get(a + b - node, 0) + own
                if climb or node in outline.rising:
                    shares[down ^ 1] = 1 if demand.reserves else own
            if node in outline.down and (share := 1 if climb else 1 - own) > 1e-9:
                shares[down] = (1 if demand.reserves else share) * copies.get(link, 1)
        if climb and climb.leaf is None and way_up and demand.address:
            for node, share in behind.items():
                for link in way_up.path(node, demand.address.value) if node != climb.gate else ():
                    arc, node = layout.fabric.arc(link, node), layout.fabric.peer(node, link)
                    shares[arc] = shares.get(arc, 0) + share
            for arc in () if climb.arrival is None else (2 * climb.arrival, 2 * climb.arrival + 1):
                shares[arc] = shares.get(arc, 0) + 1
    return Traffic.of(shares)


def _shares(senders: Bitmaps) -> dict[int, float]:
    count = sum(map(int.bit_count, senders.values()))
    return {leaf: bits.bit_count() / count for leaf, bits in senders.items()}


def _copies(outline: Outline) -> dict[int, int]:
    """The links that carry a packet under several labels."""
    copies: dict[int, int] = {}
    for fork in outline.forks.values():
        for relay, below in fork.relays:
            copies[outline.tree[relay]] = len(below.labelled)
            if below.paged:
                copies |= Counter(below.labelled)
        if fork.paged:
            copies |= Counter(fork.labelled)
    return copies
