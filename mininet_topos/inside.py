"""The process that lives in a lab's namespaces, and does there what `Namespaces` asks of it.

When it ends, for whatever reason, the kernel ends everything else in the lab.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from shlex import quote

from closcast.errors import ClosCastError

from .mounts import NETNS, replace_run
from .wiring import Port, Wiring

_ON = """#!/bin/sh
# on HOST COMMAND...: runs a command on a host of this lab, as ssh would.
case $1 in
{cases}
*) echo "usage: on HOST COMMAND..., and this lab has no host '$1'" >&2; exit 2 ;;
esac
shift
export GLOO_SOCKET_IFNAME=$interface
exec nsenter --target $pid --net --mount --uts env -C "$PWD" bash -c "${{*:-bash}}"
"""


class Inside:
    """Each public method is a request."""

    def __init__(self, channel: Connection, directory: Path) -> None:
        self._channel = channel
        self._directory = directory
        self._settled: set[int] = set()

    def begin(self) -> int:
        """Make the namespaces usable, and give this process's id as seen from outside."""
        outer_pid = int(os.readlink("/proc/self"))
        _call("mount", "-t", "proc", "proc", "/proc")
        replace_run()
        _call("ip", "link", "set", "lo", "up")
        return outer_pid

    def build(self, wiring: Wiring) -> dict[str, int]:
        """Make the hosts and links, and give a process in each host."""
        from .network import LabNetwork

        hosts = self._directory / "hosts"
        lines = [f"{host.ip} {wiring.names[host.name]}\n" for host in wiring.fabric.hosts]
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n" + "".join(lines))
        _call("mount", "--bind", str(hosts), "/etc/hosts")
        self._network = LabNetwork(wiring)
        self._write_on(wiring)
        return self._network.pids

    def _write_on(self, wiring: Wiring) -> None:
        cases = (
            f"{quote(host.name)}|{wiring.names[host.name]}|{host.ip}) "
            f"pid={self._network.pids[host.name]} interface={wiring.interface(host.name)} ;;"
            for host in wiring.fabric.hosts
        )
        script = self._directory / "bin" / "on"
        script.parent.mkdir()
        script.write_text(_ON.format(cases="\n".join(cases)), encoding="utf-8")
        script.chmod(0o755)

    def shape(self, shared_socket: bool) -> None:
        self._network.shape(shared_socket)

    def set_down(self, down: Collection[int]) -> None:
        self._network.set_down(down)

    def use_link(self, port: Port) -> None:
        self._network.bonds[port.owner].use(port)

    def active_ports(self) -> dict[str, Port | None]:
        return {host: bond.active() for host, bond in self._network.bonds.items()}

    def named_namespaces(self) -> list[list[str]]:
        """What `ip netns` has made, among the switches and on each host."""
        return [os.listdir(f"/proc/{pid}/root{NETNS}") for pid in (1, *self._network.pids.values())]

    def open_socket(self, host: str | None, family: int, kind: int, protocol: int) -> socket.socket:
        with self._network.entered(host) if host else nullcontext():
            return socket.socket(family, kind, protocol)

    def sysctls(self) -> list[dict[str, bytes]]:
        """The IPv4 settings of each host, and those of its interfaces for IPv6."""
        settings: list[dict[str, bytes]] = []
        for host in self._network.pids:
            with self._network.entered(host):
                folders = filter(os.path.isdir, ["/proc/sys/net/ipv4", "/proc/sys/net/ipv6/conf"])
                settings += (dict(_read_settings(folder)) for folder in folders)
        return settings

    def settle(self) -> None:
        """What runs now is the lab's own."""
        self._settled = _processes()

    def sweep(self) -> set[int]:
        """Kill what has started since `settle`, and say what that was."""
        strangers = _processes() - self._settled
        for pid in strangers:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return strangers

    def prompt(self, environment: dict[str, str]) -> None:
        """Mininet's prompt, on the standard streams that follow the request."""
        from .prompt import prompt

        for stream in range(3):
            received = recv_handle(self._channel)
            os.dup2(received, stream)
            os.close(received)
        os.setsid()  # As a background job of that terminal we could not read from it.
        os.environ.update(environment)
        prompt(self._network, environment)


def _call(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ClosCastError(f"the lab cannot `{' '.join(command)}`: {done.stderr.strip()}")


def _read_settings(folder: str) -> Iterator[tuple[str, bytes]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError), open(f"{parent}/{name}", "rb", buffering=0) as setting:
                yield setting.name, setting.read(256)


def _processes() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _end_with(owner: int) -> None:
    select.select([owner], [], [])
    os._exit(0)


def _serve(channel: Connection, inside: Inside) -> None:
    while True:
        request, arguments = channel.recv()
        try:
            answer = getattr(inside, request)(*arguments)
        except (ClosCastError, OSError) as error:
            answer = error
        if isinstance(answer, socket.socket):
            with answer:
                channel.send(None)
                send_handle(channel, answer.fileno(), 0)
        else:
            channel.send(answer)


def main(directory: str, channel_fd: str, owner_fd: str) -> None:
    if os.getpid() != 2:
        sys.exit("this runs only in a lab's own namespaces")
    for fd in (channel_fd, owner_fd):
        os.set_inheritable(int(fd), False)
    threading.Thread(target=_end_with, args=(int(owner_fd),), daemon=True).start()
    channel = Connection(int(channel_fd))
    with suppress(EOFError, ConnectionError):
        _serve(channel, Inside(channel, Path(directory)))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
