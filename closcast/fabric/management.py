"""Tells a cabling plan's management network from its fabric.

Plans list both, and often give the management switch no role, or that of a leaf. What gives it away
is that the other switches reach it by their management ports.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from closcast.fabric.cabling import Cabled
from closcast.fabric.names import some

ROLES = ("oob-server", "oob-switch", "fake")
"""Cumulus's roles for what is no part of the fabric."""
_PORT = re.compile(r"(?i)(mgmt|management|ma|oob|ipmi|bmc|idrac|ilo)[\s0-9/_-]*")
_OUT_OF_BAND = re.compile(r"(?i)(?<![a-z])oob(?![a-z])")
_MANAGING = re.compile(r"(?i)mgmt|management")


def fabric_part(
    file: str,
    cables: Sequence[Sequence[Cabled]],
    switches: Collection[str],
    hosts: Collection[str],
) -> tuple[set[str], list[int]]:
    """The nodes that are the fabric's, and the positions of its cables. A warning names the rest.

    A cable's end that is neither among the `switches` nor the `hosts` is outside the fabric.
    """
    managed = _management_ports(cables, switches)
    data = [at for at, cable in enumerate(cables) if managed.isdisjoint(cable)]
    nodes, has_ports = {*switches, *hosts}, any(port for cable in cables for _, port in cable)
    if has_ports:
        pairs = [(a, b) for (a, _), (b, _) in (cables[at] for at in data)]
        nodes -= _management_switches(cables, managed, switches, pairs)
    kept = [at for at in data if all(node in nodes for node, _ in cables[at])]
    unplugged = set(hosts) - {node for at in kept for node, _ in cables[at]}
    # In a plan, every node has a management link, even if none is listed. In a drawing, a host
    # without any edge is a slip, which the draft reports.
    nodes -= unplugged if has_ports else unplugged & {node for ends in cables for node, _ in ends}
    if left := [node for node in (*switches, *hosts) if node not in nodes]:
        warning = "%s: leaving out %s, as part of the management network"
        logging.getLogger(__name__).warning(warning, file, some(left))
    return nodes, kept


def _management_ports(cables: Sequence[Sequence[Cabled]], switches: Collection[str]) -> set[Cabled]:
    """`eth0` is one on a switch whose other ports are named otherwise, such as `swp1`."""
    ends = {end for cable in cables for end in cable}
    managed = {end for end in ends if _PORT.fullmatch(end[1])}
    fronted = {node for node, port in ends - managed if port and not re.match(r"eth\d", port)}
    return managed | {(node, "eth0") for node in fronted if node in switches}


def _management_switches(
    cables: Sequence[Sequence[Cabled]],
    managed: set[Cabled],
    switches: Collection[str],
    data: list[tuple[str, str]],
) -> set[str]:
    """Those whose names say so, and the islands of switches that manage other switches."""
    manages = defaultdict(list)
    for cable in cables:
        for (near, port), (far, _) in cable, cable[::-1]:
            if (near, port) in managed:
                manages[far].append(near)
    found = {
        switch
        for switch in switches
        if _OUT_OF_BAND.search(switch) or (_MANAGING.search(switch) and switch in manages)
    }
    import networkx  # Slow to import, and every command imports this file.

    graph: networkx.Graph[str] = networkx.Graph()
    graph.add_nodes_from(switch for switch in switches if switch not in found)
    graph.add_edges_from(pair for pair in data if pair[0] in graph and pair[1] in graph)
    islands = list(networkx.connected_components(graph))
    found.update(*(island for island in islands if all(map(_MANAGING.search, island))))
    balance: Counter[str] = Counter()
    for manager, nodes in manages.items():
        for node in nodes:
            if node in graph and node not in found and manager in graph:
                balance.update({manager: 1, node: -1})
    found.update(*(island for island in islands if sum(map(balance.__getitem__, island)) > 0))
    return found if len(found) < len(switches) else set()
