"""Hands each frame that a switch has trapped to the part of the daemon that understands it.

No IGMP or MLD report is passed on to another host, which would hear it and keep quiet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from closcast.fabric.identifiers import ip_text, is_flooded, is_ipv6, is_unicast, scope
from closcast.rules.plan.planner import Planner

from ..events import Message
from ..groups.catalog import Catalog
from ..groups.membership import is_label, label_range
from ..install.installer import Installer
from ..settings import DaemonSettings
from ..topology.discovery import Discovery
from ..topology.moves import Moves
from ..topology.network import LiveLinks, Port
from . import packets
from .bridge import Bridge
from .claims import AddressClaim, Stranger
from .frames import untagged
from .igmp import Querier
from .learner import AddressLearner
from .ports import HostPorts
from .queries import Queries
from .relay import Relay
from .reports import Question, RecordType, Report
from .search import Search
from .strangers import Strangers

_BEACON_LIFETIME = 30


class Edge:
    def __init__(
        self,
        network: LiveLinks,
        wiring: Discovery | Moves,
        planner: Planner,
        catalog: Catalog,
        installer: Installer,
        querier: Querier,
        settings: DaemonSettings,
        secret: bytes,
        send: Callable[[Message], None],
    ) -> None:
        self._network, self.wiring, self._installer = network, wiring, installer
        self._querier, self._secret = querier, secret
        self._discovery = wiring if isinstance(wiring, Discovery) else None
        self._shared, self._labels = planner.options.multicast_only, label_range(planner.options)
        self._ports = ports = HostPorts(network, self._discovery, send)
        self.learner = AddressLearner(planner, catalog, installer, settings)
        self._relay = Relay(network, ports, self.learner, installer)
        self._strangers = Strangers(ports, catalog)
        self._queries = Queries(network, ports, querier, catalog, self.learner, settings)
        self._bridge = Bridge(planner, network, ports, self.learner)
        self.search = Search(network, ports, self.learner)
        self.on_probe: Callable[[Port, Port, float, int], None] = lambda *heard: None
        self.ignored = 0
        """How many frames were malformed, forged, or not ours to read."""

    def rewired(self, now: float) -> None:
        self.learner.rewired(now)
        self._relay.rewired(now)

    def receive(self, port: Port, frame: bytes, now: float) -> None:
        frame, vlan = untagged(frame)
        if vlan is not None and not self._shared:
            self._bridge.drop_tagged(port, vlan, now)
        elif packets.is_payload(frame, self._network.fabric.has_ipv6) and not self._shared:
            self._bridge.receive(port, frame, now)
        else:
            self._read(port, frame, now)

    def _read(self, port: Port, frame: bytes, now: float) -> None:
        packet, routers = packets.parse(frame, self._secret), self._network.fabric.routers
        if isinstance(packet, Report | AddressClaim | Stranger):
            self._network.bonds.heard(port, packet.mac, packet.ip)
        if isinstance(packet, Report):
            self._on_report(port, packet, now)
        elif isinstance(packet, Question) and (host := self._ports.host_at(port)) in routers:
            self._queries.heard(host, packet, frame, now)
        elif isinstance(packet, packets.Beacon) and not self._shared:
            self._on_beacon(port, packet, now)
        elif isinstance(packet, AddressClaim) and not self._shared:
            self._on_claim(port, packet, frame, now)
        elif isinstance(packet, Stranger):
            self._on_claim(port, AddressClaim(packet.mac, packet.ip), None, now)
            self._strangers.receive(port, packet, frame, now)
        else:
            self.ignored += 1

    def advance(self, now: float) -> None:
        if not (self._shared or self._installer.paused):
            self._relay.advance(now)
            self._strangers.advance(now)
            self._bridge.advance(now)
            self.search.tick(now)
        self._queries.advance(now)

    def greet(self, dpid: int, numbers: Iterable[int], now: float) -> None:
        """Find out what is behind ports that have just come into service."""
        ports, known = [(dpid, n) for n in numbers], self._ports
        self.check_cables(ports, now)
        self._queries.greet(
            [p for p in ports if known.host_at(p) or known.awaits_discovery(p)], now
        )
        for port in ports:
            self.search.port_changed(port, now)

    def check_cables(self, ports: Iterable[Port], now: float) -> None:
        for port in ports:
            self.probe(port, now)

    def probe(self, port: Port, now: float, serial: int = 0) -> None:
        if not self._shared:
            beacon = packets.Beacon(*port, int(now), serial)
            self._ports.emit([port], packets.beacon(beacon, self._secret))

    def ask_for(self, hosts: Iterable[tuple[Port, str]]) -> None:
        """Have each host say whether it is at that port."""
        for port, host in () if self._shared else hosts:
            self.search.ask([port], host)

    def _on_beacon(self, port: Port, beacon: packets.Beacon, now: float) -> None:
        origin = beacon.dpid, beacon.port
        # A host can only repeat what was sent to a host, and only into a host's port.
        relayed = origin == port or all(map(self._ports.host_at, (origin, port)))
        if relayed or now - beacon.sent > _BEACON_LIFETIME or origin[0] not in self._network.nodes:
            self.ignored += 1
            return
        self.on_probe(origin, port, now, beacon.serial)
        if self._discovery:
            self._discovery.saw_cable(port, origin)
        else:
            self._network.heard(port, origin)

    def _on_claim(self, port: Port, claim: AddressClaim, frame: bytes | None, now: float) -> None:
        if isinstance(self.wiring, Discovery):
            self.wiring.saw_host(port, claim.ip, claim.mac)
        elif self._ports.is_open(port) and not self._installer.paused:
            host = self.learner.owner_of(claim.mac) or self.learner.filed_under(claim.mac)
            if host and not self._ports.live(host):
                self.wiring.move(host, port)
        self._relay.receive(port, claim, frame, now)

    def _on_report(self, port: Port, report: Report, now: float) -> None:
        if not self._shared:
            self._on_claim(port, AddressClaim(report.mac, report.ip), None, now)
        host = (self._discovery or self._ports).host_at(port)
        if host is None:
            self.ignored += 1
            return
        for record in filter(lambda record: self._needs_rules(record.group), report.records):
            self._querier.report(host, report.version, record, now)
            if not self._shared and record.kind != RecordType.BLOCK:
                for source in filter(is_unicast, record.sources):
                    self._relay.look_for(source, port, now)

    def _needs_rules(self, group: int) -> bool:
        if is_ipv6(group):
            return self._network.fabric.has_ipv6 and scope(group) > 1 and not is_flooded(group)
        return not (is_flooded(group) or is_label(ip_text(group), self._labels))
