"""The encodings. Adding one is a new file here and a line in this table."""

from collections.abc import Callable

from closcast.fabric.plugins import resolve
from closcast.rules.model.route import Route
from closcast.rules.route.encodings import auto, bitmap, exact, header, own, prefix
from closcast.rules.route.request import Encoding, Request

ENCODINGS = {
    "auto": Encoding(auto.route, shares=True),
    "bitmap": Encoding(bitmap.route),
    "exact": Encoding(exact.route, bitmaps=False),
    "header": Encoding(header.route),
    "merge": Encoding(exact.route, bitmaps=False, shares=True),
    "prefix": Encoding(prefix.route, bitmaps=False, static=prefix.static_rules),
}


def find_encoding(name: str | Callable[[Request], Route]) -> Encoding:
    """One of ours by name, or a user's `Encoding` or function, as it is or as `file.py:name`."""
    found = resolve(name, ENCODINGS, "encoding") if isinstance(name, str) else name
    encoding = found if isinstance(found, Encoding) else Encoding(found)
    return encoding if encoding in ENCODINGS.values() else own.checked(encoding)
