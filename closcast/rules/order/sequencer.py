"""The sequencer gathers moves into the steps of an update, without overflowing any table.

Moves share a *round* of steps, and its pauses, for as long as they concern different addresses and
the entries that they hold in passing fit together. Each move is also a strand of its own.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from typing import NamedTuple

from closcast.rules.model.route import Route
from closcast.rules.model.update import STATIC, Change, Step, Strand, most_growth
from closcast.rules.order.moves import Move
from closcast.rules.route.room import Room


class _Booking(NamedTuple):
    move: Move
    names: Sequence[str]
    """The switches, as the move numbers them."""
    opens_round: bool
    extra: dict[int, int]
    """The entries that it needs in passing, beyond what the room counts."""
    addresses: Collection[int]
    growth: dict[int, int] | None
    """The most entries that it adds. None for static rules."""
    is_joint: bool


class Sequencer:
    def __init__(self) -> None:
        self._bookings: list[_Booking] = []
        self._held: Counter[int] = Counter()
        self._addresses: set[int] = set()
        self._closed = self._joint = False

    def __len__(self) -> int:
        return len(self._bookings)

    @property
    def lossy(self) -> bool:
        return any(booking.move.lossy for booking in self._bookings)

    def offer(
        self,
        move: Move,
        routes: tuple[Route, Route],
        addresses: Collection[int],
        room: Room,
        names: Sequence[str],
        *,
        may_wait: bool,
    ) -> bool:
        """Book a move between two routes if it fits: in this round, or if it `may_wait` the next.

        The room counts the new route already, and the old one no longer.
        """
        old, new = routes
        extra = {s: peak - len(new.rules.get(s, ())) for s, peak in move.peak.items()}
        free = {
            s: room.capacity[s] - room.used[s] - extra[s]
            for s, peak in move.peak.items()
            if peak > len(old.rules.get(s, ()))
        }
        if min(free.values(), default=0) < 0:
            return False
        clashes = not self._addresses.isdisjoint(addresses)
        if clashes or any(self._held[s] > left for s, left in free.items()):
            if not may_wait:
                return False
            self.cut()
        growth = {s: move.peak[s] - len(old.rules.get(s, ())) for s in free}
        self._book(_Booking(move, names, self._closed, extra, addresses, growth, self._joint))
        return True

    def add(self, move: Move, names: Sequence[str]) -> None:
        """Put a move whose room is provided for into this round."""
        self._book(_Booking(move, names, self._closed, {}, (STATIC,), None, self._joint))

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """The moves that are booked meanwhile must keep pace with each other."""
        self._joint = True
        try:
            yield
        finally:
            self._joint = False

    def cut(self) -> None:
        """What is booked from now on starts when all that came before has ended."""
        self._closed, self._held, self._addresses = True, Counter(), set()

    def rewind(self, length: int) -> None:
        """Take back all but the first bookings."""
        if length == len(self._bookings):
            return
        closed = self._bookings[length].opens_round
        del self._bookings[length:]
        start = next((n for n in range(length - 1, 0, -1) if self._bookings[n].opens_round), 0)
        current = self._bookings[start:]
        del self._bookings[start:]
        self._held, self._addresses = Counter(), set()
        for booking in current:
            self._book(booking)
        if closed:
            self.cut()

    def steps(self) -> list[Step]:
        return _steps(self._bookings)

    def strands(self) -> list[Strand]:
        rounds = accumulate(booking.opens_round for booking in self._bookings)
        numbered = zip(rounds, self._bookings, strict=True)
        strands = []
        for is_joint, run in groupby(numbered, key=lambda pair: pair[1].is_joint):
            if is_joint:
                numbers, bookings = zip(*run, strict=True)
                strands.append(_joint_strand(numbers[0], bookings))
            else:
                strands += [_strand(number, booking) for number, booking in run]
        return strands

    def _book(self, booking: _Booking) -> None:
        self._bookings.append(booking)
        self._held.update(booking.extra)
        self._addresses.update(booking.addresses)
        self._closed = False


def _strand(round_: int, booking: _Booking) -> Strand:
    move, steps = booking.move, _steps([booking], pause_first=booking.growth is None)
    growth: dict[str, int] = (
        most_growth(steps)
        if booking.growth is None
        else {booking.names[switch]: n for switch, n in booking.growth.items()}
    )
    is_move = bool(move.settle) and not (move.lossy or move.urgent)
    return Strand(steps, booking.addresses, growth, round_, is_move)


def _joint_strand(round_: int, bookings: Sequence[_Booking]) -> Strand:
    steps = _steps(bookings)
    lanes = {address for booking in bookings for address in booking.addresses}
    is_move = not any(booking.move.lossy for booking in bookings)
    return Strand(steps, lanes, most_growth(steps), round_, is_move, is_joint=True)


def _steps(bookings: Iterable[_Booking], *, pause_first: bool = False) -> list[Step]:
    rounds: list[dict[int, Step]] = []
    for move, names, opens_round, *_ in bookings:
        if opens_round or not rounds:
            rounds.append(defaultdict(Step))
        for phase in move.settle:
            rounds[-1][phase].settle = True
        for phase, edits in move.edits.items():
            rounds[-1][phase].changes += [Change(names[edit[0]], *edit[1:]) for edit in edits]
    ordered = (step for phases in rounds for _, step in sorted(phases.items()))
    return list(_joined(ordered, pause_first))


def _joined(steps: Iterable[Step], pause_first: bool) -> Iterable[Step]:
    """The steps that change something. An empty one passes its pause on to the next."""
    waits, first = False, not pause_first
    for step in steps:
        waits |= step.settle
        if step.changes:
            yield Step(step.changes, waits and not first)
            waits = first = False
