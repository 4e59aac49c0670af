"""A fabric as Linux sees it: an interface for each port, and the `ip` and `tc` lines for them.

Nothing here runs anything. The lines go to `ip -batch` and `tc -batch`, one process for hundreds
of interfaces, where Mininet would start nine for each link.
"""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

from closcast.errors import InputError
from closcast.fabric import Fabric, parse_down

from .topos import mininet_names

BOND = "bond0"
_FIRST_INDEX = 100
_FIRST_TABLE = 1000
_LAST_RESORT = 2000
"""A metric that any default route of the user's own beats."""
_ETHERNET_HEADER = 14
_QUEUE_SECONDS = 0.1
_SWITCH_QUEUE_FRAMES = 100
_HOST_QUEUE_FRAMES = 1000


class Port(NamedTuple):
    """One end of a link."""

    owner: str
    number: int
    interface: str
    link: int
    peer: str


class Wiring:
    """`headroom` is how much longer than the hosts' MTU a frame between switches may be.

    With `spliced`, each link between switches has a splice in it: see `splices`.
    Without `real_bonds`, they are imitated: see `bonds`.
    """

    def __init__(
        self,
        fabric: Fabric,
        mtu: int = 1500,
        headroom: int = 0,
        spliced: bool = False,
        real_bonds: bool = False,
    ) -> None:
        self.fabric = fabric
        self.spliced, self.real_bonds = spliced, real_bonds
        self.mtu = mtu
        self.headroom = headroom
        self.names = mininet_names(fabric)
        """For each node, the name of its Mininet node, and of its bridge or hostname."""
        self.ends = [
            (
                self._port(link.a, link.a_port, number, link.b),
                self._port(link.b, link.b_port, number, link.a),
            )
            for number, link in enumerate(fabric.links)
        ]
        """The two ports of each link."""
        self.ports: dict[str, list[Port]] = {name: [] for name in fabric.names}
        """The ports of each node, in order."""
        for port in sorted(port for ends in self.ends for port in ends):
            self.ports[port.owner].append(port)
        self.switch_ports = [port for s in fabric.switches for port in self.ports[s.name]]
        self.trunk_ports = [port for port in self.switch_ports if self.is_switch(port.peer)]

    def _port(self, owner: str, number: int, link: int, peer: str) -> Port:
        return Port(owner, number, f"{self.names[owner]}-eth{number}", link, peer)

    def is_switch(self, name: str) -> bool:
        return self.fabric.is_switch(self.fabric.node(name))

    def is_nic(self, host: str) -> bool:
        """Whether it shares its namespace with other NICs of one server."""
        return len(self.fabric.servers.get(host, ())) != 1

    def other_end(self, port: Port) -> Port:
        a, b = self.ends[port.link]
        return b if port == a else a

    def ports_between(self, a: str, b: str) -> list[Port]:
        return [port for link in parse_down(self.fabric, f"{a}-{b}") for port in self.ends[link]]

    def senders(self, a: str, b: str, one_way: bool) -> list[Port]:
        """The ports of the links between two switches, or only those at `a`."""
        ports = self.ports_between(a, b)
        for port in ports:
            if not self.is_switch(port.owner):
                raise InputError(f"{port.owner} is a host, not a switch")
        return [port for port in ports if not one_way or port.owner == a.partition(":")[0]]

    def splice(self, port: Port) -> str:
        """The interface at which a port's frames enter the splice."""
        return f"splice{2 * port.link + self.ends[port.link].index(port)}"

    def interface(self, host: str) -> str:
        """The interface that has the host's address."""
        return self.ports[host][0].interface if len(self.ports[host]) == 1 else BOND

    def cables(self, pids: dict[str, int]) -> Iterator[str]:
        """Make every link, given a process in each host."""
        for ends in self.ends:
            trunk = all(self.is_switch(port.owner) for port in ends)
            mtu = self.mtu + self.headroom * trunk
            # Linux is up to a second late with the carrier of a pair whose indexes are equal.
            a, b = (
                f"name {port.interface} index {_FIRST_INDEX + 2 * port.link + side} "
                f"mtu {mtu} netns {pids.get(port.owner, 1)}"
                for side, port in enumerate(ends)
            )
            if not (trunk and self.spliced):
                yield f"link add {a} type veth peer {b}"
                continue
            for side, end in enumerate((a, b)):
                index = _FIRST_INDEX + 2 * (len(self.ends) + ends[side].link) + side
                inner = f"name {self.splice(ends[side])} index {index} mtu {mtu}"
                yield f"link add {inner} up type veth peer {end}"
        yield from (f"link set dev {port.interface} up" for port in self.switch_ports)

    def host_setup(self, name: str) -> Iterator[str]:
        host, interface = self.fabric.host(self.fabric.index[name]), self.interface(name)
        ports = [port.interface for port in self.ports[name]]
        if interface == BOND and self.real_bonds:
            mode = "mode active-backup miimon 20"
            yield f"link add {BOND} address {host.mac} mtu {self.mtu} type bond {mode}"
            yield from (f"link set dev {port} master {BOND}" for port in ports)
        elif interface == BOND:
            yield f"link add {BOND} mtu {self.mtu} type bridge mcast_snooping 0"
            yield from (f"link set dev {port} arp off up" for port in ports)
            yield f"link set dev {ports[0]} master {BOND}"
        yield "link set dev lo up"
        yield f"link set dev {interface} address {host.mac} up"

    def host_settings(self, name: str) -> dict[str, int]:
        """Sysctls below `net`. IPv6 is to be usable at once, and to say no more than it must."""
        is_router, own = name in self.fabric.routers, f"ipv6/conf/{self.interface(name)}"
        settings = (
            {} if self.fabric.host_named(name).server else {"ipv4/ip_forward": int(is_router)}
        )
        if self.is_nic(name):  # Each NIC speaks for its own address only.
            own_only = {"arp_ignore": 1, "arp_announce": 2, "rp_filter": 0}
            for device in ("all", self.interface(name)):
                settings |= {f"ipv4/conf/{device}/{key}": value for key, value in own_only.items()}
        if self.fabric.has_ipv6:
            settings["ipv6/conf/all/forwarding"] = int(is_router)
            quiet = "accept_dad", "router_solicitations", "addr_gen_mode", "disable_ipv6"
            settings |= {f"{own}/{setting}": 0 for setting in quiet}
        return settings

    def addressing(self, name: str) -> Iterator[str]:
        """Every other host is on-link, and the first router is a gateway of last resort."""
        fabric, device = self.fabric, f"dev {self.interface(name)}"
        host = fabric.host_named(name)
        yield f"address add {host.ip}/{fabric.subnets[0].prefixlen} brd + {device}"
        own: list[IPv4Address | IPv6Address] = [IPv4Address(host.ip)]
        subnets: list[IPv4Network | IPv6Network] = [*fabric.subnets, IPv4Network("224.0.0.0/4")]
        if host.ipv6:
            yield f"address replace {host.ipv6}/64 {device}"
            own.append(IPv6Address(host.ipv6))
            others = {IPv6Network((h.ipv6, 64), strict=False) for h in fabric.hosts if h.ipv6}
            subnets += (subnet for subnet in others if not subnet.is_link_local)
        if host.server:
            # What is sent from this NIC's address leaves by it. All else leaves by the first.
            table = _FIRST_TABLE + fabric.servers[host.server].index(name)
            yield f"rule add from {host.ip} table {table}"
            yield f"route add default {device} table {table}"
            return
        for subnet in subnets:
            if not any(ip in subnet for ip in own):
                yield f"route add {subnet} {device}"
        for router in map(fabric.host_named, () if host.router else fabric.routers[:1]):
            for gateway in filter(None, (router.ip, host.ipv6 and router.ipv6)):
                yield f"route add default via {gateway} {device} metric {_LAST_RESORT}"

    def queues(self, ports: list[Port]) -> Iterator[str]:
        """Hold each of these ports to its link's rate and delay."""
        frame = self.mtu + self.headroom + _ETHERNET_HEADER
        for port in ports:
            link, device = self.fabric.links[port.link], f"qdisc replace dev {port.interface}"
            parent = "root"
            if link.delay:
                yield f"{device} root handle 1: netem delay {link.delay * 1e6:.0f}us limit 100000"
                parent = "parent 1:1"
            if not (rate := link.rate):
                continue
            if self.is_switch(port.owner):
                limit = max(rate / 8 * _QUEUE_SECONDS, frame * _SWITCH_QUEUE_FRAMES)
            else:
                limit = frame * _HOST_QUEUE_FRAMES
            burst = max(rate / 8 / 1000, 2 * frame)
            yield (
                f"{device} {parent} tbf "
                f"rate {rate:.0f}bit burst {burst:.0f} limit {min(limit, 2**31):.0f}"
            )

    def detours(self) -> Iterator[str]:
        """Keep the queues independent where frames on several ports count against one socket.

        One full queue would use up its buffer. A pass through ifb0 takes a frame off that account.
        """
        for port in self.switch_ports:
            link = self.fabric.links[port.link]
            if link.rate or link.delay:
                yield f"qdisc add dev {port.interface} clsact"
                yield (
                    f"filter add dev {port.interface} egress u32 match u32 0 0 "
                    "action mirred egress redirect dev ifb0"
                )
