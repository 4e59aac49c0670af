"""The fabric as it is found to be, when no file describes it.

Switch 7 is named `s7`, and a host by its IPv4 address, so names come out the same every time. A
port has one neighbour, and keeps it until the port has been down: a host can therefore neither
pose as a switch nor take over another's address.
"""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

from closcast.fabric import Fabric, Host, Link, Switch
from closcast.fabric.identifiers import ip_text, is_ipv6, is_unicast, mac_text

from .network import Port

log = logging.getLogger("closcast")


class _Station(NamedTuple):
    ip: int
    mac: int


class Discovery:
    KEY = "discovered"

    def __init__(self, saved: dict[str, Any]) -> None:
        self._switches: set[int] = set(saved.get("switches", ()))
        self._cables: dict[Port, Port] = {
            (a, a_port): (b, b_port) for a, a_port, b, b_port in saved.get("cables", ())
        }
        self._stations: dict[Port, _Station] = {
            (dpid, port): _Station(ip, mac) for dpid, port, ip, mac in saved.get("hosts", ())
        }
        self._unplugged: set[Port] = set()
        self.changed = False

    def record(self) -> dict[str, Any]:
        return {
            "switches": sorted(self._switches),
            "cables": [[*a, *b] for a, b in self._cables.items()],
            "hosts": [[*port, *station] for port, station in self._stations.items()],
        }

    def fabric(self) -> Fabric:
        hosts, links = [], []
        for (dpid, port), (ip, mac) in sorted(self._stations.items(), key=lambda item: item[1]):
            name = ip_text(ip)
            hosts.append(Host(name, name, mac_text(mac)))
            links.append(Link(name, 0, f"s{dpid}", port))
        cables = sorted((a, b) for a, b in self._cables.items() if a < b)
        links += [Link(f"s{a[0]}", a[1], f"s{b[0]}", b[1]) for a, b in cables]
        return Fabric([Switch(f"s{dpid}", dpid) for dpid in sorted(self._switches)], hosts, links)

    def host_at(self, port: Port) -> str | None:
        return ip_text(self._stations[port].ip) if port in self._stations else None

    def is_open(self, port: Port) -> bool:
        """Whether a new host may turn up at this port."""
        return port in self._unplugged or not (port in self._stations or port in self._cables)

    def saw_switch(self, dpid: int) -> None:
        self.changed |= dpid not in self._switches
        self._switches.add(dpid)

    def saw_port_down(self, port: Port) -> None:
        self._unplugged.add(port)

    def saw_cable(self, here: Port, there: Port) -> None:
        ends = {here, there}
        if here[0] == there[0] or any(map(self._has_host, ends)):
            return
        self._unplugged -= ends
        if self._cables.get(here) != there:
            self._vacate(here, there)
            self._cables[here], self._cables[there] = there, here
            log.info("found the link s%d:%d-s%d:%d", *here, *there)

    def saw_host(self, port: Port, ip: int, mac: int) -> None:
        station = _Station(ip, mac)
        if self._stations.get(port) == station:
            self._unplugged.discard(port)
            return
        if not self.is_open(port) or not _can_be_a_host(station):
            return
        earlier = [at for at, other in self._stations.items() if other.ip == ip or other.mac == mac]
        if not any(map(self._has_host, earlier)):
            self._vacate(port, *earlier)
            self._stations[port] = station
            log.info("found the host %s at s%d:%d", ip_text(ip), *port)

    def _has_host(self, port: Port) -> bool:
        return port in self._stations and port not in self._unplugged

    def _vacate(self, *ports: Port) -> None:
        self.changed = True
        for port in ports:
            self._unplugged.discard(port)
            self._stations.pop(port, None)
            if other := self._cables.pop(port, None):
                del self._cables[other]


def _can_be_a_host(station: _Station) -> bool:
    return is_unicast(station.ip) and not is_ipv6(station.ip) and not station.mac >> 40 & 1
