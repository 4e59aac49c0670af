"""A rule table as JSON, for the daemon's API. An action is its type's name, then its fields."""

from __future__ import annotations

from dataclasses import astuple
from typing import Any, get_args

from closcast.rules.table import Action, GroupEntry, Masked, Match, Rule, RuleTable

_ACTIONS = {kind.__name__: kind for kind in get_args(Action)}


def table_document(table: RuleTable) -> dict[str, Any]:
    rules = [
        {
            **rule._asdict(),
            "match": {
                name: want for name, want in rule.match._asdict().items() if want is not None
            },
            "actions": _write_actions(rule.actions),
        }
        for rule in table.rules.values()
    ]
    groups = [
        {"id": entry.id, "buckets": [_write_actions(bucket) for bucket in entry.buckets]}
        for entry in table.groups.values()
    ]
    return {"rules": rules, "groups": groups}


def table_from_document(document: dict[str, Any]) -> RuleTable:
    table = RuleTable()
    for rule in document["rules"]:
        match: dict[str, Any] = {
            name: want if isinstance(want, int) else Masked(*want)
            for name, want in rule["match"].items()
        }
        actions = _read_actions(rule["actions"])
        table.put(Rule(rule["table"], rule["priority"], Match(**match), actions, rule["goto"]))
    for entry in document["groups"]:
        table.put(GroupEntry(entry["id"], tuple(map(_read_actions, entry["buckets"]))))
    return table


def _write_actions(actions: tuple[Action, ...]) -> list[list[Any]]:
    return [
        [type(action).__name__, *(f.hex() if isinstance(f, bytes) else f for f in astuple(action))]
        for action in actions
    ]


def _read_actions(actions: list[list[Any]]) -> tuple[Action, ...]:
    return tuple(_ACTIONS[name](*map(_read_field, fields)) for name, *fields in actions)


def _read_field(value: Any) -> Any:
    if isinstance(value, str):
        return bytes.fromhex(value)
    return tuple(value) if isinstance(value, list) else value
