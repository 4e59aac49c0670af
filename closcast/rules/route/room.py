"""Room: how many entries each switch has left, and what one is worth.

An entry is free while a table is filling slower than it can afford. Past that pace its price
climbs steeply, so a crowded table keeps its last entries for the groups that save most by them,
and for those that cannot do without.
"""

from collections.abc import Sequence
from math import exp

from closcast.fabric import Fabric
from closcast.rules.model.route import Route
from closcast.rules.route.fringe import Price
from closcast.trees import Load

UNLIMITED = 1 << 30
FULL = 1e12
"""The price of an entry that a switch does not have."""
OPEN_ENDED = 0.25
"""The horizon when the future is unknown: optional entries get dear once a table is 80% full."""


class Room:
    def __init__(self, fabric: Fabric, capacity: Sequence[int], spare: Sequence[int]) -> None:
        self.used = [0] * len(fabric.switches)
        self.load = Load.empty(fabric)
        self.horizon = OPEN_ENDED
        """The demand still to come, as a multiple of the demand so far."""
        self.typical_weight: float | None = None
        """The weight of the groups still to come; by default, the mean of those placed."""
        self._weight, self._routes = 0.0, 0
        self.resize(capacity, spare)

    def resize(self, capacity: Sequence[int], spare: Sequence[int]) -> None:
        self.capacity, self.spare = capacity, spare
        """Each switch's budget less its static rules, and the part of that kept for moves."""
        self.limit = [max(0, most - kept) for most, kept in zip(capacity, spare, strict=True)]
        self.load.tables[:] = map(self._fill, range(len(self.used)))

    def take(self, route: Route, times: int = 1) -> None:
        """Count a route's entries and traffic."""
        used, tables, links = self.used, self.load.tables, self.load.links
        for switch, rules in route.rules.items():
            used[switch] += times * len(rules)
            tables[switch] = self._fill(switch)
        weight = route.weight * times
        for link in route.links:
            links[link] += weight
        self._weight += weight
        self._routes += times

    def give(self, route: Route) -> None:
        self.take(route, times=-1)

    def shortage(self, route: Route, had: Route | None = None) -> tuple[int, int] | None:
        """A switch that cannot hold a route, and by how many entries.

        Where a group `had` as many entries, it may keep them even out of the spare ones.
        """
        for switch, rules in route.rules.items():
            wanted = self.used[switch] + len(rules)
            if wanted > self.limit[switch]:
                keeps = had is not None and len(rules) <= len(had.rules.get(switch, ()))
                if not keeps or wanted > self.capacity[switch]:
                    return switch, wanted + self.spare[switch] - self.capacity[switch]
        return None

    def price(self, weight: float) -> Price:
        """What an entry costs a group of this weight, in crossings of one of its packets."""
        used, limit, horizon = self.used, self.limit, self.horizon
        typical = self.typical_weight or (self._weight / self._routes if self._routes else weight)
        scale = typical / weight if weight else 1e3

        def price(switch: int) -> float:
            free = limit[switch] - used[switch]
            if free <= 0:
                return FULL
            pace = used[switch] * horizon / free  # 1 fills the table just as the demand ends.
            return 0 if pace < 0.8 else scale * exp(16 * min(pace, 1.6) - 14.3)

        return price

    def _fill(self, switch: int) -> float:
        return self.used[switch] / self.limit[switch] if self.limit[switch] else 1
