"""Stations: the MAC addresses whose frames cannot be routed by their IP destination.

A router's frames are for other networks, and a learned address is in no block of any route. Each
station has a rule on every switch, which sends its frames the way of its host's own IPv4 address.

These rules change from the station outwards, and go from the outside inwards. So a frame that has
met a new one meets only new ones, and cannot loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from closcast.fabric import Fabric
from closcast.fabric.identifiers import is_ipv6, mac_number
from closcast.rules.model import priority
from closcast.rules.model.table import EXACT_MAC, IPV4, Masked, Match, Output, Rule
from closcast.rules.model.update import Change, Step
from closcast.rules.static.unicast.addresses import BY_IPV4
from closcast.rules.static.unicast.hosts import DROPPED, Hosts, port_of


def stations(fabric: Fabric) -> dict[int, str]:
    """Each station's MAC, with its host. IPv6 to a host's own MAC has a route already."""
    found = {mac_number(fabric.host_named(name).mac): name for name in fabric.routers}
    for host, mac, ip in fabric.guests:
        if not is_ipv6(ip) or mac != mac_number(fabric.host_named(host).mac):
            found[mac] = host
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
    fabric: Fabric, before: Sequence[Sequence[Rule]], after: Sequence[Sequence[Rule]]
) -> list[Step]:
    """From one result of `station_rules` to another. Those that go make room first."""
    pairs: dict[Match, tuple[dict[int, Rule], dict[int, Rule]]] = defaultdict(lambda: ({}, {}))
    for side, tables in enumerate((before, after)):
        for switch, rules in enumerate(tables):
            for rule in rules:
                pairs[rule.match][side][switch] = rule
    steps: dict[tuple[int, int], Step] = defaultdict(Step)
    for old, new in (pair for pair in pairs.values() if pair[0] != pair[1]):
        changed = {s for s in new or old if old.get(s) != new.get(s)}
        for switch in sorted(changed):
            *onward, end = _path(fabric, new or old, switch)
            waits = len(changed.intersection(onward))
            # A switch gives an address up last, when nothing is sent that way any more.
            step = steps[(1 + (end == DROPPED), waits) if new else (0, -waits)]
            step.changes.append(Change(fabric.names[switch], (new or old)[switch], not new))
            step.settle |= bool(old and new)
    ordered = [step for _, step in sorted(steps.items())]
    return [Step(step.changes, step.settle and n > 0) for n, step in enumerate(ordered)]


def _path(fabric: Fabric, rules: Mapping[int, Rule], node: int) -> Iterator[int]:
    """The switches that a frame passes, and then its host, or DROPPED."""
    seen = set()
    while node in rules and node not in seen:
        yield node
        seen.add(node)
        link = fabric.ports[node].get(port_of(rules[node]))
        node = DROPPED if link is None else fabric.peer(node, link)
    yield node
