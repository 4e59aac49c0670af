"""A token bucket for each port, so that one noisy host cannot starve the rest."""

from __future__ import annotations

from collections.abc import Hashable

BURST_SECONDS = 5
"""A port may save up this many seconds' worth: a query makes a host report all its groups."""


class Throttle:
    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._buckets: dict[Hashable, tuple[float, float]] = {}

    def allows(self, port: Hashable, now: float) -> bool:
        most = max(1, self._rate * BURST_SECONDS)
        tokens, then = self._buckets.get(port, (most, now))
        tokens = min(most, tokens + (now - then) * self._rate)
        allowed = tokens >= 1
        self._buckets[port] = tokens - allowed, now
        return allowed
