"""Reading the styles and scripts that ship in this package, and writing a picture out."""

import os
from importlib.resources import files
from pathlib import Path

from closcast.errors import InputError


def asset(*names: str) -> str:
    return "".join(files("closcast.report").joinpath(name).read_text("utf-8") for name in names)


def write(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
