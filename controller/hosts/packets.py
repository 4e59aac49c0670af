"""Tells apart the frames that switches hand to the daemon, and writes its LLDP."""

from __future__ import annotations

import hmac
import struct
from typing import NamedTuple

from closcast.fabric.identifiers import BROADCAST_MAC, is_multicast
from closcast.rules.model.table import (
    ADVERTISEMENT,
    ARP,
    GROUP_MAC,
    ICMPV6,
    IGMP,
    IPV4,
    IPV6,
    LLDP,
    MLD_TYPES,
    ONE_LINK,
    RARP,
    SOLICITATION,
    UDP,
)

from . import claims, reports
from .frames import HOP_BY_HOP, OUR_MAC, addressing, ethernet, unwrap

_HEADER = 14
_TRAPPED_ICMP = (*MLD_TYPES, SOLICITATION, ADVERTISEMENT)
_NEAREST_BRIDGE = 0x01_80_C2_00_00_0E
_LOCAL_ID = b"\x07"
# closcast has no OUI. This one has the locally administered bit set; the subtype is a version.
_PROOF_PREFIX = b"\x02cc\x01"
_PROOF = struct.Struct("!QIII")


class Beacon(NamedTuple):
    """Our own LLDP frame: the port that it was sent from, and when."""

    dpid: int
    port: int
    sent: int
    serial: int = 0
    """Not 0 if someone waits for this very frame."""


Packet = claims.AddressClaim | claims.Stranger | reports.Report | reports.Question | Beacon


def parse(frame: bytes, secret: bytes) -> Packet | None:
    """None for anything that is not well formed."""
    source, kind = int.from_bytes(frame[6:12]), int.from_bytes(frame[12:14])
    try:
        if kind == LLDP:  # With any other destination, it may have crossed a switch.
            is_direct = int.from_bytes(frame[:6]) == _NEAREST_BRIDGE
            return _beacon(frame[14:], secret) if is_direct else None
        if source == OUR_MAC:
            return None
        if kind == RARP:
            return claims.parse_rarp(frame)
        return claims.parse_arp(frame) if kind == ARP else _over_ip(frame)
    except struct.error:
        return None


def is_payload(frame: bytes, ipv6: bool = True) -> bool:
    """Whether it is for other hosts, and of no kind that is trapped for the daemon to read.

    Without `ipv6` in the fabric, nothing of IPv6 is trapped.
    """
    mac, source, kind, ip = addressing(frame)
    if len(frame) < _HEADER or kind in (ARP, LLDP) or OUR_MAC in (mac, source):
        return False
    if mac == BROADCAST_MAC or ONE_LINK.covers(mac):
        return False
    if kind == IPV4:
        return int.from_bytes(frame[23:24]) != IGMP and not (
            GROUP_MAC.covers(mac) and is_multicast(ip)
        )
    if kind == IPV6:
        return not (GROUP_MAC.covers(mac) or (ipv6 and _icmp_type(frame) in _TRAPPED_ICMP))
    return True


def _icmp_type(frame: bytes) -> int | None:
    protocol, body = int.from_bytes(frame[20:21]), frame[54:]
    if protocol == HOP_BY_HOP:
        protocol, body = int.from_bytes(body[:1]), body[8 + 8 * int.from_bytes(body[1:2]) :]
    return int.from_bytes(body[:1]) if protocol == ICMPV6 else None


def beacon(sent: Beacon, secret: bytes) -> bytes:
    """An LLDP frame that only the holder of `secret` could have made."""
    claim = _PROOF.pack(*sent)
    proof = _PROOF_PREFIX + claim + hmac.digest(secret, claim, "sha256")
    return lldp(b"dpid:%016x" % sent.dpid, b"%d" % sent.port, proof)


def lldp(chassis: bytes, port: bytes, own_field: bytes) -> bytes:
    ids = (1, _LOCAL_ID + chassis), (2, _LOCAL_ID + port)
    fields = *ids, (3, (120).to_bytes(2)), (127, own_field), (0, b"")
    body = b"".join((kind << 9 | len(value)).to_bytes(2) + value for kind, value in fields)
    return ethernet(_NEAREST_BRIDGE, LLDP, body)


def _over_ip(frame: bytes) -> Packet | None:
    if stranger := claims.parse_stranger(frame):
        return stranger
    if (datagram := unwrap(frame)) is None:
        return None
    if datagram.protocol == UDP and not datagram.source:  # A DHCP client.
        return claims.AddressClaim(datagram.mac, 0)
    is_icmp = datagram.protocol == ICMPV6
    if is_icmp and int.from_bytes(datagram.body[:1]) in (SOLICITATION, ADVERTISEMENT):
        return claims.parse_discovery(datagram)
    return reports.parse(datagram) if is_icmp or datagram.protocol == IGMP else None


def _beacon(body: bytes, secret: bytes) -> Beacon | None:
    _, _, proof = body.partition(_PROOF_PREFIX)
    claim, signature = proof[: _PROOF.size], proof[_PROOF.size : _PROOF.size + 32]
    if not hmac.compare_digest(signature, hmac.digest(secret, claim, "sha256")):
        return None
    return Beacon(*_PROOF.unpack(claim))
