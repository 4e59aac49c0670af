"""The transport's sockets: ordinary UDP, with the kernel splitting and joining bursts."""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import struct
import termios
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from closcast.agent import wire
from closcast.agent.bursts import TRAIN, Train, burst_limit
from closcast.agent.endpoint import Endpoint
from closcast.agent.interfaces import Interface
from closcast.agent.poller import Poller
from closcast.errors import ClosCastError

# Linux's numbers for the options that the socket module does not name.
SO_RCVBUFFORCE = 33
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2
IP_RECVERR = 11
IP_MULTICAST_ALL = 49
SIOCGSTAMP = 0x8906
UDP_SEGMENT, UDP_GRO = 103, 104

RECEIVE_BUFFER = 8 << 20
_TIME = struct.Struct("ll")
SEND_PATIENCE = _TIME.pack(0, 20_000)
"""A full send buffer holds the sender for up to 20 ms. After that the packet counts as lost."""
OVERHEAD = 1.5
"""What the kernel charges a socket for each byte of a queued packet, roughly."""
BATCH_PACKETS, BATCH_TRAINS = 256, 2
"""Taken from one socket before the rest get a turn."""
BURST_MEMORY = 8
"""Single packets in a row after which no more bursts are expected."""
_DONT_WAIT = int(socket.MSG_DONTWAIT)
_CONFIRM = int(socket.MSG_CONFIRM)
"""Keeps the kernel from asking again for a peer's MAC address, which may need the daemon."""
_INT = struct.Struct("i")
_ANCILLARY = socket.CMSG_SPACE(_INT.size)

Address = tuple[str, int]


