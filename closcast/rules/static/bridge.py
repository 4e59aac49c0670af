"""What becomes of the frames that no route and no group takes to their MAC.

A leaf delivers by MAC, and IPv4 routes are only the short way for frames whose two addresses agree.
Where they disagree, the route ends at a leaf that hands the frame to the daemon. So does a frame
that matches nothing at all, such as one with a VLAN tag.

With room to spare, frames that no route concerns need no daemon: they cross the broadcast tree.
Unicast leaves it only at the port of its MAC, and its first leaf sends the daemon a copy to learn
from. A frame that was flooded by one switch and routed by the next could loop. So under its routes
each switch has a *curb*, which keeps all the addresses that any switch routes off the tree.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from closcast.rules.model import priority
from closcast.rules.model.table import (
    ANY_MULTICAST,
    ANYTHING,
    BROADCAST,
    CONTROLLER,
    GROUP_MAC,
    IPV6,
    LLDP,
    MULTICAST_IPV6,
    ONE_LINK,
    RARP,
    UNICAST_MAC,
    Action,
    Match,
    Output,
    Rule,
)
from closcast.rules.static.broadcast import BroadcastTree
from closcast.rules.static.layout import Bridging, Layout
from closcast.rules.static.unicast.stations import stations
from closcast.rules.static.unicast.tables import routed

_PUNT = (Output(CONTROLLER),)
_LLDP = Match(eth_type=LLDP)
_ANY_MULTICAST_IPV6 = Match(eth_type=IPV6, ip_dst=MULTICAST_IPV6)


def last_resorts(layout: Layout, switch: int) -> Iterator[Rule]:
    """A leaf's rule for all that is left takes LLDP too, but no multicast that has no group."""
    if not (layout.style.bridging and layout.host_links[switch]):
        if not layout.options.multicast_only:
            yield _rule(layout, priority.TRAP, _LLDP, _PUNT)
        return
    yield _rule(layout, priority.LAST_RESORT, ANYTHING, _PUNT)
    if not layout.checks_sources(switch):
        yield from _no_group(layout)


def rarp_traps(layout: Layout) -> dict[int, Rule]:
    """A virtual machine announces its move by RARP, which matters once any MAC has been learned."""
    fabric = layout.fabric
    if not layout.style.bridging or len(stations(fabric)) == len(fabric.routers):
        return {}
    trap = _rule(layout, priority.TRAP, Match(eth_type=RARP, eth_dst=BROADCAST), _PUNT)
    return {leaf: trap for leaf, links in enumerate(layout.host_links) if links}


def flood_rules(layout: Layout, tree: BroadcastTree, switch: int) -> list[Rule]:
    if layout.style.bridging < Bridging.BY_TREE:
        return []
    hosts, trunks = tree.outputs(switch)
    is_leaf = bool(layout.host_links[switch])
    rules = [_rule(layout, priority.CURB, one, _PUNT * is_leaf) for one in routed(layout.fabric)]
    if not is_leaf:
        return [*rules, *_no_group(layout), _rule(layout, priority.FLOOD, ANYTHING, trunks)]
    if not layout.fabric.has_ipv6:
        rules.append(_rule(layout, priority.CURB, Match(eth_type=IPV6, eth_dst=GROUP_MAC)))
    passing = (Match(trunk.port, eth_dst=UNICAST_MAC) for trunk in trunks)
    return [
        *rules,
        _rule(layout, priority.TRAP, _LLDP, _PUNT),
        _rule(layout, priority.MISADDRESSED, ANY_MULTICAST._replace(eth_dst=UNICAST_MAC), _PUNT),
        _rule(layout, priority.FLOOD + 1, Match(eth_dst=ONE_LINK)),
        *(_rule(layout, priority.FLOOD + 1, match, trunks) for match in passing),
        _rule(layout, priority.FLOOD, Match(eth_dst=UNICAST_MAC), trunks + _PUNT),
        _rule(layout, priority.FLOOD, Match(eth_dst=GROUP_MAC), hosts + trunks),
    ]


def is_flooding(layout: Layout, rule: Rule) -> bool:
    """Whether it is one of the rules beneath the curbs."""
    rank = rule.priority - layout.priority
    return priority.FLOOD <= rank < priority.CURB and rule.match.eth_type is None


def _no_group(layout: Layout) -> Iterator[Rule]:
    for match in (ANY_MULTICAST, _ANY_MULTICAST_IPV6)[: 1 + layout.fabric.has_ipv6]:
        yield _rule(layout, priority.CURB, match)


def _rule(layout: Layout, rank: int, match: Match, actions: tuple[Action, ...] = ()) -> Rule:
    return _shared(Rule(layout.table, layout.priority + rank, match, actions))


@lru_cache(maxsize=1 << 12)
def _shared(rule: Rule) -> Rule:
    return rule
