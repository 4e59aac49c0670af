"""containerlab topology files. Nodes of kind `linux` are hosts, and all others switches.

An interface's last number is its port, as in `eth3`, `e1-3` and `ethernet-1/3`, wherever that
tells a node's interfaces apart.
"""

import re
from collections import Counter

from closcast.errors import InputError
from closcast.fabric.draft import Draft, End
from closcast.fabric.identifiers import parse_node_name
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.value import Value, text

_OUTSIDE = ("host", "mgmt-net", "macvlan")
"""Endpoints on the machine that runs the lab, which is no part of the fabric."""
_Interface = tuple[str, str]


def read_containerlab(document: Value) -> Fabric:
    topology = document["topology"]
    topology.check_keys(["defaults", "kinds", "groups", "nodes", "links"], required=["nodes"])
    links = _inner_links(topology)
    ports = _ports(links)
    linked = {name for name, _ in ports}
    draft = Draft()
    for key, node in topology["nodes"].items():
        name = Value(key, node.origin, node.path).read(parse_node_name)
        if _kind(topology, node) != "linux":
            draft.switch(node, name)
        elif name in linked:  # The others are tools on the management network.
            draft.host(node, name)
    for at, (a, b) in links:
        draft.link(at, ports[a], ports[b])
    draft.ensure_hosts()
    return draft.finish(topology)


def _kind(topology: Value, node: Value) -> str | None:
    group = topology["groups"][node.given(group=text).get("group", "")]
    holders = (node, group, topology["defaults"])
    return next(filter(None, (each.given(kind=_parse_kind).get("kind") for each in holders)), None)


def _parse_kind(data: object) -> str:
    """Any kind will do for a switch, so a misspelt `linux` would quietly become one."""
    kind = text(data).lower()
    if kind != "linux" and len(kind) <= 6 and (hint := suggest(kind, ["linux"])):
        raise InputError(f"unknown kind {data!r}{hint}")
    return kind


def _inner_links(topology: Value) -> list[tuple[Value, list[_Interface]]]:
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


def _interface(end: Value) -> _Interface:
    if isinstance(end.data, dict):
        return end["node"].read(text), end["interface"].read(text)
    name, colon, interface = end.read(text).partition(":")
    if not colon:
        raise end.error(f"{name!r} needs an interface, as in {name}:eth1")
    return name.strip(), interface.strip()


def _ports(links: list[tuple[Value, list[_Interface]]]) -> dict[_Interface, End]:
    numbers: dict[_Interface, int] = {}
    for at, ends in links:
        for end in ends:
            if end in numbers:
                raise at.error(f"the interface {':'.join(end)} is used twice")
            digits = re.search(r"([0-9]{1,4})$", end[1])
            numbers[end] = int(digits[1]) if digits else 0
    uses = Counter((name, number) for (name, _), number in numbers.items())
    return {
        end: (end[0], number if number and uses[end[0], number] == 1 else None)
        for end, number in numbers.items()
    }
