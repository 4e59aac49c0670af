"""What a publisher keeps at the daemon: its notice, and a closed group for each track.

One thread makes all the calls, so a daemon that is slow or away delays no version. The switches
go on serving the groups meanwhile, and a daemon that has lost them is asked again.
"""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from closcast.client import Client
from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.weights.place import MeetingPlace, PublisherSite

LEASE, PERIOD = 30.0, 2.0
PATIENCE, HASTE = 2.0, 0.3
"""Seconds for which a transfer waits for its group, and for a change to one that is of use."""

log = logging.getLogger("closcast")


class _Group(NamedTuple):
    address: str
    ips: frozenset[str]


class Registration:
    def __init__(
        self,
        daemon: Client,
        place: MeetingPlace,
        site: PublisherSite,
        fail: Callable[[ClosCastError], None],
    ) -> None:
        self._daemon, self._place, self._site, self._fail = daemon, place, site, fail
        self._prefix = f"weights-{place.name}-{secrets.token_hex(4)}"
        self._wanted: dict[int, frozenset[str]] = {}
        self._tried: dict[int, frozenset[str]] = {}
        self._groups: dict[int, _Group] = {}
        self._renewed_at = time.monotonic()
        self._is_open, self._has_warned = True, False
        self._refusal = self._trouble = ""
        """Why a group was last refused, and why the last calls to the daemon failed."""
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._serve, name="closcast-keeper", daemon=True)
        self._thread.start()

    def want(self, track: int, ips: Iterable[str]) -> None:
        """A group that nobody wants is kept until the next renewal, since somebody soon may."""
        with self._changed:
            self._wanted[track] = frozenset(ips)
            self._changed.notify_all()

    def address(self, track: int, ips: Iterable[str], *, exactly: bool) -> str | None:
        """The track's group, once it has these hosts or has been refused them."""
        needed = frozenset(ips)

        def usable() -> str | None:
            # The transport sends copies of their own to the few that the group does not reach.
            group = self._groups.get(track)
            return group.address if group and len(needed & group.ips) > len(needed) / 2 else None

        def is_settled() -> bool:
            tried, wanted = self._tried.get(track, frozenset()), self._wanted.get(track)
            # This process may have been frozen, and the address may be another's by now.
            is_leased = time.monotonic() < self._renewed_at + LEASE / 2
            return is_leased and (
                not wanted or tried == wanted or (needed <= tried and not exactly)
            )

        with self._changed:
            patience = HASTE if usable() and not exactly else PATIENCE
            is_late = not self._changed.wait_for(lambda: is_settled() or self._trouble, patience)
            if is_late and patience == PATIENCE:
                self._trouble = "the daemon is slow"
            address, cause = usable(), self._trouble or self._refusal
            if not address and cause and not self._has_warned:
                self._has_warned = True
                log.warning("closcast: using unicast, since multicast is not to be had: %s", cause)
        return address

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        self._thread.join(PATIENCE)

    def _serve(self) -> None:
        due = time.monotonic() + PERIOD
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: not self._is_open or (not self._trouble and self._outdated()),
                    due - time.monotonic(),
                )
            if not self._is_open:
                break
            try:
                if time.monotonic() >= due:
                    due = time.monotonic() + PERIOD
                    self._renew()
                for track, ips in self._outdated():
                    self._lease(track, ips)
                trouble = ""
            except RefusedError as error:
                self._fail(error)
                break
            except ClosCastError as error:
                trouble = str(error)
            with self._changed:
                self._trouble = trouble
                self._changed.notify_all()
        with suppress(ClosCastError):
            self._daemon.withdraw_notice(self._site.notice)
            self._daemon.remove_groups(map(self._name, list(self._wanted)))

    def _outdated(self) -> list[tuple[int, frozenset[str]]]:
        with self._changed:
            wanted = sorted(self._wanted.items())
        return [(track, ips) for track, ips in wanted if ips and ips != self._tried.get(track)]

    def _renew(self) -> None:
        self._place.claim(self._site.notice)
        with self._changed:
            unwanted = [track for track in self._groups if not self._wanted[track]]
            self._forget(unwanted)
        if unwanted:
            self._daemon.remove_groups(map(self._name, unwanted))
        gone = self._daemon.renew(map(self._name, self._groups)) if self._groups else []
        with self._changed:
            self._forget([track for track in self._groups if self._name(track) in gone])
            self._renewed_at = time.monotonic()

    def _forget(self, tracks: list[int]) -> None:
        """What was refused is then asked for again too."""
        for track in tracks:
            del self._groups[track]
        self._tried = {track: group.ips for track, group in self._groups.items()}

    def _lease(self, track: int, ips: frozenset[str]) -> None:
        sender = self._site.host
        hosts = sorted(set(filter(None, self._daemon.locate(ips)["hosts"])) - {sender})
        try:
            # Members on the publisher's own host hear any group, but a group needs a receiver.
            address = self._daemon.add_group(
                self._name(track),
                hosts or [sender],
                senders=[sender],
                private=True,
                exact=True,
                lease=LEASE,
            )["address"]
            self._groups[track] = _Group(address, ips)
        except (InputError, RefusedError) as error:
            self._refusal = str(error)
        self._tried[track] = ips

    def _name(self, track: int) -> str:
        return f"{self._prefix}-{track}"
