"""Reads a user's file: YAML, JSON, or JSON Lines, which becomes a list.

JSON is tried first because its parser is many times faster, and large files are JSON. Lists of
names become tuples of interned strings as they are read, so a million groups share their hosts.
"""

import json
import os
import re
import sys
import unicodedata
from contextlib import suppress
from functools import partial
from typing import Any

from closcast.errors import InputError
from closcast.fabric.units import format_size
from closcast.fabric.value import TWICE, KeyPath, Origin, Value

_WORD = re.compile(r"\S")
_PIECE = 1 << 20
_LONGEST_REREAD = 4 << 20
"""An error in a longer JSON document names its entry, but would take too long to find its line."""


def read_text(path: str, limit: int) -> str:
    """A UTF-8 file of at most `limit` bytes."""
    content = bytearray()
    try:
        with open(path, "rb") as file:
            # A pipe has no size until it is read, and one read reserves all that it asks for.
            size = os.fstat(file.fileno()).st_size
            while max(size, len(content)) <= limit and (piece := file.read(_PIECE)):
                content += piece
        if max(size, len(content)) > limit:
            raise InputError(f"{path}: the file is larger than the limit of {format_size(limit)}")
        # What looks the same reads the same, such as the hard spaces of text from a web page.
        return unicodedata.normalize("NFC", content.decode("utf-8-sig")).replace("\xa0", " ")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except MemoryError:
        content.clear()
        raise InputError(f"{path}: the file is larger than the memory that is left") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def parse_document(name: str, text: str) -> Value:
    document = _parse_json(name, text) or _parse_yaml(name, text)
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


def _parse_json(name: str, text: str) -> Value | None:
    """None if it is not JSON as far as its first key, and so may be YAML."""
    values: list[Any] = []
    spans, end = [], 0
    try:
        while word := _WORD.search(text, end):
            value, end = _DECODER.raw_decode(text, word.start())
            if not values and not isinstance(value, dict | list):
                return None
            values.append(value)
            spans.append(slice(word.start(), end))
    except json.JSONDecodeError as error:
        if text.find('":', 0, error.pos) < 0:
            return None
        near = " ".join(text[max(0, error.pos - 20) : error.pos + 20].split())
        cause = f"not valid JSON at column {error.colno}, near {near!r}: {error.msg.lower()}"
        raise InputError(f"{name}:{error.lineno}: {cause}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name}: this JSON is nested too deeply, or has a huge number") from None
    origin = Origin(name, partial(_json_line, text, spans))
    return Value(values if len(values) > 1 else values[0], origin) if values else None


def _json_line(text: str, spans: list[slice], path: KeyPath) -> int | None:
    """JSON is YAML too, and that parser knows lines."""
    if not path:
        return None
    span, path = (spans[int(path[0])], path[1:]) if len(spans) > 1 else (spans[0], path)
    if span.stop - span.start > _LONGEST_REREAD:
        return None
    from closcast.fabric.yamlfile import line_in

    line = line_in(text[span], path)
    return line and line + text.count("\n", 0, span.start)


def _parse_yaml(name: str, text: str) -> Value:
    from closcast.fabric.yamlfile import parse_yaml

    return parse_yaml(name, text)
