"""The trainer's side."""

from __future__ import annotations

import atexit
import os
import threading
import time
from types import TracebackType
from typing import Self

from closcast.errors import ClosCastError, InputError
from closcast.weights import image
from closcast.weights.channel import SILENCE
from closcast.weights.desk import Desk
from closcast.weights.parcel import succeed
from closcast.weights.place import MeetingPlace, seconds
from closcast.weights.roster import TRACKS, RosterEntry
from closcast.weights.track import Track

REUNION = 0.5
"""Seconds in which an earlier publisher's subscribers find this one, and tell it their number."""
LINGER = 1.0
"""Seconds for which closing waits for members that do not answer."""


class NotHeldError(ClosCastError, TimeoutError):
    """Too few subscribers had the version in time."""


class Publisher:
    """Publishes numbered versions of some tensors, to whoever subscribes to `name`.

    It meets them at the daemon in `CLOSCAST_API`, or listens at `address`, as `HOST:PORT`.
    """

    def __init__(self, name: str, *, address: str | None = None) -> None:
        place = MeetingPlace(name, address)
        site = place.listen()
        try:
            was_silent = bool(place.daemon) and place.claim(site.notice)
        except BaseException:
            site.listener.close()
            raise
        self.name = name
        self.address = site.notice["address"]
        """Where it listens, with the port that it took if it was given 0."""
        self._reunited_at = time.monotonic() + REUNION + SILENCE * was_silent
        self._desk = Desk(place, site)
        self._tracks: list[Track] = []
        for number in TRACKS:
            self._tracks.append(Track(number, self._desk, self._tracks.copy()))
        self._publishing = threading.Lock()
        self._process: int | None = os.getpid()
        atexit.register(self.close)

    def publish(self, tensors: image.Tensors) -> int:
        """Copy these tensors as the next version, and return its number. It travels meanwhile."""
        desk, roster = self._desk, self._desk.roster
        with self._publishing:
            self._check()
            old = roster.latest
            version, step = succeed(old, image.take(tensors, old.image if old else None))
            time.sleep(max(0.0, self._reunited_at - time.monotonic()))
            with desk.changed:
                self._check()
                roster.publish(version, step)
                desk.announce()
                return roster.number

    def wait(self, subscribers: int, timeout: float | None = None) -> None:
        """Wait until so many subscribers hold the newest version, or held it when they closed."""
        desk = self._desk
        if not isinstance(subscribers, int) or subscribers < 0:
            raise InputError(f"wait takes a number of subscribers, not {subscribers!r}")
        self._check()
        if desk.roster.latest is None:
            raise InputError(f"{self.name!r} has no version to wait for: publish one first")
        with desk.changed:
            desk.changed.wait_for(
                lambda: desk.holders() >= subscribers or not desk.is_open, seconds(timeout)
            )
            if (holders := desk.holders()) < subscribers:
                self._check()
                raise NotHeldError(
                    f"after {timeout:g} s, version {desk.roster.number} of {self.name!r} has "
                    f"reached {holders} of {subscribers} subscribers"
                )

    def close(self) -> None:
        """Deliver the newest version to the subscribers that are there and answer, and stop."""
        try:
            if self._process == os.getpid():
                self._deliver()
        finally:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._stop() if kind else self.close()

    def _deliver(self) -> None:
        desk, roster = self._desk, self._desk.roster

        def lacking() -> list[RosterEntry]:
            return [each for each in roster.members if not roster.holds_latest(each)]

        with desk.changed:
            desk.is_leaving, busy_at = True, time.monotonic()
            while desk.is_open and roster.latest and lacking():
                if roster.running:
                    busy_at = time.monotonic()
                elif time.monotonic() > busy_at + LINGER:
                    return
                desk.changed.wait(LINGER / 10)

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process == os.getpid():
            atexit.unregister(self.close)
            self._desk.close()
            for track in self._tracks:
                track.thread.join()
            self._desk.roster.clear()

    def _check(self) -> None:
        if self._process != os.getpid():
            raise ClosCastError(f"the publisher of {self.name!r} is closed")
        if self._desk.failure:
            raise self._desk.failure
