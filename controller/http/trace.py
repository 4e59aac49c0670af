"""Explains one packet: its way rule by rule, and why each host does or does not get it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

from closcast import api
from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import (
    BROADCAST_MAC,
    ip_text,
    is_flooded,
    is_ipv6,
    is_multicast,
    mac_number,
    number,
    parse_address,
)
from closcast.rules.model.table import CONTROLLER, RuleTable, ToGroup
from closcast.rules.walk import Hop, next_hop, owner, walk

from ..core import Core
from ..groups.membership import Sources, is_closed
from .views import entry_text

_NO_MEMBER = "not a member"


def trace(
    core: Core, key: str, sender: str, source: str | None = None, hosts: Sequence[str] = ()
) -> api.Trace:
    """With a verdict for these `hosts`, or for all."""
    planner = core.planner
    fabric = planner.fabric
    if fabric.is_switch(fabric.node(sender)):
        raise InputError(f"{sender} is a switch: trace from a host")
    address, named = _destination(core, key)
    own = ip_text(fabric.host_named(sender).address(":" in address))
    source = parse_address(source or (named and named.source_address) or own)
    group = _carrier(core, address, sender, source) or named
    first_table = planner.options.first_table
    result = walk(fabric, planner.tables, sender, address, source=source, first_table=first_table)
    meant, note = _meaning(core, address)
    received = result.received
    copies = {name: received[name] for name in hosts or (host.name for host in fabric.hosts)}

    def why(host: str) -> str:
        if host == sender:
            return "the sender"
        if group:
            return _why(core, group, sender, source, host, copies[host])
        if _is_routed(address):
            stray = "a stray: a merged block covers it"
            return stray if copies[host] else _why_not_in(core, address, source, host)
        if host not in meant:
            return (
                "its route covers this address, which no host has" if copies[host] else _NO_MEMBER
            )
        if copies[host]:
            return "every host does" if len(meant) > 1 else "this address is behind its port"
        return _why_missed(core, sender, host)

    return {
        "group": group.name if group else key,
        "address": address,
        "sender": sender,
        "source": source,
        "hops": [_hop(fabric, planner.tables[hop.switch], hop) for hop in result.hops],
        "hosts": [{"host": host, "copies": n, "why": why(host)} for host, n in copies.items()],
        "note": None if group else note,
    }


def unserved(core: Core, host: str) -> dict[str, str]:
    """What a host has joined, or is declared in, and is no receiver of: the reason, by address."""
    planner, querier, declared = core.planner, core.querier, core.catalog.declared
    found = {
        (address := ip_text(ip)): f"its {_protocol(address)} join is refused: {reason}"
        for (joiner, ip), reason in querier.refusals.items()
        if joiner == host
    }
    waiting = (str(planner.groups[name].address) for name in planner.partial)
    for address in {*waiting, *core.catalog.unmet.barred}:
        has_joined = host in querier.filters(number(address))
        if has_joined or any(host in group.receivers for group in declared.at(address)):
            groups = planner.at(address)
            blamed = [g for g in groups if is_closed(g) or g.name in planner.partial]
            if blamed and not any(host in group.receivers for group in groups):
                found[address] = _why_outside(core, blamed[0], address, host)
    return found


def _destination(core: Core, key: str) -> tuple[str, Group | None]:
    """The address that a key stands for, and the group, if it is one."""
    fabric, groups = core.planner.fabric, core.planner.groups
    if key not in groups and key not in core.catalog.declared and not core.catalog.at(key):
        with suppress(InputError):
            return parse_address(key), None
        if key in fabric.host_names:
            return fabric.host(fabric.index[key]).ip, None
    name = core.catalog.find(key)
    if name not in groups:
        raise InputError(f"group {name!r} is not served: its senders have left the fabric")
    return str(groups[name].address), groups[name]


def _carrier(core: Core, address: str, sender: str, source: str) -> Group | None:
    """The group that a packet belongs to, of those at its address."""
    key, there = Sources(core.planner.fabric).key(number(source)), core.catalog.at(address)
    specific = (g for g in there if g.source == key and sender in (g.senders or ()))
    return next(specific, None) or next((g for g in there if g.source is None), None)


def _meaning(core: Core, address: str) -> tuple[Collection[str], str]:
    """Who a packet that is no group's is meant for, and why."""
    fabric, ip = core.planner.fabric, number(address)
    if _is_routed(address):
        return (), f"no group has the address {address}, so its packets are dropped"
    if core.planner.options.multicast_only:
        return (
            (),
            "the other control plane forwards this, since closcast runs with --multicast-only",
        )
    if is_ipv6(ip) and not fabric.has_ipv6:
        return (), "no host has an IPv6 address, so the fabric carries none"
    if is_flooded(ip) or (mac := next_hop(fabric, ip)) == BROADCAST_MAC:
        kind = "link-local multicast" if is_flooded(ip) else "a broadcast"
        return fabric.host_names, f"{kind} reaches every host"
    if found := owner(fabric, ip):
        return [found[0]], f"unicast to {found[0]}"
    for router in (
        name for name in fabric.routers if mac_number(fabric.host_named(name).mac) == mac
    ):
        return [router], f"no host has this address, so it goes to a router such as {router}"
    return (), f"no host has the address {address}"


