"""Keeps the unconfirmed steps of moves in the state, so that a restart can finish them.

The planner's tables say where a move ends, but only its steps say how to get there without loss.
Doing a step twice is harmless, so each is kept until the switches have confirmed it.
"""

from __future__ import annotations

from collections.abc import Iterable

from closcast.rules.model.document import entry_document, entry_from_document
from closcast.rules.model.table import Rule
from closcast.rules.model.update import Change, Strand, UpdateStep, most_growth

from ..state.records import Records


class Journal:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._kept: dict[int, tuple[UpdateStep, int]] = {}
        """By the identity of each step: the step, and the number of its record."""
        self._last = 0
        strands: dict[int, Strand] = {}
        for key, saved in sorted(records.saved("steps").items(), key=lambda item: int(item[0])):
            step, self._last = UpdateStep(settle=saved["settle"]), int(key)
            for switch, entry, delete in saved["changes"]:
                step.changes.append(Change(switch, entry_from_document(entry), delete))
            self._kept[id(step)] = step, self._last
            strand = Strand(
                [], saved["subjects"], {}, saved["round"], saved["after"], saved["joint"]
            )
            strands.setdefault(saved["strand"], strand).steps.append(step)
        self.unfinished = [s._replace(growth=most_growth(s.steps)) for s in strands.values()]
        """What the last run left."""

    def keep(self, strands: Iterable[Strand]) -> None:
        """Keep these, in this order, and no others."""
        strands = list(strands)
        wanted = {id(step) for strand in strands for step in strand.steps}
        self.follow(strands, [step for step, _ in self._kept.values() if id(step) not in wanted])

    def follow(self, begun: Iterable[Strand], confirmed: Iterable[UpdateStep]) -> None:
        """Keep these strands too, and forget these steps."""
        rounds: dict[int, int] = {}
        for strand in begun:
            first = self._last + 1
            for step in strand.steps:
                if id(step) not in self._kept:
                    self._kept[id(step)] = step, self._record(step, strand, first, rounds)
        for step in confirmed:
            if known := self._kept.pop(id(step), None):
                self._records.put("steps", str(known[1]), None)

    def _record(self, step: UpdateStep, strand: Strand, first: int, rounds: dict[int, int]) -> int:
        """A strand and a round are each known by the number of their first step."""
        self._last += 1
        record = {
            "strand": first,
            "round": rounds.setdefault(strand.round, first),
            "subjects": None if strand.subjects is None else list(strand.subjects),
            "after": list(strand.after),
            "joint": strand.is_joint,
            "settle": step.settle,
            "changes": list(map(_change_document, step.changes)),
        }
        self._records.put("steps", str(self._last), record)
        return self._last


def _change_document(change: Change) -> list[object]:
    """A rule is deleted by its key alone."""
    switch, entry, delete = change
    bare = Rule(*entry.key) if delete and isinstance(entry, Rule) else entry
    return [switch, entry_document(bare), delete]
