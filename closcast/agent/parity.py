"""One packet that repairs several receivers' different losses.

With 1% loss at each of 15 receivers, someone misses one packet in seven. The XOR of a range of
packets mends every receiver that misses just one of them, and so replaces four or five repairs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set

import numpy as np

from closcast.agent.wire import Piece


def xor(pieces: Iterable[Piece], segment: int) -> memoryview:
    """Of all the packets in `pieces`, which are full."""
    packets = np.frombuffer(b"".join(pieces), np.uint8).reshape(-1, segment)
    return memoryview(np.bitwise_xor.reduce(packets))


def mendable(missing: Mapping[int, Set[int]], span: int) -> Iterator[list[int]]:
    """Packets in ranges of at most `span`, in which no rank that misses one misses another."""
    packets: list[int] = []
    ranks: set[int] = set()
    for packet in sorted(missing):
        if packets and (packet - packets[0] >= span or not ranks.isdisjoint(missing[packet])):
            yield packets
            packets, ranks = [], set()
        packets.append(packet)
        ranks |= missing[packet]
    if packets:
        yield packets
