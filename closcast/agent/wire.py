"""The packets that ranks exchange, and their bytes. docs/wire-format.md describes each field."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

VERSION = 0xC3
"""The first byte: 0xC for closcast, and the version of the format."""
HEADER = struct.Struct("!BBHHHIIQ")
FRAMING = 14 + 20 + 8
"""Bytes of Ethernet, IPv4 and UDP around each packet."""
MAX_DATAGRAM = 65_507
MAX_RANKS = 65_536
MAX_GAPS = MAX_ASKED = 64
GROUP = -1
"""The destination of a packet for all of its stream's receivers."""

URGENT = 1
"""On DATA: acknowledge as soon as it has been read. On POLL: earlier ones brought no news."""
MULTICAST = 2
"""On DATA and POLL: this copy went to the group. On ACK: one has come since the last ACK."""

_ACK = struct.Struct("!QQI")
_GAP = struct.Struct("!II")
_NO_DELAY = 0xFFFFFFFF
_SEQUENCE = struct.Struct("!Q")
_COMMON = HEADER.size - _SEQUENCE.size
_LAST_SEQUENCE = (1 << 64) - 1

Piece = bytes | memoryview


class Kind(IntEnum):
    DATA = 1
    ACK = 2
    POLL = 3
    PROBE = 4
    ALIVE = 5
    ABORT = 6
    BYE = 7
    FAREWELL = 8
    PARITY = 9
    TRIAL = 10
    FITS = 11
    PIECE = 12
    DISMISS = 13


DATA, ACK, POLL = int(Kind.DATA), int(Kind.ACK), int(Kind.POLL)
"""As plain numbers, for the paths that every packet takes."""


class Header(NamedTuple):
    version: int
    kind: int
    flags: int
    source: int
    stride: int
    job: int
    stream: int
    sequence: int


class Datagram(NamedTuple):
    """One packet for the network, or a burst of them."""

    destination: int
    stream: int
    header: Header
    """Of the first packet."""
    payload: Piece


class Feedback(NamedTuple):
    """A receiver's whole state. Each position is the number of the first packet past it."""

    received: int
    consumed: int
    highest: int
    delay: float | None
    """Seconds since the highest packet arrived, or None if only a POLL told of it."""
    gaps: list[range]

    def body(self) -> bytes:
        delay = _NO_DELAY if self.delay is None else min(int(self.delay * 1e6), _NO_DELAY)
        gaps = (_GAP.pack(gap.start - self.received, len(gap)) for gap in self.gaps)
        return _ACK.pack(self.consumed, self.highest, delay) + b"".join(gaps)

    @classmethod
    def parse(cls, received: int, body: memoryview) -> Feedback | None:
        """None if it is cut short or contradicts itself."""
        count, spare = divmod(len(body) - _ACK.size, _GAP.size)
        if spare or not 0 <= count <= MAX_GAPS:
            return None
        consumed, highest, delay = _ACK.unpack_from(body)
        gaps = [
            range(received + offset, received + offset + length)
            for offset, length in _GAP.iter_unpack(body[_ACK.size :])
        ]
        if not consumed <= received <= highest or any(gap.stop > highest for gap in gaps):
            return None
        return cls(received, consumed, highest, None if delay == _NO_DELAY else delay / 1e6, gaps)


def asking(ranks: Sequence[int]) -> bytes:
    """The body of a POLL that only these ranks are to answer. An empty one asks all."""
    return struct.pack(f"!{len(ranks)}H", *ranks) if len(ranks) <= MAX_ASKED else b""


def is_asked(body: memoryview, rank: int) -> bool:
    return not body or rank in struct.unpack_from(f"!{len(body) // 2}H", body)


def segment_size(mtu: int) -> int:
    """The most data that a packet carries without being fragmented."""
    return mtu - 20 - 8 - HEADER.size


def mtu_of(segment: int) -> int:
    return segment + 20 + 8 + HEADER.size


def split(data: bytes, size: int) -> list[bytes]:
    """The packets that the kernel has joined."""
    if size < HEADER.size:
        return []
    return [data[start : start + size] for start in range(0, len(data), size)]


def unpack(packets: Iterable[bytes], segment: int) -> list[tuple[Header, int, memoryview]]:
    """The first header, packet count and payload of each burst in a batch. Scraps are skipped."""
    bursts: list[tuple[Header, list[bytes]]] = []
    awaiting: dict[bytes, tuple[Header, list[bytes]]] = {}
    """The bursts that may go on, by the header that their next packet will have."""
    start, full = HEADER.size, HEADER.size + segment
    for packet in packets:
        if not start <= len(packet) <= full:
            continue
        burst = awaiting.pop(packet[:start], None) if len(packet) > start else None
        if burst is None:
            bursts.append(burst := (Header._make(HEADER.unpack_from(packet)), []))
        header, payloads = burst
        payloads.append(packet[start:])
        if len(packet) == full and header.kind == DATA:
            following = (header.sequence + len(payloads)) & _LAST_SEQUENCE
            awaiting[packet[:_COMMON] + _SEQUENCE.pack(following)] = burst
    return [(header, len(payloads), memoryview(b"".join(payloads))) for header, payloads in bursts]
