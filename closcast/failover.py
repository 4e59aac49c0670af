"""How a client reaches the active daemon, among those at its addresses."""

from __future__ import annotations

import json
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from closcast.api import parse_address

PATIENCE = 10
"""With several addresses, how long to wait for some daemon to take over."""
_CONNECT_SECONDS = 5
_GLANCE_SECONDS = 0.5

Target = str | tuple[str, int]


class ApiCall(NamedTuple):
    method: str
    path: str
    data: bytes | None
    headers: dict[str, str]
    timeout: float


class Reply(NamedTuple):
    status: int
    body: bytes
    may_pass: bool = False
    """The daemon says that the call is worth making again."""
    is_repeated: bool = False
    """An earlier try may have taken effect."""


class Daemons:
    def __init__(self, addresses: str) -> None:
        self._targets = [parse_address(address.strip()) for address in addresses.split(",")]
        self._current: Target | None = None
        self._generation = 0

    def ask(self, call: ApiCall) -> Reply:
        """A call that a takeover cuts short is made again. One that is under way is waited for."""
        if len(self._targets) == 1:
            return _exchange(self._targets[0], call, _CONNECT_SECONDS)
        deadline, generation, is_repeated = None, 0, False
        while True:
            target = self._current or self._active() or self._targets[0]
            # Each new daemon in charge gets the whole of our patience.
            deadline = deadline if generation == self._generation else None
            try:
                generation = self._generation
                reply = _exchange(target, call, _GLANCE_SECONDS, lambda t: self._active() or t)
                is_unavailable = reply.status == HTTPStatus.SERVICE_UNAVAILABLE
                if not (is_unavailable or reply.may_pass) or _is_past(deadline):
                    self._current = target
                    return reply._replace(is_repeated=is_repeated)
                is_repeated |= not is_unavailable
            except (OSError, HTTPException) as error:
                if _is_past(deadline):
                    raise
                is_repeated |= not isinstance(error, ConnectionRefusedError | FileNotFoundError)
            self._current, deadline = None, deadline or time.monotonic() + PATIENCE
            time.sleep(0.1)

    def _active(self) -> Target | None:
        generations = {}
        for target in self._targets:
            with suppress(OSError, HTTPException, ValueError, LookupError):
                glance = ApiCall("GET", "/v1/role", None, {}, _GLANCE_SECONDS)
                if (role := json.loads(_exchange(target, glance, _GLANCE_SECONDS).body))["active"]:
                    generations[target] = role["generation"]
        self._generation = max([self._generation, *generations.values()])
        return max(generations, key=generations.__getitem__, default=None)


def _is_past(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() > deadline


def _exchange(
    target: Target, call: ApiCall, dial: float, active: Callable[[Target], Target] | None = None
) -> Reply:
    """A frozen daemon accepts a call and never answers, so `active` is asked now and then."""
    with _connect(target, dial) as channel, selectors.DefaultSelector() as selector:
        channel.settimeout(min(call.timeout, PATIENCE) if active else call.timeout)
        connection = HTTPConnection(*(("localhost", 80) if isinstance(target, str) else target))
        connection.sock = channel
        connection.request(call.method, call.path, call.data, call.headers)
        selector.register(channel, selectors.EVENT_READ)
        deadline = time.monotonic() + call.timeout
        while active and not selector.select(_GLANCE_SECONDS):
            if _is_past(deadline) or active(target) != target:
                raise TimeoutError("timed out")
        with connection.getresponse() as response:
            return Reply(response.status, response.read(), "Retry-After" in response.headers)


def _connect(target: Target, seconds: float) -> socket.socket:
    if not isinstance(target, str):
        channel = socket.create_connection(target, seconds)
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return channel
    channel = socket.socket(socket.AF_UNIX)
    try:
        channel.connect(target)
    except OSError:
        channel.close()
        raise
    return channel
