"""Calls with rank 0 at the centre, so that no host depends on another."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from closcast.agent import Communicator
from closcast.agent.arrays import Array

HEAD, LENGTH = 256, 8
"""Bytes that a message's first call carries, and those of them that give its length."""
LONGEST_ANSWER = 8192


class Star:
    """Only rank 0 has a time-out: the others may wait on its disk, or on its giving up on a third,
    so they wait for as long as it answers."""

    def __init__(self, comm: Communicator, copies: Callable[[], int], *, multicast: bool) -> None:
        """`copies` says how many times rank 0 sends what it spreads."""
        self.rank, self.size = comm.rank, comm.size
        self.multicast, self.sent = multicast, 0
        self._comm = comm.with_timeout(math.inf) if comm.rank else comm
        self._copies = copies
        # Not `multicast`, whose stripes would pass through other ranks.
        self._algorithm = "multicast-tree" if multicast else "direct"

    def start(self, data: Array) -> Callable[[], object]:
        """Begin to spread rank 0's array. Returns what waits for the end."""
        call = self._comm.broadcast(data, algorithm=self._algorithm, wait=False)

        def finish() -> None:
            call.result()
            self.sent += 0 if self.rank else data.nbytes * self._copies()

        return finish

    def tell(self, message: bytes) -> bytes:
        """Rank 0's bytes, on every rank."""
        head = bytearray((len(message).to_bytes(LENGTH) + message[:HEAD])[:HEAD].ljust(HEAD))
        self.start(np.frombuffer(head, np.uint8))()
        length, first = int.from_bytes(head[:LENGTH]), HEAD - LENGTH
        if length <= first:
            return bytes(head[LENGTH : LENGTH + length])
        rest = bytearray(length - first if self.rank else message[first:])
        self.start(np.frombuffer(rest, np.uint8))()
        return bytes(head[LENGTH:] + rest)

    def tell_json(self, value: Any) -> Any:
        return json.loads(self.tell(json.dumps(value).encode()))

    def collect(self, part: Array) -> Array:
        """On rank 0, a row from each rank. That of a rank which was dropped may be zeros."""
        whole = np.zeros((0 if self.rank else self.size, len(part)), part.dtype)
        self._comm.gather(part, None if self.rank else whole, algorithm="direct")
        return whole

    def collect_json(self, value: Any) -> list[bytes]:
        text = np.array([json.dumps(value)], f"S{LONGEST_ANSWER}")
        return [row.tobytes().rstrip(b"\0") for row in self.collect(text.view(np.uint8))]
