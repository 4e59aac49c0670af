"""One host's side of the disk: says which blocks of a batch it lacks, and later stores them.

The first error ends this host's copy. It then lacks nothing, so that the others go on.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from closcast.copying.batch import BLOCK, DIGEST, Batch, Entry, Mask, Stretch, digests_of, runs
from closcast.copying.folder import OWNER, Folder
from closcast.copying.incoming import Incoming
from closcast.errors import ClosCastError


class Destination:
    def __init__(self, path: str, host: str) -> None:
        self.problem: str | None = None
        self.written = 0
        """Files that were put in place."""
        self.lacked = 0
        self._path, self._host = path, host
        self._top: Folder | None = None
        self._made_top = False
        self._folders: list[Folder] = []
        self._file: Incoming | None = None
        self._surveyed: deque[tuple[list[Folder | Incoming], Mask]] = deque()
        """For each batch that is yet to be stored: where each entry goes, and what is lacking."""
        self._open: dict[Folder | Incoming, None] = {}
        """In order, so that a file can be closed before its folder."""

    def survey(self, batch: Batch) -> Mask:
        lacking = np.zeros(batch.blocks, bool)
        if self.problem is None:
            with self._failing():
                places = [self._survey(stretch, lacking) for stretch in batch.stretches()]
                self._surveyed.append((places, lacking))
        return lacking & (self.problem is None)

    def store(self, batch: Batch, pieces: Iterable[tuple[int, int, memoryview]]) -> None:
        """Batches come in the order of their surveys. A piece is an entry, an offset and data."""
        if self._surveyed:
            with self._failing():
                self._store(batch, pieces, *self._surveyed.popleft())

    def close(self) -> None:
        """Partial files stay, for the next push to resume."""
        with self._failing():
            for folder in self._folders:
                folder.sync()
        while self._open:
            self._open.popitem()[0].close()
        self._folders.clear()

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except ClosCastError as error:
            self.problem = self.problem or str(error)
            self._surveyed.clear()

    def _survey(self, stretch: Stretch, lacking: Mask) -> Folder | Incoming:
        entry = stretch.entry
        if not self._folders:
            entry = self._open_top(entry)
        elif entry.kind == "enter":
            self._hold(self._folders[-1].enter(entry))
        if entry.kind in ("enter", "link"):
            return self._folders[-1]
        if entry.kind == "leave":
            return self._folders.pop()
        if entry.kind == "file" and not entry.offset:
            self._file = file = Incoming(self._folders[-1], entry)
            self._open[file] = None
            with file.naming():
                file.open()
        assert self._file is not None
        with self._file.naming():
            lacking[stretch.blocks] = self._file.survey(entry, stretch.digests)
        return self._file

    def _open_top(self, entry: Entry) -> Entry:
        """The user named DEST, so links in that path are followed."""
        folder = self._path
        if entry.kind == "enter":
            self._made_top = not os.path.isdir(folder)
        elif not (folder.endswith("/") or os.path.isdir(folder)):
            folder, name = os.path.split(folder)
            entry = entry._replace(name=name)
        mode = entry.mode | OWNER if self._made_top else 0o777
        try:
            os.makedirs(folder or ".", mode, exist_ok=True)
            self._top = Folder(os.open(folder or ".", os.O_DIRECTORY), folder, self._host)
        except FileExistsError:
            raise ClosCastError(f"{folder}: a file stands where a folder must") from None
        except OSError as error:
            raise ClosCastError(f"{error.filename}: {error.strerror}") from None
        self._hold(self._top)
        return entry

    def _hold(self, folder: Folder) -> None:
        self._open[folder] = None
        self._folders.append(folder)

    def _store(
        self,
        batch: Batch,
        pieces: Iterable[tuple[int, int, memoryview]],
        places: list[Folder | Incoming],
        lacking: Mask,
    ) -> None:
        stretches = list(batch.stretches())
        for index, offset, data in pieces:
            file, (entry, blocks, digests) = places[index], stretches[index]
            assert isinstance(file, Incoming)
            ours = lacking[blocks][offset // BLOCK :][: -(-len(data) // BLOCK)]
            for run in runs(ours, len(data)):
                start = offset + run.start
                with file.naming():
                    if not digests.startswith(digests_of(data[run]), start // BLOCK * DIGEST):
                        raise OSError(0, "its data was damaged on the way here; push again")
                    file.write(data[run], entry.offset + start)
                self.lacked += run.stop - run.start
        for place, entry in zip(places, batch.entries, strict=True):
            self._complete(place, entry)

    def _complete(self, place: Folder | Incoming, entry: Entry) -> None:
        if isinstance(place, Incoming):
            if entry.kind == "file" and entry.last:
                with place.naming():
                    self.written += place.finish()
            elif entry.kind != "abandon":
                return
        elif entry.kind == "leave":
            # DEST itself may be such as /scratch, whose mode is not the source's to change.
            if place is not self._top or self._made_top:
                place.stamp(entry)
            place.sync()
        else:
            if entry.kind == "link":
                place.link(entry)
            return
        del self._open[place]
        place.close()
