"""Where each switch sends the traffic for each leaf, on a whole fabric and on a damaged one.

A whole fabric uses cheapest paths, or those that its shape prescribes. A failure is repaired where
it is: the switch that lost its next hop takes the shortest detour to a switch whose own route still
works. That costs a rule or two, where cheapest paths would cost one on every leaf.

A set of leaves is a bit mask over switch nodes, so that all destinations are routed at once.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from closcast.fabric.model import Fabric
from closcast.fabric.routing import has_routing, next_switch
from closcast.trees import components

UP = -1
"""In place of a link: any of the switch's uplinks."""

_Path = tuple[tuple[int, int], ...]
"""Each switch on the way, with the link by which it goes on."""


@dataclass(slots=True)
class Routes:
    """One switch's. Whichever uplinks the switches choose, no route loops."""

    uplinks: list[int]
    hops: dict[int, int]
    """A link, or UP -> the leaves that lie that way."""


def whole_routes(fabric: Fabric) -> list[Routes]:
    """Each switch's routes while no link is down."""
    switches = range(len(fabric.switches))
    leaves = [s for s in switches if not all(fabric.is_switch(n) for n, _ in fabric.adjacent[s])]
    if has_routing(fabric):
        return [_prescribed(fabric, switch, leaves) for switch in switches]
    ways = _cheapest_ways(fabric, leaves)
    return [_choose(fabric, switch, ways[switch]) for switch in switches]


def repaired_routes(fabric: Fabric, whole: list[Routes]) -> list[Routes]:
    """Each switch's routes over live links. A leaf that is cut off has no detour, and no loop."""
    if not any(fabric.is_switch(max(fabric.ends[link])) for link in fabric.down):
        return whole
    return _Repair(fabric, whole).run()


def scatter(*numbers: int) -> int:
    """A hash that is the same on every run, so that a restart finds the same routes."""
    mixed = 0
    for number in numbers:
        mixed = (mixed + number + 1) * 0x9E3779B97F4A7C15 % 2**64
        mixed ^= mixed >> 32
    return mixed


def _prescribed(fabric: Fabric, switch: int, leaves: list[int]) -> Routes:
    link_to = dict(fabric.adjacent[switch])
    hops: dict[int, int] = defaultdict(int)
    for leaf in leaves:
        if leaf != switch:
            hops[link_to[next_switch(fabric, switch, leaf)]] |= 1 << leaf
    return Routes([], dict(hops))


def _cheapest_ways(fabric: Fabric, leaves: list[int]) -> list[dict[int, int]]:
    """For each switch, link -> the leaves to which it starts a cheapest path. Dijkstra's method."""
    count = len(fabric.switches)
    ways: list[dict[int, int]] = [defaultdict(int) for _ in range(count)]
    reached = [0] * count
    distances: list[float] = []
    offers: dict[float, dict[int, dict[int, int]]] = {}

    def reach(switch: int, fresh: int, distance: float) -> None:
        reached[switch] |= fresh
        for peer, link in fabric.adjacent[switch]:
            if peer < count and fresh & ~reached[peer]:
                further = round(distance + fabric.links[link].cost, 9)
                if further not in offers:
                    offers[further] = defaultdict(dict)
                    heapq.heappush(distances, further)
                offered = offers[further][peer]
                offered[link] = offered.get(link, 0) | fresh

    for leaf in leaves:
        reach(leaf, 1 << leaf, 0)
    while distances:
        distance = heapq.heappop(distances)
        for switch, offered in offers.pop(distance).items():
            unknown, fresh = ~reached[switch], 0
            for link, some in offered.items():
                if some := some & unknown:
                    ways[switch][link] |= some
                    fresh |= some
            reach(switch, fresh, distance)
    return ways


def _choose(fabric: Fabric, switch: int, ways: dict[int, int]) -> Routes:
    """UP where all uplinks are equally good, and one link for each other leaf."""
    uplinks = _uplinks(fabric, switch)
    taken = -1 if uplinks else 0
    for link in uplinks:
        taken &= ways.get(link, 0)
    hops = {UP: taken} if taken else {}
    first_links = dict(reversed(fabric.adjacent[switch]))
    for link in _rotated(sorted(ways), scatter(switch)):
        peer = fabric.peer(switch, link)
        # Of parallel links down, the first stands for all: `tables` deals the others their share.
        first = first_links[peer]
        stands_in = fabric.tiers[peer] < fabric.tiers[switch] and ways.get(first) == ways[link]
        if leaves := ways[link] & ~taken:
            hops[first if stands_in else link] = leaves
            taken |= leaves
    return Routes(uplinks if UP in hops else [], hops)


