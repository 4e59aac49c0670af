"""What pushes have written in a DEST folder: all that a later push may remove.

It lists each path with the states in which it is a push's own. A path has two while the folder
changes, so that a push which is cut short leaves nothing unaccounted for.
"""

from __future__ import annotations

import os
import stat

from closcast.copying import names
from closcast.copying.contents import Fingerprint
from closcast.copying.folder import Folder

_VERSION = 1
FOLDER = "folder"

Paths = dict[str, list[str]]


def read_record(top: Folder) -> Paths:
    with top.naming(names.RECORD):
        document = top.read_document(names.RECORD, _VERSION)
    try:
        return (
            {path: list(states) for path, states in document["paths"].items()} if document else {}
        )
    except (KeyError, TypeError, AttributeError):
        raise top.unreadable(names.RECORD) from None


def write_record(top: Folder, paths: Paths) -> None:
    with top.naming(names.RECORD):
        draft = names.partial(names.RECORD, 0)
        top.write_document(names.RECORD, draft, {"version": _VERSION, "paths": paths})


def file_state(status: os.stat_result, fingerprint: object = "") -> str:
    mode = stat.S_IMODE(status.st_mode)
    return f"file {status.st_size} {status.st_mtime_ns} {mode:o} {fingerprint}"


def link_state(target: str) -> str:
    return f"link {target}"


def is_in_state(top: Folder, path: str, found: os.stat_result, states: list[str]) -> bool:
    """A file is read, since a program may change it and keep its time."""
    if stat.S_ISDIR(found.st_mode):
        return FOLDER in states
    with top.holder(path) as (folder, name):
        if stat.S_ISLNK(found.st_mode):
            return link_state(os.readlink(name, dir_fd=folder.descriptor)) in states
        likely = any(str(state).startswith(file_state(found)) for state in states)
        if not likely or not stat.S_ISREG(found.st_mode):
            return False
        with open(folder.open(name, os.O_RDONLY), "rb") as file:
            return file_state(found, Fingerprint.of(file.fileno())) in states
