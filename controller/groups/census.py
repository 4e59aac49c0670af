"""How the groups are carried, for `status`. Only those that have changed are counted again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from closcast.rules.plan.planner import Planner


class Census:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._encoding_of: dict[str, str] = {}
        self._uncounted = set(planner.groups)
        self._layout: object = None
        self._parts: dict[str, int] = {}
        self.encodings: Counter[str] = Counter()
        self.cut_off: dict[str, list[str]] = {}
        self.rates: dict[str, float] = {}
        """Of the groups that have one and are served."""

    def outdate(self, names: Iterable[str]) -> None:
        self._uncounted.update(names)

    def count(self, most: int) -> bool:
        """Count so many groups, lest repairs wait. Returns whether all are counted."""
        self._follow_failures()
        planner = self._planner
        for _ in range(min(most, len(self._uncounted))):
            name = self._uncounted.pop()
            if before := self._encoding_of.pop(name, None):
                self.encodings[before] -= 1
                self.cut_off.pop(name, None)
                self.rates.pop(name, None)
            if group := planner.groups.get(name):
                self._encoding_of[name] = encoding = planner.encoding(name)
                self.encodings[encoding] += 1
                if unreachable := planner.unreachable(name):
                    self.cut_off[name] = unreachable
                if group.rate and name not in planner.refused:
                    self.rates[name] = group.rate
        self.encodings = +self.encodings
        return not self._uncounted

    def _follow_failures(self) -> None:
        """Who is cut off changes only with the part of the fabric that each host is in."""
        if (layout := self._planner.base.layout) is not self._layout:
            parts = {host: layout.component[home[0]] for host, home in layout.homes.items()}
            if parts != self._parts:
                self.outdate(self._planner.groups)
            self._layout, self._parts = layout, parts
