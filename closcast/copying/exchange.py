"""The rounds of a push, which all the ranks that write make together.

In each round rank 0 offers a batch, and sends the blocks of the batch before it that any host
lacks. While those travel, every host stores the batch before that one and surveys the new one.
Memory therefore holds three batches, and disks and network work at the same time.

Every call goes straight between rank 0 and the others, so that no host depends on another.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from closcast.agent import Communicator
from closcast.agent.arrays import Array
from closcast.copying.batch import BATCH_BLOCKS, BLOCK, Batch, Mask
from closcast.copying.destination import Destination

Pieces = list[tuple[int, int, memoryview]]
_BITMAP = BATCH_BLOCKS // 8
LONGEST_ANSWER = 8192


class Star:
    """Calls with rank 0 at the centre. Only it has a time-out: the others may wait on its disk,
    or on its giving up on a third, so they wait for as long as it answers."""

    def __init__(self, comm: Communicator, *, multicast: bool) -> None:
        self.rank, self.size = comm.rank, comm.size
        self.sent = 0
        self._comm = comm.with_timeout(math.inf) if comm.rank else comm
        # Not `multicast`, whose stripes would pass through other ranks.
        self._algorithm = "multicast-tree" if multicast else "direct"

    def start(self, data: Array) -> Callable[[], object]:
        """Begin to spread rank 0's array. Returns what waits for the end."""
        self.sent += data.nbytes * (self.size > 1)
        return self._comm.broadcast(data, algorithm=self._algorithm, wait=False).result

    def tell(self, message: bytes) -> bytes:
        """Rank 0's bytes, on every rank."""
        self.start(length := np.array([len(message)]))()
        data = np.empty(length[0], np.uint8) if self.rank else np.frombuffer(message, np.uint8)
        self.start(data)()
        return data.tobytes()

    def collect(self, part: Array) -> Array:
        """On rank 0, a row from each rank. That of a rank which was dropped may be zeros."""
        whole = np.zeros((0 if self.rank else self.size, len(part)), part.dtype)
        self._comm.gather(part, None if self.rank else whole, algorithm="direct")
        return whole

    def collect_json(self, value: Any) -> list[bytes]:
        text = np.array([json.dumps(value)], f"S{LONGEST_ANSWER}")
        return [row.tobytes().rstrip(b"\0") for row in self.collect(text.view(np.uint8))]


def exchange(
    star: Star,
    batches: Iterator[Batch],
    destination: Destination | None,
    done: Callable[[int], None],
) -> None:
    """Only rank 0 has `batches`. It has no `destination` if its source is its copy."""
    upcoming, offered = next(batches, Batch()), Batch()
    wanted, moved = np.zeros(_BITMAP, np.uint8), 0
    arrived: tuple[Batch, Pieces] | None = None
    # One is filled while the other is stored. Fresh memory would cost a fault for each page.
    buffers = cycle(np.empty((2, BATCH_BLOCKS * BLOCK), np.uint8))
    while True:
        message = star.tell(wanted.tobytes() + upcoming.encode())
        batch = Batch.decode(message[_BITMAP:]) if star.rank else upcoming
        mask = np.unpackbits(np.frombuffer(message, np.uint8, _BITMAP)).view(bool)
        data, pieces = (_room if star.rank else _pack)(offered, mask, next(buffers))
        finish = star.start(data) if len(data) else lambda: None
        if destination and arrived:
            destination.store(*arrived)
        lacking = np.zeros(BATCH_BLOCKS, bool)
        if destination and batch.entries:
            lacking[: batch.blocks] = destination.survey(batch)
        upcoming = next(batches, Batch())
        finish()
        done(moved := moved + sum(entry.length for entry in offered.entries))
        arrived = (offered, pieces) if offered.entries else None
        if not batch.entries:
            break
        wanted, offered = np.bitwise_or.reduce(star.collect(np.packbits(lacking))[1:]), batch
    if destination and arrived:
        destination.store(*arrived)


def _pack(batch: Batch, mask: Mask, buffer: Array) -> tuple[Array, Pieces]:
    """What rank 0 sends, and the pieces for its own copy, which are all that there is."""
    data, pieces = _room(batch, mask, buffer)
    for index, start, piece in pieces:
        piece[:] = batch.data[index][start : start + len(piece)]
    return data, [(index, 0, whole) for index, whole in enumerate(batch.data) if whole]


def _room(batch: Batch, mask: Mask, buffer: Array) -> tuple[Array, Pieces]:
    """The part of a buffer that rank 0 will send, and the pieces that will then be in it."""
    data, pieces, at = buffer[: batch.size_of(mask)], [], 0
    for index, run in batch.pieces(mask):
        pieces.append((index, run.start, data[at : (at := at + run.stop - run.start)].data))
    return data, pieces
