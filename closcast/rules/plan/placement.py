"""How one group is carried, in the terms that users see."""

from __future__ import annotations

from dataclasses import dataclass

from closcast.fabric import Group
from closcast.rules.plan.ledger import Ledger, Record, State


@dataclass(frozen=True, slots=True)
class Placement:
    encoding: str
    """`exact`, `bitmap`, `prefix`, `header`, `block` (with its twins), `merge` or `none`."""
    cost: float
    """Link crossings for one packet from one of its senders."""
    entries: int
    """Flow entries: its own, or those that it shares in a block."""
    switches: tuple[str, ...]
    """Where those entries are."""
    unreachable: tuple[str, ...]
    """The receivers that failures have cut off from a sender."""


def encoding_of(record: Record) -> str:
    if record.state is State.WAITING or record.route is None:
        return "none"
    shared = "merge" if record.loose else "block"
    return shared if len(record.groups) > 1 else record.route.encoding


def unreachable_of(ledger: Ledger, record: Record, group: Group) -> list[str]:
    others = (host for host in group.receivers if (host,) != group.senders)
    return ledger.layout_avoiding(record.avoid).unreachable(group.senders, others)


def placement_of(ledger: Ledger, record: Record, group: Group) -> Placement:
    unreachable = tuple(unreachable_of(ledger, record, group))
    if record.state is State.WAITING or record.route is None:
        return Placement("none", 0, 0, (), unreachable)
    rules = record.route.rules
    switches = tuple(ledger.layout.fabric.names[switch] for switch in rules)
    entries = sum(map(len, rules.values()))
    return Placement(encoding_of(record), record.route.cost, entries, switches, unreachable)
