"""A fabric as a file gives it. Every format fills a draft, so all share its checks and defaults.

What is left out takes the lowest free number, in the file's order: ports, dpids and MACs.
Addresses are laid out by pod and leaf, unless some are given; then the rest follow the highest.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from itertools import count
from typing import Any

from closcast.fabric.builder import default_mac, leaf_block, nic_name
from closcast.fabric.identifiers import ip_text
from closcast.fabric.model import MAX_LINKS, Fabric, Host, Link, Switch
from closcast.fabric.names import suggest
from closcast.fabric.value import Value

End = tuple[str, int | None]
"""A name, and its port if one was given."""


@dataclass(slots=True)
class _Node:
    at: Value
    is_switch: bool
    settings: dict[str, Any]
    ports: dict[int, str] = field(default_factory=dict)
    """The ports that were given, and where each leads."""


class FabricDraft:
    """Add the nodes, then the links. Each comes with the place to name if it is wrong."""

    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}
        self._links: list[tuple[End, End, dict[str, Any]]] = []
        self._owners: dict[str, dict[Any, str]] = {k: {} for k in ("dpid", "ip", "ipv6", "mac")}

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def switch(self, at: Value, name: str, **settings: Any) -> None:
        self._add(name, _Node(at, True, settings))

    def host(self, at: Value, name: str, **settings: Any) -> None:
        self._add(name, _Node(at, False, settings))

    def link(self, at: Value, a: End, b: End, **settings: Any) -> None:
        one, other = self._plug(at, *a, peer=b[0]), self._plug(at, *b, peer=a[0])
        if one is other:
            raise at.error(f"the link joins {a[0]!r} to itself")
        if not (one.is_switch or other.is_switch):
            raise at.error(f"{a[0]!r} and {b[0]!r} are both hosts; a link needs a switch")
        if len(self._links) == MAX_LINKS:
            raise at.error(f"more than {MAX_LINKS:,} links, which is the limit")
        self._links.append((a, b, settings))

    def ensure_hosts(self) -> None:
        """Give a graph of only switches one host on each."""
        if all(node.is_switch for node in self._nodes.values()):
            names = (f"h{number}" for number in count(1) if f"h{number}" not in self._nodes)
            for (switch, node), host in zip(list(self._nodes.items()), names, strict=False):
                self.host(node.at, host)
                self.link(node.at, (host, None), (switch, None))

    def finish(self, whole: Value) -> Fabric:
        self._part_nics()
        switches = self._switches()
        if not switches:
            raise whole.error("the fabric has no switches")
        links = self._cables()
        hosts = self._hosts()
        fabric = Fabric(switches, hosts, links)
        if all(host.ip for host in hosts):
            return fabric
        addresses = self._following_addresses() if self._owners["ip"] else _laid_out(fabric)
        hosts = [host if host.ip else replace(host, ip=next(addresses)) for host in hosts]
        return Fabric(switches, hosts, links)

    def _add(self, name: str, node: _Node) -> None:
        if name in self._nodes:
            raise node.at.error(f"the name {name!r} is used twice")
        if len(self._nodes) == MAX_LINKS:
            raise node.at.error(f"more than {MAX_LINKS:,} switches and hosts, which is the limit")
        for key, owners in self._owners.items():
            value = node.settings.get(key)
            if value is not None and owners.setdefault(value, name) != name:
                raise node.at.error(f"duplicate {key} {value}: {owners[value]!r} has it too")
        self._nodes[name] = node

    def _part_nics(self) -> None:
        """Make a host of each link of those that declare `nics`, in the order of its ports."""
        counts = {name: node.settings.pop("nics", 0) for name, node in self._nodes.items()}
        if any(counts.values()):
            links = self._cables()
            ports: dict[str, list[int]] = defaultdict(list)
            for link in links:
                ports[link.a].append(link.a_port)
                ports[link.b].append(link.b_port)
            renamed: dict[End, End] = {}
            nodes, self._nodes = self._nodes, {}
            for name, node in nodes.items():
                self._add(name, node)
                if counts[name] and counts[name] != len(ports[name]):
                    raise node.at.error(
                        f"{name!r} has nics: {counts[name]}, so it needs a link for each, "
                        f"but has {len(ports[name])}"
                    )
                for number, port in enumerate(sorted(ports[name])[1 : counts[name]], start=1):
                    self.host(node.at, nic_name(name, number), server=name)
                    renamed[name, port] = nic_name(name, number), 0
            ends = (((link.a, link.a_port), (link.b, link.b_port)) for link in links)
            self._links = [
                (renamed.get(a, a), renamed.get(b, b), settings)
                for (a, b), (*_, settings) in zip(ends, self._links, strict=True)
            ]
        self._check_servers()

    def _check_servers(self) -> None:
        nics = {name: node for name, node in self._nodes.items() if "server" in node.settings}
        links = Counter(end[0] for a, b, _ in self._links for end in (a, b)) if nics else Counter()
        for name, node in nics.items():
            first = self._nodes.get(server := node.settings["server"])
            if first is None or first.is_switch or server in nics:
                raise node.at.error(
                    f"the server of {name!r} must be a host that names no server, not {server!r}"
                )
            if links[name] > 1 or links[server] > 1:
                raise node.at.error(f"each NIC of the server {server!r} must have only one link")
            if node.settings.get("reducer") or first.settings.get("reducer"):
                raise node.at.error(f"the server {server!r} has several NICs, so it is no reducer")
            if "inside" in node.settings:
                raise node.at.error(f"`inside` belongs to the server {server!r}, not to {name!r}")

    def _plug(self, at: Value, name: str, port: int | None, peer: str) -> _Node:
        node = self._nodes.get(name)
        if node is None:
            raise at.error(f"unknown switch or host {name!r}{suggest(name, self._nodes)}")
        if port is not None and port in node.ports:
            raise at.error(f"port {name}:{port} is used twice: it leads to {node.ports[port]!r}")
        if port == 0 and node.is_switch:
            raise at.error(f"{name}:0 cannot be used: a switch's ports start at 1")
        if port is not None:
            node.ports[port] = peer
        return node

    def _switches(self) -> list[Switch]:
        dpids = _free(1, self._owners["dpid"])
        return [
            Switch(name, **node.settings)
            if "dpid" in node.settings
            else Switch(name, next(dpids), **node.settings)
            for name, node in self._nodes.items()
            if node.is_switch
        ]

    def _cables(self) -> list[Link]:
        free = {name: _free(int(node.is_switch), node.ports) for name, node in self._nodes.items()}

        def plugged(name: str, port: int | None) -> tuple[str, int]:
            return name, next(free[name]) if port is None else port

        return [Link(*plugged(*a), *plugged(*b), **settings) for a, b, settings in self._links]

    def _hosts(self) -> list[Host]:
        """Those without an address have an empty one for now."""
        linked = {name for a, b, _ in self._links for name in (a[0], b[0])}
        macs = (mac for mac in map(default_mac, count(1)) if mac not in self._owners["mac"])
        hosts = []
        for name, node in self._nodes.items():
            if node.is_switch:
                continue
            if name not in linked:
                raise node.at.error(f"the host {name!r} has no link")
            assumed = {} if "mac" in node.settings else {"mac": next(macs), "mac_is_assumed": True}
            hosts.append(Host(name, **{"ip": "", **node.settings, **assumed}))
        return hosts

    def _following_addresses(self) -> Iterator[str]:
        highest = max(int(IPv4Address(address)) for address in self._owners["ip"])
        return (ip_text(number) for number in count(highest + 1) if number % 256 not in (0, 255))


def _free(first: int, taken: Container[int]) -> Iterator[int]:
    return (number for number in count(first) if number not in taken)


def _laid_out(fabric: Fabric) -> Iterator[str]:
    """Each host's address, as 10.pod.leaf.host."""
    leaves = [fabric.leaf(host) for host in range(len(fabric.switches), len(fabric.names))]
    pods: dict[int | None, list[int]] = defaultdict(list)
    for leaf in dict.fromkeys(leaves):
        pods[fabric.pods[leaf]].append(leaf)
    sizes = len(pods), max(map(len, pods.values())), max(Counter(leaves).values())
    offsets = {
        leaf: count(leaf_block(pod, position, sizes) + 1)
        for pod, members in enumerate(pods.values())
        for position, leaf in enumerate(members)
    }
    return (ip_text(next(offsets[leaf])) for leaf in leaves)
