"""A plan as JSON-able documents, from which the same tables can be made again.

What is saved is the choices (addresses, trees, which switches have entries), by name. The rules
follow from those, and a fabric that has changed meanwhile spoils only the choices it must.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from hashlib import sha256
from typing import Any

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, Switch
from closcast.rules.model.route import Route, find_links, name_link
from closcast.rules.model.table import Masked
from closcast.rules.options import Options
from closcast.rules.order.sequencer import Care
from closcast.rules.order.static_moves import set_flooding
from closcast.rules.plan import placing, reacting
from closcast.rules.plan.claims import register
from closcast.rules.plan.fallback import enter_block, stopper
from closcast.rules.plan.finding import encoded
from closcast.rules.plan.ledger import Key, Ledger
from closcast.rules.static.base import Base, Memory

VERSION = 1
Document = dict[str, Any]


def setting(fabric: Fabric, options: Options) -> str:
    """A digest of what the choice of static rules depends on, failures aside.

    Fields at their defaults are left out, so that a release may add one without changing it.
    """
    settings: list[Options | Switch] = [options, *fabric.switches]
    given = [
        {f.name: value for f in fields(each) if (value := getattr(each, f.name)) != f.default}
        for each in settings
    ]
    uplinks = max(fabric.tiers, default=0) > 1
    return sha256(json.dumps([given, uplinks], sort_keys=True).encode()).hexdigest()[:16]


def base_document(base: Base) -> Document:
    memory = asdict(base.memory())
    memory["shared_links"] = [list(link) for link in memory["shared_links"]]
    layout = base.layout
    return {"version": VERSION, "setting": setting(layout.fabric, layout.options), **memory}


def blocks_document(ledger: Ledger) -> list[Document]:
    return [
        {"block": list(block), "route": _route_document(ledger, block)}
        for block in sorted(ledger.addresses.blocks)
    ]


def group_document(ledger: Ledger, name: str) -> Document:
    group = ledger.groups[name]
    values = {field.name: getattr(group, field.name) for field in fields(group)}
    return {
        "version": VERSION,
        "group": {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()},
        "route": _route_document(ledger, name),
        "block": list(ledger.merged[name]) if name in ledger.merged else None,
        "refused": ledger.refused.get(name),
    }


def _route_document(ledger: Ledger, key: Key) -> Document | None:
    route, fabric = ledger.routes.get(key), ledger.layout.fabric
    if route is None:
        return None
    return {
        "encoding": ledger.layout.options.encoding,
        "entries": [fabric.names[switch] for switch in route.rules],
        "roots": [fabric.names[root] for root in route.roots],
        "links": [list(name_link(fabric, link)) for link in route.links],
        "at_ingress": route.at_ingress,
        "damaged": route.damaged,
    }


def memory_of(document: Mapping[str, Any] | None, fabric: Fabric, options: Options) -> Memory:
    if not document:
        return Memory()
    _check_version(document)
    links = [(a, port, b) for a, port, b in document["shared_links"]]
    memory = Memory(document["host_order"], links, document["colour"])
    if document["setting"] != setting(fabric, options):
        return memory
    return replace(memory, way_up=document["way_up"], unlabelled=document["unlabelled"])


def refill(
    ledger: Ledger, base: Mapping[str, Any] | None, groups: Iterable[Mapping[str, Any]]
) -> None:
    """Put saved groups into an empty ledger: first those whose routes still hold, then the rest."""
    routes: dict[Key, Mapping[str, Any] | None] = {}
    refused = {}
    for document in groups:
        _check_version(document)
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in document["group"].items()
        }
        group = Group(**values)
        register(ledger, group)
        if document["block"] and ledger.base.shares:
            enter_block(ledger, group.name, Masked(*document["block"]))
        elif document["refused"]:
            refused[group.name] = document
        else:
            routes[group.name] = document["route"]
    blocks = {Masked(*saved["block"]): saved["route"] for saved in (base or {}).get("blocks", ())}
    routes |= {block: blocks.get(block) for block in ledger.addresses.blocks}
    unplaced = [key for key, route in routes.items() if not _resume(ledger, key, route)]
    set_flooding(ledger, bool(ledger.shared))
    for key in unplaced:
        placing.revise(ledger, key, Care.FORCED, graft=False)
    for name, document in refused.items():
        ledger.refused[name] = document["refused"]
        leaves = map(ledger.layout.fabric.index.get, (document["route"] or {}).get("entries", ()))
        ledger.keep(name, stopper(ledger, ledger.groups[name], set(leaves)))
    if not base or base["setting"] != setting(ledger.layout.fabric, ledger.layout.options):
        reacting.recover(ledger)
        set_flooding(ledger, bool(ledger.shared))


def _resume(ledger: Ledger, key: Key, saved: Mapping[str, Any] | None) -> bool:
    if saved is None:
        if ledger.base.shares:
            ledger.shared[key] = True
        return ledger.base.shares
    fabric = ledger.layout.fabric
    links = find_links(fabric, saved["links"])
    named = all(name in fabric.index for name in (*saved["entries"], *saved["roots"]))
    if links is None or not named or saved["encoding"] != ledger.layout.options.encoding:
        return False
    previous = Route(
        saved["encoding"], {fabric.index[name]: () for name in saved["entries"]}, links, 0
    )
    previous.roots = tuple(fabric.index[name] for name in saved["roots"])
    previous.at_ingress = saved["at_ingress"]
    demand = ledger.demand(ledger.groups[key]) if isinstance(key, str) else ledger.block_demand(key)
    request = ledger.request(demand, previous)
    request.restoring = True
    route = encoded(ledger, request)
    route.damaged = saved["damaged"] or request.previous is None
    if ledger.room.shortage(route, had=route):
        return False
    ledger.keep(key, route)
    return True


def _check_version(document: Mapping[str, Any]) -> None:
    if document.get("version") != VERSION:
        raise InputError(
            f"the saved plan has version {document.get('version')}, and this closcast reads "
            f"version {VERSION}; use the release that wrote it, or a newer one"
        )
