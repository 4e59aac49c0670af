"""One job's messages as flows: the links that they cross, and the cores and NICs that they occupy.

Resources are numbered arcs first. Then come each host's NIC, its GPU's way out to the rest of its
server and its way in, and last each job's cores.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from closcast.collectives.layout import HOST, Ints
from closcast.collectives.model import RAIL, Schedule, Step
from closcast.errors import InputError
from closcast.fabric import Group
from closcast.sim.costs import Costs
from closcast.sim.fluid import Floats, Flows
from closcast.sim.multicast import Carriage
from closcast.sim.network import Network, Paths
from closcast.sim.routing import Router

_Need = tuple[Ints, Ints, Floats | float]
"""Flows, their resources, and the seconds that they need of them."""


class Messages(NamedTuple):
    src: Ints
    dst: Ints
    chunks: Ints

    @classmethod
    def of(cls, step: Step) -> "Messages":
        """A step's transfers, with those between one pair of positions made one."""
        shape = np.broadcast(*step.columns()).shape
        src, dst, chunks = (
            np.full(shape, column, np.int64).ravel() for column in (step.src, step.dst, step.count)
        )
        if not (chunks > 0).all():
            src, dst, chunks = src[chunks > 0], dst[chunks > 0], chunks[chunks > 0]
        if (src[1:] > src[:-1]).all():
            return cls(src, dst, chunks)
        keys = src << 32 | dst - RAIL
        _, first, message = np.unique(keys, return_index=True, return_inverse=True)
        return cls(src[first], dst[first], np.bincount(message, chunks).astype(np.int64))

    def same(self, other: "Messages") -> bool:
        return all(map(np.array_equal, self, other))


class Transmission(NamedTuple):
    flows: Flows
    delay: float
    """From when the last byte is sent until it has arrived."""
    link_bytes: float
    messages: int
    """Those that cross the network."""


