"""Token buckets for each port, so that one noisy host cannot starve the rest."""

from __future__ import annotations

import logging
from collections.abc import Hashable

from closcast.rules.model.table import IGMP, IPV4, IPV6, LLDP

from ..events import PacketIn
from ..settings import DaemonSettings
from .claims import is_data_to_a_group
from .frames import HOP_BY_HOP, untagged
from .packets import is_payload

log = logging.getLogger("closcast")

BURST_SECONDS = 5
"""A port may save up this many seconds' worth."""
_REPORTS_FOR_A_GROUP = 4
"""An IGMPv2 host sends a frame for each group: twice as it joins, and once for each query."""
_LOG_SECONDS = 10
_STRANGERS = "multicast from unknown sources"
_TAGGED, _PAYLOAD = "tagged frames", "frames for MACs without a route"
_MEMBERSHIP, _CLAIMS = "IGMP and MLD", "ARP, neighbour discovery and DHCP"


class Buckets:
    def __init__(self, rate: float, most: float) -> None:
        self.rate, self._most = rate, most
        self._levels: dict[Hashable, tuple[float, float]] = {}

    def take(self, key: Hashable, now: float, cost: int = 1) -> bool:
        """One token is enough. A greater cost leaves a debt."""
        tokens, then = self._levels.get(key, (self._most, now))
        tokens = min(self._most, tokens + (now - then) * self.rate)
        self._levels[key] = tokens - cost * (tokens >= 1), now
        return tokens >= 1


class Throttle:
    """The bucket for IGMP and MLD holds all that a port full of groups has to say."""

    def __init__(self, settings: DaemonSettings) -> None:
        rate, reports = settings.packet_rate, _REPORTS_FOR_A_GROUP * settings.groups_per_port
        answers, burst = (
            2 * settings.groups_per_port / settings.query_interval,
            rate * BURST_SECONDS,
        )
        self._buckets = {
            kind: Buckets(rate, max(1, burst))
            for kind in ("LLDP", _CLAIMS, _STRANGERS, _TAGGED, _PAYLOAD)
        }
        self._buckets[_MEMBERSHIP] = Buckets(max(rate, answers), max(reports, burst))
        self._warnings = Buckets(1 / _LOG_SECONDS, 1)

    def allows(self, packet: PacketIn, now: float) -> bool:
        kind, port = _kind(packet.frame), (packet.dpid, packet.port)
        allowed = self._buckets[kind].take(port, now)
        if not allowed and self._warnings.take((port, kind), now):
            text = "dropping %s from port %d of dpid %d, which sends more than %g frames a second"
            log.warning(text, kind, packet.port, packet.dpid, self._buckets[kind].rate)
        return allowed


def _kind(frame: bytes) -> str:
    frame, vlan = untagged(frame)
    if vlan is not None or is_payload(frame):
        return _PAYLOAD if vlan is None else _TAGGED
    kind = int.from_bytes(frame[12:14])
    protocol = int.from_bytes(frame[23:24] if kind == IPV4 else frame[20:21])
    if (kind, protocol) in ((IPV4, IGMP), (IPV6, HOP_BY_HOP)):
        return _MEMBERSHIP
    return "LLDP" if kind == LLDP else _STRANGERS if is_data_to_a_group(frame) else _CLAIMS
