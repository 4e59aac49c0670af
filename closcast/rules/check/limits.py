"""Holds rule tables to what their switches can take: sizes, features, and OpenFlow's own rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, starmap

from closcast.fabric import Fabric
from closcast.rules.model import labels
from closcast.rules.model.table import (
    ARP,
    CONTROLLER,
    ICMPV6,
    IN_PORT,
    IPV4,
    IPV6,
    Action,
    DecodeBitmap,
    Match,
    Output,
    PushHeader,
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
        rules, most_outputs = table.rules.values(), 2 * len(self.ports)
        yield from filter(None, starmap(self._place_fault, {(r[0], r[1], r[4]) for r in rules}))
        yield from filter(None, map(_match_fault, [rule[2] for rule in rules]))
        lists = [rule[3] for rule in rules]
        if any(_outputs(some) > most_outputs > 0 for some in lists if len(some) > most_outputs):
            yield "a rule has more outputs than twice the ports"
        actions = list(chain.from_iterable(lists))
        for entry in table.groups.values():
            actions += [action for bucket in entry.buckets for action in bucket]
            if entry.id < options.first_group_id:
                yield f"group entry {entry.id} is below the first id, {options.first_group_id}"
            if any(_outputs(bucket) != 1 for bucket in entry.buckets):
                yield f"a bucket of group entry {entry.id} has not exactly one output"
            if len(entry.buckets) > 2 * len(self.ports):
                yield f"group entry {entry.id} has more outputs than twice the ports"
        if not switch.set_field and {SetSourceMac, SetDestination} & {*map(type, actions)}:
            yield "a rule sets a field, which this switch cannot"
        if not switch.in_port and Output(IN_PORT) in actions:
            yield "a rule outputs to IN_PORT, which this switch cannot"
        macs = (rule.match.eth_src for rule in rules)
        if not switch.masks and any(mac and mac.mask != labels.WHOLE for mac in macs):
            yield "a rule masks the source MAC, which this switch cannot"
        # Rules share their action objects, and those are few, so each is looked at once.
        distinct = {id(action): action for action in actions if type(action) is not SetSourceMac}
        yield from filter(None, map(self._action_fault, distinct.values()))

    def _place_fault(self, table: int, priority: int, goto: int | None) -> str | None:
        first = self.options.first_table
        if not first <= table < self.end:
            return f"a rule is in table {table}, outside {first} to {self.end - 1}"
        if goto is not None and not table < goto < self.end:
            return f"a rule in table {table} cannot go to table {goto}"
        if not 0 <= priority - self.options.first_priority < PRIORITIES:
            return f"priority {priority} is not ours"
        return None

    def _action_fault(self, action: Action) -> str | None:
        match action:
            case Output(port) if port not in self.ports and port not in (IN_PORT, CONTROLLER):
                return f"an output to port {port}, which has no link"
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
    _, eth_type, eth_src, protocol, source, destination, eth_dst, icmp_type, target = match
    is_ip = protocol is not None or destination or (source and eth_type != ARP)
    if is_ip and eth_type not in (IPV4, IPV6):
        return "a rule matches an IP field but no IP type"
    if (icmp_type is not None and protocol != ICMPV6) or (target and icmp_type is None):
        return "a rule matches a field of ICMPv6 but not that protocol"
    for field in eth_src, source, destination, eth_dst:
        if field and field[0] & ~field[1]:
            return "a rule matches bits outside its mask"
    return None
