"""What the core plans next. It takes a few groups at a time, so that nothing urgent waits long."""

from __future__ import annotations

import math
from collections.abc import Callable

from closcast.fabric.identifiers import ip_text
from closcast.rules.plan.planner import Planner, PlannerWork

from .groups.catalog import Catalog
from .groups.filing import Filing
from .groups.requests import PART
from .hosts.igmp import Querier
from .install.installer import Installer

_IN_FLIGHT = 16 * PART
"""Work that can wait does so while this many strands are unfinished."""
_SPATE = 3 * PART
"""A long run of repairs goes in larger parts, since each costs a save and some barriers."""
_GATHER_SECONDS = 5
"""The longest that a prune in a block waits for the same host's other leaves."""
_QUIET_SECONDS, _LONGEST_DEFERRAL = 0.25, 5
"""Routes are improved once nothing has been asked for so long, or they have waited for so long."""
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
        self._mark, self._idle_from, self._due_since = 0, 0.0, math.inf
        self._is_in_wave = False
        self._repaired = 0
        """The parts that have been planned of a failure's repairs, while more are to come."""
        self._gathered: dict[str, tuple[float, list[int]]] = {}

    @property
    def is_behind(self) -> bool:
        """Whether anything is left to plan but improvements."""
        reports = self._querier.changed or self._querier.pruned or self._gathered
        is_owed = self._planner.pending in (PlannerWork.REPAIR, PlannerWork.RETRY)
        return bool(reports) or self._filing.is_behind or is_owed

    @property
    def deadline(self) -> float:
        """When there is next something to plan."""
        if self._installer.paused:
            return math.inf
        if self._is_in_spate:
            return -math.inf
        if self._querier.changed or self._next_part(-math.inf):
            return self._waits_until or -math.inf
        return self._waits_until or self._idle_from if self._next_part(math.inf) else math.inf

    def advance(self, now: float) -> None:
        if self._querier.changed and self._planner.pending is not PlannerWork.REPAIR:
            self._follow_igmp()
        self._note_quiet(now)
        if (part := self._next_part(now)) and (self._is_in_spate or self._take_turn(now)):
            part(now)
        self._catalog.unmet.follow_mishaps()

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
        """Switches whose rules are to be cut anyway may as well get the best ones at once."""
        self._filing.finish(now)
        while self._querier.changed:
            self._follow_igmp()
        while self._planner.pending and not self._installer.knows_start:
            self._work(now)

    def may_ask(self, now: float) -> bool:
        """Whether a long request may plan its next part now. It waits for all repairs."""
        is_repairing = self._planner.pending is PlannerWork.REPAIR and not self._installer.paused
        return not is_repairing and self._take_turn(now)

    @property
    def _is_in_spate(self) -> bool:
        """Once the heaviest groups are back, the switches work while the next part is planned."""
        return self._repaired > 1 and self._planner.pending is PlannerWork.REPAIR

    def _take_turn(self, now: float) -> bool:
        """Whether a long job may plan its next part now.

        While it plans, no answer from a switch is followed by a next step. So it first lets the
        steps that are on their way, such as those of a join, run to their end or to a pause.
        """
        self._waits_until = self._waits_until or now + _COURTESY
        if self._installer.is_writing and now < self._waits_until:
            return False
        self._waits_until = None
        return True

    def _next_part(self, now: float) -> Callable[[float], None] | None:
        """Repairs, then the groups that wait, then the groups file, and last shorter routes."""
        pending, installer = self._planner.pending, self._installer
        if pending is not PlannerWork.REPAIR and installer.backlog >= _IN_FLIGHT:
            return None
        if pending in (PlannerWork.REPAIR, PlannerWork.RETRY):
            return self._work
        if self._filing.is_behind:
            return self._filing.advance
        is_free = self._is_in_wave or not installer.is_improving
        is_due = pending and is_free and now >= self._idle_from and not installer.is_surveyed
        return self._improve if is_due else None

    def _note_quiet(self, now: float) -> None:
        self._due_since = min(self._due_since, now) if self._planner.pending else math.inf
        if self._installer.mark != self._mark:
            self._mark, self._is_in_wave = self._installer.mark, False
            self._idle_from = min(now + _QUIET_SECONDS, self._due_since + _LONGEST_DEFERRAL)

    def _improve(self, now: float) -> None:
        """In waves, so that now and then the switches hold just what is planned."""
        self._work(now)
        self._due_since, self._is_in_wave = now, self._installer.backlog < _IN_FLIGHT // 2

    def _work(self, now: float) -> None:
        update = self._planner.work(_SPATE if self._is_in_spate else PART)
        self._repaired = self._repaired + 1 if update.repairs_follow else 0
        self._catalog.commit(update)

    def _follow_igmp(self) -> None:
        self._catalog.follow_igmp(self._querier.take_changed(PART))
