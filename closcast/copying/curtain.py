"""Changing all of a folder at one instant.

A *curtain* is a copy of DEST, made of hard links, in which the steps have been taken already. It
is exchanged with DEST, the same steps are taken in the real folder behind it, and the two are
exchanged again. So DEST's path shows one version or the other, never a mix. And DEST stays the
folder that it was, for whoever works in it, watches it or has mounted it in a container.

Whatever the host does in the curtain is carried over to the real folder. A journal beside the two
lets the next push finish what a kill has cut short.
"""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from closcast import linux
from closcast.copying import names
from closcast.copying.folder import OWNER, Folder
from closcast.copying.steps import FolderStep, mark, take
from closcast.errors import ClosCastError

_VERSION = 1
JOURNAL, TREE = "journal.json", "tree"
MOST_FOREIGN = 10_000
"""A DEST that holds so many names beyond the source's is the host's folder more than ours."""
QUIET = 0.02
"""Seconds in which the host must make, rename and remove nothing in DEST. A program that is busy
doing so could find, on the far side of an exchange, that a file it has just made is missing."""
ATTEMPTS = 3
_FOLDER = "folder"

Marks = dict[str, str]
"""For each path in a tree, parents first."""


class Curtain:
    def __init__(self, dest: str) -> None:
        self._dest = os.path.realpath(dest)
        parent, name = os.path.split(self._dest)
        self._beside = os.path.join(parent, names.hidden(name, "swap"))
        self._tree = os.path.join(self._beside, TREE)

    def change(self, top: Folder, steps: Sequence[FolderStep], expected: int) -> bool:
        """Take the steps at one instant. False, with none taken, where that cannot be done safely.

        The source has `expected` names.
        """
        for _ in range(0 if os.path.ismount(self._dest) else ATTEMPTS):
            try:
                os.mkdir(self._beside, OWNER)
            except OSError:
                return False
            try:
                marks = self._raise(top, steps, 3 * expected + MOST_FOREIGN)
            except (OSError, ClosCastError):
                self._discard()
                return False
            if marks is not None:
                try:
                    take(steps, top)
                finally:
                    self._lower(top, marks)
                return True
            self._discard()
        return False

    def recover(self) -> None:
        """Finish what a push that was killed has left."""
        try:
            status = os.lstat(self._beside)
        except OSError:
            return
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            return
        with Folder.named(self._beside) as beside, beside.naming():
            journal, tree = beside.read_document(JOURNAL, _VERSION), beside.status(TREE)
            if not journal or not tree:  # It was never raised, or all has been carried over.
                self._discard()
                return
            try:
                steps, marks = (
                    [FolderStep(*step) for step in journal["steps"]],
                    dict(journal["marks"]),
                )
                raised, curtain = tree.st_ino != journal["curtain"], journal["curtain"]
            except (KeyError, TypeError, ValueError):
                raise beside.unreadable(JOURNAL) from None
            if raised:
                with beside.enter(TREE) as real:
                    with suppress(ClosCastError):  # This push is about to put that right.
                        take(steps, real, again=True)
                    if os.stat(self._dest).st_ino == curtain:
                        self._lower(real, marks)
                        return
            with Folder.named(self._dest) as real:
                self._take_down(real, marks)

    def _raise(self, top: Folder, steps: Sequence[FolderStep], most: int) -> Marks | None:
        """Returns what the curtain holds, or None if the host has changed DEST meanwhile."""
        began = time.monotonic()
        os.mkdir(self._tree)
        os.mkdir(trial := os.path.join(self._beside, "trial"))
        linux.exchange(self._tree, trial)
        found = dict(islice(_walk(top), most + 1))
        if len(found) > most:
            raise OSError
        with Folder.named(self._beside) as beside, beside.enter(TREE) as curtain:
            _copy_attributes(top, curtain)
            for path, status in found.items():
                if stat.S_ISDIR(status.st_mode):
                    curtain.make_folder(path, OWNER)
                    with top.inner(path) as real, curtain.inner(path) as twin:
                        _copy_attributes(real, twin)
                else:
                    try:
                        top.link(path, curtain, path)
                    except FileNotFoundError:
                        return None
            take(steps, curtain)
            marks, inode = _marks(curtain), os.fstat(curtain.descriptor).st_ino
            journal = {"version": _VERSION, "curtain": inode, "steps": steps, "marks": marks}
            beside.write_document(JOURNAL, "draft", journal)
        time.sleep(max(0.0, began + QUIET - time.monotonic()))
        if _shape(dict(_walk(top))) != _shape(found):
            return None
        if not os.path.samestat(os.stat(self._dest), os.fstat(top.descriptor)):
            raise OSError
        linux.exchange(self._tree, self._dest)
        return marks

    def _lower(self, real: Folder, marks: Marks) -> None:
        with real.naming():
            with Folder.named(self._dest) as curtain:
                _carry_removals(curtain, real, marks)
                _carry(curtain, real, marks)
                linux.exchange(self._tree, self._dest)
                _carry_removals(curtain, real, marks)
            self._take_down(real, marks)

    def _take_down(self, real: Folder, marks: Marks) -> None:
        """Remove only what the real folder has too, or what was made for the curtain."""
        with Folder.named(self._tree) as curtain:
            for _ in range(ATTEMPTS):
                _carry(curtain, real, marks)
                for path, was in sorted(marks.items(), reverse=True):
                    if was == _FOLDER:
                        curtain.remove_folder(path)
                    elif (found := curtain.find(path)) and was.startswith(f"{found.st_ino} "):
                        curtain.remove(path)
                with suppress(OSError):
                    os.rmdir(self._tree)
                    self._discard()
                    return
        raise ClosCastError(f"a program keeps writing in {self._tree}: stop it, and push again")

    def _discard(self) -> None:
        # The journal goes first: without it, the tree is known to hold nothing of the host's.
        with suppress(OSError):
            os.unlink(os.path.join(self._beside, JOURNAL))
        shutil.rmtree(self._beside, ignore_errors=True)


