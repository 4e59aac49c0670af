"""Rule tables as JSON, for the daemon. An action is its type's name, then its fields."""

from __future__ import annotations

from typing import Any, get_args

from closcast.rules.model.table import Action, GroupEntry, Masked, Match, Rule, RuleTable

_ACTIONS = {kind.__name__: kind for kind in get_args(Action)}


def table_document(table: RuleTable) -> dict[str, Any]:
    return {
        "rules": list(map(entry_document, table.rules.values())),
        "groups": list(map(entry_document, table.groups.values())),
    }


def table_from_document(document: dict[str, Any]) -> RuleTable:
    table = RuleTable()
    for entry in *document["rules"], *document["groups"]:
        table.put(entry_from_document(entry))
    return table


def entry_document(entry: Rule | GroupEntry) -> dict[str, Any]:
    if isinstance(entry, GroupEntry):
        return {"id": entry.id, "buckets": list(map(_write_actions, entry.buckets))}
    match = {name: want for name, want in entry.match._asdict().items() if want is not None}
    return {**entry._asdict(), "match": match, "actions": _write_actions(entry.actions)}


def entry_from_document(document: dict[str, Any]) -> Rule | GroupEntry:
    if "buckets" in document:
        return GroupEntry(document["id"], tuple(map(_read_actions, document["buckets"])))
    match: dict[str, Any] = {
        name: want if isinstance(want, int) else Masked(*want)
        for name, want in document["match"].items()
    }
    actions = _read_actions(document["actions"])
    return Rule(document["table"], document["priority"], Match(**match), actions, document["goto"])


def _write_actions(actions: tuple[Action, ...]) -> list[list[Any]]:
    return [
        [type(action).__name__, *(_write_field(getattr(action, f)) for f in action.__match_args__)]
        for action in actions
    ]


def _write_field(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else value


def _read_actions(actions: list[list[Any]]) -> tuple[Action, ...]:
    return tuple(_ACTIONS[name](*map(_read_field, fields)) for name, *fields in actions)


def _read_field(value: Any) -> Any:
    if isinstance(value, str):
        return bytes.fromhex(value)
    return tuple(value) if isinstance(value, list) else value
