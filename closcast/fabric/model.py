"""The fabric: switches, hosts, and the links between them.

Users speak in names. Hot loops speak in numbers: a *node* is an index into `Fabric.names`
(switches first, then hosts), and a *link* is an index into `Fabric.links`, so parallel links stay
apart. An *arc* is one direction of a link: twice the link's number, plus one if it runs from the
link's second end. So `arc ^ 1` is the way back. A failure changes no numbering.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network
from typing import NamedTuple

from closcast.errors import InputError
from closcast.fabric.identifiers import link_local_address, mac_number, number
from closcast.fabric.names import suggest

MAX_LINKS = 1_000_000
"""The largest fabric that we build or read. A k=48 fat-tree has 82,944 links."""


@dataclass(frozen=True, slots=True)
class Switch:
    """A switch, with what it holds and what it can do. None means no limit."""

    name: str
    dpid: int
    flow_budget: int | None = None
    group_budget: int | None = None
    tables: int | None = None
    set_field: bool = True
    programmable: bool = False
    """Runs closcast's P4 program."""
    masks: bool = True
    """Matches the source MAC under a mask."""
    in_port: bool = True
    """Can send a packet back out of the port that it came in by."""


@dataclass(frozen=True, slots=True)
class Host:
    """An end point, with one address. No tree or route passes through one.

    A machine with several NICs is a *server*, and each of its NICs is a host.
    """

    name: str
    ip: str
    mac: str
    ipv6: str | None = None
    router: bool = False
    """It leads to other networks, so its frames may have any source address."""
    server: str | None = None
    """For a further NIC of a server, the first one, whose name is also the server's."""
    inside: float | None = None
    """On a server's first NIC: bits a second, each way, between each GPU and the others."""
    mac_is_assumed: bool = False
    """Its file gives no MAC, so only a lab's host is sure to have this one."""
    reducer: bool = False
    """It runs `closcast reducer`, which adds for jobs, and no rank."""

    def address(self, ipv6: bool) -> int:
        """The source of its own packets. Without a given IPv6 address, its link-local one."""
        if not ipv6:
            return number(self.ip)
        return number(self.ipv6) if self.ipv6 else link_local_address(mac_number(self.mac))


class LearnedAddress(NamedTuple):
    """An address that was learned behind a host's port: a second one, or a container's."""

    host: str
    mac: int
    ip: int
    """0 while only the MAC is known. The host's own, under a MAC that its file does not give."""


@dataclass(frozen=True, slots=True)
class Link:
    """A full-duplex link between two ports."""

    a: str
    a_port: int
    b: str
    b_port: int
    rate: float | None = None
    """Bits a second, each way."""
    delay: float = 0.0
    """Seconds, one way."""
    cost: float = 1


@dataclass(frozen=True, slots=True)
class Shape:
    """The spec that a fabric was generated from, such as `mesh` with its rows and columns."""

    kind: str
    parameters: Mapping[str, int]

    def __str__(self) -> str:
        settings = (f"{name}={str(value).lower()}" for name, value in self.parameters.items())
        return f"{self.kind}:{','.join(settings)}"


