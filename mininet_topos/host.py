"""Places in a lab where programs run and sockets live: each host, and the switches' namespace."""

from __future__ import annotations

import itertools
import os
import socket
import struct
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fcntl import ioctl
from pathlib import Path
from socket import AF_INET, AF_INET6, SOCK_DGRAM
from socket import socket as Socket
from typing import SupportsBytes

from closcast.errors import ClosCastError

from .namespaces import Namespaces
from .process import Command, Process, words
from .wiring import Wiring

_SO_RCVBUFFORCE, _JOIN_GROUP, _JOIN_SOURCE_GROUP, _SIOCGIFINDEX = 33, 42, 46, 0x8933
_LEVELS = {AF_INET: (socket.IPPROTO_IP, 49), AF_INET6: (socket.IPPROTO_IPV6, 29)}
"""For each family, the level of its options, and its MULTICAST_ALL."""
_serial = itertools.count(1)


def enlarge_buffer(handle: Socket, size: int) -> None:
    """Only root may pass `net.core.rmem_max`; anyone else gets that much."""
    handle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size)
    with suppress(PermissionError):
        handle.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, size)


def _socket_address(family: int, address: str) -> bytes:
    """A `struct sockaddr_storage`."""
    layout = "H2x124s" if family == AF_INET else "H6x120s"
    return struct.pack(layout, family, socket.inet_pton(family, address))


class NetworkNamespace:
    """One network namespace of a lab. What starts or opens here ends with the lab."""

    def __init__(
        self,
        namespaces: Namespaces,
        environment: dict[str, str],
        host: str | None = None,
        hostname: str = "lab",
        pid: int | None = None,
    ) -> None:
        self._namespaces = namespaces
        self._environment = environment
        self._host, self._hostname, self._pid = host, hostname, pid
        self._processes: list[Process] = []
        self._sockets: list[Socket] = []

    def start(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        capture_output: bool = True,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        """Start a program, with the caller's folder and environment, plus `env`.

        Without `capture_output`, it prints where the caller does.
        """
        program = "".join(filter(str.isalnum, Path(words(command)[0]).name))
        log = self._namespaces.directory / f"{next(_serial)}-{self._hostname}-{program}"
        process = Process(
            self._namespaces.enter(self._pid),
            command,
            self._host or "the switches' namespace",
            {**self._variables(), **(env or {})},
            log if capture_output else None,
            pass_fds,
        )
        self._processes.append(process)
        return process

    def run(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        input: str = "",
        check: bool = True,
        timeout: float | None = 60,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program to its end. Its failure is an error, unless `check` is false."""
        process = self.start(command, env=env)
        try:
            status = process._feed(input, timeout)
        finally:
            process._release()
            self._processes.remove(process)
        if check and status:
            raise ClosCastError(process.failure())
        return subprocess.CompletedProcess(process.args, status, process.stdout, process.stderr)

    def socket(self, family: int = AF_INET, type: int = SOCK_DGRAM, proto: int = 0) -> Socket:
        """A real socket of this place, to use in the caller's own process. UDP by default."""
        self._sockets = [handle for handle in self._sockets if handle.fileno() >= 0]
        self._sockets.append(self._namespaces.socket(self._host, family, type, proto))
        return self._sockets[-1]

    def _variables(self) -> dict[str, str]:
        return {**os.environ, **self._environment}

    def _release(self, keep: Sequence[Process] = ()) -> None:
        for handle in self._sockets:
            handle.close()
        for process in self._processes:
            if process not in keep:
                process._release()
        self._processes = [process for process in self._processes if process in keep]


class Host(NetworkNamespace):
    """A Mininet host."""

    def __init__(
        self,
        namespaces: Namespaces,
        environment: dict[str, str],
        wiring: Wiring,
        name: str,
        pid: int,
    ) -> None:
        super().__init__(namespaces, environment, name, wiring.names[name], pid)
        details = wiring.fabric.host(wiring.fabric.index[name])
        self.name, self.ip, self.mac, self.ipv6 = name, details.ip, details.mac, details.ipv6
        self.interface = wiring.interface(name)
        self._is_nic = wiring.is_nic(name)

    def _variables(self) -> dict[str, str]:
        own = {"CLOSCAST_INTERFACE": self.interface} if self._is_nic else {}
        return {**super()._variables(), "GLOO_SOCKET_IFNAME": self.interface, **own}

    def __repr__(self) -> str:
        return f"<Host {self.name} {self.ip}>"

    def join(self, address: str, port: int, source: str | None = None) -> Socket:
        """A UDP socket that has joined a group, as any application would. Closing it leaves.

        With `source`, it asks for that sender's packets only.
        """
        family = AF_INET6 if ":" in address else AF_INET
        level, only_joined = _LEVELS[family]
        member = self.socket(family)
        member.settimeout(30)
        member.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        member.setsockopt(level, only_joined, 0)
        enlarge_buffer(member, 4 << 20)
        name = struct.pack("16s24x", self.interface.encode())
        (index,) = struct.unpack_from("16xI", ioctl(member, _SIOCGIFINDEX, name))
        member.bind((address, port) if family == AF_INET else (address, port, 0, index))
        wanted = [_socket_address(family, each) for each in filter(None, (address, source))]
        request = struct.pack("I0P", index) + b"".join(wanted)
        member.setsockopt(level, _JOIN_SOURCE_GROUP if source else _JOIN_GROUP, request)
        return member

    def send(self, frames: bytes | SupportsBytes | Iterable[bytes | SupportsBytes]) -> None:
        """Put whole Ethernet frames on the wire, as they are: bytes or scapy packets."""
        # A scapy packet is iterable too, and expands its ranges that way.
        if isinstance(frames, bytes | bytearray) or not isinstance(frames, Iterable):
            frames = [bytes(frames)]
        with self.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            for frame in frames:
                raw.sendto(bytes(frame), (self.interface, 0))
