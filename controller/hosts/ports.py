"""The switch ports at which hosts are, or may turn up, and how to send a frame out of one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from ..events import Message, PacketOut
from ..topology.discovery import Discovery
from ..topology.network import LiveLinks, Port
from .throttle import BURST_SECONDS, Buckets

_COPIES_A_SECOND = 2000
"""What the floods of one port may come to."""


class HostPorts:
    def __init__(
        self, network: LiveLinks, discovery: Discovery | None, send: Callable[[Message], None]
    ) -> None:
        self._network, self._discovery, self._send = network, discovery, send
        self._floods = Buckets(_COPIES_A_SECOND, _COPIES_A_SECOND * BURST_SECONDS)

    def emit(self, ports: Iterable[Port], frame: bytes) -> None:
        for port in filter(self._network.is_up, ports):
            self._send(PacketOut(*port, frame))

    def flood(self, cause: Hashable, sender: str | None, frame: bytes, now: float) -> bool:
        """Send a frame to every host but its sender, unless its cause has had its share."""
        if allowed := self._floods.take(cause, now, len(self._network.fabric.hosts)):
            others = (host.name for host in self._network.fabric.hosts if host.name != sender)
            self.emit(self.live(*others), frame)
        return allowed

    def copy_to(self, cause: Hashable, hosts: Sequence[str], frame: bytes, now: float) -> None:
        """Send a frame to some hosts, out of the same share."""
        if self._floods.take(cause, now, len(hosts)):
            self.emit(self.live(*hosts), frame)

    def host_at(self, port: Port) -> str | None:
        fabric, peer = self._network.fabric, self._network.peer_at(port)
        return None if peer is None or fabric.is_switch(peer) else fabric.names[peer]

    def cabled(self, host: str) -> list[Port]:
        """Every port that leads to a host. The one that its bond uses comes first."""
        network = self._network
        links = sorted(network.fabric.ports[network.fabric.index[host]].items())
        ports = [port for _, link in links for port in network.ends(link)]
        return sorted(ports, key=lambda port: not network.bonds.is_used(port))

    def live(self, *hosts: str) -> list[Port]:
        """The first working port of each of these hosts that has one."""
        firsts = (next(filter(self._works, self.cabled(host)), None) for host in hosts)
        return list(filter(None, firsts))

    def is_open(self, port: Port) -> bool:
        """Whether a host may turn up there."""
        network = self._network
        if self._discovery:
            return self.awaits_discovery(port)
        return network.link_at(port) is None and port not in network.miswired

    def awaits_discovery(self, port: Port) -> bool:
        return self._discovery is not None and self._discovery.is_open(port)

    def may_face_host(self, port: Port) -> bool:
        return self.host_at(port) is not None or self.is_open(port)

    def working(self) -> Iterator[Port]:
        network = self._network
        known = (dpid for dpid in network.ports if dpid in network.nodes)
        return filter(self._works, ((dpid, n) for dpid in known for n in network.ports[dpid]))

    def _works(self, port: Port) -> bool:
        return self._network.is_up(port) and port[0] not in self._network.absent
