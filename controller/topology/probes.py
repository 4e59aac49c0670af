"""Finds links that carry nothing though their ports are up.

Each round, an LLDP *probe* crosses every link between two switches, in one direction and then the
other. A probe that is late proves nothing: the switch or its control channel may be slow. It only
opens an *inquiry*, which goes at the switches' own pace. The sender gets a burst of probes, and
confirms that it has dealt with them. Then the receiver is asked what its port has counted. After
three such rounds with no probe heard and no frame counted, the link is *silent*.

Probes wait in the same queues as data, so they also tell how long a move must wait for packets.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

from .network import LiveLinks, Port

PERIOD = 0.5
MOST_A_SECOND = 2000
"""A fabric with more links gets a longer round."""
_QUEUED, _QUEUES_ON_A_PATH, _LONGEST_QUEUEING = 0.025, 4, 3.0
_LATE = 0.15
_STRIKES, _BURST = 3, 4
_CROSSING = 0.1
"""The time that a frame is given to cross a link, once its switch has sent it."""


class _Counts(NamedTuple):
    asked: float
    received: Mapping[int, int]


@dataclass(slots=True)
class _Inquiry:
    far: Port
    not_before: float
    """Only counts that were asked for from then on say anything."""
    strikes: int = -1
    sending: bool = False
    received: int | None = None


class Probes:
    """`send` emits a probe from a port, and `ask` has a switch's ports read."""

    def __init__(
        self, network: LiveLinks, send: Callable[[Port, float], None], ask: Callable[[int], None]
    ) -> None:
        self._network, self._send, self._ask = network, send, ask
        self._round: list[tuple[Port, Port]] = []
        self._began, self._size, self._reverse = 0.0, 0, False
        self._sent: deque[tuple[float, Port, Port]] = deque()
        self._unheard: dict[Port, float] = {}
        """When each port's last probe was sent, while it is on its way."""
        self._delays: dict[Port, tuple[float, float]] = {}
        """For a port whose last probe was slow: its seconds, and those of the one before."""
        self._inquiries: dict[Port, _Inquiry] = {}
        self._asked: dict[int, float] = {}
        self._counts: dict[int, _Counts] = {}
        self._hearing: set[int] = set()
        """The switches that are known to pass probes on to us."""
        self.on_numbered: Callable[[Port, Port, int, float], None] = lambda *heard: None
        self.queueing = 0.0
        """Seconds that a packet may spend in queues, with room for them to double."""

    def heard(self, origin: Port, here: Port, now: float, serial: int = 0) -> None:
        """A probe with a `serial` is not of the rounds, and is not timed."""
        if not serial and (sent := self._unheard.pop(origin, None)) is not None:
            before, _ = self._delays.pop(origin, (0, 0))
            if now - sent > _QUEUED:
                self._delays[origin] = now - sent, before
        self._inquiries.pop(origin, None)
        self._hearing.add(here[0])
        self._network.set_silent(origin, False, now)
        if serial:
            self.on_numbered(origin, here, serial, now)

    def counted(self, dpid: int, received: Mapping[int, int]) -> None:
        if dpid in self._asked:
            self._counts[dpid] = _Counts(self._asked.pop(dpid), received)

    def read_ports(self, dpid: int, now: float) -> bool:
        """Ask, unless an answer is still to come. Returns whether it asked."""
        if dpid in self._asked:
            return False
        self._asked[dpid] = now
        self._ask(dpid)
        return True

    def forget(self, dpid: int) -> None:
        """The switch has disconnected, and will not answer."""
        self._asked.pop(dpid, None)

    def tick(self, now: float, serving: Container[int]) -> None:
        def is_up(*ends: Port) -> bool:
            return all(end[0] in serving and self._network.is_up(end) for end in ends)

        period = max(PERIOD, self._size / MOST_A_SECOND)
        while len(self._round) > max(0, self._size * (1 - (now - self._began) / period)):
            origin, far = self._round.pop()
            if is_up(origin, far):
                self._send(origin, now)
                self._unheard[origin] = now
                self._sent.append((now, origin, far))
        if not self._round:
            self._begin_round(now)
        while self._sent and self._sent[0][0] + _LATE <= now:
            _, origin, far = self._sent.popleft()
            if origin in self._unheard and origin not in self._network.silent:
                self._inquiries.setdefault(origin, _Inquiry(far, now))
        for origin, inquiry in list(self._inquiries.items()):
            if not (is_up(origin, inquiry.far) and self._goes_on(origin, inquiry, now)):
                del self._inquiries[origin]
        # One slow probe may only have met a busy daemon, so a queue counts once two in a row have.
        standing = (min(pair) for port, pair in self._delays.items() if self._network.is_up(port))
        self.queueing = min(_LONGEST_QUEUEING, 2 * sum(nlargest(_QUEUES_ON_A_PATH, standing)))

    def _begin_round(self, now: float) -> None:
        self._reverse = not self._reverse
        self._round = [(b, a) if self._reverse else (a, b) for a, b in self._network.trunks]
        self._began, self._size = now, len(self._round)

    def _goes_on(self, origin: Port, inquiry: _Inquiry, now: float) -> bool:
        dpid = origin[0] if inquiry.sending else inquiry.far[0]
        counts = self._counts.get(dpid)
        if counts is None or counts.asked < inquiry.not_before:
            if now >= inquiry.not_before:
                self.read_ports(dpid, now)
            return True
        if inquiry.sending:
            inquiry.sending, inquiry.not_before = False, now + _CROSSING
            return True
        received = counts.received.get(inquiry.far[1])
        inquiry.strikes += 1
        if inquiry.strikes and received != inquiry.received:
            return False
        if inquiry.strikes == _STRIKES:
            if received is not None or dpid in self._hearing:
                self._network.set_silent(origin, True, now)
            return False
        for _ in range(_BURST):
            self._send(origin, now)
        # A request that went out earlier in this same tick is ahead of the burst.
        inquiry.sending, inquiry.received = True, received
        inquiry.not_before = now + 1e-6 * (origin[0] in self._asked)
        return self._goes_on(origin, inquiry, now)
