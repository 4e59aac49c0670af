"""What the planner knows of one address: what is wanted there, and what the switches do about it.

A record's state changes only as `TRANSITIONS` allows. The cause of a change picks the row, and a
change that would leave the row is taken back and refused.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import number
from closcast.rules.model.route import Route
from closcast.rules.model.table import Masked
from closcast.rules.route.reservations import Claim

_NO_CLAIM: Claim = {}


class State(Enum):
    ASKED = "its wish is new, and has yet to be tried"
    SERVED = "its groups reach every member that live links lead to"
    PARTIAL = "it has rules, but no room for all that is wanted"
    WAITING = "it reaches nobody"


class Cause(Enum):
    WISH = "something is asked for, or room has appeared"
    RETURN = "a link is back"
    SQUEEZE = "a budget has shrunk, a lease has ended, or a fair share is due"
    FAILURE = "a link is down"

    @property
    def is_forced(self) -> bool:
        """Whether a group may lose packets for it."""
        return State.WAITING in TRANSITIONS[self][State.SERVED]


_LIT = frozenset([State.SERVED, State.PARTIAL])
_ANY = _LIT | {State.WAITING}
_UNLIT = {State.ASKED: _ANY, State.WAITING: _ANY}
TRANSITIONS: Mapping[Cause, Mapping[State, frozenset[State]]] = {
    Cause.WISH: {**_UNLIT, State.SERVED: frozenset([State.SERVED]), State.PARTIAL: _LIT},
    Cause.RETURN: {**_UNLIT, State.SERVED: _LIT, State.PARTIAL: _LIT},
    Cause.SQUEEZE: {**_UNLIT, State.SERVED: _ANY, State.PARTIAL: _ANY},
    Cause.FAILURE: {**_UNLIT, State.SERVED: _ANY, State.PARTIAL: _ANY},
}


class Wish(NamedTuple):
    """All that is wanted at one address: a group for any source, and source-specific ones."""

    address: int | None
    """None asks the planner to choose one for the only group."""
    groups: tuple[Group, ...]
    instead: tuple[Group, ...] | None = None
    """What will do, if those of `groups` that are not among these find no room."""
    alone: bool = False
    """Its groups may have to stop at any moment, so they share no rules."""
    required: frozenset[str] = frozenset()
    """The wish is refused unless these groups come to be as it says, or go."""
    optional: frozenset[str] = frozenset()
    """The hosts that have joined by IGMP. A group can do without those that find no room."""


class Refusal(NamedTuple):
    text: str = ""
    """What follows the group's name."""
    resource: int | None = None
    """The resource in which room would help."""

    def of(self, name: str) -> str:
        return f"group {name!r} {self.text}"


class NoRoomError(RefusedError):
    def __init__(
        self,
        refusal: Refusal,
        lacks: Mapping[int, int] | None = None,
        crowded: frozenset[int] = frozenset(),
    ) -> None:
        super().__init__(f"the change {refusal.text}")
        self.refusal, self.lacks = refusal, lacks or {}
        """Resource -> the entries, or the bits a second, that it is short of."""
        self.crowded = crowded.union(self.lacks)
        """The switches on which the route would leave no entry for others."""


class Draft(NamedTuple):
    """One group, or the groups of one block in the order of their addresses, to be routed."""

    groups: tuple[Group, ...]
    block: Masked | None
    """The addresses that its rules match. None if one is to be chosen."""
    loose: bool = False
    """A block whose groups differ, so that they have strays."""
    shut: bool = False
    """A group that reaches nobody. Its gates drop what the group beneath, or the way up, would
    otherwise take."""
    avoid: frozenset[int] = frozenset()
    """Links to go on treating as down."""
    is_over: bool = False
    """A source-specific group that has another beneath it."""


@dataclass(slots=True, eq=False)
class Holding:
    """A draft with its route: what some groups hold in the switches."""

    groups: tuple[Group, ...]
    block: Masked
    route: Route
    weight: float
    loose: bool = False
    shut: bool = False
    avoid: frozenset[int] = frozenset()
    """If some member was cut off when it was routed, the links that were down."""
    is_over: bool = False
    claim: Claim = field(default_factory=lambda: _NO_CLAIM)
    """What it has reserved. The ledger fills it in."""
    serial: int = 0
    """Its number in the ledger's indexes, or 0 once it has been replaced."""

    @property
    def draft(self) -> Draft:
        return Draft(self.groups, self.block, self.loose, self.shut, self.avoid, self.is_over)

    @property
    def is_fixed(self) -> bool:
        """Whether its links are its own choice, and not that of its address or its block."""
        is_steered = self.route.climb or self.route.encoding == "prefix"
        return not is_steered and len(self.groups) == 1

    def addresses(self) -> Iterable[int]:
        if self.loose:
            return [number(str(group.address)) for group in self.groups]
        return range(self.block.value, self.block.value + len(self.groups))

    def group_at(self, address: int) -> Group:
        if self.loose:
            return next(group for group in self.groups if number(str(group.address)) == address)
        return self.groups[address - self.block.value]


def precedence(group: Group) -> float:
    """Where bandwidth is short, groups with a rate are served in the order of their weights."""
    return group.weight if group.rate else 0


class Record(NamedTuple):
    wish: Wish
    wanted: tuple[Group, ...]
    """The wish's groups, or those that it will take instead."""
    holdings: tuple[Holding, ...] = ()
    state: State = State.ASKED
    refusal: Refusal | None = None

    def holding(self, source: str | None) -> Holding | None:
        for holding in self.holdings:
            if holding.groups[0].source == source:
                return holding
        return None

    def served(self, address: int) -> dict[str, Group]:
        """Its groups as the switches carry them, by name."""
        groups = (holding.group_at(address) for holding in self.holdings if not holding.shut)
        return {group.name: group for group in groups}
