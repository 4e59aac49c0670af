"""A fabric as arrays. An *arc* is one direction of a link: link k has 2k, from `a`, and 2k+1."""

from typing import NamedTuple

import numpy as np

from closcast.collectives.layout import Ints
from closcast.errors import InputError
from closcast.fabric.model import Fabric
from closcast.sim.fluid import Floats

DEFAULT_RATE = 100e9
"""Bits a second on a link that states no rate. A mesh's host and a reducer get a multiple."""


class Paths(NamedTuple):
    """The arcs of some flows, as a sparse matrix."""

    flow: Ints
    arc: Ints
    share: Floats
    """How much of the flow crosses the arc: less than 1 if it is split, more if it is copied."""
    delay: Floats
    """For each flow, the seconds along its longest path."""


class Network:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.tail: Ints = np.array(fabric.ends).ravel()
        self.head: Ints = np.array(fabric.ends)[:, ::-1].ravel()
        self.delay: Floats = np.repeat([link.delay for link in fabric.links], 2)
        self.has_delay = bool(self.delay.any())
        stated = np.repeat([link.rate or 0 for link in fabric.links], 2)
        at_host = np.maximum(self.tail, self.head) >= len(fabric.switches)
        is_mesh = fabric.shape is not None and fabric.shape.kind == "mesh"
        default = DEFAULT_RATE * np.where(at_host & is_mesh, 4, 1)
        for leaf, link in (fabric.intact.adjacent[fabric.index[r]][0] for r in fabric.reducers):
            others = sum(not fabric.is_switch(peer) for peer, _ in fabric.intact.adjacent[leaf]) - 1
            default[2 * link : 2 * link + 2] *= max(1, 2 * others)
        self.capacity: Floats = np.where(stated > 0, stated, default) / 8
        """Bytes a second."""
        self.live = np.repeat([link not in fabric.down for link in range(len(fabric.links))], 2)
        hosts = range(len(fabric.switches), len(fabric.names))
        first_links = [(host, fabric.adjacent[host][:1]) for host in hosts]
        self._uplink = np.array(
            [self.arc(h, first[0][1]) if first else -1 for h, first in first_links]
        )
        # A host with several links is an active-backup bond, whose other links carry nothing.
        active = np.isin(np.arange(len(self.live)) // 2, self._uplink // 2)
        self.live &= active | ~at_host
        firsts = (fabric.host_named(host.server or host.name) for host in fabric.hosts)
        self.inside: Floats = np.array([(first.inside or np.inf) / 8 for first in firsts])
        """For each NIC, bytes a second between its GPU and the rest of its server."""

    def arc_at(self, name: str, port: int) -> int:
        node = self.fabric.index[name]
        return self.arc(node, self.fabric.ports[node][port])

    def arc(self, node: int, link: int) -> int:
        """The arc by which `node` sends on `link`."""
        return 2 * link + (node != self.fabric.ends[link][0])

    def uplinks(self, hosts: Ints) -> Ints:
        """The arc on which each host sends: that of its first live link."""
        arcs: Ints = self._uplink[hosts]
        if (arcs < 0).any():
            raise InputError(f"{self.fabric.hosts[hosts[arcs < 0][0]].name} has no live link")
        return arcs

    def paths(self, flows: int, flow: Ints, arc: Ints) -> Paths:
        """Flows that each take one path."""
        delay = np.bincount(flow, self.delay[arc], flows).astype(float)
        return Paths(flow, arc, np.ones(len(arc)), delay)
