"""Looks for hosts whose links are down at the ports where none is known, in case they have moved.

It asks soon after any port changes, and then ever more rarely. The latest changes come first.
A host that has just been plugged in may be checking that its address is free, and would take an ARP
probe for a rival's (RFC 5227). So these are ordinary requests, from the daemon's own address.
"""

from __future__ import annotations

import math
from heapq import nlargest

from closcast.fabric.identifiers import number

from ..topology.network import LiveLinks, Port
from .claims import request
from .learner import AddressLearner
from .ports import HostPorts

_SOONEST, _RAREST = 0.1, 30
_AT_ONCE = 16
"""So many hosts are asked for, at so many ports."""


class Search:
    def __init__(self, network: LiveLinks, ports: HostPorts, learner: AddressLearner) -> None:
        self._network, self._ports, self._learner = network, ports, learner
        self._changed: dict[Port, float] = {}
        self._next, self._pause = math.inf, _SOONEST

    def port_changed(self, port: Port, now: float) -> None:
        if self._ports.may_face_host(port):
            self._changed[port] = now
            self._next, self._pause = now, _SOONEST

    def tick(self, now: float) -> None:
        if now < self._next:
            return
        self._next, self._pause = now + self._pause, min(1.5 * self._pause, _RAREST)
        ports, changed = self._ports, self._changed
        free = nlargest(
            _AT_ONCE, filter(ports.is_open, ports.working()), key=lambda p: changed.get(p, 0)
        )
        missing = (host for host in self._network.fabric.hosts if not ports.live(host.name))
        for host in nlargest(
            _AT_ONCE if free else 0,
            missing,
            key=lambda host: max(changed.get(port, 0) for port in ports.cabled(host.name)),
        ):
            self.ask(free, host.name)

    def ask(self, ports: list[Port], host: str) -> None:
        address = number(self._network.fabric.host_named(host).ip)
        self._ports.emit(ports, request(self._learner.our_address(host), address))
