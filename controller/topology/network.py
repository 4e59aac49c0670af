"""Which links can carry traffic just now.

State is kept by dpid and port, which stay the same when a new fabric renumbers its links.

A link goes down at once. It comes back at once too, unless it has been flapping: every failure
adds one to a penalty that halves each half minute, and the hold doubles with the penalty.

A switch that disconnects may well be forwarding still. So for a while its links count as up, and
traffic is only steered around it where that costs no host its service. If its neighbours' ports are
down too, it is dead, and is not waited for.
"""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Literal

from closcast.errors import InputError
from closcast.fabric import Fabric, Switch, parse_down

from ..settings import DaemonSettings
from .bonds import Bonds

log = logging.getLogger("closcast")

Port = tuple[int, int]
"""A dpid and a port number."""
Outage = Literal["down", "silent", "damped", "miswired"]

_HALF_LIFE = 30
_AVOID_AFTER = 0.25
"""If the control network is what failed, the other switches will have gone by then too."""


class LiveLinks:
    def __init__(self, fabric: Fabric, settings: DaemonSettings) -> None:
        self.settings = settings
        self.ports: dict[int, dict[int, bool]] = {}
        self.miswired: dict[Port, str] = {}
        self.silent: set[Port] = set()
        """Ports that are up, but whose frames do not arrive."""
        self.lossy: dict[Port, float] = {}
        """Ports of whose frames too many do not arrive, with the share."""
        self.falls = Counter[Port]()
        """How often each port has gone down or silent."""
        self.drained: set[str] = set()
        """The names of switches and links."""
        self.absent: set[int] = set()
        self._avoided: set[int] = set()
        self._lost_at: dict[int, float] = {}
        self._penalties: dict[Port, tuple[float, float]] = {}
        self._held_until: dict[Port, float] = {}
        self.nodes: dict[int, int] = {}
        """Each switch's node, by dpid."""
        self.bonds = Bonds(self)
        self.rewire(fabric)

    def rewire(self, fabric: Fabric) -> None:
        self.fabric = fabric
        nodes = {switch.dpid: node for node, switch in enumerate(fabric.switches)}
        self._lost_at = {dpid: at for dpid, at in self._lost_at.items() if dpid in nodes}
        self._lost_at.update(dict.fromkeys(nodes.keys() - self.nodes.keys(), -math.inf))
        self.nodes = nodes
        self.miswired = {port: fault for port, fault in self.miswired.items() if port[0] in nodes}
        pairs = map(self.ends, range(len(fabric.links)))
        self.trunks = [(ends[0], ends[1]) for ends in pairs if len(ends) == 2]
        """The two ports of each link between switches."""
        self.far = dict(self.trunks) | {b: a for a, b in self.trunks}
        self.silent &= self.far.keys()
        self.lossy = {port: share for port, share in self.lossy.items() if port in self.far}
        self.bonds.rewire()
        self._classify(-math.inf)
        self.changed = True
        """The links that are down, or to be avoided, may be different. The reader clears it."""

    def switch(self, dpid: int) -> Switch:
        return self.fabric.switches[self.nodes[dpid]]

    def is_up(self, port: Port) -> bool:
        return self.ports.get(port[0], {}).get(port[1], False)

    def carries(self, port: Port) -> bool:
        return self.is_up(port) and port not in self.silent and port not in self.miswired

    def link_at(self, port: Port) -> int | None:
        node = self.nodes.get(port[0])
        return None if node is None else self.fabric.ports[node].get(port[1])

    def peer_at(self, port: Port) -> int | None:
        link = self.link_at(port)
        return None if link is None else self.fabric.peer(self.nodes[port[0]], link)

    def ends(self, link: int) -> list[Port]:
        """The switch ports of a link: two, or one if it leads to a host."""
        fabric = self.fabric
        switches = filter(fabric.is_switch, fabric.ends[link])
        return [(fabric.switches[node].dpid, fabric.port(node, link)) for node in switches]

    def port_name(self, port: Port) -> str:
        return f"{self.fabric.names[self.nodes[port[0]]]}:{port[1]}"

    def connected(self, dpid: int, ports: Mapping[int, bool]) -> None:
        self.ports[dpid] = dict(ports)
        self._tell_bonds([dpid])
        self.changed = True

    def found(self, dpid: int) -> bool:
        """The switch holds its rules. Returns whether it had been lost."""
        if self._lost_at.pop(dpid, None) is None:
            return False
        self.absent.discard(dpid)
        self._avoided.discard(dpid)
        self._tell_bonds([dpid])
        self.changed = True
        return True

    def lost(self, dpid: int, since: float) -> None:
        self._lost_at[dpid] = min(since, self._lost_at.get(dpid, since))

    def port_changed(self, port: Port, up: bool, now: float) -> bool:
        """Returns whether this is news: switches repeat themselves."""
        dpid, number = port
        if self.ports[dpid].get(number, False) == up:
            return False
        self.ports[dpid][number] = up
        if not up:
            self.miswired.pop(port, None)
            self.silent.discard(port)
        self._damp(port, up, now)
        self.bonds.ports_changed([port])
        return True

    def set_silent(self, port: Port, silent: bool, now: float) -> None:
        if silent != (port in self.silent):
            self.silent ^= {port}
            self._damp(port, not silent, now)

    def silent_links(self) -> Iterator[str]:
        for link in sorted(self._links_at(self.silent)):
            yield f"the link {self.fabric.link_name(link)} carries nothing, though it is up"

    def set_lossy(self, port: Port, share: float) -> None:
        """A share of 0 says that it is over."""
        was_lossy, self.changed = self.lossy.pop(port, None), True
        if share:
            self.lossy[port] = share
        if share and not was_lossy:
            log.warning("%s", self._loss(port))
        elif was_lossy and not share:
            log.info("%s no longer loses frames", self.port_name(port))

    def lossy_links(self) -> list[int]:
        """The worst come first."""
        links = map(self.link_at, sorted(self.lossy, key=lambda port: (-self.lossy[port], port)))
        return [link for link in dict.fromkeys(links) if link is not None]

    def losses(self, unused: Container[int | None]) -> Iterator[str]:
        for port in sorted(self.lossy):
            is_used = self.link_at(port) not in unused
            yield self._loss(port) + ", and stays in use: it cannot be spared" * is_used

    def _loss(self, port: Port) -> str:
        link = self.fabric.link_name(self.fabric.ports[self.nodes[port[0]]][port[1]])
        way = f"from {self.switch(port[0]).name} to {self.switch(self.far[port][0]).name}"
        return f"the link {link} loses {self.lossy[port]:.1%} of its frames {way}"

    def _damp(self, port: Port, up: bool, now: float) -> None:
        self.changed = True
        penalty, at = self._penalties.get(port, (0, now))
        penalty *= 0.5 ** ((now - at) / _HALF_LIFE)
        if not up:
            self.falls[port] += 1
            self._penalties[port] = min(penalty + 1, 16), now
        elif penalty > 1.25 and self.settings.flap_hold:
            hold = min(self.settings.flap_hold, 2 ** (penalty - 2))
            self._held_until[port] = now + hold
            log.warning("%s is flapping, and is held down for %.1f s", self.port_name(port), hold)

    def heard(self, here: Port, there: Port) -> None:
        """LLDP shows a cable between two ports. If the fabric says otherwise, neither is used."""
        link = self.link_at(here)
        right = link is not None and there in self.ends(link)
        for port, other in (here, there), (there, here):
            fault = None if right else self._fault(port, other)
            if fault == self.miswired.get(port):
                continue
            self.changed = True
            if fault:
                log.warning("%s", fault)
                self.miswired[port] = fault
            else:
                del self.miswired[port]

    def tick(self, now: float) -> None:
        self._classify(now)
        for port in [port for port, until in self._held_until.items() if until <= now]:
            del self._held_until[port]
            self.changed = True

    def is_dark(self, dpid: int) -> bool:
        """Whether all its neighbours say that their links to it are down."""
        far_ends = [end for n in self._links_of([dpid]) for end in self.ends(n) if end[0] != dpid]
        return bool(far_ends) and all(self.ports.get(d, {}).get(n) is False for d, n in far_ends)

    def outages(self) -> dict[int, Outage]:
        down = self._links_at(self._dead_ports())
        down.update(self._links_of(self.absent))
        # A bond that is on a flapping link would not follow us to another.
        held = (port for port in self._held_until if not self.bonds.is_used(port))
        return {
            **dict.fromkeys(self._links_at(held), "damped"),
            **dict.fromkeys(self._links_at(self.silent), "silent"),
            **dict.fromkeys(self._links_at(self.miswired), "miswired"),
            **dict.fromkeys(down, "down"),
        }

    def avoided_links(self) -> set[int]:
        transit = (dpid for dpid in self._avoided if self.fabric.tiers[self.nodes[dpid]] > 1)
        return self._links_of(transit)

    def drained_links(self, names: Iterable[str]) -> set[int]:
        links: set[int] = set()
        for name in names:
            # A reloaded fabric may have lost it.
            with suppress(InputError):
                links |= self._named_links(name)
        return links

    def resolve(self, target: str) -> set[str]:
        """What a user's `spine1` or `spine1-leaf1` stands for in `drained`."""
        links = self._named_links(target)
        return {target} if target in self.fabric.index else set(map(self.fabric.link_name, links))

    def missing_ports(self) -> Iterator[str]:
        for port in self._dead_ports():
            if port[1] not in self.ports[port[0]]:
                yield f"{self.port_name(port)} is in the fabric, but the switch has no such port"

    def _named_links(self, name: str) -> set[int]:
        if "%" in name and name not in self.fabric.index:
            raise InputError(f"{name!r} is neither a switch nor a link")
        if name not in self.fabric.index and "-" in name:
            return set(parse_down(self.fabric, name))
        node = self.fabric.node(name)
        if not self.fabric.is_switch(node):
            raise InputError(f"{name} is a host: name a switch, or a link as A-B")
        return set(self.fabric.ports[node].values())

    def _classify(self, now: float) -> None:
        timeout = self.settings.switch_timeout
        absent = {
            dpid
            for dpid, at in self._lost_at.items()
            if dpid in self.absent or at + timeout <= now or self.is_dark(dpid)
        }
        avoided = {dpid for dpid, at in self._lost_at.items() if at + _AVOID_AFTER <= now} - absent
        if (absent, avoided) != (self.absent, self._avoided):
            self.absent, self._avoided, self.changed = absent, avoided, True
            self._tell_bonds(absent)

    def _tell_bonds(self, dpids: Iterable[int]) -> None:
        self.bonds.ports_changed((d, n) for d in dpids for n in self.fabric.ports[self.nodes[d]])

    def _dead_ports(self) -> Iterator[Port]:
        for dpid in self.ports.keys() & self.nodes.keys():
            states = self.ports[dpid]
            yield from ((dpid, n) for n in self.fabric.ports[self.nodes[dpid]] if not states.get(n))

    def _links_at(self, ports: Iterable[Port]) -> set[int]:
        return {link for link in map(self.link_at, ports) if link is not None}

    def _links_of(self, dpids: Iterable[int]) -> set[int]:
        return {link for dpid in dpids for link in self.fabric.ports[self.nodes[dpid]].values()}

    def _fault(self, port: Port, other: Port) -> str:
        link = self.link_at(port)
        expected = "no link there" if link is None else self.fabric.link_name(link)
        here, there = self.port_name(port), self.port_name(other)
        return f"{here} is cabled to {there}, but the fabric has {expected}"
