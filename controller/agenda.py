"""What the core plans next. It takes a few groups at a time, so that nothing urgent waits long."""

from __future__ import annotations

import math
from collections.abc import Callable

from closcast.fabric.identifiers import ip_text
from closcast.rules.plan.planner import Planner

from .groups.catalog import Catalog
from .groups.filing import Filing
from .groups.requests import PART
from .hosts.igmp import Querier
from .install.installer import Installer

_IN_FLIGHT = 16 * PART
"""Work that can wait does so while this many strands are unfinished."""
_GATHER_SECONDS = 5
"""The longest that a prune in a block waits for the same host's other leaves."""
_COURTESY = 0.03
"""The longest that one more part waits for the switches to answer."""


class Agenda:
    def __init__(
        self,
        planner: Planner,
        catalog: Catalog,
        filing: Filing,
        querier: Querier,
        installer: Installer,
    ) -> None:
        self._planner, self._catalog, self._filing = planner, catalog, filing
        self._querier, self._installer = querier, installer
        self._waits_until: float | None = None
        self._gathered: dict[str, tuple[float, list[int]]] = {}

    @property
    def is_behind(self) -> bool:
        reports = self._querier.changed or self._querier.pruned or self._gathered
        return bool(reports) or self._filing.is_behind or any(self._planner.work_left)

    @property
    def deadline(self) -> float:
        """When there is next something to plan."""
        if self._installer.paused or not (self._querier.changed or self._next_part()):
            return math.inf
        return self._waits_until or -math.inf

    def advance(self, now: float) -> None:
        if self._querier.changed and not self._planner.work_left[0]:
            self._follow_igmp()
        if (part := self._next_part()) and self.take_turn(now):
            part(now)

    def prune(self, now: float) -> None:
        """Plan a burst of leaves as one, or each would split a block that the next empties."""
        ripe = []
        while self._querier.pruned:
            host, groups = self._querier.pruned.popitem()
            for group in groups:
                there = self._planner.at(ip_text(group))
                if any(self._planner.sharers(one.name) > 1 for one in there):
                    self._gathered.setdefault(host, (now + _GATHER_SECONDS, []))[1].append(group)
                else:
                    self._querier.changed.setdefault(host, {})[group] = None
        leaving = self._querier.leaving_hosts() if self._gathered else ()
        for host, (until, _) in list(self._gathered.items()):
            if host not in leaving or now >= until:
                ripe += self._gathered.pop(host)[1]
        if ripe:
            self._catalog.follow_igmp(ripe)

    def finish(self, now: float) -> None:
        while any(self._planner.work_left):
            self._work(now)
        self._filing.finish(now)
        while self._querier.changed:
            self._follow_igmp()

    def take_turn(self, now: float) -> bool:
        """Whether a long job may plan its next part now.

        While it plans, no answer from a switch is followed by a next step. So it first lets the
        steps that are on their way, such as those of a join, run to their end or to a pause.
        """
        self._waits_until = self._waits_until or now + _COURTESY
        if self._installer.is_writing and now < self._waits_until:
            return False
        self._waits_until = None
        return True

    def _next_part(self) -> Callable[[float], None] | None:
        """Repairs, then the groups file, then shorter routes."""
        broken, detoured = self._planner.work_left
        if not broken and self._installer.backlog >= _IN_FLIGHT:
            return None
        if not broken and self._filing.is_behind:
            return self._filing.advance
        return self._work if broken or detoured else None

    def _work(self, now: float) -> None:
        self._catalog.commit(self._planner.work(PART))

    def _follow_igmp(self) -> None:
        self._catalog.follow_igmp(self._querier.take_changed(PART))
