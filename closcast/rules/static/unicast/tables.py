"""Writes each switch's unicast routes as few rules.

From the top priority down, a table holds the switch's own hosts, blocks of leaves, and the portions
that spread all other traffic over the uplinks. Blocks are aggregated by the method of Draves et
al. (ORTC). A rule's priority follows from its match, so a change leaves the other rules alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from closcast.fabric.model import Fabric
from closcast.rules.model.priority import CURB
from closcast.rules.model.table import Masked, Match, Output, Rule
from closcast.rules.static.unicast.addresses import (
    BY_IPV4,
    BY_MAC,
    AddressBlock,
    Portions,
    Space,
    blocks,
    both,
    portion_choices,
    ranges,
)
from closcast.rules.static.unicast.paths import UP, Routes, repaired_routes, scatter, whole_routes

_PORTION_PRIORITY = CURB + 1
BLOCK_PRIORITY = 10
HOST_PRIORITY = 37
"""The highest that a finished table uses. The next two are for the steps of a change."""

_DROP = -2


class _Route(NamedTuple):
    priority: int
    pattern: Masked
    hop: int
    """A link, or _DROP."""


def unicast_rules(
    fabric: Fabric, budgets: Sequence[int | None], space: Space = BY_IPV4
) -> list[list[Rule]]:
    """For each switch, rules that take every host's address to that host's first live link.

    They are in table 0, and match no multicast address. A switch spreads its traffic over fewer
    uplinks to keep within its budget, and gets the smallest table if even that is over.
    """
    layouts = _LAYOUTS.setdefault(fabric.intact, {})
    if space not in layouts:
        layouts[space] = _Layout(fabric.intact, space)
    writer = _Writer(fabric, layouts[space])
    return [writer.rules(switch, budget) for switch, budget in enumerate(budgets)]


def routed(fabric: Fabric) -> list[Match]:
    """All that the routes of any switch may match, whatever has failed."""
    if fabric.intact not in _ROUTED:
        _ROUTED[fabric.intact] = [
            space.match(space.prefix(some))
            for space in (BY_IPV4, BY_MAC)[: 1 + fabric.has_ipv6]
            for some in ranges(space, map(space.address, fabric.hosts))
        ]
    return _ROUTED[fabric.intact]


def address_rule(space: Space, priority: int, pattern: Masked, port: int | None) -> Rule:
    """A rule that sends some addresses to a port, or with None drops them."""
    actions = () if port is None else (Output(port),)
    return Rule(0, priority, space.match(pattern), actions)


class _Layout:
    """What no failure between switches changes, kept for as long as its fabric lives."""

    def __init__(self, fabric: Fabric, space: Space) -> None:
        self.space, self.routes = space, whole_routes(fabric)
        self.addresses = list(map(space.address, fabric.hosts))
        self.portions: dict[int, list[Portions]] = {}
        self.leaf_of: dict[int, int] = {}
        self.unplugged: frozenset[int] | None = None
        """The hosts' links that were down when `hosts`, `blocks` and `written` were made."""
        self.hosts: list[list[_Route]] = []
        self.written: dict[int, tuple[Routes, int | None, list[Rule]]] = {}
        """Each switch's latest rules, with the routes and the budget that they follow from."""
        self.parallel = {
            switch
            for switch, links in enumerate(fabric.adjacent[: len(fabric.switches)])
            if len(dict(links)) < len(links)
        }
        self.blocks: list[AddressBlock] = []
        self.rules: dict[tuple[int, Masked, int | None], Rule] = {}
        """Switches share equal rules, which saves making and holding most of them."""
        used = 0
        for tier in sorted(set(fabric.tiers)):
            used |= self._choose_portions(fabric, tier, used)

    def _choose_portions(self, fabric: Fabric, tier: int, used: int) -> int:
        """Returns the address bits that this tier uses."""
        choices: dict[tuple[int, int], list[Portions]] = {}
        # A bit that only tells a reducer from its leaf's hosts would leave half the links to it.
        pairs = zip(self.addresses, fabric.hosts, strict=True)
        addresses = [address for address, host in pairs if not host.reducer] or self.addresses
        bits = 0
        for switch, routes in enumerate(self.routes):
            if fabric.tiers[switch] == tier and routes.uplinks:
                links = len(routes.uplinks), len(fabric.ports[switch]) - len(routes.uplinks)
                if links not in choices:
                    choices[links] = portion_choices(addresses, used, *links)
                self.portions[switch] = choices[links]
                bits |= choices[links][0].bits
        return bits


_LAYOUTS: WeakKeyDictionary[Fabric, dict[Space, _Layout]] = WeakKeyDictionary()
_ROUTED: WeakKeyDictionary[Fabric, list[Match]] = WeakKeyDictionary()


