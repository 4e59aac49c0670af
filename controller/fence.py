"""Lets the core's messages out only while the lease is ours.

A daemon that wakes from a stall still has work in hand, and does not know yet that another has
taken over. Switches refuse its writes if it held the master role, but under `--multicast-only` it
holds none. So once the last renewal is too old to vouch for the lease, messages wait for a new one.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable

from .events import Message
from .state.records import LeaseStatus
from .state.store import Store

_BENEFIT_OF_DOUBT = 1
"""If the database does not answer, repairs go on for this many seconds before it is asked again."""


class Fence:
    """For the asyncio loop."""

    def __init__(self, store: Store | None, send: Callable[[Message], None]) -> None:
        self._store, self._send = store, send
        self._held: deque[Message] = deque()
        self._asking: asyncio.Task[None] | None = None
        self._answered = 0.0
        self.is_shut = False
        """The term is over, and nothing more goes out."""

    def pass_on(self, messages: Iterable[Message]) -> None:
        self._held.extend(messages)
        while self._held and not (self._asking or self.is_shut):
            # Unlike the monotonic clock, the calendar goes on while a machine is suspended.
            has_asked = 0 <= time.time() - self._answered < _BENEFIT_OF_DOUBT
            if self._store is None or self._store.is_fresh or has_asked:
                self._send(self._held.popleft())
            else:
                self._asking = asyncio.create_task(self._confirm(self._store))

    async def _confirm(self, store: Store) -> None:
        def ask() -> tuple[LeaseStatus, float]:
            return store.confirm(), time.time()

        lease, at = await asyncio.to_thread(ask)
        self._answered = at if lease is LeaseStatus.UNKNOWN else 0
        self._asking, self.is_shut = None, self.is_shut or lease is LeaseStatus.LOST
        self.pass_on(())
