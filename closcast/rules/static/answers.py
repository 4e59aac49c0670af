"""Keeps the ARP and neighbour discovery that need no daemon from the hosts that they are not for.

The rules that let them pass look at the sender, and requests and answers alike cross the broadcast
tree. To look at the destination too, a leaf needs a table of its own, after all those of labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from closcast.fabric.identifiers import mac_number
from closcast.rules.model import priority
from closcast.rules.model.table import (
    ANYTHING,
    EXACT_MAC,
    GROUP_MAC,
    Masked,
    Match,
    Output,
    Rule,
)
from closcast.rules.static.layout import MOST_TABLES, Bridging, Layout
from closcast.rules.static.unicast.stations import stations


def can_sort(layout: Layout) -> bool:
    leaves = (s for s, links in enumerate(layout.host_links) if links)
    has_tables = all(layout.tables(s, most=None) > MOST_TABLES for s in leaves)
    return layout.style.resolves and has_tables and not layout.programmable


def handing_on(layout: Layout, rules: list[Rule], hosts: Sequence[Output]) -> list[Rule]:
    """A switch's resolution rules, which now leave its hosts to that table."""
    if layout.style.bridging < Bridging.SORTING or not hosts:
        return rules
    table, own = layout.table + MOST_TABLES, set(hosts)
    return [
        Rule(*rule[:3], tuple([a for a in rule.actions if a not in own]), table)
        if rule.priority == layout.priority + priority.RESOLUTION
        else rule
        for rule in rules
    ]


def sorting_rules(layout: Layout) -> dict[int, list[Rule]]:
    """By leaf. A MAC that is known nowhere here may be that of a host whose own is not known."""
    if layout.style.bridging < Bridging.SORTING:
        return {}
    fabric, own = layout.fabric, layout.fabric.own_macs()
    learned: dict[str, list[int]] = {}
    for station, name in stations(fabric).items():
        learned.setdefault(name, []).append(station)
    table, rank, rules = layout.table + MOST_TABLES, layout.priority + priority.ANSWER, {}
    for leaf, bits in layout.everyone.items():
        by_mac, every, unknown = dict[int, Output](), [], []
        for link in layout.hosts_of(leaf, bits):
            host, output = fabric.host(fabric.peer(leaf, link)), layout.outputs[leaf][link]
            mac = own.get(host.address(ipv6=False))
            # An assumed MAC keeps the place of the real one.
            macs = mac or mac_number(host.mac), *learned.get(host.name, ())
            by_mac |= dict.fromkeys(macs, output)
            every.append(output)
            unknown += [] if mac else [output]
        rules[leaf] = [
            Rule(table, rank, Match(eth_dst=GROUP_MAC), tuple(every)),
            Rule(table, layout.priority + priority.LABEL, ANYTHING, tuple(unknown)),
            *(_to_mac(table, rank, *each) for each in by_mac.items()),
        ]
    return rules


@lru_cache(maxsize=1 << 16)
def _to_mac(table: int, rank: int, mac: int, output: Output) -> Rule:
    return Rule(table, rank, Match(eth_dst=Masked(mac, EXACT_MAC)), (output,))
