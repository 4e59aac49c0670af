"""A Graphviz file as a graph. pydot parses it, and leaves quotes, ports and defaults to us."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import networkx
import pydot
from pydot.dot_parser import GraphParser
from pyparsing import ParseBaseException

from closcast.errors import InputError

LONGEST = 2 << 20
"""Characters, or about 50,000 cables. pydot reads a few hundred a second."""
_END = re.compile(r'("(?:\\.|[^"])*"|[^:]*)(?::("[^"]*"|[^:]*))?')
_COMPASS = {"n", "ne", "e", "se", "s", "sw", "w", "nw", "c", "_"}


def parse_dot(name: str, text: str) -> Any:
    """An edge has the name of each end's interface under the key `("port", node)`."""
    if len(text) > LONGEST:
        raise InputError(f"{name}: a Graphviz file may have at most {LONGEST >> 20} MiB")
    try:
        drawing, *others = GraphParser.parser.parse_string(text, parse_all=True)
    except ParseBaseException as error:
        raise InputError(f"{name}:{error.lineno}: not valid Graphviz: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{name}: this Graphviz file is nested too deeply") from None
    if others:
        raise InputError(f"{name}: it has several graphs; keep one to a file")
    directed = drawing.get_type() == "digraph"
    graph: Any = networkx.MultiDiGraph() if directed else networkx.MultiGraph()
    _add(graph, drawing, {"node": {}, "edge": {}})
    _find_hosts(graph)
    return graph


def _add(graph: Any, drawing: Any, defaults: dict[str, dict[str, str]]) -> set[str]:
    """Returns the nodes that it names."""
    named: set[str] = set()

    def ends(end: Any) -> Iterator[tuple[str, str]]:
        if isinstance(end, str):
            node, port = map(_unquoted, _END.findall(end)[0])
            if node not in graph:
                graph.add_node(node, **defaults["node"])
            yield node, "" if port in _COMPASS else port
        else:
            yield from (
                (node, "") for node in sorted(_add(graph, pydot.Subgraph(obj_dict=end), defaults))
            )

    statements = drawing.get_nodes() + drawing.get_edges() + drawing.get_subgraphs()
    for each in sorted(statements, key=lambda statement: statement.get_sequence()):
        # A label is only for the picture, and often the same on many nodes.
        data = {k: _unquoted(str(v)) for k, v in each.get_attributes().items() if k != "label"}
        if isinstance(each, pydot.Graph):
            named |= _add(graph, each, defaults)
        elif isinstance(each, pydot.Edge):
            for pair in product(ends(each.get_source()), ends(each.get_destination())):
                ports = {("port", node): port for node, port in pair}
                graph.add_edges_from([(pair[0][0], pair[1][0], defaults["edge"] | data | ports)])
                named.update(node for node, _ in pair)
        elif each.get_name() in defaults:
            defaults = defaults | {each.get_name(): defaults[each.get_name()] | data}
        elif each.get_name() != "graph":
            node, _ = next(ends(each.get_name()))
            graph.nodes[node].update(data)
            named.add(node)
    return named


def _find_hosts(graph: Any) -> None:
    """A plan for Cumulus's PTM gives no roles, but there only switches have `swp` ports."""
    ports = defaultdict(set)
    for *pair, data in graph.edges(data=True):
        for node in pair:
            ports[node].add(data["port", node])
    switches = {node for node, own in ports.items() if any(port.startswith("swp") for port in own)}
    for node in ports.keys() - switches if switches else ():
        if all(ports[node]):
            graph.nodes[node].setdefault("function", "host")


def _unquoted(text: str) -> str:
    return text[1:-1].replace('\\"', '"') if text.startswith('"') else text
