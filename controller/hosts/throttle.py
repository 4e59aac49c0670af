"""Token buckets for each port, so that one noisy host cannot starve the rest."""

from __future__ import annotations

import logging
from collections.abc import Hashable

from closcast.rules.model.table import IPV4

from ..events import PacketIn
from ..settings import Settings

log = logging.getLogger("closcast")

BURST_SECONDS = 5
"""A port may save up this many seconds' worth."""
_REPORTS_FOR_A_GROUP = 4
"""An IGMPv2 host sends a frame for each group: twice as it joins, and once for each query."""
_LOG_SECONDS = 10


class Throttle:
    """IGMP has a bucket of its own, which holds all that a port full of groups has to say."""

    def __init__(self, settings: Settings) -> None:
        rate, reports = settings.packet_rate, _REPORTS_FOR_A_GROUP * settings.groups_per_port
        answers = 2 * settings.groups_per_port / settings.query_interval
        self._limits = {
            "ARP and LLDP": (rate, max(1, rate * BURST_SECONDS)),
            "IGMP": (max(rate, answers), max(reports, rate * BURST_SECONDS)),
        }
        self._buckets: dict[Hashable, tuple[float, float]] = {}
        self._logged: dict[Hashable, float] = {}

    def allows(self, packet: PacketIn, now: float) -> bool:
        kind = "IGMP" if int.from_bytes(packet.frame[12:14]) == IPV4 else "ARP and LLDP"
        key, (rate, most) = (packet.dpid, packet.port, kind), self._limits[kind]
        tokens, then = self._buckets.get(key, (most, now))
        tokens = min(most, tokens + (now - then) * rate)
        allowed = tokens >= 1
        self._buckets[key] = tokens - allowed, now
        if not allowed and now >= self._logged.get(key, now - _LOG_SECONDS) + _LOG_SECONDS:
            self._logged[key] = now
            text = "dropping %s from port %d of dpid %d, which sends more than %g frames a second"
            log.warning(text, kind, packet.port, packet.dpid, rate)
        return allowed
