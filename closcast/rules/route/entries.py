"""Writes a route's rules from its shape. Nothing else knows what they look like.

An entry sends a packet to every neighbour that has receivers behind it. A switch never sends a
packet back where it came from, so the one entry serves all senders.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Climb, Demand, Rules
from closcast.rules.model.table import Action, Masked, Match, Output, Rule
from closcast.rules.route.shapes import leaf_pages
from closcast.rules.static.fixed import decoding
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import BACK
from closcast.trees import Tree

_WIPE = labels.write(labels.PLAIN)

Inlet = tuple[int, int]
"""A switch, and a link by which packets come in."""


class TreeShape(NamedTuple):
    """One tree, and what each of its switches does.

    One without an entry decodes a bitmap if it has no children, and otherwise relays.
    """

    root: int
    links: tuple[int, ...]
    """Parents first."""
    hosts: Sequence[int]
    """For the root, and then the far end of each link, the bitmap of its receivers."""
    gates: tuple[int, ...]
    """The switches whose gate takes packets from any port."""
    forks: tuple[int, ...]
    """The switches with an entry for packets that other switches send."""
    ported: tuple[Inlet, ...] = ()
    """The gates that take one host's port."""
    inlets: tuple[Inlet, ...] = ()
    """In an open route, the entries of those forks that must not take packets from hosts."""
    rising: tuple[int, ...] = ()
    """The switches whose entries also send towards the root."""
    climb: Climb | None = None

    def branches(self, layout: Layout, *, is_open: bool) -> Sequence[int]:
        """The forks that need an entry beside the gates and the inlets."""
        if is_open:
            named = layout.host_links if self.ported else None
            return [s for s in self.forks if s not in self.gates and not (named and named[s])]
        gates = {*self.gates, *[switch for switch, _ in self.ported]} if self.ported else self.gates
        return self.forks if len(gates) > 1 else [s for s in self.forks if s not in gates]


def packed(bitmaps: Sequence[int]) -> Sequence[int]:
    """A shape's `hosts`, in a fifth of a tuple's memory if its leaves are small enough."""
    try:
        return array("I", bitmaps)
    except OverflowError:
        return tuple(bitmaps)


def leaf_gates(
    layout: Layout, demand: Demand, leaf: int, actions: Sequence[Action]
) -> tuple[Rule, ...]:
    """The gates by which a leaf does this with its senders' packets."""
    if not demand.by_port:
        return (gate(layout, demand.match, demand.specific, actions),)
    links = layout.hosts_of(leaf, demand.senders[leaf])
    matches = (by_port(layout, demand.match, leaf, link) for link in links)
    return tuple(gate(layout, match, demand.specific, actions) for match in matches)


def by_port(layout: Layout, match: Match, switch: int, link: int) -> Match:
    return Match(layout.outputs[switch][link].port, *match[1:])


def gate(layout: Layout, match: Match, specific: bool, actions: Sequence[Action]) -> Rule:
    rank = layout.priority + priority.gate(match, specific=specific)
    return Rule(layout.table, rank, match, tuple(actions))


def write(
    layout: Layout, shape: TreeShape, match: Match, specific: bool, colour: int | None
) -> tuple[Rules, Rules]:
    """A shape's gates, and its other rules. With no colour they are open."""
    outputs = _Outputs(layout, shape)
    gates: dict[int, tuple[Rule, ...]] = {}
    branches: dict[int, tuple[Rule, ...]] = {}
    mark = None if colour is None else layout.space | labels.COLOUR | colour
    for switch in shape.gates:
        if shape.climb and mark:
            gates[switch] = (_high_gate(layout, shape.climb, match, outputs, mark),)
        else:
            gates[switch] = (gate(layout, match, specific, outputs.accepting(switch, mark)),)
    for rules, inlets in (gates, shape.ported), (branches, shape.inlets):
        for switch, link in inlets:
            own, actions = by_port(layout, match, switch, link), outputs.accepting(switch, mark)
            rules[switch] = (*rules.get(switch, ()), gate(layout, own, specific, actions))
    if mark is None:
        for switch in shape.branches(layout, is_open=True):
            branches[switch] = (gate(layout, match, specific, outputs.accepting(switch, None)),)
        return gates, branches
    marked = Match(None, match[1], Masked(mark, labels.WHOLE), None, match[4], match[5])
    meets, rank = bool(shape.climb and shape.climb.leaf is None), layout.priority + priority.BRANCH
    for switch in shape.branches(layout, is_open=False):
        branches[switch] = (Rule(layout.table, rank, marked, *outputs.branching(switch, meets)),)
    return gates, branches


