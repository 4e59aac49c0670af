"""Rules as text, in the syntax of `ovs-ofctl`, and a plan as files that it loads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Address
from pathlib import Path

from closcast.errors import InputError
from closcast.fabric import Group, write_groups
from closcast.rules.model.table import (
    ARP,
    CONTROLLER,
    IN_PORT,
    IPV4,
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

_UNTAGGED = "vlan_tci=0x0000/0x1fff"
_ETH_TYPES = {IPV4: "ip", ARP: "arp"}
_PORTS = {IN_PORT: "IN_PORT", CONTROLLER: "CONTROLLER:65535"}
_WHOLE_MAC, _WHOLE_IP = (1 << 48) - 1, (1 << 32) - 1


def export(
    directory: str | os.PathLike[str], tables: Mapping[str, RuleTable], groups: Iterable[Group]
) -> None:
    """Write `<switch>.flows` and `<switch>.groups` for each switch, and `groups.json`."""
    for switch, table in tables.items():
        _check_exportable(switch, table)
    folder = Path(directory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for switch, table in tables.items():
            rules = sorted(table.rules.values(), key=lambda rule: (rule.table, -rule.priority))
            entries = sorted(table.groups.values(), key=lambda entry: entry.id)
            _write(folder / f"{switch}.flows", (f"{_UNTAGGED},{rule_text(r)}" for r in rules))
            _write(folder / f"{switch}.groups", map(group_text, entries))
        with open(folder / "groups.json", "w", encoding="utf-8") as file:
            write_groups(groups, file)
    except OSError as error:
        raise InputError(f"cannot export to {error.filename or folder}: {error.strerror}") from None


def rule_text(rule: Rule) -> str:
    """Such as `table=0,priority=1060,ip,nw_dst=239.0.0.1,actions=output:1,output:5`."""
    actions = [*map(action_text, rule.actions)]
    if rule.goto is not None:
        actions.append(f"goto_table:{rule.goto}")
    place = f"table={rule.table}", f"priority={rule.priority}"
    return ",".join([*place, *_match_fields(rule.match), f"actions={','.join(actions) or 'drop'}"])


def group_text(entry: GroupEntry) -> str:
    buckets = (f"bucket=actions={','.join(map(action_text, each))}" for each in entry.buckets)
    return ",".join([f"group_id={entry.id}", "type=all", *buckets])


def action_text(action: Action) -> str:
    """The actions of programmable switches are for reading only: OpenFlow has no such thing."""
    match action:
        case Output(port):
            return _PORTS.get(port) or f"output:{port}"
        case SetSourceMac(mac):
            return f"set_field:{_mac(mac)}->eth_src"
        case SetDestination(address):
            mac = 0x01005E << 24 | address & 0x7FFFFF  # RFC 1112, section 6.4
            return f"set_field:{IPv4Address(address)}->ip_dst,set_field:{_mac(mac)}->eth_dst"
        case ToGroup(number):
            return f"group:{number}"
        case DecodeBitmap(ports, mac):
            return f"decode_bitmap(ports={'+'.join(map(str, ports))},eth_src={_mac(mac)})"
        case PushHeader(header):
            return f"push_header:0x{header.hex()}"


def _match_fields(match: Match) -> Iterator[str]:
    if match.eth_type is not None:
        yield _ETH_TYPES.get(match.eth_type) or f"dl_type=0x{match.eth_type:04x}"
    if match.in_port is not None:
        yield f"in_port={match.in_port}"
    if match.eth_src is not None:
        value, mask = match.eth_src
        yield f"dl_src={_mac(value)}" + ("" if mask == _WHOLE_MAC else f"/{_mac(mask)}")
    if match.ipv4_src is not None:
        yield f"nw_src={_addresses(match.ipv4_src)}"
    if match.ipv4_dst is not None:
        yield f"nw_dst={_addresses(match.ipv4_dst)}"
    if match.ip_proto is not None:
        yield f"nw_proto={match.ip_proto}"


def _mac(number: int) -> str:
    return number.to_bytes(6).hex(":")


def _addresses(pattern: Masked) -> str:
    value, length = IPv4Address(pattern.value), pattern.mask.bit_count()
    if length == 32:
        return str(value)
    is_prefix = pattern.mask == _WHOLE_IP ^ _WHOLE_IP >> length
    return f"{value}/{length if is_prefix else IPv4Address(pattern.mask)}"


def _check_exportable(switch: str, table: RuleTable) -> None:
    if Path(switch).name != switch:
        raise InputError(f"cannot export switch {switch!r}: its name is no file name")
    kinds = {type(action) for rule in table.rules.values() for action in rule.actions}
    if kinds & {DecodeBitmap, PushHeader}:
        raise InputError(
            f"cannot export: the rules of {switch} need a programmable switch, and ovs-ofctl "
            "speaks only OpenFlow; plan with another encoding, for ordinary switches"
        )


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
