"""A demand is what must be delivered, in the fabric's numbers. A route is how.

A route's rules are of two kinds. A *gate* accepts packets as their senders sent them. Where the
fabric has a way up, the gate marks each packet with the route's *colour*, and from there on only
*branches* of that colour, and static rules, can forward it. Elsewhere a route is *open*: it marks
nothing, and each of its entries takes whatever comes to its address.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from types import MappingProxyType
from typing import Any, NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model.table import IPV4, Masked, Match, Rule, family
from closcast.trees import Tree

Bitmaps = dict[int, int]
"""Leaf -> some of its hosts, one bit for each."""
Rules = Mapping[int, tuple[Rule, ...]]
"""Switch -> some of its rules."""
LinkName = tuple[str, int, str]
"""A link by one end, its port and the other end, which outlast a renumbering."""

NO_RULES: Rules = MappingProxyType({})


class Demand(NamedTuple):
    """The traffic of one group, or of one block of groups."""

    senders: Bitmaps
    receivers: Bitmaps
    address: Masked | None = None
    """None only while the planner is choosing one. An encoding always finds it set."""
    weight: float = 1.0
    sole: int | None = None
    """The host that is its only sender, if it has only one."""
    source: Masked | None = None
    """The source address that its rules require."""
    specific: bool = False
    """It takes its source's packets away from another group at the same address."""
    by_port: bool = False
    """Its gates on the leaves admit only its senders' own ports."""
    climbs: bool = False
    """Its gate may lie above the leaves, on the way up."""
    may_stray: bool = False
    exact: bool = False
    reserves: bool = False
    """It has a rate, so its route's traffic is the most that any one sender could cause."""

    @property
    def match(self) -> Match:
        eth_type = family(self.address.value) if self.address else IPV4
        return Match(None, eth_type, None, None, self.source, self.address)


class Climb(NamedTuple):
    """A gate above the leaves, to which the way up must lead."""

    gate: int
    arrival: int | None
    """The link that packets must come in by, if the gate names one."""
    leaf: int | None
    """The only sender's. None if all senders meet at the gate."""


class Traffic(NamedTuple):
    """What a route puts on the links between switches."""

    arcs: Sequence[int]
    shares: Sequence[float] | None = None
    """For each arc, the copies that it carries of an average packet. None is one on each."""

    @classmethod
    def of(cls, shares: Mapping[int, float]) -> Traffic:
        return cls(array("i", shares), array("f", shares.values()))

    def items(self) -> Iterator[tuple[int, float]]:
        return zip(self.arcs, self.shares or [1] * len(self.arcs), strict=True)


class Route:
    """How one demand is carried. Made like this, from finished rules, they are all gates.

    `links` are the links between switches that it uses, and `cost` its link crossings for one
    packet. Without `traffic`, each link counts as carrying one copy each way.
    """

    __slots__ = (
        "branches",
        "climb",
        "colour",
        "cost",
        "encoding",
        "entries",
        "gates",
        "is_detour",
        "is_open",
        "links",
        "past",
        "price",
        "roots",
        "traffic",
        "waste",
    )

    def __init__(
        self,
        encoding: str,
        rules: Rules,
        links: Sequence[int],
        cost: float,
        waste: float = 0,
        roots: tuple[int, ...] = (),
        *,
        traffic: Traffic | None = None,
        branches: Rules = NO_RULES,
    ) -> None:
        self.encoding, self.links, self.cost = encoding, links, cost
        self.gates, self.branches = rules, branches
        """Its finished rules."""
        self.entries = {switch: len(some) for switch, some in merged(rules, branches).items()}
        """Switch -> how many flow entries it takes there."""
        self.traffic = traffic or Traffic([2 * link + way for link in links for way in (0, 1)])
        self.waste = waste
        """The crossings that more entries would save."""
        self.price = 0.0
        """What its encoding took its entries to cost, if that is more than their usual price."""
        self.roots = roots
        """If `links` are trees, with parents first: one root for each part of the fabric."""
        self.colour: int | None = None
        self.is_open = False
        self.is_detour = False
        """It may be longer than it would be on a whole and empty fabric."""
        self.climb: Climb | None = None
        self.past: tuple[int, ...] = ()
        """The links that it has given up since it took its colour."""

    @property
    def rules(self) -> Rules:
        return merged(*self.written())

    def written(self) -> tuple[Rules, Rules]:
        """Its gates, and its other rules."""
        return self.gates, self.branches

    def guard(self, gates: Iterable[tuple[int, Rule]]) -> None:
        """Add these gates, each on its switch, where the route has none in the same place."""
        own = {(s, rule.key) for s, rules in self.written()[0].items() for rule in rules}
        for switch, gate in gates:
            if (switch, gate.key) not in own:
                self.gates = merged(self.gates, {switch: (gate,)})
                self.entries[switch] = self.entries.get(switch, 0) + 1

    def saving(self, switch: int) -> float:
        """About how many crossings its entries on a switch save. Infinite if it must have them."""
        return inf if self.encoding == "prefix" else 1

    def tree(self, fabric: Fabric) -> Tree:
        """Node -> the link towards its root."""
        return hanging(fabric, self.roots, self.links)


