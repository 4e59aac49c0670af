"""The exact difference between two versions of a piece of memory.

A training step changes few of a model's weights, and those by little. So a difference lists the
bytes that changed: how far each is from the last, and what was added to it. Zstandard then finds
the pattern that the elements' size leaves in both, and nobody has to know that size.

A difference is one Zstandard frame, of four planes that each have a byte for every change: the
three bytes of the gap, least first, and the step, modulo 256. It carries no digest, and applied to
other bytes than its own it gives nonsense: the caller checks the result.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import zstandard
from numpy.typing import NDArray

from closcast.errors import ClosCastError

if TYPE_CHECKING:
    from typing_extensions import Buffer

PIECE = 1 << 20
"""The most bytes that one difference covers. Working on it takes at most 12 times as many."""
_GAP_BYTES = 3


class DifferenceError(ClosCastError):
    """These bytes are no difference for a piece of this size."""


def encode(old: Buffer, new: Buffer) -> bytes | None:
    """What turns `old` into `new`: nothing if they are equal, and None if a copy is better.

    It is always shorter than `new`. If most bytes differ, the answer costs one comparison.
    """
    before, after = _bytes(old), _bytes(new)
    if len(before) != len(after):
        return None
    changed = before != after
    count = int(np.count_nonzero(changed))
    if not count:
        return b""
    if count > len(after) // 2:
        return None
    places = np.flatnonzero(changed)
    gaps = np.diff(places.astype("<i4"), prepend=np.array([-1], "<i4")) - 1
    planes = gaps.view(np.uint8).reshape(count, 4).T[:_GAP_BYTES]
    compressor = zstandard.ZstdCompressor(level=1).compressobj(size=count * (_GAP_BYTES + 1))
    frame = bytearray()
    for plane in (*planes, after[places] - before[places]):
        # A block of its own gives each plane a code of its own.
        frame += compressor.compress(plane.tobytes())
        frame += compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    frame += compressor.flush()
    return bytes(frame) if len(frame) < len(after) else None


def apply(difference: Buffer, piece: Buffer) -> None:
    """Turn the old bytes into the new, in place. After a DifferenceError nothing has changed."""
    target, frame = _bytes(piece), memoryview(difference)
    if not frame.nbytes:
        return
    try:
        size = zstandard.frame_content_size(frame)
        count, rest = divmod(size, _GAP_BYTES + 1)
        if rest or not 0 < count <= len(target) // 2:
            raise DifferenceError(f"the difference is not for a piece of {len(target)} bytes")
        content = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise DifferenceError(f"the difference is damaged: {error}") from None
    *planes, steps = np.frombuffer(content, np.uint8).reshape(-1, count)
    places = np.ones(count, np.int64)
    for order, plane in enumerate(planes):
        places += plane.astype(np.int32) << 8 * order
    places[0] -= 1
    np.cumsum(places, out=places)
    if places[-1] >= len(target):
        raise DifferenceError(f"the difference goes beyond a piece of {len(target)} bytes")
    target[places] += steps


def _bytes(piece: Buffer) -> NDArray[np.uint8]:
    flat = np.frombuffer(memoryview(piece), np.uint8)
    if len(flat) > PIECE:
        raise ValueError(f"a piece has at most {PIECE} bytes, not {len(flat)}")
    return flat
