"""What a schedule runs on: reliable, ordered streams of bytes, from one rank to one or to many.

The network and shared memory both provide them. No call here ever blocks.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

WHOLE_WRITE = 1 << 16
"""A write of up to twice this many bytes is taken whole or not at all."""


class Turn(NamedTuple):
    """How a message shares the links."""

    step: int = 0
    """Earlier steps have the sender's link first, and messages of one step share it."""
    crowd: float = 1
    """The senders that share each receiver's link in this step."""


class Writer(Protocol):
    def write(self, data: memoryview, turn: Turn, *, lent: bool = False) -> int:
        """Copy as much as there is room for, and say how much.

        Data that is `lent` stays as it is until it has been confirmed, and needs no copy.
        """

    def confirm(self) -> None:
        """Ask for word, as soon as may be, that everything written so far has been read."""

    @property
    def done(self) -> bool:
        """Everything written has left, and what was to be confirmed is."""

    def laggards(self) -> Iterable[int]:
        """The ranks that this stream is waiting for."""


class Reader(Protocol):
    @property
    def available(self) -> int:
        """Bytes that can be read now."""

    def read_into(self, target: memoryview) -> None:
        """Fill `target`, which is no longer than what is available."""

    def expect(self, target: memoryview | None) -> None:
        """Promise to read the next bytes into `target`, so that they may be received there."""

    def skip(self, expected: bytes) -> bool:
        """Read `expected` if that is what comes next, and otherwise nothing."""


class ByteQueue:
    """Bytes in order, kept in the pieces that they came in so that none is moved twice."""

    __slots__ = ("pieces", "size")

    def __init__(self) -> None:
        self.pieces: deque[memoryview] = deque()
        self.size = 0

    def put(self, piece: memoryview) -> None:
        self.pieces.append(piece)
        self.size += len(piece)

    def skip(self, expected: bytes) -> bool:
        """Take `expected` if that is what comes next. There must be that many bytes."""
        found = b""
        for piece in self.pieces:
            found += piece[: len(expected) - len(found)]
            if len(found) == len(expected):
                break
        if found == expected:
            self.take(len(expected))
        return found == expected

    def take(self, size: int) -> memoryview:
        first = self._take_up_to(size)
        if len(first) == size:
            return first
        joined = memoryview(bytearray(size))
        joined[: len(first)] = first
        self.take_into(joined[len(first) :])
        return joined

    def take_into(self, target: memoryview) -> None:
        at, size = 0, len(target)
        while at < size:
            piece = self._take_up_to(size - at)
            target[at : at + len(piece)] = piece
            at += len(piece)

    def _take_up_to(self, size: int) -> memoryview:
        piece = self.pieces.popleft()
        if len(piece) > size:
            self.pieces.appendleft(piece[size:])
            piece = piece[:size]
        self.size -= len(piece)
        return piece
