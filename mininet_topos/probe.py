"""Checks a running fabric against the packet walk: scapy sends, and every link is watched."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from closcast.fabric.identifiers import ip_text, mac_number, mac_text, multicast_mac, number
from closcast.rules.walk import Port, Walk, Walker

from .capture import Frame
from .lab import Lab

PORT = 5000
_FRAME_BYTES, _TAG_BYTES = 200, 8
_BATCH = 40
"""Probes in flight at once: few enough for a switch's smallest socket buffer."""


@dataclass
class Probe:
    """One datagram from a host to a multicast address: what should become of it, and what did."""

    sender: str
    address: str
    predicted: Walk
    frames: list[Frame] = field(default_factory=list)
    received: Counter[str] = field(default_factory=Counter)
    link_bytes: Counter[Port] = field(default_factory=Counter)
    """Keyed as in `Walk`."""


def probe(
    lab: Lab,
    sends: Iterable[tuple[str, str]],
    *,
    source: str | None = None,
    source_mac: str | None = None,
    timeout: float = 10,
) -> list[Probe]:
    """Send a frame for each (sender, address), and walk it through the daemon's tables.

    `source` and `source_mac` stand in for the senders' own addresses. It first waits for the
    daemon to settle, since a route that is being improved is not yet as the tables say.
    """
    lab.wait_until(lambda: lab.client.health()["settled"], "the daemon to settle")
    walker = Walker(lab.fabric.with_down(lab._unused()), lab.client.tables(), frozen=True)
    forged = mac_number(source_mac) if source_mac else None
    probes: dict[bytes, Probe] = {}
    for sender, address in sends:
        predicted = walker.walk(sender, address, size=_FRAME_BYTES, eth_src=forged, source=source)
        probes[secrets.token_bytes(_TAG_BYTES)] = Probe(sender, address, predicted)
    items, expected = list(probes.items()), 0

    def arrived() -> bool:
        return sum(_tag(frame) in probes for frame in capture.frames) >= expected

    with lab.capture() as capture:
        for first in range(0, len(items), _BATCH):
            for tag, one in items[first : first + _BATCH]:
                lab[one.sender].send(_datagram(lab, one, tag, source, source_mac))
                expected += one.predicted.crossings
            with suppress(TimeoutError):  # What is missing shows in the result.
                lab.wait_until(arrived, "the probes", timeout)
    for frame in capture.frames:
        if found := probes.get(_tag(frame)):
            _count(lab, found, frame)
    return list(probes.values())


def _datagram(lab: Lab, one: Probe, tag: bytes, source: str | None, mac: str | None) -> bytes:
    host, ipv6 = lab.fabric.host_named(one.sender), ":" in one.address
    ether = Ether(src=mac or host.mac, dst=mac_text(multicast_mac(number(one.address))))
    ip = (IPv6 if ipv6 else IP)(src=source or ip_text(host.address(ipv6)), dst=one.address)
    headers = ether / ip / UDP(sport=PORT, dport=PORT)
    return bytes(headers / tag.rjust(_FRAME_BYTES - len(headers), b"\0"))


def _tag(frame: Frame) -> bytes:
    return frame.data[-_TAG_BYTES:]


def _count(lab: Lab, one: Probe, frame: Frame) -> None:
    fabric = lab.fabric
    one.frames.append(frame)
    port = fabric.port(fabric.index[frame.source], frame.link)
    one.link_bytes[frame.source, port] += len(frame.data)
    if not fabric.is_switch(fabric.index[frame.target]):
        one.received[frame.target] += 1
