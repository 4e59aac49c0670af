"""The lab: a fabric in Mininet, with its switches and daemon, driven from an ordinary process."""

from __future__ import annotations

import itertools
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from closcast.client import Client
from closcast.errors import ClosCastError, InputError
from closcast.fabric import Fabric, load_fabric

from . import ranks, reducers
from .capture import Capture
from .daemon import Daemon, flags
from .database import PostgresServer
from .datapath import is_loaded
from .doctor import obstacles
from .faults import Faults
from .host import Host
from .namespaces import search_path
from .process import Command, Process
from .target import find_target
from .waiting import wait_until
from .wiring import Wiring

T = TypeVar("T")

MAX_HOSTS = 512
MAX_SWITCHES = 2048
MAX_DAEMONS = 8
_SMALL_LAB_LINKS = 100
_LONGEST_FOLDER = 70  # A Unix socket's path has 107 bytes.


class Lab(Faults):
    """Starts when made, and ends when closed or when its process does.

    `run`, `start` and `socket` act in the switches' namespace, and `lab["h1"]` has the same three.

    `options` are flags of `closcast serve`, as in `flow_budget=64`; `daemon_args` follow them.
    With `discover` the daemon gets no fabric file. `table_size` limits each table of each switch,
    without telling the daemon. `page_port` serves the daemon on the caller's own loopback too.
    Several `daemons` share a state in a private PostgreSQL, and the first starts as the active one.
    `bfd` has the switches watch the links between them, and `lossy_links` allows `degrade_link`.
    `datapath` is where Open vSwitch forwards: `kernel`, `userspace`, or the first if it can.
    """

    def __init__(
        self,
        fabric: Fabric | str | Path,
        *,
        target: str = "ovs",
        datapath: str = "auto",
        daemon: bool = True,
        daemons: int = 1,
        daemon_args: Sequence[str | Path] = (),
        discover: bool = False,
        bfd: bool = False,
        lossy_links: bool = False,
        mtu: int = 1500,
        table_size: int | None = None,
        page_port: int | None = None,
        **options: Any,
    ) -> None:
        kind = find_target(target)
        fabric = kind.adapt(load_fabric(fabric))
        _check(fabric, kind.has_hosts, mtu, daemons)
        if bfd and not kind.has_bfd:
            raise InputError(f"a lab of the {target} target has no BFD: use the target ovs")
        if lossy_links and not kind.has_hosts:
            raise InputError(f"a lab of the {target} target has no frames to drop")
        self.datapath = kind.choose(datapath)
        """`kernel` or `userspace`. None for another target than `ovs`."""
        if lacks := obstacles(target, datapath):
            raise ClosCastError("no lab can start here: " + "; ".join(lacks))
        wiring = Wiring(fabric, mtu, kind.headroom, lossy_links, is_loaded("bonding"))
        sizes = _table_sizes(fabric, options.get("flow_budget"), table_size)
        self._page = None if page_port is None else _listen(page_port)
        self._captures: list[Capture] = []
        self.reducers: dict[str, Process] = {}
        """The `closcast reducer` on each host that is one."""
        self._master_ports = itertools.cycle(ranks.MASTER_PORTS)
        super().__init__(fabric, wiring)
        try:
            if len(bytes(self.directory)) > _LONGEST_FOLDER:
                raise ClosCastError(f"{self.directory} is too long for sockets: shorten TMPDIR")
            self._target = kind(self, sizes, bfd, self.datapath)
            self._environment |= _environment(self.directory, fabric)
            self.database = PostgresServer(self) if daemons > 1 else None
            arguments = [*flags(self._target.daemon_options() | options), *map(str, daemon_args)]
            self.daemons = [
                Daemon(self, number, daemons, arguments, discover, None if number else self._page)
                for number in range(daemons)
            ]
            self.daemon = self.daemons[0]
            self.api, self.client = self.daemon.all_apis, Client(self.daemon.all_apis)
            self._bring_up(daemon, discover)
        except BaseException:
            self.close()
            raise

    def _bring_up(self, daemon: bool, discover: bool) -> None:
        # The daemon loads while a small lab is built. It would give up on a large one's switches,
        # and a target's options may name a file that only `start` writes.
        early = len(self.fabric.links) <= _SMALL_LAB_LINKS and not self._target.daemon_options()
        if self.database:
            self.database.start()
        if daemon and early:
            self.daemon.start(wait=False)
        self._build()
        if daemon and not early:
            self.daemon.start(wait=False)
        if daemon:
            self.daemon.wait_listening()  # A switch that dials too early waits a second to retry.
        for standby in self.daemons[1:] if daemon else ():
            standby.start(wait=False)
            standby.wait_listening()
        self._target.connect([each.listen for each in self.daemons])
        if self._hosts and not discover:  # Only a fabric file tells the daemon of reducers.
            self.reducers = reducers.start(self, self.api)
        if daemon:
            self.daemon.wait_ready()
        if daemon and self.reducers:
            reducers.wait_running(self.reducers, self.client)

    def _build(self) -> None:
        pids = self._namespaces.ask("build", self.wiring) if self._target.has_hosts else {}
        for name, pid in pids.items():
            self._hosts[name] = Host(self._namespaces, self._environment, self.wiring, name, pid)
        self._target.start()
        if self._target.has_hosts:
            self._namespaces.ask("shape", self._target.shares_socket)

    def close(self) -> None:
        """End everything in the lab. What its programs printed stays readable."""
        try:
            self._release_all()
        finally:
            self._namespaces.close()
            if self._page:
                self._page.close()

    def _release_all(self, keep: Sequence[Process] = ()) -> None:
        while self._captures:
            self._captures.pop()._close()
        for host in self.hosts:
            host._release(keep)
        self._release(keep)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def active(self) -> Daemon | None:
        """The daemon that is in charge."""
        return max(filter(Daemon.term, self.daemons), key=Daemon.term, default=None)

    @property
    def page(self) -> str | None:
        """Where a browser finds the daemon's live page, if `page_port` was given."""
        return f"http://127.0.0.1:{self._page.getsockname()[1]}/" if self._page else None

    def launch(
        self,
        command: Command,
        n: int | None = None,
        *,
        hosts: Iterable[str] | None = None,
        env: Mapping[str, str] | None = None,
        capture_output: bool = True,
    ) -> list[Process]:
        """Start `n` ranks of a job; by default, one on each host, or each NIC of a server."""
        chosen = self.hosts if hosts is None else [self[name] for name in hosts]
        named, fabric = {host.name for host in chosen}, self.fabric
        chosen = [host for host in chosen if host.name not in fabric.reducers]
        if named and not chosen:
            raise InputError(f"{min(named)} is a reducer, and ranks run on the other hosts")
        homes = [
            [self[nic] for nic in fabric.servers.get(host.name, [host.name])]
            for host in chosen
            if fabric.host_named(host.name).server not in named
        ]
        count = sum(map(len, homes)) if n is None else n
        port = next(self._master_ports)
        return ranks.launch(homes, command, count, env or {}, capture_output, port)

    def run_ranks(
        self,
        command: Command,
        n: int | None = None,
        *,
        hosts: Iterable[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
    ) -> list[str]:
        """Run a job to its end, and give what each rank printed. A failed rank is an error."""
        job = self.launch(command, n, hosts=hosts, env=env)
        try:
            if (failed := ranks.first_failure(job, timeout)) is not None:
                raise ClosCastError(f"rank {failed}: {job[failed].failure()}")
        finally:
            for rank in job:
                rank.kill()
        return [rank.stdout for rank in job]

    def add_group(
        self, name: str, receivers: Iterable[str], senders: Iterable[str] | None = None, **more: Any
    ) -> str:
        """Install a group, and give its address. `more` is as for `Client.add_group`."""
        return self.client.add_group(name, receivers, senders=senders, **more)["address"]

    def wait_member(
        self, group: str, host: str, *, present: bool = True, timeout: float = 30
    ) -> None:
        """Wait until the switches serve a host in a group, given by name or address."""
        self.client.wait_member(group, host, present=present, timeout=timeout)

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
        """The first true value of `condition()`, or a `TimeoutError` that names `what`."""
        return wait_until(condition, what, timeout)

    def capture(self, address: str | None = None) -> Capture:
        """Capture on every link from now on: all frames, or those to an IP address or prefix."""
        self._captures.append(Capture(self, address))
        return self._captures[-1]

    def flows(self, switch: str) -> list[str]:
        """Each flow entry, as the switch itself tells it: sorted, without statistics."""
        return self._target.flows(self._switch(switch))

    def group_entries(self, switch: str) -> list[str]:
        return self._target.group_entries(self._switch(switch))

    def prompt(self) -> None:
        """Mininet's prompt, on the caller's terminal, until the user leaves it."""
        if not self._hosts:
            raise InputError("a lab of the dummy target has no prompt: give it a command")
        self._namespaces.prompt(self._environment)


def _check(fabric: Fabric, has_hosts: bool, mtu: int, daemons: int) -> None:
    if not 1 <= daemons <= MAX_DAEMONS:
        raise InputError(f"a lab runs from 1 to {MAX_DAEMONS} daemons, not {daemons}")
    if len(fabric.switches) > MAX_SWITCHES or (has_hosts and len(fabric.hosts) > MAX_HOSTS):
        raise InputError(
            f"a lab takes at most {MAX_HOSTS} hosts and {MAX_SWITCHES} switches, and this fabric "
            f"has {len(fabric.hosts):,} and {len(fabric.switches):,}: try `plan` or `sim`"
        )
    if not 576 <= mtu <= 16000:
        raise InputError(f"the MTU must be from 576 to 16000, not {mtu}")


def _table_sizes(fabric: Fabric, *caps: int | str | None) -> dict[str, int]:
    limits = {s.name: [int(cap) for cap in (s.flow_budget, *caps) if cap] for s in fabric.switches}
    return {name: min(sizes) for name, sizes in limits.items() if sizes}


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ClosCastError(f"cannot serve the page on port {port}: {error}") from None


def _environment(directory: Path, fabric: Fabric) -> dict[str, str]:
    """What every program in the lab gets, on top of the caller's environment."""
    return {
        "PATH": f"{directory}/bin:{search_path()}",
        **{f"OVS_{kind}DIR": str(directory) for kind in ("RUN", "DB", "LOG", "SYSCONF")},
        # Open MPI 4 and 5 reach hosts through `on`, which runs as root or what looks like it.
        "OMPI_MCA_plm_rsh_agent": "on",
        "PRTE_MCA_plm_ssh_agent": "on",
        "OMPI_MCA_btl_tcp_if_include": ",".join(map(str, fabric.subnets)),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        # Each host takes the machine's few cores for its own, and would spin on the first.
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_mpi_yield_when_idle": "1",
    }
