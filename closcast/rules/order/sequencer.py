"""A sequence gathers moves into the steps of an update, without overflowing any table.

Moves share a *round* of steps for as long as the entries that they hold in passing fit together.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum

from closcast.rules.model.route import Route
from closcast.rules.model.update import Change, Step
from closcast.rules.order.moves import GROW, NO_ROUTE, SWITCH, Move
from closcast.rules.route.room import Room


class Care(Enum):
    """What a change may cost the members who stay."""

    LOSSLESS = "nothing: it is better not to make it"
    FORCED = "nothing if there is room to avoid it"
    URGENT = "whatever restores service soonest, as after a failure"


class Sequencer:
    def __init__(self) -> None:
        self.lossy = False
        self._steps: list[Step] = []
        self._waits = False
        self._phases: dict[int, Step] = {}
        self._held: Counter[int] = Counter()
        """Entries that this round needs in passing, beyond what the room counts."""

    def offer(
        self,
        ways: Iterable[Move | None],
        old: Route | None,
        new: Route | None,
        room: Room,
        names: Sequence[str],
        care: Care,
        reserved: int = 0,
    ) -> bool:
        """Add the first of these ways that fits. The room counts neither route just now.

        `reserved` entries on each switch are kept for this demand outside of the room.
        """
        was, now = (old or NO_ROUTE).rules, (new or NO_ROUTE).rules

        def fits(move: Move, held: Counter[int]) -> bool:
            return all(
                room.used[s] + held[s] + peak <= room.capacity[s] + reserved
                for s, peak in move.peak.items()
                if peak > len(was.get(s, ()))
            )

        for move in filter(None, ways):
            if not fits(move, self._held):
                if not fits(move, Counter()) or (
                    care is Care.URGENT and move.edits[0].phase < SWITCH
                ):
                    continue
                self.cut()
            for s, peak in move.peak.items():
                self._held[s] += peak - len(now.get(s, ()))
            self.lossy |= move.lossy
            self._add(move, names, urgent=care is Care.URGENT)
            return True
        return False

    def append(self, steps: Iterable[Step]) -> None:
        """Steps of their own, after all so far."""
        self.cut()
        self._extend(steps)

    def cut(self) -> int:
        """End the round, and say how many steps there are, for `rewind`."""
        self._extend(step for _, step in sorted(self._phases.items()))
        self._phases, self._held = {}, Counter()
        return len(self._steps)

    def rewind(self, length: int) -> None:
        self.cut()
        del self._steps[length:]

    def steps(self) -> list[Step]:
        self.cut()
        return self._steps

    def _extend(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._waits |= step.settle
            if step.changes:
                self._steps.append(Step(step.changes, self._waits and bool(self._steps)))
                self._waits = False

    def _add(self, move: Move, names: Sequence[str], *, urgent: bool) -> None:
        for phase in move.settle - ({GROW} if urgent else set()):
            self._phases.setdefault(phase, Step()).settle = True
        for phase, switch, rule, delete in move.edits:
            step = self._phases.get(phase) or self._phases.setdefault(phase, Step())
            step.changes.append(Change(names[switch], rule, delete))
