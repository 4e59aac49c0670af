"""The end of a route: a leaf gives each of its hosts the frames for that host's MAC.

That takes the place of the rule for the host's IPv4 address, which stays only while its MAC is not
known. A frame that is routed to a leaf, and is for no MAC there, goes to the daemon.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Network, collapse_addresses

from closcast.rules.model import priority
from closcast.rules.model.table import CONTROLLER, EXACT_MAC, IPV4, Masked, Match, Output, Rule
from closcast.rules.static.unicast.addresses import BY_IPV4
from closcast.rules.static.unicast.hosts import pattern_of
from closcast.rules.static.unicast.tables import HOST_PRIORITY, address_rule


def delivering(routes: Sequence[Rule], macs: Mapping[int, int]) -> list[Rule]:
    """A leaf's routes, given the MAC that is known for each IPv4 address."""
    rules, own = [], []
    for rule in routes:
        if rule.priority < HOST_PRIORITY:
            rules.append(rule if rule.actions else _punting(rule))
        elif rule.match.eth_type == IPV4:
            own.append(address := pattern_of(rule).value)
            rules.append(_by_mac(rule, macs[address]) if address in macs else rule)
        else:
            rules.append(rule)
    # Where hosts have every address of a block, only their own rules had ended its route here.
    for block in collapse_addresses(map(IPv4Network, _sent_on(routes, own))):
        pattern = Masked(int(block.network_address), int(block.netmask))
        rules.append(address_rule(BY_IPV4, HOST_PRIORITY - 1, pattern, CONTROLLER))
    return rules


def _sent_on(routes: Sequence[Rule], addresses: Sequence[int]) -> list[int]:
    """Those that would leave the switch but for their hosts' rules."""
    beneath = (rule for rule in routes if rule.priority < HOST_PRIORITY and rule.match.ip_dst)
    found: list[int] = []
    for rule in sorted(beneath, key=lambda rule: -rule.priority):
        value, mask = pattern_of(rule)
        found += [address for address in addresses if rule.actions and address & mask == value]
        addresses = [address for address in addresses if address & mask != value]
    return found


@lru_cache(maxsize=1 << 12)
def _punting(rule: Rule) -> Rule:
    return rule._replace(actions=(Output(CONTROLLER),))


def _by_mac(rule: Rule, mac: int) -> Rule:
    return Rule(0, priority.STATION, Match(eth_dst=Masked(mac, EXACT_MAC)), rule.actions)
