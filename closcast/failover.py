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


class Call(NamedTuple):
    method: str
    path: str
    data: bytes | None
    headers: dict[str, str]
    timeout: float


class Daemons:
    def __init__(self, addresses: str) -> None:
        self._targets = [parse_address(address.strip()) for address in addresses.split(",")]
        self._current: Target | None = None

    def ask(self, call: Call) -> tuple[int, bytes]:
        """The status and the body. A call that a takeover cuts short is made again."""
        if len(self._targets) == 1:
            return _exchange(self._targets[0], call, _CONNECT_SECONDS)
        deadline = None
        while True:
            target = self._current or self._active() or self._targets[0]
            try:
                reply = _exchange(target, call, _GLANCE_SECONDS, lambda t: self._active() or t)
                if reply[0] != HTTPStatus.SERVICE_UNAVAILABLE or _is_past(deadline):
                    self._current = target
                    return reply
            except (OSError, HTTPException):
                if _is_past(deadline):
                    raise
            self._current, deadline = None, deadline or time.monotonic() + PATIENCE
            time.sleep(0.1)

    def _active(self) -> Target | None:
        generations = {}
        for target in self._targets:
            with suppress(OSError, HTTPException, ValueError, LookupError):
                glance = Call("GET", "/v1/role", None, {}, _GLANCE_SECONDS)
                if (role := json.loads(_exchange(target, glance, _GLANCE_SECONDS)[1]))["active"]:
                    generations[target] = role["generation"]
        return max(generations, key=generations.__getitem__, default=None)


def _is_past(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() > deadline


def _exchange(
    target: Target, call: Call, dial: float, active: Callable[[Target], Target] | None = None
) -> tuple[int, bytes]:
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
            return response.status, response.read()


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
