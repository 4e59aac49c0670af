"""Where the ranks are, as plain data that a rank can be sent and an algorithm can read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from closcast.errors import InputError

if TYPE_CHECKING:
    from closcast.fabric.model import Fabric

Ints = NDArray[np.int64]
POD, SWITCH, HOST = range(3)
ASSUMED_RATE = 1e9
"""Bits a second on a link that states no rate."""


@dataclass(frozen=True)
class Layout:
    """The ranks' places in a fabric. It survives `dataclasses.asdict` and JSON."""

    places: Sequence[Sequence[int]]
    """Each rank's (pod or dragonfly group, switch, host). Equal hosts share memory."""
    kind: str = "clos"
    """`dragonfly`, `mesh` and `gpu` have algorithms of their own."""
    rate: float | None = None
    """Bits a second on the slowest link, if known."""
    multicast: bool = False
    latency: float = 5e-4
    """Seconds that a message costs beyond its bytes. The default suits closcast's agents."""
    columns: int = 0
    """Of a mesh, whose switches are numbered row by row."""
    nvlinks: Sequence[Sequence[float]] = ()
    """Of a server, whose hosts are its GPUs: bits a second between each two. `rate` is PCIe's."""

    def __post_init__(self) -> None:
        if not len(self.places):
            raise InputError("a collective needs at least one rank")
        object.__setattr__(self, "places", tuple(map(tuple, self.places)))
        object.__setattr__(self, "nvlinks", tuple(map(tuple, self.nvlinks)))

    @classmethod
    def flat(cls, ranks: int, *, multicast: bool = False) -> Layout:
        """Ranks on hosts of their own, under one switch."""
        return cls([(0, 0, rank) for rank in range(ranks)], multicast=multicast)

    @classmethod
    def of(cls, fabric: Fabric, hosts: Iterable[str], *, multicast: bool = False) -> Layout:
        """One rank on each of `hosts`. A host that is named twice has two."""
        fabric = fabric.intact
        kind = fabric.shape.kind if fabric.shape else "clos"
        parameters = fabric.shape.parameters if fabric.shape else {}
        places = []
        for name in hosts:
            node = fabric.index.get(name)
            if node is None or fabric.is_switch(node):
                raise InputError(f"the fabric has no host {name!r}")
            switch = fabric.adjacent[node][0][0]
            pod = switch // parameters["a"] if kind == "dragonfly" else _pod(fabric, switch)
            places.append((pod, switch, node - len(fabric.switches)))
        return cls(
            places,
            kind=kind if kind in ("dragonfly", "mesh") else "clos",
            rate=min((link.rate for link in fabric.links if link.rate), default=None),
            multicast=multicast,
            columns=parameters["cols"] if kind == "mesh" else 0,
        )

    def __len__(self) -> int:
        return len(self.places)

    def subset(self, ranks: Iterable[int]) -> Layout:
        """The layout of a subgroup, whose ranks are numbered in the order given."""
        return replace(self, places=[self.places[rank] for rank in ranks])

    @property
    def message_bytes(self) -> float:
        """What a message costs, as the bytes that a link would carry in that time."""
        return self.latency * (self.rate or ASSUMED_RATE) / 8

    @cached_property
    def array(self) -> Ints:
        """`places`, a row for each rank."""
        return np.array(self.places, dtype=np.int64)

    @cached_property
    def order(self) -> Ints:
        """The ranks, with those of one host, one switch and one pod next to each other."""
        return np.lexsort(self.array.T[::-1])

    @cached_property
    def ranks_per_host(self) -> int | None:
        """How many ranks share a host, or None if that differs between hosts."""
        counts = np.unique(self.array[:, HOST], return_counts=True)[1]
        return int(counts[0]) if counts.min() == counts.max() else None


def _pod(fabric: Fabric, leaf: int) -> int:
    """Leaves of one pod have the same switches above them, so the lowest of those names it."""
    above = (node for node, _ in fabric.adjacent[leaf] if fabric.tiers[node] > 1)
    return min(above, default=0)
