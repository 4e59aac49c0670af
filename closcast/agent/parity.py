"""Reed-Solomon parity: a few packets that repair all the receivers' different losses.

With 1% loss at each of 1,000 receivers, someone misses every packet. But a receiver that misses n
packets of a *block* can rebuild them from any n of the block's parities. So the group needs only as
many parities as its worst receiver lacks packets, and none is sent until a loss is reported.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from closcast.agent.wire import Piece

if TYPE_CHECKING:
    from pyeclib.ec_iface import ECDriver

BLOCK = 64
"""The most packets in a block. The time to decode one grows with the cube of this."""
PARITIES = 16
"""Of each block. A receiver that lacks more gets the packets themselves."""


@dataclass(slots=True)
class Block:
    """Consecutive full packets of a stream, and some of their parities, by index."""

    packets: range
    parities: dict[int, Piece] = field(default_factory=dict)
    sent: list[tuple[int, float]] = field(default_factory=list)
    """At the sender, for each parity that has left: the packets sent before it, and the time."""


def encode(data: bytes, segment: int) -> dict[int, Piece]:
    count = len(data) // segment
    fragments = _coder(count).encode(data)[count:]
    return {index: fragment[-segment:] for index, fragment in enumerate(fragments)}


def decode(count: int, packets: Mapping[int, Piece], parities: Mapping[int, Piece]) -> memoryview:
    """A whole block, from `count` or more of its packets and parities, each by its index."""
    known = {**packets, **{count + index: parity for index, parity in parities.items()}}
    labels = _labels(count, len(next(iter(known.values()))))
    return memoryview(_coder(count).decode([labels[index] + known[index] for index in known]))


@cache
def _coder(count: int) -> ECDriver:
    from pyeclib.ec_iface import ECDriver  # Not at the top: most jobs never need it.

    return ECDriver(k=count, m=PARITIES, ec_type="isa_l_rs_cauchy")


@cache
def _labels(count: int, segment: int) -> list[bytes]:
    """The library's header of each fragment. It does not depend on the data, so it is not sent."""
    return [fragment[:-segment] for fragment in _coder(count).encode(bytes(count * segment))]
