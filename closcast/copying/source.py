"""Rank 0's side of the disk: walks the source, and reads it into batches.

Digests are made from the very bytes that are sent, so a copy is one state of its file or is
abandoned. What cannot be read is named, and the walk goes on.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from closcast.copying.batch import BATCH_BLOCKS, BATCH_NAMES, BLOCK, Batch, FolderEntry
from closcast.copying.contents import extents
from closcast.copying.names import is_hidden
from closcast.errors import InputError

DEEPEST = 200
PERMISSIONS = 0o777
"""Copies belong to whoever pushes, so a set-user-ID bit would grant that user's rights."""
TAPER = 8
"""The last batch is so much smaller than the others, since nothing overlaps with storing it."""

Identity = tuple[int, int]


class _SourceEntry(NamedTuple):
    path: Path
    entry: FolderEntry
    shared: Identity | None = None
    """Of a file that has other names too."""


class Source:
    def __init__(self, path: str, *, follow_links: bool) -> None:
        self.path = Path(path)
        self._follow_links = follow_links
        try:
            status = os.stat(path)
        except OSError as error:
            raise InputError(f"{path or 'SOURCE'}: {error.strerror}") from None
        if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is neither a file nor a folder")
        self.top, self.inode = _entry(self.path, status), status.st_ino
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.outward: dict[str, str] = {}
        """What relative links reach outside the source, by its path from there, with one link."""
        sizes = {at.shared or at.path: at.entry.size for at in self._walk(self.path, ())}
        self.total = sum(sizes.values())
        self.problems, self.notes = [], []  # The second walk will find them again.
        self.files = self.bytes = 0
        self._batch, self._left = Batch(), self.total
        self._firsts: dict[Identity, str] = {}

    def batches(self) -> Iterator[Batch]:
        names = 0
        for found in self._walk(self.path, ()):
            within = str(found.path.relative_to(self.path))
            for entry, data in self._parts(found, within):
                self._batch.add(entry, data, within)
                self._left -= entry.length
                names += not entry.offset
                full = len(self._batch.entries) == BATCH_BLOCKS or not self._room()
                if full or names == BATCH_NAMES:
                    yield self._batch
                    self._batch, names = Batch(), 0
        if self._batch.entries:
            yield self._batch

    def _room(self) -> int:
        """Bytes that the batch can still take."""
        blocks, last = self._batch.blocks, BATCH_BLOCKS // TAPER
        left = blocks - (-self._left // BLOCK)
        limit = min(BATCH_BLOCKS, left - last) if left > 2 * last else BATCH_BLOCKS
        return max(0, limit - blocks) * BLOCK

    def _walk(self, path: Path, above: tuple[Identity, ...]) -> Iterator[_SourceEntry]:
        """`above` identifies the folders that it is in."""
        try:
            own = os.lstat(path)
            status = os.stat(path) if self._follow_links or not above else own
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
            names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
        except OSError as error:
            yield self._unlisted(path, error.strerror)
            return
        entry, identity = _entry(path, status), (status.st_dev, status.st_ino)
        if stat.S_ISREG(status.st_mode):
            shared = status.st_nlink > 1 and os.path.samestat(own, status)
            yield _SourceEntry(
                path, entry._replace(size=status.st_size), identity if shared else None
            )
        elif link:
            self._inspect_link(path, link)
            yield _SourceEntry(path, entry._replace(kind="link", link=link))
        elif names is None:
            self.notes.append(f"{path} is left out: it is no file, folder or link")
        elif identity in above:
            yield self._unlisted(path, "a link to a folder that holds it")
        elif len(above) == DEEPEST:
            yield self._unlisted(path, f"more than {DEEPEST} folders deep")
        else:
            yield _SourceEntry(path, entry)
            for name in names:
                if not is_hidden(name):
                    yield from self._walk(path / name, (*above, identity))
            yield _SourceEntry(path, entry._replace(kind="leave"))

    def _unlisted(self, path: Path, cause: str | None) -> _SourceEntry:
        self.problems.append(f"{path}: {cause}")
        return _SourceEntry(path, FolderEntry("unlisted", path.name))

    def _inspect_link(self, path: Path, link: str) -> None:
        target = os.path.normpath(path.parent.relative_to(self.path) / link)
        leaves = target.partition("/")[0] == ".."
        if leaves and path.exists():
            self.outward.setdefault(target, str(path))
        if leaves or os.path.isabs(link):
            self.notes.append(
                f"{path} is copied as a link to {link}, which is outside the copy; "
                "--follow-links copies what it points to"
            )

    def _parts(self, found: _SourceEntry, within: str) -> Iterator[tuple[FolderEntry, bytes]]:
        path, entry, shared = found
        if entry.kind != "data":
            yield entry, b""
            return
        if shared in self._firsts:
            yield entry._replace(kind="twin", link=self._firsts[shared]), b""
        else:
            try:
                yield from self._read(path, entry)
            except OSError as error:
                self.problems.append(f"{path}: {error.strerror}")
                yield FolderEntry("unread", entry.name), b""
                return
            if shared:
                self._firsts[shared] = within
        self.files, self.bytes = self.files + 1, self.bytes + entry.size

    def _read(self, path: Path, entry: FolderEntry) -> Iterator[tuple[FolderEntry, bytes]]:
        """Each stretch fills the current batch at most."""
        with path.open("rb", buffering=0) as opened:
            file, offset = opened.fileno(), 0

            def stretch(end: int, *, hole: bool = False) -> tuple[FolderEntry, bytes]:
                data = b"" if hole else os.pread(file, end - offset, offset)
                now = os.fstat(file)
                same = now.st_size == entry.size and now.st_mtime_ns == entry.mtime
                if not same or not (hole or len(data) == end - offset):
                    raise OSError(0, "it changed while it was read")
                part = entry._replace(offset=offset, length=end - offset)
                return part._replace(kind="hole") if hole else part, data

            entry = entry._replace(stored=_stored(file, entry.size))
            sparse = entry.stored < entry.size
            for start, length in extents(file, 0, entry.size) if sparse else [(0, entry.size)]:
                if offset < start:
                    yield stretch(start, hole=True)
                    offset = start
                while offset < start + length:
                    yield stretch(end := min(start + length, offset + (self._room() or BLOCK)))
                    offset = end
            if offset < entry.size or not entry.size:
                yield stretch(entry.size, hole=True)


def _entry(path: Path, status: os.stat_result) -> FolderEntry:
    entry = FolderEntry("data", path.name, status.st_mode & PERMISSIONS, status.st_mtime_ns)
    return entry._replace(kind="enter") if stat.S_ISDIR(status.st_mode) else entry


def _stored(file: int, size: int) -> int:
    try:
        sparse = os.lseek(file, 0, os.SEEK_HOLE) < size
    except OSError:  # It is empty, or its file system does not say.
        return size
    return min(size - 1, os.fstat(file).st_blocks * 512) if sparse else size
