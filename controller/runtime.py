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
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from closcast.errors import ClosCastError
from closcast.fabric import Fabric, LearnedAddress

from .clock import PULSE_SECONDS, ListeningClock
from .core import TICK, Core, Effects
from .events import Demoted, Event, PacketIn, Rival, Shell
from .fence import Fence
from .hosts.throttle import Throttle
from .state.records import StoreError, Unsaved
from .state.store import Store

log = logging.getLogger("closcast")
T = TypeVar("T")

_BURST_SECONDS = 0.01
"""How long to go on taking events before planning for them."""
_MOST_QUEUED = 100_000
_OUT_OF_CHARGE = "this daemon is no longer in charge"


_has_changed = ContextVar("has_changed", default=False)
"""Whether the request that this task serves has made a change."""


class UnavailableError(ClosCastError):
    """This daemon cannot do that now, though another may. Nothing of it has taken effect."""


class UnknownOutcomeError(ClosCastError):
    """A change may or may not last."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"the change may or may not last, and is safe to repeat: {cause}")


@dataclass(slots=True, eq=False)
class _Call:
    function: Callable[[Core, float], Any]
    changes: bool = False
    has_begun: bool = False
    future: Future[Any] = field(default_factory=Future)


class Runtime:
    """Functions that are given the time get the `clock`'s, as the core does."""

    def __init__(
        self, core: Core, shell: Shell, store: Store | None, clock: ListeningClock
    ) -> None:
        self._core, self.shell, self._store = core, shell, store
        self._loop, self._clock = asyncio.get_running_loop(), clock
        self._fence = Fence(store, shell.send)
        self._inbox: queue.SimpleQueue[Event | _Call | None] = queue.SimpleQueue()
        self._waiting: list[_Call] = []
        self._new_waits: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._unsaved: Unsaved = {}
        self._throttle = Throttle(core.settings)
        self._thread = threading.Thread(target=self._run, name="core", daemon=True)
        self._stopping = False
        self._open: set[_Call] = set()
        self._rival: str | None = None
        """The problem, if we have left the switches to another daemon."""
        self._next_warning = self._rests_until = 0.0
        self.fabric: Fabric = core.network.fabric
        """The wiring, which any thread may read: a fabric never changes."""
        self._learned_addresses: Sequence[LearnedAddress] = ()
        self._failed: frozenset[int] | None = None
        self.packets: Counter[str] = Counter()

    @property
    def is_demoted(self) -> bool:
        return self._fence.is_shut

    def start(self) -> None:
        self._thread.start()
        self._send_pulse()

    async def stop(self, timeout: float) -> None:
        """Whatever was acknowledged is saved already, so a long plan need not be waited for."""
        self._stopping = self._fence.is_shut = True
        self._inbox.put(None)
        for call in list(self._open):
            kind = UnknownOutcomeError if call.changes and call.has_begun else UnavailableError
            _resolve(call.future, None, kind(_OUT_OF_CHARGE))
        await asyncio.to_thread(self._thread.join, timeout)

    def post(self, event: Event) -> None:
        if isinstance(event, Demoted):
            log.warning("a daemon of a later generation has claimed dpid %d", event.dpid)
            self._fence.is_shut = True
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
        self._inbox.put(_Call(lambda core, now: core.trouble.note(topic, problem)))

    async def read(self, function: Callable[[Core], T]) -> T:
        return await self.call(lambda core, now: function(core))

    async def call(self, function: Callable[[Core, float], T]) -> T:
        """For what leaves nothing to save."""
        return cast(T, await self._ask(_Call(function), self._inbox))

    async def change(self, function: Callable[[Core, float], T]) -> T:
        """Returns once what the function did is on the disk."""
        result = await self._ask(_Call(function, changes=True), self._inbox)
        _has_changed.set(True)
        return cast(T, result)

    async def until(self, condition: Callable[[Core, float], T | None]) -> T:
        """Wait until the condition gives something other than None, or raises an error."""
        return cast(T, await self._ask(_Call(condition), self._new_waits))

    async def _ask(self, call: _Call, line: queue.SimpleQueue[Any]) -> Any:
        obstacle = self._rival or (self._store and self._store.problem)
        try:
            if self._fence.is_shut:
                raise UnavailableError(_OUT_OF_CHARGE)
            if call.changes and obstacle:
                raise UnavailableError(f"changes are refused: {obstacle}")
            self._open.add(call)
            line.put(call)
            self._inbox.put(None)
            return await asyncio.wrap_future(call.future)
        except UnavailableError as error:
            raise UnknownOutcomeError(error) if _has_changed.get() else error from None
        finally:
            self._open.discard(call)

    def _send_pulse(self) -> None:
        def arrive(core: Core, now: float) -> None:
            self._clock.pulse()
            self._loop.call_soon_threadsafe(self._send_pulse)

        if not self._stopping:
            self._loop.call_later(PULSE_SECONDS, self._inbox.put, _Call(arrive))

    def _has_room(self) -> bool:
        if self._inbox.qsize() < _MOST_QUEUED:
            return True
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + 10
            log.warning("dropping the frames that switches trap: the daemon is too far behind")
        return False

    def _run(self) -> None:
        while not self._stopping:
            changes: list[tuple[_Call, Any]] = []
            failure: Exception | None = UnknownOutcomeError("internal error, see the log")
            with self._contained():
                self._take_inbox(changes)
                effects = self._core.advance(self._clock(), self._contained)
                failure = self._carry_out(effects, durable=bool(changes))
            for call, result in changes:
                _resolve(call.future, result, failure)
            self._check_waiting()

    def _take_inbox(self, changes: list[tuple[_Call, Any]]) -> None:
        """Adds each change that is made to `changes`, with its result."""
        idle = max(0.001, max(self._core.deadline, self._rests_until) - self._clock())
        with suppress(queue.Empty):
            item = self._inbox.get(timeout=idle)
            end = time.monotonic() + _BURST_SECONDS
            while True:
                if isinstance(item, _Call):
                    changes += self._take_call(item)
                elif item is not None:
                    with self._contained():
                        self._core.handle(item, self._clock())
                if time.monotonic() > end:
                    break
                item = self._inbox.get_nowait()

    def _take_call(self, call: _Call) -> list[tuple[_Call, Any]]:
        # In this order, `stop` never says of a change that is made that it is not.
        call.has_begun = True
        if not self._stopping:
            with self._answering(call):
                result = call.function(self._core, self._clock())
                if call.changes:
                    return [(call, result)]
                _resolve(call.future, result)
        return []

    def _carry_out(self, effects: Effects, durable: bool) -> Exception | None:
        """Returns why the changes cannot be acknowledged, if they cannot."""
        if self._stopping:
            return UnknownOutcomeError(_OUT_OF_CHARGE)
        core, on_loop = self._core, self._loop.call_soon_threadsafe
        fabric, learned_addresses = core.network.fabric, core.edge.learner.admitted()
        rewired = fabric is not self.fabric or (
            learned_addresses is not self._learned_addresses
            and learned_addresses != self._learned_addresses
        )
        self.fabric, self._learned_addresses = fabric, learned_addresses
        try:
            self._save(effects.records, durable)
        except StoreError as error:
            return UnknownOutcomeError(error)
        finally:
            # A full disk must not stop repairs.
            if rewired:
                on_loop(self.shell.rewire, fabric.with_learned_addresses(learned_addresses))
            if not core.gathering and self._failed is not core.steering.failed:
                self._failed = core.steering.failed
                on_loop(self.shell.follow_links, self._failed)
            if effects.messages:
                on_loop(self._fence.pass_on, effects.messages)
        return None

    def _save(self, records: Unsaved, durable: bool) -> None:
        if (store := self._store) is None:
            return
        self._unsaved |= records
        try:
            # Even a request that changed nothing is acknowledged only while the state is ours.
            if self._unsaved or durable or store.problem:
                store.write(self._unsaved, durable=durable)
                self._unsaved = {}
        finally:
            problem = store.problem and f"{store.problem}; changes are refused meanwhile"
            self._core.trouble.note("store", problem)

    def _check_waiting(self) -> None:
        while not self._new_waits.empty():
            self._waiting.append(self._new_waits.get())
        now = self._clock()
        for call in self._waiting:
            with self._answering(call):
                if (
                    not call.future.done()
                    and (result := call.function(self._core, now)) is not None
                ):
                    _resolve(call.future, result)
        self._waiting = [call for call in self._waiting if not call.future.done()]

    @contextmanager
    def _answering(self, call: _Call) -> Iterator[None]:
        """The caller gets any error, and the operator those that the caller cannot have caused."""
        try:
            yield
        except ClosCastError as error:
            _resolve(call.future, None, error)
        except Exception as error:
            self._core.trouble.internal(error)
            text = f"internal error in the daemon, see its log: {error!r}"
            _resolve(call.future, None, ClosCastError(text))

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """The switches keep their rules, so carrying on does less harm than stopping."""
        try:
            yield
        except Exception as error:
            self._core.trouble.internal(error)
            self._rests_until = self._clock() + TICK


def _resolve(future: Future[Any], result: Any, error: Exception | None = None) -> None:
    # The caller may have given up meanwhile.
    with suppress(InvalidStateError):
        future.set_exception(error) if error else future.set_result(result)
