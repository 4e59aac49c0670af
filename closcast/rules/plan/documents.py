"""A plan as JSON-able documents: one for the base, and one for each group.

Everything is saved by name, the rules included. So a restart finds the very same tables, and one
on a fabric that has changed meanwhile keeps as much of each route as still holds.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, fields, replace
from hashlib import sha256
from typing import Any

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, Switch
from closcast.rules.model.document import entry_document, entry_from_document
from closcast.rules.model.route import by_name, by_number, find_links, name_link
from closcast.rules.model.table import Masked
from closcast.rules.options import Options
from closcast.rules.plan import batch, blocks
from closcast.rules.plan.ledger import Cause, Ledger, Record, Refusal, State
from closcast.rules.plan.reroute import reroute
from closcast.rules.static.base import Base, Memory
from closcast.trees.graph import per_fabric

VERSION = 2
Document = dict[str, Any]


def base_document(base: Base) -> Document:
    fabric = base.layout.fabric
    return {
        "version": VERSION,
        "setting": _setting(fabric, base.layout.options),
        "wiring": _wiring(fabric),
        **json.loads(json.dumps(asdict(base.memory()))),
    }


def group_document(ledger: Ledger, name: str) -> Document:
    """The first group of a block holds the record of all."""
    record, group, fabric = ledger.records[name], ledger.groups[name], ledger.layout.fabric
    values = {field.name: getattr(group, field.name) for field in fields(group)}
    document = {
        "version": VERSION,
        "group": {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()},
        "with": record.name,
    }
    if name != record.name:
        return document
    route = record.route and by_name(record.route, fabric)
    if route:
        route["rules"] = {
            s: list(map(entry_document, rules)) for s, rules in route["rules"].items()
        }
    text, switch = record.refusal or (None, None)
    return document | {
        "block": list(record.block or ()),
        "state": record.state.name,
        "loose": record.loose,
        "route": route,
        "refusal": text,
        "short": None if switch is None else fabric.names[switch],
        "avoid": [name_link(fabric, link) for link in sorted(record.avoid)],
    }


def memory_of(document: Mapping[str, Any] | None, fabric: Fabric, options: Options) -> Memory:
    if not document:
        return Memory()
    _check_version(document)
    memory = Memory(**{key: document[key] for key in asdict(Memory()) if key in document})
    if document.get("setting") == _setting(fabric, options):
        return memory
    return replace(memory, way_up=None, unicast_shares={})


def refill(
    ledger: Ledger, base: Mapping[str, Any] | None, documents: Iterable[Mapping[str, Any]]
) -> None:
    """Put saved groups into an empty ledger. Those that were served come before the others."""
    layout = ledger.layout
    now = _setting(layout.fabric, layout.options), _wiring(layout.fabric)
    unchanged = base is not None and (base.get("setting"), base.get("wiring")) == now
    members: dict[str, list[Group]] = {}
    leaders = {}
    for document in documents:
        _check_version(document)
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in document["group"].items()
        }
        members.setdefault(document.get("with", values["name"]), []).append(Group(**values))
        if "state" in document:
            leaders[values["name"]] = document
    records = [_record(layout.fabric, saved, members.pop(name)) for name, saved in leaders.items()]
    unplaced = [group for groups in members.values() for group in groups]
    if unchanged:
        for record in records:
            ledger.add(record)
    else:
        unplaced += _replan(ledger, records)
    for name, error in batch.add(ledger, unplaced, wait=True).items():
        raise InputError(f"the saved group {name!r} cannot be taken up: {error}")
    ledger.commit()


def _record(fabric: Fabric, saved: Mapping[str, Any], groups: list[Group]) -> Record:
    route = None
    if named := saved["route"]:
        rules = {s: tuple(map(entry_from_document, some)) for s, some in named["rules"].items()}
        route = by_number(named | {"rules": rules}, fabric)
    refusal = saved["refusal"] and Refusal(saved["refusal"], fabric.index.get(saved["short"]))
    return Record(
        blocks.in_order(groups),
        Masked(*saved["block"]),
        State[saved["state"]],
        route,
        refusal,
        frozenset(find_links(fabric, saved["avoid"])),
        saved["loose"],
    )


def _replan(ledger: Ledger, records: list[Record]) -> list[Group]:
    """Regrow each saved route under the new settings. Returns the groups that had none."""
    served = [record for record in records if record.state is not State.WAITING]
    unplaced = [g for record in records if record.state is State.WAITING for g in record.groups]
    # Waiting groups come last, yet nothing may take their packets meanwhile.
    exposed = {group.address for group in unplaced if group.source_specific}
    for record in sorted(served, key=lambda record: not record.groups[0].source_specific):
        if record.loose or not exposed.isdisjoint(group.address for group in record.groups):
            unplaced += record.groups
            continue
        batch.check_claim(ledger, record.groups[0], record.name)
        drafts = [Record(record.groups, record.block)]
        if len(record.groups) > 1 and not ledger.encoding.shares:
            drafts = [draft for g in record.groups for draft in blocks.drafts_of(ledger, [g])]
        ledger.add(record)
        reroute(ledger, [record], drafts, Cause.SQUEEZE, graft=True)
        ledger.commit()
    return unplaced


def _setting(fabric: Fabric, options: Options) -> str:
    """A digest of what the choice of static rules depends on, failures aside.

    Fields at their defaults are left out, so that a release may add one without changing it.
    """
    settings: list[Options | Switch] = [options, *fabric.switches]
    given = [
        {f.name: value for f in fields(each) if (value := getattr(each, f.name)) != f.default}
        for each in settings
    ]
    return _digest([given, max(fabric.tiers, default=0) > 1, *["ipv6"] * fabric.has_ipv6])


def _wiring(fabric: Fabric) -> str:
    return _digest([_cabling(fabric.intact), sorted(fabric.down)])


@per_fabric
def _cabling(fabric: Fabric) -> str:
    hosts = [list(filter(None, astuple(host))) for host in fabric.hosts]
    return _digest([hosts, list(map(fabric.link_name, range(len(fabric.links))))])


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _check_version(document: Mapping[str, Any]) -> None:
    if document.get("version") != VERSION:
        raise InputError(
            f"the saved plan has version {document.get('version')}, and this closcast reads "
            f"version {VERSION}; use the release that wrote it, or a newer one"
        )
