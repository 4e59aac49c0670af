"""A folder under DEST, held open. All that is written is named relative to one of these.

No name has a slash and no link is followed, so nothing that is in DEST, or is put there during
the push, can lead a write elsewhere.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from closcast.copying.batch import PARTIAL_PREFIX, PARTIAL_SUFFIX, Entry
from closcast.errors import ClosCastError

OWNER = 0o700


class Folder:
    def __init__(self, descriptor: int, path: str, host: str) -> None:
        """`host` keeps apart the partial files of hosts that share a file system."""
        self.descriptor, self.path, self._host = descriptor, path, host
        self.changed = False

    @contextmanager
    def naming(self, name: str = "") -> Iterator[None]:
        """Says where an error of the system's happened."""
        try:
            yield
        except OSError as error:
            place = os.path.join(self.path, name) if name else self.path
            raise ClosCastError(f"{place}: {error.strerror}") from None

    def status(self, name: str) -> os.stat_result | None:
        if "/" in name or "\0" in name or name in ("", ".", ".."):
            raise ClosCastError(f"rank 0 sent {name!r}, which is no file's name")
        try:
            return os.stat(name, dir_fd=self.descriptor, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def replaceable(self, name: str) -> os.stat_result | None:
        """The file or link that has this name now, if any."""
        found = self.status(name)
        if found and not stat.S_ISREG(found.st_mode) and not stat.S_ISLNK(found.st_mode):
            what = "folder" if stat.S_ISDIR(found.st_mode) else "device, pipe or socket"
            raise OSError(errno.EEXIST, f"a {what} is in the way, and push deletes nothing")
        return found

    def open(self, name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.descriptor)

    def partial_name(self, name: str) -> str:
        digest = sha256(os.fsencode(f"{self._host}/{name}")).hexdigest()[:16]
        return f"{PARTIAL_PREFIX}{digest}{PARTIAL_SUFFIX}"

    def put_in_place(self, name: str, mtime: int) -> None:
        partial, here = self.partial_name(name), self.descriptor
        os.utime(partial, ns=(mtime, mtime), dir_fd=here, follow_symlinks=False)
        os.replace(partial, name, src_dir_fd=here, dst_dir_fd=here)
        self.changed = True

    def enter(self, entry: Entry) -> Folder:
        with self.naming(entry.name):
            found = self.status(entry.name)
            if found and not stat.S_ISDIR(found.st_mode):
                what = "link, which push never follows," if stat.S_ISLNK(found.st_mode) else "file"
                raise OSError(errno.ENOTDIR, f"a {what} stands where a folder must")
            with suppress(FileExistsError):
                os.mkdir(entry.name, entry.mode | OWNER, dir_fd=self.descriptor)
                self.changed = True
            descriptor = self.open(entry.name, os.O_RDONLY | os.O_DIRECTORY)
            if found and found.st_mode & OWNER != OWNER:  # An earlier push made it read-only.
                with suppress(PermissionError):
                    os.fchmod(descriptor, stat.S_IMODE(found.st_mode) | OWNER)
        return Folder(descriptor, os.path.join(self.path, entry.name), self._host)

    def link(self, entry: Entry) -> None:
        name, here = entry.name, self.descriptor
        with self.naming(name):
            found = self.replaceable(name)
            is_link = found and stat.S_ISLNK(found.st_mode)
            if not is_link or os.readlink(name, dir_fd=here) != entry.link:
                with suppress(FileNotFoundError):
                    os.unlink(self.partial_name(name), dir_fd=here)
                os.symlink(entry.link, self.partial_name(name), dir_fd=here)
                self.put_in_place(name, entry.mtime)

    def stamp(self, entry: Entry) -> None:
        """Take the source's mode and time, unless the folder is another user's."""
        with self.naming(), suppress(PermissionError):
            inherited = stat.S_IMODE(os.fstat(self.descriptor).st_mode) & ~0o777
            os.fchmod(self.descriptor, entry.mode | inherited)
            os.utime(self.descriptor, ns=(entry.mtime, entry.mtime))

    def sync(self) -> None:
        with self.naming():
            if self.changed:
                os.fsync(self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)
