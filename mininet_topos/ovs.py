"""Open vSwitch as a lab's target: its own database and ovs-vswitchd, one bridge a switch."""

import json
import os
import socket
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from closcast.fabric import Switch
from closcast.linux import pidfd_getfd, pidfd_open

from .datapath import choose_datapath, kernel_obstacles, without_loading
from .doctor import missing_programs
from .host import enlarge_buffer
from .namespaces import allow_open_files
from .target import Target
from .waiting import wait_until
from .wiring import Port

_TABLES = 254
_BRIDGES_AT_ONCE = 64
_NICENESS = -10
_PORT_BUFFER = 4 << 20
_BFD = "bfd:enable=true bfd:min_tx=20 bfd:min_rx=20"
_TYPES = {"kernel": "system", "userspace": "netdev", None: "dummy"}
_LEAST_UPTIME = 10.1
"""Any sooner after a boot, Open vSwitch counts no cores, and starts no thread for the kernel."""


class OpenVSwitch(Target):
    has_bfd = True

    @classmethod
    def missing(cls) -> list[str]:
        return missing_programs({"ovs-vswitchd": "openvswitch-switch"})

    @classmethod
    def choose(cls, datapath: str) -> str | None:
        return choose_datapath(datapath) if cls.has_hosts else super().choose(datapath)

    @classmethod
    def lacks_for(cls, datapath: str) -> list[str]:
        chosen = cls.choose(datapath)
        if chosen == "userspace" and not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            return [
                "/dev/net/tun cannot be opened: give it its usual mode (chmod 666), "
                "or in Docker add --device /dev/net/tun"
            ]
        return kernel_obstacles() if chosen == "kernel" else []

    def start(self) -> None:
        lab = self.lab
        lab.run(["ovsdb-tool", "create"])
        lab.start(["ovsdb-server", "--remote=punix:db.sock", "-vsyslog:off"])
        wait_until((lab.directory / "db.sock").exists, "Open vSwitch's database")
        lab.run(["ovs-vsctl", "--no-wait", "init"])
        if self.datapath == "kernel":
            time.sleep(max(0, _LEAST_UPTIME - time.monotonic()))
        dummy = [] if self.datapath else ["--enable-dummy"]
        command = ["ovs-vswitchd", "--pidfile", "-vsyslog:off", *dummy]
        self._vswitchd = without_loading(lambda: lab.start(command))
        allow_open_files(self._vswitchd.pid)
        with suppress(PermissionError):  # Real switches never wait for their hosts' processors.
            os.setpriority(os.PRIO_PROCESS, self._vswitchd.pid, _NICENESS)
        switches = lab.fabric.switches
        for first in range(0, len(switches), _BRIDGES_AT_ONCE):
            some = switches[first : first + _BRIDGES_AT_ONCE]
            self._vsctl(chain.from_iterable(map(self._bridge, some)))
        self._enlarge_buffers()

    def connect(self, controllers: Sequence[str]) -> None:
        self._controllers = controllers
        if self.bfd:
            self._start_bfd()
        self._vsctl(chain.from_iterable(self._dial(s.name) for s in self.lab.fabric.switches))

    def power_off(self, switch: str) -> None:
        self._vsctl([f"del-controller {self.lab.wiring.names[switch]}"])
        self.lab.ofctl("del-flows", switch)
        self.lab.ofctl("del-groups", switch)

    def power_on(self, switch: str) -> None:
        self._vsctl(self._dial(switch))

    def flows(self, switch: str) -> list[str]:
        dump = self.lab.ofctl("dump-flows", switch, "--no-stats")
        return sorted(map(str.strip, dump.splitlines()))

    def group_entries(self, switch: str) -> list[str]:
        lines = map(str.strip, self.lab.ofctl("dump-groups", switch).splitlines())
        return sorted(line for line in lines if line.startswith("group_id="))

    def snapshot(self) -> object:
        dumps = (
            f"ovs-ofctl -O OpenFlow13 --sort --no-stats dump-{kind} {self.lab.wiring.names[s.name]}"
            for s in self.lab.fabric.switches
            for kind in ("flows", "groups")
        )
        settings = (self.lab.directory / "conf.db").stat().st_size  # The file is a journal.
        return self.lab.run(["sh", "-e"], input="\n".join(dumps)).stdout, settings

    def _bridge(self, switch: Switch) -> Iterator[str]:
        bridge = self.lab.wiring.names[switch.name]
        yield f"add-br {bridge}"
        yield (
            f"set Bridge {bridge} datapath_type={_TYPES[self.datapath]} fail_mode=secure "
            f"other_config:datapath-id={switch.dpid:016x} other_config:disable-in-band=true"
        )
        if size := self.table_sizes.get(switch.name):
            yield f"--id=@t{bridge} create Flow_Table flow_limit={size} overflow_policy=refuse"
            tables = ",".join(f"{table}=@t{bridge}" for table in range(_TABLES))
            yield f"set Bridge {bridge} flow_tables={tables}"
        for port in self.lab.wiring.ports[switch.name]:
            yield from self._port(port)

    def _port(self, port: Port) -> Iterator[str]:
        yield f"add-port {self.lab.wiring.names[port.owner]} {port.interface}"
        yield f"set Interface {port.interface} ofport_request={port.number}"

    def _start_bfd(self) -> None:
        """A port counts as down until its session is up, and the daemon need not see that."""

        def sessions_up() -> int:
            return self.lab.run(["ovs-appctl", "bfd/show"]).stdout.count("Forwarding: true")

        ports = self.lab.wiring.trunk_ports
        self._vsctl(f"set Interface {port.interface} {_BFD}" for port in ports)
        wait_until(lambda: sessions_up() == len(ports), "BFD on every link")

    def _dial(self, switch: str) -> Iterator[str]:
        bridge = self.lab.wiring.names[switch]
        names = [f"@c{number}{bridge}" for number in range(len(self._controllers))]
        for name, address in zip(names, self._controllers, strict=True):
            target = json.dumps(f"tcp:{address}")
            yield f"--id={name} create Controller target={target} max_backoff=1000"
        yield f"set Bridge {bridge} controller={','.join(names)}"

    def _vsctl(self, commands: Iterable[str]) -> None:
        """One transaction. It returns once ovs-vswitchd has applied it."""
        # An `add-` that follows a `set` makes ovs-vsctl index the whole database anew.
        ordered = sorted(commands, key=lambda command: not command.startswith("add-"))
        if arguments := [word for command in ordered for word in ("--", *command.split())]:
            self.lab.run(["ovs-vsctl", *arguments], timeout=300)

    def _enlarge_buffers(self) -> None:
        """Let the switch's sockets hold what arrives while it waits for a CPU.

        Its default is some 90 frames, and Open vSwitch has no setting for it, so we borrow the
        sockets. Where the system forbids that, a busy machine just loses packets sooner.
        """
        pid = self._vswitchd.pid
        vswitchd = pidfd_open(pid)
        ports = {f"socket:[{inode}]" for inode in self.lab._inlets()}
        for entry in Path(f"/proc/{pid}/fd").iterdir():
            if Path(os.path.realpath(entry)).name in ports:
                with suppress(OSError):
                    borrowed = pidfd_getfd(vswitchd, int(entry.name))
                    with socket.socket(fileno=borrowed) as handle:
                        enlarge_buffer(handle, _PORT_BUFFER)
        os.close(vswitchd)


class Dummy(OpenVSwitch):
    """Bridges and patch ports, with no hosts or packets: for rules on hundreds of switches."""

    has_hosts = has_bfd = False
    _down: frozenset[int] = frozenset()

    def set_down(self, down: Collection[int]) -> None:
        # A patch port has no carrier to lose, so a link that is down has no ports at all.
        changed, self._down = self._down ^ set(down), frozenset(down)
        commands: list[str] = []
        for port in self.lab.wiring.switch_ports:
            if port.link in changed and port.link in down:
                commands.append(f"del-port {port.interface}")
            elif port.link in changed:
                commands += self._port(port)
        self._vsctl(commands)

    def _port(self, port: Port) -> Iterator[str]:
        add, configure = super()._port(port)
        peer = self.lab.wiring.other_end(port)
        patch = self.lab.wiring.is_switch(port.peer)
        yield add
        yield configure + (f" type=patch options:peer={peer.interface}" if patch else " type=dummy")
