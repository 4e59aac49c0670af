"""Gives the pure core a thread, a clock and a disk.

Planning can take seconds, and a switch drops a controller that misses its echoes. So the core has
a thread to itself, and the asyncio loop, which serves the switches and the API, never waits for
it. Only that thread touches the core: others hand it functions to call.
"""

from __future__ import annotations

import asyncio
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from closcast.errors import ClosCastError
from closcast.fabric import Fabric, Guest

from .core import Core, Effects
from .events import Demoted, Event, Message, PacketIn, Rival, Shell
from .hosts.throttle import Throttle
from .state.records import Unsaved
from .state.store import Store

log = logging.getLogger("closcast")
T = TypeVar("T")

_BURST_SECONDS = 0.01
"""How long to go on taking events before planning for them."""
_MOST_QUEUED = 100_000
_OUT_OF_CHARGE = "this daemon is no longer in charge"


class UnavailableError(ClosCastError):
    """This daemon cannot do that now, though another may."""


class _Call(NamedTuple):
    function: Callable[[Core, float], Any]
    future: Future[Any]
    changes: bool = False


class Runtime:
    def __init__(self, core: Core, shell: Shell, store: Store | None) -> None:
        self._core, self.shell, self._store = core, shell, store
        self._loop = asyncio.get_running_loop()
        self._inbox: queue.SimpleQueue[Event | _Call | None] = queue.SimpleQueue()
        self._waiting: list[_Call] = []
        self._new_waits: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._unsaved: Unsaved = {}
        self._throttle = Throttle(core.settings)
        self._thread = threading.Thread(target=self._run, name="core", daemon=True)
        self._stopping = False
        self._open: set[Future[Any]] = set()
        self._rival: str | None = None
        """The problem, if we have left the switches to another daemon."""
        self._next_warning = 0.0
        self.is_demoted = False
        self.fabric: Fabric = core.network.fabric
        """The wiring, which any thread may read: a fabric never changes."""
        self._guests: Sequence[Guest] = ()
        self._failed: frozenset[int] | None = None
        self.packets: Counter[str] = Counter()

    def start(self) -> None:
        self._thread.start()

    async def stop(self, timeout: float) -> None:
        """Whatever was acknowledged is saved already, so a long plan need not be waited for."""
        self._stopping = True
        self._inbox.put(None)
        for future in list(self._open):
            _resolve(future, None, UnavailableError(_OUT_OF_CHARGE))
        await asyncio.to_thread(self._thread.join, timeout)

    def post(self, event: Event) -> None:
        if isinstance(event, Demoted):
            log.warning("the switch with dpid %d has a master of a later generation", event.dpid)
            self.is_demoted = True
        elif isinstance(event, Rival) and event.prevails:
            self._rival = event.problem
        elif isinstance(event, PacketIn):
            allowed = self._throttle.allows(event, time.monotonic())
            if not (allowed and self._has_room()):
                self.packets["dropped"] += 1
                return
            self.packets["read"] += 1
        self._inbox.put(event)

    def note(self, topic: str, problem: str | None) -> None:
        self._inbox.put(_Call(lambda core, now: core.trouble.note(topic, problem), Future()))

    async def read(self, function: Callable[[Core], T]) -> T:
        return await self._ask(lambda core, now: function(core), self._inbox)

    async def change(self, function: Callable[[Core, float], T]) -> T:
        """Returns once what the function did is on the disk."""
        if obstacle := self._rival or (self._store and self._store.problem):
            raise UnavailableError(f"changes are refused: {obstacle}")
        return await self._ask(function, self._inbox, changes=True)

    async def until(self, condition: Callable[[Core, float], T | None]) -> T:
        """Wait until the condition gives something other than None, or raises an error."""
        return cast(T, await self._ask(condition, self._new_waits))

    async def _ask(
        self,
        function: Callable[[Core, float], T],
        line: queue.SimpleQueue[Any],
        changes: bool = False,
    ) -> T:
        if self._stopping:
            raise UnavailableError(_OUT_OF_CHARGE)
        self._open.add(future := Future[T]())
        line.put(_Call(function, future, changes))
        self._inbox.put(None)
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._open.discard(future)

    def _has_room(self) -> bool:
        if self._inbox.qsize() < _MOST_QUEUED:
            return True
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + 10
            log.warning("dropping the frames that switches trap: the daemon is too far behind")
        return False

    def _run(self) -> None:
        while not self._stopping:
            changes = self._take_inbox()
            failure = None
            try:
                self._carry_out(self._core.advance(time.monotonic()), durable=bool(changes))
            except Exception as error:
                failure = self._explain(error)
            for future, result in changes:
                _resolve(future, result, failure)
            self._check_waiting()

    def _take_inbox(self) -> list[tuple[Future[Any], Any]]:
        changes = []
        with suppress(queue.Empty):
            item = self._inbox.get(timeout=max(0.001, self._core.deadline - time.monotonic()))
            end = time.monotonic() + _BURST_SECONDS
            while True:
                if change := self._take(item):
                    changes.append(change)
                if time.monotonic() > end:
                    break
                item = self._inbox.get_nowait()
        return changes

    def _take(self, item: Event | _Call | None) -> tuple[Future[Any], Any] | None:
        try:
            if isinstance(item, _Call):
                result = item.function(self._core, time.monotonic())
                if item.changes:
                    return item.future, result
                _resolve(item.future, result)
            elif item is not None:
                self._core.handle(item, time.monotonic())
        except Exception as error:
            failure = self._explain(error)
            if isinstance(item, _Call):
                _resolve(item.future, None, failure)
        return None

    def _carry_out(self, effects: Effects, durable: bool) -> None:
        if self._stopping:
            raise UnavailableError(_OUT_OF_CHARGE)
        fabric, guests = self._core.network.fabric, self._core.edge.guests.admitted()
        rewired = fabric is not self.fabric or (
            guests is not self._guests and guests != self._guests
        )
        self.fabric, self._guests = fabric, guests
        try:
            self._save(effects.records, durable)
        finally:
            # A full disk must not stop repairs.
            if rewired:
                self._loop.call_soon_threadsafe(self.shell.rewire, fabric.with_guests(guests))
            if not self._core.gathering and self._failed is not self._core.steering.failed:
                self._failed = self._core.steering.failed
                self._loop.call_soon_threadsafe(self.shell.follow_links, self._failed)
            if effects.messages:
                self._loop.call_soon_threadsafe(self._send, effects.messages)

    def _save(self, records: Unsaved, durable: bool) -> None:
        if (store := self._store) is None:
            return
        self._unsaved |= records
        try:
            # Even a request that changed nothing is acknowledged only while the state is ours.
            if self._unsaved or durable or store.problem:
                store.write(self._unsaved, durable=durable)
                self._unsaved = {}
        except ClosCastError as error:
            raise UnavailableError(f"the change is made, but not saved: {error}") from None
        finally:
            problem = store.problem and f"{store.problem}; changes are refused meanwhile"
            self._core.trouble.note("store", problem)

    def _send(self, messages: list[Message]) -> None:
        for message in messages if not self._stopping else ():
            self.shell.send(message)

    def _check_waiting(self) -> None:
        while not self._new_waits.empty():
            self._waiting.append(self._new_waits.get())
        now = time.monotonic()
        for condition, future, _ in self._waiting:
            try:
                if not future.done() and (result := condition(self._core, now)) is not None:
                    _resolve(future, result)
            except Exception as error:
                _resolve(future, None, self._explain(error))
        self._waiting = [call for call in self._waiting if not call.future.done()]

    def _explain(self, error: Exception) -> ClosCastError:
        if isinstance(error, ClosCastError):
            return error
        # The switches keep their rules, so carrying on does less harm than stopping.
        log.error("internal error", exc_info=error)
        self._core.trouble.note("internal", f"internal error, see the log: {error!r}")
        return ClosCastError(f"internal error in the daemon, see its log: {error!r}")


def _resolve(future: Future[Any], result: Any, error: Exception | None = None) -> None:
    # The caller may have given up meanwhile.
    with suppress(InvalidStateError):
        future.set_exception(error) if error else future.set_result(result)
