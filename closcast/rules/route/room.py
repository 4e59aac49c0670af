"""Room: how many entries each switch has left, and what one is worth.

An entry is free while a table is filling slower than it can afford. Past that pace its price
climbs steeply, so a crowded table keeps its last entries for the groups that save most by them,
and for those that cannot do without.
"""

from collections.abc import Callable, Sequence
from math import exp
from typing import NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model.route import Route, Rules
from closcast.trees import Load

Price = Callable[[int], float]
"""A switch's price for one entry, in link crossings."""
FULL = 1e12
"""The price of an entry that a switch does not have."""
OPEN_ENDED = 0.25
"""The horizon when the future is unknown: optional entries get dear once a table is 80% full."""


class Shortage(NamedTuple):
    entries: int
    switch: int


class Room:
    def __init__(self, fabric: Fabric, capacity: Sequence[int], spare: Sequence[int]) -> None:
        self.used = [0] * len(fabric.switches)
        self.spare = spare
        """The entries that each switch keeps free for moves."""
        self.reserve = 0
        """The further entries that only a route which is there already may keep or split into."""
        self.load = Load.empty(fabric)
        self.horizon = OPEN_ENDED
        """The demand still to come, as a multiple of the demand so far."""
        self.typical_weight: float | None = None
        """The weight of the groups still to come; by default, the mean of those placed."""
        self._weight, self._routes = 0.0, 0
        self.resize(capacity)

    def resize(self, capacity: Sequence[int]) -> None:
        self.capacity = capacity
        """Each switch's budget less its static rules."""
        self.limit = [max(0, most - kept) for most, kept in zip(capacity, self.spare, strict=True)]
        self.smallest = min(self.limit, default=0)
        pairs = zip(self.used, self.limit, strict=True)
        self.load.tables[:] = [used / limit if limit else 1 for used, limit in pairs]

    def take(self, route: Route, times: int = 1) -> None:
        """Count a route's entries and traffic, or with -1 stop counting them."""
        used, limit, tables, links = self.used, self.limit, self.load.tables, self.load.links
        for switch, rules in route.rules.items():
            used[switch] = count = used[switch] + times * len(rules)
            tables[switch] = count / limit[switch] if limit[switch] else 1
        weight = route.weight * times
        for link in route.links:
            links[link] += weight
        self._weight += weight
        self._routes += times

    def shortage(self, route: Route, had: Rules | None) -> Shortage | None:
        """The switch that lacks most entries for a route, if any does.

        Where it `had` as many, a route may have them even out of the spare ones. With None, it may
        have those anywhere.
        """
        used, limit, reserve, worst = self.used, self.limit, self.reserve, None
        for switch, rules in route.rules.items():
            wanted = used[switch] + len(rules)
            if wanted + reserve > limit[switch]:
                entitled = had is None or len(rules) <= len(had.get(switch, ()))
                if not entitled or wanted > self.capacity[switch]:
                    kept = 0 if entitled else self.spare[switch] + reserve
                    lack = Shortage(wanted + kept - self.capacity[switch], switch)
                    worst = lack if worst is None or lack.entries > worst.entries else worst
        return worst

    def price(self, weight: float) -> Price:
        """What an entry costs a group of this weight, in crossings of one of its packets."""
        used, limit, reserve, horizon = self.used, self.limit, self.reserve, self.horizon
        typical = self.typical_weight or (self._weight / self._routes if self._routes else weight)
        scale = max(typical, 0) / weight

        def price(switch: int) -> float:
            free = limit[switch] - used[switch] - reserve
            if free <= 0:
                return FULL
            pace = used[switch] * horizon / free  # 1 fills the table just as the demand ends.
            return 0 if pace < 0.8 else scale * exp(16 * (pace if pace < 1.6 else 1.6) - 14.3)

        return price
