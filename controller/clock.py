"""The core's clock, which counts only the time in which the daemon is listening.

Every timeout is a conclusion from silence: a switch has not connected, a member has not reported, a
lease was not renewed. Silence says nothing while we are frozen, planning, or behind with our
events. So a *pulse* keeps going from the core's thread to the sockets' and back, behind whatever
else is queued, and the clock runs only a little way past the last one that came back.

It never runs faster than real time, so a pause between two steps is at least as long as it says.
"""

from __future__ import annotations

import time
from collections.abc import Callable

PULSE_SECONDS = 0.1
_CREDIT = 0.3


class ListeningClock:
    def __init__(self, real: Callable[[], float] = time.monotonic) -> None:
        self._real, self._credit = real, _CREDIT
        self._now = self._read_at = real()

    def __call__(self) -> float:
        real = self._real()
        step = min(real - self._read_at, self._credit)
        self._now, self._credit, self._read_at = self._now + step, self._credit - step, real
        return self._now

    def pulse(self) -> None:
        self()
        self._credit = _CREDIT
