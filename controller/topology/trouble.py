"""What has gone wrong that the operator should know of, and switches that keep refusing writes."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Container

from ..events import Lack, Rejected

log = logging.getLogger("closcast")

STRIKES = 3
"""A switch that rejects this many writes, with nothing to be learned from it, is planned around."""
BAR_SECONDS = 30
"""For this long. A strike is remembered for as long."""
_STRANGERS_SHOWN = 16


class Trouble:
    def __init__(self) -> None:
        self.lacks: dict[str, Lack] = {}
        """What each switch's last error showed it to lack, until its table has been read."""
        self.rejections = 0
        self._notes: dict[str, str] = {}
        self._strangers: dict[int, None] = {}
        self._strikes: dict[str, list[float]] = {}
        self._barred_until: dict[str, float] = {}

    def note(self, topic: str, problem: str | None) -> None:
        """Each topic has one problem at most. None says that it is over."""
        if problem is None:
            self._notes.pop(topic, None)
        elif self._notes.get(topic) != problem:
            log.error("%s", problem)
            self._notes[topic] = problem

    def internal(self, error: Exception) -> None:
        """A fault of our own. Each place that raises one is logged once, and stays a problem."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if (topic := f"internal {frame.filename}:{frame.lineno}") not in self._notes:
            self._notes[topic] = f"internal error, see the log: {error!r}"
            log.error("internal error", exc_info=error)

    def problems(self, dpids: Container[int]) -> list[str]:
        strangers = (_refusal(dpid) for dpid in self._strangers if dpid not in dpids)
        return [*self._notes.values(), *strangers]

    def stranger(self, dpid: int) -> None:
        if dpid not in self._strangers:
            log.warning("%s", _refusal(dpid))
            self._strangers[dpid] = None
        if len(self._strangers) > _STRANGERS_SHOWN:
            del self._strangers[next(iter(self._strangers))]

    def rejected(self, switch: str, event: Rejected, now: float) -> bool:
        """Returns whether the switch is now barred."""
        log.warning("%s rejected a write: %s", switch, event.reason)
        self.rejections += 1
        recent = [at for at in self._strikes.get(switch, ()) if now - at < BAR_SECONDS]
        self._strikes[switch] = [*recent, now]
        if len(self._strikes[switch]) < STRIKES:
            if event.lack:
                self.lacks[switch] = event.lack
            return False
        self._barred_until[switch] = now + BAR_SECONDS
        problem = f"{switch} keeps rejecting rules ({event.reason}), and is planned around"
        self.note(f"switch {switch}", problem)
        return True

    def forgive(self, switch: str) -> None:
        self._strikes.pop(switch, None)

    def is_barred(self, switch: str, now: float) -> bool:
        if now < self._barred_until.get(switch, now):
            return True
        self.note(f"switch {switch}", None)
        return False


def _refusal(dpid: int) -> str:
    return f"a switch with dpid {dpid} ({dpid:#x}) was refused: it is not in the fabric"
