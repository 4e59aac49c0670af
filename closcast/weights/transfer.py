"""The two ends of a transfer: one stream of the agents' transport, from the publisher, as rank 0.

Each transfer is a job of its own, with its own sockets. So members come and go between transfers,
and the transport never has to know.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from closcast.agent import wire
from closcast.agent.endpoint import Endpoint
from closcast.agent.engine import NAP_PACKETS, SHORTEST_NAP
from closcast.agent.job import FIRST_GROUP_PORT, GROUP_PORTS
from closcast.agent.pacing import LONGEST_NAP
from closcast.agent.poller import Poller
from closcast.agent.settings import Settings
from closcast.agent.streams import Turn
from closcast.agent.udp import Address, Udp
from closcast.errors import ClosCastError
from closcast.weights.channel import JsonChannel
from closcast.weights.parcel import END, Assembly
from closcast.weights.place import interface_at

_STREAM = 1
AHEAD, AHEAD_SECONDS = 1 << 20, 0.05
"""How much is handed to the transport before it is due. Only the rest can be left out."""
SLICE = 0.005
"""Seconds of work on pieces, after which a receiver attends to its sockets."""
WORD = 0.1
"""Seconds of such work, after which it tells the publisher."""


class TransferTerms(NamedTuple):
    """What both ends agree on."""

    job: int
    members: int
    mtu: int
    rate: float | None
    group: str | None

    def settings(self, rank: int) -> Settings:
        return Settings(self.job, rank, self.members + 1, wire.segment_size(self.mtu), self.rate)

    @property
    def group_port(self) -> int:
        return FIRST_GROUP_PORT + self.job % GROUP_PORTS


class _TransferEnd:
    def __init__(self, terms: TransferTerms, rank: int, address: str) -> None:
        self._terms = terms
        self._endpoint = Endpoint(terms.settings(rank))
        self._udp = Udp(interface_at(address))
        self._poller = Poller()
        self.port = self._udp.port

    def close(self) -> None:
        self._udp.close()
        self._poller.close()
        # These refer to each other, and hold on to an image. In a program with as many objects as
        # a trainer has, the garbage collector would come too late.
        endpoint = self._endpoint
        boxes = [*endpoint.inboxes.values(), *endpoint.outboxes.values()]
        for part in (*boxes, endpoint, self._poller):
            vars(part).clear()

    def _start(self, peers: list[Address], *, loop: bool) -> None:
        # The channel tells of a peer that has gone, so a closed port is no news.
        self._udp.start(self._endpoint, peers, self._poller, lambda rank: None, loop)

    def _transmit(self) -> None:
        self._udp.send(self._endpoint.transmit(time.monotonic()))


class ParcelSender(_TransferEnd):
    def __init__(self, terms: TransferTerms, address: str) -> None:
        super().__init__(terms, 0, address)
        self._ahead = min(AHEAD, max(AHEAD / 8, (terms.rate or 1e12) / 8 * AHEAD_SECONDS))
        self._has_ended = False

    def start(self, ready: dict[int, Address], frames: Iterator[bytes | memoryview]) -> None:
        terms, here = self._terms, self._udp.interface.address
        peers = [ready.get(rank, (here, 0)) for rank in range(terms.members + 1)]
        self._start(
            peers, loop=any(ip == here or ip.startswith("127.") for ip, _ in ready.values())
        )
        self._frames = frames
        self._outbox = self._endpoint.open_group(_STREAM, list(ready))
        if terms.group:
            self._udp.routes[_STREAM] = [(terms.group, terms.group_port)]
            self._outbox.copies = 1

    @property
    def sent(self) -> int:
        return self._outbox.sent

    @property
    def has_more(self) -> bool:
        return not self._has_ended or bool(self._outbox.unsent.size)

    @property
    def deaf(self) -> set[int]:
        return self._outbox.deaf

    def narrow_paths(self) -> list[tuple[int, int]]:
        return [(path.rank, mtu) for path, mtu in self._endpoint.mtu.narrow.items()]

    def laggards(self) -> list[int]:
        return self._outbox.laggards()

    def heard_at(self, rank: int) -> float:
        return self._endpoint.heard.get(rank, 0.0)

    def forget(self, rank: int) -> None:
        self._outbox.forget(rank)

    def run(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (now := time.monotonic()) < until:
            self._poller.poll(min(until, self._feed()) - now)
            self._transmit()

    def _feed(self) -> float:
        """Says when the transport next has work."""
        outbox = self._outbox
        while outbox.unsent.size < self._ahead and not self._has_ended:
            part = next(self._frames, None)
            outbox.write(memoryview(END if part is None else part), Turn(), lent=True)
            if part is None:
                self._has_ended = True
                outbox.confirm()
        return min(self._endpoint.deadline, outbox.deadline)


class ParcelReceiver(_TransferEnd):
    def __init__(self, terms: TransferTerms, rank: int, channel: JsonChannel, port: int) -> None:
        super().__init__(terms, rank, channel.here)
        self._start([(channel.there, port)], loop=False)
        self._inbox = self._endpoint.inbox(_STREAM, 0, terms.members)
        self._channel, self._told_at = channel, time.monotonic()
        self._poller.add(channel.socket, channel.read)
        if terms.group:
            with suppress(ClosCastError):  # It then gets copies of its own.
                self._udp.join((terms.group, terms.group_port))
        packet_time = self._endpoint.settings.frame * 8 / terms.rate if terms.rate else 0
        self._nap = min(LONGEST_NAP, NAP_PACKETS * packet_time)

    @property
    def heard_at(self) -> float:
        return self._endpoint.heard.get(0, 0.0)

    def run(self, assembly: Assembly, seconds: float) -> None:
        """Wait for packets or a message, for at most so long, and take what comes."""
        inbox, now = self._inbox, time.monotonic()
        wait = 0 if inbox.available else min(seconds, self._endpoint.deadline - now)
        was_busy = self._poller.poll(wait)
        until = time.monotonic() + SLICE
        while inbox.available and not assembly.has_ended and time.monotonic() < until:
            assembly.read(inbox)
        self._transmit()
        # A short difference for a large model takes long to apply, and no packet shows that.
        if inbox.available and until > self._told_at + WORD:
            self._told_at = until
            self._channel.send("working")
        nap = min(self._nap, self._endpoint.deadline - time.monotonic())
        is_waiting = assembly.missing and not assembly.has_ended and not inbox.available
        if was_busy and is_waiting and nap >= SHORTEST_NAP:
            time.sleep(nap)  # On a slow link, waking costs more than a packet does.
