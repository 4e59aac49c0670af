"""A version as it travels: piece by piece, each plain or as a difference from the version before.

A stream carries any of a parcel's pieces, in any order, and then `END`. So a subscriber can join
one that is under way, and keeps what it has got when one breaks off.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from closcast import difference
from closcast.agent.arrays import Array
from closcast.agent.streams import Reader
from closcast.errors import ClosCastError

PIECE = 256 << 10
FRAME = struct.Struct("!IBI")
"""Goes before each piece: its index, its kind, and its length."""
_PLAIN, _DIFFERENCE, _END = range(3)
END = FRAME.pack(0, _END, 0)


class DamagedError(ClosCastError):
    """What has arrived is not what the publisher announced."""


@dataclass(frozen=True, eq=False)
class Version:
    """An image that nobody writes to any more."""

    image: Array
    digests: list[bytes]
    """Of each piece."""

    @cached_property
    def digest(self) -> str:
        return sha256(b"".join(self.digests)).hexdigest()


class Label(NamedTuple):
    """What a parcel makes, and of what."""

    digest: str
    size: int
    base: str = ""
    """The digest of the version that a step starts from. A whole has none."""

    @property
    def pieces(self) -> range:
        return range(-(-self.size // PIECE))


@dataclass(frozen=True, eq=False)
class Parcel:
    number: int
    label: Label
    pieces: list[bytes | memoryview]

    @classmethod
    def whole(cls, number: int, version: Version) -> Parcel:
        label = Label(version.digest, len(version.image))
        return cls(number, label, [_piece(version.image, index) for index in label.pieces])

    @cached_property
    def cost(self) -> int:
        return sum(map(len, self.pieces)) + FRAME.size * len(self.pieces)

    def frame(self, index: int) -> tuple[bytes, bytes | memoryview]:
        piece = self.pieces[index]
        is_plain = len(piece) == min(PIECE, self.label.size - index * PIECE)
        return FRAME.pack(index, _PLAIN if is_plain else _DIFFERENCE, len(piece)), piece


def succeed(old: Version | None, image: Array) -> tuple[Version, list[bytes | memoryview] | None]:
    """The version of this image, and the pieces of a step to it, unless the whole is as good."""
    indices = Label("", len(image)).pieces
    if old is None or len(old.image) != len(image):
        return Version(image, [sha256(_piece(image, index)).digest() for index in indices]), None
    digests: list[bytes] = []
    pieces: list[bytes | memoryview] = []
    for index in indices:
        piece = _piece(image, index)
        change = difference.encode(_piece(old.image, index), piece)
        digests.append(old.digests[index] if change == b"" else sha256(piece).digest())
        pieces.append(piece if change is None else change)
    is_worthwhile = sum(map(len, pieces)) < 0.9 * len(image)
    # Copies, since a view would keep the whole image for as long as the step.
    return Version(image, digests), [bytes(each) for each in pieces] if is_worthwhile else None


class Assembly:
    """A version that is being put together. Its `base` is left as it is."""

    def __init__(self, label: Label, base: Version | None) -> None:
        self.label = label
        self._base = base if label.base else None
        self._image = np.empty(label.size, np.uint8)
        self._digests = [b""] * len(label.pieces)
        self.missing = set(label.pieces)
        self._head = memoryview(bytearray(FRAME.size))
        self._spare = memoryview(bytearray(PIECE))
        self.begin()

    def begin(self) -> None:
        """A new stream starts."""
        self.has_ended = False
        self._frame: tuple[int, int, int] | None = None
        self._room = self._head

    def read(self, stream: Reader) -> None:
        """Take what has arrived, up to the end of one piece."""
        while size := min(stream.available, len(self._room)):
            stream.read_into(self._room[:size])
            self._room = self._room[size:]
            if not self._room and self._frame is None:
                self._open(*FRAME.unpack(self._head))
        if self._frame and not self._room:
            self._finish(*self._frame)
            self.begin()

    def version(self) -> Version:
        """Once nothing is missing."""
        version = Version(self._image, self._digests)
        if version.digest != self.label.digest:
            raise DamagedError("it does not match its digest")
        return version

    def _open(self, index: int, kind: int, length: int) -> None:
        if kind == _END:
            self.has_ended = True
            return
        place = _piece(self._image, index)
        is_plain = kind == _PLAIN and length == len(place)
        is_difference = kind == _DIFFERENCE and self._base and length < len(place)
        if not place or not (is_plain or is_difference):
            raise DamagedError(f"piece {index} has a wrong kind or length")
        self._frame = index, kind, length
        self._room = place if is_plain and index in self.missing else self._spare[:length]

    def _finish(self, index: int, kind: int, length: int) -> None:
        if index not in self.missing:
            return
        place = _piece(self._image, index)
        if self._base and kind == _DIFFERENCE:
            place[:] = _piece(self._base.image, index)
            try:
                difference.apply(self._spare[:length], place)
            except difference.DifferenceError as error:
                raise DamagedError(str(error)) from None
        kept = self._base.digests[index] if self._base and not length else None
        self._digests[index] = kept or sha256(place).digest()
        self.missing.remove(index)


def runs(indices: Iterable[int]) -> list[tuple[int, int]]:
    """The start and the end of each run of consecutive numbers."""
    found: list[tuple[int, int]] = []
    for index in sorted(indices):
        found.append((found.pop()[0] if found and found[-1][1] == index else index, index + 1))
    return found


def _piece(image: Array, index: int) -> memoryview:
    return image.data[index * PIECE : (index + 1) * PIECE]
