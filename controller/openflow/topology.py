"""os-ken's topology API for users' applications, served from what the daemon knows.

It stands in for os-ken's `Switches` application, which would send LLDP of its own. The daemon's
loop only notes the facts. The applications' threads make a `TopologyView` of them, and the events
are the differences between one view and the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from os_ken.base.app_manager import OSKenApp
from os_ken.controller.handler import set_ev_cls
from os_ken.topology import event
from os_ken.topology.switches import Host, Link, Switch, Switches

from closcast.fabric import Fabric
from closcast.fabric.identifiers import ip_text, mac_text

from .connection import Connection

End = tuple[int, int]
"""A dpid and a port."""


def ends(fabric: Fabric, link: int) -> list[End]:
    """Two for a link between switches, and one for a host's."""
    cable, count = fabric.links[link], len(fabric.switches)
    both = zip(fabric.ends[link], (cable.a_port, cable.b_port), strict=True)
    return [(fabric.switches[node].dpid, port) for node, port in both if node < count]


@dataclass(frozen=True)
class TopologyView:
    """The network at one moment, in os-ken's classes."""

    described: Mapping[Connection, tuple[Any, ...]] = field(default_factory=dict)
    """Each connected switch, with its ports as it describes them."""
    fabric: Fabric | None = None
    failed: frozenset[End] = frozenset()

    @cached_property
    def switches(self) -> dict[int, Any]:
        switches = {}
        for connection, ports in self.described.items():
            assert connection.id is not None
            switch = switches[connection.id] = Switch(connection)
            for port in ports:
                switch.add_port(port)
        return switches

    @cached_property
    def ports(self) -> dict[End, Any]:
        return {(p.dpid, p.port_no): p for switch in self.switches.values() for p in switch.ports}

    @cached_property
    def links(self) -> dict[tuple[End, End], Any]:
        """One for each direction."""
        links = {}
        for link in range(len(self.fabric.links) if self.fabric else 0):
            if len(both := self._working(link)) == 2:
                for a, b in both, both[::-1]:
                    links[a, b] = Link(self.ports[a], self.ports[b])
        return links

    @cached_property
    def hosts(self) -> dict[str, Any]:
        """By MAC. A host with several links is at the first that works."""
        if (fabric := self.fabric) is None:
            return {}
        addresses = [(h.name, h.mac, ip) for h in fabric.hosts for ip in (h.ip, h.ipv6)]
        addresses += [
            (g.host, mac_text(g.mac), ip_text(g.ip) if g.ip else None)
            for g in fabric.learned_addresses
        ]
        hosts: dict[str, Any] = {}
        for name, mac, ip in addresses:
            links = sorted(fabric.ports[fabric.index[name]].items())
            if end := next((end for _, link in links for end in self._working(link)), None):
                host = hosts.setdefault(mac, Host(mac, self.ports[end]))
                if ip:
                    (host.ipv6 if ":" in ip else host.ipv4).append(ip)
        return hosts

    def _working(self, link: int) -> list[End]:
        assert self.fabric is not None
        found = ends(self.fabric, link)
        return found if all(end in self.ports and end not in self.failed for end in found) else []


def changes(old: TopologyView, new: TopologyView) -> Iterator[Any]:
    """No event names a switch or a port that applications have not heard of, or have seen go."""
    yield from map(event.EventHostDelete, _only(old.hosts, new.hosts))
    yield from map(event.EventLinkDelete, _only(old.links, new.links))
    yield from map(event.EventSwitchLeave, _only(old.switches, new.switches))
    yield from map(event.EventSwitchEnter, _only(new.switches, old.switches))
    for dpid, switch in new.switches.items():
        if (before := old.switches.get(dpid)) is None:
            continue
        if before.dp is not switch.dp:
            yield event.EventSwitchReconnected(switch)
        if old.described[before.dp] != new.described[switch.dp]:
            yield from _port_changes(before, switch)
    yield from map(event.EventLinkAdd, _only(new.links, old.links))
    for mac, host in new.hosts.items():
        if mac not in old.hosts:
            yield event.EventHostAdd(host)
        elif old.hosts[mac].port != host.port:
            yield event.EventHostMove(old.hosts[mac], host)


def _port_changes(before: Any, after: Any) -> Iterator[Any]:
    old, new = ({port.port_no: port for port in switch.ports} for switch in (before, after))
    yield from map(event.EventPortDelete, _only(old, new))
    yield from map(event.EventPortAdd, _only(new, old))
    for number, port in new.items():
        if number in old and vars(old[number]) != vars(port):
            yield event.EventPortModify(port)


def _only(these: Mapping[Any, Any], others: Mapping[Any, Any]) -> list[Any]:
    return [value for key, value in these.items() if key not in others]


class Topology(OSKenApp):  # type: ignore[misc]
    """Answers `get_switch`, `get_link` and `get_host` from `view`."""

    _EVENTS = (*Switches._EVENTS, event.EventHostMove, event.EventHostDelete)

    def __init__(self) -> None:
        super().__init__()
        self.name = "switches"
        self.view = self._told = TopologyView()

    def tell(self, view: TopologyView) -> None:
        """Send the events that lead up to this view."""
        if self.observers:
            told, self._told = self._told, view
            for change in changes(told, view):
                self.send_event_to_observers(change)

    @set_ev_cls(event.EventSwitchRequest)  # type: ignore[untyped-decorator]
    def _list_switches(self, request: Any) -> None:
        found = [s for dpid, s in self.view.switches.items() if request.dpid in (None, dpid)]
        self.reply_to_request(request, event.EventSwitchReply(request.src, found))

    @set_ev_cls(event.EventLinkRequest)  # type: ignore[untyped-decorator]
    def _list_links(self, request: Any) -> None:
        found = [k for k in self.view.links.values() if request.dpid in (None, k.src.dpid)]
        self.reply_to_request(request, event.EventLinkReply(request.src, request.dpid, found))

    @set_ev_cls(event.EventHostRequest)  # type: ignore[untyped-decorator]
    def _list_hosts(self, request: Any) -> None:
        found = [h for h in self.view.hosts.values() if request.dpid in (None, h.port.dpid)]
        self.reply_to_request(request, event.EventHostReply(request.src, request.dpid, found))
