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
        self._peers: dict[SubscriberConnection, None] = {}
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
        for peer in self._peers:
            is_due = peer in roster.members and peer.is_idle and peer.number < roster.number
            if is_due and roster.has_latest_bytes(peer):
                peer.owes_report = True
                peer.channel.send("number", number=roster.number)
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
                    for peer in [each for each in self._peers if _is_overdue(each, now)]:
                        self._drop(peer)
        with self.changed:
            self.site.listener.close()
            for peer in list(self._peers):
                self._drop(peer)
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
            peer = SubscriberConnection(interface=channel.here, channel=channel, greeter=greeter)
            self._peers[peer] = None
            self._poller.add(connection, partial(self._read, peer))
            strangers = [each for each in self._peers if each.greeter]
            if self.is_leaving or len(strangers) > MOST_STRANGERS:
                self._drop(peer if self.is_leaving else strangers[0])

    def _read(self, peer: SubscriberConnection) -> None:
        with self.changed:
            try:
                peer.channel.read()
                while peer.channel.messages:
                    self._take(peer, peer.channel.messages.popleft())
            except (*BROKEN, OverflowError):
                self._drop(peer)

    def _take(self, peer: SubscriberConnection, message: Message) -> None:
        if peer.greeter:
            peer.greeter.admit(message)
            peer.greeter = None
        elif (kind := message["kind"]) == "ping":
            peer.channel.send("pong")
        elif kind == "working":
            peer.worked_at = time.monotonic()
        elif kind == "ready":
            peer.port = int(message["port"]) & 0xFFFF
            self.changed.notify_all()
        elif kind == "report":
            self._hear(peer, message)
        elif kind == "bye":
            roster, (number, departed) = self.roster, self._departed
            if roster.holds_latest(peer):
                self._departed = roster.number, departed * (number == roster.number) + 1
            raise ConnectionError("it has left")

    def _hear(self, peer: SubscriberConnection, report: Message) -> None:
        before = peer.digest, peer.missing
        peer.number, peer.digest = int(report["number"]), str(report["digest"])
        peer.mtu = min(peer.mtu, int(report["mtu"]))
        peer.partial, peer.missing = None, ()
        if report["partial"] and report["missing"]:
            digest, size, base = report["partial"]
            label = Label(str(digest), int(size), str(base))
            runs = [label.pieces[start:stop] for start, stop in report["missing"]]
            if all(runs):
                peer.partial, peer.missing = label, tuple(runs)
        if peer.digest not in ("", before[0]) or (peer.missing and peer.missing != before[1]):
            peer.fruitless = 0
        is_new = peer not in self.roster.members
        self.roster.hear(peer)
        if is_new:
            self._regroup()
        self.announce()

    def _drop(self, peer: SubscriberConnection) -> None:
        del self._peers[peer]
        self._poller.remove(peer.channel.socket)
        peer.channel.socket.close()
        if peer in self.roster.members:
            self.roster.drop(peer)
            self._regroup()
            self.changed.notify_all()

    def _regroup(self) -> None:
        """The front's group has every member, so that it is ready when a version comes."""
        if self.keeper and self.is_open:
            members = (each for each in self._peers if each in self.roster.members)
            self.keeper.want(FRONT, [each.channel.there for each in members])


def _is_overdue(peer: SubscriberConnection, now: float) -> bool:
    if peer.greeter:
        return now > peer.came_at + 2 * SILENCE
    return now > peer.channel.heard_at + ABSENCE
