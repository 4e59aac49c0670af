"""One file on its way to one host.

It is built in a hidden *partial* file beside its place, and renamed when it is whole. Each block
comes from the first of these that has the right digest: the partial file that an interrupted push
left, the old file, and the network. A file that is already right is never written.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from contextlib import AbstractContextManager, suppress
from hashlib import sha256

import numpy as np

from closcast.copying.batch import BATCH_BLOCKS, BLOCK, Entry, Mask, digests_of, matches, runs
from closcast.copying.folder import Folder

SYNC_BYTES = 256 << 20
"""Flushed as they are written, so that the last flush of a huge file is not taken for a hang."""


class Incoming:
    def __init__(self, folder: Folder, entry: Entry) -> None:
        self._folder, self._entry = folder, entry
        self._old: int | None = None
        self._partial: int | None = None
        self._partial_name = folder.partial_name(entry.name)
        self._ours = False
        """The partial file is locked, and still has that name."""
        self._resumable = 0
        """The size of the partial file when it was found."""
        self._unchanged = sha256()
        """Of the digests of the blocks that were found right before any was wrong."""
        self._unsynced = 0

    def naming(self) -> AbstractContextManager[None]:
        return self._folder.naming(self._entry.name)

    def open(self) -> None:
        folder, entry = self._folder, self._entry
        found, stamps = folder.replaceable(entry.name), None
        if found and stat.S_ISREG(found.st_mode):
            with suppress(PermissionError):
                self._old = folder.open(entry.name, os.O_RDONLY)
                stamps = found.st_size, found.st_mtime_ns, found.st_mode & 0o777
        interrupted = folder.status(self._partial_name)
        if interrupted or stamps != (entry.size, entry.mtime, entry.mode):
            self._begin()

    def survey(self, stretch: Entry, digests: bytes) -> Mask:
        """Keep the blocks of a stretch that this host has. Says which ones it lacks."""
        lacking = np.ones(stretch.blocks, bool)
        if self._partial is not None and stretch.offset < self._resumable:
            lacking = ~matches(os.pread(self._partial, stretch.length, stretch.offset), digests)
        if self._old is None or not lacking.any():
            return lacking
        old = memoryview(os.pread(self._old, stretch.length, stretch.offset))
        good = matches(old, digests)
        if self._partial is None and good.all():
            self._unchanged.update(digests)
        else:
            if self._partial is None:
                self._begin()
                self._copy_unchanged(self._old, stretch.offset)
            for run in runs(lacking & good, stretch.length):
                self.write(old[run], stretch.offset + run.start)
        return lacking & ~good

    def write(self, data: memoryview, offset: int) -> None:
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

    def finish(self) -> bool:
        """Put it in place. False if the file that was there needed nothing."""
        if self._partial is None:
            return False
        os.fsync(self._partial)
        os.fchmod(self._partial, self._entry.mode)
        self._folder.put_in_place(self._entry.name, self._entry.mtime)
        self._ours = False
        return True

    def close(self) -> None:
        if self._old is not None:
            os.close(self._old)
        if self._partial is not None:
            with suppress(OSError):
                if self._ours and not os.fstat(self._partial).st_size:  # It has nothing to resume.
                    os.unlink(self._partial_name, dir_fd=self._folder.descriptor)
            os.close(self._partial)

    def _begin(self) -> None:
        folder, name, size = self._folder, self._partial_name, self._entry.size
        self._partial = folder.open(name, os.O_RDWR | os.O_CREAT)
        found = None
        with suppress(BlockingIOError):
            fcntl.flock(self._partial, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = folder.status(name)  # The push that had the lock may have renamed it since.
        if not found or not os.path.samestat(found, os.fstat(self._partial)):
            raise OSError(errno.EBUSY, "another push is writing it")
        if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
            raise OSError(errno.EEXIST, f"{name} beside it was not left by a push: remove that")
        self._ours, self._resumable = True, found.st_size
        if found.st_size > size:
            os.ftruncate(self._partial, size)
        disk, needed = os.fstatvfs(self._partial), size - found.st_blocks * 512
        if disk.f_blocks and needed > (free := disk.f_bavail * disk.f_frsize):
            raise OSError(errno.ENOSPC, f"the disk is full: {needed:,} bytes needed, {free:,} free")

    def _copy_unchanged(self, old: int, size: int) -> None:
        copied = sha256()
        for offset in range(0, size, BATCH_BLOCKS * BLOCK):
            data = os.pread(old, min(BATCH_BLOCKS * BLOCK, size - offset), offset)
            copied.update(digests_of(data))
            self.write(memoryview(data), offset)
        if copied.digest() != self._unchanged.digest():
            raise OSError(errno.EBUSY, "another program changed it during the push")
