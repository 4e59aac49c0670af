"""Unicast paths, for many flows at a time.

`minimal` is what the switches do: the routes that a mesh or a dragonfly prescribes, and otherwise
the planner's own unicast rules. A table of next hops is filled as it is asked, and all flows take
one hop together.

A dragonfly can also spray a message's packets over detours through random routers. `valiant`
always does, in equal shares. `adaptive` weighs those detours and the minimal path by their load,
which is what a flow-level model can keep of UGAL.
"""

from functools import cached_property
from ipaddress import IPv4Address

import numpy as np

from closcast.collectives.layout import Ints
from closcast.errors import InputError
from closcast.fabric.routing import has_routing, next_switch
from closcast.rules.model.table import Output, Rule
from closcast.rules.static.unicast import unicast_rules
from closcast.sim.fluid import Floats
from closcast.sim.network import Network, Paths

ROUTINGS = ("minimal", "valiant", "adaptive")

_DETOURS = 8
_ROUNDS = 24
_UNKNOWN, _NO_ROUTE = 0, -1


class Router:
    def __init__(self, network: Network, routing: str, seed: int) -> None:
        self.routing = routing
        self._seed = seed
        self.adopt(network)

    def adopt(self, network: Network) -> None:
        """Forget all routes, and find them on this network."""
        fabric, routing = network.fabric, self.routing
        if routing not in ROUTINGS:
            raise InputError(f"unknown routing {routing!r}: choose from {', '.join(ROUTINGS)}")
        is_dragonfly = fabric.shape is not None and fabric.shape.kind == "dragonfly"
        if routing != "minimal" and (fabric.down or not is_dragonfly):
            raise InputError(f"{routing} routing needs a dragonfly with every link up")
        self.network, self.fabric = network, fabric
        vars(self).pop("_rules", None)
        self._by_switch = has_routing(fabric) and not fabric.down
        destinations = fabric.switches if self._by_switch else fabric.hosts
        # Arcs are stored plus one: zero then means unknown, and untouched pages take no memory.
        self._next = np.zeros((len(fabric.switches), len(destinations)), np.int32)

    def paths(self, src: Ints, dst: Ints, size: Floats, pending: Floats | float = 0) -> Paths:
        """Between hosts. `pending` is the seconds of other work on each arc, for `adaptive`."""
        network = self.network
        up, down = network.uplinks(src), network.uplinks(dst) ^ 1
        here, there = network.head[up], network.tail[down]
        if self.routing == "minimal":
            middle = network.paths(len(src), *self._between(here, there, dst))
        else:
            middle = self._sprayed(here, there, size, pending)
        flows = np.arange(len(src))
        return Paths(
            np.concatenate([flows, middle.flow, flows]),
            np.concatenate([up, middle.arc, down]),
            np.concatenate([np.ones(len(src)), middle.share, np.ones(len(src))]),
            middle.delay + network.delay[up] + network.delay[down],
        )

    def _between(self, here: Ints, there: Ints, host: Ints) -> tuple[Ints, Ints]:
        """The (flow, arc) pairs from switches to switches, for traffic that is bound for `host`."""
        key = there if self._by_switch else host
        flow = np.flatnonzero(here != there)
        here, flows, arcs = here[flow], [flow[:0]], [flow[:0]]
        while len(flow):
            arc = self._next_arcs(here, key[flow])
            flows.append(flow)
            arcs.append(arc)
            here = self.network.head[arc]
            onward = here != there[flow]
            flow, here = flow[onward], here[onward]
        return np.concatenate(flows), np.concatenate(arcs)

    def _next_arcs(self, here: Ints, key: Ints) -> Ints:
        stored = self._next[here, key]
        if (unknown := stored == _UNKNOWN).any():
            if self._by_switch:
                self._learn_prescribed(here[unknown], key[unknown])
            else:
                for switch in np.unique(here[unknown]).tolist():
                    self._learn_rules(switch)
            stored = self._next[here, key]
        if (lost := stored == _NO_ROUTE).any():
            switch, host = self.fabric.names[here[lost][0]], self.fabric.hosts[key[lost][0]].name
            raise InputError(f"{host} cannot be reached from {switch}")
        return stored.astype(np.int64) - 1

    def _learn_prescribed(self, here: Ints, there: Ints) -> None:
        for switch, target in set(zip(here.tolist(), there.tolist(), strict=True)):
            neighbour = next_switch(self.fabric, switch, target)
            self._next[switch, target] = self._arc_between[switch, neighbour] + 1

    def _learn_rules(self, switch: int) -> None:
        row = self._next[switch]
        row[:] = _NO_ROUTE
        for rule in sorted(self._rules[switch], key=lambda rule: rule.priority):
            assert rule.match.ip_dst
            value, mask = rule.match.ip_dst
            ports = [action.port for action in rule.actions if isinstance(action, Output)]
            arcs = [self.network.arc(switch, self.fabric.ports[switch][port]) for port in ports]
            row[self._addresses & mask == value] = arcs[0] + 1 if arcs else _NO_ROUTE

    @cached_property
    def _arc_between(self) -> dict[tuple[int, int], int]:
        ends = zip(self.network.tail.tolist(), self.network.head.tolist(), strict=True)
        return {pair: arc for arc, pair in enumerate(ends)}

    @cached_property
    def _rules(self) -> list[list[Rule]]:
        return unicast_rules(self.fabric, [None] * len(self.fabric.switches))

    @cached_property
    def _addresses(self) -> Ints:
        return np.array([int(IPv4Address(host.ip)) for host in self.fabric.hosts])

    def _sprayed(self, here: Ints, there: Ints, size: Floats, pending: Floats | float) -> Paths:
        """Each flow over its minimal path, choice 0, and its detours."""
        assert self.fabric.shape
        group_size, choices = self.fabric.shape.parameters["a"], 1 + _DETOURS
        random = np.random.default_rng([self._seed, *here[:1], *there[:1]])
        drawn = random.integers(len(self.fabric.switches), size=(len(here), choices))
        stays = (here // group_size == there // group_size)[:, None] | (np.arange(choices) == 0)
        via = np.where(stays, there[:, None], drawn).ravel()
        start, end = np.repeat(here, choices), np.repeat(there, choices)
        path, arc = np.hstack([self._between(start, via, via), self._between(via, end, end)])
        if self.routing == "valiant":
            shares = np.tile(np.minimum(np.arange(choices), 1) / _DETOURS, len(here))
        else:
            seconds = size[path // choices] / self.network.capacity[arc]
            idle = np.zeros(len(self.network.capacity))
            shares = _balance(path, arc, seconds, idle + pending, (len(here), choices))
        delays = np.bincount(path, self.network.delay[arc], len(via)) * (shares > 0)
        used = shares[path] > 0
        longest = delays.reshape(-1, choices).max(axis=1)
        return Paths(path[used] // choices, arc[used], shares[path[used]], longest)


def _balance(
    path: Ints, arc: Ints, seconds: Floats, pending: Floats, shape: tuple[int, int]
) -> Floats:
    """Each path's share of its flow. Round by round, flows shift some to their quietest path."""
    shares = np.zeros(shape)
    shares[:, 0] = 1
    best, least = shares, np.inf
    for number in range(_ROUNDS):
        load = (pending + np.bincount(arc, seconds * shares.ravel()[path], len(pending)))[arc]
        peak = load[shares.ravel()[path] > 0].max(initial=0)
        if peak < least:
            best, least = shares, peak
        if not peak:
            break
        # A high power makes a path about as dear as its busiest arc, and short paths win ties.
        price = np.bincount(path, (load / peak) ** 4, shares.size).reshape(shape)
        shares = shares * (1 - 1 / (number + 2))
        shares[np.arange(len(shares)), price.argmin(axis=1)] += 1 / (number + 2)
    return best.ravel()
