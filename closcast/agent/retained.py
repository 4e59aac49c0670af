"""The latest packets of a stream, in the bursts that they travelled in."""

from __future__ import annotations

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple


class Burst(NamedTuple):
    first: int
    payload: memoryview
    sent_at: float = 0.0
    backlog: float = 0.0


class Retained:
    def __init__(self, segment: int) -> None:
        self.bursts: list[Burst] = []
        """Each one starts where the last ended."""
        self._segment = segment

    def holding(self, packet: int) -> Burst:
        return self.bursts[self._find(packet)]

    def packets(self, first: int, end: int) -> list[memoryview]:
        """The data of those packets in the range that it has, in as few pieces as may be."""
        size = self._segment
        return [
            payload[max(0, first - start) * size : (end - start) * size]
            for start, payload, *_ in self.bursts[
                max(0, self._find(first)) : self._find(end - 1) + 1
            ]
        ]

    def full_run(self, packet: int, within: range) -> range:
        """The full packets around this one that it has, within these. Empty if it is short."""
        first, end = max(within.start, self.bursts[0].first), within.stop
        for start, payload, *_ in self.bursts[self._find(first) : self._find(end - 1) + 1]:
            full, rest = divmod(len(payload), self._segment)
            if rest and start + full < packet:
                first = max(first, start + full + 1)
            elif rest:
                end = min(end, start + full)
        return range(first, end) if packet < end else range(0)

    def forget_before(self, packet: int) -> None:
        del self.bursts[: max(0, self._find(packet))]

    def _find(self, packet: int) -> int:
        return bisect_right(self.bursts, packet, key=attrgetter("first")) - 1
