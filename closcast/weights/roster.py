"""Who is sent what next. It does no I/O, and keeps no time.

There are three tracks, each with one transfer at a time, and an earlier one has the link first.
`FRONT` serves the members that hold the newest version that any does. The others catch up: by
`STEPS` while those are kept, and otherwise by a `WHOLE`. So no member waits behind one that is
further back, and a transfer takes along all who want its parcel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from closcast.weights.parcel import Label, Parcel, Version

TRACKS = FRONT, STEPS, WHOLE = range(3)
MOST_STEPS = 1024
OLD_WHOLES = 2
SUSPECT = 2
"""Transfers in a row that brought a member nothing, after which it is served alone."""


@dataclass(eq=False)
class RosterEntry:
    """A subscriber, as it last reported."""

    number: int = 0
    digest: str = ""
    partial: Label | None = None
    missing: tuple[range, ...] = ()
    """The pieces of `partial` that it lacks."""
    interface: str = ""
    """The publisher's address, as it knows it. One transfer uses one."""
    owes_report: bool = False
    """It is sent nothing more until that comes. So a frozen member is waited for only once."""
    track: int | None = None
    fruitless: int = 0

    @property
    def is_idle(self) -> bool:
        return not self.owes_report and self.track is None

    def lacks(self, parcel: Parcel) -> tuple[range, ...]:
        return self.missing if self.partial == parcel.label else (parcel.label.pieces,)


@dataclass(frozen=True, eq=False)
class Shipment:
    parcel: Parcel
    pieces: tuple[range, ...]
    members: list[RosterEntry] = field(repr=False)

    def indices(self) -> Iterator[int]:
        return chain(*self.pieces)