def _walk(folder: Folder, above: str = "") -> Iterator[tuple[str, os.stat_result]]:
    if above.count("/") > 256:
        raise OSError(0, "it is too deep")
    for name in folder.names():
        if status := folder.status(name):
            yield above + name, status
            if stat.S_ISDIR(status.st_mode):
                with suppress(FileNotFoundError), folder.enter(name) as inner:
                    yield from _walk(inner, f"{above}{name}/")


def _shape(found: dict[str, os.stat_result]) -> dict[str, tuple[int, int]]:
    """It changes with any name in the tree, but not as a file grows."""
    return {
        path: (status.st_ino, status.st_mtime_ns if stat.S_ISDIR(status.st_mode) else 0)
        for path, status in found.items()
    }


def _marks(folder: Folder) -> Marks:
    return {path: _mark(status) for path, status in _walk(folder)}


def _mark(status: os.stat_result | None) -> str:
    return _FOLDER if status and stat.S_ISDIR(status.st_mode) else mark(status)


def _copy_attributes(real: Folder, twin: Folder) -> None:
    """So that the curtain admits those whom DEST admits, and no others."""
    status = os.fstat(real.descriptor)
    if status.st_dev != os.fstat(twin.descriptor).st_dev:
        raise OSError
    os.fchown(twin.descriptor, status.st_uid, status.st_gid)
    for name in os.listxattr(real.descriptor):
        os.setxattr(twin.descriptor, name, os.getxattr(real.descriptor, name))
    os.fchmod(twin.descriptor, stat.S_IMODE(status.st_mode) | OWNER)


def _carry_removals(curtain: Folder, real: Folder, marks: Marks) -> None:
    now = _marks(curtain)
    for path, was in sorted(marks.items(), reverse=True):
        if path not in now or (now[path] == _FOLDER) != (was == _FOLDER):
            del marks[path]
            if was == _FOLDER:
                real.remove_folder(path)
            elif mark(real.find(path)) == was:
                real.remove(path)


def _carry(curtain: Folder, real: Folder, marks: Marks) -> None:
    """Give the real folder what the host has made in the curtain, and add that to the marks."""
    for path, status in list(_walk(curtain)):
        if marks.get(path) == _mark(status):
            continue
        for depth in range(1, path.count("/") + 1 + stat.S_ISDIR(status.st_mode)):
            _carry_folder(curtain, real, "/".join(path.split("/")[:depth]))
        if not stat.S_ISDIR(status.st_mode):
            with suppress(FileNotFoundError):
                _carry_file(curtain, real, path, status, marks.get(path))
        marks[path] = _mark(status)


def _carry_folder(curtain: Folder, real: Folder, path: str) -> None:
    there = real.find(path)
    if there and stat.S_ISDIR(there.st_mode):
        return
    if there:
        real.rename(path, _aside(path, there))
    real.make_folder(path, OWNER)
    with suppress(OSError), curtain.inner(path) as made, real.inner(path) as twin:
        _copy_attributes(made, twin)


def _carry_file(
    curtain: Folder, real: Folder, path: str, status: os.stat_result, was: str | None
) -> None:
    there = real.find(path)
    if there and os.path.samestat(there, status):
        return
    if there and mark(there) != was and not names.is_hidden(os.path.basename(path)):
        # The host wrote on both sides of an exchange. The later keeps the name; neither is lost.
        if there.st_mtime_ns > status.st_mtime_ns or stat.S_ISDIR(there.st_mode):
            with suppress(FileExistsError):
                curtain.link(path, real, _aside(path, status))
            return
        with suppress(FileExistsError):
            real.link(path, real, _aside(path, there))
    real.remove(draft := names.partial(path, 0))
    curtain.link(path, real, draft)
    real.rename(draft, path)


def _aside(path: str, status: os.stat_result) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f"{name[:50]}.conflict-{status.st_ino}")
