"""One host's side of the disk: says which blocks of a batch it lacks, and later stores them.

Nothing that a user sees changes before `commit`. Until then each new file waits under a hidden
name, in its own folder or, if that is yet to be made, in the nearest one above.

The first error ends this host's copy. It then lacks nothing, so that the others go on.
"""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from closcast.copying import names
from closcast.copying.batch import (
    BLOCK,
    DIGEST,
    Batch,
    FolderEntry,
    Mask,
    Stretch,
    digests_of,
    runs,
)
from closcast.copying.claim import DestinationLock
from closcast.copying.contents import Fingerprint, extents
from closcast.copying.curtain import Curtain
from closcast.copying.folder import Folder
from closcast.copying.incoming import Incoming
from closcast.copying.record import FOLDER, file_state, link_state
from closcast.copying.steps import FolderStep, take
from closcast.copying.version import NextVersion, obstacle
from closcast.errors import ClosCastError

DAMAGED = "its data was damaged on the way here; push again"


class Piece(NamedTuple):
    """Blocks of one entry of a batch, or the difference that gives them."""

    entry: int
    start: int
    data: memoryview
    is_difference: bool = False


class _Level(NamedTuple):
    """A folder of the source."""

    path: str
    holder: Folder
    """Where its files wait."""
    holder_path: str


@dataclass(slots=True)
class _Work:
    """What is left to do for an entry once its blocks have come."""

    path: str = ""
    file: Incoming | None = None
    has_base: bool = False
    then: Callable[[], None] | None = None


