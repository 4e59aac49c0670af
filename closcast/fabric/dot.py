"""A Graphviz file as a graph. pydot parses it, and leaves quotes, ports and defaults to us."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import networkx
import pydot
from pydot.dot_parser import GraphParser
from pyparsing import ParseBaseException

from closcast.errors import InputError
from closcast.fabric.builder import check_size
from closcast.fabric.cabling import Cabled

LONGEST = 2 << 20
"""Characters, or about 50,000 cables. pydot reads a few hundred a second."""
DEEPEST = 5
"""pydot takes twice as long for each level of subgraphs."""
_BRACES = re.compile(r'(?s)[{}]|"(?:\\.|[^"\\])*+"?|/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*')
"""Braces, and the strings and comments in which they mean nothing."""
_END = re.compile(r'("(?:\\.|[^"])*"|[^:]*)(?::("[^"]*"|[^:]*))?')
_COMPASS = {"n", "ne", "e", "se", "s", "sw", "w", "nw", "c", "_"}


class _EdgeStatement(NamedTuple):
    """An edge from each tail to each head. `{a b} -- {c d}` is four, so they are counted first."""

    tails: list[Cabled]
    heads: list[Cabled]
    data: dict[str, str]


def parse_dot(name: str, text: str) -> Any:
    """An edge has the name of each end's interface under the key `("port", node)`."""
    drawing = _parse(name, text)
    directed = drawing.get_type() == "digraph"
    graph: Any = networkx.MultiDiGraph() if directed else networkx.MultiGraph()
    statements: list[_EdgeStatement] = []
    _add(graph, statements, drawing, {"node": {}, "edge": {}})
    try:
        check_size(sum(len(each.tails) * len(each.heads) for each in statements))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    for tails, heads, data in statements:
        for pair in product(tails, heads):
            _join(graph, pair, data, drawing.get_strict())
    _find_hosts(graph)
    return graph


def _parse(name: str, text: str) -> Any:
    if len(text) > LONGEST:
        raise InputError(f"{name}: a Graphviz file may have at most {LONGEST >> 20} MiB")
    depth = 0
    for found in _BRACES.finditer(text):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if depth > 1 + DEEPEST:
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(f"{name}:{line}: subgraphs are nested more than {DEEPEST} deep")
    try:
        drawing, *others = GraphParser.parser.parse_string(text, parse_all=True)
    except ParseBaseException as error:
        raise _syntax_error(name, text, error.loc) from None
    except RecursionError:
        raise InputError(f"{name}: this Graphviz file is nested too deeply") from None
    if others:
        raise InputError(f"{name}: it has several graphs; keep one to a file")
    return drawing


def _syntax_error(name: str, text: str, at: int) -> InputError:
    """pydot blames the start of a graph for any slip in it, so its statements are read again."""
    start = next((found.end() for found in _BRACES.finditer(text) if found[0] == "{"), 0)
    with suppress(ParseBaseException):
        end = GraphParser.stmt_list.try_parse(text, start)
        at = max(at, len(text) - len(text[end:].lstrip()))
    line, near = text.count("\n", 0, at) + 1, text[at : at + 40].partition("\n")[0]
    cause = f"near {near!r}" if near else "at its end, where a } is missing"
    return InputError(f"{name}:{line}: not valid Graphviz {cause}")


def _add(
    graph: Any, edges: list[_EdgeStatement], drawing: Any, defaults: dict[str, dict[str, str]]
) -> set[str]:
    """Adds its nodes to the graph and its edges to the list. Returns the nodes that it names."""
    named: set[str] = set()
    subgraphs: dict[int, list[Cabled]] = {}

    def ends(end: Any) -> list[Cabled]:
        if isinstance(end, str):
            node, port = map(_unquoted, _END.findall(end)[0])
            if node not in graph:
                graph.add_node(node, **defaults["node"])
            named.add(node)
            return [(node, "" if port in _COMPASS else port)]
        if id(end) not in subgraphs:  # The middle of `a -- {b -- c} -- d` ends two edges.
            inner = _add(graph, edges, pydot.Subgraph(obj_dict=end), defaults)
            named.update(inner)
            subgraphs[id(end)] = [(node, "") for node in sorted(inner)]
        return subgraphs[id(end)]

    statements = drawing.get_nodes() + drawing.get_edges() + drawing.get_subgraphs()
    for each in sorted(statements, key=lambda statement: statement.get_sequence()):
        # A label is only for the picture, and often the same on many nodes.
        data = {k: _unquoted(str(v)) for k, v in each.get_attributes().items() if k != "label"}
        if isinstance(each, pydot.Graph):
            named.update(_add(graph, edges, each, defaults))
        elif isinstance(each, pydot.Edge):
            tails, heads = ends(each.get_source()), ends(each.get_destination())
            edges.append(_EdgeStatement(tails, heads, defaults["edge"] | data))
        elif each.get_name() in defaults:
            defaults = defaults | {each.get_name(): defaults[each.get_name()] | data}
        elif each.get_name() != "graph":
            ((node, _),) = ends(each.get_name())
            graph.nodes[node].update(data)
    return named


def _join(graph: Any, pair: tuple[Cabled, Cabled], data: dict[str, str], strict: bool) -> None:
    """In a strict graph, an edge that is given again only adds to what is known of it.

    Graphviz would also draw edges on different ports as one, but those can only be several cables.
    """
    (a, _), (b, _) = pair
    ports = {("port", node): port for node, port in pair}
    for known in graph.get_edge_data(a, b, default={}).values() if strict else ():
        if all(known[end] == port or not (known[end] and port) for end, port in ports.items()):
            known.update(data | {end: port for end, port in ports.items() if port})
            return
    graph.add_edges_from([(a, b, data | ports)])


def _find_hosts(graph: Any) -> None:
    """A plan for Cumulus's PTM gives no roles, but there only switches have `swp` ports."""
    ports = defaultdict(set)
    for *pair, data in graph.edges(data=True):
        for node in pair:
            ports[node].add(data["port", node])
    switches = {node for node, own in ports.items() if any(port.startswith("swp") for port in own)}
    for node in ports.keys() - switches if switches else ():
        if all(ports[node]) and graph.nodes[node].keys().isdisjoint(("function", "role")):
            graph.nodes[node]["function"] = "host"


def _unquoted(text: str) -> str:
    return text[1:-1].replace('\\"', '"') if text.startswith('"') else text
