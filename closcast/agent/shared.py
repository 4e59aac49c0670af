"""Streams between the ranks of one host, through shared memory.

Each stream is a ring in an anonymous file, which nothing outlives. Its writer connects to the
reader's Unix socket and passes the file over. From then on the connection carries only counters:
how much has been written, and how much read. They wake the other rank and order the memory.
"""

from __future__ import annotations

import mmap
import os
import socket
import struct
from contextlib import suppress
from functools import partial

from closcast.agent.poller import Poller
from closcast.agent.streams import Turn
from closcast.linux import memfd_create

RING = 1 << 20
_COUNTER = struct.Struct("=IQ?")
"""The stream, the bytes written or read so far, and whether the writer wants to hear back."""
_CREDENTIALS = struct.Struct("=iII")
_RANK = struct.Struct("=I")
_FILE = struct.Struct("i")
_ONE_FILE = socket.CMSG_LEN(_FILE.size)


def host_identity() -> str:
    """Equal for processes that can reach each other's rings: one user, in one network namespace."""
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()}/{os.stat('/proc/self/ns/net').st_ino}/{os.getuid()}"


class _End:
    def __init__(self, stream: int, pending: dict[_End, None]) -> None:
        self.stream = stream
        self.written = self.read = 0
        self.ring = memoryview(b"")
        self.channel: socket.socket | None = None
        self._pending = pending

    def tell(self) -> None:
        """Send the counter to the other end."""
        raise NotImplementedError

    def close(self) -> None:
        """Unmap the ring now, rather than when Python next collects garbage."""
        self.ring.release()


class RingWriter(_End):
    def __init__(
        self, stream: int, pending: dict[_End, None], peer: int, channel: socket.socket
    ) -> None:
        super().__init__(stream, pending)
        self.channel = self._channel = channel
        self._peer = peer
        self._file: int | None = memfd_create("closcast")
        os.ftruncate(self._file, RING)
        self.ring = memoryview(mmap.mmap(self._file, RING))
        self._confirm_up_to = 0
        self._full = False

    def write(self, data: memoryview, turn: Turn, *, lent: bool = False) -> int:
        size = min(len(data), RING - (self.written - self.read))
        self._full = size < len(data)
        if self._full and size < RING // 4:
            return 0
        at = self.written % RING
        first = min(size, RING - at)
        self.ring[at : at + first] = data[:first]
        if first < size:
            self.ring[: size - first] = data[first:size]
        self.written += size
        self._pending[self] = None
        return size

    def confirm(self) -> None:
        self._confirm_up_to = self.written
        self._pending[self] = None

    @property
    def done(self) -> bool:
        return not self._full and self.read >= self._confirm_up_to and self not in self._pending

    def laggards(self) -> list[int]:
        return [self._peer]

    def tell(self) -> None:
        counter = _COUNTER.pack(self.stream, self.written, self.read < self._confirm_up_to)
        if self._file is None:
            self._channel.send(counter, socket.MSG_NOSIGNAL)
        else:
            socket.send_fds(self._channel, [counter], [self._file])
            os.close(self._file)
            self._file = None

    def close(self) -> None:
        super().close()
        if self._file is not None:
            os.close(self._file)


class RingReader(_End):
    def __init__(self, stream: int, pending: dict[_End, None]) -> None:
        super().__init__(stream, pending)
        self.confirm_up_to = 0
        self._told = 0

    @property
    def available(self) -> int:
        return self.written - self.read

    def read_into(self, target: memoryview) -> None:
        self._peek(target)
        self.consume(len(target))

    def expect(self, target: memoryview | None) -> None:
        """A ring is read only once in any case."""

    def skip(self, expected: bytes) -> bool:
        self._peek(memoryview(found := bytearray(len(expected))))
        if found == expected:
            self.consume(len(expected))
        return found == expected

    def consume(self, size: int) -> None:
        self.read += size
        if self.read - self._told >= RING // 4 or self._told < self.confirm_up_to <= self.read:
            self._pending[self] = None

    def tell(self) -> None:
        assert self.channel is not None
        self.channel.send(_COUNTER.pack(self.stream, self.read, False), socket.MSG_NOSIGNAL)
        self._told = self.read

    def _peek(self, target: memoryview) -> None:
        at = self.read % RING
        first = min(len(target), RING - at)
        target[:first] = self.ring[at : at + first]
        if first < len(target):
            target[first:] = self.ring[: len(target) - first]