def nothing() -> Route:
    return Route("exact", NO_RULES, (), 0)


def merged(one: Rules, other: Rules) -> Rules:
    if not (one and other):
        return one or other
    return {**one, **{switch: one.get(switch, ()) + rules for switch, rules in other.items()}}


def hanging(fabric: Fabric, roots: Sequence[int], links: Iterable[int]) -> Tree:
    """The trees that these links make, given with parents first."""
    tree: Tree = {}
    ends = fabric.ends
    for link in links:
        a, b = ends[link]
        tree[b if a in tree or a in roots else a] = link
    return tree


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
    """A route as finished rules, with names in place of this fabric's numbers."""
    names, (gates, branches), climb = fabric.names, route.written(), route.climb
    return {
        **{key: getattr(route, key) for key in _NUMBERLESS},
        "gates": {names[switch]: rules for switch, rules in gates.items()},
        "branches": {names[switch]: rules for switch, rules in branches.items()},
        "links": [name_link(fabric, link) for link in route.links],
        "roots": [names[root] for root in route.roots],
        "traffic": [[*name_link(fabric, arc >> 1), arc & 1, n] for arc, n in route.traffic.items()],
        "climb": climb
        and [
            names[climb.gate],
            None if climb.arrival is None else fabric.port(climb.gate, climb.arrival),
            None if climb.leaf is None else names[climb.leaf],
        ],
    }


def by_number(named: Mapping[str, Any], fabric: Fabric) -> Route:
    """Undoes `by_name`. If the fabric lacks a piece of the route, it is no tree any more."""
    nodes = {
        n: s
        for n in (*named["gates"], *named["branches"], *named["roots"])
        if fabric.is_switch(s := fabric.index.get(n, len(fabric.names)))
    }
    gates, branches = (
        {nodes[name]: rules for name, rules in named[role].items() if name in nodes}
        for role in ("gates", "branches")
    )
    links, roots = find_links(fabric, named["links"]), tuple(map(nodes.get, named["roots"]))
    is_whole = len(links) == len(named["links"]) and None not in roots
    arcs = {
        2 * x + way: n for *name, way, n in named["traffic"] for x in find_links(fabric, [name])
    }
    route = Route(
        "", gates, links, 0, traffic=Traffic.of(arcs) if arcs else None, branches=branches
    )
    route.roots = tuple(nodes[name] for name in named["roots"]) if is_whole else ()
    for key in _NUMBERLESS:
        setattr(route, key, named[key])
    if named["climb"] and named["climb"][0] in nodes:
        name, port, leaf = named["climb"]
        arrival = None if port is None else fabric.ports[nodes[name]].get(port, -1)
        route.climb = Climb(nodes[name], arrival, leaf and fabric.index.get(leaf, -1))
    return route


_NUMBERLESS = "encoding", "cost", "waste", "colour", "is_open", "is_detour"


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
