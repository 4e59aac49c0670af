"""Room: what is taken of each table and each link, and what more of either costs.

An entry is free while a table is filling slower than it can afford. Past that pace its price
climbs steeply, so a crowded table keeps its last entries for the groups that save most by them,
and for those that cannot do without. A link's toll climbs as it nears the fullest link's load.
Both are counted in link crossings, so the cheapest route is the best.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import exp
from types import MappingProxyType
from typing import NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model.route import Route
from closcast.rules.static.base import Base
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import WayUp
from closcast.trees import Load
from closcast.trees.graph import per_fabric

Price = Callable[[int], float]
"""A switch's price for one entry, in link crossings."""
Entries = Mapping[int, int]
"""Switch -> a number of flow entries."""

NO_ENTRIES: Entries = MappingProxyType({})
FULL = 1e12
"""The price of an entry that a switch does not have."""
OPEN_ENDED = 0.25
"""The horizon when the future is unknown: optional entries get dear once a table is 80% full."""


class Terms(NamedTuple):
    """On what a route is searched for."""

    layout: Layout
    way_up: WayUp | None
    horizon: float = OPEN_ENDED
    """The demand still to come, as a multiple of the demand so far."""
    typical: float | None = None
    """The weight of the groups still to come; by default, the mean of those placed."""
    peak: float | None = None
    """The load that tolls are measured against; by default, the fullest link's."""
    ask: Callable[[int], float] | None = None
    """The traffic that it would cost other groups to give up an entry on a full switch."""
    buys: bool = False
    """A route that fits is no better for that than one which must pay what is asked."""
    closed: frozenset[int] = frozenset()
    """The switches on which it may have no more entries than it had."""
    barred: frozenset[int] = frozenset()
    """Those on which it may have none."""
    passing: Entries = NO_ENTRIES
    """Entries that are in use for the moment, though no route counts them."""
    thorough: bool = False
    """Compare every kind of route, and do not stop at one that fits."""


class _Prices(dict[int, float]):
    """A long search asks for the same few prices again and again."""

    def __init__(self, price: Price) -> None:
        self._price = price

    def __missing__(self, switch: int) -> float:
        return self.setdefault(switch, self._price(switch))


class Room:
    def __init__(self, base: Base, spare: Sequence[int]) -> None:
        fabric = base.layout.fabric
        self.used = [0] * len(fabric.switches)
        self.spare = spare
        """The entries that each switch keeps free for moves."""
        self.reserve = 0
        """The further entries that it keeps for splitting a block."""
        self.slowness = _slowness(fabric.intact)
        self.arcs = array("d", [0]) * len(self.slowness)
        """Each direction's traffic times its slowness."""
        self.peak = 0.0
        """No arc is fuller."""
        self.traffic = 0.0
        """The weighted crossings of all routes."""
        self._weight, self._routes = 0.0, 0
        self.resize(base)

    def resize(self, base: Base) -> None:
        self.idle = base.idle
        self.capacity = capacity = base.capacity
        """Each switch's budget less its static rules."""
        self.limit = [max(0, most - kept) for most, kept in zip(capacity, self.spare, strict=True)]
        self.smallest = min(self.limit, default=0)
        pairs = zip(self.used, self.limit, strict=True)
        self.tables = [used / limit if limit else 1 for used, limit in pairs]

    def take(self, route: Route, weight: float, times: int = 1) -> None:
        """Count a route's entries and traffic, or with -1 stop counting them."""
        used, limit, tables = self.used, self.limit, self.tables
        for switch, entries in route.entries.items():
            used[switch] = count = used[switch] + times * entries
            tables[switch] = count / limit[switch] if limit[switch] else 1
        fill, slowness, peak, weight = self.arcs, self.slowness, self.peak, weight * times
        for arc, share in route.traffic.items():
            fill[arc] = now = fill[arc] + weight * share * slowness[arc]
            if now > peak:
                peak = now
        self.peak = peak
        self.traffic += weight * route.cost
        self._weight += weight
        self._routes += times

    def find_peak(self) -> float:
        self.peak = max(self.arcs, default=0)
        return self.peak

    def free(self, switch: int, terms: Terms) -> int:
        """The entries that a new route may take."""
        most = self.limit[switch] - self.reserve
        if switch in terms.passing:
            most = min(most, self.capacity[switch] - terms.passing[switch])
        free = most - self.used[switch]
        return min(free, 0) if switch in terms.closed or switch in terms.barred else free

    def lacks(self, entries: Entries, had: Entries, terms: Terms) -> dict[int, int]:
        """What each switch lacks for a route. Where it `had` as many, it may have spare ones."""
        lacks = {}
        for switch, count in entries.items():
            if count > (free := self.free(switch, terms)):
                if switch in had and switch not in terms.barred:
                    free = max(free, min(had[switch], self.vacant(switch, terms)))
                if count > free:
                    lacks[switch] = count - free
        return lacks

    def vacant(self, switch: int, terms: Terms) -> int:
        """The entries that are really unused, the spare ones included."""
        return self.capacity[switch] - terms.passing.get(switch, 0) - self.used[switch]

    def load(self, weight: float, had: Entries, terms: Terms) -> Load:
        """The prices for a group of this weight, in crossings of one of its packets."""
        used, horizon, tables = self.used, terms.horizon, self.tables
        typical = terms.typical or (self._weight / self._routes if self._routes else weight)
        scale = max(typical, 0) / weight

        def price(switch: int) -> float:
            if (free := self.free(switch, terms)) > 0:
                pace = used[switch] * horizon / free  # 1 fills the table just as the demand ends.
                return 0 if pace < 0.8 else scale * exp(16 * (pace if pace < 1.6 else 1.6) - 14.3)
            if switch in terms.barred:
                return 100 * FULL
            if switch in had:
                return 0
            return min(FULL, terms.ask(switch) / weight) if terms.ask else FULL

        if terms.closed or terms.barred:
            tables = tables.copy()
            for switch in terms.closed - had.keys() | terms.barred:
                tables[switch] = 1 + (switch in terms.barred)
        peak = terms.peak or max(self.peak, weight)
        priced = _Prices(price).__getitem__ if terms.ask or terms.thorough else price
        return Load(tables, self.arcs, self.slowness, weight, peak, priced, (), terms.thorough)


@per_fabric
def _slowness(fabric: Fabric) -> Sequence[float]:
    """For each arc, the usual rate between switches over its own. No rate counts as the usual."""
    pairs = zip(fabric.links, fabric.ends, strict=True)
    rates = Counter(link.rate for link, ends in pairs if link.rate and fabric.is_switch(max(ends)))
    usual = rates.most_common(1)[0][0] if rates else 1
    return array("d", [usual / (link.rate or usual) for link in fabric.links for _ in "ab"])
