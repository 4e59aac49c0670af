"""Brings the records of an older state file up to the present schema, one version at a time."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from closcast.errors import InputError
from closcast.fabric.identifiers import number
from closcast.rules.plan.documents import Document, group_from

from .records import Saved, Unsaved, damaged, flattened, gathered

_LINK_NAME = re.compile(r"(.+?):(\d+)-(.+):\d+")
_SORT, _COLOUR = 0x1F << 32, 0x18 << 32
"""The bits of a source MAC that made it a route's colour in version 2."""


def _to_version_2(saved: Saved) -> Saved:
    """Version 1 saved trees for rules that are no longer made, so its groups are planned anew."""
    declared = saved.get("declared", {})
    jobs = {name for name, one in declared.items() if one["lease"] and name.startswith("job-")}

    def marked(group: dict[str, Any]) -> dict[str, Any]:
        return group | {"job": group["name"] in jobs}

    newer = {kind: records for kind, records in saved.items() if kind != "steps"}
    newer["declared"] = {n: one | {"group": marked(one["group"])} for n, one in declared.items()}
    newer["placed"] = {
        name: {"version": 2, "group": marked(one["group"])}
        for name, one in saved.get("placed", {}).items()
    }
    if base := saved.get("daemon", {}).get("base"):
        kept = {"version": 2, "host_order": base["host_order"], "link_local": base["shared_links"]}
        newer["daemon"] = saved["daemon"] | {"base": kept}
    return newer


def _to_version_3(saved: Saved) -> Saved:
    """Version 2 saved each group under its name, and its route as rules. These stay as they are.

    It saved no setting, so the planner looks at every route again. A group that had no route comes
    back from its declaration or its members, which hold its address.
    """
    singles = dict(saved.get("daemon", {}))
    down, base = singles.pop("down", []), singles.get("base", {})
    if base:
        kept = {key: value for key, value in base.items() if key not in ("setting", "wiring")}
        singles["base"] = kept | {"version": 3, "down": down}
    blocks: dict[str, list[Document]] = {}
    for name, one in saved.get("placed", {}).items():
        blocks.setdefault(one.get("with", name), []).append(one["group"])
    cables = [[a, int(port), b] for name in down for a, port, b in _LINK_NAME.findall(name)]
    holdings = (
        _holding(one, blocks[name], base["host_order"], cables)
        for name, one in saved.get("placed", {}).items()
        if one.get("route")
    )
    newer = {
        "daemon": singles,
        "placed": {_key(holding["groups"][0]): holding for holding in holdings},
        "steps": {key: _step(step) for key, step in saved.get("steps", {}).items()},
    }
    return {kind: records for kind, records in (saved | newer).items() if records}


def _key(group: Document) -> str:
    source = group_from(group).source
    return f"{group['address']} from {source}" if source else str(group["address"])


def _holding(
    saved: Document, groups: list[Document], host_ports: Document, down: list[Any]
) -> Document:
    """A route that was made while links were down may lack the members behind them."""
    route = saved["route"]
    return {
        "groups": sorted(groups, key=lambda group: number(group["address"])),
        "block": saved["block"],
        "loose": saved["loose"],
        "shut": saved["state"] == "WAITING",
        "avoid": saved["avoid"] + down * route["damaged"],
        "finished": _finished(route, host_ports),
    }


def _finished(route: Document, host_ports: Document) -> Document:
    entrances, top, climb = route["entrances"], route["high_gate"], None

    def is_gate(switch: str, match: Document) -> bool:
        if not entrances:
            return "eth_src" not in match or match["eth_src"][0] & _SORT != _COLOUR
        if "in_port" in match:
            return match["in_port"] in host_ports.get(switch, ())
        return switch in entrances

    roles: Document = {"gates": {}, "branches": {}}
    for switch, rules in route["rules"].items():
        for rule in rules:
            role = "gates" if is_gate(switch, rule["match"]) else "branches"
            roles[role].setdefault(switch, []).append(rule)
    if top:
        # Only a sole sender's gate names a port and no label. Its tree grows from that sender.
        match = roles["gates"][top][0]["match"]
        is_sole = "in_port" in match and "eth_src" not in match
        climb = [top, match.get("in_port"), route["roots"][0] if is_sole else None]
    kept = {key: route[key] for key in ("encoding", "cost", "waste", "colour", "links", "roots")}
    traits = {"is_open": bool(entrances), "is_detour": route["damaged"], "climb": climb}
    return kept | roles | traits | {"traffic": []}


def _step(step: Document) -> Document:
    """Version 2 had one subject, -1, for all static rules, and every move counted on those."""
    subjects, static = step["lanes"], [-1, -2]
    if subjects and -1 in subjects:
        subjects = [*subjects, -2]
    kept = {key: value for key, value in step.items() if key != "lanes"}
    return kept | {"subjects": subjects, "after": static}


_STEPS: list[Callable[[Saved], Saved]] = [_to_version_2, _to_version_3]
SCHEMA_VERSION = 1 + len(_STEPS)


def check_version(version: int, name: str) -> None:
    if not isinstance(version, int) or version < 1:
        raise damaged(name, f"its schema version is {version}")
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{name} has schema version {version}, from a newer closcast; "
            f"this one reads up to {SCHEMA_VERSION}: upgrade it"
        )


def migrated(saved: Saved, version: int) -> Saved:
    for step in _STEPS[version - 1 :]:
        saved = step(saved)
    return saved


def upgraded(records: Unsaved, version: int, name: str) -> Unsaved:
    """`name` is the state's."""
    try:
        return flattened(migrated(gathered([records]), version))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(name, error) from None