class SimulatedJob:
    def __init__(
        self,
        schedule: Schedule,
        router: Router,
        groups: dict[tuple[int, int], Group],
        carry: Callable[[Group, str], Carriage],
        costs: Costs,
        cores_before: int | None,
    ) -> None:
        """`groups` go by sending position and destination.

        With no count of the `cores_before`, jobs that share a host share its cores.
        """
        self.schedule = schedule
        self.router = router
        self.groups = groups
        self.costs = costs
        self._carry = carry
        layout, relays = schedule.call.layout, np.array(schedule.relays, np.int64)
        self.host: Ints = np.hstack([layout.array[schedule.order, HOST], relays])
        """Of each position, as are `nic` and `core`."""
        self.nic: Ints = np.hstack([layout.nic[schedule.order], relays])
        nics = len(self.network.fabric.hosts)
        self._first_nic, self._first_out, self._first_in, first_core = (
            len(self.network.capacity) + nics * kind for kind in range(4)
        )
        own = self.nic if cores_before is None else cores_before + np.arange(len(self.host))
        self.core: Ints = first_core + own
        self.encodings: set[str] = set()
        self.link_bytes = 0.0
        self.messages = 0
        self.steps = 0
        self.seconds = 0.0

    @property
    def network(self) -> Network:
        return self.router.network

    def count(self, traffic: Transmission) -> None:
        self.link_bytes += traffic.link_bytes
        self.messages += traffic.messages

    def traffic(self, messages: Messages, pending: Floats | float = 0) -> Transmission:
        src, dst, chunks = messages
        if len(src) and (
            min(src.min(), dst.min() - RAIL) < 0 or max(src.max(), dst.max()) >= len(self.host)
        ):
            raise InputError(f"the schedule names a position outside 0 to {len(self.host) - 1}")
        size = chunks.astype(float) * (self.schedule.call.size / self.schedule.chunks)
        paths = self._paths(src, dst, size, pending)
        carried = size[paths.flow] * paths.share * (1 + self.costs.overhead)
        needs: list[_Need] = [(paths.flow, paths.arc, carried / self.network.capacity[paths.arc])]
        if self.schedule.call.layout.inside_rate:
            needs += self._needs_inside(src, dst, size)
        if self.costs.core or self.costs.nic or self.costs.copy_rate:
            needs += self._needs_at_ends(src, dst, size)
        flow, resource, seconds = (
            np.concatenate(column)
            for column in zip(*(np.broadcast_arrays(*need) for need in needs), strict=True)
        )
        if not (real := seconds > 0).all():
            flow, resource, seconds = flow[real], resource[real], seconds[real]
        return Transmission(
            Flows(np.maximum(size, 1), flow, resource, seconds),
            float(paths.delay.max(initial=0) + self.costs.latency * (src != dst).any()),
            float(carried.sum()),
            int(np.count_nonzero(np.bincount(paths.flow))),
        )

    def _paths(self, src: Ints, dst: Ints, size: Floats, pending: Floats | float) -> Paths:
        unicasts = np.flatnonzero((dst >= 0) & (self.host[src] != self.host[np.maximum(dst, 0)]))
        ends = self.nic[src[unicasts]], self.nic[dst[unicasts]]
        parts = [(unicasts, self.router.paths(*ends, size[unicasts], pending))]
        for flow in np.flatnonzero(dst < 0) if (self.host != self.host[0]).any() else ():
            if not (group := self.groups.get((src[flow], dst[flow]))):
                raise InputError("the schedule multicasts, but its layout has no multicast")
            paths, encoding = self._carry(
                group, self.network.fabric.hosts[self.nic[src[flow]]].name
            )
            parts.append((np.array([flow]), paths))
            self.encodings.add(encoding)
        return Paths(
            np.concatenate([flows[paths.flow] for flows, paths in parts]),
            np.concatenate([paths.arc for _, paths in parts]),
            np.concatenate([paths.share for _, paths in parts]),
            np.concatenate([paths.delay for _, paths in parts]),
        )

    def _needs_inside(self, src: Ints, dst: Ints, size: Floats) -> list[_Need]:
        flow, receiver = self._deliveries(src, dst)
        out, into = self.nic[src[flow]], self.nic[receiver]
        inside = (self.host[src[flow]] == self.host[receiver]) & (out != into)
        seconds = size[flow] / self.network.inside[out] * inside
        return [(flow, self._first_out + out, seconds), (flow, self._first_in + into, seconds)]

    def _needs_at_ends(self, src: Ints, dst: Ints, size: Floats) -> list[_Need]:
        costs, host = self.costs, self.host
        flow, receiver = self._deliveries(src, dst)
        copying = size * 8 / (costs.copy_rate or np.inf)
        remote = host[src[flow]] != host[receiver]
        leaves = np.bincount(flow, remote, len(src)) > 0
        sending = costs.core * (src != dst) + copying * (costs.onload | ~leaves)
        receiving = costs.core + copying[flow] * (costs.onload | ~remote)
        # A host takes one copy of a multicast from the network, however many ranks it has.
        arrivals = np.unique(flow[remote] << 32 | self.nic[receiver[remote]])
        return [
            (np.arange(len(src)), self.core[src], sending),
            (flow, self.core[receiver], receiving),
            (np.flatnonzero(leaves), self._first_nic + self.nic[src[leaves]], costs.nic),
            (arrivals >> 32, self._first_nic + arrivals % 2**32, costs.nic),
        ]

    def _deliveries(self, src: Ints, dst: Ints) -> tuple[Ints, Ints]:
        """Each message with each position that receives it from another."""
        unicasts, multicasts = np.flatnonzero(dst >= 0), np.flatnonzero(dst < 0)
        audiences = [self.schedule.audience(src[flow], dst[flow]) for flow in multicasts]
        flow = np.hstack([unicasts, np.repeat(multicasts, list(map(len, audiences)))])
        receiver = np.hstack([dst[unicasts], *audiences])
        other = src[flow] != receiver
        return flow[other], receiver[other]
