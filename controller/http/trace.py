"""Explains one packet: its way rule by rule, and why each host does or does not get it."""

from __future__ import annotations

from closcast import api
from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import number
from closcast.rules.model.table import CONTROLLER, RuleTable, ToGroup
from closcast.rules.walk import Hop, walk

from ..core import Core
from ..groups.membership import is_closed
from .views import entry_text

_NO_MEMBER = "not a member"


def trace(core: Core, key: str, sender: str) -> api.Trace:
    planner = core.planner
    fabric = planner.fabric
    if fabric.is_switch(fabric.node(sender)):
        raise InputError(f"{sender} is a switch: trace from a host")
    group = _carrier(core, key, sender)
    address = str(group.address)
    result = walk(fabric, planner.tables, sender, address, first_table=planner.options.first_table)
    received = result.received
    copies = {host.name: received[host.name] for host in fabric.hosts}
    return {
        "group": group.name,
        "address": address,
        "sender": sender,
        "hops": [_hop(fabric, planner.tables[hop.switch], hop) for hop in result.hops],
        "hosts": [
            {"host": host, "copies": n, "why": _why(core, group, sender, host, n)}
            for host, n in copies.items()
        ],
    }


def _carrier(core: Core, key: str, sender: str) -> Group:
    """The group that carries this sender's packets to the address."""
    name = core.catalog.find(key)
    if name not in core.planner.groups:
        raise InputError(f"group {name!r} is not served: its senders have left the fabric")
    group = core.planner.groups[name]
    others = core.catalog.at(str(group.address))
    by_source = {other.source: other for other in others}
    return by_source.get(sender) or by_source.get(None) or group


def _hop(fabric: Fabric, table: RuleTable, hop: Hop) -> api.Hop:
    lines = []
    for rule in hop.rules:
        lines.append(entry_text(rule))
        used = (action.id for action in rule.actions if isinstance(action, ToGroup))
        lines += (entry_text(table.groups[group_id]) for group_id in used)
    if hop.missed is not None:
        lines.append(f"table={hop.missed}: no rule matches")
    node = fabric.index[hop.switch]
    to = [
        "controller" if port == CONTROLLER else fabric.names[fabric.peer(node, link)]
        for port, _ in hop.outputs
        for link in [fabric.ports[node].get(port, 0)]
    ]
    return {"switch": hop.switch, "in_port": hop.in_port, "rules": lines, "to": to}


def _why(core: Core, group: Group, sender: str, host: str, copies: int) -> str:
    declaration = core.catalog.declared.get(group.name)
    wish = core.querier.filters(number(str(group.address))).get(host)
    sends = group.senders is None or sender in group.senders
    if host == sender:
        return "the sender"
    if host in group.receivers and copies and not sends:
        return f"a receiver: {sender} is no sender, but only a private group keeps it out"
    if host in group.receivers and copies:
        declared = declaration and host in declaration.group.receivers
        return "joined by IGMP" if wish and not declared else "a receiver"
    if copies:
        encoding = core.planner.encoding(group.name)
        return f"a stray: not a member, but under {encoding} it shares a rule with one"
    if host in group.receivers:
        refused = core.planner.refused.get(group.name) or core.planner.partial.get(group.name)
        if not sends:
            return f"{sender} is not a sender of this group"
        return f"waiting for room: {refused}" if refused else _why_missed(core, sender, host)
    if wish is None:
        return _NO_MEMBER
    if is_closed(group):
        return "its IGMP join is refused: the group is closed"
    if reason := core.catalog.unmet.changes.get(str(group.address)):
        return f"its IGMP join waits for room: {reason}"
    return f"its IGMP filter leaves out {sender}"


def _why_missed(core: Core, sender: str, host: str) -> str:
    fabric = core.planner.fabric
    for end in host, sender:
        node = fabric.index[end]
        if not fabric.adjacent[node]:
            link = fabric.link_name(next(iter(fabric.ports[node].values())))
            return f"cut off: the link {link} is down"
    return f"cut off: no live path leads there from {sender}"
