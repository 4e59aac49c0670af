"""Where the ranks are, as plain data that a rank can be sent and an algorithm can read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from closcast.errors import InputError

if TYPE_CHECKING:
    from closcast.fabric.model import Fabric

Ints = NDArray[np.int64]
POD, SWITCH, HOST = range(3)
ASSUMED_RATE = 1e9
"""Bits a second on a link that states no rate."""


class ReducerPlace(NamedTuple):
    """Where a reducer is, and how well it is connected. A rate that is not known is 0."""

    switch: int
    host: int
    rate: float
    """Bits a second on its own link."""
    uplinks: int = 0
    """The links from its leaf to other switches."""
    uplink_rate: float = 0
    """That of the slowest of them."""


@dataclass(frozen=True)
class Layout:
    """The ranks' places in a fabric. It survives `dataclasses.asdict` and JSON."""

    places: Sequence[Sequence[int]]
    """Each rank's (pod or dragonfly group, switch, host). Equal hosts share memory.

    A server with several NICs is one host here, and is where its first NIC is.
    """
    kind: str = "clos"
    """`dragonfly`, `mesh` and `gpus` have algorithms of their own."""
    rate: float | None = None
    """Bits a second on the slowest link, if known."""
    multicast: bool = False
    latency: float = 4e-4
    """Seconds that a small message takes. The defaults of these costs suit closcast's agents."""
    core_cost: float = 6e-5
    """Seconds of a rank's core for each message that it sends or receives."""
    nic_cost: float = 0
    """The same, of a NIC that a host's ranks share."""
    copy_rate: float | None = 16e9
    """Bits a second that a core copies, as through shared memory. None means at no cost."""
    burst: int = 10_000
    """Bytes that a sender puts on the wire together. A thinner slice only waits for the rest."""
    columns: int = 0
    """Of a mesh, whose switches are numbered row by row."""
    nvlinks: Sequence[Sequence[float]] = ()
    """Of a server, whose hosts are its GPUs: bits a second between each two. `rate` is PCIe's."""
    nvswitch: bool = False
    """Each GPU's `nvlinks` are one link, to a switch."""
    nics: Sequence[int] = ()
    """Each rank's NIC, as a host of the fabric. Empty if every server has only one."""
    inside_rate: float | None = None
    """Bits a second between each GPU of a server and the others, if known."""
    reducers: Sequence[ReducerPlace] = ()
    """Those that may add for these ranks."""
    add_rate: float | None = 8e9
    """Bits a second that a reducer can take in and add. None means all that its link brings."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reducers", tuple(map(ReducerPlace._make, self.reducers)))
        object.__setattr__(self, "nics", tuple(self.nics))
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
        shape = fabric.shape
        kind = shape.kind if shape and shape.kind in ("dragonfly", "mesh", "gpus") else "clos"
        places, nics, inside = [], [], []
        for name in hosts:
            node = fabric.node(name)
            if fabric.is_switch(node):
                raise InputError(f"{name} is a switch, and ranks run on hosts")
            nics.append(node - len(fabric.switches))
            node = fabric.index[fabric.host(node).server or name]
            inside.append(fabric.host(node).inside)
            switch = fabric.leaf(node)
            places.append((fabric.pods[switch] or 0, switch, node - len(fabric.switches)))
        layout = cls(
            places,
            kind=kind,
            rate=fabric.slowest_rate,
            multicast=multicast,
            columns=shape.parameters["cols"] if shape and kind == "mesh" else 0,
            nics=nics if len(fabric.servers) < len(fabric.hosts) else (),
            inside_rate=min(filter(None, inside), default=None),
            reducers=_reducers(fabric, {switch for _, switch, _ in places}, set(nics)),
        )
        return _with_nvlinks(layout, fabric) if kind == "gpus" else layout

    def __len__(self) -> int:
        return len(self.places)

    def document(self) -> dict[str, Any]:
        """For JSON. An agent of a release that knew no reducers can read one that has none."""
        unused = () if self.reducers else ("reducers", "add_rate")
        return {name: value for name, value in asdict(self).items() if name not in unused}

    def subset(self, ranks: Iterable[int]) -> Layout:
        """The layout of a subgroup, whose ranks are numbered in the order given."""
        ranks = list(ranks)
        nics = [self.nics[rank] for rank in ranks] if self.nics else ()
        return replace(self, places=[self.places[rank] for rank in ranks], nics=nics)

    @cached_property
    def nic(self) -> Ints:
        """The fabric's host through which each rank sends and receives."""
        return np.array(self.nics, np.int64) if self.nics else self.array[:, HOST]

    @cached_property
    def rails(self) -> Ints:
        """A row for each server, with the first rank on each NIC. A column is a *rail*.

        There are as many rails as the server that uses the fewest NICs has.
        """
        servers: dict[int, dict[int, int]] = {}
        for rank, nic in zip(self.order.tolist(), self.nic[self.order].tolist(), strict=True):
            servers.setdefault(self.places[rank][HOST], {}).setdefault(nic, rank)
        count = min(map(len, servers.values()))
        rows = [[ranks[nic] for nic in sorted(ranks)[:count]] for ranks in servers.values()]
        return np.array(rows, np.int64)

    @cached_property
    def reducer_of(self) -> Ints:
        """Each rank's index in `reducers`. Ranks take those of their leaf in turn, or else all."""
        switches = np.array([reducer.switch for reducer in self.reducers])
        leaves, reducer_of = self.array[self.order, SWITCH], np.empty(len(self), np.int64)
        for leaf in np.intersect1d(switches, leaves):
            ranks = self.order[leaves == leaf]
            reducer_of[ranks] = np.resize(np.flatnonzero(switches == leaf), len(ranks))
        others = self.order[~np.isin(leaves, switches)]
        reducer_of[others] = np.arange(len(others)) % len(switches)
        return reducer_of

    @cached_property
    def working_reducers(self) -> list[int]:
        """The indexes in `reducers` of those that have ranks."""
        return np.unique(self.reducer_of).tolist() if self.reducers else []

    @property
    def stripes(self) -> int:
        """Over how many NICs a buffer can be spread between the servers."""
        return self.rails.shape[1] if self.nics and len(self.rails) > 1 else 1

    @property
    def message_bytes(self) -> float:
        """What a message costs, as the bytes that a link would carry in that time."""
        seconds = self.latency + 2 * max(self.core_cost, self.nic_cost)
        return max(self.burst, seconds * (self.rate or ASSUMED_RATE) / 8)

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


