"""What was asked for and is not being done. Each is logged once, and a problem while it lasts."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping
from traceback import walk_tb

from closcast.fabric.names import some
from closcast.rules.plan.planner import Planner

log = logging.getLogger("closcast")

_SHOWN = 5
_FAILURES_KEPT = 10_000


class Unmet:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self.barred: dict[str, str] = {}
        """For each address of a closed group that outsiders have joined, what to say."""
        self.silenced: dict[str, str] = {}
        """For each group whose every receiver failures have cut off, what to say."""
        self.together: dict[str, str] = {}
        """For one group of each pair that is not apart, what to say."""
        self.failed: dict[str, str] = {}
        """For the latest groups on which a user's code has failed, until they change, the error."""
        self._waiting: set[str] = set()
        self._logged: set[object] = set()
        self.follow(planner.groups)

    def follow(self, names: Collection[str]) -> None:
        """These groups have changed in the planner."""
        planner, news, served = self._planner, {}, []
        self.follow_mishaps()
        for name in names:
            reason = planner.refused.get(name) or planner.partial.get(name)
            if reason and name not in self._waiting:
                news[name] = f"{reason}; it waits" + " for room" * (name not in self.failed)
                self._waiting.add(name)
            elif not reason and name in self._waiting:
                self._waiting.remove(name)
                served += [name] * (name in planner.groups)
            if not reason:
                self.failed.pop(name, None)
            was_silent = self.silenced.pop(name, None)
            if name in planner.groups and planner.is_silenced(name):
                self.silenced[name] = f"group {name!r} reaches nobody: its members are cut off"
                news |= {} if was_silent else {name: self.silenced[name]}
        for text in summary(news, "groups"):
            log.warning("%s", text)
        if served:
            log.info("there is room now for %s", some(sorted(served)))
        if self.together or any(map(planner.is_paired, names)):
            self._follow_pairs()

    def follow_mishaps(self) -> None:
        """A traceback is logged once for each place in a user's code, however many groups fail."""
        for name, error in self._planner.take_mishaps().items():
            cause = error.__cause__
            lines = [line for _, line in walk_tb((cause or error).__traceback__)]
            self.failed[name] = f"group {name!r} could not be routed: {error}"
            if (place := (type(cause), *lines[-2:])) not in self._logged:
                self._logged.add(place)
                log.error("%s", self.failed[name], exc_info=cause)
            if len(self.failed) > _FAILURES_KEPT:
                del self.failed[next(iter(self.failed))]

    def _follow_pairs(self) -> None:
        groups, meeting, before = self._planner.groups, self._planner.together, self.together
        met = {(name, groups[other].address) for name, other in self._planner.meetings}

        def speaks(name: str) -> bool:
            """Of two that name each other, only the first does."""
            other = groups.get(groups[name].apart_from or "")
            if other is None or (name, other.address) not in met:
                return False
            return other.apart_from != name or name < other.name or other.name not in meeting

        self.together = {name: text for name, text in meeting.items() if speaks(name)}
        news = {name: text for name, text in self.together.items() if name not in before}
        for text in summary(news, "pairs are not apart"):
            log.warning("%s", text)
        if parted := sorted(before.keys() - self.together.keys()):
            log.info("apart from their partners again: %s", some(parted))

    def note(self, address: str, outsiders: Mapping[str, list[str]]) -> None:
        """These hosts have joined the closed groups at an address."""
        barred = "; ".join(
            f"{some(hosts)} may not join {address}: group {name!r} is closed"
            for name, hosts in outsiders.items()
        )
        if barred != self.barred.pop(address, "") and barred:
            log.warning("%s", barred)
        self.barred |= {address: barred} if barred else {}

    def problems(self) -> Iterator[str]:
        planner = self._planner
        yield from summary(planner.refused, "groups wait for room")
        yield from summary(planner.partial, "changes wait for room")
        failed = {name: text for name, text in self.failed.items() if name not in self._waiting}
        yield from summary(failed, "groups could not be routed")
        yield from summary(self.silenced, "groups are cut off")
        yield from summary(self.together, "pairs are not apart")
        yield from summary(self.barred, "closed groups have been joined by outsiders")
        for name in map(planner.fabric.link_name, sorted(planner.held)):
            yield f"the link {name} is back, but its static rules find no room: it stays unused"
        for name in planner.cramped:
            yield f"{name} has too small a flow budget for unicast routes around these failures"


def summary(texts: Mapping[str, str], what: str) -> Iterator[str]:
    """The first few, and how many more there are."""
    yield from (text for text, _ in zip(texts.values(), range(_SHOWN), strict=False))
    if len(texts) > _SHOWN:
        yield f"and {len(texts) - _SHOWN:,} more {what}"
