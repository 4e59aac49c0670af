"""The Mininet network itself. It exists only inside a lab's namespaces."""

import os
import socket
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from ctypes import CDLL, get_errno
from pathlib import Path
from typing import Any

from mininet import link, net, node

from closcast.errors import ClosCastError

from . import splices
from .bonds import Bond
from .mounts import NETNS
from .offloads import TX_CHECKSUM, switch_off
from .topos import FabricTopo
from .wiring import Wiring

_CLONE_NEWNET = 0x40000000
_libc = CDLL(None, use_errno=True)


class _Host(node.Host):  # type: ignore[misc]
    def _popen(self, cmd: list[str], **params: Any) -> Any:
        # MPI and torchrun tell machines apart by hostname, so each host gets its own.
        own = ["unshare", "--uts"] if self.shell is None else ["nsenter", f"-t{self.pid}", "-u"]
        if self.shell is None and (server := self.params.get("server")):
            # A further NIC joins its server's namespaces, where mnexec's -n would make new ones.
            own, cmd = ["nsenter", f"-t{server.pid}", "-u", "-n"], ["mnexec", "-cd", *cmd[2:]]
        return super()._popen([*own, *cmd], **params)


class _Switch(node.Switch):  # type: ignore[misc]
    """The prompt's handle on a switch that the lab's target runs."""

    def __init__(self, name: str, **params: Any) -> None:
        # Mininet would configure a loopback for it, through the shell that it does not have yet.
        super().__init__(name, **params | {"inNamespace": True})
        self.inNamespace = False
        self.controlIntf = _Interface("lo", self, port=0)

    def startShell(self, mnopts: str | None = None) -> None:
        """Only the prompt needs it: see `wake`."""

    def wake(self) -> None:
        if not self.shell:
            super().startShell()

    def dpctl(self, command: str = "show", *arguments: str) -> Any:
        return self.cmd("ovs-ofctl -O OpenFlow13", command, self, *arguments)

    def start(self, controllers: object) -> None:
        for interface in self.intfList()[1:]:
            interface.ifconfig("up")

    def stop(self, deleteIntfs: bool = False) -> None:
        for interface in self.intfList()[1:]:
            interface.ifconfig("down")


class _Interface(link.Intf):  # type: ignore[misc]
    def config(self, **params: Any) -> None:
        """`Wiring` does this, for all interfaces at once."""

    def updateIP(self) -> Any:
        # A host with several links has its address on their bond.
        known = self.IP()
        self.ip = super().updateIP() or known
        return self.ip


class _Link(link.Link):  # type: ignore[misc]
    @classmethod
    def makeIntfPair(cls, *args: Any, **kwargs: Any) -> None:
        """`Wiring` does this, for all links at once."""


