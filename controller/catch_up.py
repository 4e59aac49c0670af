"""The steps from whatever the switches hold to what they should, when no update leads there."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from closcast.rules.model.table import RuleTable
from closcast.rules.model.update import Step, difference

from .channel import edits, held_as

Fits = Callable[[str, int, int], bool]
"""Whether a switch can hold so many rules and so many group entries at once."""


def catch_up(
    held: Mapping[str, RuleTable],
    unfinished: Sequence[Step],
    wanted: Mapping[str, RuleTable],
    fits: Fits,
) -> list[Step]:
    """First the unfinished steps. Then make before break: add entries, change them, delete."""
    tables = {name: table.copy() for name, table in held.items()} if unfinished else held
    for change in (change for step in unfinished for change in step.changes):
        if change.switch in tables:
            edits(tables[change.switch], [change])
    add, replace, delete = Step(), Step(settle=True), Step(settle=True)
    for name, table in tables.items():
        if table == (goal := wanted[name]):
            continue
        roomy = fits(name, len(table.rules | goal.rules), len(table.groups | goal.groups))
        for change in difference(name, table, goal):
            step = delete if change.delete else replace if held_as(table, change.entry) else add
            (step if roomy else replace).changes.append(change)
    return [*unfinished, add, replace, delete]
