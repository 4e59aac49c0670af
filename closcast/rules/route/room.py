"""Room: what is taken of each table and each link, and what more of either costs.

An entry is free while a table is filling slower than it can afford. Past that pace its price
climbs steeply, so a crowded table keeps its last entries for the groups that save most by them,
and for those that cannot do without. A link's toll climbs as it nears the fullest link's load.
Both are counted in link crossings, so the cheapest route is the best.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from math import ceil, exp, inf
from types import MappingProxyType
from typing import NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model.route import Route
from closcast.rules.route.reservations import Claim, Reservations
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
_NUISANCE, _MOST_SCALE = 1e9, 1e3
"""Moving another group is dearer than any free entry, however light the group that asks."""
_ON_RESERVED = 1e5
"""What a group without a rate pays for an arc that others have reserved, and one of a pool for a
link that the rest of it has not."""
_BUSY = 0.5
"""A link is busy once it carries this share of its rate."""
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
    """The traffic that it would cost other groups to make room in a full resource."""
    buys: bool = False
    """A route that fits is no better for that than one which must pay what is asked."""
    closed: frozenset[int] = frozenset()
    """The resources of which it may have no more than it had."""
    barred: frozenset[int] = frozenset()
    """Those of which it may have none."""
    passing: Entries = NO_ENTRIES
    """Entries that are in use for the moment, though no route counts them."""
    thorough: bool = False
    """Compare every kind of route, and do not stop at one that fits."""
    overdraft: int = 0
    """The spare entries that it may take on each switch, since others will make way afterwards."""
    detours: bool = True
    """Its tree may be longer, to go round what is full or dear."""
    together: bool = False
    """It may meet the groups that it should keep apart from, if it has no other way."""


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
        self.reservations = Reservations(fabric.intact)
        usual, self.slowness = _slowness(fabric.intact)
        self.busy = _BUSY * usual / 1000
        """The fill of a busy arc. Weights are kbit/s."""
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
        arcs, shares = route.traffic
        for arc, share in zip(arcs, shares or repeat(1.0), strict=False):
            fill[arc] = now = fill[arc] + weight * share * slowness[arc]
            if now > peak:
                peak = now
        self.peak = peak
        self.traffic += weight * route.cost
        self._weight += weight
        self._routes += times

    @contextmanager
    def without(self, route: Route, weight: float) -> Iterator[None]:
        """Meanwhile a route's traffic does not count, though its entries do."""
        self.take(route, weight, -1)
        self.take(route, 0)
        try:
            yield
        finally:
            self.take(route, 0, -1)
            self.take(route, weight)

    def find_peak(self) -> float:
        self.peak = max(self.arcs, default=0)
        return self.peak

    def reference(self, weight: float) -> float:
        """What tolls are measured against: the fullest arc, or if that is overloaded, less."""
        peak = max(self.peak, weight)
        return max(min(peak, self.busy / _BUSY), peak / 4)

    def taken(self, resource: int) -> int:
        return self.reservations.taken[~resource] if resource < 0 else self.used[resource]

    def spare_rate(self, arc: int, had: Entries, pooled: Claim, terms: Terms) -> float:
        """The bits a second that a new route may claim, with those that its pool has reserved."""
        shared = pooled.get(arc, 0)
        most = max(had.get(~arc, 0), shared) if ~arc in terms.closed else inf
        return min(0 if ~arc in terms.barred else most, self.reservations.free(arc) + shared)

    def overbooked(self, claim: Claim, had: Entries, pooled: Claim, terms: Terms) -> dict[int, int]:
        """What each arc, as a resource, lacks for a claim."""
        lacks = ((a, rate - self.spare_rate(a, had, pooled, terms)) for a, rate in claim.items())
        return {~arc: ceil(lack) for arc, lack in lacks if lack > 0}

    def surcharge(
        self, rate: float | None, had: Entries, pooled: Claim, terms: Terms, *, both_ways: bool
    ) -> Callable[[int], float] | None:
        """What each arc costs a group beyond its toll, if any may."""
        reserved = self.reservations.taken

        def one_way(arc: int) -> float:
            if rate is None:
                return _ON_RESERVED * (arc in reserved)
            if rate <= self.spare_rate(arc, had, pooled, terms):
                return _ON_RESERVED * bool(pooled and arc not in pooled and arc ^ 1 not in pooled)
            return 100 * FULL if ~arc in terms.barred else _asked(terms, ~arc, 1)

        def either_way(arc: int) -> float:
            return max(one_way(arc), one_way(arc ^ 1))

        return cache(either_way if both_ways else one_way) if rate or reserved else None

    def strain(self, route: Route, weight: float, peak: float, *, reserves: bool) -> float:
        """The tolls that a route pays where it lies."""
        load, reserved = Load((), self.arcs, self.slowness, weight, peak), self.reservations.taken
        tolls = -sum([load.toll([arc], -share) for arc, share in route.traffic.items()])
        return tolls + _ON_RESERVED * (not reserves) * len(reserved.keys() & route.traffic.arcs)

    def free(self, switch: int, terms: Terms) -> int:
        """The entries that a new route may take."""
        most = self.limit[switch] - self.reserve + terms.overdraft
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
        scale = min(max(typical, 0) / weight, _MOST_SCALE)

        def price(switch: int) -> float:
            if (free := self.free(switch, terms)) > 0:
                pace = used[switch] * horizon / free  # 1 fills the table just as the demand ends.
                if pace < 0.8:
                    return 0
                # Any steeper, and chance would decide who gets the dearest entries.
                return scale * (exp(16 * pace - 14.3) if pace < 0.98 else 22 * (pace - 0.8))
            if switch in terms.barred:
                return 100 * FULL
            if switch in had:
                return 0
            return _asked(terms, switch, weight)

        if terms.closed or terms.barred:
            tables = tables.copy()
            for switch in terms.closed - had.keys() | terms.barred:
                if switch >= 0:
                    tables[switch] = 1 + (switch in terms.barred)
        peak = max(terms.peak, weight / 4) if terms.peak else self.reference(weight)
        priced = _Prices(price).__getitem__ if terms.ask or terms.thorough else price
        return Load(tables, self.arcs, self.slowness, weight, peak, priced, (), terms.thorough)


def _asked(terms: Terms, resource: int, weight: float) -> float:
    """The price of room in a full resource."""
    if not terms.ask or (loss := terms.ask(resource) / weight) == inf:
        return FULL
    return min(loss, FULL) if terms.buys else _NUISANCE * (1 + min(loss, 100))


@per_fabric
def _slowness(fabric: Fabric) -> tuple[float, Sequence[float]]:
    """The usual rate between switches, and for each arc that over its own, if it has one."""
    pairs = zip(fabric.links, fabric.ends, strict=True)
    rates = Counter(link.rate for link, ends in pairs if link.rate and fabric.is_switch(max(ends)))
    usual = max(rates, key=lambda rate: (rates[rate], rate), default=inf)
    ratios = (usual / link.rate if link.rate and rates else 1 for link in fabric.links)
    return usual, array("d", [ratio for ratio in ratios for _ in "ab"])