class LabNetwork(net.Mininet):  # type: ignore[misc]
    """Hosts and cables. What forwards between the switches' interfaces is up to the target."""

    def __init__(self, wiring: Wiring) -> None:
        net.Mininet.inited = True  # Or it would rewrite machine-wide sysctls.
        super().__init__(host=_Host, switch=_Switch, link=_Link, intf=_Interface, controller=None)
        self.wiring = wiring
        self.down: frozenset[int] = frozenset()
        names = wiring.names
        self._servers = {names[h.name]: h.server and names[h.server] for h in wiring.fabric.hosts}
        self.topo = FabricTopo(wiring.fabric)
        self.buildFromTopo(self.topo)
        self.pids = {host.name: self[wiring.names[host.name]].pid for host in wiring.fabric.hosts}
        self.bonds = {host: Bond(self, host) for host in self.pids if len(wiring.ports[host]) > 1}
        for host in (None, *self.pids):
            with self.entered(host):
                _silence_ipv6()
        self.batch("ip", None, wiring.cables(self.pids))
        if wiring.spliced:
            self.batch("tc", None, splices.join(wiring))
        for nics in wiring.fabric.servers.values():
            for host in nics:
                self._configure(host)

    def addHost(self, name: str, **params: Any) -> Any:
        """A server's first NIC is made before its others."""
        if name not in self:
            if server := self._servers[name]:
                params["server"] = self.addHost(server, **self.topo.nodeInfo(server))
            super().addHost(name, **params)
        return self[name]

    def _configure(self, name: str) -> None:
        wiring = self.wiring
        self.batch("ip", name, wiring.host_setup(name))
        with self.entered(name):
            for setting, value in wiring.host_settings(name).items():
                Path("/proc/sys/net", setting).write_text(str(value))
        self.batch("ip", name, wiring.addressing(name))
        # A userspace switch would forward the checksums unfinished. The kernel's would forward
        # 64 KB as one frame, which no capture, counter or loss should see.
        with self.entered(name), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            for interface in {wiring.interface(name), *(p.interface for p in wiring.ports[name])}:
                switch_off(handle, interface, TX_CHECKSUM)
        host, details = self[wiring.names[name]], wiring.fabric.host(wiring.fabric.index[name])
        if not details.server:
            host.cmd(f"echo {host} > /proc/sys/kernel/hostname || hostname {host}")
            host.cmd(f"mount --no-mtab -t tmpfs none {NETNS}")
        host.defaultIntf().ip, host.defaultIntf().mac = details.ip, details.mac

    def shape(self, shared_socket: bool) -> None:
        """Enforce the links' rates. Open vSwitch clears a port's queues, so this comes after it."""
        ports = self.wiring.switch_ports
        if shared_socket and (detours := list(self.wiring.detours())):
            self.batch("ip", None, ["link add ifb0 txqueuelen 10000 up type ifb"])
            self.batch("tc", None, detours)
        self.batch("tc", None, self.wiring.queues(ports))
        for host in self.pids:
            self.batch("tc", host, self.wiring.queues(self.wiring.ports[host]))

    def set_down(self, down: Collection[int]) -> None:
        """Have exactly these links down. A host only loses carrier, so it keeps its routes."""
        wiring = self.wiring
        ports = [port for number in self.down ^ set(down) for port in wiring.ends[number]]
        self.down = frozenset(down)
        lines = (
            f"link set dev {port.interface} {'down' if port.link in down else 'up'}"
            for port in ports
            if port.owner not in self.pids
        )
        self.batch("ip", None, lines)
        for host in {port.owner for port in ports} & self.bonds.keys():
            self.bonds[host].follow(down)

    def configLinkStatus(self, src: str, dst: str, status: str) -> None:
        """The prompt's `link A B down`."""
        names = self.wiring.names
        links = {
            number
            for number, (a, b) in enumerate(self.wiring.ends)
            if {names[a.owner], names[b.owner]} == {names.get(src, src), names.get(dst, dst)}
        }
        if not links:
            print(f"there is no link between {src} and {dst}", file=sys.stderr)
        self.set_down(self.down | links if status == "down" else self.down - links)

    @contextmanager
    def entered(self, host: str | None) -> Iterator[None]:
        """Put this thread in the network namespace of a host, or leave it in the switches'."""
        _enter(self.pids[host] if host else 1)
        try:
            yield
        finally:
            _enter(1)

    def batch(self, program: str, host: str | None, lines: Iterable[str]) -> str:
        if not (script := "\n".join(lines)):
            return ""
        with self.entered(host):
            done = subprocess.run(
                [*program.split(), "-batch", "-"], input=script, capture_output=True, text=True
            )
        if done.returncode:
            *cause, place = done.stderr.strip().splitlines()
            line = script.splitlines()[int(place.rpartition(":")[2]) - 1]
            hint = "see `closcast doctor`"
            raise ClosCastError(f"cannot apply `{program} {line}`: {' '.join(cause)} ({hint})")
        return done.stdout


def _enter(pid: int) -> None:
    with open(f"/proc/{pid}/ns/net") as namespace:
        if _libc.setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(get_errno(), os.strerror(get_errno()))


def _silence_ipv6() -> None:
    """New interfaces would announce themselves, and spoil every byte count."""
    setting = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    if setting.exists():
        setting.write_text("1")
