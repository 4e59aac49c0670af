"""The frames that the daemon reads and writes: ARP, IGMP and LLDP.

Hosts choose these bytes, so `parse` checks every length and checksum, and gives None for
anything that is not well formed. Addresses are integers.
"""

from __future__ import annotations

import hmac
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from closcast.rules.model.table import ARP, IGMP, IPV4, LLDP

OUR_MAC = 0x02_63_6C_6F_73_00
"""The source of the daemon's own queries and probes."""

_BROADCAST = 2**48 - 1
_NEAREST_BRIDGE = 0x01_80_C2_00_00_0E
_ALL_SYSTEMS = 0xE0000001
_ARP = struct.Struct("!6sH6sI6sI")
_ARP_FOR_IPV4 = struct.pack("!HHBB", 1, IPV4, 6, 4)
_REQUEST, _REPLY = 1, 2
_QUERY, _V1_REPORT, _V2_REPORT, _V2_LEAVE, _V3_REPORT = 0x11, 0x12, 0x16, 0x17, 0x22
_ROUTER_ALERT = bytes([0x94, 4, 0, 0])
_LOCAL_ID = b"\x07"
# closcast has no OUI. This one has the locally administered bit set; the subtype is a version.
_PROOF_PREFIX = b"\x02cc\x01"
_PROOF = struct.Struct("!QII")


class Kind(IntEnum):
    """The types of group record, from RFC 3376, 4.2.12."""

    IS_INCLUDE = 1
    IS_EXCLUDE = 2
    TO_INCLUDE = 3
    TO_EXCLUDE = 4
    ALLOW = 5
    BLOCK = 6


class Record(NamedTuple):
    kind: Kind
    group: int
    sources: frozenset[int] = frozenset()


class Report(NamedTuple):
    """An IGMP report or leave. Older versions are put in version 3's terms (RFC 3376, 7.3.2)."""

    mac: int
    ip: int
    version: int
    records: list[Record]


class Arp(NamedTuple):
    mac: int
    ip: int
    target: int
    is_request: bool


class Beacon(NamedTuple):
    """Our own LLDP frame: the port that it was sent from, and when."""

    dpid: int
    port: int
    sent: int


def multicast_mac(address: int) -> int:
    return 0x01_00_5E_00_00_00 | address & 0x7F_FF_FF


def parse(frame: bytes, secret: bytes) -> Arp | Report | Beacon | None:
    source, kind, body = int.from_bytes(frame[6:12]), int.from_bytes(frame[12:14]), frame[14:]
    try:
        if kind == LLDP:
            return _beacon(body, secret)
        if source == OUR_MAC:
            return None
        return _arp(body) if kind == ARP else _report(source, body) if kind == IPV4 else None
    except struct.error:
        return None


def arp_reply(request: Arp, mac: int) -> bytes:
    ours, theirs = mac.to_bytes(6), request.mac.to_bytes(6)
    body = _ARP.pack(_ARP_FOR_IPV4, _REPLY, ours, request.target, theirs, request.ip)
    return _frame(request.mac, mac, ARP, body)


def arp_probe(target: int) -> bytes:
    """Asks who has an address without claiming one (RFC 5227)."""
    body = _ARP.pack(_ARP_FOR_IPV4, _REQUEST, OUR_MAC.to_bytes(6), 0, bytes(6), target)
    return _frame(_BROADCAST, OUR_MAC, ARP, body)


def query(
    source: int, group: int, sources: Sequence[int], response: float, interval: float
) -> bytes:
    """An IGMPv3 query, which older hosts answer too. Group 0 asks about every group."""
    fixed = (_QUERY, _time_code(response * 10), 0, group, 2, _time_code(interval), len(sources))
    body = _with_checksum(struct.pack(f"!BBHIBBH{len(sources)}I", *fixed, *sources), 2)
    to = group or _ALL_SYSTEMS
    header = struct.pack("!BBHIBBHII", 0x46, 0xC0, 24 + len(body), 0, 1, IGMP, 0, source, to)
    packet = _with_checksum(header + _ROUTER_ALERT, 10) + body
    return _frame(multicast_mac(to), OUR_MAC, IPV4, packet)


