"""What a file holds, found without reading its holes."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from hashlib import sha256

import numpy as np

from closcast.copying.batch import BATCH_BLOCKS, BLOCK, DIGEST, digests_of, matches

_ZEROS = digests_of(bytes(BLOCK))


def extents(file: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Where a file may hold other than zeros: offsets and lengths, in whole blocks up to `stop`."""
    while start < stop:
        try:
            data = os.lseek(file, start, os.SEEK_DATA)
            hole = os.lseek(file, data, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            data, hole = start, stop  # This file system does not say.
        data, start = max(start, data - data % BLOCK), min(stop, hole + -hole % BLOCK)
        for at in range(data, start, BATCH_BLOCKS * BLOCK):
            yield at, min(BATCH_BLOCKS * BLOCK, start - at)


def read_padded(file: int, offset: int, length: int) -> bytes:
    """As if the file had zeros before its start and after its end."""
    before = min(length, max(0, -offset))
    return (bytes(before) + os.pread(file, length - before, max(0, offset))).ljust(length, b"\0")


class Fingerprint:
    """A file's digest, made from those of its blocks. Holes and zeros count alike."""

    def __init__(self) -> None:
        self._hash = sha256()

    def add(self, offset: int, length: int, digests: bytes) -> None:
        rows = np.empty(len(digests) // DIGEST, [("block", "<i8"), ("digest", f"V{DIGEST}")])
        rows["block"] = offset // BLOCK + np.arange(len(rows))
        rows["digest"] = np.frombuffer(digests, f"V{DIGEST}")
        zero = rows["digest"] == np.void(_ZEROS)
        if length % BLOCK:
            zero[-1:] = matches(bytes(length % BLOCK), digests[-DIGEST:])
        self._hash.update(rows[~zero].tobytes())

    def __str__(self) -> str:
        return self._hash.hexdigest()[: 2 * DIGEST]

    @classmethod
    def of(cls, file: int) -> Fingerprint:
        found = cls()
        for offset, length in extents(file, 0, os.fstat(file).st_size):
            data = os.pread(file, length, offset)
            found.add(offset, len(data), digests_of(data))
        return found
