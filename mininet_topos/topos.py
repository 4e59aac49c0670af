"""Fabrics as ordinary Mininet topologies, with closcast's ports, dpids and addresses.

    mn --custom topos.py --topo fattree,k=4 --controller remote
    mn --custom topos.py --topo fabric,my-fabric.yaml --controller remote

Mininet runs this file with `exec`, so its imports are absolute.
"""

import itertools
import re
from pathlib import Path

from mininet.topo import Topo

from closcast.fabric import Fabric, load_fabric

_LONGEST_INTERFACE = 15
_RESERVED = {"all", "default", "lo", "localhost", "ifb0", "void", "ovs-netdev", "ovs-system"}


def mininet_names(fabric: Fabric) -> dict[str, str]:
    """What Mininet calls each node: its own name if an interface can bear it, else `s7` or `h7`."""
    names = {name: name for name in fabric.names if _fits(fabric, name)}
    taken = {name.lower() for name in names}
    for node, name in enumerate(fabric.names):
        if name not in names:
            switch = fabric.is_switch(node)
            numbers = itertools.count(node + 1 if switch else node + 1 - len(fabric.switches))
            aliases = (f"{'s' if switch else 'h'}{number}" for number in numbers)
            names[name] = next(alias for alias in aliases if alias not in taken)
            taken.add(names[name])
    return names


def _first_interface(fabric: Fabric, host: str, names: dict[str, str]) -> str:
    return f"{names[host]}-eth{min(fabric.ports[fabric.index[host]])}"


def _fits(fabric: Fabric, name: str) -> bool:
    interface = f"{name}-eth{max(fabric.ports[fabric.index[name]], default=0)}"
    plain = re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) and "-eth" not in name
    return bool(plain) and name not in _RESERVED and len(interface) <= _LONGEST_INTERFACE


class FabricTopo(Topo):  # type: ignore[misc]
    """Any fabric: a spec, a file or a `Fabric`. Rates and delays apply with `--link tc`."""

    def build(self, fabric: Fabric | str | Path) -> None:
        self.fabric = load_fabric(fabric)
        names = mininet_names(self.fabric)
        for switch in self.fabric.switches:
            self.addSwitch(names[switch.name], dpid=f"{switch.dpid:016x}")
        for host in self.fabric.hosts:
            subnet, *others = self.fabric.subnets
            routing = {"defaultRoute": f"dev {_first_interface(self.fabric, host.name, names)}"}
            address = f"{host.ip}/{subnet.prefixlen}"
            self.addHost(names[host.name], ip=address, mac=host.mac, **routing if others else {})
        for link in self.fabric.links:
            shaping: dict[str, float | str] = {}
            if link.rate:
                shaping["bw"] = link.rate / 1e6
            if link.delay:
                shaping["delay"] = f"{link.delay * 1e6:.0f}us"
            self.addLink(names[link.a], names[link.b], link.a_port, link.b_port, **shaping)


class _SpecTopo(FabricTopo):
    """Takes the parameters of one kind of spec, by name or in the order of `sizes`."""

    kind: str
    sizes: tuple[str, ...]

    def build(self, *values: int, **parameters: int | str) -> None:  # type: ignore[override]
        pairs = [*zip(self.sizes[: len(values)], values, strict=True), *parameters.items()]
        super().build(f"{self.kind}:" + ",".join(f"{key}={value}" for key, value in pairs))


class LeafSpineTopo(_SpecTopo):
    """`LeafSpineTopo(spines=2, leaves=4, hosts=4)`, with `hosts` on each leaf."""

    kind, sizes = "leafspine", ("spines", "leaves", "hosts")


class FatTreeTopo(_SpecTopo):
    """`FatTreeTopo(k=4)`."""

    kind, sizes = "fattree", ("k",)


class DragonflyTopo(_SpecTopo):
    """`DragonflyTopo(p=1, a=2, h=1)`."""

    kind, sizes = "dragonfly", ("p", "a", "h")


class MeshTopo(_SpecTopo):
    """`MeshTopo(rows=3, cols=3)`."""

    kind, sizes = "mesh", ("rows", "cols")


topos = {
    "fabric": FabricTopo,
    "leafspine": LeafSpineTopo,
    "fattree": FatTreeTopo,
    "dragonfly": DragonflyTopo,
    "mesh": MeshTopo,
}
