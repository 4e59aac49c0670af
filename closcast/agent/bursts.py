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
        rows = np.frombuffer(self.memory, [("header", ">u8", 3), ("data", f"V{segment}")])
        self._headers, self._data = rows["header"], rows["data"]
        self._places = np.arange(count, dtype=np.uint64)

    def pack(self, header: Header, payload: Piece, together: int) -> Iterator[memoryview]:
        """Packets numbered from the header's on, in bursts of `together`. They share memory."""
        full, rest = divmod(len(payload), self._segment)
        room, size = min(together, full + 1), self.packet_size
        HEADER.pack_into(self.memory, 0, *header)
        self._headers[1:room] = self._headers[0]
        numbers = np.arange(header.sequence, header.sequence + full + room, dtype=">u8")
        rows = np.frombuffer(payload, self._data.dtype, full)
        sequences, data, burst = (
            self._headers[:room, 2],
            self._data[:room],
            self.memory[: room * size],
        )
        for first in range(0, whole := full - full % room, room):
            sequences[...], data[...] = numbers[first : first + room], rows[first : first + room]
            yield burst
        if (left := full - whole) or rest:
            sequences[...], data[:left], end = (
                numbers[whole : whole + room],
                rows[whole:],
                left * size,
            )
            if rest:
                self.memory[end + HEADER.size : (end := end + HEADER.size + rest)] = payload[-rest:]
            yield self.memory[:end]

    def runs(self, count: int) -> Iterator[tuple[Header, slice]]:
        """Among the first `count` packets, which are full, each run of one stream's next data."""
        # Less its place, a packet's number is the same all through a run, as is the rest.
        headers = self._headers[:count].astype(np.uint64)
        headers[:, 2] -= self._places[:count]
        starts = [0]
        if (flat := headers.tobytes()) != flat[: HEADER.size] * count:
            starts += ((headers[1:] != headers[:-1]).any(axis=1).nonzero()[0] + 1).tolist()
        for start, stop in pairwise([*starts, count]):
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
