"""What the generated fabrics share: numbering switches, ports and hosts as cables are added.

A host's address is 10.pod.leaf.host, so one prefix covers a leaf and a shorter one its pod, and
unicast routes aggregate. Meshes use rows as pods, and dragonflies their groups. Its IPv6 address,
if it has one, reads the same: fd00::10:pod:leaf:host.
"""

from typing import Any

from closcast.errors import InputError
from closcast.fabric.identifiers import ip_text, mac_text, parse_address
from closcast.fabric.model import MAX_LINKS, Fabric, Host, Link, Shape, Switch


class Builder:
    """A fabric being built. A cable takes the next free port at each end."""

    def __init__(
        self,
        rate: float | None,
        delay: float,
        ipv6: bool = False,
        inside: float | None = None,
        reducers: bool = False,
    ) -> None:
        self.reducers = reducers
        self.inside = inside
        self.ipv6 = ipv6
        self.rate = rate
        self.delay = delay
        self._last_port: dict[str, int] = {}
        self._servers = 0
        self._hosts: list[Host] = []
        self._links: list[Link] = []

    def switches(self, stem: str, count: int) -> list[str]:
        names = [f"{stem}{number + 1}" for number in range(count)]
        self._last_port.update(dict.fromkeys(names, 0))
        return names

    def hosts(
        self, leaves: list[str], each: int, pod_size: int, speedup: int = 1, nics: int = 1
    ) -> None:
        """Put `each` servers on each leaf. Every `pod_size` leaves in a row are a pod.

        The servers' n-th NICs take neighbouring ports, so that one prefix label covers them.
        """
        blocks = self.blocks(leaves, each * nics, pod_size)
        for leaf, block in blocks.items():
            for first in range(1, each + 1):
                ports = range(first, each * nics + 1, each)
                self.server([(leaf, port, block) for port in ports], speedup)
        self.add_reducers(blocks)

    def blocks(self, leaves: list[str], hosts: int, pod_size: int) -> dict[str, int]:
        """Each leaf's block of addresses, with room for so many hosts."""
        sizes = len(leaves) // pod_size, pod_size, hosts + self.reducers
        return {leaf: leaf_block(*divmod(at, pod_size), sizes) for at, leaf in enumerate(leaves)}

    def add_reducers(self, blocks: dict[str, int]) -> None:
        """If asked for, one after each leaf's hosts, on a link twice as fast as theirs together."""
        for number, (leaf, block) in enumerate(blocks.items() if self.reducers else (), start=1):
            hosts = self._last_port[leaf]
            self._host(f"r{number}", (leaf, hosts + 1, block), 2 * hosts, reducer=True)

    def server(self, nics: list[tuple[str, int, int]], speedup: int = 1) -> None:
        """Each NIC has a leaf, a port there, and the leaf's block of addresses."""
        self._servers += 1
        name = f"h{self._servers}"
        for number, nic in enumerate(nics):
            server, inside = (name, None) if number else (None, self.inside)
            self._host(nic_name(name, number), nic, speedup, server=server, inside=inside)

    def cable(self, a: str, b: str) -> None:
        self._links.append(Link(a, self._plug(a), b, self._plug(b), self.rate, self.delay))

    def fabric(self, shape: Shape) -> Fabric:
        switches = (Switch(name, dpid) for dpid, name in enumerate(self._last_port, start=1))
        if self.reducers:
            shape = Shape(shape.kind, {**shape.parameters, "reducers": True})
        return Fabric(switches, self._hosts, self._links, shape)

    def _host(self, name: str, place: tuple[str, int, int], speedup: int, **settings: Any) -> None:
        leaf, port, block = place
        ip, mac = ip_text(block + port), default_mac(len(self._hosts) + 1)
        ipv6 = parse_address(f"fd00::{ip.replace('.', ':')}") if self.ipv6 else None
        self._hosts.append(Host(name, ip, mac, ipv6, **settings))
        self._links.append(Link(name, 0, leaf, port, self.rate and self.rate * speedup, self.delay))
        self._last_port[leaf] = max(self._last_port[leaf], port)

    def _plug(self, switch: str) -> int:
        self._last_port[switch] += 1
        return self._last_port[switch]


def check_size(links: int) -> None:
    """Refuse, before building it, a fabric with this many links."""
    if links > MAX_LINKS:
        raise InputError(f"it would have {links:,} links, and the limit is {MAX_LINKS:,}")


def leaf_block(pod: int, leaf: int, sizes: tuple[int, int, int]) -> int:
    """The address 10.pod.leaf.0, or its like with the fields packed if an octet is too small.

    `sizes` is the number of pods, of leaves in the largest pod and of hosts on the fullest leaf.
    """
    pods, leaves, hosts = sizes
    bits = (pods - 1).bit_length(), (leaves - 1).bit_length(), (hosts + 1).bit_length()
    _, leaf_bits, host_bits = bits if max(bits) > 8 else (8, 8, 8)
    return (10 << 24) + ((pod << leaf_bits | leaf) << host_bits)


def nic_name(server: str, number: int) -> str:
    return f"{server}-nic{number}" if number else server


def default_mac(number: int) -> str:
    return mac_text(2 << 40 | number)
