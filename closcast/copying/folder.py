"""A folder under DEST, held open. All that is written is named relative to one of these.

No name has a slash and no link is followed, so nothing that is in DEST, or is put there during
the push, can lead a write elsewhere.
"""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from closcast.errors import ClosCastError

OWNER = 0o700


class Folder:
    def __init__(self, descriptor: int, path: str) -> None:
        """`path` is for messages."""
        self.descriptor, self.path = descriptor, path

    @classmethod
    def named(cls, path: str) -> Self:
        """The user gave this path, so links in it are followed."""
        return cls(os.open(path or ".", os.O_DIRECTORY), path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.descriptor)

    @contextmanager
    def naming(self, name: str = "") -> Iterator[None]:
        """Says where an error of the system's happened."""
        try:
            yield
        except OSError as error:
            place = os.path.join(self.path, name) if name else self.path
            raise ClosCastError(f"{place}: {error.strerror}") from None

    def status(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(_checked(name), dir_fd=self.descriptor, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def names(self) -> list[str]:
        return os.listdir(self.descriptor)

    def open(self, name: str, flags: int, mode: int = 0o600) -> int:
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK
        return os.open(_checked(name), flags, mode, dir_fd=self.descriptor)

    def enter(self, name: str) -> Folder:
        return Folder(self.open(name, os.O_RDONLY | os.O_DIRECTORY), os.path.join(self.path, name))

    @contextmanager
    def inner(self, path: str) -> Iterator[Folder]:
        """The folder at a path under this one, which is this one if the path is empty."""
        with ExitStack() as held:
            folder = self
            for name in path.split("/") if path else ():
                folder = held.enter_context(folder.enter(name))
            yield folder

    @contextmanager
    def holder(self, path: str) -> Iterator[tuple[Folder, str]]:
        """The folder that holds a path under this one, and the name in it."""
        above, _, name = path.rpartition("/")
        with self.inner(above) as folder:
            yield folder, _checked(name)

    def find(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError), self.holder(path) as (folder, name):
            return folder.status(name)
        return None

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self.holder(path) as (folder, name):
            os.unlink(name, dir_fd=folder.descriptor)

    def make_folder(self, path: str, mode: int) -> None:
        with suppress(FileExistsError), self.holder(path) as (folder, name):
            os.mkdir(name, mode | OWNER, dir_fd=folder.descriptor)

    def remove_folder(self, path: str) -> None:
        """Only if it is empty."""
        with suppress(OSError), self.holder(path) as (folder, name):
            os.rmdir(name, dir_fd=folder.descriptor)

    def rename(self, path: str, to: str) -> None:
        with self.holder(path) as (here, old), self.holder(to) as (there, new):
            os.replace(old, new, src_dir_fd=here.descriptor, dst_dir_fd=there.descriptor)

    def link(self, path: str, other: Folder, to: str) -> None:
        with self.holder(path) as (here, old), other.holder(to) as (there, new):
            ends = here.descriptor, there.descriptor
            os.link(old, new, src_dir_fd=ends[0], dst_dir_fd=ends[1], follow_symlinks=False)

    def unlock(self) -> int | None:
        """Let its owner write in it. Returns the mode to go back to, if that changed it."""
        mode = stat.S_IMODE(os.fstat(self.descriptor).st_mode)
        if mode & OWNER != OWNER:
            with suppress(OSError):
                os.fchmod(self.descriptor, mode | OWNER)
                return mode
        return None

    def stamp(self, mode: int, mtime: int) -> None:
        """Take the source's mode and time, unless the folder is another user's."""
        with self.naming(), suppress(PermissionError):
            inherited = stat.S_IMODE(os.fstat(self.descriptor).st_mode) & ~0o777
            os.fchmod(self.descriptor, mode | inherited)
            os.utime(self.descriptor, ns=(mtime, mtime))

    def read_document(self, name: str, version: int) -> dict[str, Any] | None:
        try:
            with open(self.open(name, os.O_RDONLY), "rb") as file:
                document: dict[str, Any] = json.load(file)
            if document["version"] == version:
                return document
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise self.unreadable(name)

    def unreadable(self, name: str) -> ClosCastError:
        place = os.path.join(self.path, name)
        return ClosCastError(f"{place} is damaged, or from a later closcast: move it away")

    def write_document(self, name: str, draft: str, document: dict[str, Any]) -> None:
        """It is on the disk whole when this returns, and never in part."""
        self.remove(draft)
        with open(self.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), "w") as file:
            file.write(json.dumps(document))
            file.flush()
            os.fsync(file)
        self.rename(draft, name)
        os.fsync(self.descriptor)


def _checked(name: str) -> str:
    if "/" in name or "\0" in name or name in ("", ".", ".."):
        raise ClosCastError(f"{name!r} is no file's name")
    return name