class Fabric:
    """An immutable network, with the links of it that are down and the addresses learned on it."""

    def __init__(
        self,
        switches: Iterable[Switch],
        hosts: Iterable[Host],
        links: Iterable[Link],
        shape: Shape | None = None,
    ) -> None:
        self.switches = tuple(switches)
        self.hosts = tuple(hosts)
        self.links = tuple(links)
        self.shape = shape
        self.names = [
            sys.intern(node.name) for nodes in (self.switches, self.hosts) for node in nodes
        ]
        self.index = {name: node for node, name in enumerate(self.names)}
        self.ends = [(self.index[link.a], self.index[link.b]) for link in self.links]
        """The two nodes of each link."""
        self.ports: list[dict[int, int]] = [{} for _ in self.names]
        """For each node, port number -> link, whether up or down."""
        for place, (link, (a, b)) in enumerate(zip(self.links, self.ends, strict=True)):
            self.ports[a][link.a_port] = place
            self.ports[b][link.b_port] = place
        self.routers = tuple(host.name for host in self.hosts if host.router)
        self.reducers = tuple(host.name for host in self.hosts if host.reducer)
        self.has_ipv6 = any(host.ipv6 for host in self.hosts)
        self.down: frozenset[int] = frozenset()
        self.learned_addresses: tuple[LearnedAddress, ...] = ()
        self.adjacent = [self._live_neighbours(node) for node in range(len(self.names))]
        """For each node, its (neighbour, link) pairs over live links, in port order."""
        self.tiers = self._hops_from_hosts()
        """For each node, 0 for a host, 1 for a leaf, and so on up. Failures leave it as it is."""
        self.intact = self
        """The same fabric with every link up, and no learned addresses."""

    def is_switch(self, node: int) -> bool:
        return node < len(self.switches)

    def node(self, name: str) -> int:
        """The node of a name that a user gave."""
        if name not in self.index:
            raise InputError(f"the fabric has no {name!r}{suggest(name, self.names)}")
        return self.index[name]

    def leaf(self, host: int) -> int:
        """The switch on the first link of a host, whether up or down."""
        return self.intact.adjacent[host][0][0]

    def host(self, node: int) -> Host:
        return self.hosts[node - len(self.switches)]

    def host_named(self, name: str) -> Host:
        return self.host(self.index[name])

    def peer(self, node: int, link: int) -> int:
        """The node at the other end of `link`."""
        a, b = self.ends[link]
        return b if node == a else a

    def arc(self, link: int, sender: int) -> int:
        """The direction of `link` in which `sender` sends."""
        return 2 * link + (sender != self.ends[link][0])

    def arc_names(self, arc: int) -> tuple[str, str]:
        """The sender and the receiver of one direction of a link."""
        ends = self.ends[arc >> 1]
        return self.names[ends[arc & 1]], self.names[ends[~arc & 1]]

    def port(self, node: int, link: int) -> int:
        """The port of `node` that `link` is plugged into."""
        return self.links[link].a_port if node == self.ends[link][0] else self.links[link].b_port

    def link_name(self, link: int) -> str:
        """Such as `leaf1:5-spine1:1`, which `parse_down` accepts."""
        cable = self.links[link]
        return f"{cable.a}:{cable.a_port}-{cable.b}:{cable.b_port}"

    @cached_property
    def pods(self) -> list[int | None]:
        """For each switch, its pod: the switches that stay joined to it below the top tier.

        The top tier is in no pod. The leaves of a leaf-spine are one pod, as is a flat fabric,
        but a dragonfly's groups and a mesh's rows are pods.
        """
        if self.intact is not self:
            return self.intact.pods
        switches = range(len(self.switches))
        if self.shape and self.shape.kind in ("dragonfly", "mesh"):
            size = self.shape.parameters["a" if self.shape.kind == "dragonfly" else "cols"]
            return [switch // size for switch in switches]
        top = max(self.tiers, default=0)
        if top <= 2:
            return [0 if self.tiers[switch] == 1 else None for switch in switches]
        pods: list[int | None] = [None for _ in switches]
        count = 0
        for switch in switches:
            if self.tiers[switch] < top and pods[switch] is None:
                for member in self._joined_below(top, switch):
                    pods[member] = count
                count += 1
        return pods

    @cached_property
    def host_names(self) -> frozenset[str]:
        return frozenset(self.names[len(self.switches) :])

    @cached_property
    def slowest_rate(self) -> float | None:
        return min((link.rate for link in self.links if link.rate), default=None)

    @cached_property
    def servers(self) -> dict[str, list[str]]:
        """Each machine by its name, with its NICs in order. Most have only one."""
        if self.intact is not self:
            return self.intact.servers
        servers = {host.name: [host.name] for host in self.hosts if not host.server}
        for host in self.hosts:
            if host.server:
                servers[host.server].append(host.name)
        return servers

    @property
    def rank_servers(self) -> dict[str, list[str]]:
        """The servers on which ranks may run: all but the reducers."""
        if not self.reducers:
            return self.servers
        return {s: nics for s, nics in self.servers.items() if not self.host_named(s).reducer}

    def nics(self, names: Iterable[str]) -> dict[str, list[str]]:
        """These hosts by their servers, where a server's name stands for all of its NICs."""
        found: dict[str, dict[str, None]] = {}
        for name in names:
            server = self.host(self.node(name)).server or name
            found.setdefault(server, {}).update(dict.fromkeys(self.servers.get(name, [name])))
        return {server: list(nics) for server, nics in found.items()}

    @cached_property
    def owners(self) -> dict[int, str]:
        """Each declared IP address, with its host."""
        if self.intact is not self:
            return self.intact.owners
        families = (False, True) if self.has_ipv6 else (False,)
        return {host.address(ipv6): host.name for host in self.hosts for ipv6 in families}

    def own_macs(self) -> Mapping[int, int]:
        """Each host's IPv4 address, with the MAC that its file gives, or else the first heard."""
        given, owners = self.intact._given_macs, self.owners
        heard = {
            ip: mac
            for _, mac, ip in self.learned_addresses[::-1]
            if ip in owners and ip not in given
        }
        return given | heard if heard else given

    @cached_property
    def _given_macs(self) -> dict[int, int]:
        return {number(h.ip): mac_number(h.mac) for h in self.hosts if not h.mac_is_assumed}

    @cached_property
    def islands(self) -> dict[str, frozenset[int]]:
        """Empty if the intact fabric is connected; else the parts that each host is linked to."""
        if self.intact is not self:
            return self.intact.islands
        island: dict[int, int] = {}
        for switch in range(len(self.switches)):
            if switch not in island:
                island |= dict.fromkeys(self._joined_below(len(self.names), switch), switch)
        if not any(island.values()):
            return {}
        return {
            name: frozenset(island[leaf] for leaf, _ in self.adjacent[self.index[name]])
            for name in self.host_names
        }

    @cached_property
    def subnets(self) -> list[IPv4Network]:
        """The /8 that all hosts share, or else each /24 that has some."""
        addresses = [number(host.ip) for host in self.hosts] or [10 << 24]
        length = 8 if min(addresses) >> 24 == max(addresses) >> 24 else 24
        firsts = {address & -1 << 32 - length for address in addresses}
        return [IPv4Network((first, length)) for first in sorted(firsts)]

    def with_down(self, links: Iterable[int]) -> Fabric:
        """This fabric with exactly these links down. Cheap: what is unchanged is shared."""
        other = copy.copy(self)
        other.down = frozenset(links)
        other.adjacent = list(self.adjacent)
        for node in {node for link in other.down ^ self.down for node in self.ends[link]}:
            other.adjacent[node] = other._live_neighbours(node)
        return other

    def with_learned_addresses(self, learned_addresses: Iterable[LearnedAddress]) -> Fabric:
        other = copy.copy(self)
        other.learned_addresses = tuple(learned_addresses)
        return other

    def _live_neighbours(self, node: int) -> list[tuple[int, int]]:
        return [
            (self.peer(node, link), link)
            for _, link in sorted(self.ports[node].items())
            if link not in self.down
        ]

    def _joined_below(self, tier: int, start: int) -> set[int]:
        joined, queue = {start}, [start]
        for node in queue:
            for neighbour, _ in self.adjacent[node]:
                if 0 < self.tiers[neighbour] < tier and neighbour not in joined:
                    joined.add(neighbour)
                    queue.append(neighbour)
        return joined

    def _hops_from_hosts(self) -> list[int]:
        hops = dict.fromkeys(range(len(self.switches), len(self.names)), 0)
        queue = list(hops)
        for node in queue:
            for neighbour, _ in self.adjacent[node]:
                if neighbour not in hops:
                    hops[neighbour] = hops[node] + 1
                    queue.append(neighbour)
        # A switch that no host reaches yet, as during discovery, counts as a leaf.
        return [hops.get(node, 1) for node in range(len(self.names))]