class Destination:
    def __init__(self, claim: DestinationLock, spared: str | None) -> None:
        """Nothing is removed under the path `spared` in DEST, which may be all of it."""
        self.problem: str | None = None
        self.written = self.removed = self.lacked = 0
        self.at_once = True
        self._claim = claim
        self._version: NextVersion | None = None
        """Only a folder has one."""
        self._levels: list[_Level] = []
        self._file: _Work | None = None
        self._surveyed: deque[tuple[list[_Work], Mask]] = deque()
        """For each batch that is yet to be stored: its work, and what is lacking."""
        self._ready: dict[str, tuple[str, str]] = {}
        """For each new file, the path of its partial file and its fingerprint."""
        self._shared: set[tuple[int, int]] = set()
        """The old files with several names, of which one has been met."""
        self._open: dict[Folder | Incoming, None] = {}
        """In order, so that a file can be closed before its folder."""
        with self._failing():
            self._begin(spared)

    def survey(self, batch: Batch) -> tuple[Mask, Mask]:
        """The blocks that it lacks: those that it needs whole, and those with a base."""
        lacking, based = np.zeros((2, batch.blocks), bool)
        if self.problem is None:
            with self._failing():
                works = [self._survey(stretch, lacking, based) for stretch in batch.stretches()]
                self._surveyed.append((works, lacking))
        wanted = lacking & (self.problem is None)
        return wanted & ~based, wanted & based

    def store(self, batch: Batch, pieces: Iterable[Piece], *, checked: bool) -> None:
        """Batches come in the order of their surveys. `checked` data is known to be right."""
        if not self._surveyed:
            return
        (works, lacking), stretches = self._surveyed.popleft(), list(batch.stretches())
        with self._failing():
            for piece in pieces:
                self._store(piece, works[piece.entry], stretches[piece.entry], lacking, checked)
            for work, stretch in zip(works, stretches, strict=True):
                with self._top.naming(work.path):
                    if lacking[stretch.blocks].any():
                        raise OSError(0, DAMAGED)
                    if work.then:
                        work.then()

    def fail(self, cause: str) -> None:
        self.problem = self.problem or f"{self._claim.target.removesuffix('/')}: {cause}"

    def commit(self) -> None:
        """The whole source has come."""
        if self.problem:
            return
        with self._failing(), self._top.naming():
            if self._version:
                self._version.commit()
                self.removed, self.at_once = self._version.removed, self._version.at_once
            elif self._ready:
                self._claim.check()
                name = self._claim.name
                take([FolderStep("rename", name, self._ready[name][0])], self._top)
                os.fsync(self._top.descriptor)
            self.written = len(self._ready)

    def close(self) -> None:
        """Partial files stay, for the next push to resume."""
        if self._version:
            self._version.relock()
        while self._open:
            self._open.popitem()[0].close()

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except ClosCastError as error:
            self.problem = self.problem or str(error)
            self._surveyed.clear()

    def _begin(self, spared: str | None) -> None:
        claim = self._claim
        if claim.is_blocked:
            claim.check()
        if not claim.name and not claim.problem:
            Curtain(claim.folder).recover()
        try:
            self._top = Folder.named(claim.folder)
        except OSError as error:
            raise ClosCastError(f"{claim.folder}: {error.strerror}") from None
        self._open[self._top] = None
        if claim.name:
            self._levels.append(_Level("", self._top, ""))
        else:
            self._version = NextVersion(self._top, claim, spared)

    def _survey(self, stretch: Stretch, lacking: Mask, based: Mask) -> _Work:
        entry = stretch.entry._replace(name=self._claim.name or stretch.entry.name)
        if not self._levels:
            if entry.kind != "enter":
                raise ClosCastError(f"{self._top.path} is left as it was: the source is unreadable")
            self._levels.append(_Level("", self._top, ""))
            return _Work()
        if entry.kind == "leave":
            return self._leave(entry)
        path = os.path.join(self._levels[-1].path, entry.name)
        with self._top.naming(path):
            if entry.kind == "enter":
                self._enter(path, entry)
            elif entry.kind in ("link", "twin"):
                stage = self._link if entry.kind == "link" else self._twin
                found = self._find(path, entry)
                return _Work(path, then=partial(stage, self._levels[-1], path, entry, found))
            elif entry.kind in ("unread", "unlisted"):
                return self._miss(path, entry)
            else:
                work = self._next_stretch(path, entry)
                assert work.file is not None
                lacking[stretch.blocks] = work.file.survey(entry, stretch.digests)
                work.has_base = bool(lacking[stretch.blocks].any()) and work.file.has_base(entry)
                based[stretch.blocks] = work.has_base
                return work
        return _Work()

    def _find(self, path: str, entry: FolderEntry) -> os.stat_result | None:
        """What has this name now, if the entry can build on it or take its place."""
        level, is_folder = self._levels[-1], entry.kind == "enter"
        found = level.holder.status(entry.name)
        found = found if level.path == level.holder_path else None
        if self._version:
            return found if self._version.expect(path, found, folder=is_folder) else None
        if cause := found and obstacle(found, folder=False):
            raise OSError(0, cause)
        return found

    def _enter(self, path: str, entry: FolderEntry) -> None:
        assert self._version is not None
        above = self._levels[-1]
        if self._find(path, entry):
            self._open[folder := above.holder.enter(entry.name)] = None
            self._version.unlock(path, folder)
            self._levels.append(_Level(path, folder, path))
        else:
            self._version.add(FolderStep("make", path, mode=entry.mode), FOLDER)
            self._levels.append(above._replace(path=path))

    def _leave(self, entry: FolderEntry) -> _Work:
        assert self._version is not None
        path, holder, holder_path = self._levels.pop()
        if path:
            self._version.leave(path, entry)
        return _Work(path, then=partial(self._close, holder) if path == holder_path != "" else None)

    def _miss(self, path: str, entry: FolderEntry) -> _Work:
        if self._version:
            self._version.miss(path if entry.kind == "unread" else None)
        work, self._file = self._file, None
        return _Work(path, then=partial(self._close, work.file) if work and work.file else None)

    def _next_stretch(self, path: str, entry: FolderEntry) -> _Work:
        level = self._levels[-1]
        if not entry.offset:
            found = self._find(path, entry)
            file = self._incoming(level, path, entry)
            # Names that are one file here, but not in the source, must come apart.
            identity = (found.st_dev, found.st_ino) if found and found.st_nlink > 1 else None
            file.open(found, rewrite=identity in self._shared)
            self._shared.update([identity] if identity else [])
            self._file = _Work(path, file)
        assert self._file is not None and self._file.file is not None
        work = _Work(path, self._file.file)
        if entry.last:
            work.then, self._file = partial(self._finish, level, path, self._file.file), None
        return work

    def _partial(self, level: _Level, path: str) -> str:
        """Its name, in the level's holder."""
        if not self._version:
            return names.hidden(path, "part")
        return names.partial(path, level.holder_path.count("/") + bool(level.holder_path))

    def _incoming(self, level: _Level, path: str, entry: FolderEntry) -> Incoming:
        file = Incoming(level.holder, self._partial(level, path), entry, self._claim.problem)
        self._open[file] = None
        return file

    def _store(
        self, piece: Piece, work: _Work, stretch: Stretch, lacking: Mask, checked: bool
    ) -> None:
        assert work.file is not None
        entry, blocks, digests = stretch
        ours, data = lacking[blocks][piece.start // BLOCK :], piece.data
        with self._top.naming(work.path):
            if piece.is_difference:
                if not work.has_base:
                    return
                data = work.file.patched(entry, piece.start, data)
            ours = ours[: -(-len(data) // BLOCK)]
            for run in runs(ours, len(data)):
                start = piece.start + run.start
                if not checked and not digests.startswith(
                    digests_of(data[run]), start // BLOCK * DIGEST
                ):
                    raise OSError(0, DAMAGED)
                work.file.write(data[run], entry.offset + start)
                self.lacked += run.stop - run.start
            ours[:] = False

    def _finish(self, level: _Level, path: str, file: Incoming) -> None:
        if file.finish():
            self._add_file(level, path, str(file.fingerprint))
        elif not self._version and not self._claim.problem:
            level.holder.remove(self._partial(level, path))
        self._close(file)

    def _add_file(self, level: _Level, path: str, fingerprint: str) -> None:
        name = self._partial(level, path)
        waiting = os.path.join(level.holder_path, name)
        self._ready[path] = waiting, fingerprint
        if self._version:
            status = os.stat(name, dir_fd=level.holder.descriptor)
            self._version.add(FolderStep("rename", path, waiting), file_state(status, fingerprint))

    def _link(
        self, level: _Level, path: str, entry: FolderEntry, found: os.stat_result | None
    ) -> None:
        assert self._version is not None
        name, here = self._partial(level, path), level.holder.descriptor
        is_link = found and stat.S_ISLNK(found.st_mode)
        if not is_link or os.readlink(entry.name, dir_fd=here) != entry.link:
            level.holder.remove(name)
            os.symlink(entry.link, name, dir_fd=here)
            os.utime(name, ns=(entry.mtime, entry.mtime), dir_fd=here, follow_symlinks=False)
            waiting = os.path.join(level.holder_path, name)
            self._version.add(FolderStep("rename", path, waiting), link_state(entry.link))

    def _twin(
        self, level: _Level, path: str, entry: FolderEntry, found: os.stat_result | None
    ) -> None:
        first, fingerprint = self._ready.get(entry.link, (entry.link, ""))
        status = self._top.find(first)
        if found and status and os.path.samestat(found, status):
            return
        with self._top.holder(first) as (folder, name):
            level.holder.remove(waiting := self._partial(level, path))
            try:
                folder.link(name, level.holder, waiting)
            except OSError:  # This file system has no hard links, or the two are on different ones.
                with open(folder.open(name, os.O_RDONLY), "rb") as original:
                    self._copy(original.fileno(), self._incoming(level, path, entry), entry.size)
            if not fingerprint:
                with open(folder.open(name, os.O_RDONLY), "rb") as original:
                    fingerprint = str(Fingerprint.of(original.fileno()))
        self._add_file(level, path, fingerprint)

    def _copy(self, original: int, file: Incoming, size: int) -> None:
        file.open(None, rewrite=True)
        for offset, length in extents(original, 0, size):
            file.write(memoryview(os.pread(original, length, offset)), offset)
        file.finish()
        self._close(file)

    def _close(self, held: Folder | Incoming) -> None:
        del self._open[held]
        held.close()
