"""A DEST folder's next version: gathers what is ready, and at the end makes the folder that."""

from __future__ import annotations

import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from closcast.copying import names
from closcast.copying.batch import FolderEntry
from closcast.copying.claim import DestinationLock
from closcast.copying.curtain import Curtain
from closcast.copying.folder import Folder
from closcast.copying.record import FOLDER, Paths, is_in_state, read_record, write_record
from closcast.copying.steps import FolderStep, mark, take
from closcast.errors import ClosCastError

MOST_HELD = 256


class NextVersion:
    def __init__(self, top: Folder, claim: DestinationLock, spared: str | None) -> None:
        self.removed = 0
        self._top, self._claim = top, claim
        self._spared = spared
        self._record = read_record(top)
        self._has: dict[str, bool] = {}
        """Each path of the source, and whether it is a folder."""
        self._steps: list[FolderStep] = []
        self._states: dict[str, str] = {}
        self._stamps: list[tuple[str, FolderEntry]] = []
        self._unlocked: dict[str, int] = {}
        self._torn: str | None = None
        self.at_once = True
        """False once the folder has shown a part of the change, for want of a curtain."""

    def expect(self, path: str, found: os.stat_result | None, *, folder: bool) -> bool:
        """The source has this path. False if what is `found` there must first make way."""
        self._has[path] = folder
        if not (cause := found and obstacle(found, folder=folder)):
            return True
        if not self._may_remove(path):
            raise OSError(0, cause)
        return False

    def add(self, step: FolderStep, state: str) -> None:
        self._steps.append(step)
        self._states[step.path] = state

    def leave(self, path: str, entry: FolderEntry) -> None:
        self._stamps.append((path, entry))

    def miss(self, path: str | None = None) -> None:
        """Rank 0 could not read this file, or could not list something."""
        self._spared = ""
        if path and self._top.find(path):
            self._torn = self._torn or path

    def unlock(self, path: str, folder: Folder) -> None:
        if (mode := folder.unlock()) is not None:
            self._unlocked[path] = mode

    def relock(self) -> None:
        while self._unlocked:
            path, mode = self._unlocked.popitem()
            with suppress(OSError), self._top.inner(path) as folder:
                os.fchmod(folder.descriptor, mode)

    def commit(self) -> None:
        top = self._top
        if self._torn and self._steps:
            raise ClosCastError(
                f"{top.path} is left as it was, or it would mix new files with an old {self._torn}"
            )
        self._sweep()
        stale, gone = self._stale()
        blocked = self._blocked({step.path for step in stale})
        # What is in the way goes first, and the rest last, so that the folder is never bare.
        first = [step for step in stale if not blocked.isdisjoint(_line(step.path))]
        steps = list(dict.fromkeys([*first, *self._steps, *stale]))
        after = {path: states for path, states in self._record.items() if path not in gone}
        after |= {path: [state] for path, state in self._states.items()}
        if steps or after != self._record:
            self._claim.check()
            with _uninterrupted():
                self._change(steps, after)
        self.removed = sum(step.kind == "remove" for step in stale)
        self.relock()
        for path, entry in self._stamps:
            with top.naming(path), top.inner(path) as folder:
                folder.stamp(entry.mode, entry.mtime)

    def _blocked(self, stale: set[str]) -> set[str]:
        """The stale paths that are in a step's way. Raises if any step would fail all the same."""
        blocked = set()
        for step in self._steps:
            with self._top.naming(step.path):
                found = self._top.find(step.path)
                if cause := found and obstacle(found, folder=step.kind == "make"):
                    if step.path not in stale:
                        raise OSError(0, cause)
                    blocked.add(step.path)
                if step.partial and not self._top.find(step.partial):
                    raise OSError(0, "its new version was removed meanwhile; push again")
        return blocked

    def _change(self, steps: list[FolderStep], after: Paths) -> None:
        top, both = self._top, dict(self._record)
        for path, state in self._states.items():
            both[path] = list(dict.fromkeys([*both.get(path, ()), state]))
        write_record(top, both)
        with self._holding(steps):
            curtain = Curtain(self._claim.folder)
            if len(steps) < 2 or not curtain.change(top, steps, len(self._has) + len(both)):
                self.at_once = len(steps) < 2
                take(steps, top)
        for path in {os.path.dirname(step.path) for step in steps}:
            pruned = suppress(FileNotFoundError, NotADirectoryError)
            with top.naming(path), pruned, top.inner(path) as folder:
                os.fsync(folder.descriptor)
        if after != both:
            write_record(top, after)

    def _stale(self) -> tuple[list[FolderStep], set[str]]:
        """The steps that remove earlier pushes' work, and the paths that cease to be ours."""
        steps: dict[str, FolderStep] = {}
        gone: set[str] = set()
        for path in sorted(filter(self._may_remove, self._record), reverse=True):
            with self._top.naming(path), suppress(PermissionError):
                found = self._top.find(path)
                is_folder = bool(found and stat.S_ISDIR(found.st_mode))
                if self._has.get(path) == is_folder:
                    continue
                if not found or not is_in_state(self._top, path, found, self._record[path]):
                    gone.add(path)
                elif not is_folder or self._is_emptied(path, steps):
                    steps[path] = FolderStep(
                        "prune" if is_folder else "remove", path, mark=mark(found)
                    )
                    gone.add(path)
                    with self._top.holder(path) as (folder, _):
                        self.unlock(os.path.dirname(path), folder)
        return list(steps.values()), gone

    def _may_remove(self, path: str) -> bool:
        return path in self._record and self._spared not in ("", *_line(path))

    def _is_emptied(self, path: str, steps: dict[str, FolderStep]) -> bool:
        with self._top.inner(path) as folder:
            return all(f"{path}/{name}" in steps for name in folder.names())

    def _sweep(self) -> None:
        """Remove the partial files of interrupted pushes, for which this one has had no use."""
        if self._claim.problem:
            return
        needed = {step.partial for step in self._steps}
        folders = {path for path, is_folder in self._has.items() if is_folder}
        for path in folders | {
            "",
            *(at for at, states in self._record.items() if FOLDER in states),
        }:
            with suppress(OSError), self._top.inner(path) as folder:
                depth = path.count("/") + bool(path)
                for name in folder.names():
                    if names.is_partial(name, depth) and os.path.join(path, name) not in needed:
                        folder.remove(name)

    @contextmanager
    def _holding(self, steps: list[FolderStep]) -> Iterator[None]:
        """Keep the largest old files open. Freeing their blocks would slow the steps down."""
        sizes = {
            step.path: found.st_blocks for step in steps if (found := self._top.find(step.path))
        }
        with ExitStack() as held:
            for path in sorted(sizes, key=sizes.__getitem__)[-MOST_HELD:]:
                with suppress(OSError), self._top.holder(path) as (folder, name):
                    held.callback(os.close, folder.open(name, os.O_PATH))
            yield


def obstacle(found: os.stat_result, *, folder: bool) -> str | None:
    """Why a folder, or else a file or a link, cannot take the place of what was found."""
    is_link, is_folder = stat.S_ISLNK(found.st_mode), stat.S_ISDIR(found.st_mode)
    if folder:
        what = "link, which push never follows," if is_link else "file"
        return None if is_folder else f"a {what} stands where a folder must"
    if is_link or stat.S_ISREG(found.st_mode):
        return None
    return f"a {'folder' if is_folder else 'device, pipe or socket'} is in the way"


def _line(path: str) -> Iterator[str]:
    """The path, and those of the folders that it is in."""
    while path:
        yield path
        path = os.path.dirname(path)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off the signals by which users and launchers end a job."""
    put_off: list[int] = []
    with ExitStack() as stack:
        stack.callback(lambda: signal.raise_signal(put_off[0]) if put_off else None)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                if (before := signal.getsignal(number)) is not None:
                    signal.signal(number, lambda got, _: put_off.append(got))
                    stack.callback(signal.signal, number, before)
        yield
