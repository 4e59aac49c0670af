"""Ethernet, IPv4 and IPv6 around the messages that the daemon reads and writes.

Hosts choose these bytes, so every length and checksum is checked. Addresses are integers.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from closcast.fabric.identifiers import DAEMON_MAC, is_ipv6, multicast_mac
from closcast.rules.model.table import ICMPV6, IGMP, IPV4, IPV6

OUR_MAC = DAEMON_MAC
"""The source of the daemon's own frames."""
OUR_IPV6 = 0xFE80 << 112 | 0xFFFF_FFFF_FFFF_FFFE
"""Link-local, and so high that any router wins the election of a querier."""
HOP_BY_HOP = 0

_TAGS, _VLAN_BITS = (b"\x81\x00", b"\x88\xa8"), 0xFFF
_ROUTER_ALERT = bytes([0x94, 4, 0, 0])
_ROUTER_ALERT_IPV6 = bytes([ICMPV6, 0, 5, 2, 0, 0, 1, 0])


class IpPacket(NamedTuple):
    mac: int
    to_mac: int
    source: int
    protocol: int
    body: bytes


class Addressing(NamedTuple):
    """Where a frame is going. `ip` is 0 unless it is IPv4."""

    mac: int
    source: int
    kind: int
    ip: int


def addressing(frame: bytes) -> Addressing:
    mac, source, kind = (int.from_bytes(part) for part in (frame[:6], frame[6:12], frame[12:14]))
    return Addressing(mac, source, kind, int.from_bytes(frame[30:34]) if kind == IPV4 else 0)


def untagged(frame: bytes) -> tuple[bytes, int | None]:
    """The frame without a tag that only gives a priority, and its VLAN if it has any other."""
    if frame[12:14] in _TAGS and not int.from_bytes(frame[14:16]) & _VLAN_BITS:
        frame = frame[:12] + frame[16:]
    return frame, int.from_bytes(frame[14:16]) & _VLAN_BITS if frame[12:14] in _TAGS else None


def ethernet(destination: int, kind: int, body: bytes) -> bytes:
    return (destination.to_bytes(6) + OUR_MAC.to_bytes(6) + kind.to_bytes(2) + body).ljust(
        60, b"\0"
    )


def unwrap(frame: bytes) -> IpPacket | None:
    """None unless it is whole and sound. Raises struct.error if it is too short to tell."""
    kind = int.from_bytes(frame[12:14])
    found = _ipv4(frame[14:]) if kind == IPV4 else _ipv6(frame[14:]) if kind == IPV6 else None
    return found and IpPacket(int.from_bytes(frame[6:12]), int.from_bytes(frame[:6]), *found)


def wrap(source: int, group: int, message: bytes, *, alert: bool = True) -> bytes:
    """IGMP or ICMPv6 to a multicast address, with its checksum filled in.

    With `alert` it is as IGMP and MLD must be, and otherwise as neighbour discovery must.
    """
    if not is_ipv6(group):
        fields = 0x46, 0xC0, 24 + len(message), 0, 1, IGMP, 0, source, group
        header = _with_checksum(struct.pack("!BBHIBBHII", *fields) + _ROUTER_ALERT, 10)
        return ethernet(multicast_mac(group), IPV4, header + _with_checksum(message, 2))
    ends = source.to_bytes(16) + group.to_bytes(16)
    body = _ROUTER_ALERT_IPV6 * alert + _with_checksum(message, 2, _pseudo_header(ends, message))
    header = struct.pack(
        "!IHBB", 6 << 28, len(body), *((HOP_BY_HOP, 1) if alert else (ICMPV6, 255))
    )
    return ethernet(multicast_mac(group), IPV6, header + ends + body)


def _ipv4(packet: bytes) -> tuple[int, int, bytes] | None:
    first, total, fragment, protocol, source = struct.unpack_from("!BxH2xHxB2xI", packet)
    header = packet[: (first & 15) * 4]
    body = packet[len(header) : total]
    whole = first >> 4 == 4 and len(header) >= 20 and total <= len(packet) and not fragment & 0x3FFF
    if not whole or _checksum(header) or (protocol == IGMP and _checksum(body)):
        return None
    return source, protocol, body


def _ipv6(packet: bytes) -> tuple[int, int, bytes] | None:
    first, length, protocol, ends = struct.unpack_from("!B3xHBx32s", packet)
    body, source = packet[40 : 40 + length], int.from_bytes(ends[:16])
    if first >> 4 != 6 or len(body) != length or (source and not is_ipv6(source)):
        return None
    if protocol == HOP_BY_HOP:
        protocol, words = struct.unpack_from("!BB", body)
        body = body[8 + 8 * words :]
    if protocol != ICMPV6 or _checksum(_pseudo_header(ends, body) + body):
        return None
    return source, protocol, body


def _pseudo_header(ends: bytes, message: bytes) -> bytes:
    return ends + struct.pack("!II", len(message), ICMPV6)


def _checksum(data: bytes) -> int:
    # 2**16 is 1 modulo 0xFFFF, so this is the ones' complement of the sum of the 16-bit words.
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def _with_checksum(data: bytes, at: int, before: bytes = b"") -> bytes:
    return data[:at] + _checksum(before + data).to_bytes(2) + data[at + 2 :]