class _Writer:
    def __init__(self, fabric: Fabric, layout: _Layout) -> None:
        self.fabric = fabric
        self.layout = layout
        self.routes = repaired_routes(fabric, layout.routes)
        unplugged = frozenset(x for x in fabric.down if not fabric.is_switch(max(fabric.ends[x])))
        if unplugged != layout.unplugged:
            self._find_hosts()
            layout.unplugged, layout.written = unplugged, {}

    def rules(self, switch: int, budget: int | None) -> list[Rule]:
        """A failure changes the routes of few switches, and the others keep their rules."""
        routes, known = self.routes[switch], self.layout.written.get(switch)
        if not known or known[:2] != (routes, budget) or switch in self.layout.parallel:
            known = self.layout.written[switch] = routes, budget, self._write(switch, budget)
        return list(known[2])

    def _find_hosts(self) -> None:
        fabric, layout, leaf_of = self.fabric, self.layout, {}
        layout.hosts = [[] for _ in fabric.switches]
        for node, address in enumerate(layout.addresses, start=len(fabric.switches)):
            if links := fabric.adjacent[node] or fabric.intact.adjacent[node]:
                leaf_of[address], link = links[0]
                hop = _DROP if link in fabric.down else link
                route = _Route(HOST_PRIORITY, Masked(address, layout.space.all_bits), hop)
                layout.hosts[leaf_of[address]].append(route)
        if leaf_of != layout.leaf_of:
            layout.leaf_of, layout.blocks = leaf_of, blocks(layout.space, leaf_of)

    def _write(self, switch: int, budget: int | None) -> list[Rule]:
        routes = self.routes[switch]
        table = list(self.layout.hosts[switch])
        rising = []
        for root in self.layout.blocks:
            inherited = UP if routes.hops.get(UP, 0) & root.leaves else _DROP
            table += _aggregate(switch, routes, root, inherited)
            if inherited == UP:
                rising.append(root.pattern)
        shares = list(self._parallel_shares(switch, table))
        for portions in self.layout.portions[switch] if rising else ():
            spread = [route for root in rising for route in self._spread(switch, root, portions)]
            if budget is None or len(table) + len(spread) <= budget or not portions.bits:
                table += spread
                break
        table += shares[: None if budget is None else max(0, budget - len(table))]
        return [self._rule(switch, route) for route in table]

    def _spread(self, switch: int, root: Masked, portions: Portions) -> Iterator[_Route]:
        priority = min(_PORTION_PRIORITY + portions.bits.bit_count(), BLOCK_PRIORITY - 1)
        for portion, link in self._deal(switch, portions):
            if pattern := both(root, portion):
                yield _Route(priority, pattern, link)

    def _deal(self, switch: int, portions: Portions) -> Iterator[tuple[Masked, int]]:
        """Give each portion an uplink. One that fails moves its own portions, and no others."""
        every, live = self.layout.routes[switch].uplinks, self.routes[switch].uplinks
        count = len(portions.patterns)
        # With uplinks to spare, switches take different runs of them.
        first = count * (switch % max(1, len(every) // count))
        dealt = [every[(first + number) % len(every)] for number in range(count)]
        for number, (portion, link) in enumerate(zip(portions.patterns, dealt, strict=True)):
            if live is not every and link not in live:
                link = min((other in dealt, scatter(other, number), other) for other in live)[2]
            yield portion, link

    def _parallel_shares(self, switch: int, table: list[_Route]) -> Iterator[_Route]:
        """Among parallel links down, send each portion by the link that takes it up."""
        fabric = self.fabric
        if len(dict(fabric.adjacent[switch])) == len(fabric.adjacent[switch]):
            return
        for priority, pattern, hop in table:
            lower = fabric.peer(switch, hop) if hop != _DROP else switch
            if lower not in self.layout.portions or not self.routes[lower].uplinks:
                continue
            if any(other.priority > priority and both(other.pattern, pattern) for other in table):
                continue
            for portion, link in self._deal(lower, self.layout.portions[lower][0]):
                share = both(pattern, portion)
                if share and link != hop and hop != _DROP and fabric.peer(lower, link) == switch:
                    yield _Route(priority + 1, share, link)

    def _rule(self, switch: int, route: _Route) -> Rule:
        priority, pattern, hop = route
        key = priority, pattern, None if hop == _DROP else self.fabric.port(switch, hop)
        rules = self.layout.rules
        return rules.get(key) or rules.setdefault(key, address_rule(self.layout.space, *key))


class _Choice(NamedTuple):
    """The hops that a block would do best to inherit. An empty set means any."""

    block: AddressBlock
    hops: set[int]
    halves: tuple[_Choice, ...] = ()
    shared: bool = True
    """Both halves gain from those hops, so a rule for the whole block saves one."""


def _aggregate(switch: int, routes: Routes, root: AddressBlock, inherited: int) -> Iterator[_Route]:
    routed = 0
    for leaves in routes.hops.values():
        routed |= leaves
    hops = [*routes.hops.items(), (_DROP, root.leaves & ~routed)]
    stack = [(_weigh(root, hops, 1 << switch), inherited, BLOCK_PRIORITY)]
    last = HOST_PRIORITY - 2
    while stack:
        (block, best, halves, shared), hop, priority = stack.pop()
        if best and hop not in best and shared and (priority < last or not halves):
            hop = min(best)
            yield _Route(min(priority, last), block.pattern, hop)
        stack += [(half, hop, priority + 1) for half in halves]


def _weigh(block: AddressBlock, hops: list[tuple[int, int]], own: int) -> _Choice:
    if block.leaves == own and block.full:
        return _Choice(block, set())
    hops = [hop for hop in hops if hop[1] & block.leaves]
    if len(hops) == 1:
        return _Choice(block, {hops[0][0]})
    halves = low, high = _weigh(block.halves[0], hops, own), _weigh(block.halves[1], hops, own)
    if UP in low.hops or UP in high.hops:
        # Portions lie under all blocks, so no block may cover an address that needs them.
        return _Choice(block, {UP}, halves)
    common = low.hops & high.hops if low.hops and high.hops else low.hops | high.hops
    return _Choice(block, common or low.hops | high.hops, halves, shared=bool(common))