class _Outputs:
    """What each switch of a shape sends: to its hosts, to other entries, and under labels."""

    def __init__(self, layout: Layout, shape: TreeShape) -> None:
        self._layout = layout
        forks, ends, spine_of = set(shape.forks), layout.fabric.ends, layout.spine_of
        self._hosts = hosts = {shape.root: shape.hosts[0]}
        self._onward: dict[int, list[Output]] = {}
        self._copies: dict[int, list[tuple[int, int]]] = {}
        onward, copies, kind = self._onward, self._copies, layout.space | labels.BITMAP
        owners = forks.union(shape.gates, [switch for switch, _ in shape.ported]) - hosts.keys()
        leaves_decode = not any(map(layout.host_links.__getitem__, owners))
        tree: Tree = {}
        for link, bits in zip(shape.links, shape.hosts[1:], strict=True):
            if bits and leaves_decode and (spine := spine_of[link]) >= 0:
                # Most of a large tree: a leaf that has no entry, and needs one label.
                if spine not in copies:
                    copies[spine] = []
                copies[spine].append((link, kind | bits))
            else:
                a, b = ends[link]
                node = b if a in hosts else a
                tree[node], hosts[node] = link, bits
        for some in copies.values():
            some.reverse()
        for node, link in reversed(tree.items()):
            a, b = ends[link]
            parent, bits = a + b - node, hosts[node]
            if node in forks:
                if bits or node in onward or node in copies:
                    onward.setdefault(parent, []).append(layout.outputs[parent][link])
            elif node in copies:
                children = layout.relays[node]
                relayed = [(link, children[down] | label) for down, label in copies[node]]
                copies.setdefault(parent, []).extend(relayed)
            elif bits >> layout.widths[node]:
                paged = [(link, kind | piece) for piece in leaf_pages(layout, node, bits)]
                copies.setdefault(parent, []).extend(paged)
            elif bits:
                copies.setdefault(parent, []).append((link, kind | bits))
        for node in shape.rising:
            onward.setdefault(node, []).append(layout.outputs[node][tree[node]])

    def accepting(self, switch: int, mark: int | None, *also: Output) -> tuple[Action, ...]:
        """A gate's actions, or an open entry's. Its own hosts get the frame as it is."""
        actions = self._delivering(switch)
        if onward := self._onward.get(switch):
            actions += [labels.write(mark), *onward, *also] if mark else onward
        return (*actions, *self._labelling(switch))

    def branching(self, switch: int, meets: bool) -> tuple[tuple[Action, ...], int | None]:
        """Where senders meet, only a leaf's decoder can tell a packet's sender from the others."""
        layout, bits = self._layout, self._hosts[switch]
        actions = (*self._onward.get(switch, ()), *self._labelling(switch))
        if not (bits and meets):
            return (*actions, _WIPE, *self._delivering(switch)) if bits else actions, None
        (piece,) = leaf_pages(layout, switch, bits)
        decode, goto = decoding(layout, switch, piece >> labels.PAGE_SHIFT)
        return (*actions, labels.write(layout.space | labels.BITMAP | piece), *decode), goto

    def _delivering(self, switch: int) -> list[Action]:
        if not (bits := self._hosts[switch]):
            return []
        links = self._layout.hosts_of(switch, bits)
        return list(map(self._layout.outputs[switch].__getitem__, links))

    def _labelling(self, switch: int) -> list[Action]:
        outputs, label_as = self._layout.outputs[switch], labels.write
        actions: list[Action] = []
        for link, label in self._copies.get(switch, ()):
            actions += label_as(label), outputs[link]
        return actions


def _high_gate(layout: Layout, climb: Climb, match: Match, outputs: _Outputs, mark: int) -> Rule:
    switch, arrival, leaf = climb
    if arrival is None:
        return gate(layout, match, False, outputs.accepting(switch, mark, BACK))
    came_by, match = layout.outputs[switch][arrival], by_port(layout, match, switch, arrival)
    actions = tuple([BACK if a is came_by else a for a in outputs.accepting(switch, mark)])
    if leaf is not None:
        return gate(layout, match, False, actions)
    match = match._replace(eth_src=Masked(layout.space | labels.BOUNCED, labels.WHOLE))
    return Rule(layout.table, layout.priority + priority.BOUNCED, match, actions)
