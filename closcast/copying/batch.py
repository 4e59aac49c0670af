"""The unit of a push: a stretch of the source's entries, and a digest of each block in them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK = 8 << 10
DIGEST = 16
"""Bytes that are kept of each block's SHA-256 digest: 0.2% of the block."""
BATCH_BLOCKS = 1024
BATCH_NAMES = 32
"""A host holds two files open for each name in three batches, well within the usual 1,024."""

Mask = NDArray[np.bool_]
"""A flag for each block."""


class FolderEntry(NamedTuple):
    """A name is never a path: it is in the folder that was last entered and not yet left."""

    kind: Literal["enter", "leave", "link", "twin", "data", "hole", "unread", "unlisted"]
    """A file is a series of "data" and "hole", which "unread" may cut short. A "twin" is a hard
    link to an earlier file. "unlisted" says that the source has more than rank 0 can see."""
    name: str
    mode: int = 0
    mtime: int = 0
    size: int = 0
    stored: int = 0
    """Bytes that the file takes on a disk. They are fewer than `size` only if it has holes."""
    offset: int = 0
    length: int = 0
    link: str = ""
    """What a link points to, or the path in the source of a twin's first name."""
    base: str = ""
    """The digest of the older bytes from which rank 0 can send a difference."""
    shift: int = 0
    """How much later those lie in the older file."""

    @property
    def carried(self) -> int:
        return self.length if self.kind == "data" else 0

    @property
    def blocks(self) -> int:
        return -(-self.carried // BLOCK)

    @property
    def last(self) -> bool:
        return self.offset + self.length == self.size


class Stretch(NamedTuple):
    """What a batch has of one entry."""

    entry: FolderEntry
    blocks: slice
    digests: bytes


@dataclass(slots=True)
class Batch:
    entries: list[FolderEntry] = field(default_factory=list)
    digests: bytes = b""
    data: list[memoryview] = field(default_factory=list)
    """Each entry's bytes, where they are at hand."""
    paths: list[str] = field(default_factory=list)
    """Of each entry within the source, on rank 0 only."""

    @property
    def blocks(self) -> int:
        return len(self.digests) // DIGEST

    def add(self, entry: FolderEntry, data: bytes | memoryview, path: str = "") -> None:
        self.entries.append(entry)
        self.paths.append(path)
        self.data.append(memoryview(data))
        self.digests += digests_of(data)

    def stretches(self) -> Iterator[Stretch]:
        first = 0
        for entry in self.entries:
            end = first + entry.blocks
            yield Stretch(entry, slice(first, end), self.digests[first * DIGEST : end * DIGEST])
            first = end

    def pieces(self, mask: Mask) -> Iterator[tuple[int, slice]]:
        """Each run of flagged blocks: the index of its entry, and its bytes within that."""
        for index, (entry, blocks, _) in enumerate(self.stretches()):
            for run in runs(mask[blocks], entry.carried):
                yield index, run

    def encode(self) -> bytes:
        return json.dumps(self.entries).encode() + b"\n" + self.digests

    @classmethod
    def decode(cls, message: bytes) -> Batch:
        entries, _, digests = message.partition(b"\n")
        return cls([FolderEntry(*fields) for fields in json.loads(entries)], digests)


def digests_of(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    starts = range(0, len(view), BLOCK)
    return b"".join([sha256(view[at : at + BLOCK]).digest()[:DIGEST] for at in starts])


def checksum(data: bytes | memoryview) -> str:
    return sha256(data).hexdigest()[: 2 * DIGEST]


def matches(data: bytes | memoryview, digests: bytes) -> Mask:
    """Which blocks of `data` have these digests. It may be too short."""
    found = digests_of(data).ljust(len(digests), b"\0")
    ours, theirs = (np.frombuffer(each, f"V{DIGEST}") for each in (found, digests))
    same: Mask = ours == theirs
    return same


def runs(mask: Mask, length: int, block: int = BLOCK) -> list[slice]:
    """The bytes of each run of flagged blocks, in a stretch of `length` bytes."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) * block
    return [slice(start, min(stop, length)) for start, stop in edges.reshape(-1, 2).tolist()]
