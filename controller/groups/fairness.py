"""Fair shares of full tables: a port that has joined very many groups gives way to the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from closcast.fabric import Group
from closcast.rules.plan.admission import Greed
from closcast.rules.plan.planner import Planner

from .membership import is_joined

LEAST_SHARE = 8
"""No port gives way while it has this few groups, or its even share of the smallest table."""


class Shares:
    """How many served groups each host has by IGMP alone. A block of them counts as one."""

    def __init__(self, planner: Planner, addresses: Iterable[str]) -> None:
        self._held: dict[str, float] = defaultdict(float)
        for group in (group for address in addresses for group in planner.at(address)):
            if is_joined(group) and group.name not in planner.refused:
                for host in group.receivers:
                    self._held[host] += 1 / planner.sharers(group.name)
        budgets = filter(None, map(planner.flow_budget, planner.tables))
        even = min(budgets, default=0) // max(len(planner.fabric.hosts), 1)
        self._least, self._most = max(LEAST_SHARE, even), max(self._held.values(), default=0)

    def claim(self, group: Group) -> int:
        """What its most modest member has. A declared group has nothing to answer for."""
        held = (self._held.get(host, 0) for host in group.receivers if is_joined(group))
        return round(min(held, default=0))

    def against(self, group: Group) -> Greed | None:
        """How strongly other groups should give way to this one; None if none should."""
        bar = max(self._least, self.claim(group) + 1)
        if self._most <= bar:
            return None
        return lambda other: max(0, self.claim(other) - bar)
