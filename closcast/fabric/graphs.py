"""Graph files: GraphML and GML, as the Internet Topology Zoo and graph editors write them, and
Graphviz, in which Cumulus and NVIDIA Air keep cabling plans.

A node is a switch unless its role says that it is a host. Nodes and edges may carry the keys of
the fabric file; other data is ignored.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx

from closcast.errors import InputError
from closcast.fabric import management
from closcast.fabric.cabling import HOST_ROLES, number_ports
from closcast.fabric.document import HOST_KEYS, LINK_KEYS, SWITCH_KEYS
from closcast.fabric.draft import FabricDraft
from closcast.fabric.identifiers import RESERVED, parse_node_name
from closcast.fabric.model import Fabric
from closcast.fabric.value import Origin, Value, positive

_ROLE_KEYS = ("function", "kind", "type", "role")


def _read_graphml(name: str, text: str) -> Fabric:
    try:
        with warnings.catch_warnings(action="ignore"):
            graph: Any = networkx.parse_graphml(text.lstrip(), force_multigraph=True)
    except (ParseError, networkx.NetworkXError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{name}: not valid GraphML: {error}") from None
    return _fabric(name, graph)


def _read_gml(name: str, text: str) -> Fabric:
    # The Topology Zoo's files have parallel edges without saying so.
    declared = re.sub(r"\bmultigraph\s+\d", "", text)
    declared = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", declared, count=1)
    try:
        graph = networkx.parse_gml(declared, label="id")
    except (networkx.NetworkXError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{name}: not valid GML: {error}") from None
    return _fabric(name, graph)


def _read_dot(name: str, text: str) -> Fabric:
    from closcast.fabric.dot import parse_dot

    return _fabric(name, parse_dot(name, text))


READERS = {"graphml": _read_graphml, "gml": _read_gml, "dot": _read_dot}


def _fabric(name: str, graph: Any) -> Fabric:
    origin, names, draft = Origin(name), _names(graph), FabricDraft()
    switches: dict[str, Value] = {}
    hosts: dict[str, Value] = {}
    for node, data in graph.nodes(data=True):
        at = Value(graph.graph.get("node_default", {}) | data, origin, (f"node {node!r}",))
        label = Value(names[node], origin, at.path).read(parse_node_name)
        roles = {str(at[key].data).lower() for key in _ROLE_KEYS}
        if label in switches or label in hosts:
            raise at.error(f"the name {label!r} is used twice")
        if not roles.isdisjoint(HOST_ROLES):
            hosts[label] = at
        elif roles.isdisjoint(management.ROLES):
            switches[label] = at
    cables = [
        (
            Value(graph.graph.get("edge_default", {}) | data, origin, (f"edge {a!r} to {b!r}",)),
            [(names[end], data.get(("port", end), "")) for end in (a, b)],
        )
        for a, b, data in _cables(graph)
    ]
    nodes, kept = management.fabric_part(name, [ends for _, ends in cables], switches, hosts)
    cables = [cables[position] for position in kept]
    for add, keys, places in (draft.switch, SWITCH_KEYS, switches), (draft.host, HOST_KEYS, hosts):
        for label, at in places.items():
            if label in nodes:
                add(at, label, **at.given(**keys))
    ports = number_ports([(at, [end for end in ends if end[1]]) for at, ends in cables])
    for at, ends in cables:
        draft.link(at, *(ports.get(end, (end[0], None)) for end in ends), **_link_settings(at))
    draft.ensure_hosts()
    return draft.finish(Value(None, origin))


def _names(graph: Any) -> dict[str, str]:
    """Each node's label, with its id added where several share one; or else just its id."""
    labels = {
        node: " ".join(str(data.get("label") or data.get("name") or node).split())
        for node, data in graph.nodes(data=True)
    }
    uses = Counter(labels.values())
    return {
        node: RESERVED.sub("_", label if uses[label] == 1 else f"{label}_{node}")
        for node, label in labels.items()
    }


def _cables(graph: Any) -> Iterator[tuple[str, str, dict[Any, Any]]]:
    """Links are full duplex, so in a directed graph an edge and its reverse are one."""
    unanswered: Counter[tuple[tuple[str, str], ...]] = Counter()
    for a, b, data in graph.edges(data=True):
        ends = tuple((end, data.get(("port", end), "")) for end in (a, b))
        if unanswered[ends[::-1]] and graph.is_directed():
            unanswered[ends[::-1]] -= 1
        elif a != b:
            unanswered[ends] += 1
            yield a, b, data


def _link_settings(edge: Value) -> dict[str, Any]:
    # The Topology Zoo gives bits a second, and graphs made from Mininet megabits.
    others = edge.given(LinkSpeedRaw=positive, bw=lambda data: positive(data) * 1e6)
    return {"rate": next(iter(others.values()), None)} | edge.given(**LINK_KEYS)
