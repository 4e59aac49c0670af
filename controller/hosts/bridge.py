"""Takes to their MACs the frames that the switches cannot, and finds the MACs that need routes.

A leaf hands over a frame that it has no rule for, and the daemon is then its only way. Where frames
cross the broadcast tree instead, the daemon gets a copy, and delivers only those for unknown MACs.
"""

from __future__ import annotations

from collections import Counter

from closcast.fabric import LearnedAddress
from closcast.fabric.identifiers import is_multicast
from closcast.rules.model.table import GROUP_MAC, IPV4, IPV6
from closcast.rules.plan.planner import Planner
from closcast.rules.static.unicast.tables import routed

from ..topology.network import LiveLinks, Port
from .claims import probe
from .frames import Addressing, addressing
from .learner import AddressLearner
from .ports import HostPorts
from .throttle import Buckets

_FRAMES, _SECONDS = 2, 10
"""A MAC that gets more frames than this, in about this time, is given a route."""
_REMEMBERED = 4096


class Bridge:
    def __init__(
        self, planner: Planner, network: LiveLinks, ports: HostPorts, learner: AddressLearner
    ) -> None:
        self._planner, self._network, self._ports, self._learner = planner, network, ports, learner
        self._frames = Buckets(1 / _SECONDS, _FRAMES)
        self._tries = Buckets(1, 1)
        self._sought: dict[int, None] = {}
        """The latest unknown MACs that frames were for. These are learned when they speak."""
        self._news: dict[LearnedAddress, None] = {}
        self._tagged = Counter[Port]()

    def receive(self, port: Port, frame: bytes, now: float) -> None:
        to, learner = addressing(frame), self._learner
        here, is_copy = self._ports.host_at(port), self._is_flooded(to)
        if self._network.peer_at(port) is None or (is_copy and not here):
            return
        sender = here or learner.host_of_mac(to.source)
        if here and to.source in self._sought and not learner.host_of_mac(to.source):
            self._news[LearnedAddress(here, to.source, 0)] = None
        if GROUP_MAC.covers(to.mac):
            if sender and not is_copy:
                self._ports.flood(port, sender, frame, now)
        elif host := learner.host_of_mac(to.mac):
            if self._has_route(to, host):
                return  # Its way is broken, and the daemon is none for ordinary traffic.
            if not is_copy and host != sender:
                self._ports.emit(self._ports.live(host), frame)
            if not self._frames.take(to.mac, now) and self._tries.take(to.mac, now):
                self._news[LearnedAddress(host, to.mac, 0)] = None
        elif not (is_copy and learner.is_leaving(to.mac)):
            self._to_unknown(port, sender, to, frame, now)

    def advance(self, now: float) -> None:
        learner, news, self._news = self._learner, self._news, {}
        hosts = self._planner.fabric.host_names
        learner.give_routes([g for g in news if g.host in hosts and learner.is_honest(g, now)], now)

    def drop_tagged(self, port: Port, vlan: int, now: float) -> None:
        self._tagged[port] += 1
        count, host = self._tagged[port], self._ports.host_at(port)
        name = f"{self._network.switch(port[0]).name}:{port[1]}"
        self._learner.report(
            name,
            "tagged",
            f"{name}{f' ({host})' if host else ''} has had {count:,} tagged "
            f"frame{'s' * (count > 1)} dropped, the latest of VLAN {vlan}: there are no VLANs here",
            now,
        )

    def _is_flooded(self, to: Addressing) -> bool:
        """Whether the switches take such a frame over the broadcast tree."""
        if not any(self._planner.base.flooding) or (to.kind == IPV4 and is_multicast(to.ip)):
            return False
        curbs = (match for match in routed(self._planner.fabric) if match.eth_type == to.kind)
        return not any(
            (ip and ip.covers(to.ip)) or (mac and mac.covers(to.mac))
            for ip, mac in ((match.ip_dst, match.eth_dst) for match in curbs)
        )

    def _has_route(self, to: Addressing, host: str) -> bool:
        if to.kind == IPV6 and self._planner.fabric.has_ipv6:
            return self._learner.filed_under(to.mac) == host
        return to.kind == IPV4 and self._planner.base.macs.get(to.ip) == to.mac

    def _to_unknown(
        self, port: Port, sender: str | None, to: Addressing, frame: bytes, now: float
    ) -> None:
        """It goes to the host that the fabric suggests, which is asked for its MAC, or to all."""
        fabric, ports = self._planner.fabric, self._ports
        self._sought[to.mac] = None
        if len(self._sought) > _REMEMBERED:
            del self._sought[next(iter(self._sought))]
        if host := self._learner.filed_under(to.mac) or fabric.owners.get(to.ip):
            ports.emit(ports.live(host) if host != sender else (), frame)
            if self._tries.take(host, now):
                ports.emit(ports.live(host), probe(fabric.host_named(host).address(ipv6=False)))
        elif sender:
            ports.flood(port, sender, frame, now)
