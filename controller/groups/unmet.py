"""What was asked for and is not being done. Each is logged once, and a problem while it lasts."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping

from closcast.fabric.names import some
from closcast.rules.plan.planner import Planner

from .membership import is_joined

log = logging.getLogger("closcast")

_SHOWN = 5


class Unmet:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self.changes: dict[str, str] = {}
        """For each address whose group there was no room to change, the reason."""
        self.barred: dict[str, str] = {}
        """For each address of a closed group that outsiders have joined, what to say."""
        self.silenced: dict[str, str] = {}
        """For each group whose every receiver failures have cut off, what to say."""
        self._waiting: set[str] = set()
        self._filters: set[str] = set()
        self.follow(planner.groups)

    def follow(self, names: Iterable[str]) -> None:
        """These groups have changed in the planner."""
        planner, partial = self._planner, self._planner.partial
        news, served = {}, []
        for name in names:
            reason = planner.refused.get(name) or partial.get(name)
            if reason and name not in self._waiting:
                news[name] = f"{reason}; it waits for room"
                self._waiting.add(name)
                if is_joined(group := planner.groups[name]) and group.source_specific:
                    self._filters.add(name)
            elif not reason and name in self._waiting:
                self._waiting.remove(name)
                served += [name] * (name in planner.groups)
            was_silent = self.silenced.pop(name, None)
            if name in planner.groups and planner.is_silenced(name):
                self.silenced[name] = f"group {name!r} reaches nobody: its members are cut off"
                news |= {} if was_silent else {name: self.silenced[name]}
        for text in _summary(news, "groups"):
            log.warning("%s", text)
        if served:
            log.info("there is room now for %s", some(sorted(served)))

    def take_filters(self) -> list[str]:
        """The groups of IGMP source filters that have lost their room since the last call."""
        names, self._filters = self._filters, set()
        return [name for name in names if name in self._planner.refused]

    def note(self, address: str, reason: str | None, outsiders: Mapping[str, list[str]]) -> None:
        """An address has been brought up to date, but for this reason and these closed groups."""
        barred = "; ".join(
            f"{some(hosts)} may not join {address}: group {name!r} is closed"
            for name, hosts in outsiders.items()
        )
        unserved = reason and f"{address} cannot be served in full: {reason}"
        was_served = self.changes.pop(address, None) is None
        if reason:
            self.changes[address] = reason
        if unserved and was_served:
            log.warning("%s", unserved)
        if barred != self.barred.pop(address, "") and barred:
            log.warning("%s", barred)
        self.barred |= {address: barred} if barred else {}

    def problems(self) -> Iterator[str]:
        planner = self._planner
        yield from _summary({**planner.refused, **planner.partial}, "groups wait for room")
        yield from _summary(self.changes, "changes wait for room")
        yield from _summary(self.silenced, "groups are cut off")
        yield from _summary(self.barred, "closed groups have been joined by outsiders")
        for name in map(planner.fabric.link_name, sorted(planner.held)):
            yield f"the link {name} is back, but its static rules find no room: it stays unused"
        for name in planner.cramped:
            yield f"{name} has too small a flow budget for unicast routes around these failures"


def _summary(texts: Mapping[str, str], what: str) -> Iterator[str]:
    yield from (text for text, _ in zip(texts.values(), range(_SHOWN), strict=False))
    if len(texts) > _SHOWN:
        yield f"and {len(texts) - _SHOWN:,} more {what}"