class SharedMemory:
    def __init__(self, name: str) -> None:
        """Listens under `name`, which the other ranks must be told."""
        self.pending: dict[_End, None] = {}
        """Ends whose counters are still to be sent."""
        self._listener = _unix_socket()
        self._listener.bind(f"\0{name}")
        self._listener.listen(1024)
        self._outward: dict[int, socket.socket] = {}
        self._inward: dict[socket.socket, int | None] = {}
        self._writers: dict[tuple[int, int], RingWriter] = {}
        self._readers: dict[tuple[int, int], RingReader] = {}

    def start(self, rank: int, neighbours: dict[int, str], poller: Poller) -> None:
        """`neighbours` has the names of the host's other ranks."""
        self._rank, self.neighbours, self._poller = rank, neighbours, poller
        poller.add(self._listener, self._accept)

    def writer(self, stream: int, peer: int) -> RingWriter:
        if (stream, peer) not in self._writers:
            channel = self._outward.get(peer) or self._connect(peer)
            self._writers[stream, peer] = RingWriter(stream, self.pending, peer, channel)
        return self._writers[stream, peer]

    def reader(self, stream: int, peer: int) -> RingReader:
        if (stream, peer) not in self._readers:
            self._readers[stream, peer] = RingReader(stream, self.pending)
        return self._readers[stream, peer]

    def flush(self) -> None:
        for end in list(self.pending):
            try:
                end.tell()
            except BlockingIOError:
                continue
            except OSError:
                pass  # The rank has gone, and the watch will say so if that matters.
            del self.pending[end]

    def close(self) -> None:
        for each in (self._listener, *self._outward.values(), *self._inward):
            each.close()
        for end in (*self._writers.values(), *self._readers.values()):
            end.close()
        self._writers.clear()
        self._readers.clear()

    def _connect(self, peer: int) -> socket.socket:
        channel = self._outward[peer] = _unix_socket()
        with suppress(OSError):
            channel.connect(f"\0{self.neighbours[peer]}")
            channel.send(_RANK.pack(self._rank))
            self._poller.add(channel, partial(self._hear_reader, channel, peer))
        return channel

    def _accept(self) -> None:
        channel, _ = self._listener.accept()
        credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(credentials)[1] != os.getuid():
            channel.close()
            return
        channel.setblocking(False)
        self._inward[channel] = None
        self._poller.add(channel, partial(self._hear_writer, channel))

    def _hear_writer(self, channel: socket.socket) -> None:
        message, files = self._next(channel)
        peer = self._inward[channel]
        if peer is None and len(message) == _RANK.size:
            self._inward[channel] = _RANK.unpack(message)[0]
        elif peer is not None and len(message) == _COUNTER.size:
            stream, written, confirm = _COUNTER.unpack(message)
            reader = self.reader(stream, peer)
            if files:
                reader.ring, reader.channel = memoryview(mmap.mmap(files[0], RING)), channel
            reader.written = written
            if confirm:
                reader.confirm_up_to = written
                reader.consume(0)
        for file in files:
            os.close(file)

    def _hear_reader(self, channel: socket.socket, peer: int) -> None:
        if message := self._next(channel)[0]:
            stream, read, _ = _COUNTER.unpack(message)
            self._writers[stream, peer].read = read

    def _next(self, channel: socket.socket) -> tuple[bytes, list[int]]:
        try:
            message, passed, _, _ = channel.recvmsg(_COUNTER.size, _ONE_FILE)
        except ConnectionResetError:
            return b"", []  # Reported once, ahead of the messages that the rank left behind.
        if not message:
            self._poller.remove(channel)
        return message, [_FILE.unpack_from(data)[0] for _, _, data in passed]


def _unix_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
