"""A reducer's work for one job: it takes the ranks' orders, and runs their rounds. No I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from closcast.agent.engine import Engine
from closcast.agent.execution import Execution
from closcast.agent.inbox import Inbox
from closcast.agent.outbox import UNSENT_BYTES
from closcast.agent.reducers.orders import (
    LENGTH_BYTES,
    LONGEST_ORDER,
    STREAM,
    Order,
    Reduction,
    Team,
)
from closcast.agent.submission import Binding, Submission, stream_number
from closcast.agent.watch import Watched
from closcast.collectives import EVERYONE, Layout
from closcast.errors import ClosCastError

PROGRAMS_KEPT = 16
MOST_WAITING = 4
"""Orders of one context. Ranks send the next only when they have the result of the last."""


@dataclass(slots=True)
class _Desk:
    """What it does for one context."""

    team: Team
    calls: deque[Iterator[tuple[Binding, Execution]]] = field(default_factory=deque)
    """The rounds that each has left."""
    current: tuple[Binding, Execution] | None = None
    reserved: int = 0


class Shift:
    """One call on the engine, which ends when all the ranks have left."""

    def __init__(
        self,
        layout: Layout,
        group_port: int,
        reserve: Callable[[int], None],
        engine: Engine,
        submission: Submission,
        watched: Watched,
    ) -> None:
        """`reserve` takes more bytes of the reducer's memory, or raises."""
        self._layout, self._group_port, self._reserve = layout, group_port, reserve
        self._engine, self._endpoint = engine, engine.endpoint
        self._present = set(range(len(layout)))
        self._inboxes = self._absent = 0
        self._ordering: dict[Inbox, int] = {}
        """Each stream of orders, with the length of the one that has begun."""
        self._desks: dict[int, _Desk] = {}
        self._bind = lru_cache(PROGRAMS_KEPT)(self._bind_round)
        watched.needs_all = False

    @property
    def inbound(self) -> int:
        return min((execution.inbound for _, execution in self._current()), default=0)

    @property
    def forwards(self) -> bool:
        return True

    @property
    def done(self) -> bool:
        return not self._present

    def advance(self) -> bool:
        self._forget_absent()
        progress = self._take_orders()
        for desk in self._desks.values():
            while desk.current or desk.calls:
                if not desk.current and not self._next_round(desk):
                    continue
                assert desk.current
                progress |= desk.current[1].advance()
                # The sums that have yet to leave are in the streams' hands.
                if desk.current[1].remaining:
                    break
                desk.current = None
        return progress

    def awaited(self) -> tuple[set[int], set[int]]:
        members = set(self._present)
        for binding, execution in self._current():
            members |= binding.awaited(execution)
        return set(), members

    def excuse(self, peer: int) -> None:
        """A sum needs every rank."""

    def abandon(self) -> None:
        for _, execution in self._current():
            execution.abandon()
        self._desks.clear()

    def _current(self) -> list[tuple[Binding, Execution]]:
        return [desk.current for desk in self._desks.values() if desk.current]

    def _next_round(self, desk: _Desk) -> bool:
        if not (found := next(desk.calls[0], None)):
            desk.calls.popleft()
        desk.current = found
        return bool(found)

    def _forget_absent(self) -> None:
        if self._engine.watch.departures > self._absent:
            self._absent = self._engine.watch.departures
            for rank in self._present & self._engine.watch.absent:
                self._present.remove(rank)
                self._endpoint.forget(rank)

    def _take_orders(self) -> bool:
        if len(inboxes := self._endpoint.inboxes) > self._inboxes:
            self._inboxes = len(inboxes)
            found = (inbox for inbox in inboxes.values() if inbox.stream == STREAM)
            self._ordering = dict.fromkeys(found, 0) | self._ordering
        progress = False
        for inbox, length in self._ordering.items():
            while inbox.available >= (length or LENGTH_BYTES):
                inbox.read_into(memoryview(text := bytearray(length or LENGTH_BYTES)))
                if length:
                    self._accept(Order.parse(bytes(text)))
                elif int.from_bytes(text) > LONGEST_ORDER:
                    raise ClosCastError(f"rank {inbox.source} sent an order that is too long")
                length = self._ordering[inbox] = 0 if length else int.from_bytes(text)
                progress = True
        return progress

    def _accept(self, order: Order) -> None:
        if order.context not in self._desks:
            layout = replace(self._layout.subset(order.ranks), multicast=bool(order.group))
            self._desks[order.context] = _Desk(
                Team(order.context, order.ranks, layout, len(self._layout))
            )
            if order.group:
                stream = stream_number(order.context, EVERYONE)
                self._endpoint.send_to_group(stream, list(order.ranks)).copies = 1
                self._engine.udp.routes[stream] = [(order.group, self._group_port)]
        if len((desk := self._desks[order.context]).calls) >= MOST_WAITING:
            raise ClosCastError("the ranks send orders, but not their data")
        desk.calls.append(self._rounds(desk, order.reduction, bytes.fromhex(order.seal)))

    def _rounds(
        self, desk: _Desk, reduction: Reduction, seal: bytes
    ) -> Iterator[tuple[Binding, Execution]]:
        ranks, settings = len(desk.team.ranks), self._endpoint.settings
        for stretch in reduction.rounds(ranks):
            binding = self._bind(desk.team.context, reduction, len(stretch))
            size = len(stretch) * reduction.blocks(ranks) * reduction.dtype.itemsize
            streams = sum(
                settings.capacity * settings.segment + UNSENT_BYTES * (conduit.kind == "send")
                for conduit in binding.program.conduits
                if conduit.kind != "local"
            )
            if (needed := size + binding.program.staging + streams) > desk.reserved:
                self._reserve(needed - desk.reserved)
                desk.reserved = needed
            buffers = np.empty(size, np.uint8).data, memoryview(b"")
            yield binding, self._engine.execute(binding, buffers, seal)

    def _bind_round(self, context: int, reduction: Reduction, size: int) -> Binding:
        team = self._desks[context].team
        return team.reducer_binding(reduction, size, self._endpoint.settings.rank)
