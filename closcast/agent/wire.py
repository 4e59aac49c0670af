"""The packets that ranks exchange, and their bytes. docs/wire-format.md describes each field.

Data moves in *bursts*: consecutive packets laid end to end, which is the form that the kernel's
UDP segmentation and receive offloads take and give. A burst is packed and parsed with array
operations, so Python's work grows with the bursts and not with the packets.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

VERSION = 1
HEADER = struct.Struct("!BBHHHIIQ")
FRAMING = 14 + 20 + 8
"""Bytes of Ethernet, IPv4 and UDP around each packet."""
MAX_DATAGRAM = 65_507
MAX_RANKS = 65_536
MAX_GAPS = 64
GROUP = -1
"""The destination of a packet for all of its stream's receivers."""

URGENT = 1
"""On DATA: acknowledge as soon as it has been read."""
MULTICAST = 2
"""On DATA: this copy went to the group. On ACK: such a copy has come since the last ACK."""

_ACK = struct.Struct("!QQI")
_GAP = struct.Struct("!II")
_NO_DELAY = 0xFFFFFFFF
_SEQUENCE_AT = HEADER.size - 8


class Kind(IntEnum):
    DATA = 1
    ACK = 2
    POLL = 3
    PROBE = 4
    ALIVE = 5
    ABORT = 6
    BYE = 7
    FAREWELL = 8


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
    """Bytes for the network: one packet, or a burst of packets of `size` bytes but for the last."""

    destination: int
    stream: int
    data: bytes | memoryview
    size: int


class Ack(NamedTuple):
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
    def parse(cls, received: int, body: memoryview) -> Ack | None:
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


def segment_size(mtu: int) -> int:
    """The most data that a packet carries without being fragmented."""
    return mtu - 20 - 8 - HEADER.size


def burst_limit(segment: int) -> int:
    """The most packets that the kernel takes in one call."""
    return min(64, MAX_DATAGRAM // (HEADER.size + segment))


def pack(header: Header, payload: bytes | memoryview, segment: int) -> bytes | memoryview:
    """`payload` as packets of `segment` bytes, numbered from the header's sequence on."""
    first = HEADER.pack(*header)
    if len(payload) <= segment:
        return first + payload
    count = -(-len(payload) // segment)
    whole = (count - 1) * segment
    data = np.frombuffer(payload, np.uint8)
    rows = np.empty((count, HEADER.size + segment), np.uint8)
    rows[:, : HEADER.size] = np.frombuffer(headers(first, count), np.uint8).reshape(count, -1)
    rows[:-1, HEADER.size :] = data[:whole].reshape(-1, segment)
    rows[-1, HEADER.size : HEADER.size + len(data) - whole] = data[whole:]
    return rows.reshape(-1).data[: len(data) + count * HEADER.size]


def headers(first: bytes, count: int) -> bytearray:
    """The headers of a burst, end to end, given the first."""
    block = bytearray(first * count)
    sequences = np.ndarray(count, ">u8", block, _SEQUENCE_AT, (HEADER.size,))
    sequences += np.arange(count, dtype=np.uint64)
    return block


def unpack(data: memoryview, size: int, segment: int) -> Iterator[tuple[Header, int, memoryview]]:
    """The header, packet count and payload of each run of packets. Payloads are copies."""
    if len(data) > size == HEADER.size + segment and (burst := _unpack_burst(data, segment)):
        yield burst
        return
    for start in range(0, len(data) - HEADER.size + 1, size):
        if size >= HEADER.size:
            payload = memoryview(bytes(data[start + HEADER.size : start + size]))
            yield Header._make(HEADER.unpack_from(data, start)), 1, payload


def _unpack_burst(data: memoryview, segment: int) -> tuple[Header, int, memoryview] | None:
    size = HEADER.size + segment
    count = -(-len(data) // size)
    whole, last = (count - 1) * segment, (count - 1) * size + HEADER.size
    if len(data) <= last:
        return None
    found = np.ndarray((count, HEADER.size), np.uint8, data, 0, (size, 1))
    if found.tobytes() != headers(bytes(data[: HEADER.size]), count):
        return None
    payload = np.empty(len(data) - count * HEADER.size, np.uint8)
    rows = np.ndarray((count - 1, segment), np.uint8, data, HEADER.size, (size, 1))
    payload[:whole].reshape(-1, segment)[:] = rows
    payload.data[whole:] = data[last:]
    return Header._make(HEADER.unpack_from(data)), count, payload.data
