"""Keeps the unconfirmed steps of moves in the state file, so that a restart can finish them.

The planner's tables say where a move ends, but only its steps say how to get there without loss.
Doing a step twice is harmless, so each is kept until the switches have confirmed it. A repair is
no move: it has lost packets already, and writing its steps down would only delay it.
"""

from __future__ import annotations

from collections.abc import Iterable

from closcast.rules.model.document import entry_document, entry_from_document
from closcast.rules.model.update import Change, Step

from ..state.records import Records


class Journal:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._kept: dict[int, tuple[Step, int]] = {}
        """By the identity of each step: the step, and the number of its record."""
        self._last = 0
        for key, saved in sorted(records.saved("steps").items(), key=lambda item: int(item[0])):
            step, self._last = Step(settle=saved["settle"]), int(key)
            for switch, entry, delete in saved["changes"]:
                step.changes.append(Change(switch, entry_from_document(entry), delete))
            self._kept[id(step)] = step, self._last

    def steps(self) -> list[Step]:
        return [step for step, _ in self._kept.values()]

    def keep(self, steps: Iterable[Step]) -> None:
        """Keep these, in this order, and no others."""
        earlier, self._kept = self._kept, {}
        for step in steps:
            known = earlier.pop(id(step), None)
            self._kept[id(step)] = known or (step, self._record(step))
        for _, number in earlier.values():
            self._records.put("steps", str(number), None)

    def _record(self, step: Step) -> int:
        self._last += 1
        changes = [[s, entry_document(entry), delete] for s, entry, delete in step.changes]
        self._records.put("steps", str(self._last), {"settle": step.settle, "changes": changes})
        return self._last
