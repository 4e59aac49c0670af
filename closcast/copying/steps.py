"""The steps that turn a folder into its new version, once every file is ready."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from closcast.copying.folder import Folder


class FolderStep(NamedTuple):
    kind: Literal["make", "rename", "remove", "prune"]
    """To make a folder, put a partial file in place, remove a file, or remove an empty folder."""
    path: str
    partial: str = ""
    mode: int = 0
    mark: str = ""
    """Of the file to remove. If it has another by then, it stays."""


def mark(status: os.stat_result | None) -> str:
    """It changes when a file is written or replaced, but not when it gets another name."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}" if status else ""


def take(steps: Sequence[FolderStep], top: Folder, *, again: bool = False) -> None:
    """`again` if some may have been taken already."""
    for step in steps:
        with top.naming(step.path):
            if step.kind == "make":
                top.make_folder(step.path, step.mode)
            elif step.kind == "prune":
                top.remove_folder(step.path)
            elif step.kind == "remove":
                if mark(top.find(step.path)) == step.mark:
                    top.remove(step.path)
            elif not again or top.find(step.partial):
                top.rename(step.partial, step.path)
