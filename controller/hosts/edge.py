"""The daemon's own conversations with hosts and cables: ARP, IGMP and LLDP.

Nothing that a host sends is passed on. ARP is answered from the fabric, so no broadcast ever
crosses it, and no host hears another's report and keeps quiet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv4Network

from closcast.fabric.identifiers import number
from closcast.rules.options import Options

from ..events import Message, PacketOut
from ..groups.membership import label_range
from ..settings import Settings
from ..topology.discovery import Discovery
from ..topology.network import Network, Port
from . import packets
from .igmp import Querier, Query

_BEACON_LIFETIME = 30
_SEARCH_SECONDS = 0.9
"""How long a search for an unknown address lasts. Linux asks again after a second."""
_SEARCHES_PER_PORT = 16
_LINK_LOCAL = IPv4Network("224.0.0.0/24")


class Edge:
    def __init__(
        self,
        network: Network,
        querier: Querier,
        discovery: Discovery | None,
        options: Options,
        settings: Settings,
        secret: bytes,
        send: Callable[[Message], None],
    ) -> None:
        self._network, self._querier, self._discovery = network, querier, discovery
        self._settings, self._secret, self._send = settings, secret, send
        self._igmp_only = options.multicast_only
        self._unmanaged = list(filter(None, [_LINK_LOCAL, label_range(options)]))
        """Joining these needs no rule."""
        self._searches: dict[Port, dict[int, tuple[packets.Arp, float]]] = {}
        self.on_probe: Callable[[Port, Port, float], None] = lambda origin, here, now: None
        self.ignored = 0
        """How many frames were malformed, forged, or not ours to read."""
        self.rewired()

    def rewired(self) -> None:
        hosts = self._network.fabric.hosts
        self._macs = {number(h.ip): int(h.mac.replace(":", ""), 16) for h in hosts}
        for port, searches in self._searches.items():
            for target in searches.keys() & self._macs.keys():
                self._answer(port, searches.pop(target)[0])

    def receive(self, port: Port, frame: bytes, now: float) -> None:
        packet = packets.parse(frame, self._secret)
        if packet is None or (self._igmp_only and not isinstance(packet, packets.Report)):
            self.ignored += 1
        elif isinstance(packet, packets.Beacon):
            self._on_beacon(port, packet, now)
        elif isinstance(packet, packets.Report):
            self._on_report(port, packet, now)
        elif self._discovery or self._faces_host(port):
            self._on_arp(port, packet, now)

    def greet(self, dpid: int, numbers: Iterable[int], now: float) -> None:
        """Find out what is behind ports that have just come into service."""
        ports = [(dpid, n) for n in numbers]
        self.check_cables(ports, now)
        self._ask(filter(self._may_face_host, ports), self._querier.greeting())

    def check_cables(self, ports: Iterable[Port], now: float) -> None:
        for port in ports:
            self.probe(port, now)

    def probe(self, port: Port, now: float) -> None:
        if not self._igmp_only:
            self._emit(port, packets.beacon(packets.Beacon(*port, int(now)), self._secret))

    def send_queries(self) -> None:
        fabric = self._network.fabric
        for query in self._querier.queries:
            if query.host is None:
                self._ask(self._host_ports(), query)
            elif (node := fabric.index.get(query.host)) is not None:
                links = fabric.ports[node].values()
                self._ask((self._network.ends(link)[0] for link in links), query)
        self._querier.queries.clear()

    def _on_beacon(self, port: Port, beacon: packets.Beacon, now: float) -> None:
        origin = beacon.dpid, beacon.port
        # A host can only repeat what was sent to a host, and only into a host's port.
        relayed = origin == port or (self._faces_host(origin) and self._faces_host(port))
        if relayed or now - beacon.sent > _BEACON_LIFETIME or origin[0] not in self._network.nodes:
            self.ignored += 1
            return
        self.on_probe(origin, port, now)
        if self._discovery:
            self._discovery.saw_cable(port, origin)
        else:
            self._network.heard(port, origin)

    def _on_report(self, port: Port, report: packets.Report, now: float) -> None:
        if self._discovery:
            self._discovery.saw_host(port, report.ip, report.mac)
        host = self._discovery.host_at(port) if self._discovery else self._host_at(port)
        if host is None:
            self.ignored += 1
            return
        for record in report.records:
            address = IPv4Address(record.group)
            if address.is_multicast and not any(address in block for block in self._unmanaged):
                self._querier.report(host, report.version, record, now)

    def _on_arp(self, port: Port, arp: packets.Arp, now: float) -> None:
        if self._discovery:
            self._discovery.saw_host(port, arp.ip, arp.mac)
        # A host that announces or probes its own address must get no answer.
        if not arp.is_request or arp.ip == arp.target or self._macs.get(arp.target) == arp.mac:
            return
        if arp.target in self._macs:
            self._answer(port, arp)
        elif self._discovery:
            self._search(port, arp, now)

    def _answer(self, port: Port, request: packets.Arp) -> None:
        self._emit(port, packets.arp_reply(request, self._macs[request.target]))

    def _search(self, port: Port, request: packets.Arp, now: float) -> None:
        """Ask the ports where no host is known yet. `rewired` answers once one is found."""
        earlier = self._searches.get(port, {}).items()
        searches = self._searches[port] = {ip: s for ip, s in earlier if s[1] > now}
        if request.target not in searches and len(searches) < _SEARCHES_PER_PORT:
            searches[request.target] = request, now + _SEARCH_SECONDS
            probe = packets.arp_probe(request.target)
            for other in filter(self._is_open, self._all_ports()):
                self._emit(other, probe)

    def _ask(self, ports: Iterable[Port], query: Query) -> None:
        _, group, sources, response = query
        for port in ports:
            frame = packets.query(
                self._source(port), group, sources, response, self._settings.query_interval
            )
            self._emit(port, frame)

    def _source(self, port: Port) -> int:
        """The querier's address on a port. Snooping switches ignore a query from 0.0.0.0.

        By default it is the highest free address in the host's own /24, which passes any check of
        the reverse path, and loses the election to a real router.
        """
        if self._settings.querier_address is not None:
            return int(self._settings.querier_address)
        fabric, host = self._network.fabric, self._host_at(port)
        if host is None:
            return 0
        first = number(fabric.host(fabric.index[host]).ip) & ~0xFF
        return next(
            (ip for ip in range(first + 254, first, -1) if ip not in self._macs), first + 254
        )

    def _emit(self, port: Port, frame: bytes) -> None:
        if self._network.is_up(port):
            self._send(PacketOut(*port, frame))

    def _all_ports(self) -> Iterable[Port]:
        return ((dpid, n) for dpid, numbers in self._network.ports.items() for n in numbers)

    def _host_ports(self) -> Iterable[Port]:
        return filter(self._may_face_host, self._all_ports())

    def _host_at(self, port: Port) -> str | None:
        fabric, peer = self._network.fabric, self._network.peer_at(port)
        return None if peer is None or fabric.is_switch(peer) else fabric.names[peer]

    def _faces_host(self, port: Port) -> bool:
        return self._host_at(port) is not None

    def _may_face_host(self, port: Port) -> bool:
        return self._faces_host(port) or self._is_open(port)

    def _is_open(self, port: Port) -> bool:
        return self._discovery is not None and self._discovery.is_open(port)
