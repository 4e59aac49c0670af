"""The daemon's rounds: greeting new ports, probing links, and reading tables and ports back.

Reading a table finds what someone else has changed, and brings the counters that give rates.
Switches are visited one at a time, so that a large fabric never answers all at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from closcast.rules.plan.planner import Planner

from ..events import PortsRead
from ..groups.rates import Meter
from ..groups.weights import Weigher
from ..hosts.edge import Edge
from ..install.channel import Channel
from ..install.installer import Installer
from .losses import Losses
from .network import LiveLinks
from .probes import Probes

_GREETINGS_AT_ONCE = 16
_VISITS_A_POLL, _FLOWS_A_SECOND = 50, 10_000
"""A larger fabric, or fuller tables, get a longer round, not a busier daemon."""


class Rounds:
    def __init__(
        self,
        planner: Planner,
        installer: Installer,
        network: LiveLinks,
        edge: Edge,
        probes: Probes,
        poll: float,
    ) -> None:
        self._planner, self._installer = planner, installer
        self._network, self._edge, self._poll = network, edge, poll
        self._probes, self._losses = probes, Losses(network, edge.probe, probes.read_ports)
        probes.on_numbered = self._losses.heard
        if not self._is_probing:
            network.lossy.clear()  # Nothing would ever show them to be sound again.
        self.meter = Meter(planner)
        self._weigher = Weigher(planner, self.meter)
        self.greetings: deque[tuple[int, int, list[int]]] = deque()
        """Ports to greet, by dpid, each once a mark is confirmed: the traps must be in place."""
        self.suspects: set[str] = set()
        """Switches from which someone else seems to have removed a rule."""
        self._to_visit: list[str] = []
        self._next_visit: float | None = None

    @property
    def _is_probing(self) -> bool:
        return bool(self._poll) and not self._planner.options.multicast_only

    def greet(self, dpid: int, ports: Iterable[int]) -> None:
        self.greetings.append((self._installer.mark, dpid, list(ports)))

    def send_greetings(self, now: float) -> None:
        for _ in range(min(len(self.greetings), _GREETINGS_AT_ONCE)):
            if self._installer.is_confirmed(self.greetings[0][0]):
                _, dpid, ports = self.greetings.popleft()
                self._edge.greet(dpid, ports, now)
                self._edge.ask_for(self._network.bonds.spare((dpid, port) for port in ports))

    def ports_read(self, name: str, event: PortsRead, now: float) -> None:
        self._probes.counted(event.dpid, {p: n.rx_packets for p, n in event.counts.items()})
        if self._is_probing:
            self._losses.ports_read(event, now)
        self._edge.learner.saw_traffic(self.meter.ports_read(name, event), now)

    def forget(self, channel: Channel) -> None:
        """The switch has disconnected."""
        self._probes.forget(channel.dpid)
        self._losses.forget(channel.dpid)
        self.meter.forget(channel.name)

    def tick(self, now: float) -> None:
        self.suspects = {name for name in self.suspects if not self._read(name)}
        if self._is_probing:
            serving = {each.dpid for each in self._installer.channels.values() if each.in_service}
            self._probes.tick(now, serving)
            self._losses.tick(now, serving)
        self._edge.ask_for(self._network.bonds.tick(now, polling=self._is_probing))
        self._weigher.advance()
        if not self._poll or (self._next_visit is not None and now < self._next_visit):
            return
        if not self._to_visit:
            self.meter.end_round(self._installer.channels)
            self._weigher.begin_round()
            self._to_visit = list(self._installer.channels)
        gap = self._poll / min(_VISITS_A_POLL, len(self._installer.channels) or 1)
        if self._to_visit and self._next_visit is not None:
            self._visit(name := self._to_visit.pop(), now)
            table = self._planner.tables.get(name)
            gap = max(gap, len(table.rules) / _FLOWS_A_SECOND if table else 0)
        # Counted from when the visit was due, so that late ticks do not lengthen the poll.
        self._next_visit = max((self._next_visit or now) + gap, now + gap / 2)

    def _visit(self, name: str, now: float) -> None:
        channel = self._installer.channels.get(name)
        if channel and channel.in_service:
            self.meter.expect(name)
            self._read(name)
            self._probes.read_ports(channel.dpid, now)
            ports = self._network.ports[channel.dpid]
            self._edge.check_cables(((channel.dpid, port) for port in ports), now)
        else:
            self.meter.forget(name)

    def _read(self, name: str) -> bool:
        """Returns False if it must be tried again later."""
        channel = self._installer.channels.get(name)
        if channel and channel.known:
            if channel.reads:
                return False
            self._installer.read(channel)
        return True
