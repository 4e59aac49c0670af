"""Stations: the MAC addresses whose frames cannot be routed by their IP destination.

A router's frames are for other networks, as are some of a host's that is a next hop, and a learned
address is in no block of any route. Each station has a rule on every switch, which sends its frames
the way of its host's own IPv4 address.

These rules change from the station outwards, and go from the outside inwards. So a frame that has
met a new one meets only new ones, and cannot loop. Where a MAC's frames are flooded while it is no
station, every copy that met a new rule would be delivered. So its rules first follow the broadcast
tree, which only prunes the flood, and turn to the short way once all have come. They go in reverse.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from closcast.fabric import Fabric
from closcast.fabric.identifiers import is_ipv6, mac_number
from closcast.rules.model import priority
from closcast.rules.model.table import EXACT_MAC, IPV4, Masked, Match, Output, Rule
from closcast.rules.model.update import Change, UpdateStep
from closcast.rules.static.unicast.addresses import BY_IPV4
from closcast.rules.static.unicast.hosts import DROPPED, Hosts, port_of

Links = frozenset[int]
_Rules = dict[int, Rule]
"""One MAC's, by switch."""


def stations(fabric: Fabric) -> dict[int, str]:
    """Each station's MAC, with its host. A host's own address has a route to its own MAC."""
    found = {mac_number(fabric.host_named(name).mac): name for name in fabric.routers}
    own = fabric.own_macs()
    for name, mac, ip in fabric.learned_addresses:
        host = fabric.host_named(name)
        if mac != (mac_number(host.mac) if is_ipv6(ip) else own.get(ip)) or host.router:
            found[mac] = name
    return found


def station_rules(fabric: Fabric, routes: Sequence[Sequence[Rule]]) -> list[list[Rule]]:
    """For each switch, given its unicast routes. Switches that are shared have neither."""
    owners = {mac: fabric.host_named(name) for mac, name in stations(fabric).items()}
    if not (owners and any(routes)):
        return [[] for _ in routes]
    hosts = Hosts(BY_IPV4, owners.values())
    bits = {mac: hosts.bit(host) for mac, host in owners.items()}

    @cache
    def rule(mac: int, port: int) -> Rule:
        actions = () if port == DROPPED else (Output(port),)
        return Rule(0, priority.STATION, Match(eth_dst=Masked(mac, EXACT_MAC)), actions)

    def table(rules: Sequence[Rule]) -> list[Rule]:
        ports = hosts.ports((rule for rule in rules if rule.match.eth_type == IPV4), hosts.all)
        return [
            rule(mac, next(port for port, some in ports.items() if some & bit))
            for mac, bit in bits.items()
        ]

    return list(map(table, routes))


def station_steps(
    fabric: Fabric, before: Sequence[Sequence[Rule]], after: Sequence[Sequence[Rule]], tree: Links
) -> tuple[UpdateStep, list[UpdateStep], UpdateStep]:
    """From some rules for MACs to others, while frames that meet none are flooded over `tree`.

    A rule that only delivers comes before the routes change, and goes after: those are the steps
    at either end. In between, the stations that go make room first.
    """
    pairs: dict[Match, tuple[_Rules, _Rules]] = defaultdict(lambda: ({}, {}))
    for switch, sides in enumerate(zip(before, after, strict=True)):
        for side, rules in enumerate(sides):
            for rule in rules:
                pairs[rule.match][side][switch] = rule
    order = _Order(fabric)
    for old, new in (pair for pair in pairs.values() if pair[0] != pair[1]):
        was_station, is_station = (len(rules) == len(after) for rules in (old, new))
        if is_station:
            held = old if was_station else order.turn(0, old, new | _along(fabric, tree, new))
            order.turn(2, held, new)
        elif len(old) > 1:
            held = order.turn(-3, old, _along(fabric, tree, old))
            order.remove(-1, held, held.keys() - new.keys(), settle=bool(tree))
            order.turn(2, held, new)
        else:
            order.first.changes += order.changes(new, (s for s in new if old.get(s) != new[s]))
            order.last.changes += order.changes(old, old.keys() - new.keys(), delete=True)
    ordered = [step for _, step in sorted(order.steps.items())]
    between = [UpdateStep(step.changes, step.settle and n > 0) for n, step in enumerate(ordered)]
    return order.first, between, order.last


class _Order:
    """Steps, by their stage and by how many changes of that stage they wait for."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self.steps: dict[tuple[int, int], UpdateStep] = defaultdict(UpdateStep)
        self.first, self.last = UpdateStep(), UpdateStep(settle=True)

    def changes(self, rules: _Rules, switches: Iterable[int], delete: bool = False) -> list[Change]:
        return [Change(self._fabric.names[s], rules[s], delete) for s in sorted(switches)]

    def turn(self, stage: int, held: _Rules, goal: _Rules) -> _Rules:
        """Takes this stage and the next. Returns the rules that are then held."""
        changed, then = {s for s in goal if held.get(s) != goal[s]}, held | goal
        for switch in sorted(changed):
            *onward, end = _path(self._fabric, then, switch)
            # A switch gives an address up last, when nothing is sent that way any more.
            step = self.steps[stage + (end == DROPPED), len(changed.intersection(onward))]
            step.changes += self.changes(goal, [switch])
            step.settle |= switch in held
        return then

    def remove(self, stage: int, held: _Rules, going: set[int], *, settle: bool) -> None:
        waits = {s: len(going.intersection(_path(self._fabric, held, s))) for s in sorted(going)}
        for switch, count in waits.items():
            self.steps[stage, -count].changes += self.changes(held, [switch], delete=True)
        if waits:
            self.steps[stage, -max(waits.values())].settle |= settle


def _along(fabric: Fabric, tree: Links, rules: _Rules) -> _Rules:
    """A station's rules for the switches of a tree, if its frames were to keep to that."""
    ways = ((s, fabric.ports[s].get(port_of(rule))) for s, rule in rules.items() if tree)
    queue = [s for s, way in ways if way is not None and not fabric.is_switch(fabric.peer(s, way))]
    found = {switch: rules[switch] for switch in queue}
    for switch in queue:
        for peer, link in fabric.adjacent[switch]:
            if link in tree and peer not in found:
                found[peer] = rules[switch]._replace(actions=(Output(fabric.port(peer, link)),))
                queue.append(peer)
    return found


def _path(fabric: Fabric, rules: Mapping[int, Rule], node: int) -> Iterator[int]:
    """The switches that a frame passes, and then its host, or DROPPED."""
    seen = set()
    while node in rules and node not in seen:
        yield node
        seen.add(node)
        link = fabric.ports[node].get(port_of(rules[node]))
        node = DROPPED if link is None else fabric.peer(node, link)
    yield node
