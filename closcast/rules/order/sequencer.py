"""The sequencer turns moves into the strands of an update, without overflowing any table.

Moves share a *round* for as long as the entries that they hold in passing fit together.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from closcast.rules.model.update import Change, Strand, UpdateStep, most_growth
from closcast.rules.order.moves import Move


class Booking(NamedTuple):
    moves: Sequence[Move]
    """They keep pace with each other."""
    names: Sequence[str]
    """The switches, as the moves number them."""
    subjects: Collection[int]
    after: Collection[int] = ()
    growth: Mapping[int, int] | None = None
    """The most entries that it adds to each switch. None has a round to itself."""
    passing: Mapping[int, int] = {}
    """The entries that it needs for a while, beyond those that it ends with."""
    slack: Mapping[int, int] = {}
    """On each switch where it grows, the entries that it leaves for the others of its round."""
    is_joint: bool = False
    is_addition: bool = False
    crossed: Collection[str] = ()


def strands(bookings: Iterable[Booking]) -> list[Strand]:
    made, round_, held, closed = [], 0, Counter[int](), False
    for booking in bookings:
        moves, names, subjects, after, growth, passing, slack = booking[:7]
        if not (some := steps(moves, names, pause_first=growth is None)):
            continue
        if closed or growth is None or any(held[s] > left for s, left in slack.items()):
            round_, held = round_ + 1, Counter()
        held.update(passing)
        closed = growth is None
        most = most_growth(some) if growth is None else {names[s]: n for s, n in growth.items()}
        traits = booking.is_joint, booking.is_addition, booking.crossed
        made.append(Strand(some, subjects, most, round_, after, *traits))
    return made


def steps(
    moves: Iterable[Move], names: Sequence[str], *, pause_first: bool = False
) -> list[UpdateStep]:
    """The phases that change something. An empty one passes its pause on to the next."""
    phases: dict[int, UpdateStep] = defaultdict(UpdateStep)
    for move in moves:
        for phase in move.settle:
            phases[phase].settle = True
        for phase, edits in move.edits.items():
            phases[phase].changes += [Change(names[s], entry, gone) for s, entry, gone in edits]
    made, waits = list[UpdateStep](), False
    for phase in sorted(phases):
        step = phases[phase]
        waits |= step.settle
        if step.changes:
            made.append(UpdateStep(step.changes, waits and (pause_first or bool(made))))
            waits = False
    return made
