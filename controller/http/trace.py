"""Explains one packet: its way rule by rule, and why each host does or does not get it."""

from __future__ import annotations

from contextlib import suppress
from ipaddress import IPv4Address

from closcast import api
from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import number
from closcast.rules.model.table import CONTROLLER, LINK_LOCAL, RuleTable, ToGroup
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
    address, group = _destination(core, key, sender)
    result = walk(fabric, planner.tables, sender, address, first_table=planner.options.first_table)
    received = result.received
    copies = {host.name: received[host.name] for host in fabric.hosts}

    def why(host: str) -> str:
        if host == sender:
            return "the sender"
        if group is None:
            return _why_without_group(core, address, sender, host, copies[host])
        return _why(core, group, sender, host, copies[host])

    return {
        "group": group.name if group else key,
        "address": address,
        "sender": sender,
        "hops": [_hop(fabric, planner.tables[hop.switch], hop) for hop in result.hops],
        "hosts": [{"host": host, "copies": n, "why": why(host)} for host, n in copies.items()],
        "note": None if group else _note(core, address),
    }


def _destination(core: Core, key: str, sender: str) -> tuple[str, Group | None]:
    """The address that a key stands for, and the group that carries this sender's packets there."""
    fabric, groups = core.planner.fabric, core.planner.groups
    if key not in groups and key not in core.catalog.declared and not core.catalog.at(key):
        with suppress(ValueError):
            return str(IPv4Address(key)), None
        if key in fabric.host_names:
            return fabric.host(fabric.index[key]).ip, None
    name = core.catalog.find(key)
    if name not in groups:
        raise InputError(f"group {name!r} is not served: its senders have left the fabric")
    address = str(groups[name].address)
    by_source = {other.source: other for other in core.catalog.at(address)}
    return address, by_source.get(sender) or by_source.get(None) or groups[name]


def _note(core: Core, address: str) -> str:
    if core.planner.options.multicast_only and not _is_routed(address):
        return "the other control plane forwards this, since closcast runs with --multicast-only"
    if _is_routed(address):
        return f"no group has the address {address}, so its packets are dropped"
    if IPv4Address(address).is_multicast:
        return "link-local multicast reaches every host"
    owner = next((host.name for host in core.planner.fabric.hosts if host.ip == address), None)
    return f"unicast to {owner}" if owner else f"no host has the address {address}"


def _is_routed(address: str) -> bool:
    return IPv4Address(address).is_multicast and number(address) >> 8 != LINK_LOCAL.value >> 8


def _why_without_group(core: Core, address: str, sender: str, host: str, copies: int) -> str:
    fabric = core.planner.fabric
    if _is_routed(address):
        return (
            "a stray: a merged block covers it"
            if copies
            else _why_not_in(core, address, sender, host)
        )
    if copies:
        return "it has this address" if not IPv4Address(address).is_multicast else "every host does"
    is_meant = IPv4Address(address).is_multicast or fabric.host(fabric.index[host]).ip == address
    ours = not core.planner.options.multicast_only
    return _why_missed(core, sender, host) if is_meant and ours else _NO_MEMBER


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
    if wish and is_closed(group):
        return "its IGMP join is refused: the group is closed"
    return _why_not_in(core, str(group.address), sender, host)


def _why_not_in(core: Core, address: str, sender: str, host: str) -> str:
    if reason := core.querier.refusals.get((host, number(address))):
        return f"its IGMP join is refused: {reason}"
    if host not in core.querier.filters(number(address)):
        return _NO_MEMBER
    if reason := core.catalog.unmet.changes.get(address):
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
