"""containerlab topology files.

A node of any kind but `linux` is a switch. One of kind `linux` may be either: its `role` label
tells, or else its image, or else its place, since of two linked nodes one must be a switch.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from closcast.errors import InputError
from closcast.fabric.cabling import HOST_ROLES, SWITCH_ROLES, Cabled, number_ports
from closcast.fabric.draft import FabricDraft
from closcast.fabric.identifiers import parse_node_name
from closcast.fabric.management import fabric_part
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.value import Value, text

_OUTSIDE = ("host", "mgmt-net", "macvlan")
"""Endpoints on the machine that runs the lab, which is no part of the fabric."""
_ROUTER_IMAGE = re.compile(r"(?i)frr|quagga|bird|bgp|sonic|cumulus|vyos|openvswitch|\bovs\b")


def read_containerlab(document: Value) -> Fabric:
    topology = document["topology"]
    topology.check_keys(["defaults", "kinds", "groups", "nodes", "links"], required=["nodes"])
    links = _inner_links(topology)
    hosts, nodes = _hosts(topology, links), dict(topology["nodes"].items())
    linked = {name for _, ends in links for name, _ in ends}
    inside, kept = fabric_part(
        document.origin.name,
        [ends for _, ends in links],
        # A link to an unknown node is kept, for the draft to report.
        {name: None for name in (*nodes, *sorted(linked)) if name not in hosts},
        [name for name in nodes if name in hosts and name in linked],  # The others are tools.
    )
    links = [links[position] for position in kept]
    ports, draft = number_ports(links), FabricDraft()
    for key, node in nodes.items():
        name = Value(key, node.origin, node.path).read(parse_node_name)
        if key in inside:
            (draft.host if key in hosts else draft.switch)(node, name)
    for at, (a, b) in links:
        draft.link(at, ports[a], ports[b])
    draft.ensure_hosts()
    return draft.finish(topology)


def _hosts(topology: Value, links: list[tuple[Value, list[Cabled]]]) -> set[str]:
    hosts, unsure = set(), set()
    for name, node in topology["nodes"].items():
        holders = [node, topology["groups"][node.given(group=text).get("group", "")]]
        kind = _inherited([*holders, topology["defaults"]], "kind", _parse_kind)
        holders += topology["kinds"][kind], topology["defaults"]
        role = _inherited([each["labels"] for each in holders], "role", text).lower()
        if role in HOST_ROLES:
            hosts.add(name)
        elif kind == "linux" and role not in SWITCH_ROLES:
            is_router = _ROUTER_IMAGE.search(_inherited(holders, "image", text))
            unsure |= set() if is_router else {name}
    pairs = [{name for name, _ in ends} for _, ends in links]
    degree, candidates = Counter(name for pair in pairs for name in pair), hosts | unsure
    between = {name for pair in pairs if pair <= candidates for name in pair if degree[name] > 1}
    return hosts | (unsure - between)


def _inherited(holders: list[Value], key: str, parse: Callable[[object], str]) -> str:
    return next(filter(None, (each.given(**{key: parse}).get(key) for each in holders)), "")


def _parse_kind(data: object) -> str:
    """Any kind will do for a switch, so a misspelt `linux` would quietly become one."""
    kind = unicodedata.normalize("NFKC", text(data)).lower()
    if kind != "linux" and len(kind) <= 6 and (hint := suggest(kind, ["linux"])):
        raise InputError(f"unknown kind {data!r}{hint}")
    return kind


def _inner_links(topology: Value) -> list[tuple[Value, list[Cabled]]]:
    outside = set(_OUTSIDE) - topology["nodes"].mapping().keys()
    links = []
    for link in topology["links"].elements():
        if link.given(type=text).get("type", "veth") != "veth":
            continue
        ends = [_interface(end) for end in link["endpoints"].elements()]
        if len(ends) != 2:
            raise link.error('a link needs two `endpoints`, like ["leaf1:e1-1", "spine:e1-1"]')
        if not any(name in outside for name, _ in ends):
            links.append((link, ends))
    return links


def _interface(end: Value) -> Cabled:
    if isinstance(end.data, dict):
        return end["node"].read(text), end["interface"].read(text)
    name, colon, interface = end.read(text).partition(":")
    if not colon:
        raise end.error(f"{name!r} needs an interface, as in {name}:eth1")
    return name.strip(), interface.strip()
