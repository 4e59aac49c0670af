"""A plan as JSON-able documents: its setting, its base, and one for each holding.

Routes are saved by the numbers of the setting's fabric. A restart takes the plan up under that very
setting, and then follows any change as a reload would. Finished rules are saved by name.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, fields, replace
from sys import intern
from typing import Any

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, Host, Link, Switch
from closcast.fabric.model import Shape as Spec
from closcast.fabric.plugins import name_of
from closcast.rules.model.document import entry_document, entry_from_document
from closcast.rules.model.route import (
    Climb,
    Route,
    Traffic,
    by_name,
    by_number,
    find_links,
    name_link,
)
from closcast.rules.model.table import Masked, Match, Rule, family
from closcast.rules.options import Options
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Holding
from closcast.rules.route.entries import TreeShape, gate, packed
from closcast.rules.route.tree_route import TreeRoute
from closcast.rules.static.base import EarlierChoices
from closcast.rules.static.layout import Layout

VERSION = 3
Document = dict[str, Any]
Known = Callable[[str], Group | None]
_NO_LINKS = frozenset[int]()


def as_document(record: Any) -> Document:
    """A dataclass's fields, but for those at their defaults, so that a release may add one."""
    pairs = ((field, getattr(record, field.name)) for field in fields(record))
    return {f.name: list(v) if isinstance(v, tuple) else v for f, v in pairs if v != f.default}


def group_from(document: Mapping[str, Any]) -> Group:
    """Hosts' names are held once, however many groups they are in."""
    values = dict(document)
    values["receivers"] = tuple(map(intern, values["receivers"]))
    if (senders := values.get("senders")) is not None:
        values["senders"] = tuple(map(intern, senders))
    return Group(**values)


def setting_document(fabric: Fabric, options: Options) -> Document:
    parts = {name: list(map(as_document, getattr(fabric, name))) for name in ("switches", "hosts")}
    links = [[x.a, x.a_port, x.b, x.b_port, x.rate, x.delay, x.cost] for x in fabric.links]
    shape = fabric.shape and [fabric.shape.kind, dict(fabric.shape.parameters)]
    named = replace(
        options, encoding=name_of(options.encoding), algorithm=name_of(options.algorithm)
    )
    return {**parts, "links": links, "shape": shape, "options": as_document(named)}


def setting_from(document: Mapping[str, Any]) -> tuple[Fabric, Options]:
    switches, hosts = (
        (Switch(**s) for s in document["switches"]),
        (Host(**h) for h in document["hosts"]),
    )
    links, shape = (Link(*link) for link in document["links"]), document["shape"]
    return Fabric(switches, hosts, links, shape and Spec(*shape)), Options(**document["options"])


def base_document(ledger: Ledger) -> Document:
    fabric = ledger.base.layout.fabric
    memory = json.loads(json.dumps(asdict(ledger.base.memory())))
    return {"version": VERSION, "down": sorted(map(fabric.link_name, fabric.down)), **memory}


def memory_from(document: Mapping[str, Any]) -> EarlierChoices:
    if document.get("version") != VERSION:
        raise InputError(
            f"the saved plan has version {document.get('version')}, and this closcast reads "
            f"version {VERSION}; use the release that wrote it, or a newer one"
        )
    return EarlierChoices(
        **{key: document[key] for key in asdict(EarlierChoices()) if key in document}
    )


def holding_key(holding: Holding) -> str:
    first = holding.groups[0]
    return f"{first.address} from {first.source}" if first.source else str(first.address)