class Roster:
    def __init__(self) -> None:
        self.number = 0
        self.latest: Version | None = None
        self.members: dict[RosterEntry, None] = {}
        """The one that has waited longest is first."""
        self.running: dict[int, Shipment] = {}
        self._whole: Parcel | None = None
        self._steps: dict[str, Parcel] = {}
        """By the digest that each starts from, oldest first."""
        self._begun: list[Parcel] = []
        """Wholes that some member has part of."""

    def publish(self, version: Version, step: list[bytes | memoryview] | None) -> None:
        old, self.latest, self.number = self.latest, version, self.number + 1
        self._whole = whole = Parcel.whole(self.number, version)
        if old is None or step is None:
            self._steps.clear()
        elif old.digest != version.digest:
            self._steps.pop(old.digest, None)
            self._steps[old.digest] = Parcel(
                self.number, whole.label._replace(base=old.digest), step
            )
        cost = sum(each.cost for each in self._steps.values())
        while cost > whole.cost or len(self._steps) > MOST_STEPS:
            cost -= self._steps.pop(next(iter(self._steps))).cost

    def hear(self, member: RosterEntry) -> None:
        """A member has reported. Numbers go on from the highest that an earlier publisher gave."""
        self.members.pop(member, None)
        self.members[member], member.owes_report = None, False
        if member.number >= self.number:
            is_other = self.latest is not None and self.latest.digest != member.digest
            self.number = member.number + is_other

    def drop(self, member: RosterEntry) -> None:
        self.members.pop(member, None)
        self._tidy()

    def clear(self) -> None:
        self.latest, self._whole, self._steps, self._begun = None, None, {}, []

    def holds_latest(self, member: RosterEntry) -> bool:
        return member.number == self.number and self.has_latest_bytes(member)

    def has_latest_bytes(self, member: RosterEntry) -> bool:
        return self.latest is not None and member.digest == self.latest.digest

    def number_of(self, parcel: Parcel) -> int:
        is_latest = self.latest is not None and parcel.label.digest == self.latest.digest
        return self.number if is_latest else parcel.number

    def next_order(self, track: int) -> Shipment | None:
        """What this track would send, were it free."""
        wishes = list(self._wishes())
        front = self.running.get(FRONT) or self._order(FRONT, wishes)
        order = self._order(track, wishes)
        if order and track != FRONT and front:
            # The front's parcel takes them along, and any whole of the front's will do for all.
            both_whole = not front.parcel.label.base and not order.parcel.label.base
            if both_whole or front.parcel is order.parcel:
                return None
        if order and not order.parcel.label.base:
            others = (each for other, each in self.running.items() if other != track)
            if any(each.parcel.label == order.parcel.label for each in others):
                return None  # They cut in there.
        return order

    def has_newcomers(self, track: int) -> bool:
        """Whether members wait who could share this track's whole, were it begun anew."""
        order = self.running[track]
        return not order.parcel.label.base and any(
            parcel.label == order.parcel.label
            and _may_share(member, order.members[0])
            and _overlap(member.lacks(parcel), order.pieces)
            for member, _, parcel in self._wishes()
        )

    def holds_others_up(self, track: int) -> bool:
        """Whether anybody else waits for this track, or gives way to it."""
        tracks = [*self.running.keys() - {track}, *(its for _, its, _ in self._wishes())]
        return max(tracks, default=-1) >= track

    def start(self, track: int, order: Shipment) -> None:
        self.running[track] = order
        for member in order.members:
            member.track, member.owes_report = track, True
            member.missing, member.partial = member.lacks(order.parcel), order.parcel.label
        if not order.parcel.label.base and order.parcel not in self._begun:
            self._begun.append(order.parcel)
        self._tidy()

    def finish(self, track: int) -> None:
        """Its members go on together, so that they share the next transfer too."""
        for member in self.running.pop(track).members:
            if member.track == track:
                member.track = None
        self._tidy()

    def _tidy(self) -> None:
        in_hand = {member.partial for member in self.members}
        self._begun = [each for each in self._begun if each.label in in_hand][-OLD_WHOLES:]

    def _wishes(self) -> Iterator[tuple[RosterEntry, int, Parcel]]:
        """Each idle member that lacks something, with its own track and the parcel it needs."""
        awake = (each for each in self.members if each.is_idle or each.track == FRONT)
        front = max((each.number for each in awake if each.fruitless < SUSPECT), default=0)
        for member in self.members:
            if member.is_idle and self._whole and not self.has_latest_bytes(member):
                parcel = self._parcel_for(member) or self._whole
                if member.fruitless >= SUSPECT:
                    yield member, WHOLE, parcel
                elif member.number == front:
                    yield member, FRONT, parcel
                else:
                    yield member, STEPS if parcel.label.base else WHOLE, parcel

    def _parcel_for(self, member: RosterEntry) -> Parcel | None:
        """One that is better than the newest whole."""
        choices = [self._steps[member.digest]] if member.digest in self._steps else []
        choices += [each for each in self._begun if each.label == member.partial]
        choices += [each for each in self._begun if each.label.digest in self._steps]
        return next((each for each in choices if self.number_of(each) > member.number), None)

    def _order(self, track: int, wishes: list[tuple[RosterEntry, int, Parcel]]) -> Shipment | None:
        own = [(member, parcel) for member, its_track, parcel in wishes if its_track == track]
        if not own:
            return None
        first, parcel = own[0]
        peers = [m for m, its in own if its.label == parcel.label and _may_share(m, first)]
        # It ends when the first is done, who may then have something more urgent to receive.
        leader = min(peers or [first], key=lambda each: sum(map(len, each.lacks(parcel))))
        pieces, is_newest = leader.lacks(parcel), parcel is self._whole and track == FRONT
        riders = [
            member
            for member, _, its in wishes
            if member is not leader
            and (its.label == parcel.label or (is_newest and not its.label.base))
            and _may_share(member, leader)
            and _overlap(member.lacks(parcel), pieces)
        ]
        return Shipment(parcel, pieces, [leader, *riders])


def _may_share(one: RosterEntry, other: RosterEntry) -> bool:
    return one.interface == other.interface and max(one.fruitless, other.fruitless) < SUSPECT


def _overlap(some: tuple[range, ...], others: tuple[range, ...]) -> bool:
    return any(a.start < b.stop and b.start < a.stop for a in some for b in others)
