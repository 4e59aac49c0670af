"""Rules as text, in the syntax of `ovs-ofctl`, and a plan as files that it loads."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from closcast.errors import InputError
from closcast.fabric import Group, write_groups
from closcast.fabric.identifiers import ip_text, mac_text, multicast_mac
from closcast.outputs.files import FilePath
from closcast.outputs.folders import check_folder, write_folder
from closcast.rules.model.table import (
    ANYTHING,
    ARP,
    CONTROLLER,
    EXACT,
    EXACT_IPV6,
    EXACT_MAC,
    IN_PORT,
    IPV4,
    IPV6,
    Action,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
)

_GROUPS, _RULES = "groups.json", (".flows", ".groups")
_LONGEST_STEM = 240
_NO_VLAN = "vlan_tci=0x0000/0x0fff"
"""No tag, or one that only gives a priority."""
_ETH_TYPES = {IPV4: "ip", ARP: "arp", IPV6: "ipv6"}
_ADDRESS_FIELDS: dict[int | None, tuple[str, str]] = {
    IPV4: ("nw_src", "nw_dst"),
    ARP: ("arp_spa", "arp_tpa"),
    IPV6: ("ipv6_src", "ipv6_dst"),
}
_PORTS = {IN_PORT: "IN_PORT", CONTROLLER: "CONTROLLER:65535"}


def export(directory: FilePath, tables: Mapping[str, RuleTable], groups: Iterable[Group]) -> None:
    """Write `<switch>.flows` and `<switch>.groups` for each switch, and `groups.json`."""
    files = {}
    for switch, table in tables.items():
        _check_exportable(switch, table)
        rules = sorted(table.rules.values(), key=lambda rule: (rule.table, -rule.priority))
        entries = sorted(table.groups.values(), key=lambda entry: entry.id)
        files[f"{_stem(switch)}.flows"] = _text(map(_flow_text, rules))
        files[f"{_stem(switch)}.groups"] = _text(map(group_text, entries))
    write_groups(_self_contained(list(groups)), listing := io.StringIO())
    write_folder(directory, files | {_GROUPS: listing.getvalue().encode()}, _RULES)


def check_export(directory: FilePath, inputs: Iterable[FilePath]) -> None:
    """Raise InputError if `export` would have to refuse the folder, or would replace an input."""
    listing = Path(directory, _GROUPS)
    if listing.resolve() in {Path(name).resolve() for name in inputs}:
        raise InputError(f"{listing} is an input, and would be overwritten: write elsewhere")
    check_folder(directory, [_GROUPS], _RULES)


def _self_contained(groups: list[Group]) -> list[Group]:
    """A refused group is not listed, and a file that named it as a partner would not open."""
    absent = {group.apart_from for group in groups if group.apart_from}
    absent.difference_update(group.name for group in groups)
    return [replace(g, apart_from=None) if g.apart_from in absent else g for g in groups]


def _stem(switch: str) -> str:
    """A name that is too long for a file is cut, and ends in a digest of all of it."""
    name = switch.encode()
    if len(name) <= _LONGEST_STEM:
        return switch
    return f"{name[: _LONGEST_STEM - 9].decode(errors='ignore')}~{sha256(name).hexdigest()[:8]}"


def rule_text(rule: Rule) -> str:
    """Such as `table=0,priority=1060,ip,nw_dst=239.0.0.1,actions=output:1,output:5`."""
    actions = [*map(action_text, rule.actions)]
    if rule.goto is not None:
        actions.append(f"goto_table:{rule.goto}")
    place = f"table={rule.table}", f"priority={rule.priority}"
    return ",".join([*place, *_match_fields(rule.match), f"actions={','.join(actions) or 'drop'}"])


def _flow_text(rule: Rule) -> str:
    return rule_text(rule) if rule.match == ANYTHING else f"{_NO_VLAN},{rule_text(rule)}"


def group_text(entry: GroupEntry) -> str:
    buckets = (f"bucket=actions={','.join(map(action_text, each))}" for each in entry.buckets)
    return ",".join([f"group_id={entry.id}", "type=all", *buckets])


def action_text(action: Action) -> str:
    """The actions of programmable switches are for reading only: OpenFlow has no such thing."""
    match action:
        case Output(port):
            return _PORTS.get(port) or f"output:{port}"
        case SetSourceMac(mac):
            return f"set_field:{mac_text(mac)}->eth_src"
        case SetDestination(address):
            mac = multicast_mac(address)
            return f"set_field:{ip_text(address)}->ip_dst,set_field:{mac_text(mac)}->eth_dst"
        case ToGroup(number):
            return f"group:{number}"
        case DecodeBitmap(ports, mac):
            return f"decode_bitmap(ports={'+'.join(map(str, ports))},eth_src={mac_text(mac)})"
        case PushHeader(header):
            return f"push_header:0x{header.hex()}"


def _match_fields(match: Match) -> Iterator[str]:
    if match.eth_type is not None:
        yield _ETH_TYPES.get(match.eth_type) or f"dl_type=0x{match.eth_type:04x}"
    if match.in_port is not None:
        yield f"in_port={match.in_port}"
    for name, mac in ("dl_src", match.eth_src), ("dl_dst", match.eth_dst):
        if mac is not None:
            value, mask = mac
            yield f"{name}={mac_text(value)}" + ("" if mask == EXACT_MAC else f"/{mac_text(mask)}")
    names = _ADDRESS_FIELDS.get(match.eth_type, _ADDRESS_FIELDS[IPV4])
    for name, pattern in zip(names, (match.ip_src, match.ip_dst), strict=True):
        if pattern is not None:
            yield f"{name}={_addresses(pattern)}"
    if match.ip_proto is not None:
        yield f"nw_proto={match.ip_proto}"
    if match.icmp_type is not None:
        yield f"icmpv6_type={match.icmp_type}"
    if match.nd_target is not None:
        yield f"nd_target={_addresses(match.nd_target)}"


def _addresses(pattern: Masked) -> str:
    value, length = ip_text(pattern.value), pattern.mask.bit_count()
    whole = EXACT_IPV6 if pattern.mask > EXACT else EXACT
    if pattern.mask == whole:
        return value
    is_prefix = pattern.mask == whole ^ whole >> length
    return f"{value}/{length if is_prefix else ip_text(pattern.mask)}"


def _check_exportable(switch: str, table: RuleTable) -> None:
    if "/" in switch:
        raise InputError(f"cannot export switch {switch!r}: its name is no file name")
    kinds = {type(action) for rule in table.rules.values() for action in rule.actions}
    if kinds & {DecodeBitmap, PushHeader}:
        raise InputError(
            f"cannot export: the rules of {switch} need a programmable switch, and ovs-ofctl "
            "speaks only OpenFlow; plan with another encoding, for ordinary switches"
        )


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
