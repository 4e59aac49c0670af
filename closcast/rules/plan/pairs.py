"""Pairs: groups that must stay off each other's links, and off each other's upper switches.

Either of the two may name the other. A name that no group has constrains nothing. The groups
that IGMP makes for single sources of a group are its *kin*, and have its partners.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from closcast.fabric import Fabric, Group
from closcast.rules.plan.record import Holding, Record
from closcast.rules.static.layout import Layout
from closcast.trees import detoured
from closcast.trees.choose import default


class Ground(NamedTuple):
    """Links between switches, and switches above the leaves."""

    links: frozenset[int] = frozenset()
    switches: frozenset[int] = frozenset()

    @classmethod
    def of(cls, fabric: Fabric, links: Iterable[int]) -> Ground:
        own = frozenset(links)
        return cls(own, frozenset(s for x in own for s in fabric.ends[x] if fabric.tiers[s] > 1))

    def __and__(self, other: Ground) -> Ground:
        return Ground(self.links & other.links, self.switches & other.switches)

    @property
    def size(self) -> int:
        return len(self.links) + len(self.switches)

    def names(self, fabric: Fabric) -> list[str]:
        switches = [fabric.names[switch] for switch in sorted(self.switches)]
        return switches or [fabric.link_name(link) for link in sorted(self.links)]


class Pairs:
    """An index of `records`. Until some group names another, it holds nothing."""

    def __init__(self, records: Mapping[int, Record]) -> None:
        self._records = records
        self._addresses: dict[str, int] | None = None
        self._partners: dict[str, Counter[str]] = {}
        self._kin: dict[str, Counter[str]] = {}
        self.opposed: dict[str, list[str]] = {}
        """For each group of a pair, the others' names. Kin count on both sides."""

    def follow(self, address: int, before: Sequence[Group], after: Sequence[Group]) -> None:
        for groups, times in (before, -1), (after, 1):
            for group in groups:
                if group.source_specific and group.is_joined:
                    for whole in (g.name for g in groups if not g.source_specific):
                        self.opposed.pop(group.name, None)
                        self._relate(self._kin, whole, group.name, times)
                elif group.apart_from:
                    self._relate(self._partners, group.name, group.apart_from, times)
                    self._relate(self._partners, group.apart_from, group.name, times)
                if self._addresses is not None and times > 0:
                    self._addresses[group.name] = address
                elif self._addresses and self._addresses.get(group.name) == address:
                    del self._addresses[group.name]

    def rivals(self, name: str) -> Iterator[tuple[int, Holding]]:
        """The address and the holding of each group that this one must keep apart from."""
        for other in self.opposed.get(name, ()):
            yield from self.find(other)

    def find(self, name: str) -> Iterator[tuple[int, Holding]]:
        """A group's address and holding, if it is served."""
        if self._addresses is None:
            self._addresses = {g.name: a for a, r in self._records.items() for g in r.wanted}
        address = self._addresses.get(name, 0)
        for holding in self._records[address].holdings if address else ():
            if holding.group_at(address).name == name and not holding.shut:
                yield address, holding

    def ground(self, fabric: Fabric, name: str) -> Ground:
        """What a group must keep off."""
        return Ground.of(fabric, (x for _, rival in self.rivals(name) for x in rival.route.links))

    def shared(self, fabric: Fabric, holding: Holding) -> dict[Holding, Ground]:
        """The rivals that a holding meets, and where."""
        name, found = holding.groups[0].name, dict[Holding, Ground]()
        for _, rival in self.rivals(name):
            own, theirs = (Ground.of(fabric, each.route.links) for each in (holding, rival))
            found |= {rival: own & theirs} if (own & theirs).size else {}
        return found

    def together(self, fabric: Fabric) -> Iterator[Holding]:
        """The holdings that meet a rival."""
        served = (holding for name in self.opposed for _, holding in self.find(name))
        return (holding for holding in served if self.shared(fabric, holding))

    def _relate(self, index: dict[str, Counter[str]], name: str, other: str, times: int) -> None:
        others = index.pop(name, Counter()) + Counter({other: times})
        index |= {name: others} if others else {}
        for side in name, *self._partners.get(name, ()):
            rivals = [one for each in self._partners.get(side, ()) for one in self._family(each)]
            for member in self._family(side):
                self.opposed.update({member: rivals}) if rivals else self.opposed.pop(member, None)

    def _family(self, name: str) -> tuple[str, ...]:
        return name, *self._kin.get(name, ())


def could_part(layout: Layout, one: Group, other: Group) -> bool:
    """Whether two groups could be kept apart if every link were up."""
    layout, fabric = layout.intact, layout.fabric.intact

    def tree(group: Group, avoid: Ground) -> Ground:
        leaves = [*layout.bitmaps(group.senders or layout.homes), *layout.bitmaps(group.receivers)]
        links = default(fabric, leaves[0], leaves)
        links = detoured(fabric, links, leaves[0], leaves, avoid, lambda _: 0, lambda _: 0)
        return Ground.of(fabric, links.values())

    def part(first: Group, second: Group) -> bool:
        taken = tree(first, Ground())
        return not (taken & tree(second, taken)).size

    return part(one, other) or part(other, one)
