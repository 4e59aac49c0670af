"""Checks a running fabric against the packet walk: scapy sends, and every link is watched."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from closcast.rules.walk import Port, Walk, Walker

from .capture import Frame
from .lab import Lab

PORT = 5000
_FRAME_BYTES, _HEADER_BYTES, _TAG_BYTES = 200, 42, 8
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
    source_mac: str | None = None,
    timeout: float = 10,
) -> list[Probe]:
    """Send a frame for each (sender, address), and walk it through the daemon's tables."""
    walker = Walker(lab.fabric.with_down(lab._down()), lab.client.tables(), frozen=True)
    forged = int(source_mac.replace(":", ""), 16) if source_mac else None
    probes: dict[bytes, Probe] = {}
    for sender, address in sends:
        predicted = walker.walk(sender, address, size=_FRAME_BYTES, eth_src=forged)
        probes[secrets.token_bytes(_TAG_BYTES)] = Probe(sender, address, predicted)
    items, expected = list(probes.items()), 0

    def arrived() -> bool:
        return sum(_tag(frame) in probes for frame in capture.frames) >= expected

    with lab.capture("224.0.0.0/4") as capture:
        for first in range(0, len(items), _BATCH):
            for tag, one in items[first : first + _BATCH]:
                lab[one.sender].send(_datagram(lab, one, tag, source_mac))
                expected += one.predicted.crossings
            with suppress(TimeoutError):  # What is missing shows in the result.
                lab.wait_until(arrived, "the probes", timeout)
    for frame in capture.frames:
        if found := probes.get(_tag(frame)):
            _count(lab, found, frame)
    return list(probes.values())


def _datagram(lab: Lab, one: Probe, tag: bytes, source_mac: str | None) -> bytes:
    host = lab[one.sender]
    group_mac = (0x01005E << 24 | int(IPv4Address(one.address)) & 0x7FFFFF).to_bytes(6).hex(":")
    headers = Ether(src=source_mac or host.mac, dst=group_mac) / IP(src=host.ip, dst=one.address)
    payload = tag.rjust(_FRAME_BYTES - _HEADER_BYTES, b"\0")
    return bytes(headers / UDP(sport=PORT, dport=PORT) / payload)


def _tag(frame: Frame) -> bytes:
    return frame.data[-_TAG_BYTES:]


def _count(lab: Lab, one: Probe, frame: Frame) -> None:
    fabric = lab.fabric
    one.frames.append(frame)
    port = fabric.port(fabric.index[frame.source], frame.link)
    one.link_bytes[frame.source, port] += len(frame.data)
    if not fabric.is_switch(fabric.index[frame.target]):
        one.received[frame.target] += 1
