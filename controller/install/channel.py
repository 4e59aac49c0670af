"""What one switch has been told to hold, and what it has yet to answer."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from closcast.rules.model.table import GroupEntry, Rule, RuleTable
from closcast.rules.model.update import Change, difference

from ..events import Edit
from .replication import Replicator

Survey = dict[str, RuleTable]
"""Gathers the tables that switches are found to hold."""


class Reading(NamedTuple):
    """A `Read` on its way, with what the switch should hold at that point, if that is known."""

    expected: RuleTable | None
    survey: Survey | None = None


@dataclass(slots=True)
class Channel:
    name: str
    dpid: int
    intended: RuleTable = field(default_factory=RuleTable)
    """Every change released so far. It trails the planner's table by the steps still queued."""
    connected: bool = False
    known: bool = False
    """The switch holds `intended`, but for writes on their way. Only then is it written to."""
    writes: set[int] = field(default_factory=set)
    """The unanswered batches."""
    reads: deque[Reading] = field(default_factory=deque)
    silent_since: float | None = None
    """Since when it has owed an answer and given none."""
    sync: int | None = None
    """The batch that brings a switch up to date after it connects."""
    misreads: int = 0
    """How many times in a row it has refused to be read."""
    beat: tuple[int, float] | None = None
    """The batch of an unanswered beat, and when it was sent."""
    heard: float = -math.inf
    """When the latest beat that it has answered was sent."""
    replicator: Replicator | None = None

    @property
    def in_service(self) -> bool:
        return self.known and self.sync is None

    def mend(self, found: RuleTable, expected: RuleTable) -> list[Edit]:
        """Undo what someone else did, given a table that was read while writes went on.

        An entry that we have written since then is already right, and is left alone.
        """
        damage = difference(self.name, found, expected)
        intended = self.intended
        lasting = [c for c in damage if held_as(intended, c.entry) == held_as(expected, c.entry)]
        return edits(found.copy(), lasting)

    def close(self) -> None:
        self.connected = self.known = False
        self.sync = self.silent_since = self.beat = None
        self.writes.clear()
        self.reads.clear()


def edits(table: RuleTable, changes: Iterable[Change]) -> list[Edit]:
    """Apply the changes to the table, and return those that made a difference."""
    made = []
    for _, entry, delete in changes:
        old, new = held_as(table, entry), None if delete else entry
        if old != new:
            (table.delete if delete else table.put)(entry)
            made.append(Edit(old, new))
    return made


def held_as(table: RuleTable, entry: Rule | GroupEntry) -> Rule | GroupEntry | None:
    """What the table has in the place of this entry."""
    return table.rules.get(entry.key) if isinstance(entry, Rule) else table.groups.get(entry.id)
