"""How fast to send: a congestion window for each receiver.

A multicast obeys the smallest of its receivers' windows, and each window sees only its own path's
losses. Were they added up, 1% at each of 15 receivers would look like 14%.

Windows grow and shrink as TCP's do, with one exception. Light loss on a path whose queue is short
is taken for noise, and does not shrink a window below the size that keeps feedback sparse.

BBR keeps so little in a queue that any window of that size would crowd it out. So a sender that
knows its link's rate also *yields*: while a queue that it did not make stands on the path, it
paces at a little over half of that rate. A rank that is also receiving cannot tell, since its own
naps and its peers' backlogs look like a queue, and does not yield.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from closcast.agent.pacing import DEPTH, LONGEST_NAP, Pacer
from closcast.agent.settings import Settings

INITIAL_WINDOWS = 16, 64
"""The least and the most. Between them, a first window is what the link sends in `INITIAL_TIME`."""
INITIAL_TIME = 0.05
SMALLEST_WINDOW = 4
BACK_OFF = 0.7
HEAVY_LOSS = 0.05
LONG_QUEUE = 0.04
"""Seconds of queue that end a slow start, and make any loss congestion."""
LOSS_MEMORY = 256
"""Packets over which the loss rate is averaged."""

STANDING_QUEUE = 0.008
STANDING_SCORE = 4
"""Each round trip that shows a queue adds 1 to a score, and each that does not takes off 1/4."""
YIELD = 0.55
ALONE, OWN_QUEUE = 0.88, 0.06
"""A sender that uses this much of its link may have made this many seconds of queue itself."""


class OwnTraffic(NamedTuple):
    """What a rank's own traffic does to the round trips that it measures."""

    delay: float
    """Seconds that an answer may have waited, in the peer's host or in this one."""
    tolerated: float
    """Seconds of queue beyond which there is taken to be a rival."""

    @classmethod
    def of(cls, link: Pacer, *, receiving: bool) -> OwnTraffic:
        if receiving and link.rate < math.inf:
            return cls(DEPTH + LONGEST_NAP, math.inf)
        return cls(0.0, OWN_QUEUE if link.use > ALONE else STANDING_QUEUE)


class Window:
    """The packets that may be on their way to one receiver."""

    def __init__(self, receivers: int, settings: Settings) -> None:
        self.limit = settings.capacity
        least, most = INITIAL_WINDOWS
        first = int(min(most, (settings.rate or math.inf) / 8 * INITIAL_TIME / settings.frame))
        # With two packets for each receiver, acknowledgements need never outnumber data.
        self.base = min(self.limit, max(least, first, 2 * receivers))
        self.size = float(self.base)
        # A paced sender also has its host's queue, and its receivers' naps, to cover.
        self._ample = min(self.limit, self.base * (2 if settings.rate else 1))
        self.threshold = math.inf
        self.rtt = self.path = 0.01
        """`path` leaves out the wait in the sender's own queue, which it knows."""
        self.least_rtt = math.inf
        self.queue = self.loss = 0.0
        self._recovery = 0
        self._standing = 0.0
        self._repairs_lost_at = -math.inf

    def share(self, crowd: float) -> int:
        """Senders that take turns by chance need only the root of their number in queue space."""
        return max(2, int(self.size * crowd**-0.5))

    @property
    def contested(self) -> bool:
        return self._standing >= STANDING_SCORE

    def measured(self, rtt: float, backlog: float, load: OwnTraffic) -> None:
        weight = 1 if self.least_rtt == math.inf else 0.25
        self.rtt += (rtt - self.rtt) * weight
        self.path += (max(0.0, rtt - backlog) - self.path) * weight
        self.least_rtt = min(self.least_rtt, rtt)
        queue = rtt - backlog - load.delay - self.least_rtt
        self.queue += (queue - self.queue) * 0.25
        score = 1 if queue > load.tolerated else -0.25
        self._standing = min(max(0, self._standing + score), 2 * STANDING_SCORE)

    def advanced(self, packets: int, lost: int, *, limiting: bool) -> None:
        """The receiver has news of more packets. Only a window that was the limit grows."""
        weight = min(1.0, packets / LOSS_MEMORY)
        self.loss += (lost / packets - self.loss) * weight
        if self.queue > LONG_QUEUE:
            self.threshold = min(self.threshold, self.size)
        if limiting and not lost:
            growth = packets if self.size < self.threshold else packets / self.size
            self.size = min(self.limit, self.size + growth)

    def lost(self, sequence: int, sent: int) -> None:
        """Back off, once for all the packets sent before this news came."""
        if sequence >= self._recovery:
            self._recovery = sent
            self._back_off()

    def repairs_lost(self, packets: int, now: float) -> None:
        """Back off again, once in a round trip."""
        if now > self._repairs_lost_at + self.rtt:
            self._repairs_lost_at = now
            self.loss += (1 - self.loss) * min(1.0, packets / LOSS_MEMORY)
            self._back_off()

    def _back_off(self) -> None:
        congested = self.loss > HEAVY_LOSS or self.queue > LONG_QUEUE
        floor = SMALLEST_WINDOW if congested else self._ample
        smaller = max(floor, self.size * min(BACK_OFF, 1 - self.loss))
        self.size, self.threshold = min(self.size, smaller), smaller