def _uplinks(fabric: Fabric, switch: int) -> list[int]:
    """In an order that means the same on every switch of a tier, however it is cabled."""
    ranks: Counter[int] = Counter()
    order = []
    for peer, link in fabric.adjacent[switch]:
        if fabric.tiers[peer] > fabric.tiers[switch]:
            ranks[peer] += 1
            order.append((ranks[peer], peer, link))
    return [link for _, _, link in sorted(order)]


def _rotated(items: list[int], turn: int) -> list[int]:
    start = turn % len(items) if items else 0
    return items[start:] + items[:start]


class _Repair:
    """Grows, for each switch, the set of leaves that all its routes are sure to reach.

    A detour always ends at a switch that is sure already, so it cannot make a loop. Short detours
    come first, since each may make the longer ones needless.
    """

    def __init__(self, fabric: Fabric, whole: list[Routes]) -> None:
        self.fabric = fabric
        count = len(whole)
        self.peers = [
            {link: peer for peer, link in adjacent if peer < count}
            for adjacent in fabric.adjacent[:count]
        ]
        self.routes = [Routes([], dict(routes.hops)) for routes in whole]
        for switch in sorted(range(count), key=lambda switch: -fabric.tiers[switch]):
            live = [link for link in whole[switch].uplinks if link not in fabric.down]
            useful = [link for link in live if self._leads_on(self.peers[switch][link])]
            self.routes[switch].uplinks = useful or live
        self.sure = [1 << switch for switch in range(count)]
        self.broken = self._take_broken()

    def run(self) -> list[Routes]:
        self._spread(range(len(self.routes)))
        length = 1
        while self.broken:
            detours = [
                detour
                for (switch, hop), leaves in self.broken.items()
                for detour in self._detours(switch, leaves, scatter(switch, hop), length)
            ]
            # They are all found before any is taken, so that they do not pile onto the first.
            for path, leaves in detours:
                self._take(path, leaves)
            self._spread(switch for path, _ in detours for switch, _ in path)
            left = {key: leaves & ~self.sure[key[0]] for key, leaves in self.broken.items()}
            self.broken = {key: leaves for key, leaves in left.items() if leaves}
            length += not detours
        return self.routes

    def _leads_on(self, upper: int) -> bool:
        routes = self.routes[upper]
        return bool(routes.uplinks) if UP in routes.hops else len(self.peers[upper]) > 1

    def _take_broken(self) -> dict[tuple[int, int], int]:
        """Remove the hops that are down. Returns their leaves that can still be reached."""
        parts = components(self.fabric)
        members: dict[int, int] = defaultdict(int)
        for switch, part in enumerate(parts):
            members[part] |= 1 << switch
        broken = {}
        for switch, routes in enumerate(self.routes):
            dead = [hop for hop in routes.hops if hop in self.fabric.down]
            if UP in routes.hops and not routes.uplinks:
                dead.append(UP)
            for hop in dead:
                if leaves := routes.hops.pop(hop) & members[parts[switch]]:
                    broken[switch, hop] = leaves
        return broken

    def _spread(self, changed: Iterable[int]) -> None:
        """Pass on to their neighbours what these switches have become sure of."""
        changed = set(changed)
        while changed:
            nearby = {peer for switch in changed for peer in self.peers[switch].values()}
            changed = {switch for switch in nearby if self._learn(switch)}

    def _learn(self, switch: int) -> bool:
        sure, peers, routes = self.sure, self.peers[switch], self.routes[switch]
        before = now = sure[switch]
        for hop, leaves in routes.hops.items():
            if hop == UP:
                for link in routes.uplinks:
                    leaves &= sure[peers[link]]
                now |= leaves
            else:
                now |= leaves & sure[peers[hop]]
        sure[switch] = now
        return now != before

    def _detours(
        self, start: int, leaves: int, turn: int, length: int
    ) -> Iterator[tuple[_Path, int]]:
        """The shortest paths, of at most `length` links, to switches sure of some of `leaves`."""
        paths: dict[int, _Path] = {start: ()}
        queue = [start]
        for switch in queue:
            if len(paths[switch]) == length:
                return
            # Turning the list of all links, dead ones too, keeps a detour through other failures.
            for link in _rotated(list(self.fabric.ports[switch].values()), scatter(turn, switch)):
                peer = self.peers[switch].get(link)
                if peer is None or peer in paths:
                    continue
                paths[peer] = (*paths[switch], (switch, link))
                queue.append(peer)
                if served := leaves & self.sure[peer]:
                    yield paths[peer], served
                    leaves &= ~served
                    if not leaves:
                        return

    def _take(self, path: _Path, leaves: int) -> None:
        for switch, link in reversed(path):
            moved = leaves & ~self.sure[switch]
            routes = self.routes[switch]
            hops = {hop: others & ~moved for hop, others in routes.hops.items()}
            hops[link] = hops.get(link, 0) | moved
            routes.hops = {hop: some for hop, some in hops.items() if some}
            self.sure[switch] |= moved