def _is_routed(address: str) -> bool:
    return is_multicast(ip := number(address)) and not is_flooded(ip)


def _hop(fabric: Fabric, table: RuleTable, hop: Hop) -> api.TraceHop:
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


def _why(core: Core, group: Group, sender: str, source: str, host: str, copies: int) -> str:
    declaration = core.catalog.declared.get(group.name)
    wish = core.querier.filters(number(str(group.address))).get(host)
    sends, protocol = group.senders is None or sender in group.senders, _protocol(source)
    if host in group.receivers and copies and not sends:
        return f"a receiver: {sender} is no sender, but only a private group keeps it out"
    if host in group.receivers and copies:
        declared = declaration and host in declaration.group.receivers
        return f"joined by {protocol}" if wish and not declared else "a receiver"
    if copies:
        encoding = core.planner.encoding(group.name)
        return f"a stray: not a member, but under {encoding} it shares a rule with one"
    if host in group.receivers:
        refused = core.planner.refused.get(group.name) or core.planner.partial.get(group.name)
        if not sends:
            return f"{sender} is not a sender of this group"
        fabric = core.planner.fabric
        only = Sources(fabric).of(group)
        if only is None and group.senders == (sender,) and sender not in fabric.routers:
            only = None if group.private else fabric.host_named(sender).address(":" in source)
        if only not in (None, number(source)):
            return f"this group carries only the source {ip_text(only or 0)}"
        return f"waiting for room: {refused}" if refused else _why_missed(core, sender, host)
    return _why_outside(core, group, source, host)


def _why_outside(core: Core, group: Group, source: str, host: str) -> str:
    address, declaration = str(group.address), core.catalog.declared.get(group.name)
    if declaration and host in declaration.group.receivers and group.name in core.planner.partial:
        return f"waiting for room: {core.planner.partial[group.name]}"
    if is_closed(group) and host in core.querier.filters(number(address)):
        return f"its {_protocol(address)} join is refused: the group is closed"
    return _why_not_in(core, address, source, host)


def _why_not_in(core: Core, address: str, source: str, host: str) -> str:
    protocol = _protocol(address)
    if reason := core.querier.refusals.get((host, number(address))):
        return f"its {protocol} join is refused: {reason}"
    if host not in core.querier.filters(number(address)):
        return _NO_MEMBER
    planner = core.planner
    for reason in filter(None, (planner.partial.get(group.name) for group in planner.at(address))):
        return f"its {protocol} join waits for room: {reason}"
    return f"its {protocol} filter leaves out {Sources(core.planner.fabric).key(number(source))}"


def _protocol(address: str) -> str:
    return "MLD" if ":" in address else "IGMP"


def _why_missed(core: Core, sender: str, host: str) -> str:
    fabric = core.planner.fabric
    for end in host, sender:
        node = fabric.index[end]
        if not fabric.adjacent[node]:
            link = next(iter(fabric.ports[node].values()))
            if not core.installer.channels[leaf := fabric.names[fabric.peer(node, link)]].connected:
                return f"cut off: {leaf} is not connected"
            return f"cut off: the link {fabric.link_name(link)} is down"
    return f"cut off: no live path leads there from {sender}"
