"""Bursts: consecutive packets laid end to end, as the kernel's UDP offloads take and give them.

A burst costs one system call. Several are laid out as the rows of one array, so that headers are
written and checked, and payloads copied, without a line of Python for each packet. That copy is
nearly free, since it leaves the bytes in the CPU's cache for the kernel's own.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from closcast.agent.wire import DATA, HEADER, MAX_DATAGRAM, Header, Piece

TRAIN = 8
"""Bursts that are handled together: few enough to stay in the cache."""


def burst_limit(segment: int) -> int:
    """The most packets that the kernel takes in one call."""
    return min(64, MAX_DATAGRAM // (HEADER.size + segment))


class Train:
    """Room for `TRAIN` bursts."""

    def __init__(self, segment: int) -> None:
        self.packet_size = HEADER.size + segment
        self._segment = segment
        count = TRAIN * -(-MAX_DATAGRAM // self.packet_size)
        self.memory = memoryview(bytearray(count * self.packet_size))
        fields = [("kind", ">u8"), ("stream", ">u8"), ("sequence", ">u8"), ("data", f"V{segment}")]
        rows = np.frombuffer(self.memory, fields)
        self._kinds, self._streams, self._sequences, self._data = (rows[name] for name, _ in fields)
        self._steps = np.arange(count, dtype=np.uint64)

    def pack(self, header: Header, payload: Piece, together: int) -> list[memoryview]:
        """Packets numbered from the header's on, in bursts of `together`. Valid until next time."""
        full, rest = divmod(len(payload), self._segment)
        count, size = full + bool(rest), self.packet_size
        HEADER.pack_into(self.memory, 0, *header)
        self._kinds[1:count], self._streams[1:count] = self._kinds[0], self._streams[0]
        self._sequences[:count] = self._steps[:count] + header.sequence
        self._data[:full] = np.frombuffer(payload, self._data.dtype, full)
        end = full * size
        if rest:
            self.memory[end + HEADER.size : (end := end + HEADER.size + rest)] = payload[-rest:]
        step = together * size
        return [self.memory[start : min(end, start + step)] for start in range(0, end, step)]

    def runs(self, count: int) -> Iterator[tuple[Header, slice]]:
        """Among the first `count` packets, which are full, each run of one stream's next data."""
        kinds, streams, numbers = (a[:count] for a in (self._kinds, self._streams, self._sequences))
        breaks = numbers[1:] - numbers[:-1] != 1
        breaks |= (kinds[1:] != kinds[:-1]) | (streams[1:] != streams[:-1])
        for start, stop in pairwise([0, *(breaks.nonzero()[0] + 1).tolist(), count]):
            step = stop - start if self.memory[start * self.packet_size + 1] == DATA else 1
            for row in range(start, stop, step or 1):
                fields = HEADER.unpack_from(self.memory, row * self.packet_size)
                yield Header._make(fields), slice(row, row + step)

    def payload(self, rows: slice, place: memoryview | None) -> memoryview:
        """The data of these packets, copied to the start of `place` if there is one."""
        count = rows.stop - rows.start
        place = place or np.empty(count * self._segment, np.uint8).data
        np.frombuffer(place, self._data.dtype, count)[:] = self._data[rows]
        return place[: count * self._segment]