def _reducers(fabric: Fabric, leaves: set[int], taken: set[int]) -> list[ReducerPlace]:
    """Those on the ranks' leaves, or if these have none, no more than there are ranks elsewhere."""
    found = []
    for node in map(fabric.node, fabric.reducers):
        leaf, link = fabric.adjacent[node][0]
        if (host := node - len(fabric.switches)) not in taken:
            up = [
                fabric.links[x].rate or 0 for to, x in fabric.adjacent[leaf] if fabric.is_switch(to)
            ]
            found.append(
                ReducerPlace(leaf, host, fabric.links[link].rate or 0, len(up), min(up or [0]))
            )
    return [each for each in found if each.switch in leaves] or found[: len(taken)]


def _with_nvlinks(layout: Layout, fabric: Fabric) -> Layout:
    """GPU i has switch i to itself. Two GPUs are joined directly, by an NVSwitch, or by PCIe."""
    gpus = range(len(fabric.hosts))
    rates = [
        {fabric.names[peer]: fabric.links[link].rate or 0 for peer, link in fabric.adjacent[gpu]}
        for gpu in gpus
    ]

    def between(a: int, b: int) -> float:
        switched = min(rates[a].get("nvswitch", 0), rates[b].get("nvswitch", 0))
        return 0 if a == b else rates[a].get(fabric.names[b], switched)

    nvlinks = [[between(a, b) for b in gpus] for a in gpus]
    return replace(layout, nvlinks=nvlinks, rate=rates[0]["pcie"], nvswitch="nvswitch" in rates[0])
