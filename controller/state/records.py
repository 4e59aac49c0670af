"""What the core remembers across a restart: JSON values, each under a kind and a key.

    declared    by group name: its `Declaration`
    placed      by first address, or "ADDRESS from SOURCE": the groups that share a route, and it
    members     by address: each host's IGMP or MLD filter
    steps       by serial number: an unconfirmed step of a move
    daemon      the singles: setting, base, work, drained, limits, miswired, silent, moved and
                discovered

These are the state's format. So are the field names of `Declaration`, `Group` and `Features`.
"""

from __future__ import annotations

from typing import Any

from closcast.errors import InputError

Saved = dict[str, dict[str, Any]]
Unsaved = dict[tuple[str, str], Any]
"""A value of None deletes the record."""


def damaged(name: str, cause: Exception) -> InputError:
    return InputError(
        f"{name} is damaged ({cause}): restore it from a backup, "
        "or move it away to start with no groups"
    )


class Records:
    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._singles: dict[str, Any] = dict(saved.get("daemon", {}))
        self._unsaved: Unsaved = {}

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
