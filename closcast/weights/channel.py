"""The TCP connection between a subscriber and its publisher: JSON objects, one on each line.

It opens with a greeting, in which each side proves that it knows the key without showing it.
Nothing here waits for the peer to read, so a frozen one holds up no thread.
"""

from __future__ import annotations

import hmac
import json
import os
import secrets
import select
import socket
import time
from collections import deque
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from closcast.agent import wire
from closcast.errors import ClosCastError

FORMAT = [1, wire.VERSION]
LONGEST_LINE = 16 << 10
SILENCE = 3.0
"""Seconds without an answer, after which a subscriber looks for its publisher anew."""

Message = dict[str, Any]
BROKEN = (OSError, ValueError, LookupError, TypeError, RecursionError)
"""What a connection that has ended, or a message that makes no sense, may raise."""

_parents_only: WeakSet[socket.socket] = WeakSet()


class TurnedAwayError(ClosCastError):
    """The publisher answers, but will not serve this subscriber."""


def keep_from_children(held: socket.socket) -> None:
    """A data loader's workers may outlive a trainer, and must not keep its sockets open."""
    _parents_only.add(held)


def _close_in_child() -> None:
    for each in list(_parents_only):
        each.close()


os.register_at_fork(after_in_child=_close_in_child)


class JsonChannel:
    def __init__(self, connection: socket.socket) -> None:
        keep_from_children(connection)
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.here: str = connection.getsockname()[0]
        self.there: str = connection.getpeername()[0]
        self.heard_at = time.monotonic()
        self.messages: deque[Message] = deque()
        self._unfinished = b""

    def send(self, kind: str, **fields: Any) -> None:
        """If that fails, the reader finds the connection ended."""
        try:
            self.socket.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")
        except OSError:
            self.hang_up()

    def hang_up(self) -> None:
        """Any thread may call this. It wakes the reader."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def read(self) -> None:
        """Add what has arrived to `messages`."""
        with suppress(BlockingIOError):
            if not (data := self.socket.recv(LONGEST_LINE)):
                raise ConnectionError("the connection has ended")
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            if len(self._unfinished) > LONGEST_LINE:
                raise ValueError("a message is too long")
            self.messages += map(json.loads, lines)
            self.heard_at = time.monotonic()

    def receive(self, seconds: float) -> Message | None:
        """The next message, if one comes in time."""
        deadline, waiter = time.monotonic() + seconds, select.poll()
        waiter.register(self.socket, select.POLLIN)
        while not self.messages:
            if not waiter.poll(max(0.0, deadline - time.monotonic()) * 1000):
                return None
            self.read()
        return self.messages.popleft()


class Greeter:
    """The publisher's side of a greeting."""

    def __init__(self, channel: JsonChannel, name: str, key: str) -> None:
        self._channel, self._name, self._key = channel, name, key
        self._challenge = secrets.token_hex(16)
        channel.send("challenge", format=FORMAT, challenge=self._challenge)

    def admit(self, answer: Message) -> None:
        challenges = self._challenge, answer["challenge"]
        if not hmac.compare_digest(answer["proof"], _proof(self._key, "subscriber", *challenges)):
            reason = "CLOSCAST_TOKEN must be the same there and here"
        elif answer["name"] != self._name:
            reason = f"it publishes {self._name!r}"
        else:
            self._channel.send("welcome", proof=_proof(self._key, "publisher", *challenges))
            return
        self._channel.send("refusal", reason=reason)
        raise ConnectionError(reason)


def greet(channel: JsonChannel, name: str, key: str, seconds: float) -> None:
    """The subscriber's side."""

    def expect() -> Message:
        if (message := channel.receive(seconds)) is None:
            raise TimeoutError("it does not answer")
        if message["kind"] == "refusal":
            raise TurnedAwayError(str(message["reason"]))
        return message

    opening = expect()
    if opening["format"] != FORMAT:
        raise TurnedAwayError("it runs a closcast with another wire format")
    challenges = opening["challenge"], secrets.token_hex(16)
    proof = _proof(key, "subscriber", *challenges)
    channel.send("answer", name=name, challenge=challenges[1], proof=proof)
    if not hmac.compare_digest(expect()["proof"], _proof(key, "publisher", *challenges)):
        raise TurnedAwayError("it does not know CLOSCAST_TOKEN")


def _proof(key: str, *words: str) -> str:
    return hmac.digest(os.fsencode(key), json.dumps(words).encode(), "sha256").hex()
