"""An update: the ordered steps that take switches from one set of rule tables to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from closcast.rules.model.table import GroupEntry, Rule, RuleTable


class Change(NamedTuple):
    """Put an entry in a switch (in place of the one with its key, if any), or delete it."""

    switch: str
    entry: Rule | GroupEntry
    delete: bool = False


@dataclass(slots=True)
class UpdateStep:
    """Changes that switches may apply in any order among themselves, each keeping its own order.

    Every switch must have confirmed a step before the next one starts.
    """

    changes: list[Change] = field(default_factory=list)
    settle: bool = False
    """First let packets in flight, and the switches' caches, catch up with the earlier steps."""

    def apply(self, tables: Mapping[str, RuleTable]) -> None:
        for switch, entry, delete in self.changes:
            (tables[switch].delete if delete else tables[switch].put)(entry)


UNICAST, WAY_UP = -1, -2
"""The subjects of the rules that belong to no group."""


class Strand(NamedTuple):
    """The steps for one piece of traffic, which need not keep pace with those of another."""

    steps: list[UpdateStep]
    subjects: Collection[int] | None
    """The addresses whose rules it changes, or UNICAST or WAY_UP. None is everything."""
    growth: Mapping[str, int]
    """The most entries that it adds to each switch at any moment."""
    round: int
    """The strands of one round fit the tables together, once the earlier rounds have ended."""
    after: Collection[int] = ()
    """Further subjects, whose earlier changes it counts on."""
    is_joint: bool = False
    """It changes static rules under flowing traffic, so all earlier strands must have ended."""
    is_addition: bool = False
    """It only adds rules that no traffic had, so a cut can finish it just as well."""
    crossed: Collection[str] = ()
    """The switches that its packets pass beforehand. A pause waits for those too."""

    @classmethod
    def alone(cls, steps: list[UpdateStep]) -> Strand:
        """A cut, which nothing may run beside."""
        return cls(steps, None, {}, -1, is_joint=True, is_addition=True)


def most_growth(steps: Iterable[UpdateStep]) -> Counter[str]:
    """A bound on the entries that some steps add to each switch."""
    return Counter(c.switch for step in steps for c in step.changes if not c.delete)


@dataclass(slots=True)
class Update:
    """No step loops, duplicates or overflows."""

    strands: list[Strand] = field(default_factory=list)
    groups: set[str] = field(default_factory=set)
    """The groups that were added, removed, changed or placed anew."""
    refused: dict[str, str] = field(default_factory=dict)
    """The requests that were turned down, each with its reason."""
    lossy: bool = False
    """Some members who stay may miss packets, for want of room for two routes."""
    is_optional: bool = False
    """It only improves routes, so nobody needs to wait for it."""
    repairs_follow: bool = False
    """More groups are dark, and their repairs come next."""

    @property
    def steps(self) -> list[UpdateStep]:
        """One strand after another."""
        return [step for strand in self.strands for step in strand.steps]

    @property
    def changes(self) -> list[Change]:
        return [change for step in self.steps for change in step.changes]


def difference(switch: str, installed: RuleTable, desired: RuleTable) -> list[Change]:
    """The fewest changes that make one switch's table equal the desired one.

    Rules are deleted before any is added, so the table never overflows, and a group entry exists
    for as long as a rule points to it.
    """
    rules, groups = installed.rules, installed.groups
    return [
        *(Change(switch, r, delete=True) for key, r in rules.items() if key not in desired.rules),
        *(Change(switch, g) for key, g in desired.groups.items() if groups.get(key) != g),
        *(Change(switch, r) for key, r in desired.rules.items() if rules.get(key) != r),
        *(Change(switch, g, delete=True) for key, g in groups.items() if key not in desired.groups),
    ]
