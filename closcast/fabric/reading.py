"""Reads a user's file: YAML, JSON, or JSON Lines, which becomes a list.

JSON has a reader of its own because it is many times faster, and large files are JSON. Lists of
names become tuples of interned strings as they are read, so a million groups share their hosts.
"""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from closcast.errors import InputError
from closcast.fabric.value import TWICE, KeyPath, Origin, Value

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_SPACE = re.compile(r"\s*")
_PUNCTUATION = re.compile(r"[\s,:]*")


def read_text(path: str, limit: int) -> str:
    """A UTF-8 file of at most `limit` bytes."""
    try:
        with open(path, "rb") as file:
            # A pipe has no size until it is read.
            size = os.fstat(file.fileno()).st_size
            content = file.read(limit + 1) if size <= limit else b""
        if max(size, len(content)) > limit:
            raise InputError(f"{path}: the file is larger than the limit of {limit >> 20:,} MiB")
        # What looks the same reads the same, such as the hard spaces of text from a web page.
        return unicodedata.normalize("NFC", content.decode("utf-8-sig")).replace("\xa0", " ")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def parse_document(name: str, text: str) -> Value:
    if _JSON_START.match(text):
        return _parse_json(name, text)
    from closcast.fabric.yamlfile import parse_yaml

    document = parse_yaml(name, text)
    if document.data is None:
        raise InputError(f"{name}: the file is empty")
    return document


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if type(value) is list:
            with suppress(TypeError):
                value = tuple(map(sys.intern, value))
        mapping[key] = TWICE if key in mapping else value
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_mapping)


def _parse_json(name: str, text: str) -> Value:
    values, starts = [], []
    at = _skip(_SPACE, text, 0)
    try:
        while at < len(text):
            starts.append(at)
            value, end = _DECODER.raw_decode(text, at)
            values.append(value)
            at = _skip(_SPACE, text, end)
    except json.JSONDecodeError as error:
        near = " ".join(text[max(0, error.pos - 20) : error.pos + 20].split())
        cause = f"not valid JSON at column {error.colno}, near {near!r}: {error.msg.lower()}"
        raise InputError(f"{name}:{error.lineno}: {cause}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name}: this JSON is nested too deeply, or has a huge number") from None
    data = values if len(values) > 1 else values[0]
    return Value(data, Origin(name, partial(_json_line, text, starts)))


def _json_line(text: str, starts: list[int], path: KeyPath) -> int | None:
    if not path:
        return None
    at, path = (starts[int(path[0])], path[1:]) if len(starts) > 1 else (starts[0], path)
    for wanted in path:
        # The last of them, since the second of two equal keys is the one at fault.
        at = max((start for key, start in _members(text, at) if key == wanted), default=at)
    return text.count("\n", 0, at) + 1


def _members(text: str, at: int) -> Iterator[tuple[str | int, int]]:
    """The key and the start of each member of the object or array that starts at `at`."""
    if text[at] not in "{[":
        return
    keyed = text[at] == "{"
    at = _skip(_SPACE, text, at + 1)
    for key in count():
        if text[at] in "}]":
            return
        if keyed:
            key, end = _DECODER.raw_decode(text, at)
            at = _skip(_PUNCTUATION, text, end)
        yield key, at
        at = _skip(_PUNCTUATION, text, _DECODER.raw_decode(text, at)[1])


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
