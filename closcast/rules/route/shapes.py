"""The shape of a route: where its gates are, and which switches of its tree get an entry.

A switch without an entry makes do with static rules. A leaf decodes a bitmap that the switch above
wrote, and a switch above such leaves can *relay* one labelled copy to each. That wastes link
crossings to save an entry. Given a price for each switch's entries, in crossings, one pass from the
leaves to the root finds the cheapest mix. The gates lie in one of three ways:

    from_sender   one gate, on the sender's leaf or higher on its way up
    from_leaves   a gate on each leaf that has senders, and the tree is used in both directions
    from_summit   one gate on the summit, which every sender's packets climb to
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from closcast.rules.model.labels import BITMAP, pages
from closcast.rules.model.route import Bitmaps, pruned, rerooted
from closcast.rules.route.room import Price
from closcast.rules.static.layout import Layout
from closcast.trees import Tree

BOUNCE_CROSSINGS = 2


class Part(NamedTuple):
    """A demand's members in one connected part of the fabric."""

    senders: Bitmaps
    receivers: Bitmaps


class Fork:
    """What one switch sends away from the root."""

    __slots__ = ("labelled", "onward", "paged", "relayable", "relays")

    def __init__(self) -> None:
        self.labelled: list[tuple[int, int]] = []
        """The link and the label of each copy to a leaf that decodes it."""
        self.onward: list[int] = []
        """The links to switches that have an entry."""
        self.relays: list[tuple[int, int, Fork]] = []
        """The link to each switch that relays, that switch, and the copies that it passes on."""
        self.paged = False
        """Some leaf takes several copies."""
        self.relayable = True
        """It has a static rule for the link of each labelled copy."""


@dataclass(slots=True)
class Shape:
    tree: Tree
    root: int
    forks: dict[int, Fork]
    """The switches with an entry for packets that other switches send."""
    burden: float
    """The price of its entries, plus the crossings that it wastes."""
    waste: float
    crossings: float
    """Between switches, for a packet from the first sender's leaf."""
    gates: Collection[int] = ()
    rising: dict[int, int] = field(default_factory=dict)
    """Switch -> the link on which it also sends towards the root."""
    arrival: int | None = None
    """For a gate above the leaves, the link that packets come in by, if that is known."""
    meets: bool = False
    """Packets come down to their senders' own leaves too."""
    routers: Bitmaps = field(default_factory=dict)
    """If it `meets`, the routers among its receivers, each of which has a gate of its own."""

    def relays(self) -> list[int]:
        return [switch for _, switch, _ in self.forks[self.root].relays]

    def add_waste(self, crossings: float) -> None:
        self.waste += crossings
        self.burden += crossings


def from_sender(
    layout: Layout, receivers: Bitmaps, tree: Tree, leaf: int, climbed: Sequence[int], price: Price
) -> Shape:
    """`tree` hangs from the sender's leaf, and the gate lies at the end of the links `climbed`."""
    fabric, gate, hung = layout.fabric, leaf, tree
    for link in climbed:
        gate = fabric.peer(gate, link)
    if climbed:
        hung = pruned(fabric, rerooted(fabric, tree, gate), receivers)
    shape = _cheapest(layout, receivers, hung, gate, price)
    shape.tree, shape.root, shape.gates = tree, leaf, (gate,)
    if climbed:
        shape.arrival = climbed[-1]
        shape.crossings += len(climbed)
        shape.add_waste(len(hung) + len(climbed) - len(tree))
    return shape


def from_leaves(layout: Layout, part: Part, tree: Tree, root: int, price: Price) -> Shape:
    fabric, marked, ends = layout.fabric, layout.style.way_up, layout.fabric.ends
    top = max((root, *tree), key=fabric.tiers.__getitem__)
    tree = rerooted(fabric, tree, top)
    heard = dict.fromkeys((top, *tree), 0) | dict.fromkeys(part.receivers, 1)
    sending, carrying = set(part.senders), set() if marked else set(part.senders)
    for node, link in reversed(tree.items()):
        a, b = ends[link]
        heard[a + b - node] += heard[node]
        if node in sending or node in carrying:
            carrying.add(a + b - node)
    everyone = heard[top]
    down = tree if all(heard.values()) else {n: link for n, link in tree.items() if heard[n]}
    shape = _cheapest(layout, part.receivers, down, top, price, carrying)
    # An open entry takes packets from any host of its leaf, so it must serve them in full.
    risers = carrying.union(sending, () if marked else shape.forks)
    shape.rising = {node: tree[node] for node in risers if heard[node] < everyone}
    for node in sorted(carrying.intersection(shape.rising).difference(shape.forks)):
        shape.forks[node] = Fork()
        shape.burden += price(node)
    if marked:  # A gate is an entry of its own, beside any branch.
        shape.burden += sum(map(price, part.senders))
    node = next(iter(part.senders))
    while node != top:
        shape.crossings += (node in shape.rising) - (node in down)
        node = fabric.peer(node, tree[node])
    shape.tree, shape.gates = tree, part.senders
    return shape


