"""The P4 program's table entries: the one place that knows its names, and how to read them back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from finsy import P4TableAction, P4TableEntry, P4TableMatch
from pydantic import ConfigDict, TypeAdapter, ValidationError

from closcast.fabric import Fabric
from closcast.fabric.identifiers import number
from closcast.rules.model.table import Masked, Match, Rule, RuleKey

from .copies import PLAIN, Effect, Rewrite, Treatment

RULE_TABLES = ("rules0", "rules1")
TREATMENTS = "treatments"
WIRING_KEYS = {"switch_ports": ("port",), "own_ports": ("port", "address")}
ALL_PORTS = 1
"""The multicast group that holds every port."""

_PIECES = (256, 128, 64, 32, 16, 8, 4, 2, 1)
_EXACT_MASKS = {"in_port": 0x1FF, "eth_type": 0xFFFF, "ip_proto": 0xFF}

# Many action lists make the same copies, so an entry carries its rule along as opaque metadata.
_RECORD_VERSION = b"\x01"
_RECORD = TypeAdapter(Rule, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class Wire(NamedTuple):
    """An entry of one of the tables that say what is plugged into each port."""

    table: str
    key: tuple[int, ...]

    def entry(self) -> P4TableEntry:
        match = P4TableMatch(zip(WIRING_KEYS[self.table], self.key, strict=True))
        return P4TableEntry(self.table, match=match, action=P4TableAction("NoAction"))

    @classmethod
    def read(cls, entry: P4TableEntry) -> Wire:
        return cls(entry.table_id, tuple(entry[name] for name in WIRING_KEYS[entry.table_id]))


def wires(fabric: Fabric, switch: int) -> set[Wire]:
    peers = {port: fabric.peer(switch, link) for port, link in fabric.ports[switch].items()}
    found = {
        Wire("switch_ports", (port,))
        if fabric.is_switch(peer)
        else Wire("own_ports", (port, number(fabric.host(peer).ip)))
        for port, peer in peers.items()
    }
    here = set(peers.values())
    for learned in (g for g in fabric.learned_addresses if g.ip and fabric.index[g.host] in here):
        host = fabric.index[learned.host]
        found |= {Wire("own_ports", (port, learned.ip)) for port in peers if peers[port] == host}
    return found


def needs_fanout(rule: Rule, effect: Effect) -> bool:
    """Whether the rule's copies take a multicast group or a clone session."""
    plain = [copy.treatment for copy in effect.copies] == [PLAIN]
    return bool(effect.copies) and not (plain and rule.goto is None)


def rule_action(rule: Rule, effect: Effect, fanout: int) -> P4TableAction:
    """`fanout` is the id of the rule's multicast group or clone session, or 0."""
    if rule.goto is not None:
        return P4TableAction("go_on", session=fanout, **_rewrite_arguments(effect.rewrite))
    if needs_fanout(rule, effect):
        return P4TableAction("replicate", group=fanout)
    if effect.copies:
        return P4TableAction("forward", port=next(iter(effect.copies)).port)
    return P4TableAction("drop")


def fanout_of(entry: P4TableEntry) -> int:
    """The id of the multicast group or clone session that a rule's entry uses, or 0."""
    arguments = action_of(entry).args
    return int(arguments.get("group") or arguments.get("session", 0))


def action_of(entry: P4TableEntry) -> P4TableAction:
    assert isinstance(entry.action, P4TableAction), "the program has no action profiles"
    return entry.action


def rule_entry(rule: Rule, action: P4TableAction | None = None) -> P4TableEntry:
    """Without an action, just the key."""
    return P4TableEntry(
        RULE_TABLES[rule.table],
        priority=rule.priority + 1,  # P4Runtime's priorities start at 1.
        match=_ternary_match(rule.match),
        action=action,
        metadata=_RECORD_VERSION + _RECORD.dump_json(rule) if action else b"",
    )


def recorded_rule(entry: P4TableEntry) -> Rule | None:
    """The rule that an entry says it stands for, if it is one of ours and has that rule's key."""
    try:
        rule = _RECORD.validate_json(entry.metadata.removeprefix(_RECORD_VERSION))
    except ValidationError:
        return None
    key = rule.table, rule.priority, _plain_match(_ternary_match(rule.match))
    return rule if key == rule_key(entry) else None


def rule_key(entry: P4TableEntry) -> RuleKey:
    return RULE_TABLES.index(entry.table_id), entry.priority - 1, _plain_match(entry.match or {})


def _ternary_match(match: Match) -> P4TableMatch:
    fields = P4TableMatch()
    for name, value in match._asdict().items():
        if isinstance(value, int):
            fields[name] = value, _EXACT_MASKS[name]
        elif value is not None and value.mask:  # P4Runtime wants a wildcard left out.
            fields[name] = tuple(value)
    return fields


def _plain_match(fields: Mapping[str, tuple[int, int]]) -> Match:
    plain: dict[str, Any] = {
        name: value if mask == _EXACT_MASKS.get(name) else Masked(value, mask)
        for name, (value, mask) in fields.items()
    }
    return Match(**plain)


def treatment_entry(replica: int, treatment: Treatment) -> P4TableEntry:
    arguments = _rewrite_arguments(treatment.rewrite)
    if treatment.action == "decode":
        arguments["mask"] = treatment.mask
    elif treatment.action == "push":
        arguments["size"] = size = len(treatment.header)
        rest = treatment.header
        for piece in _PIECES:
            taken, rest = rest[: size & piece], rest[size & piece :]
            arguments[f"piece{piece}"] = int.from_bytes(taken)
    action = P4TableAction(treatment.action, **arguments)
    return P4TableEntry(TREATMENTS, match=P4TableMatch(replica=replica), action=action)


def read_treatment(entry: P4TableEntry) -> Treatment:
    action: Any = action_of(entry)
    given = action.args
    rewrite = Rewrite(given["source"] if given["relabel"] else None, given["destination"] or None)
    pieces = (given[f"piece{n}"].to_bytes(n) for n in _PIECES if given.get("size", 0) & n)
    return Treatment(action.name, rewrite, given.get("mask", 0), b"".join(pieces))


def _rewrite_arguments(rewrite: Rewrite) -> dict[str, int]:
    return {
        "relabel": int(rewrite.source is not None),
        "source": rewrite.source or 0,
        "destination": rewrite.destination or 0,
    }
