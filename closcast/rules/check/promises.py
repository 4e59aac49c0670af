"""Checks what groups with a rate or a partner are promised, from the walks of their packets.

Any one sender may send at a group's whole rate. So on each direction of each link, the group needs
its rate times the most copies that one sender's packet puts there. A sample of the walks can miss
a broken promise, but never finds one that is kept.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from closcast.fabric import Fabric, Group
from closcast.fabric.names import some
from closcast.fabric.units import format_rate
from closcast.rules.walk import Port, Walk

_ROUNDING = 1 + 1e-12


class Promises:
    def __init__(self, fabric: Fabric, groups: Collection[Group]) -> None:
        self._fabric = fabric
        named = [(group.name, group.apart_from) for group in groups if group.apart_from]
        served = {group.name for group in groups} if named else ()
        self._pairs = {(min(pair), max(pair)) for pair in named if pair[1] in served}
        self._paired = {name for pair in self._pairs for name in pair}
        self.groups = [group for group in groups if self.concern(group)]
        """Those that have a rate, or are in a pair."""
        self._needs: dict[Port, float] = defaultdict(float)
        self._links: dict[str, set[int]] = defaultdict(set)

    def concern(self, group: Group) -> bool:
        return bool(group.rate) or group.name in self._paired

    def with_partners(self, groups: Iterable[Group]) -> list[Group]:
        """These groups, and those that they must keep apart from."""
        names = {group.name for group in groups}
        names |= {name for pair in self._pairs if not names.isdisjoint(pair) for name in pair}
        return [group for group in self.groups if group.name in names]

    def add(self, group: Group, most: Counter[Port]) -> None:
        """Count a group, once: `most` has the most copies that one sender causes at each port."""
        if group.rate:
            for port, copies in most.items():
                self._needs[port] += group.rate * copies
        if group.name in self._paired:
            self._links[group.name].update(map(self._link, most))

    def faults(self, together: Collection[str]) -> Iterator[str]:
        """A pair may meet only if both of its groups are in `together`."""
        fabric = self._fabric
        for port, need in self._needs.items():
            link = self._link(port)
            if (rate := fabric.links[link].rate) and need > rate * _ROUNDING:
                receiver = fabric.names[fabric.peer(fabric.index[port[0]], link)]
                yield (
                    f"groups with a rate may send {format_rate(need)} from {port[0]} to "
                    f"{receiver}, and that link carries {format_rate(rate)}"
                )
        for one, other in sorted(self._pairs):
            if not (one in together and other in together) and (shared := self._shared(one, other)):
                yield f"groups {one} and {other} must keep apart, but share {some(shared)}"

    def _link(self, port: Port) -> int:
        return self._fabric.ports[self._fabric.index[port[0]]][port[1]]

    def _shared(self, one: str, other: str) -> list[str]:
        """The switches above the leaves that both reach, or else their links between switches."""
        fabric, ours, theirs = self._fabric, self._links[one], self._links[other]
        near, far = ({node for link in own for node in fabric.ends[link]} for own in (ours, theirs))
        switches = [fabric.names[node] for node in sorted(near & far) if fabric.tiers[node] > 1]
        links = (link for link in sorted(ours & theirs) if fabric.is_switch(max(fabric.ends[link])))
        return switches or list(map(fabric.link_name, links))


def most_copies(walks: Iterable[Walk]) -> Counter[Port]:
    most: Counter[Port] = Counter()
    for walk in walks:
        most |= walk.copies
    return most