class Udp:
    def __init__(self, interface: Interface) -> None:
        """Takes a port on the interface. Nothing moves until `start`."""
        self.interface = interface
        self.routes: dict[int, list[Address]] = {}
        """Where each multicast stream's packets go."""
        self._data = _receiver((interface.address, 0))
        self._data.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        self._data.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, SEND_PATIENCE)
        self._data.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, self._request("0.0.0.0"))
        self._data.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 32)
        # Probes have a socket of their own, so that the errors they draw disturb no data.
        self._knock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._knock.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
        self._knock.bind((interface.address, 0))
        self._joined: dict[Address, socket.socket] = {}
        self._joins: Counter[Address] = Counter()
        self._offload = False
        self._bursts = 0
        self.port: int = self._data.getsockname()[1]
        _open.add(self)

    def start(
        self,
        endpoint: Endpoint,
        peers: list[Address],
        poller: Poller,
        refused: Callable[[int], None],
        loop: bool,
    ) -> None:
        """With `loop`, multicasts also reach the other sockets of this host."""
        self._endpoint, self.peers, self._poller, self._refused = endpoint, peers, poller, refused
        endpoint.queued = self._queued
        self._segment = endpoint.settings.segment
        self._train = Train(self._segment)
        self._data.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, loop)
        with suppress(OSError):
            self._data.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, self._train.packet_size)
            self._offload = True
        poller.add(self._data, partial(self._receive, self._data))
        poller.add(self._knock, self._take_errors)

    def join(self, group: Address) -> None:
        """Each group has a socket of its own, which no limit on memberships can refuse."""
        if group not in self._joined:
            try:
                member = self._member(group)
            except OSError as error:
                raise ClosCastError(_explain(group, self.interface.name, error)) from None
            self._joined[group] = member
            self._poller.add(member, partial(self._receive, member))
        self._joins[group] += 1

    def keep_to_lan(self) -> None:
        """No router passes this rank's multicasts on."""
        self._data.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 1)

    def leave(self, group: Address) -> None:
        self._joins[group] -= 1
        if not self._joins[group]:
            self._poller.remove(member := self._joined.pop(group))
            member.close()

    def send(self, datagrams: Iterable[wire.Datagram]) -> None:
        for datagram in datagrams:
            destination, stream, header, payload = datagram
            if header.kind == wire.POLL and header.flags & wire.URGENT:
                # A host reports a closed port only once a second, so no report may go unread.
                self.knock([datagram])
                continue
            bursts: Iterable[wire.Piece]
            if len(payload) > self._segment:
                bursts = self._train.pack(header, payload, burst_limit(self._segment))
            else:
                bursts = [wire.HEADER.pack(*header) + payload]
            to_group = destination == wire.GROUP
            addresses = self.routes.get(stream, ()) if to_group else [self.peers[destination]]
            for burst in bursts:
                for address in addresses:
                    self._send(burst, address)

    def knock(self, datagrams: Iterable[wire.Datagram]) -> None:
        """Send these so that a closed port is reported."""
        for destination, _, header, text in datagrams:
            # The first attempt may only collect the error that an earlier packet drew.
            for _attempt in range(2):
                with suppress(OSError):
                    packet = wire.HEADER.pack(*header) + text
                    self._knock.sendto(packet, _CONFIRM, self.peers[destination])
                    break

    def close(self) -> None:
        for each in (self._data, self._knock, *self._joined.values()):
            each.close()

    def _queued(self) -> float:
        charged: int = _INT.unpack(fcntl.ioctl(self._data, termios.TIOCOUTQ, bytes(_INT.size)))[0]
        return charged / OVERHEAD

    def _member(self, group: Address) -> socket.socket:
        member = _receiver(group, shared=True)
        try:
            member.setsockopt(socket.IPPROTO_IP, IP_MULTICAST_ALL, 0)
            member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, self._request(group[0]))
        except OSError:
            member.close()
            raise
        return member

    def _request(self, group: str) -> bytes:
        """An ip_mreqn. It names the interface, so that no route for 224.0.0.0/4 is needed."""
        addresses = socket.inet_aton(group) + socket.inet_aton(self.interface.address)
        return addresses + _INT.pack(self.interface.index)

    def _send(self, burst: wire.Piece, address: Address) -> None:
        if not self._offload and len(burst) > self._train.packet_size:
            for packet in wire.split(bytes(burst), self._train.packet_size):
                self._send(packet, address)
            return
        try:
            self._data.sendto(burst, _CONFIRM, address)
        except OSError as error:
            # Before Linux 6.11, a device without checksum offload refuses bursts.
            if self._offload and error.errno in (errno.EIO, errno.EINVAL, errno.EMSGSIZE):
                self._offload = False
                self._data.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 0)
                self._send(burst, address)
            # Any other error is a loss like the rest: a link that is down, or a path that is too
            # narrow, which the endpoint then measures.

    def _receive(self, source: socket.socket) -> None:
        if self._bursts:
            for _ in range(BATCH_TRAINS):
                if not self._receive_train(source, time.monotonic()):
                    break
            return
        packets = []
        try:
            for _ in range(BATCH_PACKETS):
                data, joined, _, _ = source.recvmsg(wire.MAX_DATAGRAM, _ANCILLARY, _DONT_WAIT)
                if joined:
                    packets += wire.split(data, _INT.unpack(joined[0][2])[0])
                    self._bursts = BURST_MEMORY
                    break
                packets.append(data)
        except BlockingIOError:
            pass
        self._endpoint.receive(packets, _last_arrival(source))

    def _receive_train(self, source: socket.socket, now: float) -> bool:
        """Line up full packets, until some other kind comes. True if more may be waiting."""
        train, full, rest, more = self._train, 0, [], False
        with suppress(BlockingIOError):
            for _ in range(TRAIN):
                room = train.memory[full * train.packet_size :]
                length, joined, _, _ = source.recvmsg_into([room], _ANCILLARY, _DONT_WAIT)
                size = _INT.unpack(joined[0][2])[0] if joined else length
                self._bursts = BURST_MEMORY if joined else max(0, self._bursts - 1)
                count = length // size if size == train.packet_size else 0
                full += count
                if rest := wire.split(bytes(room[count * size : length]), size):
                    break
            more = bool(self._bursts)
        if full:
            self._endpoint.receive_train(train, full, now)
        if rest:
            self._endpoint.receive(rest, now)
        return more

    def _take_errors(self) -> None:
        with suppress(OSError):
            while True:
                _, ancillary, _, address = self._knock.recvmsg(0, 256, socket.MSG_ERRQUEUE)
                refused = _INT.unpack_from(ancillary[0][2])[0] == errno.ECONNREFUSED
                if refused and address in self.peers:
                    self._refused(self.peers.index(address))
        # Nothing is meant to arrive here, but a stray would keep waking us.
        with suppress(OSError):
            self._knock.recv(1)


def _close_inherited() -> None:
    """A closed port is how the others learn that a rank has died, so no child may hold it open."""
    for each in list(_open):
        each.close()


_open: WeakSet[Udp] = WeakSet()
os.register_at_fork(after_in_child=_close_inherited)


def _receiver(address: Address, *, shared: bool = False) -> socket.socket:
    made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
    with suppress(PermissionError):
        made.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, RECEIVE_BUFFER)
    with suppress(OSError):
        made.setsockopt(socket.IPPROTO_UDP, UDP_GRO, 1)
    try:
        made.bind(address)
    except OSError:
        made.close()
        raise
    return made


def _last_arrival(source: socket.socket) -> float:
    """By the kernel's stamp, so that naps and a busy CPU are not taken for queues on the path."""
    try:
        seconds, micros = _TIME.unpack(fcntl.ioctl(source, SIOCGSTAMP, bytes(_TIME.size)))
    except FileNotFoundError:  # The first request only turns stamping on.
        return time.monotonic()
    age: float = time.time() - seconds - micros / 1e6
    return time.monotonic() - (age if 0 < age < 1 else 0)


def _explain(group: Address, interface: str, error: OSError) -> str:
    hint = ""
    if error.errno in (errno.ENOBUFS, errno.ENOMEM):
        hint = "; raise the sysctls net.ipv4.igmp_max_memberships and net.core.optmem_max"
    return f"cannot join {group[0]} port {group[1]} on {interface}: {error.strerror}{hint}"
