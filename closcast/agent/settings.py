"""What the transport must know of its job. All but `rank` and `rate` are the same on every rank."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from closcast.agent import wire
from closcast.agent.bursts import TRAIN, burst_limit

STREAM_BYTES = 512 << 10, 4 << 20
"""The least, which holds a few blocks of parity, and the most."""
RANK_BYTES = 64 << 20
SMALLEST_CAPACITY = 128
FAST = 1e9
"""Bits a second from which the CPU matters more than taking turns on the link."""


class Member(NamedTuple):
    """A rank of a job, or one of its reducers."""

    hostname: str
    address: str
    port: int


@dataclass(frozen=True)
class Settings:
    job: int
    rank: int
    """A reducer's is past those of the ranks."""
    size: int
    segment: int = wire.segment_size(1500)
    """Bytes of data in a full packet."""
    rate: float | None = None
    """Bits a second on this host's link, if known."""

    @cached_property
    def capacity(self) -> int:
        """Packets of one stream that a receiver holds unread, and so a sender unacknowledged."""
        least, most = STREAM_BYTES
        share = max(least, min(most, RANK_BYTES // self.size))
        return max(SMALLEST_CAPACITY, share // self.segment)

    @cached_property
    def frame(self) -> int:
        """Bytes of a full packet on the link."""
        return wire.FRAMING + wire.HEADER.size + self.segment

    @cached_property
    def train(self) -> int:
        """Packets that a stream sends before the next has its turn."""
        return burst_limit(self.segment) * (2 * TRAIN if (self.rate or FAST) >= FAST else 1)

    def control(
        self,
        kind: wire.Kind,
        destination: int,
        stream: int = 0,
        sequence: int = 0,
        body: wire.Piece = b"",
        flags: int = 0,
        stride: int = 0,
    ) -> wire.Datagram:
        """One packet that is not data."""
        fields = (wire.VERSION, kind, flags, self.rank, stride, self.job, stream, sequence)
        return wire.Datagram(destination, stream, wire.Header(*fields), body)
