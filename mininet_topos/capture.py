"""Every frame on every link of a lab, each seen once: where it arrives.

scapy's own sniffer misses most of a burst, and dissecting is slow. So frames are read from raw
sockets with large buffers, kept as bytes, and dissected only when asked for. If the kernel dropped
any, the capture fails rather than tell a wrong story.
"""

from __future__ import annotations

import selectors
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Self

from closcast.errors import ClosCastError, InputError
from closcast.rules.model import header

from .host import enlarge_buffer
from .site import Site
from .waiting import wait_until

if TYPE_CHECKING:
    from scapy.packet import Packet

_ETH_P_ALL, _SOL_PACKET, _PACKET_STATISTICS, _PACKET_IGNORE_OUTGOING = 3, 263, 6, 23
_SO_TIMESTAMPNS, _TIMESPEC = 35, struct.Struct("ll")
_BUFFER = 256 << 20
_CLOSERS = 32  # Closing a raw socket sleeps for some 15 ms in the kernel.
_QUIET_SECONDS, _LONGEST_WAIT = 0.1, 2
_PROBE = b"\x02clos\x00\x88\xcc"
"""The source and type of the daemon's LLDP, which never rests."""
_BFD = bytes.fromhex("002320000001")
"""Where Open vSwitch sends its BFD, which never does either."""
_IPV4, _IPV6, _WITH_HEADER = b"\x08\x00", b"\x86\xdd", header.ETH_TYPE.to_bytes(2)


@dataclass(frozen=True, slots=True)
class Frame:
    """A frame that crossed `fabric.links[link]`, from `source` to `target`."""

    source: str
    target: str
    link: int
    time: float
    data: bytes

    @property
    def packet(self) -> Packet:
        """The frame as scapy dissects it."""
        from scapy.layers.inet import Ether  # type: ignore[attr-defined]  # It teaches IP too.

        packet = Ether(self.data)
        packet.time = self.time
        return packet


class Capture:
    """Collects frames until it is stopped, or its `with` block ends."""

    def __init__(self, lab: Site, address: str | None = None) -> None:
        try:
            self._network = ip_network(address) if address else None
        except ValueError as error:
            raise InputError(f"cannot capture {address!r}: {error}") from None
        self.frames: list[Frame] = []
        self._lab = lab
        self._ports = {port.interface: port for ends in lab.wiring.ends for port in ends}
        self._selector = selectors.DefaultSelector()
        # One tap sees all the NICs of a server.
        for place in (lab, *(host for host in lab.hosts if host.name in lab.fabric.servers)):
            tap = place.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETH_P_ALL))
            tap.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
            tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            enlarge_buffer(tap, _BUFFER)
            tap.setblocking(False)
            self._selector.register(tap, selectors.EVENT_READ, tap)
        self._stopping = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error:
            self._close()
        else:
            self.stop()

    def wait(self, count: int = 1, at: str | None = None, timeout: float = 30) -> None:
        """Wait until `count` frames have arrived at one host or switch, or anywhere."""
        what = f"{count} frames" + (f" at {at}" if at else "")
        wait_until(lambda: len(self._arrived(at)) >= count, what, timeout)

    def stop(self) -> None:
        """Let frames in flight arrive, for two seconds at most, and stop."""
        if self._stopping.is_set():
            return
        deadline, seen = time.monotonic() + _LONGEST_WAIT, -1
        while seen != len(self.frames) and time.monotonic() < deadline:
            seen = len(self.frames)
            time.sleep(_QUIET_SECONDS)
            if self._lab._forwarding():
                seen = -1
        if dropped := self._close():
            raise ClosCastError(
                f"the capture missed {dropped} frames: send fewer, or raise net.core.rmem_max"
            )

    def packets(self, at: str | None = None) -> list[Packet]:
        """What arrived at one host or switch, or anywhere, as scapy packets."""
        return [frame.packet for frame in self._arrived(at)]

    def link_bytes(self) -> Counter[tuple[str, str]]:
        """Bytes of whole frames, from each host or switch to each neighbour."""
        total: Counter[tuple[str, str]] = Counter()
        for frame in self.frames:
            total[frame.source, frame.target] += len(frame.data)
        return total

    def save(self, path: str | Path) -> None:
        """Write a pcapng file, in which each direction of a link is an interface."""
        from scapy.data import DLT_EN10MB
        from scapy.utils import RawPcapNgWriter

        with RawPcapNgWriter(str(path)) as writer:
            writer.linktype = DLT_EN10MB
            writer.write_header(None)
            for frame in sorted(self.frames, key=lambda frame: frame.time):
                link = f"{frame.source}>{frame.target}".encode()
                writer._write_packet(frame.data, DLT_EN10MB, sec=frame.time, ifname=link)

    def _arrived(self, at: str | None) -> list[Frame]:
        if at is not None:
            self._lab.fabric.node(at)
        return [frame for frame in self.frames if at in (None, frame.target)]

    def _read(self) -> None:
        while not self._stopping.is_set():
            self._drain(0.02)

    def _drain(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            for data, stamp, interface in _waiting_frames(key.data):
                if (port := self._ports.get(interface)) and self._wanted(data):
                    self.frames.append(Frame(port.peer, port.owner, port.link, stamp, data))

    def _wanted(self, data: bytes) -> bool:
        if self._network is None:
            return data[6:14] != _PROBE and not data.startswith(_BFD)
        if data[12:14] == _IPV6:
            return IPv6Address(int.from_bytes(data[38:54])) in self._network
        if data[12:14] not in (_IPV4, _WITH_HEADER):
            return False
        ip = 14 if data[12:14] == _IPV4 else 15 + (int.from_bytes(data[15:17]) >> 6)
        return IPv4Address(int.from_bytes(data[ip + 16 : ip + 20])) in self._network

    def _close(self) -> int:
        """Gives the number of frames that the kernel dropped."""
        if self._stopping.is_set():
            return 0
        self._stopping.set()
        self._reader.join()
        self._drain(0)
        taps = [key.data for key in self._selector.get_map().values()]
        self._selector.close()
        with ThreadPoolExecutor(_CLOSERS) as pool:
            return sum(pool.map(_close_tap, taps))


def _close_tap(tap: socket.socket) -> int:
    with tap:
        return int(struct.unpack("II", tap.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))[1])


def _waiting_frames(tap: socket.socket) -> Iterator[tuple[bytes, float, str]]:
    """Each with the time and the interface of its arrival."""
    with suppress(BlockingIOError):
        while True:
            data, [(_, _, stamp)], _, (interface, *_) = tap.recvmsg(1 << 16, 64)
            seconds, nanoseconds = _TIMESPEC.unpack(stamp)
            yield data, seconds + nanoseconds / 1e9, interface
