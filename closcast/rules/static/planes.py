"""The planes of a Clos, and the bits of a group's address that choose among them.

A *summit* is a switch of the top tier. A *plane* is some summits with the switches that lead up to
them: in a leaf-spine one spine, and in a fat-tree some cores with one switch of each pod. From the
lowest bit up, an address holds

    the leaves' choice of uplink | the choice of summit in that plane | spread

The *spread* bits deal one summit's groups out over several links, or over several stand-ins.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model.table import Masked
from closcast.trees.graph import bits, graph_of, mask_of

_MOST_SPREAD_BITS = 3


class AddressField(NamedTuple):
    """Address bits that choose one of some things. Spare values fold onto the last of them."""

    shift: int
    choices: int

    @property
    def end(self) -> int:
        return self.shift + (self.choices - 1).bit_length()

    def read(self, address: int) -> int:
        values = 1 << self.end - self.shift
        value = address >> self.shift & values - 1
        return value if value < self.choices else value - values // 2

    def pattern(self, choice: int) -> Masked:
        values = 1 << self.end - self.shift
        folded = self.choices - values // 2 <= choice < values // 2
        return Masked(choice << self.shift, (values // 2 if folded else values) - 1 << self.shift)


@dataclass(frozen=True, slots=True, eq=False)
class SummitPlane:
    members: frozenset[int]
    """The switches that leaves climb to."""
    summits: tuple[int, ...]
    field: AddressField


@dataclass(frozen=True, slots=True)
class Planes:
    planes: tuple[SummitPlane, ...]
    uplinks: tuple[tuple[int, int], ...]
    """What a leaf chooses among: a plane, and which of its links into that plane."""
    field: AddressField
    spread: AddressField
    top: int
    """The summits' tier."""

    @classmethod
    def of(cls, fabric: Fabric) -> Planes | None:
        """None unless the fabric has switches above its leaves."""
        fabric, graph = fabric.intact, graph_of(fabric.intact)
        tiers = fabric.tiers[: len(fabric.switches)]
        leaves, spines, cores = (
            mask_of(s for s, own in enumerate(tiers) if own == tier) for tier in (1, 2, 3)
        )
        # Over a single pod, a third tier is only leaves whose hosts are not known yet.
        if graph.reach(leaves & -leaves, leaves | spines) & leaves == leaves:
            cores = 0
        sets = _joined(fabric, spines | cores) if cores else [1 << s for s in _listed(spines)]
        sets = [some for some in sets if some & (cores or spines)]
        if not sets:
            return None
        plane_of = {s: number for number, some in enumerate(sets) for s in bits(some & spines)}
        ways = set()
        for leaf in bits(leaves):
            reached = sorted(plane_of[p] for p, _ in fabric.adjacent[leaf] if p in plane_of)
            ways |= {(plane, at - reached.index(plane)) for at, plane in enumerate(reached)}
        field = AddressField(0, len(ways))
        summits = [_listed(some & (cores or spines)) for some in sets]
        planes = tuple(
            SummitPlane(frozenset(bits(some & spines)), tops, AddressField(field.end, len(tops)))
            for some, tops in zip(sets, summits, strict=True)
        )
        fewest = min(len(fabric.adjacent[top]) for tops in summits for top in tops)
        spread = 1 << min(_MOST_SPREAD_BITS, max(0, fewest.bit_length() - 3))
        shift = max(plane.field.end for plane in planes)
        return cls(
            planes, tuple(sorted(ways)), field, AddressField(shift, spread), 3 if cores else 2
        )

    @property
    def format(self) -> tuple[AddressField, ...]:
        """Equal for two fabrics whose ways up match on the same bits."""
        return self.field, self.spread, *(plane.field for plane in self.planes)


def _listed(switches: int) -> tuple[int, ...]:
    return tuple(sorted(bits(switches)))


def _joined(fabric: Fabric, switches: int) -> list[int]:
    """The connected sets among these switches."""
    sets = []
    while switches:
        sets.append(graph_of(fabric).reach(switches & -switches, switches))
        switches ^= sets[-1]
    return sets
