"""Who may write a DEST: one push at a time, and one rank of that push.

Every rank tries to lock a hidden file there, and the one that gets it writes its push and its rank
into it. Once all have tried, each reads that back. So ranks that share a DEST find each other, by
whatever path or host they reach it, even where a lock holds only within one host.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from contextlib import suppress

from closcast.copying import names
from closcast.copying.batch import FolderEntry
from closcast.copying.folder import OWNER, Folder
from closcast.errors import ClosCastError

_VERSION = 1


class DestinationLock:
    def __init__(self, dest: str, top: FolderEntry, push: str) -> None:
        """`top` is the source's own entry, and `push` tells this push from any other."""
        self.folder, self.name = dest, ""
        """Where the copy is. Only that of a file has a name."""
        if top.kind != "enter":
            inside = dest.endswith("/") or os.path.isdir(dest)
            self.folder, self.name = (dest, top.name) if inside else os.path.split(dest)
        self.target = os.path.join(self.folder, self.name)
        self.made = False
        """The folder is this push's work, and so takes the source's mode and time."""
        self.mode_before: int | None = None
        """Of a read-only folder, which is writable meanwhile."""
        self.problem: str | None = None
        """Why nothing can be written. A copy that is right already needs no claim."""
        self._top, self._token = top, f"{_VERSION} {push} ".encode()
        self._lock_name = names.hidden(self.name, "lock") if self.name else names.FOLDER_LOCK
        self._lock: int | None = None
        self._rank = -1

    def take(self, rank: int) -> None:
        self._rank = rank
        try:
            self._make_folder()
            with Folder.named(self.folder) as folder:
                self.mode_before = None if self.name else folder.unlock()
                while not self._try_lock(folder):
                    pass
        except BlockingIOError:
            self.problem = f"{self.target.removesuffix('/')}: another push is writing it"
        except FileExistsError:
            self.problem = f"{self.folder}: a file stands where a folder must"
        except OSError as error:
            self.problem = f"{self.folder or '.'}: {error.strerror}"

    @property
    def is_blocked(self) -> bool:
        """Another push has it, or there is no folder."""
        lock = os.path.join(self.folder, self._lock_name)
        return bool(self.problem) and (
            os.path.lexists(lock) or not os.path.isdir(self.folder or ".")
        )

    @property
    def is_bare(self) -> bool:
        """Nothing is there that could save sending a block."""
        if self.name:
            found = os.path.join(self.folder, names.hidden(self.name, "part")), self.target
            former = names.former_partial(self.name)
            return not any(map(os.path.lexists, (*found, os.path.join(self.folder, former))))
        with suppress(OSError), os.scandir(self.folder) as entries:
            return all(entry.name == self._lock_name for entry in entries)
        return True

    def writer(self) -> int | None:
        """The rank of this push that has DEST, if any has."""
        with suppress(OSError, ValueError), Folder.named(self.folder) as folder:
            with open(folder.open(self._lock_name, os.O_RDONLY), "rb") as file:
                token = file.read(256)
            if token.startswith(self._token):
                return int(token.removeprefix(self._token))
        return None

    def check(self) -> None:
        if self.problem:
            raise ClosCastError(self.problem)
        if self.writer() != self._rank:
            raise ClosCastError(f"{self.target}: it was moved, or taken by another push, meanwhile")

    def cede(self) -> None:
        """Leave all to the rank that writes."""
        if self._lock is not None:
            os.close(self._lock)
        self._lock, self.made, self.mode_before = None, False, None

    def release(self) -> None:
        with suppress(OSError, ClosCastError), Folder.named(self.folder) as folder:
            found = folder.status(self._lock_name)
            if self._lock is not None and found and os.path.samestat(found, os.fstat(self._lock)):
                folder.remove(self._lock_name)
            # DEST itself may be such as /scratch, whose mode is not the source's to change.
            if self.made:
                folder.stamp(self._top.mode, self._top.mtime)
            elif self.mode_before is not None:
                os.fchmod(folder.descriptor, self.mode_before)
        self.cede()

    def _make_folder(self) -> None:
        if not os.path.isdir(self.folder or "."):
            path = os.path.realpath(self.folder)  # DEST may be a link to what is yet to be made.
            os.makedirs(path, 0o777 if self.name else self._top.mode | OWNER, exist_ok=True)
            self.made = not self.name

    def _try_lock(self, folder: Folder) -> bool:
        try:
            lock, foreign = folder.open(self._lock_name, os.O_RDWR | os.O_CREAT, 0o666), False
        except PermissionError:
            if not folder.status(self._lock_name):
                raise
            lock, foreign = folder.open(self._lock_name, os.O_RDONLY), True
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = folder.status(self._lock_name)
            if not found or not os.path.samestat(found, os.fstat(lock)):
                return False  # The push that had it has removed it since.
            if not stat.S_ISREG(found.st_mode) or (found.st_size and not _is_token(lock)):
                raise OSError(errno.EINVAL, f"{self._lock_name} was not left by a push: remove it")
            if foreign:  # Another user's push was killed.
                folder.remove(self._lock_name)
                return False
            self._lock = os.dup(lock)
            if not os.pread(lock, 256, 0).startswith(self._token):
                os.pwrite(lock, self._token + b"%-8d\n" % self._rank, 0)
            return True
        finally:
            os.close(lock)  # On NFS, this is what sends the token to the server.


def _is_token(lock: int) -> bool:
    """Or what a crash has left of one."""
    found = os.pread(lock, 256, 0)
    return found.startswith(b"%d " % _VERSION) or not any(found)
