"""YAML as plain data with line numbers, built from the parser's events.

Every scalar but null stays text, and each field's own parser reads it. YAML 1.1's guesses would
turn the MAC 12:34:56:12:34:56 into a number in base 60, and a switch called `no` into False.
"""

import sys
from collections.abc import Iterator
from typing import Any

import yaml

from closcast.errors import InputError
from closcast.fabric.value import KeyPath, Origin, Value

MAX_DEPTH = 50
MAX_ALIASED = 10_000_000
"""How many values a file's aliases may stand for, all told."""
_NULLS = frozenset(["", "~", "null", "Null", "NULL"])


def parse_yaml(name: str, text: str) -> Value:
    builder = _Builder(name, yaml.parse(text, yaml.CBaseLoader))
    try:
        return Value(builder.document(), Origin(name, builder.line_of))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(name, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{name}:{line}: not valid YAML: {error.reason}") from None


def line_in(text: str, path: KeyPath) -> int | None:
    """Of the entry at `path`, or of the nearest around it. Of two equal keys, the second."""
    try:
        node = at = yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError:
        return None
    for wanted in path:
        if isinstance(node, yaml.MappingNode):
            at, node = {key.value: (key, own) for key, own in node.value}.get(wanted, (at, None))
        elif isinstance(node, yaml.SequenceNode) and isinstance(wanted, int):
            at = node = node.value[wanted]
    return _line(at)


def _syntax_error(name: str, text: str, error: yaml.MarkedYAMLError) -> InputError:
    assert error.problem_mark
    line, column = error.problem_mark.line, error.problem_mark.column
    near = "".join(text.splitlines()[line : line + 1])[max(0, column - 20) : column + 20]
    cause = f"not valid YAML at column {column + 1}, near {near!r}: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        cause += f", {error.context} on line {error.context_mark.line + 1}"
    if "\t" in near:
        cause += "; indent with spaces, not tabs"
    return InputError(f"{name}:{line + 1}: {cause}")


class _Builder:
    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self._name = name
        self._events = events
        self._lines: dict[KeyPath, int] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        """Each anchor's value, and how many values that holds."""
        self._built = 0
        self._aliased = 0

    def document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                following = self._value(event, ())
                if data is not None and following is not None:
                    raise self._error(event, "a second document starts here; keep one to a file")
                data = following if data is None else data
        return data

    def line_of(self, path: KeyPath) -> int | None:
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path)

    def _value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(path) > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} deep")
        before = self._built + self._aliased
        self._built += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.value in _NULLS and not event.style else sys.intern(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path, _line(event))
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built + self._aliased - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"no anchor &{event.anchor} comes before this alias")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise self._error(event, f"aliases stand for more than {MAX_ALIASED:,} values")
        return value

    def _sequence(self, path: KeyPath, first_line: int) -> tuple[Any, ...]:
        items: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.SequenceEndEvent):
                break
            here = (*path, len(items))
            # The many names of a one-line list need no line of their own.
            if _line(event) != first_line or not items:
                self._lines[here] = _line(event)
            items.append(self._value(event, here))
        return tuple(items)

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._events:
            if isinstance(event, yaml.MappingEndEvent):
                break
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text")
            key, here = event.value, (*path, event.value)
            if key in own:
                cause = f"the key {key!r} is given twice, first on line {self._lines[here]}"
                raise self._error(event, cause)
            self._lines[here] = _line(event)
            own[key] = self._value(next(self._events), here)
        return self._merged(own, path) if "<<" in own else own

    def _merged(self, own: dict[str, Any], path: KeyPath) -> dict[str, Any]:
        bases = own.pop("<<")
        for base in bases if isinstance(bases, tuple) else [bases]:
            inherited = Value(base, Origin(self._name, self.line_of), (*path, "<<")).mapping()
            own = inherited | own
        return own

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._name}:{_line(event)}: {cause}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
