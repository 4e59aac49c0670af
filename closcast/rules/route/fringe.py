"""Which switches of a tree get an entry, and which make do with static rules.

A switch without an entry is on the tree's *fringe*. Downward, a leaf there decodes a bitmap that
the last switch with an entry wrote, and a switch above such leaves relays one labelled copy to
each. Upward, it sends its senders' packets by the static way up, and receivers below it get them
back from above. Both waste link crossings to save an entry. Given a price for each switch's
entries, in crossings, one pass from the leaves to the root finds the cheapest mix.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from closcast.rules.model.labels import BITMAP, pages
from closcast.rules.model.route import Demand
from closcast.rules.static.layout import Layout
from closcast.trees import Tree

Price = Callable[[int], float]
"""A switch's price for one entry, in link crossings. Below 0, it always gets one."""
Fan = list[tuple[int, int]]
"""The link and the label of each copy that a switch sends, or relays, to the fringe."""
Fans = dict[int, Fan]


@dataclass(slots=True)
class _Below:
    """What a switch's children add up to."""

    sends: bool = False
    copies: int = 0
    """The labelled copies that it needs if it has no entry."""
    without: float = 0
    """The cost of its children if it has no entry, so that they have none."""
    within: float = 0
    """Their cost if it has one, and each of them chooses."""
    outputs: int = 0


def split(layout: Layout, demand: Demand, tree: Tree, price: Price) -> tuple[Tree, Fans]:
    """Set aside the leaves that one label serves as well as an entry: most of a large tree."""
    ends, widths, relays = layout.fabric.ends, layout.widths, layout.relays
    senders, receivers, kind = demand.senders, demand.receivers, layout.space | BITMAP
    parents = [
        a if b == node else b
        for node, (a, b) in zip(tree, map(ends.__getitem__, tree.values()), strict=True)
    ]
    busy = {*parents, *senders}
    writers = {parent for parent in busy if layout.fabric.switches[parent].set_field}
    inner: Tree = {}
    fans: Fans = defaultdict(list)
    for (node, link), parent in zip(tree.items(), parents, strict=True):
        if (
            node in busy
            or link not in relays[parent]
            or parent not in writers
            or (bits := receivers[node]) >> widths[node]
            or price(node) < 0
        ):
            inner[node] = link
        else:
            fans[parent].append((link, kind | bits))
    return inner, fans


def choose(
    layout: Layout, demand: Demand, tree: Tree, fans: Fans, roots: Sequence[int], price: Price
) -> tuple[set[int], float]:
    """The switches that get an entry, and the sum of their prices and the wasted crossings."""
    ends, widths, relays = layout.fabric.ends, layout.widths, layout.relays
    switches, senders, receivers = layout.fabric.switches, demand.senders, demand.receivers
    address = demand.address.value if demand.address and demand.climbs else None
    below: dict[int, _Below] = {root: _Below() for root in roots}
    below |= {node: _Below(copies=len(fan), outputs=len(fan)) for node, fan in fans.items()}
    entered = set(roots)
    fringe: list[tuple[int, int, int]] = []  # (node, parent, copies), where several are needed
    for node, link in reversed(tree.items()):
        a, b = ends[link]
        parent = a if b == node else b
        above = below.get(parent) or below.setdefault(parent, _Below())
        bits, children = receivers.get(node, 0), below.get(node)
        sends, cost = node in senders, price(node)
        if children is None:
            copies, without, within = 0, 0.0, 0.0
        else:
            copies, without, within = children.copies, children.without, children.within
            sends = sends or children.sends
        if copies:
            above.without = inf  # Labels name one child, so they cross one relay at most.
        if bits:
            width = widths[node]
            if copies or not width:
                without = inf
            copies = 1 if not width or not bits >> width else len(pages(bits, width))
            if link not in relays[parent]:
                above.without = inf
        if copies:
            without += copies - 1 + sends if switches[parent].set_field else inf
        if sends:
            above.sends = True
            if address is None or layout.way_up(node, address) != link:
                without = inf
        above.copies += copies
        above.without += without
        if cost < 0 or within + cost < without:
            entered.add(node)
            above.within += within + max(cost, 0)
            above.outputs += 1
            if cost < 0:
                above.without = inf
        else:
            above.within += without
            above.outputs += copies
            if copies > 1:
                fringe.append((node, parent, copies))
    total = sum(below[root].within + max(price(root), 0) for root in roots)
    _limit_outputs(layout, fringe, below, entered, price)
    return _reachable(layout, tree, roots, entered), total


def _limit_outputs(
    layout: Layout,
    fringe: Sequence[tuple[int, int, int]],
    below: dict[int, _Below],
    entered: set[int],
    price: Price,
) -> None:
    """Keep each rule within twice its switch's ports, by the entries that save copies cheapest."""

    def spare(switch: int) -> int:
        others = len(layout.host_links[switch]) + 1
        return 2 * len(layout.outputs[switch]) - others - below[switch].outputs

    crowded = [item for item in fringe if spare(item[1]) < 0]
    for node, parent, copies in sorted(crowded, key=lambda it: (1 + price(it[0])) / (it[2] - 1)):
        if spare(parent) < 0:
            entered.add(node)
            below[parent].outputs -= copies - 1


def _reachable(layout: Layout, tree: Tree, roots: Sequence[int], entered: set[int]) -> set[int]:
    """Of the switches that would choose an entry, those with none but entries above them."""
    kept = set(roots)
    for node in filter(entered.__contains__, tree):
        if layout.fabric.peer(node, tree[node]) in kept:
            kept.add(node)
    return kept
