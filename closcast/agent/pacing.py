"""Token buckets: one holds a rank to its link's rate, and one each stream to its share."""

from __future__ import annotations

import math

DEPTH = 0.03
"""Seconds that a sender may run ahead of its rate, so that the link stays busy while it sleeps.
Were it as long as a first window, a queue behind a rival would pass for the sender's own."""
QUANTUM = 0.02
"""Seconds' worth of packets that are worth waking for."""
LONGEST_NAP = 0.02
"""Seconds for which a rank that expects much more may leave packets unread."""
BURST = 7
"""Packets that a slow stream saves up and sends together, which its receivers handle as one."""
LONGEST_SAVING = 0.08
"""Seconds for which it saves. A crowd's bursts may meet at a switch, and queue there as long."""
USE_MEMORY = 0.4
"""Seconds over which the use of a link is averaged."""


def burst_at(rate: float, frame: int) -> int:
    """The packets in a burst of a stream that sends so many bytes a second."""
    return max(1, int(min(BURST, rate * LONGEST_SAVING / frame)))


class Pacer:
    """A token bucket of bytes. A rate of infinity never holds anything back."""

    def __init__(self, rate: float, burst: int) -> None:
        self.rate = rate
        self.use = 1.0
        """The share of the rate that was used of late, while there was more to send."""
        self.burst = burst
        self._debt = 0.0
        self._then = 0.0

    def allowance(self, now: float) -> float:
        """Bytes that may be sent now."""
        if self.rate == math.inf:
            self._debt = 0.0
        elif (elapsed := now - self._then) > 0:
            drained = min(self._debt, elapsed * self.rate)
            self._debt -= drained
            self.use += (drained / self.rate - self.use * elapsed) / max(elapsed, USE_MEMORY)
        self._then = now
        return self._depth() - self._debt

    def spend(self, size: int) -> None:
        self._debt += size

    @property
    def backlog(self) -> float:
        """Seconds that the bytes sent ahead of the rate need to leave."""
        return self._debt / self.rate

    def correct(self, queued: float, now: float) -> None:
        """The link is slower than its rate if more than the debt is still in the host's queue."""
        self.allowance(now)
        self._debt = max(self._debt, queued)

    def restart(self, credit: int, now: float) -> None:
        """If it has had time to fill, keep only `credit` bytes."""
        allowance = self.allowance(now)
        if not self._debt and self.rate < math.inf:
            self._debt = max(0.0, allowance - credit)

    def refilled(self, most: float = math.inf) -> float:
        """When there will be a quantum to send, or `most` bytes if that is less."""
        if self.rate == math.inf:
            return self._then
        wanted = min(max(self.burst, QUANTUM * self.rate), most)
        return self._then + max(0.0, self._debt + wanted - self._depth()) / self.rate

    def _depth(self) -> float:
        return max(2 * self.burst, DEPTH * self.rate)
