"""224.0.0.0/24 reaches every host, over one tree.

Every switch has its one entry, which drops where the tree does not pass, so these packets never
fall through to other rules.
"""

from collections.abc import Iterable
from itertools import chain

from closcast.fabric import Fabric
from closcast.rules.model import priority
from closcast.rules.model.route import Route, acyclic, pruned
from closcast.rules.model.table import IPV4, LINK_LOCAL, Match, Rule
from closcast.rules.static.layout import Layout
from closcast.trees import Tree


def link_local_route(layout: Layout, known: Iterable[int]) -> Route:
    """An open route that keeps as many of the `known` links as are alive."""
    fabric, switches = layout.fabric, range(len(layout.fabric.switches))
    highest_first = sorted(switches, key=lambda switch: -fabric.tiers[switch])
    alive = (link for link in known if link not in fabric.down)
    chosen = set(acyclic(fabric, chain(alive, _search(fabric, highest_first).values())))
    tree = pruned(fabric, _search(fabric, layout.everyone, chosen), layout.everyone)
    links = [layout.hosts_of(switch, layout.everyone.get(switch, 0)) for switch in switches]
    for link in sorted(tree.values()):
        for end in fabric.ends[link]:
            links[end].append(link)
    rank, match = layout.priority + priority.LINK_LOCAL, Match(eth_type=IPV4, ipv4_dst=LINK_LOCAL)
    rules = {
        s: (Rule(layout.table, rank, match, tuple(layout.outputs[s][link] for link in links[s])),)
        for s in switches
    }
    return Route("exact", {**rules}, tuple(tree.values()), 0, entrances=tuple(switches))


def _search(fabric: Fabric, starts: Iterable[int], within: set[int] | None = None) -> Tree:
    """Breadth first over live links between switches, from each start that is not reached yet."""
    tree: Tree = {}
    seen = set()
    for start in starts:
        queue = [] if start in seen else [start]
        seen.add(start)
        for node in queue:
            for peer, link in fabric.adjacent[node]:
                if peer not in seen and fabric.is_switch(peer) and (not within or link in within):
                    tree[peer] = link
                    seen.add(peer)
                    queue.append(peer)
    return tree
