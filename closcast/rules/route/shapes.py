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
from typing import NamedTuple

from closcast.rules.model.labels import pages
from closcast.rules.model.route import Bitmaps, Climb
from closcast.rules.route.room import Price
from closcast.rules.static.layout import Layout
from closcast.trees import Tree, pruned, rerooted

BOUNCE_CROSSINGS = 2


class DemandPart(NamedTuple):
    """A demand's members in one connected part of the fabric."""

    senders: Bitmaps
    receivers: Bitmaps


class Fork:
    """What one switch sends away from the root."""

    __slots__ = ("labelled", "onward", "paged", "relayable", "relays")

    def __init__(self) -> None:
        self.labelled: list[int] = []
        """The link of each copy to a leaf that decodes it."""
        self.onward = 0
        """How many of its children have an entry."""
        self.relays: list[tuple[int, Fork]] = []
        """Each child that relays, with the copies that it passes on."""
        self.paged = False
        """Some leaf takes several copies."""
        self.relayable = True
        """It has a static rule for the link of each labelled copy."""


class Outline:
    """A shape while it is being compared with others."""

    __slots__ = (
        *("burden", "climb", "crossings", "down", "forks", "gates"),
        *("rising", "root", "routers", "tree", "waste"),
    )

    def __init__(self, tree: Tree, root: int, burden: float) -> None:
        self.tree, self.root = tree, root
        self.down = tree
        """The part of the tree that has receivers below it."""
        self.forks: dict[int, Fork] = {}
        """The switches with an entry for packets that other switches send."""
        self.burden = burden
        """The price of its entries, plus the crossings that it wastes."""
        self.waste: float = 0
        self.crossings: float = len(tree)
        """Between switches, for a packet from the first sender's leaf."""
        self.gates: Collection[int] = (root,)
        self.rising: Collection[int] = ()
        """The switches whose entries also send towards the root."""
        self.climb: Climb | None = None
        self.routers: Bitmaps | None = None
        """If senders meet, the routers among its receivers, each of which has a gate of its own."""

    def relays(self) -> list[int]:
        return [switch for switch, _ in self.forks[self.root].relays]

    def has_labels(self) -> bool:
        for fork in self.forks.values():
            if fork.labelled or fork.relays:
                return True
        return bool(self.climb and self.climb.leaf is None)

    def add_waste(self, crossings: float) -> None:
        self.waste += crossings
        self.burden += crossings


def from_sender(
    layout: Layout,
    receivers: Bitmaps,
    tree: Tree,
    leaf: int,
    climbed: Sequence[int],
    price: Price,
) -> Outline:
    """`tree` hangs from the sender's leaf, and the gate lies at the end of the links `climbed`."""
    if not climbed:
        return _cheapest(layout, receivers, tree, leaf, price)
    fabric, gate = layout.fabric, leaf
    for link in climbed:
        gate = fabric.peer(gate, link)
    hung = rerooted(fabric, tree, gate)
    outline = _cheapest(layout, receivers, pruned(fabric, hung, receivers), gate, price)
    outline.tree, outline.climb = hung, Climb(gate, climbed[-1], leaf)
    outline.crossings += len(climbed)
    outline.add_waste(len(outline.down) + len(climbed) - len(tree))
    return outline


def from_leaves(layout: Layout, part: DemandPart, tree: Tree, root: int, price: Price) -> Outline:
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
    outline = _cheapest(layout, part.receivers, down, top, price, carrying)
    # An open entry takes packets from any host of its leaf, so it must serve them in full.
    risers = carrying.union(sending, () if marked else outline.forks)
    outline.rising = rising = {node for node in risers if heard[node] < everyone}
    for node in sorted((carrying & rising).difference(outline.forks)):
        outline.forks[node] = Fork()
        outline.burden += price(node)
    if marked:  # A gate is an entry of its own, beside any branch.
        outline.burden += sum(map(price, part.senders))
    node = next(iter(part.senders))
    while node != top:
        outline.crossings += (node in rising) - (node in down)
        node = fabric.peer(node, tree[node])
    outline.tree, outline.gates = tree, part.senders
    return outline


