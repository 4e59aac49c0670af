"""The fabric file: from its data to a fabric, and back.

Version 2 adds `reducer`. A fabric without reducers is written as version 1.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from closcast.errors import InputError
from closcast.fabric.builder import check_size
from closcast.fabric.draft import FabricDraft
from closcast.fabric.identifiers import parse_dpid, parse_ip, parse_ipv6, parse_mac, parse_node_name
from closcast.fabric.model import MAX_LINKS, Fabric, Host, Link, Switch
from closcast.fabric.names import Names, expand_range
from closcast.fabric.shapes import with_shape
from closcast.fabric.specs import parse_delay
from closcast.fabric.units import format_rate, format_time, parse_rate, parse_time
from closcast.fabric.value import Value, positive, text, truth, whole

SWITCH_KEYS: dict[str, Any] = {
    "dpid": parse_dpid,
    "flow_budget": whole(1),
    "group_budget": whole(0),
    "tables": whole(1, 255),
    "set_field": truth,
    "programmable": truth,
    "masks": truth,
    "in_port": truth,
}
HOST_KEYS: dict[str, Any] = {
    "ip": parse_ip,
    "mac": parse_mac,
    "ipv6": parse_ipv6,
    "router": truth,
    "reducer": truth,
    "nics": whole(1, 256),
    "server": parse_node_name,
    "inside": parse_rate,
}
LINK_KEYS: dict[str, Any] = {"rate": parse_rate, "delay": parse_delay, "cost": positive}
_PORT = whole(0)


def fabric_document(fabric: Fabric) -> dict[str, Any]:
    """The explicit file form, ready for JSON or YAML. It does not say which links are down."""
    shape = {"shape": str(fabric.shape)} if fabric.shape else {}
    return {
        "version": 2 if fabric.reducers else 1,
        **shape,
        "switches": {switch.name: _settings(switch) for switch in fabric.switches},
        "hosts": {host.name: _settings(host) for host in fabric.hosts},
        "links": [_link_document(link) for link in fabric.links],
    }


def fabric_from_document(document: Mapping[str, Any]) -> Fabric:
    """The fabric in a file's data, with what it leaves out filled in."""
    return read_fabric(Value(document))


def read_fabric(document: Value) -> Fabric:
    document.check_version(2)
    if "groups" in document.mapping() and "switches" not in document.mapping():
        raise document.error("this is a groups file, where a fabric is expected")
    document.check_keys(["version", "shape", "switches", "hosts", "links"], required=["switches"])
    # A few ranges can stand for millions, so nodes and links are counted before any is made.
    switches = list(_nodes(document["switches"], SWITCH_KEYS))
    hosts = list(_nodes(document["hosts"], HOST_KEYS))
    if (count := sum(len(names) for names, _, _ in switches + hosts)) > MAX_LINKS:
        raise document.error(f"it has {count:,} switches and hosts, and the limit is {MAX_LINKS:,}")
    draft = FabricDraft()
    for add, entries in (draft.switch, switches), (draft.host, hosts):
        for names, at, settings in entries:
            for name in names:
                add(at, name, **settings)
    links = [_links(draft, entry) for entry in document["links"].elements()]
    Value(sum(map(len, links)), document.origin, ("links",)).read(check_size)
    for each in links:
        each.add_to(draft)
    if document["hosts"].data is None:
        draft.ensure_hosts()
    fabric = draft.finish(document)
    if document["shape"].data is None:
        return fabric
    return document["shape"].read(lambda spec: with_shape(fabric, text(spec)))


def _nodes(section: Value, keys: dict[str, Any]) -> Iterator[tuple[Names, Value, dict[str, Any]]]:
    """Each name or range with its settings, from a mapping or from a list of bare names."""
    entries: list[tuple[str, Value, dict[str, Any]]]
    if isinstance(section.data, list | tuple):
        entries = [(at.read(text), at, {}) for at in section.elements()]
    else:
        entries = [(key, at, _checked(at, keys)) for key, at in section.items()]
    for key, at, settings in entries:
        # What only one node can have shows that `r1-r2` is its name, and no range.
        single = settings.keys() & {"dpid", "ip", "ipv6", "mac"}
        written = Value(key, at.origin, at.path)
        name = written.read(parse_node_name)
        yield [name] if single else written.read(lambda key: expand_range(text(key))), at, settings


def _checked(entry: Value, keys: dict[str, Any]) -> dict[str, Any]:
    entry.check_keys(keys)
    return entry.given(**keys)


@dataclass(slots=True)
class _Links:
    """One link, or with ranges one from each name on the left to each on the right."""

    at: Value
    left: tuple[Names, int | None]
    """With their port, if one is given."""
    right: tuple[Names, int | None]
    settings: dict[str, Any]

    def __len__(self) -> int:
        return len(self.left[0]) * len(self.right[0])

    def add_to(self, draft: FabricDraft) -> None:
        for a, b in product(self.left[0], self.right[0]):
            draft.link(self.at, (a, self.left[1]), (b, self.right[1]), **self.settings)


def _links(draft: FabricDraft, entry: Value) -> _Links:
    endpoints, settings = entry, {}
    if not isinstance(entry.data, list | tuple):
        entry.check_keys(["endpoints", *LINK_KEYS], required=["endpoints"])
        endpoints, settings = entry["endpoints"], entry.given(**LINK_KEYS)
    sides = [end.read(lambda data: _side(draft, text(data))) for end in endpoints.elements()]
    if len(sides) != 2:
        raise endpoints.error(f'a link has two endpoints, like ["h1", "leaf1:1"], not {len(sides)}')
    return _Links(endpoints, sides[0], sides[1], settings)


def _side(draft: FabricDraft, endpoint: str) -> tuple[Names, int | None]:
    name, colon, port = (part.strip() for part in endpoint.partition(":"))
    try:
        number = _PORT(port) if colon else None
    except InputError:
        raise InputError(f"the port in {endpoint!r} must be a number, as in {name}:1") from None
    return [name] if name in draft else expand_range(name), number


def _settings(node: Switch | Host) -> dict[str, Any]:
    values = ((field, getattr(node, field.name)) for field in fields(node)[1:])
    settings = {field.name: value for field, value in values if value != field.default}
    if settings.pop("mac_is_assumed", False):
        del settings["mac"]
    return settings | ({"inside": format_rate(settings["inside"])} if "inside" in settings else {})


def _link_document(link: Link) -> dict[str, Any]:
    entry: dict[str, Any] = {"endpoints": [f"{link.a}:{link.a_port}", f"{link.b}:{link.b_port}"]}
    if link.rate:
        entry["rate"] = format_rate(link.rate)
    if link.delay:
        short = format_time(link.delay)
        entry["delay"] = short if parse_time(short) == link.delay else f"{link.delay}s"
    if link.cost != 1:
        entry["cost"] = link.cost
    return entry
