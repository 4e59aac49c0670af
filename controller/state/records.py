"""What the core remembers across a restart: JSON values, each under a kind and a key.

    declared    by group name: its `Declaration`
    placed      by first address, or "ADDRESS from SOURCE": the groups that share a route, and it
    members     by address: each host's IGMP or MLD filter
    steps       by serial number: an unconfirmed step of a move
    daemon      the singles: setting, base, work, drained, limits, miswired, silent, lossy,
                moved, discovered and untried

These are the state's format. So are the field names of `Declaration`, `Group` and `Features`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice
from typing import Any

from closcast.errors import ClosCastError, InputError

KINDS = "daemon", "declared", "members", "placed", "steps"
"""In the order in which a whole state is read."""
PAGE = 2000

Saved = dict[str, dict[str, Any]]
Unsaved = dict[tuple[str, str], Any]
"""A value of None deletes the record."""
Page = Unsaved | None
"""None says: forget every page so far, for the whole state follows."""


class StoreError(ClosCastError):
    """The store cannot be used just now. This says nothing against the state in it."""


class NotSavedError(StoreError):
    """A write has not happened, and never will."""


class MaybeSavedError(StoreError):
    """A write may have happened. It cannot happen after a later one has succeeded."""


class LeaseStatus(Enum):
    OURS = auto()
    LOST = auto()
    UNKNOWN = auto()
    """The database does not answer."""


def damaged(name: str, cause: object) -> InputError:
    return InputError(
        f"{name} is damaged ({cause}): restore it from a backup, "
        "or move it away to start with no groups"
    )


def decoded(name: str, rows: Iterable[tuple[Any, ...]]) -> Unsaved:
    """From rows of kind, key and JSON, which is None for a deletion. `name` is the state's."""
    records: Unsaved = {}
    try:
        for kind, key, text in rows:
            if kind not in KINDS or not isinstance(key, str):
                raise ValueError(f"it has an unknown record, {kind!r} {key!r}")
            records[kind, key] = value = None if text is None else json.loads(text)
            if value is None and text is not None:
                raise ValueError(f"the record {kind!r} {key!r} is empty")
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged(name, error) from None
    return records


def flattened(saved: Saved) -> Unsaved:
    return {(kind, key): value for kind in KINDS for key, value in saved.get(kind, {}).items()}


def paged(records: Unsaved) -> Iterator[Unsaved]:
    items = iter(records.items())
    while page := dict(islice(items, PAGE)):
        yield page


def gathered(pages: Iterable[Page]) -> Saved:
    """The state that the pages add up to."""
    saved: Saved = {}
    for page in pages:
        if page is None:
            saved = {}
        for (kind, key), value in (page or {}).items():
            if value is None:
                saved.get(kind, {}).pop(key, None)
            else:
                saved.setdefault(kind, {})[key] = value
    return {kind: records for kind, records in saved.items() if records}


class Records:
    def __init__(self) -> None:
        self._singles: dict[str, Any] = {}
        self._saved: Saved = {"daemon": self._singles}
        self._unsaved: Unsaved = {}

    def follow(self, kind: str, records: dict[str, Any]) -> None:
        """Take in what another run has written."""
        saved = self._saved.setdefault(kind, {})
        for key, value in records.items():
            saved.pop(key, None) if value is None else saved.update({key: value})

    def saved(self, kind: str) -> dict[str, Any]:
        """What the last run left of one kind. It is handed out once, to keep memory free."""
        return self._saved.pop(kind, {})

    def put(self, kind: str, key: str, value: Any) -> None:
        self._unsaved[kind, key] = value

    def single(self, key: str, default: Any = None) -> Any:
        """A record that is one of a kind."""
        return self._singles.get(key, default)

    def put_single(self, key: str, value: Any) -> None:
        if self._singles.get(key) != value:
            self.put("daemon", key, value)
        self._singles[key] = value

    def take_unsaved(self) -> Unsaved:
        unsaved, self._unsaved = self._unsaved, {}
        return unsaved
