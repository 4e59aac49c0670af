"""Finds an algorithm, encoding or topology by name: one of ours, or a user's `file.py:name`."""

import sys
import traceback
from collections.abc import Mapping
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from closcast.errors import InputError
from closcast.fabric.names import suggest

T = TypeVar("T")
_serials = count(1)


def resolve(name: str, table: Mapping[str, T], what: str) -> T:
    """`table[name]`, or the callable that `file.py:name` names. `what` is its kind, for errors."""
    if name in table:
        return table[name]
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"unknown {what} {name!r}{suggest(name, table)}: "
            f"choose from {', '.join(table)}, or give file.py:name"
        )
    found = user_names(file)
    if attribute not in found:
        raise InputError(f"{file} defines no {what} {attribute!r}{suggest(attribute, found)}")
    if not callable(found[attribute]):
        raise InputError(f"{file}: {attribute!r} is no {what}: it is not a function or a class")
    return cast(T, found[attribute])


def name_of(plugin: object) -> str:
    """A name as it is, and a function as `file.py:name`."""
    code = getattr(plugin, "__code__", None)
    return f"{code.co_filename}:{code.co_name}" if code else str(plugin)


def user_names(file: str) -> dict[str, Any]:
    """What a user's Python file defines. The file runs once, however often it is named."""
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    try:
        return vars(_run(Path(file).resolve()))
    except Exception as error:
        raise user_error(file, error) from error


def user_error(file: str, error: Exception) -> InputError:
    """An exception in a user's file, as a message with its line."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f":{frame.lineno}" for frame in frames if Path(frame.filename) == Path(file).resolve()]
    return InputError(f"{file}{lines[-1] if lines else ''}: {type(error).__name__}: {error}")


@cache
def _run(path: Path) -> ModuleType:
    # A name of its own, so that a user's `random.py` or `controller.py` replaces no module.
    spec = spec_from_file_location(f"_closcast_user_{next(_serials)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
