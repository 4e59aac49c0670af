"""Which link each host with several uses. That is the host's choice, and the daemon follows it.

An active-backup bond keeps to a link until that fails, and then takes the first that is up. So much
needs no word from the host. But it may move at any time, by `primary` or `active_slave`, and then
announces itself by ARP. That one frame may be lost, or find no daemon. So the host is also asked
for its address on the links that it should not be using, where a bond hears nothing.

A host that is no such bond may answer on every link. It is served on the first: before a later link
is believed, the one in use is asked too, and must stay silent.
"""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from closcast.errors import RefusedError
from closcast.fabric import Fabric
from closcast.fabric.identifiers import mac_number, number
from closcast.trees import components

if TYPE_CHECKING:
    from .network import LiveLinks, Port

log = logging.getLogger("closcast")

_PERIOD, _MOST_A_SECOND = 0.5, 1000
"""How often each spare link is asked, unless there are too many for that."""
_ANSWER_SECONDS = 0.15
_COMMAND = "`ip link set bond0 type bond active_slave INTERFACE`"


class Bonds:
    def __init__(self, network: LiveLinks) -> None:
        self._network = network
        self._ports: dict[str, list[Port]] = {}
        """For each host with several links, the switches' ends of them, in the host's order."""
        self._hosts: dict[Port, str] = {}
        self._used: dict[str, Port] = {}
        self._claims: dict[str, tuple[Port, float]] = {}
        """A later link on which a host was heard, and when the one in use will have had its say."""
        self._to_ask: dict[Port, None] = {}
        self._round: list[Port] = []
        self._began = -math.inf

    def rewire(self) -> None:
        network, fabric = self._network, self._network.fabric
        cables = {host.name: fabric.ports[fabric.index[host.name]] for host in fabric.hosts}
        self._ports = {
            host: [port for _, link in sorted(links.items()) for port in network.ends(link)]
            for host, links in cables.items()
            if len(links) > 1
        }
        self._hosts = {port: host for host, ports in self._ports.items() for port in ports}
        self.restore(self.record())
        self._claims.clear()

    def record(self) -> dict[str, Any]:
        """Those that are not on their first link."""
        return {h: list(port) for h, port in self._used.items() if [port] != self._all(h)[:1]}

    def restore(self, record: dict[str, Any]) -> None:
        saved = {h: (d, n) for h, (d, n) in record.items() if self._hosts.get((d, n)) == h}
        self._used = {host: saved.get(host, ports[0]) for host, ports in self._ports.items()}
        self.ports_changed(self._used.values())

    def is_used(self, port: Port) -> bool:
        return port in self._hosts and self._used[self._hosts[port]] == port

    def passed_over(self, outages: Container[int | None]) -> set[int]:
        """The links that the planner must take for failed, since it serves a host on its first."""
        return {
            self._link(port)
            for host, ports in self._ports.items()
            if self._link(used := self._used[host]) not in outages
            for port in ports[: ports.index(used)]
        }

    def users(self, links: Iterable[int], outages: Container[int | None]) -> list[str]:
        """The bonds that are on any of these links, where it works."""
        working = (link for link in sorted(links) if link not in outages)
        ends = (port for link in working for port in self._network.ends(link))
        return [self._hosts[port] for port in ends if self.is_used(port)]

    def refuse_drain(self, links: set[int], outages: Container[int | None]) -> None:
        """Only a host can move its bond. Says how, if that is all that stands in the way."""
        fabric, orders = self._network.fabric, []
        for link in sorted(link for link in links if link not in outages):
            for host in fabric.host_names.intersection(fabric.names[n] for n in fabric.ends[link]):
                others = [p for p in self._all(host) if self._link(p) not in links]
                if not (others := [p for p in others if self._link(p) not in outages]):
                    return
                if self._link(self._used[host]) == link:
                    orders.append(f"on {host}, the one to {self._network.port_name(others[0])}")
        if orders:
            raise RefusedError(
                f"a bond is using that, and only its host can move it. First run {_COMMAND} there, "
                "naming another of its interfaces: "
                + "; ".join(orders[:16])
                + f"; and so on for {len(orders) - 16} more" * (len(orders) > 16)
            )

    def problems(self, planned: Fabric) -> Iterator[str]:
        """A bond sees only its carrier, so it stays on a link that leads nowhere."""
        network = self._network
        if not (self._used and planned.down):
            return
        part = components(planned)
        [(main, _)] = Counter(part[node] for node in network.nodes.values()).most_common(1)

        def leads_on(port: Port) -> bool:
            is_sound = self._works(port) and port not in network.miswired
            return is_sound and part[network.nodes[port[0]]] == main

        for host, port in self._used.items():
            if leads_on(port) or self._is_down(port):
                continue
            if better := next(filter(leads_on, self._ports[host]), None):
                yield (
                    f"{host} may be cut off: its bond was last on {network.port_name(port)}, which "
                    f"leads nowhere. There, run {_COMMAND} for its link to "
                    + network.port_name(better)
                )

    def ports_changed(self, ports: Iterable[Port]) -> None:
        for host in {self._hosts[port] for port in ports if port in self._hosts}:
            up = list(filter(self._works, self._ports[host]))
            if up and self._is_down(self._used[host]):
                self._move(host, up[0])

    def heard(self, port: Port, mac: int, ip: int) -> None:
        """Only the host's own addresses count: a management card may share the spare link."""
        if not (host := self._hosts.get(port)) or not self._network.is_up(port):
            return
        own, used, ports = self._network.fabric.host_named(host), self._used[host], self._all(host)
        if mac != mac_number(own.mac) and ip != number(own.ip):
            return
        if port == used:
            if host in self._claims and self._claims[host][1] < math.inf:
                del self._claims[host]
        elif ports.index(port) < ports.index(used):
            self._move(host, port)
        else:
            self._claims.setdefault(host, (port, math.inf))

    def spare(self, ports: Iterable[Port]) -> list[tuple[Port, str]]:
        """Those of these ports at which a bond should be silent, each with its host."""
        return [(p, self._hosts[p]) for p in ports if p in self._hosts and not self.is_used(p)]

    def tick(self, now: float, *, polling: bool) -> list[tuple[Port, str]]:
        """Where to ask for which host."""
        doubted = []
        for host, (port, until) in list(self._claims.items()):
            if until == math.inf:
                self._claims[host] = port, now + _ANSWER_SECONDS
                doubted.append((self._used[host], host))
            elif until <= now:
                del self._claims[host]
                if self._network.is_up(port):
                    self._move(host, port)
        size = len(self._hosts) - len(self._used)
        period = max(_PERIOD, size / _MOST_A_SECOND)
        while len(self._round) > max(0, size * (1 - (now - self._began) / period)):
            self._to_ask[self._round.pop()] = None
        if polling and now >= self._began + period:
            self._round, self._began = [port for port, _ in self.spare(self._hosts)], now
        asked, self._to_ask = self._to_ask, {}
        return doubted + self.spare(asked)

    def _move(self, host: str, port: Port) -> None:
        log.info("the bond of %s is now on %s", host, self._network.port_name(port))
        self._used[host], self._network.changed = port, True
        self._claims.pop(host, None)
        # It may have been a wrong guess, or a frame that was late.
        self._to_ask.update(dict.fromkeys(self._ports[host]))

    def _all(self, host: str) -> list[Port]:
        return self._ports.get(host, [])

    def _link(self, port: Port) -> int:
        return self._network.fabric.ports[self._network.nodes[port[0]]][port[1]]

    def _works(self, port: Port) -> bool:
        return self._network.is_up(port) and port[0] not in self._network.absent

    def _is_down(self, port: Port) -> bool:
        """As far as is known. A switch that has only lost its controller keeps its carrier."""
        network = self._network
        if port[0] in network.absent and network.is_dark(port[0]):
            return True
        return port[0] in network.ports and not network.is_up(port)
