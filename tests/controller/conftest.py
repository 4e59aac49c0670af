import itertools
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

PORT = 5001
_serial = itertools.count()


def sender(host):
    """An ordinary socket, with multicast's default TTL of 1."""
    handle = host.socket()
    handle.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
    return handle


def waiting(member):
    member.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            yield member.recv(2048)


class Traffic:
    """Plain UDP between a lab's hosts."""

    def __init__(self, lab):
        self._lab = lab

    def reaches(self, source, address, *members):
        """Send until each of these sockets has had a packet that was sent from now on."""
        token, missing = b"probe %d" % next(_serial), set(members)

        def probe():
            handle.sendto(token, (address, PORT))
            missing.difference_update([m for m in missing if token in list(waiting(m))])
            return not missing

        with sender(self._lab[source]) as handle:
            self._lab.wait_until(probe, f"packets from {source} to {address}")

    def stream(self, source, address, *members):
        self.reaches(source, address, *members)
        return Stream(self._lab, source, address, members)


class Stream:
    """Numbered packets for as long as the `with` block lasts. Each member must get each, once."""

    def __init__(self, lab, source, address, members):
        self._lab, self._address, self._members = lab, address, members
        self._handle = sender(lab[source])
        self._sent = Counter()
        self._received = {member: Counter() for member in members}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()

    def __exit__(self, error, *_):
        time.sleep(0.1)  # Only so that packets also meet whatever the block left behind.
        self._stop.set()
        self._thread.join()
        if error is None:
            with suppress(TimeoutError):
                self._lab.wait_until(self._collect, "the last packets", timeout=10)
            for received in self._received.values():
                assert (self._sent - received, received - self._sent) == ({}, {})

    def _send(self):
        while not self._stop.wait(0.004):
            payload = b"%d" % len(self._sent)
            self._handle.sendto(payload, (self._address, PORT))
            self._sent[payload] += 1
            self._collect()

    def _collect(self):
        for member, received in self._received.items():
            received.update(data for data in waiting(member) if data.isdigit())
        return all(received >= self._sent for received in self._received.values())


@pytest.fixture
def traffic():
    return Traffic
