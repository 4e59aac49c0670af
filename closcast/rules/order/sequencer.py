"""The sequencer gathers moves into the steps of an update, without overflowing any table.

Moves share a *round* of steps, and its pauses, for as long as they concern different addresses and
the entries that they hold in passing fit together.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from closcast.rules.model.route import Route
from closcast.rules.model.update import Change, Step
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


class Sequencer:
    def __init__(self) -> None:
        self._bookings: list[_Booking] = []
        self._held: Counter[int] = Counter()
        self._addresses: set[int] = set()
        self._closed = False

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
        self._book(_Booking(move, names, self._closed, extra, addresses))
        return True

    def add(self, move: Move, names: Sequence[str]) -> None:
        """Put a move whose room is provided for into this round."""
        self._book(_Booking(move, names, self._closed, {}, ()))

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
        rounds: list[dict[int, Step]] = []
        for move, names, opens_round, _, _ in self._bookings:
            if opens_round or not rounds:
                rounds.append(defaultdict(Step))
            for phase in move.settle:
                rounds[-1][phase].settle = True
            for phase, edits in move.edits.items():
                rounds[-1][phase].changes += [Change(names[edit[0]], *edit[1:]) for edit in edits]
        return list(_joined(step for phases in rounds for _, step in sorted(phases.items())))

    def _book(self, booking: _Booking) -> None:
        self._bookings.append(booking)
        self._held.update(booking.extra)
        self._addresses.update(booking.addresses)
        self._closed = False


def _joined(steps: Iterable[Step]) -> Iterable[Step]:
    """The steps that change something. An empty one passes its pause on to the next."""
    waits, first = False, True
    for step in steps:
        waits |= step.settle
        if step.changes:
            yield Step(step.changes, waits and not first)
            waits = first = False
