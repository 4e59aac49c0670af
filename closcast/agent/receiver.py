"""What a sender knows of one of its receivers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import chain, islice

from closcast.agent.congestion import Window
from closcast.agent.parity import Block
from closcast.agent.wire import Feedback

LEAST_PATIENCE = 0.002
STUCK_AFTER = 4


@dataclass(slots=True)
class Receiver:
    window: Window
    received: int = 0
    consumed: int = 0
    highest: int = 0
    unheard: int = 0
    """Reports in a row of new loss, with nothing heard from the group."""
    repairing: int = 0
    """Repairs that are queued or on their way. They count against the window."""
    missing: list[int] = field(default_factory=list)
    """By its last report, as far as the window goes."""
    repaired_at: dict[int, float] = field(default_factory=dict)
    failed_repairs: int = 0
    """Of its first missing packet."""

    def learn(self, ack: Feedback, heard_group: bool, sent: int, crowd: float) -> None:
        known = self.highest
        lost = [range(max(gap.start, known), gap.stop) for gap in ack.gaps if gap.stop > known]
        if ack.highest > known:
            limiting = sent - known >= 0.75 * self.window.share(crowd)
            self.window.advanced(ack.highest - known, sum(map(len, lost)), limiting=limiting)
        if lost:
            self.window.lost(lost[-1][-1], sent)
        self.unheard = 0 if heard_group else self.unheard + bool(lost)
        if ack.received > self.received:
            self.failed_repairs = 0
        self.received = ack.received
        self.consumed = max(self.consumed, ack.consumed)
        self.highest = max(known, ack.highest)

    def repairs_due(self, gaps: list[range], crowd: float, now: float) -> list[int]:
        """The first missing packets that the window allows, less those that may be on their way."""
        if not gaps and not self.repairing:
            return []
        missing, earlier = list(islice(chain(*gaps), self.window.share(crowd))), self.repaired_at
        self.missing, self.repairing = missing, len(missing)
        self.repaired_at = {packet: earlier[packet] for packet in missing if packet in earlier}
        overdue = self.overdue(now)
        due = [packet for packet in missing if earlier.get(packet, -math.inf) < overdue]
        self.failed_repairs += self.received in earlier and self.received in due
        if (again := sum(packet in earlier for packet in due)) > 1:
            self.window.repairs_lost(again, now)
            self.repairing = min(self.repairing, self.window.share(crowd))
        return due[: self.repairing]

    def overdue(self, now: float) -> float:
        """What left before this time should show in a report that comes now."""
        return now - 1.5 * self.window.path - LEAST_PATIENCE

    def parities_coming(self, block: Block, now: float) -> int:
        """Those on their way to it that its last report did not count, and no loss has claimed."""
        overdue = self.overdue(now)
        coming = sum(self.highest <= sent and overdue <= when for sent, when in block.sent)
        return max(0, coming - sum(packet in block.packets for packet in self.repaired_at))

    @property
    def stuck(self) -> bool:
        return self.failed_repairs >= STUCK_AFTER

    def hears(self, packet: int) -> bool:
        """Whether a repair by multicast is worth a try."""
        return not self.unheard and packet not in self.repaired_at