def beacon(sent: Beacon, secret: bytes) -> bytes:
    """An LLDP frame that only the holder of `secret` could have made."""
    claim = _PROOF.pack(*sent)
    proof = _PROOF_PREFIX + claim + hmac.digest(secret, claim, "sha256")
    return lldp(b"dpid:%016x" % sent.dpid, b"%d" % sent.port, proof)


def lldp(chassis: bytes, port: bytes, own_field: bytes) -> bytes:
    ids = (1, _LOCAL_ID + chassis), (2, _LOCAL_ID + port)
    fields = *ids, (3, (120).to_bytes(2)), (127, own_field), (0, b"")
    body = b"".join((kind << 9 | len(value)).to_bytes(2) + value for kind, value in fields)
    return _frame(_NEAREST_BRIDGE, OUR_MAC, LLDP, body)


def _frame(destination: int, source: int, kind: int, body: bytes) -> bytes:
    return (destination.to_bytes(6) + source.to_bytes(6) + kind.to_bytes(2) + body).ljust(60, b"\0")


def _arp(body: bytes) -> Arp | None:
    kind, operation, mac, ip, _, target = _ARP.unpack_from(body)
    if kind != _ARP_FOR_IPV4 or operation not in (_REQUEST, _REPLY):
        return None
    return Arp(int.from_bytes(mac), ip, target, operation == _REQUEST)


def _report(mac: int, packet: bytes) -> Report | None:
    first, total, fragment, protocol, ip = struct.unpack_from("!BxH2xHxB2xI", packet)
    header = packet[: (first & 15) * 4]
    body = packet[len(header) : total]
    whole = first >> 4 == 4 and len(header) >= 20 and total <= len(packet) and not fragment & 0x3FFF
    if not whole or protocol != IGMP or _checksum(header) or _checksum(body):
        return None
    kind, group = struct.unpack_from("!B3xI", body)
    if kind == _V3_REPORT:
        return Report(mac, ip, 3, _records(body[8:], count=group & 0xFFFF))
    if kind not in (_V1_REPORT, _V2_REPORT, _V2_LEAVE):
        return None
    record = Record(Kind.TO_INCLUDE if kind == _V2_LEAVE else Kind.IS_EXCLUDE, group)
    return Report(mac, ip, 1 if kind == _V1_REPORT else 2, [record])


def _records(data: bytes, count: int) -> list[Record]:
    records, start = [], 0
    for _ in range(count):
        kind, extra_words, source_count, group = struct.unpack_from("!BBHI", data, start)
        sources = struct.unpack_from(f"!{source_count}I", data, start + 8)
        start += 8 + 4 * (source_count + extra_words)
        if min(Kind) <= kind <= max(Kind):
            records.append(Record(Kind(kind), group, frozenset(sources)))
    return records


def _beacon(body: bytes, secret: bytes) -> Beacon | None:
    _, _, proof = body.partition(_PROOF_PREFIX)
    claim, signature = proof[: _PROOF.size], proof[_PROOF.size : _PROOF.size + 32]
    if not hmac.compare_digest(signature, hmac.digest(secret, claim, "sha256")):
        return None
    return Beacon(*_PROOF.unpack(claim))


def _checksum(data: bytes) -> int:
    # 2**16 is 1 modulo 0xFFFF, so this is the ones' complement of the sum of the 16-bit words.
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def _with_checksum(data: bytes, at: int) -> bytes:
    return data[:at] + _checksum(data).to_bytes(2) + data[at + 2 :]


def _time_code(amount: float) -> int:
    """One byte: the number itself below 128, and floating point above (RFC 3376, 4.1.1)."""
    whole = min(max(1, round(amount)), 31_744)
    if whole < 128:
        return whole
    exponent = whole.bit_length() - 8
    return 0x80 | exponent << 4 | (whole >> exponent + 3) & 15
