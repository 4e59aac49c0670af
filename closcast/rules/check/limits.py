"""Holds rule tables to what their switches can take: sizes, features, and OpenFlow's own rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from closcast.fabric import Fabric
from closcast.rules.model.table import (
    CONTROLLER,
    IN_PORT,
    IPV4,
    Action,
    DecodeBitmap,
    Match,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
)
from closcast.rules.options import PRIORITIES, Options
from closcast.rules.static.layout import tightest


def table_faults(
    fabric: Fabric, tables: Mapping[str, RuleTable], options: Options
) -> Iterator[str]:
    """Each reason why a switch would refuse its table, or why the options forbid it."""
    for node, switch in enumerate(fabric.switches):
        if table := tables.get(switch.name):
            faults = _Limits(fabric, node, table, options).faults()
            yield from (f"{switch.name}: {fault}" for fault in dict.fromkeys(faults))


class _Limits:
    def __init__(self, fabric: Fabric, node: int, table: RuleTable, options: Options) -> None:
        self.switch = fabric.switches[node]
        self.ports = fabric.ports[node]
        self.table = table
        self.options = options
        self.end = min(
            self.switch.tables or 255, options.first_table + (options.table_count or 255)
        )

    def faults(self) -> Iterator[str]:
        switch, options, table = self.switch, self.options, self.table
        yield from _overflow("flow", len(table.rules), switch.flow_budget, options.flow_budget)
        yield from _overflow("group", len(table.groups), switch.group_budget, options.group_budget)
        # Rules share their action objects, and those are few, so each is looked at once.
        actions: dict[int, Action] = {}
        for rule in table.rules.values():
            actions.update(zip(map(id, rule.actions), rule.actions, strict=True))
            if fault := self._rule_fault(rule):
                yield fault
        for entry in table.groups.values():
            actions |= {id(action): action for bucket in entry.buckets for action in bucket}
            if entry.id < options.first_group_id:
                yield f"group entry {entry.id} is below the first id, {options.first_group_id}"
            if any(_outputs(bucket) != 1 for bucket in entry.buckets):
                yield f"a bucket of group entry {entry.id} has not exactly one output"
            if len(entry.buckets) > 2 * len(self.ports):
                yield f"group entry {entry.id} has more outputs than twice the ports"
        yield from filter(None, map(self._action_fault, actions.values()))

    def _rule_fault(self, rule: Rule) -> str | None:
        first, most_outputs = self.options.first_table, 2 * len(self.ports)
        if not first <= rule.table < self.end:
            return f"a rule is in table {rule.table}, outside {first} to {self.end - 1}"
        if rule.goto is not None and not rule.table < rule.goto < self.end:
            return f"a rule in table {rule.table} cannot go to table {rule.goto}"
        if not 0 <= rule.priority - self.options.first_priority < PRIORITIES:
            return f"priority {rule.priority} is not ours"
        if len(rule.actions) > most_outputs > 0 and _outputs(rule.actions) > most_outputs:
            return "a rule has more outputs than twice the ports"
        return _match_fault(rule.match)

    def _action_fault(self, action: Action) -> str | None:
        match action:
            case Output(port) if port not in self.ports and port not in (IN_PORT, CONTROLLER):
                return f"an output to port {port}, which has no link"
            case SetSourceMac() | SetDestination() if not self.switch.set_field:
                return "a rule sets a field, which this switch cannot"
            case DecodeBitmap() | PushHeader() if not self.switch.programmable:
                return "a rule needs a programmable switch"
            case ToGroup(number) if number not in self.table.groups:
                return f"a rule uses group entry {number}, which is not there"
        return None


def _overflow(kind: str, count: int, *budgets: int | None) -> Iterator[str]:
    if (budget := tightest(*budgets)) is not None and count > budget:
        yield f"{count:,} {kind} entries overflow a budget of {budget:,}"


def _outputs(actions: Sequence[Action]) -> int:
    return sum(isinstance(action, Output | ToGroup) for action in actions)


def _match_fault(match: Match) -> str | None:
    _, eth_type, eth_src, protocol, source, destination = match
    if eth_type != IPV4 and (protocol is not None or source or destination):
        return "a rule matches an IPv4 field but not the IPv4 type"
    for field in eth_src, source, destination:
        if field and field.value & ~field.mask:
            return "a rule matches bits outside its mask"
    return None
