"""A rank's call through reducers, which is right whatever becomes of them. No I/O.

When a reducer dies, some ranks may have the whole result and others not. So no rank returns until
all have *voted*, among themselves, that they have it. After any vote against, each puts back what
it has overwritten, and they make this call and all later ones by unicast. The reducers add over
ordered streams of bytes, so no loss or duplicate can make them add a slice twice.

All of this has streams of its own, so the context's own are free for an allgather meanwhile. Where
reducers win only beside one, the call is *optional*. The ranks then make it by unicast, and ever
more seldom *ask* each other whether any has seen such an overlap, until one has.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from closcast.agent.context import Context
from closcast.agent.engine import Engine
from closcast.agent.execution import Execution, LengthError
from closcast.agent.reducers.orders import STREAM, Order, Reduction, Team
from closcast.agent.streams import Turn
from closcast.agent.submission import Binding, Submission, stream_number
from closcast.agent.watch import Watched
from closcast.collectives import EVERYONE

_NOTHING = memoryview(b"")
log = logging.getLogger("closcast")


class _Ways(NamedTuple):
    reduction: Reduction
    through: Binding
    vote: Binding
    without: Binding
    ask: Binding | None
    """For an optional call."""


class Crew:
    """The reducers of one context, as one of its ranks sees them."""

    def __init__(self, context: Context, group: str | None) -> None:
        job, layout = context.job, context.layout
        plain = replace(layout, multicast=False, reducers=())
        self.side = Context(job, (context.name, "reducers"), context.ranks, plain)
        self.team = Team(self.side.number, context.ranks, layout, job.launch.size)
        self.given_up = False
        self.overlaps = False
        """Every rank sets these two in the same call."""
        self.optional_calls = 0
        self._context, self._group = context, group
        self._introduced = False

    def bind(self, reduction: Reduction, description: str, optional: bool) -> Binding:
        collective, length, _, op, root = reduction
        ways = _Ways(
            reduction,
            self.team.rank_binding(reduction, self.side.rank),
            self.side.bind("allreduce", 1, np.dtype(bool), 0, "min", "auto"),
            self.side.bind(collective, length, reduction.dtype, root, op, "auto"),
            self.side.bind("allreduce", 1, np.dtype(bool), 0, "max", "auto") if optional else None,
        )
        return Binding(
            ways.through.program,
            self._context.number,
            self._context.ranks,
            description,
            fills="out" if collective == "reduce-scatter" else None,
            begin=partial(Attempt, self, ways),
        )

    def order(self, engine: Engine, reduction: Reduction, seal: bytes) -> bool:
        """The first rank of each reducer tells it of a call. False if that could not be sent."""
        team, reducer_of = self.team, self.team.layout.reducer_of
        order = Order(team.context, seal.hex(), reduction)
        if not self._introduced:
            order = order._replace(ranks=list(team.ranks), group=self._group)
            stream = stream_number(team.context, EVERYONE)
            for number in team.layout.working_reducers:
                engine.endpoint.inbox(stream, team.first_reducer + number, len(reducer_of))
        self._introduced, own = True, int(reducer_of[self.side.rank])
        if np.argmax(reducer_of == own) != self.side.rank:
            return True
        outbox, packed = engine.endpoint.outbox(STREAM, team.first_reducer + own), order.pack()
        return outbox.write(memoryview(packed), Turn(-1), lent=True) == len(packed)


class Attempt:
    """The trial, the vote, and after a vote against, the call without reducers."""

    def __init__(
        self, crew: Crew, ways: _Ways, engine: Engine, submission: Submission, watched: Watched
    ) -> None:
        self._crew, self._ways, self._engine, self._seal = crew, ways, engine, watched.seal
        self._watched = watched
        self._buffers, self._lookout = submission.buffers, engine.watch.lookout
        self._ballot = bytearray(1)
        self._result, self._input = self._overwritten(), b""
        if crew.given_up or not ways.ask or crew.overlaps:
            self._begin(through=not crew.given_up)
            return
        crew.optional_calls += 1
        if crew.optional_calls.bit_count() == 1:
            self._ballot[0] = watched.context in engine.overlapping
            self._enter(ways.ask)
        else:
            self._begin(through=False)

    @property
    def inbound(self) -> int:
        return self._execution.inbound

    @property
    def forwards(self) -> bool:
        return self._execution.forwards

    @property
    def done(self) -> bool:
        ways = self._ways
        is_last = self._binding is ways.without or (self._binding is ways.vote and self._ballot[0])
        return bool(is_last) and self._execution.done

    def advance(self) -> bool:
        progress = self._advance()
        while self._go_on():
            self._advance()
            progress = True
        return progress

    def awaited(self) -> tuple[set[int], set[int]]:
        """Through reducers it waits for every rank, and so finds one that died or disagrees."""
        members = self._binding.awaited(self._execution)
        if self._binding is self._ways.through:
            members |= set(self._crew.team.ranks) - {self._engine.endpoint.settings.rank}
        return set(), members

    def excuse(self, peer: int) -> None:
        """A sum needs every rank."""

    def abandon(self) -> None:
        self._execution.abandon()

    def _begin(self, *, through: bool) -> None:
        ways, engine = self._ways, self._engine
        if not through:
            self._enter(ways.without)
            return
        if not self._lookout.dismissed and not self._crew.order(engine, ways.reduction, self._seal):
            engine.watch.dismiss("a reducer takes no more orders")
        self._input, self._ballot[0] = bytes(self._result), False
        self._enter(ways.vote if self._lookout.dismissed else ways.through)

    def _advance(self) -> bool:
        try:
            return self._execution.advance()
        except LengthError as error:
            if self._binding is not self._ways.through:
                raise
            self._engine.watch.dismiss(f"a reducer sent {error.sent} bytes, not {error.awaited}")
            return True

    def _go_on(self) -> bool:
        """Enter the next phase, if it is time."""
        ways, done = self._ways, self._execution.done
        if self._binding is ways.ask and done:
            self._crew.overlaps = bool(self._ballot[0])
            self._begin(through=self._crew.overlaps)
        elif self._binding is ways.through and (done or self._lookout.dismissed):
            self._execution.abandon()
            self._ballot[0] = done
            self._enter(ways.vote)
        elif self._binding is ways.vote and done and not self._ballot[0]:
            if self._input:
                self._result[:] = self._input
            self._crew.given_up = True
            self._engine.watch.dismiss("another rank has lost them")
            if not self._crew.side.rank:
                log.warning("closcast: going on without reducers: %s", self._lookout.dismissed)
            self._enter(ways.without)
        else:
            return False
        return True

    def _enter(self, binding: Binding) -> None:
        is_vote = binding is self._ways.vote
        is_ballot = is_vote or binding is self._ways.ask
        buffers = (memoryview(self._ballot), _NOTHING) if is_ballot else self._buffers
        self._binding, self._watched.is_idling = binding, is_vote and not self._ballot[0]
        self._execution: Execution = self._engine.execute(binding, buffers, self._seal)

    def _overwritten(self) -> memoryview:
        data, side, reduction = self._buffers[0], self._crew.side, self._ways.reduction
        if reduction.collective == "reduce":
            return data if side.rank == reduction.root else _NOTHING
        blocks = reduction.blocks(len(side.ranks))
        size, own = len(data) // blocks, side.rank % blocks
        return data[own * size : (own + 1) * size]
