"""Rules and group entries as OpenFlow 1.3 bytes, and back.

os-ken builds some 4,000 FlowMods a second, a tenth of what a switch takes, so these few bulky
messages are packed here. Matches and action lists repeat from switch to switch, and are cached.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, cast

from os_ken.ofproto import ofproto_v1_3 as ofp

from closcast.fabric.identifiers import multicast_mac
from closcast.rules.model.table import (
    ANYTHING,
    ARP,
    IPV6,
    Action,
    GroupEntry,
    Masked,
    Match,
    Output,
    Rule,
    SetDestination,
    SetSourceMac,
    ToGroup,
)

from ..events import UNREADABLE, Edit

COOKIE = int.from_bytes(b"closcast")
"""Marks our flows. Flows with any other cookie are never read, changed or deleted."""

HEADER = struct.Struct("!BBHI")
_FLOW_MOD = struct.Struct("!QQBBHHHIIIH2x")
_FLOW_STATS, _MATCH_AT = struct.Struct("!HB9xHI6xQ8xQ2xH"), 48
_ALL_BITS = 2**64 - 1
_CACHED = 1 << 12
_ANYTHING = struct.pack("!HH4x", ofp.OFPMT_OXM, 4)
_IN_PORT = struct.pack("!HBB", ofp.OFPXMC_OPENFLOW_BASIC, ofp.OFPXMT_OFB_IN_PORT << 1, 4)
EVERY_PORT = struct.pack("!I4x", ofp.OFPP_ANY)
_VID = ofp.OFPXMC_OPENFLOW_BASIC, ofp.OFPXMT_OFB_VLAN_VID << 1
UNTAGGED = struct.pack("!HBBH", *_VID, 2, ofp.OFPVID_NONE)
NO_VLAN = struct.pack("!HBBHH", _VID[0], _VID[1] | 1, 4, 0, 0xFFF)
"""As UNTAGGED, but a tag may give a priority. Every rule has one of these two fields."""

# For each field of a Match: its OXM number, its size, and whether it takes a mask.
_FIELDS = {
    "in_port": (ofp.OFPXMT_OFB_IN_PORT, 4, False),
    "eth_type": (ofp.OFPXMT_OFB_ETH_TYPE, 2, False),
    "eth_src": (ofp.OFPXMT_OFB_ETH_SRC, 6, True),
    "ip_proto": (ofp.OFPXMT_OFB_IP_PROTO, 1, False),
    "ip_src": (ofp.OFPXMT_OFB_IPV4_SRC, 4, True),
    "ip_dst": (ofp.OFPXMT_OFB_IPV4_DST, 4, True),
    "eth_dst": (ofp.OFPXMT_OFB_ETH_DST, 6, True),
    "icmp_type": (ofp.OFPXMT_OFB_ICMPV6_TYPE, 1, False),
    "nd_target": (ofp.OFPXMT_OFB_IPV6_ND_TARGET, 16, True),
}
_INSTEAD: dict[tuple[int | None, str], tuple[int, int, bool]] = {
    (ARP, "ip_src"): (ofp.OFPXMT_OFB_ARP_SPA, 4, True),
    (IPV6, "ip_src"): (ofp.OFPXMT_OFB_IPV6_SRC, 16, True),
    (IPV6, "ip_dst"): (ofp.OFPXMT_OFB_IPV6_DST, 16, True),
}
_BY_HEADER = {
    struct.pack("!HBB", ofp.OFPXMC_OPENFLOW_BASIC, number << 1 | masked, size << masked): (
        Match._fields.index(name),
        size,
        256**size - 1 if maskable else 0,
    )
    for name, (number, size, maskable) in (
        *_FIELDS.items(),
        *((name, field) for (_, name), field in _INSTEAD.items()),
    )
    for masked in range(1 + maskable)
}
_FOREIGN, _VLAN = len(Match._fields), len(Match._fields) + 1
_NO_FIELDS: tuple[object, ...] = (None,) * (_VLAN + 1)
_GIBBERISH = UNREADABLE, None

# A large fabric is read by the hundred thousand flows, so patterns cut their parts up. What
# neither knows comes out in one piece. A new destination is two actions, which make one of ours.
_OXM = re.compile(
    b"...(?:%s)|.+" % b"|".join(b"\\x%02x.{%d}" % (n, n) for n in (2, 4, 6, 12, 8, 1, 16, 32)),
    re.DOTALL,
)
_ACTION = re.compile(rb"\0\x19\0\x10\x80\0\x06.{25}|..\0\x10.{12}|..\0\x08.{4}|.+", re.DOTALL)
_new = tuple.__new__
"""Makes a named tuple in half the time of its own constructor."""


class MalformedError(ValueError):
    """A switch sent bytes that are not OpenFlow 1.3."""


def message(kind: int, xid: int, body: bytes = b"") -> bytes:
    return HEADER.pack(ofp.OFP_VERSION, kind, HEADER.size + len(body), xid) + body


def multipart_request(kind: int, xid: int, body: bytes = b"") -> bytes:
    return message(ofp.OFPT_MULTIPART_REQUEST, xid, struct.pack("!HH4x", kind, 0) + body)


def flows_request(xid: int, kind: int = ofp.OFPMP_FLOW) -> bytes:
    ours = struct.pack("!B3xII4xQQ", ofp.OFPTT_ALL, ofp.OFPP_ANY, ofp.OFPG_ANY, COOKIE, _ALL_BITS)
    return multipart_request(kind, xid, ours + _ANYTHING)


def delete_flows(xid: int) -> bytes:
    """All of ours."""
    anywhere = ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY
    fixed = _FLOW_MOD.pack(
        COOKIE, _ALL_BITS, ofp.OFPTT_ALL, ofp.OFPFC_DELETE, 0, 0, 0, *anywhere, 0
    )
    return message(ofp.OFPT_FLOW_MOD, xid, fixed + _ANYTHING)


def role_request(role: int, generation: int, xid: int) -> bytes:
    return message(ofp.OFPT_ROLE_REQUEST, xid, struct.pack("!I4xQ", role, generation))


def unpack_packet_in(data: bytes) -> tuple[int | None, bytes]:
    """The port and the frame. Fields of any other kind are skipped, whoever defined them."""
    length, port = int.from_bytes(data[26:28]), None
    fields, frame = data[28 : 24 + length], data[24 + length + -length % 8 + 2 :]
    if length < 4 or len(fields) != length - 4:
        raise MalformedError(f"a packet-in's match claims to have {length} bytes")
    while len(fields) >= 4 and port is None:
        port = int.from_bytes(fields[4:8]) if fields.startswith(_IN_PORT) else None
        fields = fields[4 + fields[3] :]
    return port, frame


def packet_out(port: int, frame: bytes) -> bytes:
    action = _pack_action(Output(port))
    fixed = struct.pack("!IIH6x", ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, len(action))
    return message(ofp.OFPT_PACKET_OUT, 0, fixed + action + frame)


def pack_edit(edit: Edit, xid: int, vlan: bytes = UNTAGGED) -> bytes:
    old, new = edit
    # Adding a flow over one with the same match and priority replaces it without a gap.
    if isinstance(new, Rule):
        return _flow_mod(xid, ofp.OFPFC_ADD, new, vlan, _pack_instructions(new.actions, new.goto))
    if isinstance(old, Rule):
        return _flow_mod(xid, ofp.OFPFC_DELETE_STRICT, old, vlan, b"")
    if new is not None:
        command = ofp.OFPGC_ADD if old is None else ofp.OFPGC_MODIFY
        return _group_mod(xid, command, new.id, b"".join(map(_pack_bucket, new.buckets)))
    assert old is not None
    return _group_mod(xid, ofp.OFPGC_DELETE, old.id, b"")


def flows_with(body: bytes, field: bytes) -> Iterator[Rule]:
    """Those of our rules in a flow statistics reply whose match has this field."""
    for entry in records(body, length_at=0) if field in body else ():
        length = _FLOW_STATS.unpack_from(entry)[-1]
        if field in _OXM.findall(entry[_FLOW_STATS.size : _MATCH_AT + length]):
            yield from (rule for rule, _ in unpack_flows(entry))


def unpack_flows(body: bytes) -> Iterator[tuple[Rule, int]]:
    """Our rules in a flow statistics reply, each with the bytes that it has matched."""
    start, end = 0, len(body)
    while start < end:
        row = _FLOW_STATS.unpack_from(body, start)
        length, table, priority, timeouts, cookie, count, match_length = row
        fields, rest = start + _FLOW_STATS.size, start + _MATCH_AT + (match_length + 7 & -8)
        if not fields < rest <= start + length <= end:
            raise MalformedError(f"a flow claims to have {length} bytes")
        match = (
            _unpack_match(body[fields : fields + match_length - 4]) if cookie == COOKIE else None
        )
        start += length
        if match is not None:
            actions, goto = _GIBBERISH if timeouts else _unpack_instructions(body[rest:start])
            yield _new(Rule, (table, priority, match, actions, goto)), count


def unpack_groups(body: bytes) -> Iterator[GroupEntry]:
    for entry in records(body, length_at=0, least=8):
        kind, number = struct.unpack_from("!2xBxI", entry)
        buckets = [_unpack_actions(b[16:]) for b in records(entry[8:], length_at=0, least=16)]
        yield GroupEntry(number, tuple(buckets) if kind == ofp.OFPGT_ALL else (UNREADABLE,))


def split_match(data: bytes) -> tuple[Match | None, bytes]:
    """The match that `data` starts with, or None if we never write its kind, and the rest."""
    length = int.from_bytes(data[2:4])
    return _unpack_match(data[4:length]), data[length + -length % 8 :]


def records(data: bytes, length_at: int, least: int = 4, align: int = 1) -> Iterator[bytes]:
    """Cut up a list whose items hold their own length, in two bytes at `length_at`."""
    start = 0
    while start < len(data):
        length = int.from_bytes(data[start + length_at : start + length_at + 2])
        if length < least or start + length > len(data):
            raise MalformedError(f"an item of a list claims to have {length} bytes")
        yield data[start : start + length]
        start += length + -length % align


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def _flow_mod(xid: int, command: int, rule: Rule, vlan: bytes, instructions: bytes) -> bytes:
    anywhere = ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY
    flags = ofp.OFPFF_SEND_FLOW_REM
    fixed = _FLOW_MOD.pack(
        COOKIE, _ALL_BITS, rule.table, command, 0, 0, rule.priority, *anywhere, flags
    )
    return message(ofp.OFPT_FLOW_MOD, xid, fixed + _pack_match(rule.match, vlan) + instructions)


def _group_mod(xid: int, command: int, number: int, buckets: bytes) -> bytes:
    fixed = struct.pack("!HBxI", command, ofp.OFPGT_ALL, number)
    return message(ofp.OFPT_GROUP_MOD, xid, fixed + buckets)


def _oxm(number: int, size: int, value: int, mask: int | None = None) -> bytes:
    masked = mask is not None and mask != 256**size - 1
    payload = value.to_bytes(size) + (mask.to_bytes(size) if mask is not None and masked else b"")
    header = struct.pack("!HBB", ofp.OFPXMC_OPENFLOW_BASIC, number << 1 | masked, len(payload))
    return header + payload


@lru_cache(_CACHED)
def _pack_match(match: Match, vlan: bytes) -> bytes:
    fields = b"" if match == ANYTHING else vlan
    for name, want in zip(Match._fields, match, strict=True):
        if want is not None:
            number, size, maskable = _INSTEAD.get((match.eth_type, name), _FIELDS[name])
            value: Any = want
            fields += _oxm(number, size, *value) if maskable else _oxm(number, size, value)
    return _padded(struct.pack("!HH", ofp.OFPMT_OXM, 4 + len(fields)) + fields)


def _unpack_match(data: bytes) -> Match | None:
    """None unless it is of a kind that we write."""
    fields, values = _OXM.findall(data), [*_NO_FIELDS]
    for place, value in map(_unpack_field, fields):
        values[place] = value
    is_untagged, is_foreign = values.pop(_VLAN), values.pop()
    return _new(Match, values) if bool(is_untagged) == bool(data) and not is_foreign else None


@lru_cache(_CACHED)
def _unpack_field(field: bytes) -> tuple[int, object]:
    """Its place in `_NO_FIELDS`, and its value."""
    if field in (UNTAGGED, NO_VLAN):
        return _VLAN, True
    if (known := _BY_HEADER.get(field[:4])) is None:
        return _FOREIGN, True
    place, size, every_bit = known
    value, mask = int.from_bytes(field[4 : 4 + size]), field[4 + size :]
    if not every_bit:
        return place, value
    return place, _new(Masked, (value, int.from_bytes(mask) if mask else every_bit))


@lru_cache(_CACHED)
def _pack_instructions(actions: tuple[Action, ...], goto: int | None) -> bytes:
    packed = b"".join(map(_pack_action, actions))
    if packed:
        packed = struct.pack("!HH4x", ofp.OFPIT_APPLY_ACTIONS, 8 + len(packed)) + packed
    if goto is not None:
        packed += struct.pack("!HHB3x", ofp.OFPIT_GOTO_TABLE, 8, goto)
    return packed


@lru_cache(_CACHED)
def _unpack_instructions(data: bytes) -> tuple[tuple[Action, ...], int | None]:
    if int.from_bytes(data[:4]) == ofp.OFPIT_APPLY_ACTIONS << 16 | len(data):
        return _unpack_actions(data[8:]), None
    actions: tuple[Action, ...] = ()
    goto = None
    for instruction in records(data, length_at=2, least=8):
        match int.from_bytes(instruction[:2]):
            case ofp.OFPIT_APPLY_ACTIONS:
                actions = _unpack_actions(instruction[8:])
            case ofp.OFPIT_GOTO_TABLE:
                goto = instruction[4]
            case _:
                return _GIBBERISH
    return actions, goto


@lru_cache(_CACHED)
def _pack_bucket(actions: tuple[Action, ...]) -> bytes:
    packed = b"".join(map(_pack_action, actions))
    return struct.pack("!HHII4x", 16 + len(packed), 0, ofp.OFPP_ANY, ofp.OFPG_ANY) + packed


def _pack_action(action: Action) -> bytes:
    match action:
        case Output(port):
            return struct.pack("!HHIH6x", ofp.OFPAT_OUTPUT, 16, port, ofp.OFPCML_NO_BUFFER)
        case ToGroup(number):
            return struct.pack("!HHI", ofp.OFPAT_GROUP, 8, number)
        case SetSourceMac(mac):
            return _set_field(_oxm(ofp.OFPXMT_OFB_ETH_SRC, 6, mac))
        case SetDestination(address):
            mac_field = _set_field(_oxm(ofp.OFPXMT_OFB_ETH_DST, 6, multicast_mac(address)))
            return mac_field + _set_field(_oxm(ofp.OFPXMT_OFB_IPV4_DST, 4, address))
    raise TypeError(f"OpenFlow has no action like {action}")


def _set_field(field: bytes) -> bytes:
    return _padded(struct.pack("!HH", ofp.OFPAT_SET_FIELD, 16) + field)


def _unpack_actions(data: bytes) -> tuple[Action, ...]:
    actions = tuple(map(_unpack_action, _ACTION.findall(data)))
    return UNREADABLE if None in actions else cast(tuple[Action, ...], actions)


@lru_cache(_CACHED)
def _unpack_action(data: bytes) -> Action | None:
    match int.from_bytes(data[:2]), int.from_bytes(data[6:7]) >> 1, len(data):
        case ofp.OFPAT_OUTPUT, _, 16:
            return Output(int.from_bytes(data[4:8]))
        case ofp.OFPAT_GROUP, _, 8:
            return ToGroup(int.from_bytes(data[4:8]))
        case ofp.OFPAT_SET_FIELD, ofp.OFPXMT_OFB_ETH_SRC, 16:
            return SetSourceMac(int.from_bytes(data[8:14]))
        case ofp.OFPAT_SET_FIELD, ofp.OFPXMT_OFB_ETH_DST, 32:
            action = SetDestination(int.from_bytes(data[24:28]))
            return action if data == _pack_action(action) else None
    return None
