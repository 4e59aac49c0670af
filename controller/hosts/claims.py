"""ARP and neighbour discovery: the frames by which hosts claim addresses, and ask for them."""

from __future__ import annotations

import struct
from typing import NamedTuple

from closcast.fabric.identifiers import BROADCAST_MAC, is_ipv6
from closcast.rules.model.table import ADVERTISEMENT, ARP, ICMPV6, IGMP, IPV4, IPV6, SOLICITATION

from .frames import HOP_BY_HOP, OUR_IPV6, OUR_MAC, IpPacket, ethernet, wrap

_ARP = struct.Struct("!6sH6sI6sI")
_ARP_FOR_IPV4 = struct.pack("!HHBB", 1, IPV4, 6, 4)
_REQUEST, _REPLY = 1, 2
_SOURCE_MAC, _TARGET_MAC = 1, 2
_SOLICITED_NODES = 0xFF02 << 112 | 0x1FF << 24


class AddressClaim(NamedTuple):
    """`mac` has `ip`, or has no address yet if that is 0."""

    mac: int
    ip: int
    wanted: int = 0
    """The address that it asks for, if any."""
    to_mac: int = BROADCAST_MAC

    @property
    def is_probe(self) -> bool:
        """Whether it only checks that an address is free."""
        return bool(self.wanted and not self.ip)


class Stranger(NamedTuple):
    """A packet to a group, from a source that its leaf does not know at that port."""

    mac: int
    ip: int
    group: int


def parse_stranger(frame: bytes) -> Stranger | None:
    """IGMP and ICMPv6 are trapped for what they say, and not for their source."""
    if not is_data_to_a_group(frame):
        return None
    is_ipv4 = int.from_bytes(frame[12:14]) == IPV4
    ends = struct.unpack_from("!26x4s4s" if is_ipv4 else "!22x16s16s", frame)
    mac, ip, group = map(int.from_bytes, (frame[6:12], *ends))
    return Stranger(mac, ip, group) if ip and is_ipv6(ip) != is_ipv4 else None


def is_data_to_a_group(frame: bytes) -> bool:
    kind, protocol = int.from_bytes(frame[12:14]), int.from_bytes(frame[20:21])
    if kind == IPV4:
        return frame[:3] == b"\x01\x00\x5e" and int.from_bytes(frame[23:24]) != IGMP
    return kind == IPV6 and frame[:2] == b"\x33\x33" and protocol not in (HOP_BY_HOP, ICMPV6)


def parse_arp(frame: bytes) -> AddressClaim | None:
    kind, operation, mac, ip, _, target = _ARP.unpack_from(frame, 14)
    if kind != _ARP_FOR_IPV4 or operation not in (_REQUEST, _REPLY):
        return None
    asks = operation == _REQUEST and target != ip
    return AddressClaim(int.from_bytes(mac), ip, target * asks, int.from_bytes(frame[:6]))


def parse_rarp(frame: bytes) -> AddressClaim | None:
    """A hypervisor knows a machine's MAC, but not its IP address."""
    kind, *_ = _ARP.unpack_from(frame, 14)
    return AddressClaim(int.from_bytes(frame[6:12]), 0) if kind == _ARP_FOR_IPV4 else None


def parse_discovery(datagram: IpPacket) -> AddressClaim | None:
    mac, to_mac, source, _, body = datagram
    kind, packed = struct.unpack_from("!B7x16s", body)
    target, options = int.from_bytes(packed), body[24:]
    while options:
        option, words, address = struct.unpack_from("!BB6s", options)
        if not words:
            return None
        if option == (_TARGET_MAC if kind == ADVERTISEMENT else _SOURCE_MAC):
            mac = int.from_bytes(address)
        options = options[8 * words :]
    if not is_ipv6(target):
        return None
    if kind == ADVERTISEMENT:
        return AddressClaim(mac, target, 0, to_mac)
    return AddressClaim(mac, source, target, to_mac)


def request(source: int, target: int) -> bytes:
    asking = _ARP.pack(_ARP_FOR_IPV4, _REQUEST, OUR_MAC.to_bytes(6), source, b"", target)
    return ethernet(BROADCAST_MAC, ARP, asking)


def probe(target: int) -> bytes:
    """Asks who has an address, and claims none that a host could want (RFC 5227).

    It is only for an address in use. A host that is still checking that address would give it up.
    """
    ours = OUR_MAC.to_bytes(6)
    if not is_ipv6(target):
        return request(0, target)
    message = struct.pack("!B7x16sBB6s", SOLICITATION, target.to_bytes(16), _SOURCE_MAC, 1, ours)
    return wrap(OUR_IPV6, _SOLICITED_NODES | target & 0xFFFFFF, message, alert=False)
