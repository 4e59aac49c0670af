"""For the lab benchmarks: numbered datagrams at a steady rate, and what each member got of them."""

import socket
import struct
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

from closcast.mininet_topos import Host

SO_MEMINFO = 55
PORT = 5000
RATE = 1000
"""Packets a second."""


class Stream:
    """Sends from a host while its `with` block lasts."""

    def __init__(self, sender: Host, address: str) -> None:
        self.sent = 0
        self._socket, self._address = sender.socket(), address
        self._stop = threading.Event()
        self._seen = defaultdict[socket.socket, Counter[int]](Counter)
        self._thread = threading.Thread(target=self._send)

    def __enter__(self) -> "Stream":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()
        self._socket.close()
        time.sleep(0.3)  # For those in flight.

    def _send(self) -> None:
        start = time.monotonic()
        while not self._stop.wait(start + self.sent / RATE - time.monotonic()):
            self._socket.sendto(self.sent.to_bytes(4).ljust(100, b"\0"), (self._address, PORT))
            self.sent += 1

    def read(self, member: socket.socket) -> Counter[int]:
        """Empty a member's socket. Returns how often it has had each packet so far."""
        member.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                self._seen[member][int.from_bytes(member.recv(4))] += 1
        return self._seen[member]

    def outcome(self, member: socket.socket) -> tuple[int, int]:
        """How many packets a member lost, and how many it got twice."""
        seen = self.read(member)
        if struct.unpack("9I", member.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36))[8]:
            raise SystemExit("a member's socket overflowed, so losses cannot be counted")
        return self.sent - len(seen), seen.total() - len(seen)
