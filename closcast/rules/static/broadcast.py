"""The broadcast tree, and what it carries to every host.

Broadcasts and link-local multicast have one entry each on every switch. It drops where the tree
does not pass, so these packets never fall through to other rules.

ARP and neighbour discovery are trapped, since they claim addresses. But what a declared host says
of its own address needs no checking, so *resolution* rules let that pass, daemon or not.
If the host's file gives no MAC, the daemon gets a copy to learn that from.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from closcast.fabric import Fabric, Host
from closcast.fabric.identifiers import DAEMON_MAC, mac_number
from closcast.rules.model import priority
from closcast.rules.model.route import Route, acyclic
from closcast.rules.model.table import (
    ADVERTISEMENT,
    ARP,
    BROADCAST,
    CONTROLLER,
    EXACT_MAC,
    ICMPV6,
    IPV4,
    IPV6,
    LINK_LOCAL,
    LINK_LOCAL_IPV6,
    SOLICITATION,
    Masked,
    Match,
    Output,
    Rule,
    exactly,
)
from closcast.rules.static.answers import handing_on
from closcast.rules.static.layout import Layout
from closcast.trees import Tree, pruned

_RESOLVING = _ARP, _SOLICITING, _ADVERTISING = (
    Match(eth_type=ARP),
    Match(eth_type=IPV6, ip_proto=ICMPV6, icmp_type=SOLICITATION),
    Match(eth_type=IPV6, ip_proto=ICMPV6, icmp_type=ADVERTISEMENT),
)
_ANSWER = _ARP._replace(eth_dst=Masked(DAEMON_MAC, EXACT_MAC))


class BroadcastTree:
    """It keeps as many of the `known` links as are alive. On shared switches it has no rules."""

    def __init__(
        self, layout: Layout, known: Iterable[int], earlier: "BroadcastTree | None" = None
    ) -> None:
        fabric, switches = layout.fabric, range(len(layout.fabric.switches))
        self._layout = layout
        self.links = () if layout.options.multicast_only else _span(layout, known)
        self._trunks: list[list[int]] = [[] for _ in switches]
        for link in sorted(self.links):
            for end in fabric.ends[link]:
                self._trunks[end].append(link)
        self._hosts = [layout.hosts_of(s, layout.everyone.get(s, 0)) for s in switches]
        self._outputs = [
            tuple(layout.outputs[s][link] for link in (*self._hosts[s], *self._trunks[s]))
            for s in switches
        ]
        self._resolution: dict[int, list[Rule]] = {
            s: rules
            for s, rules in (earlier._resolution.items() if earlier else ())
            if earlier and earlier._outputs[s] == self._outputs[s]
        }
        self.floods = [self._route(*flood) for flood in _floods(layout)]
        """An open route for each kind of frame that every host gets."""

    def outputs(self, switch: int) -> tuple[tuple[Output, ...], tuple[Output, ...]]:
        """To a switch's hosts, and to its neighbours in the tree."""
        outputs, hosts = self._outputs[switch], len(self._hosts[switch])
        return outputs[:hosts], outputs[hosts:]

    def resolution(self, switch: int) -> list[Rule]:
        if switch not in self._resolution:
            rules = self._resolving(switch)
            self._resolution[switch] = handing_on(self._layout, rules, self.outputs(switch)[0])
        return self._resolution[switch]

    def _resolving(self, switch: int) -> list[Rule]:
        """Only a switch with hosts needs to know which port a frame came in by."""
        layout, outputs = self._layout, self._outputs[switch]
        fabric, ports = layout.fabric, layout.outputs[switch]
        kinds = _RESOLVING if fabric.has_ipv6 else [_ARP]
        place = layout.table, layout.priority + priority.RESOLUTION
        if not layout.host_links[switch]:
            return [Rule(*place, kind, outputs) for kind in kinds]
        trunks = (ports[link].port for link in self._trunks[switch])
        rules = [Rule(*place, Match(port, *kind[1:]), outputs) for port in trunks for kind in kinds]
        for link in self._hosts[switch]:
            host = fabric.host(fabric.peer(switch, link))
            for claim in _own_claims(host, fabric.has_ipv6):
                copy = (Output(CONTROLLER),) * (host.mac_is_assumed and claim.eth_type == ARP)
                rules.append(Rule(*place, Match(ports[link].port, *claim[1:]), outputs + copy))
        hosts = (peer for peer, _ in fabric.intact.adjacent[switch] if not fabric.is_switch(peer))
        if any(len(fabric.ports[host]) > 1 for host in hosts):  # The daemon asks where a bond is.
            rank = layout.priority + priority.ANSWER
            rules.append(Rule(layout.table, rank, _ANSWER, (Output(CONTROLLER),)))
        return rules

    def _route(self, rank: int, match: Match) -> Route:
        table, rank = self._layout.table, self._layout.priority + rank
        rules = {s: (Rule(table, rank, match, outputs),) for s, outputs in enumerate(self._outputs)}
        route = Route("exact", rules, self.links, 0)
        route.is_open = True
        return route


def _floods(layout: Layout) -> Iterator[tuple[int, Match]]:
    if not layout.options.multicast_only:
        yield priority.LINK_LOCAL, Match(eth_type=IPV4, ip_dst=LINK_LOCAL)
        yield priority.BROADCAST, Match(eth_dst=BROADCAST)
        if layout.fabric.has_ipv6:
            yield priority.LINK_LOCAL, Match(eth_type=IPV6, ip_dst=LINK_LOCAL_IPV6)


def _own_claims(host: Host, ipv6: bool) -> Iterator[Match]:
    mac = None if host.mac_is_assumed else Masked(mac_number(host.mac), EXACT_MAC)
    yield _ARP._replace(eth_src=mac, ip_src=exactly(host.address(ipv6=False)))
    if ipv6:
        address = exactly(host.address(ipv6=True))
        yield _SOLICITING._replace(ip_src=address)
        yield _ADVERTISING._replace(nd_target=address)


def second_tree(layout: Layout, old: Sequence[int]) -> tuple[int, ...] | None:
    """A tree on the live links, if its frames can be told from the `old` one's by their links.

    The two may share a branch, but no path between two switches at which they differ.
    """
    fabric = layout.fabric
    unused = _search(fabric.with_down(fabric.down.union(old)), _highest_first(fabric))
    new = _span(layout, [*unused.values(), *old])
    differing = {end for link in {*old} ^ {*new} for end in fabric.ends[link]}
    shared = {*old} & {*new}
    return new if not shared or differing.isdisjoint(_search(fabric, differing, shared)) else None


def _highest_first(fabric: Fabric) -> list[int]:
    return sorted(range(len(fabric.switches)), key=lambda switch: -fabric.tiers[switch])


def _span(layout: Layout, known: Iterable[int]) -> tuple[int, ...]:
    fabric = layout.fabric
    alive = (link for link in known if link not in fabric.down)
    chosen = set(acyclic(fabric, chain(alive, _search(fabric, _highest_first(fabric)).values())))
    return tuple(pruned(fabric, _search(fabric, layout.everyone, chosen), layout.everyone).values())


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
