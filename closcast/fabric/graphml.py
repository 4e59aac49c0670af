"""GraphML, as the Internet Topology Zoo, networkx and graph editors write it.

A node is a switch unless its `kind`, `type` or `role` is `host`. Nodes and edges may carry the
keys of the fabric file; other data is ignored.
"""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx

from closcast.errors import InputError
from closcast.fabric.document import HOST_KEYS, LINK_KEYS, SWITCH_KEYS
from closcast.fabric.draft import Draft
from closcast.fabric.identifiers import RESERVED, parse_node_name
from closcast.fabric.model import Fabric
from closcast.fabric.value import Origin, Value, positive


def read_graphml(name: str, text: str) -> Fabric:
    graph, origin = _parse(name, text), Origin(name)
    names = _names(graph)
    draft = Draft()
    for node, data in graph.nodes(data=True):
        at = Value(graph.graph["node_default"] | data, origin, (f"node {node!r}",))
        label = Value(names[node], origin, at.path).read(parse_node_name)
        if any(str(at[key].data).lower() == "host" for key in ("kind", "type", "role")):
            draft.host(at, label, **at.given(**HOST_KEYS))
        else:
            draft.switch(at, label, **at.given(**SWITCH_KEYS))
    for a, b, data in _cables(graph):
        at = Value(graph.graph["edge_default"] | data, origin, (f"edge {a!r} to {b!r}",))
        draft.link(at, (names[a], None), (names[b], None), **_link_settings(at))
    draft.ensure_hosts()
    return draft.finish(Value(None, origin))


def _parse(name: str, text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return networkx.parse_graphml(text.lstrip(), force_multigraph=True)
    except (ParseError, networkx.NetworkXError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{name}: not valid GraphML: {error}") from None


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


def _cables(graph: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Links are full duplex, so in a directed graph an edge and its reverse are one."""
    unanswered: Counter[tuple[str, str]] = Counter()
    for a, b, data in graph.edges(data=True):
        if unanswered[b, a] and graph.is_directed():
            unanswered[b, a] -= 1
        elif a != b:
            unanswered[a, b] += 1
            yield a, b, data


def _link_settings(edge: Value) -> dict[str, Any]:
    # The Topology Zoo gives bits a second, and graphs made from Mininet megabits.
    others = edge.given(LinkSpeedRaw=positive, bw=lambda data: positive(data) * 1e6)
    return {"rate": next(iter(others.values()), None)} | edge.given(**LINK_KEYS)
