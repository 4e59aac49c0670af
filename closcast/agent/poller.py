"""Waits for sockets and calls their handlers: epoll without the cost of an event loop."""

from __future__ import annotations

import math
import select
from collections.abc import Callable
from socket import socket


class Poller:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}

    def add(self, source: socket | int, handler: Callable[[], None]) -> None:
        self._epoll.register(source, select.EPOLLIN)
        self._handlers[source if isinstance(source, int) else source.fileno()] = handler

    def remove(self, source: socket) -> None:
        self._epoll.unregister(source)
        del self._handlers[source.fileno()]

    def poll(self, timeout: float) -> bool:
        """True if anything was ready."""
        events = self._epoll.poll(None if timeout == math.inf else max(0.0, timeout), 64)
        for descriptor, _ in events:
            if handler := self._handlers.get(descriptor):
                handler()
        return bool(events)

    def close(self) -> None:
        self._epoll.close()