def from_summit(
    layout: Layout, receivers: Bitmaps, tree: Tree, summit: int, bounce: int, price: Price
) -> Outline | None:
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
    rising = set()
    for node in routers:
        while node != summit:
            rising.add(node)
            node = fabric.peer(node, tree[node])
    carrying = {fabric.peer(node, tree[node]) for node in rising}
    outline = _cheapest(layout, receivers, tree, summit, price, carrying)
    if routers:
        outline.routers, outline.rising = routers, rising
        outline.burden += sum(map(price, (summit, *routers)))
    if any(len(leaf_pages(layout, s, receivers[s])) != 1 for s in outline.forks if s in receivers):
        return None
    fork, height = outline.forks[summit], fabric.tiers[summit] - 1
    outline.add_waste(height + (height > 1 and fork.onward + len(fork.relays) == 1))
    outline.crossings += height
    toll, saved = 0.0, 0
    for relay, copies in fork.relays:
        toll, saved = toll + price(relay), saved + len(copies.labelled) - 1
    if fork.labelled or toll - saved >= BOUNCE_CROSSINGS or not _hears_once(layout, tree, summit):
        outline.climb = Climb(summit, bounce, None)
        outline.crossings += BOUNCE_CROSSINGS
        outline.add_waste(BOUNCE_CROSSINGS)
    else:
        outline.climb = Climb(summit, None, None)
        while fork.relays:
            _enter_relay(outline, fork, price)
    return outline


def leaf_pages(layout: Layout, leaf: int, bits: int) -> list[int]:
    """The labels that reach some hosts of a leaf. None do, if it decodes no bitmaps."""
    return pages(bits, layout.widths[leaf]) if layout.widths[leaf] else []


def _hears_once(layout: Layout, tree: Tree, summit: int) -> bool:
    """Whether the summit's only link to each other switch of the tree is the tree's own."""
    intact = layout.fabric.intact
    return all(tree[peer] == link for peer, link in intact.adjacent[summit] if peer in tree)


def _cheapest(
    layout: Layout,
    receivers: Bitmaps,
    tree: Tree,
    root: int,
    price: Price,
    forced: Container[int] = (),
) -> Outline:
    """Entries on the root, on `forced` switches, and wherever else one is worth its price."""
    ends, spine_of, switches = layout.fabric.ends, layout.spine_of, layout.fabric.switches
    outline = Outline(tree, root, price(root))
    below: dict[int, Fork] = {root: Fork()}
    for node, link in reversed(tree.items()):
        parent = spine_of[link]
        if parent != node and parent >= 0 and node not in below and node not in forced:
            # Most of a large tree: a leaf that one label serves as well as an entry would.
            if parent not in below:
                below[parent] = Fork()
            below[parent].labelled.append(link)
            continue
        a, b = ends[link]
        parent = a + b - node
        above = below.get(parent) or below.setdefault(parent, Fork())
        fork = below.get(node)
        if node in forced or not switches[parent].set_field:
            copies = 0
        elif fork is None:
            copies = len(leaf_pages(layout, node, receivers[node]))
        else:
            copies = 0 if fork.onward or fork.relays or not fork.relayable else len(fork.labelled)
        toll = price(node) if copies != 1 else 0
        if not copies or toll < copies - 1:
            outline.forks[node] = _within_ports(layout, outline, node, fork or Fork(), price)
            outline.burden += toll
            above.onward += 1
            continue
        if fork is None:
            above.labelled += [link] * copies
            above.paged |= copies > 1
            above.relayable &= link in layout.relays[parent]
        else:
            above.relays.append((node, fork))
        if copies > 1:
            outline.add_waste(copies - 1)
            outline.crossings += copies - 1
    outline.forks[root] = _within_ports(layout, outline, root, below[root], price)
    return outline


def _within_ports(layout: Layout, outline: Outline, switch: int, fork: Fork, price: Price) -> Fork:
    """Keep a rule within twice its switch's ports, by the entries that save copies cheapest."""
    if not fork.relays and not fork.paged:
        return fork
    most = 2 * len(layout.outputs[switch]) - len(layout.host_links[switch]) - 1
    outputs = len(fork.labelled) + fork.onward
    if fork.relays:
        outputs += sum([len(copies.labelled) for _, copies in fork.relays])
    if outputs <= most:
        return fork
    fork.relays.sort(key=lambda r: (len(r[1].labelled) - 1) / (1 + price(r[0])))
    while outputs > most and fork.relays and len(fork.relays[-1][1].labelled) > 1:
        outputs -= _enter_relay(outline, fork, price)
    links = fork.labelled
    for link in sorted(set(links), key=lambda link: (-links.count(link), link)):
        if outputs > most and (saved := links.count(link) - 1):
            leaf = layout.fabric.peer(switch, link)
            fork.labelled = [other for other in fork.labelled if other != link]
            outputs -= _enter(outline, fork, (leaf, Fork()), saved, price)
    return fork


def _enter_relay(outline: Outline, fork: Fork, price: Price) -> int:
    relay = fork.relays.pop()
    return _enter(outline, fork, relay, len(relay[1].labelled) - 1, price)


def _enter(outline: Outline, fork: Fork, child: tuple[int, Fork], saved: int, price: Price) -> int:
    """Give a child an entry after all. Returns the copies that this saves."""
    switch, outline.forks[child[0]] = child
    fork.onward += 1
    outline.add_waste(-saved)
    outline.crossings -= saved
    outline.burden += price(switch)
    return saved
