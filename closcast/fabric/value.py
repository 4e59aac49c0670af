"""A value in a user's document, which knows where it stands and so can word its own errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from closcast.errors import InputError
from closcast.fabric.names import suggest

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

TWICE = object()
"""Stands for the value of a key that its mapping has twice."""
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a document came from. Lines are looked up only for an error."""

    name: str = ""
    line_of: Callable[[KeyPath], int | None] = lambda path: None


@dataclass(slots=True)
class Value:
    data: Any
    origin: Origin = Origin()
    path: KeyPath = ()

    def error(self, cause: object) -> InputError:
        """Such as `fabric.yaml:12: links[3].rate: cause`."""
        line = self.origin.line_of(self.path)
        entry = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        place = [self.origin.name + (f":{line}" if line else ""), entry.removeprefix(".")]
        return InputError(": ".join([*filter(None, place), str(cause)]))

    def __getitem__(self, key: str | int) -> Value:
        """A member of this mapping or list. An absent key has None."""
        data = self.data[key] if isinstance(key, int) else self.mapping().get(key)
        member = Value(data, self.origin, (*self.path, key))
        if data is TWICE:
            raise member.error("this key is given twice")
        return member

    def mapping(self) -> dict[str, Any]:
        if self.data is None:
            return {}
        if not isinstance(self.data, dict):
            raise self.error(f"expected keys and values, not {_describe(self.data)}")
        return self.data

    def items(self) -> Iterator[tuple[str, Value]]:
        return ((key, self[key]) for key in self.mapping())

    def elements(self) -> Iterator[Value]:
        if not isinstance(self.data, list | tuple | None):
            raise self.error(f"expected a list, not {_describe(self.data)}")
        return (self[position] for position in range(len(self.data or ())))

    def check_keys(self, known: Collection[str], required: Collection[str] = ()) -> None:
        for key in self.mapping():
            if key not in known:
                hint = suggest(str(key), known) or f"; the keys are {', '.join(known)}"
                raise self[str(key)].error(f"unknown key {key!r}{hint}")
        for key in required:
            if key not in self.mapping():
                raise self.error(f"{key!r} is missing")

    def read(self, parse: Callable[[Any], T]) -> T:
        """This single value, through `parse`."""
        if not isinstance(self.data, str | int | float):
            raise self.error(f"expected a single value, not {_describe(self.data)}")
        try:
            return parse(self.data)
        except InputError as error:
            raise self.error(error) from None

    def given(self, **parsers: Callable[[Any], Any]) -> dict[str, Any]:
        """Those of these keys that have a value, each through its parser."""
        found = self.mapping()
        return {
            key: self[key].read(parse)
            for key, parse in parsers.items()
            if found.get(key) is not None
        }

    def check_version(self, newest: int = 1) -> None:
        version, known = self["version"], [str(number + 1) for number in range(newest)]
        if version.data is not None and version.read(text).removesuffix(".0") not in known:
            cause = f"this closcast reads version {' or '.join(known)}, not {version.data!r}"
            raise version.error(cause)


def text(data: object) -> str:
    return str(data).strip()


def truth(data: object) -> bool:
    word = text(data).lower()
    if word not in _TRUTHS:
        raise InputError(f"expected true or false, not {data!r}")
    return _TRUTHS[word]


def positive(data: object) -> float:
    """A finite number above zero, as an int if it is whole."""
    try:
        number = float(text(data))
    except ValueError:
        number = math.nan
    if not 0 < number <= 1e18:
        raise InputError(f"expected a number above 0, such as 2 or 0.5, not {data!r}")
    return int(number) if number.is_integer() else number


def whole(least: int, most: int = 2**32 - 256) -> Callable[[object], int]:
    """A parser of whole numbers in this range. The default limit is OpenFlow's for a port."""

    def parse(data: object) -> int:
        digits = text(data).removesuffix(".0").replace("_", "")
        if not (digits.isdecimal() and len(digits) < 30 and least <= int(digits) <= most):
            raise InputError(f"expected a whole number from {least} to {most:,}, not {data!r}")
        return int(digits)

    return parse


def _describe(data: object) -> str:
    if isinstance(data, dict):
        return "keys and values"
    if isinstance(data, list | tuple):
        return "a list"
    return "nothing" if data is None else repr(str(data)[:60])
