"""One file on its way to one host.

It is built in a hidden *partial* file, which waits there until the whole copy can change. Each
block comes from the first of these that has the right digest: the partial file that an interrupted
push left, the old file, and the network. A file that is already right is never written.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from contextlib import suppress
from hashlib import sha256

import numpy as np

from closcast import difference
from closcast.copying import names
from closcast.copying.batch import FolderEntry, Mask, checksum, digests_of, matches, runs
from closcast.copying.contents import Fingerprint, extents, read_padded
from closcast.copying.folder import Folder
from closcast.errors import ClosCastError

SYNC_BYTES = 256 << 20
"""Flushed as they are written, so that the last flush of a huge file is not taken for a hang."""
PAGE = 4096


class Incoming:
    def __init__(
        self, folder: Folder, partial: str, entry: FolderEntry, barred: str | None
    ) -> None:
        """The partial file has that name in `folder`. `barred` says why none may be written."""
        self.fingerprint = Fingerprint()
        self._folder, self._name, self._entry, self._barred = folder, partial, entry, barred
        self._old: int | None = None
        self._partial: int | None = None
        self._finished = False
        self._resumable = 0
        """The size of the partial file when it was found."""
        self._passed: list[FolderEntry] = []
        """The stretches that were found right before any was wrong."""
        self._unchanged = sha256()
        """Of their blocks' digests."""
        self._unsynced = 0

    def open(self, old: os.stat_result | None, *, rewrite: bool) -> None:
        """`old` is what has the file's name in the folder now."""
        entry, stamps = self._entry, None
        if old and stat.S_ISREG(old.st_mode):
            with suppress(PermissionError):
                self._old = self._folder.open(entry.name, os.O_RDONLY)
                stamps = old.st_size, old.st_mtime_ns, old.st_mode & 0o777
        if rewrite or stamps != (entry.size, entry.mtime, entry.mode):
            self._begin()

    def survey(self, stretch: FolderEntry, digests: bytes) -> Mask:
        """Keep the blocks of a stretch that this host has. Says which ones it lacks."""
        lacking = np.ones(stretch.blocks, bool)
        if stretch.kind == "hole":
            self._survey_hole(stretch)
            return lacking
        self.fingerprint.add(stretch.offset, stretch.length, digests)
        good, old = ~lacking, memoryview(b"")
        if self._old is not None:
            old = memoryview(os.pread(self._old, stretch.length, stretch.offset))
            good = matches(old, digests)
        if self._partial is None and good.all():
            self._unchanged.update(digests)
            self._passed.append(stretch)
            return ~good
        partial = self._begin()
        if stretch.offset < self._resumable:
            lacking = ~matches(os.pread(partial, stretch.length, stretch.offset), digests)
        for run in runs(lacking & good, stretch.length):
            self.write(old[run], stretch.offset + run.start)
        return lacking & ~good

    def has_base(self, stretch: FolderEntry) -> bool:
        """Whether the old file holds the bytes from which rank 0 can send a difference."""
        if self._old is None or not stretch.base:
            return False
        old = read_padded(self._old, stretch.offset + stretch.shift, stretch.length)
        return checksum(old) == stretch.base

    def patched(self, stretch: FolderEntry, start: int, patch: memoryview) -> memoryview:
        """The piece of a stretch that a difference makes of the old file."""
        assert self._old is not None
        length = min(difference.PIECE, stretch.length - start)
        piece = bytearray(read_padded(self._old, stretch.offset + stretch.shift + start, length))
        with suppress(difference.DifferenceError):  # Its digests will then be wrong.
            difference.apply(patch, piece)
        return memoryview(piece)

    def write(self, data: memoryview, offset: int) -> None:
        assert self._partial is not None
        sparse = self._entry.stored < self._entry.size
        for run in self._changes(data, offset) if sparse else [slice(0, len(data))]:
            self._write(data[run], offset + run.start)

    def finish(self) -> bool:
        """Make it ready for its renaming. False if the file that is there needs nothing."""
        if self._partial is None:
            return False
        os.ftruncate(self._partial, self._entry.size)
        os.fchmod(self._partial, self._entry.mode)
        os.utime(self._partial, ns=(self._entry.mtime, self._entry.mtime))
        os.fsync(self._partial)
        self._finished = True
        return True

    def close(self) -> None:
        if self._old is not None:
            os.close(self._old)
        if self._partial is not None:
            with suppress(OSError):
                if not self._finished and not os.fstat(self._partial).st_size:
                    self._folder.remove(self._name)  # It has nothing to resume.
            os.close(self._partial)

    def _survey_hole(self, hole: FolderEntry) -> None:
        if self._partial is None and self._old is not None:
            spans = extents(self._old, hole.offset, hole.offset + hole.length)
            found = (os.pread(self._old, length, offset) for offset, length in spans)
            if all(data.count(0) == len(data) for data in found):
                self._passed.append(hole)
                return
        self._begin()
        self._clear(hole)

    def _clear(self, hole: FolderEntry) -> None:
        """An interrupted push of another version may have left data there."""
        assert self._partial is not None
        stop = min(self._resumable, hole.offset + hole.length)
        for offset, length in extents(self._partial, hole.offset, stop):
            self.write(memoryview(bytes(length)), offset)

    def _changes(self, data: memoryview, offset: int) -> list[slice]:
        """The pages that differ from the partial file's. To write the others would fill holes."""
        assert self._partial is not None
        there = np.frombuffer(read_padded(self._partial, offset, len(data)), np.uint8)
        differs = np.frombuffer(data, np.uint8) != there
        return runs(np.logical_or.reduceat(differs, np.arange(0, len(data), PAGE)), len(data), PAGE)

    def _write(self, data: memoryview, offset: int) -> None:
        assert self._partial is not None
        self._unsynced += len(data)
        start = offset
        while data:
            written = os.pwrite(self._partial, data, offset)
            data, offset = data[written:], offset + written
        # The pages are dirty, so Linux keeps them, but starts to write them while more arrive.
        os.posix_fadvise(self._partial, start, offset - start, os.POSIX_FADV_DONTNEED)
        if self._unsynced >= SYNC_BYTES:
            os.fdatasync(self._partial)
            self._unsynced = 0

    def _begin(self) -> int:
        if self._partial is not None:
            return self._partial
        if self._barred:
            raise ClosCastError(self._barred)
        self._partial = self._open_partial()
        found = os.fstat(self._partial)
        self._resumable = found.st_size
        disk, needed = os.fstatvfs(self._partial), self._entry.stored - found.st_blocks * 512
        if disk.f_blocks and needed > (free := disk.f_bavail * disk.f_frsize):
            raise OSError(errno.ENOSPC, f"the disk is full: {needed:,} bytes needed, {free:,} free")
        self._copy_unchanged()
        return self._partial

    def _open_partial(self) -> int:
        folder, name = self._folder, self._name
        with suppress(OSError):
            former = names.former_partial(self._entry.name)
            with open(folder.open(former, os.O_RDONLY), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                folder.rename(former, name)
        found = folder.status(name)
        # Writing to one that has other names too would change those.
        if found and stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
            with suppress(PermissionError):
                with open(folder.open(name, os.O_RDONLY), "rb") as file:
                    os.fchmod(file.fileno(), 0o600)  # If it was finished, it may be read-only.
                return folder.open(name, os.O_RDWR)
        folder.remove(name)
        return folder.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL)

    def _copy_unchanged(self) -> None:
        """Catch up with the survey, which has passed over all that was right."""
        copied = sha256()
        for stretch in self._passed:
            if stretch.kind == "hole":
                self._clear(stretch)
            else:
                assert self._old is not None
                data = read_padded(self._old, stretch.offset, stretch.length)
                copied.update(digests_of(data))
                self.write(memoryview(data), stretch.offset)
        if copied.digest() != self._unchanged.digest():
            raise OSError(errno.EBUSY, "another program changed it during the push")
