"""Rank 0's side of the disk: walks the source, and reads it into batches.

Digests are made from the very bytes that are sent, so a copy is one state of its file or is
abandoned. What cannot be read is named, and the walk goes on.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from closcast.copying.batch import (
    BATCH_BLOCKS,
    BATCH_ENTRIES,
    BLOCK,
    PARTIAL_PREFIX,
    PARTIAL_SUFFIX,
    Batch,
    Entry,
)
from closcast.errors import InputError

DEEPEST = 200
PERMISSIONS = 0o777
"""Copies belong to whoever pushes, so a set-user-ID bit would grant that user's rights."""


class Source:
    def __init__(self, path: str, *, follow_links: bool) -> None:
        self.path = Path(path)
        self._follow_links = follow_links
        try:
            mode = os.stat(path).st_mode
        except OSError as error:
            raise InputError(f"{path or 'SOURCE'}: {error.strerror}") from None
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            raise InputError(f"{path} is neither a file nor a folder")
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.total = sum(entry.size for _, entry in self._walk(self.path, ()))
        self.problems, self.notes = [], []  # The second walk will find them again.
        self.files = self.bytes = 0
        self._batch = Batch()

    def batches(self) -> Iterator[Batch]:
        for path, entry in self._walk(self.path, ()):
            for part, data in self._read(path, entry) if entry.kind == "file" else [(entry, b"")]:
                self._batch.add(part, data)
                if len(self._batch.entries) == BATCH_ENTRIES or self._batch.blocks == BATCH_BLOCKS:
                    yield self._batch
                    self._batch = Batch()
        if self._batch.entries:
            yield self._batch

    def _walk(self, path: Path, above: tuple[tuple[int, int], ...]) -> Iterator[tuple[Path, Entry]]:
        """`above` identifies the folders that it is in."""
        try:
            status = os.stat(path, follow_symlinks=self._follow_links or not above)
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
            names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
        except OSError as error:
            self.problems.append(f"{path}: {error.strerror}")
            return
        entry = Entry("file", path.name, status.st_mode & PERMISSIONS, status.st_mtime_ns)
        identity = status.st_dev, status.st_ino
        if stat.S_ISREG(status.st_mode):
            yield path, entry._replace(size=status.st_size)
        elif link:
            if os.path.isabs(link) or not _within(path, self.path):
                self.notes.append(
                    f"{path} is copied as a link to {link}, which is outside the copy; "
                    "--follow-links copies what it points to"
                )
            yield path, entry._replace(kind="link", link=link)
        elif names is None:
            self.notes.append(f"{path} is left out: it is no file, folder or link")
        elif identity in above:
            self.problems.append(f"{path}: a link to a folder that holds it")
        elif len(above) == DEEPEST:
            self.problems.append(f"{path}: more than {DEEPEST} folders deep")
        else:
            yield path, entry._replace(kind="enter")
            for name in names:
                if not (name.startswith(PARTIAL_PREFIX) and name.endswith(PARTIAL_SUFFIX)):
                    yield from self._walk(path / name, (*above, identity))
            yield path, entry._replace(kind="leave")

    def _read(self, path: Path, entry: Entry) -> Iterator[tuple[Entry, bytes]]:
        """Each stretch fills the current batch at most."""
        offset = 0
        try:
            with path.open("rb") as file:
                while True:
                    room = (BATCH_BLOCKS - self._batch.blocks) * BLOCK
                    data = file.read(length := min(room, entry.size - offset))
                    now = os.fstat(file.fileno())
                    same = now.st_size == entry.size and now.st_mtime_ns == entry.mtime
                    if not same or len(data) < length:
                        raise OSError(0, "it changed while it was read")
                    yield entry._replace(offset=offset, length=length), data
                    if (offset := offset + length) == entry.size:
                        break
        except OSError as error:
            self.problems.append(f"{path}: {error.strerror}")
            if offset:
                yield Entry("abandon", entry.name), b""
        else:
            self.files, self.bytes = self.files + 1, self.bytes + entry.size


def _within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
