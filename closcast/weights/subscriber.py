"""The replica's side: a thread follows the publisher, and `update` writes what it has got."""

from __future__ import annotations

import atexit
import logging
import os
import socket
import threading
import time
from contextlib import closing, suppress
from typing import Self

from closcast.api import Notice
from closcast.client import NoEntryError
from closcast.errors import ClosCastError, InputError
from closcast.weights import image
from closcast.weights.channel import (
    BROKEN,
    SILENCE,
    JsonChannel,
    Message,
    TurnedAwayError,
    keep_from_children,
)
from closcast.weights.parcel import Assembly, DamagedError, Label, Version, runs
from closcast.weights.place import MeetingPlace, seconds
from closcast.weights.transfer import ParcelReceiver, TransferTerms

PING = 1.0
RETRY, RETRY_AFTER_REFUSAL = 0.1, 2.0
SEARCH = 5.0
"""Seconds for which one call waits at the daemon for a publisher."""
MOST_RUNS = 64

log = logging.getLogger("closcast")


class Subscriber:
    """Receives the versions that are published as `name`, in the background.

    It meets their publisher at the daemon in `CLOSCAST_API`, or at `address`, as `HOST:PORT`.
    Neither has to be there yet, and it finds them again when they have been away.
    """

    def __init__(self, name: str, *, address: str | None = None) -> None:
        self.name = name
        self._place = MeetingPlace(name, address)
        self._changed = threading.Condition()
        self._version: Version | None = None
        self._number = self._written = 0
        self._problem: ClosCastError | None = None
        self._closed = threading.Event()
        self._process = os.getpid()
        self._writing = threading.Lock()
        self._channel: JsonChannel | None = None
        self._assembly: Assembly | None = None
        self._is_doubtful = False
        """A step from this version has gone wrong, so it asks for a whole."""
        self._membership: tuple[str, socket.socket] | None = None
        self._pinged_at = 0.0
        self._said: set[str] = set()
        self._thread = threading.Thread(target=self._serve, name="closcast-weights", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def update(self, tensors: image.Tensors, timeout: float | None = None) -> int | None:
        """Wait for a newer version, write it into these tensors, and return its number.

        After `timeout` seconds without one it returns None, so 0 takes only what has arrived.
        """
        if self._process != os.getpid():
            raise ClosCastError(f"the subscriber to {self.name!r} belongs to the parent process")
        with self._changed:
            self._changed.wait_for(
                lambda: self._number > self._written or self._problem, seconds(timeout)
            )
        with self._writing:
            with self._changed:
                number, version, problem = self._number, self._version, self._problem
            if version and number > self._written:
                image.write(version.image, tensors)
                self._written = number
                return number
        if problem:
            raise problem.with_traceback(None)
        return None

    def close(self) -> None:
        if self._process != os.getpid() or self._closed.is_set():
            return
        atexit.unregister(self.close)
        with self._changed:
            self._closed.set()
            self._problem = ClosCastError(f"the subscriber to {self.name!r} is closed")
            self._version = None
            self._changed.notify_all()
            if channel := self._channel:
                channel.send("bye")
                channel.hang_up()
        # Otherwise it may be waiting for a connection or the daemon, and ends when that does.
        if channel:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serve(self) -> None:
        notice, is_stale = self._place.fixed, False
        while not self._closed.is_set():
            pause = RETRY
            try:
                notice = self._find(notice, is_stale)
                is_stale = True
                if notice:
                    channel = self._place.connect(notice, SILENCE)
                    is_stale = False
                    self._follow(channel)
            except TurnedAwayError as error:
                # A dead publisher's port may have passed to another.
                if notice and (self._place.fixed or not is_stale):
                    where = f"the publisher at {notice['address']}"
                    self._note(ClosCastError(f"cannot get {self.name!r} from {where}: {error}"))
                    pause = RETRY_AFTER_REFUSAL
            except (InputError, NoEntryError) as error:
                self._note(error)
                pause = RETRY_AFTER_REFUSAL
            except ConnectionError:
                pass  # It has ended, or has yet to start.
            except BROKEN as error:
                where = notice["address"] if notice else "the daemon"
                self._warn("reach", f"waiting for the publisher at {where}: {error}")
            except Exception as error:
                self._note(ClosCastError(f"the subscriber to {self.name!r} has failed: {error!r}"))
                pause = RETRY_AFTER_REFUSAL
            self._closed.wait(pause)
        self._assembly = None

    def _find(self, last: Notice | None, is_stale: bool) -> Notice | None:
        """A publisher outlives the daemon, so the last notice serves while that is away."""
        if not (daemon := self._place.daemon):
            return last
        try:
            other_than = last["secret"] if last else None
            wait = SEARCH if is_stale else 0
            return daemon.find_publisher(self.name, other_than=other_than, timeout=wait) or last
        except (InputError, NoEntryError):
            raise
        except ClosCastError as error:
            self._warn("daemon", f"waiting for the daemon: {error}")
            return last

    def _follow(self, channel: JsonChannel) -> None:
        """Do as the publisher says, until it is gone."""
        try:
            with self._changed:
                if self._closed.is_set():
                    return
                self._channel, self._problem = channel, None
                self._report(channel)
            while True:
                message = channel.receive(PING / 2)
                self._keep_in_touch(channel, channel.heard_at)
                if message and message["kind"] == "refusal":
                    raise TurnedAwayError(message["reason"])
                if message and message["kind"] == "invitation":
                    self._receive(channel, message)
                elif message and message["kind"] == "number":
                    self._hold(channel, message["number"], self._version)
        finally:
            with self._changed:
                self._channel = None
                channel.socket.close()
            self._stay_in(None, channel)

    def _receive(self, channel: JsonChannel, invitation: Message) -> None:
        label, terms = Label(*invitation["label"]), TransferTerms(*invitation["terms"])
        if self._assembly is None or self._assembly.label != label:
            self._assembly = None  # Its memory is freed first.
            self._assembly = Assembly(label, self._version)
        (assembly := self._assembly).begin()
        if invitation["stay"]:
            self._stay_in(terms.group, channel)
        try:
            with closing(
                ParcelReceiver(terms, invitation["rank"], channel, invitation["port"])
            ) as end:
                channel.send("ready", port=end.port)
                while assembly.missing and not assembly.has_ended and not _is_stopped(channel):
                    end.run(assembly, PING / 2)
                    self._keep_in_touch(channel, max(channel.heard_at, end.heard_at))
            if not assembly.missing:
                version, self._assembly, self._is_doubtful = assembly.version(), None, False
                self._hold(channel, invitation["number"], version)
                return
        except DamagedError as error:
            self._warn("damage", f"a version of {self.name!r} is asked for again, since {error}")
            self._assembly, self._is_doubtful = None, True
        self._report(channel)

    def _hold(self, channel: JsonChannel, number: int, version: Version | None) -> None:
        """The report leaves first, since the program may end as soon as `update` returns."""
        with self._changed:
            if not self._closed.is_set():
                self._number, self._version = number, version
                self._report(channel)
                self._changed.notify_all()

    def _report(self, channel: JsonChannel) -> None:
        assembly, version = self._assembly, self._version
        missing = runs(assembly.missing) if assembly else []
        channel.send(
            "report",
            number=self._number,
            digest=version.digest if version and not self._is_doubtful else "",
            partial=assembly and assembly.label,
            missing=[(missing[0][0], missing[-1][1])] if len(missing) > MOST_RUNS else missing,
            mtu=self._place.mtu(channel),
        )

    def _keep_in_touch(self, channel: JsonChannel, heard_at: float) -> None:
        now = time.monotonic()
        # If the last ping was long ago, it is this process that has been frozen.
        if now > self._pinged_at + SILENCE:
            channel.heard_at = now
        elif now > heard_at + SILENCE:
            raise TimeoutError("it does not answer")
        if now > self._pinged_at + PING:
            self._pinged_at = now
            channel.send("ping")

    def _stay_in(self, group: str | None, channel: JsonChannel) -> None:
        """Remain a member between transfers, so that each costs the network no IGMP."""
        if self._membership and self._membership[0] != group:
            self._membership[1].close()
            self._membership = None
        if group and not self._membership:
            self._membership = group, socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            keep_from_children(self._membership[1])
            request = socket.inet_aton(group) + socket.inet_aton(channel.here)
            with suppress(OSError):
                self._membership[1].setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)

    def _note(self, problem: ClosCastError) -> None:
        with self._changed:
            if not self._closed.is_set():
                self._problem = problem
                self._changed.notify_all()

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._said and not self._closed.is_set():
            self._said.add(topic)
            log.warning("closcast: %s", message)


def _is_stopped(channel: JsonChannel) -> bool:
    while channel.messages and channel.messages[0]["kind"] == "pong":
        channel.messages.popleft()
    return bool(channel.messages)
