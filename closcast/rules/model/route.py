"""A demand is what must be delivered, in the fabric's numbers. A route is how.

A route's rules are of two kinds. A *gate* accepts packets as their senders sent them. Where the
fabric has a way up, the gate marks each packet with the route's *colour*, and from there on only
*branches* of that colour, and static rules, can forward it. Elsewhere a route is *open*: it marks
nothing, and each of its entries takes whatever comes to its address.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from closcast.fabric import Fabric
from closcast.rules.model.table import IPV4, Masked, Match, Rule, family
from closcast.trees import Tree

Bitmaps = dict[int, int]
"""Leaf -> some of its hosts, one bit for each."""
Rules = dict[int, tuple[Rule, ...]]
"""Switch -> some of its rules."""
LinkName = tuple[str, int, str]
"""A link by one end, its port and the other end, which outlast a renumbering."""


@dataclass(slots=True)
class Demand:
    """The traffic of one group, or of one block of groups."""

    senders: Bitmaps
    receivers: Bitmaps
    address: Masked | None = None
    """None until the planner has chosen one."""
    weight: float = 1.0
    sole: int | None = None
    """The host that is its only sender, if it has only one."""
    source: Masked | None = None
    """The source address that its rules require."""
    specific: bool = False
    """It takes its source's packets away from another group at the same address."""
    guarded: tuple[int, ...] = ()
    """If it is `specific`, the hosts that its source could be behind, plugged in or not."""
    by_port: bool = False
    """Its gates admit only its senders' own ports."""
    may_stray: bool = False
    exact: bool = False

    @property
    def match(self) -> Match:
        eth_type = family(self.address.value) if self.address else IPV4
        return Match(None, eth_type, None, None, self.source, self.address)

    @property
    def climbs(self) -> bool:
        """Whether its gate may lie above the leaves, on the way up."""
        return not self.by_port and (self.address is None or self.address.mask & 1 == 1)


@dataclass(slots=True)
class Route:
    """The rules that carry one demand, and what an update needs to know about them."""

    encoding: str
    rules: Rules
    links: tuple[int, ...]
    """The links between switches that it uses. In a tree, parents come first."""
    cost: float
    """Link crossings for one packet."""
    waste: float = 0
    """The crossings that more entries would save."""
    roots: tuple[int, ...] = ()
    """One for each part of the fabric that it serves; none if the links are no tree."""
    colour: int | None = None
    entrances: tuple[int, ...] = ()
    """In an open route, the leaves whose entries are its gates."""
    high_gate: int | None = None
    """The switch above the leaves that holds its gate, to which the way up must lead."""
    weight: float = 1.0
    damaged: bool = False
    """Planned while links were down, so their return may shorten it."""

    @property
    def at_ingress(self) -> bool:
        """It has nothing but gates, which label a packet for its whole way."""
        return self.colour is None and not self.entrances

    def tree(self, fabric: Fabric) -> Tree:
        """Node -> the link towards its root."""
        tree: Tree = {}
        for link in self.links:
            a, b = fabric.ends[link]
            tree[b if a in tree or a in self.roots else a] = link
        return tree


def nothing() -> Route:
    return Route("exact", {}, (), 0)


def together(routes: Sequence[Route]) -> Route:
    """Several routes as one: those of a fabric's parts, or all that take part in a move."""
    if len(routes) == 1:
        return routes[0]
    whole = nothing()
    for route in routes:
        for switch, rules in route.rules.items():
            whole.rules[switch] = whole.rules.get(switch, ()) + rules
        whole.links += route.links
        whole.roots += route.roots
        whole.entrances += route.entrances
        whole.cost, whole.waste = max(whole.cost, route.cost), max(whole.waste, route.waste)
        whole.encoding = route.encoding if whole.encoding == "exact" else whole.encoding
        whole.colour = whole.colour if route.colour is None else route.colour
        whole.high_gate = whole.high_gate if route.high_gate is None else route.high_gate
    return whole


def rerooted(fabric: Fabric, tree: Tree, root: int) -> Tree:
    """The same links, hanging from another of the tree's nodes."""
    turned, rest, node = {}, dict(tree), root
    while node in rest:
        link = rest.pop(node)
        node = fabric.peer(node, link)
        turned[node] = link
    return turned | rest


def pruned(fabric: Fabric, tree: Tree, terminals: Iterable[int]) -> Tree:
    """The tree without its branches that hold no terminal."""
    needed, ends = set(terminals), fabric.ends
    for node, link in reversed(tree.items()):
        if node in needed:
            needed.update(ends[link])
    return {node: link for node, link in tree.items() if node in needed}


def acyclic(fabric: Fabric, links: Iterable[int]) -> Iterator[int]:
    """Each of these links that closes no cycle with those before it, as in Kruskal's method."""
    leader: dict[int, int] = {}

    def find(node: int) -> int:
        while (above := leader.get(node, node)) != node:
            leader[node] = node = leader.get(above, above)
        return node

    for link in links:
        a, b = map(find, fabric.ends[link])
        if a != b:
            leader[a] = b
            yield link


def by_name(route: Route, fabric: Fabric) -> dict[str, Any]:
    """A route's fields, with names in place of this fabric's numbers."""
    names = fabric.names
    return {
        **{key: getattr(route, key) for key in _NUMBERLESS},
        "rules": {names[switch]: rules for switch, rules in route.rules.items()},
        "links": [name_link(fabric, link) for link in route.links],
        "roots": [names[root] for root in route.roots],
        "entrances": [names[leaf] for leaf in route.entrances],
        "high_gate": None if route.high_gate is None else names[route.high_gate],
    }


def by_number(named: dict[str, Any], fabric: Fabric) -> Route:
    """Undoes `by_name`. If the fabric lacks a piece of the route, it is no tree any more."""

    def switches(names: Iterable[str]) -> dict[int, str]:
        nodes = ((fabric.index.get(name, len(fabric.names)), name) for name in names)
        return {node: name for node, name in nodes if fabric.is_switch(node)}

    route = Route(
        rules={node: named["rules"][name] for node, name in switches(named["rules"]).items()},
        links=find_links(fabric, named["links"]),
        roots=tuple(switches(named["roots"])),
        entrances=tuple(switches(named["entrances"])),
        high_gate=next(iter(switches([named["high_gate"]])), None),
        **{key: named[key] for key in _NUMBERLESS},
    )
    whole = (len(route.links), len(route.roots)) == (len(named["links"]), len(named["roots"]))
    return route if whole else replace(route, roots=())


_NUMBERLESS = "encoding", "cost", "waste", "colour", "weight", "damaged"


def name_link(fabric: Fabric, number: int) -> LinkName:
    link = fabric.links[number]
    return link.a, link.a_port, link.b


def find_links(fabric: Fabric, names: Iterable[LinkName]) -> tuple[int, ...]:
    """Those of these links that the fabric has."""
    links = []
    for a, port, b in names:
        node = fabric.index.get(a)
        link = None if node is None else fabric.ports[node].get(port)
        if node is not None and link is not None and fabric.names[fabric.peer(node, link)] == b:
            links.append(link)
    return tuple(links)
