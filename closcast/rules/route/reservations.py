"""Reservations: the bits a second that groups with a rate are promised, on each arc.

Any one sender may send at a group's whole rate, so the group reserves that on every arc that its
packets may cross, hosts' links included, once for each copy. A link with no rate never fills.
The groups that IGMP makes for single sources of a group divide its packets among them. So they form
one *pool* with it, which reserves on each arc only as much as its largest claim there.

Where room is counted, a *resource* is a switch's table, by the switch's number, or an arc, by the
complement of its number.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from math import ceil, inf

from closcast.fabric import Fabric, Group
from closcast.fabric.units import format_rate
from closcast.rules.model.route import Route

Claim = Mapping[int, int]
"""Arc -> bits a second."""


def is_arc(resource: int) -> bool:
    return resource < 0


def pool_of(group: Group) -> Hashable:
    return group.address, None if group.is_joined else group.source


def claim_of(fabric: Fabric, group: Group, route: Route) -> Claim:
    if not (group.rate and route.cost):
        return {}
    rate = ceil(group.rate)
    claim = {arc: rate * ceil(copies - 1e-6) for arc, copies in route.traffic.items()}
    receivers = (host for host in group.receivers if host != group.sole_sender)
    for hosts, inward in (group.senders or fabric.host_names, 0), (receivers, 1):
        for host in map(fabric.index.get, hosts):
            for _, link in () if host is None else fabric.adjacent[host][:1]:
                claim[fabric.arc(link, host or 0) ^ inward] = rate
    return claim


class Reservations:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self.taken: Counter[int] = Counter()
        """Only the arcs that have some."""
        self._vacated: dict[int, dict[int, int]] = {}
        self._pools: dict[Hashable, list[Claim]] = {}

    def add(self, pool: Hashable, claim: Claim, times: int) -> None:
        if times < 0:
            self._pools[pool].remove(claim)
        shared = self.pooled(pool)
        for arc, rate in claim.items():
            self.taken[arc] += times * max(0, rate - shared.get(arc, 0))
            if not self.taken[arc]:
                del self.taken[arc]
        if times > 0:
            self._pools.setdefault(pool, []).append(claim)
        elif not shared:
            del self._pools[pool]

    def pooled(self, pool: Hashable) -> Claim:
        """What a pool has reserved."""
        most: Counter[int] = Counter()
        for claim in self._pools.get(pool, ()):
            most |= Counter(claim)
        return most

    def free(self, arc: int) -> float:
        return (self._fabric.links[arc >> 1].rate or inf) - self.taken[arc]

    def vacate(self, address: int, claim: Claim) -> None:
        """A group is leaving these arcs, which it may load until its move has ended."""
        for arc, rate in claim.items():
            recent = self._vacated.setdefault(arc, {})
            recent[address] = max(rate, recent.pop(address, 0))
            if len(recent) > _REMEMBERED:
                del recent[next(iter(recent))]

    def in_the_way(self, claim: Claim) -> set[int]:
        """The addresses whose moves must have ended, before a new claim's traffic may flow."""
        recents = ((self._vacated.get(arc, {}), self.free(arc)) for arc in claim)
        return {a for recent, free in recents if sum(recent.values()) > free for a in recent}

    def shortfall(self, arc: int, need: float) -> str:
        fabric, link = self._fabric, arc >> 1
        sender, receiver = fabric.arc_names(arc)
        return (
            f"it needs {format_rate(need)} from {sender} to {receiver}, and that link has "
            f"{format_rate(self.taken[arc])} of its {format_rate(fabric.links[link].rate or 0)} "
            "reserved"
        )


_REMEMBERED = 512
"""No more moves than this are unfinished at once."""
