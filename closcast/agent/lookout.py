"""Whether a job's reducers still answer. No I/O.

A rank that fails ends the job, so the watch is slow to blame one. To lose the reducers only costs
time, so they get a few seconds. Those are counted in unanswered probes, and a rank that was itself
frozen has therefore learned nothing from the wait.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

TICK, TICKS = 0.25, 20


class Lookout:
    def __init__(self, heard: Mapping[int, float]) -> None:
        self.dismissed: str | None = None
        """Why this rank no longer uses the reducers."""
        self._heard = heard
        self._ticked_at = -math.inf
        self._missed: dict[int, int] = {}

    @property
    def deadline(self) -> float:
        return self._ticked_at + TICK

    def tick(self, awaited: Iterable[int], now: float) -> tuple[list[int], list[int]]:
        """The reducers to probe, and those that have been silent for too long."""
        since = self._ticked_at if self._missed else now - TICK
        quiet = (each for each in awaited if self._heard.get(each, -math.inf) < since)
        self._missed = {each: self._missed.get(each, 0) + 1 for each in quiet}
        self._ticked_at = now
        return list(self._missed), [each for each, ticks in self._missed.items() if ticks > TICKS]