def from_summit(
    layout: Layout, receivers: Bitmaps, tree: Tree, summit: int, bounce: int, price: Price
) -> Shape | None:
    """None if a leaf that needs an entry could not keep a sender's own packet from it.

    A gate that only hands packets to branches needs no bounce. It names its links and IN_PORT, and
    the one copy that may go to a switch without a branch is dropped there.

    A leaf knows a host's own packet by its source address, which a router's may not have. So a
    router that receives gets a gate on its port, from which its packets rise along the tree.
    """
    fabric = layout.fabric
    routers = {
        s: bits for s, all_ in layout.routers.items() if (bits := receivers.get(s, 0) & all_)
    }
    rising = {}
    for node in routers:
        while node != summit:
            rising[node] = tree[node]
            node = fabric.peer(node, tree[node])
    carrying = {fabric.peer(node, link) for node, link in rising.items()}
    shape = _cheapest(layout, receivers, tree, summit, price, carrying)
    if routers:
        shape.routers, shape.rising = routers, rising
        shape.burden += sum(map(price, (summit, *routers)))
    if any(len(_pages(layout, s, receivers[s])) != 1 for s in shape.forks if s in receivers):
        return None
    fork, height = shape.forks[summit], fabric.tiers[summit] - 1
    shape.add_waste(height + (height > 1 and len(fork.onward) + len(fork.relays) == 1))
    shape.crossings += height
    shape.gates, shape.meets = (summit,), True
    toll, saved = 0.0, 0
    for _, relay, copies in fork.relays:
        toll, saved = toll + price(relay), saved + len(copies.labelled) - 1
    if fork.labelled or toll - saved >= BOUNCE_CROSSINGS or not _hears_once(layout, shape, summit):
        shape.arrival = bounce
        shape.crossings += BOUNCE_CROSSINGS
        shape.add_waste(BOUNCE_CROSSINGS)
    else:
        while fork.relays:
            _enter_relay(shape, fork, price)
    return shape


def _hears_once(layout: Layout, shape: Shape, summit: int) -> bool:
    """Whether the summit's only link to each other switch of the tree is the tree's own."""
    tree, intact = shape.tree, layout.fabric.intact
    return all(tree[peer] == link for peer, link in intact.adjacent[summit] if peer in tree)


def _cheapest(
    layout: Layout,
    receivers: Bitmaps,
    tree: Tree,
    root: int,
    price: Price,
    forced: Container[int] = (),
) -> Shape:
    """Entries on the root, on `forced` switches, and wherever else one is worth its price."""
    ends, spine_of, kind = layout.fabric.ends, layout.spine_of, layout.space | BITMAP
    switches = layout.fabric.switches
    shape = Shape(tree, root, {}, price(root), 0, len(tree))
    below: dict[int, Fork] = {root: Fork()}
    for node, link in reversed(tree.items()):
        parent = spine_of[link]
        if parent >= 0 and parent != node and node not in below and node not in forced:
            # Most of a large tree: a leaf that one label serves as well as an entry would.
            if parent not in below:
                below[parent] = Fork()
            below[parent].labelled.append((link, kind | receivers[node]))
            continue
        a, b = ends[link]
        parent = a + b - node
        above = below.get(parent) or below.setdefault(parent, Fork())
        fork = below.get(node)
        if node in forced or not switches[parent].set_field:
            copies = 0
        elif fork is None:
            copies = len(pieces := _pages(layout, node, receivers[node]))
        else:
            copies = 0 if fork.onward or fork.relays or not fork.relayable else len(fork.labelled)
        toll = price(node) if copies != 1 else 0
        if not copies or toll < copies - 1:
            shape.forks[node] = _within_ports(layout, shape, node, fork or Fork(), price)
            shape.burden += toll
            above.onward.append(link)
            continue
        if fork is None:
            above.labelled += [(link, kind | piece) for piece in pieces]
            above.paged |= copies > 1
            above.relayable &= link in layout.relays[parent]
        else:
            above.relays.append((link, node, fork))
        if copies > 1:
            shape.add_waste(copies - 1)
            shape.crossings += copies - 1
    shape.forks[root] = _within_ports(layout, shape, root, below[root], price)
    return shape


def _pages(layout: Layout, leaf: int, bits: int) -> list[int]:
    return pages(bits, layout.widths[leaf]) if layout.widths[leaf] else []


def _within_ports(layout: Layout, shape: Shape, switch: int, fork: Fork, price: Price) -> Fork:
    """Keep a rule within twice its switch's ports, by the entries that save copies cheapest."""
    if not fork.relays and not fork.paged:
        return fork
    most = 2 * len(layout.outputs[switch]) - len(layout.host_links[switch]) - 1
    outputs = len(fork.labelled) + len(fork.onward)
    if fork.relays:
        outputs += sum([len(copies.labelled) for _, _, copies in fork.relays])
    if outputs <= most:
        return fork
    fork.relays.sort(key=lambda r: (len(r[2].labelled) - 1) / (1 + price(r[1])))
    while outputs > most and fork.relays and len(fork.relays[-1][2].labelled) > 1:
        outputs -= _enter_relay(shape, fork, price)
    links = [link for link, _ in fork.labelled]
    for link in sorted(set(links), key=lambda link: (-links.count(link), link)):
        if outputs > most and (saved := links.count(link) - 1):
            leaf = layout.fabric.peer(switch, link)
            fork.labelled = [copy for copy in fork.labelled if copy[0] != link]
            outputs -= _enter(shape, fork, (link, leaf, Fork()), saved, price)
    return fork


def _enter_relay(shape: Shape, fork: Fork, price: Price) -> int:
    relay = fork.relays.pop()
    return _enter(shape, fork, relay, len(relay[2].labelled) - 1, price)


def _enter(shape: Shape, fork: Fork, child: tuple[int, int, Fork], saved: int, price: Price) -> int:
    """Give a child an entry after all. Returns the copies that this saves."""
    link, switch, shape.forks[child[1]] = child
    fork.onward.append(link)
    shape.add_waste(-saved)
    shape.crossings -= saved
    shape.burden += price(switch)
    return saved
