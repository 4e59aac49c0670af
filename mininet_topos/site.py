"""The ground that a lab's parts stand on: its namespaces, its cables and its hosts."""

from collections import Counter
from pathlib import Path

from closcast.errors import InputError
from closcast.fabric import Fabric

from .host import Host, NetworkNamespace
from .namespaces import Namespaces
from .wiring import Wiring

_NETLINK_GENERIC = "16"


class Site(NetworkNamespace):
    def __init__(self, fabric: Fabric, wiring: Wiring) -> None:
        super().__init__(Namespaces(), {})
        self.fabric, self.wiring = fabric, wiring
        self.directory = self._namespaces.directory
        """Logs, sockets and the daemon's state. It goes when the lab does."""
        self._hosts: dict[str, Host] = {}

    def __getitem__(self, name: str) -> Host:
        if self.wiring.is_switch(name):
            raise InputError(f"{name} is a switch, not a host")
        if name not in self._hosts:
            raise InputError("a lab of the dummy target has no hosts")
        return self._hosts[name]

    @property
    def hosts(self) -> list[Host]:
        return list(self._hosts.values())

    def link_bytes(self) -> Counter[tuple[str, str]]:
        """Bytes so far from each host or switch to each neighbour, by the ports' own counters."""
        rows = (line.partition(":") for line in self._kernel_table("dev")[2:])
        counters = {interface.strip(): numbers.split() for interface, _, numbers in rows}
        total: Counter[tuple[str, str]] = Counter()
        for port in self.wiring.switch_ports if self._hosts else ():
            total[port.owner, port.peer] += int(counters[port.interface][8])
            if port.peer in self._hosts:
                total[port.peer, port.owner] += int(counters[port.interface][0])
        return total

    def ofctl(self, command: str, switch: str, *arguments: str | Path) -> str:
        """`ovs-ofctl COMMAND SWITCH ARGUMENTS`, in OpenFlow 1.3."""
        bridge = self.wiring.names[self._switch(switch)]
        return self.run(["ovs-ofctl", "-O", "OpenFlow13", command, bridge, *arguments]).stdout

    def _forwarding(self) -> bool:
        """Whether a frame waits at some switch's port."""
        return any(self._inlets().values())

    def _inlets(self) -> dict[str, int]:
        """The sockets by which frames reach a switch's process: by inode, the bytes that wait.

        The kernel's datapath sends it those for which it has no flow yet, by generic netlink.
        """
        packet, netlink = (
            [row.split() for row in self._kernel_table(name)[1:]] for name in ("packet", "netlink")
        )
        inlets = {row[-1]: int(row[6]) for row in packet}
        return inlets | {row[-1]: int(row[4]) for row in netlink if row[1] == _NETLINK_GENERIC}

    def _kernel_table(self, name: str) -> list[str]:
        return Path(f"/proc/{self._namespaces.pid}/net/{name}").read_text().splitlines()

    def _switch(self, name: str) -> str:
        if not self.wiring.is_switch(name):
            raise InputError(f"{name} is a host, not a switch")
        return name
