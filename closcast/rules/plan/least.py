"""Finds the least flow budget at which every group fits, with few plans.

More room nearly always helps, so the search bisects. But prices change with the budget, and a
smaller one may choose poorer static rules, which leave groups more entries. So it then looks
further down: at the next few budgets, and at the largest budget of each poorer style.
"""

from __future__ import annotations

import gc
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Group
from closcast.rules.options import Options
from closcast.rules.plan.admission import Progress
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.rewiring import new_ledger
from closcast.rules.static.base import EarlierChoices
from closcast.rules.static.layout import Style

_NEARBY = 3
"""So many budgets just below the answer have been tried."""


def at_least_budget(
    fabric: Fabric, groups: Sequence[Group], options: Options, progress: Progress | None = None
) -> Planner:
    """The plan at that budget. If groups are refused even without one, it is the plan without."""
    return _BudgetSearch(fabric, groups, options, progress).run()


class _BudgetSearch:
    def __init__(
        self, fabric: Fabric, groups: Sequence[Group], options: Options, progress: Progress | None
    ) -> None:
        self._fabric, self._groups, self._progress = fabric, groups, progress
        self._options = options
        self._misfits = {0}
        self._styles: dict[int, Style | None] = {}
        self._best = self._plan(None)

    def run(self) -> Planner:
        if not _serves_all(self._best):
            return self._best
        budget = max((len(table.rules) for table in self._best.tables.values()), default=1)
        for _ in range(budget.bit_length() + 8):
            if self._fits(budget):
                break
            budget += budget // 2 + 1
        else:
            return self._best
        while True:
            below = max(misfit for misfit in self._misfits if misfit < budget)
            halfway = [(below + budget) // 2]
            candidates = halfway if budget - below > 1 else self._hopes(budget)
            if found := next(filter(self._fits, candidates), None):
                budget = found
            elif budget - below == 1:
                return self._best

    def _hopes(self, budget: int) -> Iterator[int]:
        yield from range(budget - 1, max(0, budget - 1 - _NEARBY), -1)
        while budget > 0 and (style := self._style(budget)):
            budget = bisect_left(range(budget), True, 1, key=lambda n: self._style(n) == style) - 1
            yield budget

    def _fits(self, budget: int) -> bool:
        """Only the last plan that fits is kept, which is the one of the least budget so far."""
        if budget in self._misfits:
            return False
        if not gc.isenabled():
            gc.collect()  # The plan before this one.
        try:
            planner = self._plan(budget)
        except RefusedError:  # The static rules alone do not fit.
            planner = None
        if planner and _serves_all(planner):
            self._best = planner
            return True
        self._misfits.add(budget)
        return False

    def _plan(self, budget: int | None) -> Planner:
        options = replace(self._options, flow_budget=budget)
        return Planner.load(self._fabric, self._groups, options, self._progress)

    def _style(self, budget: int) -> Style | None:
        if budget not in self._styles:
            options = replace(self._options, flow_budget=budget)
            try:
                self._styles[budget] = new_ledger(
                    self._fabric, options, EarlierChoices()
                ).base.layout.style
            except RefusedError:
                self._styles[budget] = None
                self._misfits.add(budget)
        return self._styles[budget]


def _serves_all(planner: Planner) -> bool:
    return not (planner.refused or planner.partial)
