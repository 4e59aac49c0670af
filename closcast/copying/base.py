"""An older version on rank 0, from which it sends differences to the hosts that have it too."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

import numpy as np

from closcast import difference
from closcast.copying.batch import BLOCK, Batch, FolderEntry, Mask, checksum, runs
from closcast.copying.contents import read_padded
from closcast.copying.destination import Piece


class Offer:
    """A batch, in which each stretch names the older bytes that rank 0 has for it."""

    def __init__(self, batch: Batch, base: str | None = None) -> None:
        self.batch = batch
        self._old: dict[int, memoryview] = {}
        for index, entry in enumerate(batch.entries):
            if base and entry.carried:
                with suppress(OSError):
                    self._read(index, entry, os.path.normpath(f"{base}/{batch.paths[index]}"))

    def choose(self, whole: Mask, based: Mask) -> tuple[Mask, list[Piece]]:
        """The blocks and the differences to send, for hosts that lack these blocks."""
        whole, differences = whole.copy(), []
        for index, (entry, blocks, _) in enumerate(self.batch.stretches()):
            for start in range(0, entry.carried, difference.PIECE):
                span = slice(start, min(entry.length, start + difference.PIECE))
                part = slice(start // BLOCK, -(-span.stop // BLOCK))
                wanted = based[blocks][part] & ~whole[blocks][part]
                if wanted.any():
                    plain = sum(run.stop - run.start for run in runs(wanted, span.stop - start))
                    patch = difference.encode(self._old[index][span], self.batch.data[index][span])
                    if patch is not None and len(patch) < plain:
                        differences.append(Piece(index, start, memoryview(patch), True))
                    else:
                        whole[blocks][part] |= wanted
        return whole, differences

    def _read(self, index: int, entry: FolderEntry, path: str) -> None:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            return
        # A header that has grown, as a checkpoint's does, moves all that follows it.
        with open(path, "rb") as file:
            shifts = dict.fromkeys((0, status.st_size - entry.size))
            olds = {
                at: read_padded(file.fileno(), entry.offset + at, entry.length) for at in shifts
            }
        new = np.frombuffer(self.batch.data[index], np.uint8)
        same = {at: int(np.count_nonzero(np.frombuffer(olds[at], np.uint8) == new)) for at in olds}
        shift = max(same, key=same.__getitem__)
        if 2 * same[shift] >= entry.length and (shift or same[shift] < entry.length):
            self._old[index] = memoryview(olds[shift])
            self.batch.entries[index] = entry._replace(base=checksum(olds[shift]), shift=shift)
