"""A publisher's connections: it greets subscribers, and keeps the roster in step with them."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from closcast.agent.launch import LARGEST_MTU
from closcast.agent.poller import Poller
from closcast.errors import ClosCastError
from closcast.weights.channel import BROKEN, SILENCE, Greeter, JsonChannel, Message
from closcast.weights.keeper import Registration
from closcast.weights.parcel import Label
from closcast.weights.place import MeetingPlace, PublisherSite
from closcast.weights.roster import FRONT, Roster, RosterEntry

ABSENCE = 30.0
"""Seconds of silence after which a member is forgotten. It connects again when it wakes."""
MOST_STRANGERS = 256


@dataclass(eq=False)
class SubscriberConnection(RosterEntry):
    channel: JsonChannel = field(kw_only=True)
    greeter: Greeter | None = field(kw_only=True)
    """None once it has been admitted."""
    came_at: float = field(default_factory=time.monotonic)
    mtu: int = LARGEST_MTU
    port: int = 0
    """Where it awaits the transfer to which it was last invited, once it has said."""
    worked_at: float = 0.0
    """When it last said that it is busy with pieces that have arrived."""


class Desk:
    def __init__(self, place: MeetingPlace, site: PublisherSite) -> None:
        self.place, self.site, self.roster = place, site, Roster()
        self.changed = threading.Condition()
        """Guards everything here, and the roster."""
        self.failure: ClosCastError | None = None
        self.is_open = True
        self.is_leaving = False
        """It admits nobody more, and waits less for those that it has."""
        self._departed = (0, 0)
        """A version's number, and the members that held it when they closed."""
        self._guests: dict[SubscriberConnection, None] = {}
        self._poller, self._bell = Poller(), os.eventfd(0, os.EFD_CLOEXEC)
        self._poller.add(self._bell, lambda: None)
        self._poller.add(site.listener, self._accept)
        self.keeper = Registration(place.daemon, place, site, self.fail) if place.daemon else None
        self._thread = self.start("closcast-desk", self._serve)

    def start(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """A thread whose failure reaches the trainer, who would otherwise wait for ever."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                self.fail(ClosCastError(f"the publisher of {self.place.name!r} failed: {error!r}"))
                raise

        (thread := threading.Thread(target=run, name=name, daemon=True)).start()
        return thread

    def holders(self) -> int:
        number, departed = self._departed
        present = sum(map(self.roster.holds_latest, self.roster.members))
        return present + departed * (number == self.roster.number)

    def announce(self) -> None:
        """After a change to the roster. Those who have the newest bytes need only their number."""
        roster = self.roster
        for guest in self._guests:
            is_due = guest in roster.members and guest.is_idle and guest.number < roster.number
            if is_due and roster.has_latest_bytes(guest):
                guest.owes_report = True
                guest.channel.send("number", number=roster.number)
        self.changed.notify_all()

    def fail(self, error: ClosCastError) -> None:
        with self.changed:
            self.failure = self.failure or error
            self._shut()

    def close(self) -> None:
        with self.changed:
            self._shut()
        self._thread.join()
        if self.keeper:
            self.keeper.close()
        os.close(self._bell)

    def _shut(self) -> None:
        if self.is_open:
            self.is_open = False
            os.eventfd_write(self._bell, 1)
            self.changed.notify_all()

    def _serve(self) -> None:
        due = 0.0
        while self.is_open:
            self._poller.poll(1.0)
            if (now := time.monotonic()) > due:
                due = now + 1
                with self.changed:
                    for guest in [each for each in self._guests if _is_overdue(each, now)]:
                        self._drop(guest)
        with self.changed:
            self.site.listener.close()
            for guest in list(self._guests):
                self._drop(guest)
        self._poller.close()

    def _accept(self) -> None:
        try:
            connection = self.site.listener.accept()[0]
        except OSError:
            time.sleep(0.01)  # With no file descriptor left, the listener stays ready.
            return
        with self.changed:
            try:
                channel = JsonChannel(connection)
            except OSError:
                connection.close()
                return
            greeter = Greeter(channel, self.place.name, self.site.notice["secret"])
            guest = SubscriberConnection(interface=channel.here, channel=channel, greeter=greeter)
            self._guests[guest] = None
            self._poller.add(connection, partial(self._read, guest))
            strangers = [each for each in self._guests if each.greeter]
            if self.is_leaving or len(strangers) > MOST_STRANGERS:
                self._drop(guest if self.is_leaving else strangers[0])

    def _read(self, guest: SubscriberConnection) -> None:
        with self.changed:
            try:
                guest.channel.read()
                while guest.channel.messages:
                    self._take(guest, guest.channel.messages.popleft())
            except (*BROKEN, OverflowError):
                self._drop(guest)

    def _take(self, guest: SubscriberConnection, message: Message) -> None:
        if guest.greeter:
            guest.greeter.admit(message)
            guest.greeter = None
        elif (kind := message["kind"]) == "ping":
            guest.channel.send("pong")
        elif kind == "working":
            guest.worked_at = time.monotonic()
        elif kind == "ready":
            guest.port = int(message["port"]) & 0xFFFF
            self.changed.notify_all()
        elif kind == "report":
            self._hear(guest, message)
        elif kind == "bye":
            roster, (number, departed) = self.roster, self._departed
            if roster.holds_latest(guest):
                self._departed = roster.number, departed * (number == roster.number) + 1
            raise ConnectionError("it has left")

    def _hear(self, guest: SubscriberConnection, report: Message) -> None:
        before = guest.digest, guest.missing
        guest.number, guest.digest = int(report["number"]), str(report["digest"])
        guest.mtu = min(guest.mtu, int(report["mtu"]))
        guest.partial, guest.missing = None, ()
        if report["partial"] and report["missing"]:
            digest, size, base = report["partial"]
            label = Label(str(digest), int(size), str(base))
            runs = [label.pieces[start:stop] for start, stop in report["missing"]]
            if all(runs):
                guest.partial, guest.missing = label, tuple(runs)
        if guest.digest not in ("", before[0]) or (guest.missing and guest.missing != before[1]):
            guest.fruitless = 0
        is_new = guest not in self.roster.members
        self.roster.hear(guest)
        if is_new:
            self._regroup()
        self.announce()

    def _drop(self, guest: SubscriberConnection) -> None:
        del self._guests[guest]
        self._poller.remove(guest.channel.socket)
        guest.channel.socket.close()
        if guest in self.roster.members:
            self.roster.drop(guest)
            self._regroup()
            self.changed.notify_all()

    def _regroup(self) -> None:
        """The front's group has every member, so that it is ready when a version comes."""
        if self.keeper and self.is_open:
            members = (each for each in self._guests if each in self.roster.members)
            self.keeper.want(FRONT, [each.channel.there for each in members])


def _is_overdue(guest: SubscriberConnection, now: float) -> bool:
    if guest.greeter:
        return now > guest.came_at + 2 * SILENCE
    return now > guest.channel.heard_at + ABSENCE
