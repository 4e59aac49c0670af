"""Writing an output without destroying anything.

Every output carries a *mark* of its purpose near its start or end. Only a file with the same mark
is replaced, which spares inputs, other programs' files, and closcast's outputs of other kinds.
"""

import os
import secrets
import shutil
from pathlib import Path

from closcast.errors import InputError

FilePath = str | os.PathLike[str]
PLOT = "closcast plot"
_ENDS = 1 << 14


def check_output(path: FilePath, mark: str) -> None:
    """Raise InputError unless `path` may be written. Commands ask before they begin to work."""
    target = Path(path)
    try:
        if not target.parent.is_dir():
            raise InputError(f"{path}: there is no folder {target.parent}")
        if not target.is_file() or not (size := target.stat().st_size):
            return
        with target.open("rb") as file:
            start = file.read(_ENDS)
            file.seek(max(0, size - _ENDS))
            ours = mark.encode() in start + file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not ours:
        raise InputError(
            f"{path} is no earlier output of this kind, and would be overwritten: "
            "write elsewhere, or remove it"
        )


def write_output(path: FilePath, content: bytes, mark: str) -> None:
    check_output(path, mark)
    replace(path, content)


def replace(path: FilePath, content: bytes) -> None:
    """A failure leaves the old file whole. A pipe or a device is simply written to."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".closcast-{secrets.token_hex(8)}")
        try:
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