def holding_document(holding: Holding, fabric: Fabric) -> Document:
    route = holding.route
    document = {"groups": list(map(as_document, holding.groups)), "block": list(holding.block)}
    flags = {
        "loose": holding.loose,
        "shut": holding.shut,
        "is_over": holding.is_over,
        "avoid": [name_link(fabric, link) for link in sorted(holding.avoid)],
    }
    if not isinstance(route, TreeRoute):
        named = by_name(route, fabric)
        for role in "gates", "branches":
            named[role] = {s: list(map(entry_document, some)) for s, some in named[role].items()}
        return document | {key: flag for key, flag in flags.items() if flag} | {"finished": named}
    guards = [[s, entry_document(rule)] for s, some in route.gates.items() for rule in some]
    flags |= {"guards": guards, "past": route.past, "is_detour": route.is_detour}
    traits = route.encoding, route.cost, route.waste, route.specific, route.climbs, route.colour
    arcs, shares = route.traffic
    tree = [
        [shape._replace(hosts=list(shape.hosts)) for shape in route.shapes],
        route.match.ip_src,
        list(arcs),
        (shares and list(shares)) or None,
        *traits,
    ]
    return document | {key: flag for key, flag in flags.items() if flag} | {"tree": tree}


def has_style(layout: Layout, memory: EarlierChoices) -> bool:
    """Whether the same switches read labels as did then, and climb as they did."""
    fabric, style = layout.fabric, layout.style
    unlabelled = {s.name for node, s in enumerate(fabric.switches) if node not in style.labelled}
    return (style.way_up, unlabelled) == (memory.way_up, {*memory.unlabelled})


def has_present_gates(layout: Layout, route: Route) -> bool:
    """Finished rules may have been written for other tables or priorities."""
    if isinstance(route, TreeRoute):
        return True
    rule = next((some[0] for some in route.gates.values() if some[0].match.eth_src is None), None)
    return rule is None or rule[:2] in (gate(layout, rule.match, s, ())[:2] for s in (False, True))


def holding_from(ledger: Ledger, layout: Layout, saved: Mapping[str, Any], known: Known) -> Holding:
    """A group that equals the `known` one of its name is that very object."""
    read = map(group_from, saved["groups"])
    groups = tuple([twin if (twin := known(g.name)) and twin == g else g for g in read])
    block, avoid = Masked(*saved["block"]), saved.get("avoid")
    route = _tree(layout, block, saved) if "tree" in saved else _finished(layout, saved["finished"])
    flags = (
        saved.get("loose", False),
        saved.get("shut", False),
        frozenset(find_links(layout.fabric, avoid)) if avoid else _NO_LINKS,
    )
    return Holding(groups, block, route, ledger.weight_of(groups), *flags, "is_over" in saved)


def with_down(fabric: Fabric, names: Collection[str]) -> Fabric:
    links = range(len(fabric.links)) if names else ()
    return fabric.with_down(link for link in links if fabric.link_name(link) in names)


def _tree(layout: Layout, block: Masked, saved: Mapping[str, Any]) -> Route:
    shapes, source, arcs, shares, encoding, cost, waste, specific, climbs, colour = saved["tree"]
    route = TreeRoute(
        layout,
        Match(None, family(block.value), None, None, source and Masked(*source), block),
        tuple(map(_shape, shapes)),
        Traffic(array("i", arcs), shares and array("f", shares)),
        encoding=encoding,
        cost=cost,
        waste=waste,
        specific=specific,
        climbs=climbs,
    )
    route.colour, route.past = colour, tuple(saved.get("past", ()))
    route.is_detour = saved.get("is_detour", False)
    if "guards" in saved:
        route.guard((switch, _rule(rule)) for switch, rule in saved["guards"])
    return route


def _shape(saved: list[Any]) -> TreeShape:
    root, links, hosts, gates, forks, ported, inlets, rising, climb = saved
    lists = tuple(links), packed(hosts), tuple(gates), tuple(forks)
    pairs = tuple(map(tuple, ported)), tuple(map(tuple, inlets))
    return TreeShape(root, *lists, *pairs, tuple(rising), climb and Climb(*climb))


def _finished(layout: Layout, named: Mapping[str, Any]) -> Route:
    roles = {
        role: {switch: tuple(map(_rule, some)) for switch, some in named[role].items()}
        for role in ("gates", "branches")
    }
    return by_number({**named, **roles}, layout.fabric)


def _rule(document: dict[str, Any]) -> Rule:
    rule = entry_from_document(document)
    assert isinstance(rule, Rule)
    return rule
