"""A demand is what must be delivered, in the fabric's numbers. A route is how."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from closcast.fabric import Fabric
from closcast.rules.model import priority
from closcast.rules.model.table import IPV4, Masked, Match, Rule
from closcast.trees import Tree

_NOBODY: frozenset[int] = frozenset()
_NOWHERE: Mapping[int, int] = MappingProxyType({})


@dataclass(slots=True)
class Demand:
    """The traffic of one group, or of one block of merged groups."""

    senders: dict[int, int]
    """Leaf -> the bitmap of its senders."""
    receivers: dict[int, int]
    """Leaf -> the bitmap of its receivers."""
    address: Masked | None = None
    """None until the planner has chosen one."""
    source: Masked | None = None
    band: int = priority.GROUP
    weight: float = 1.0
    private: bool = False
    exact: bool = False
    covered: bool = False
    """Broader entries may match these packets too."""
    climbs: bool = False
    """Its packets may take the static way up, with no entry on the sender's leaf."""

    @property
    def match(self) -> Match:
        return Match(None, IPV4, None, None, self.source, self.address)


@dataclass(slots=True)
class Route:
    """The rules that carry one demand, and what an update needs to know about them."""

    encoding: str
    rules: dict[int, tuple[Rule, ...]]
    """Switch -> its entries for this demand."""
    links: tuple[int, ...]
    """The links between switches that it uses. In a tree, parents come first."""
    cost: float
    """Link crossings for one packet."""
    waste: float = 0
    """The crossings that more entries would save."""
    roots: tuple[int, ...] = ()
    """One for each part of the fabric that has senders; none if the links are no tree."""
    at_ingress: bool = False
    """One rule on each sender's leaf labels a packet for its whole way."""
    climbers: Mapping[int, int] = field(default_factory=lambda: _NOWHERE)
    """Switch -> depth, for the switches that pass senders' packets up without an entry."""
    hairpins: frozenset[int] = _NOBODY
    """The climbers that get those packets back, for receivers below them."""
    senders: Mapping[int, int] = field(default_factory=lambda: _NOWHERE)
    weight: float = 1.0
    covered: bool = False
    """These three are as in `Demand`."""
    damaged: bool = False
    """Planned while links were down, so their return may shorten it."""

    def tree(self, fabric: Fabric) -> Tree:
        """Node -> the link towards its root."""
        return tree_of(fabric, self.roots, self.links)


def tree_of(fabric: Fabric, roots: Sequence[int], links: Sequence[int]) -> Tree:
    """The tree whose links, parents first, are these."""
    tree: Tree = {}
    for link in links:
        a, b = fabric.ends[link]
        tree[b if a in tree or a in roots else a] = link
    return tree


def rerooted(fabric: Fabric, tree: Tree, root: int) -> Tree:
    """The same links, with the part that holds `root` hanging from it."""
    turned, rest, node = {}, dict(tree), root
    while node in rest:
        link = rest.pop(node)
        node = fabric.peer(node, link)
        turned[node] = link
    return turned | rest


def pruned(fabric: Fabric, tree: Tree, terminals: Iterable[int]) -> Tree:
    """The tree without its branches that hold no terminal."""
    needed = set(terminals)
    for node, link in reversed(tree.items()):
        if node in needed:
            needed.add(fabric.peer(node, link))
    return {node: link for node, link in tree.items() if node in needed}


def renumbered(route: Route, old: Fabric, new: Fabric) -> Route:
    """The same route in another fabric's numbers. If a piece is gone, only its rules remain."""
    if old.intact is new.intact:
        return route
    nodes = {
        node: new.index[old.names[node]]
        for node in (*route.rules, *route.climbers, *route.roots)
        if old.names[node] in new.index
    }
    rules = {nodes[node]: some for node, some in route.rules.items() if node in nodes}
    links = find_links(new, [name_link(old, link) for link in route.links])
    if links is None or any(node not in nodes for node in (*route.rules, *route.roots)):
        return Route(
            route.encoding, rules, (), route.cost, weight=route.weight, covered=route.covered
        )
    return replace(
        route,
        rules=rules,
        links=links,
        senders={nodes[leaf]: bits for leaf, bits in route.senders.items() if leaf in nodes},
        roots=tuple(nodes[root] for root in route.roots),
        climbers={nodes[node]: depth for node, depth in route.climbers.items()},
        hairpins=frozenset(nodes[node] for node in route.hairpins),
    )


LinkName = tuple[str, int, str]


def name_link(fabric: Fabric, number: int) -> LinkName:
    """A link by one end, its port and the other end, which outlast a renumbering."""
    link = fabric.links[number]
    return link.a, link.a_port, link.b


def find_links(fabric: Fabric, names: Iterable[LinkName]) -> tuple[int, ...] | None:
    """The links with these names, or None if the fabric lacks one."""
    links = []
    for a, port, b in names:
        node = fabric.index.get(a)
        link = None if node is None else fabric.ports[node].get(port)
        if node is None or link is None or fabric.names[fabric.peer(node, link)] != b:
            return None
        links.append(link)
    return tuple(links)
