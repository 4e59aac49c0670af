"""The thread that owns a rank's sockets, and runs its calls while the program does other things.

It sleeps unless a packet or a deadline wakes it. While much is still to come on a slow link it
also *naps* between batches, as a NIC coalesces interrupts: waking costs more than a packet does.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from closcast.agent import wire
from closcast.agent.endpoint import Endpoint
from closcast.agent.execution import Execution, LengthError, Work
from closcast.agent.mailbox import Mailbox
from closcast.agent.pacing import LONGEST_NAP
from closcast.agent.poller import Poller
from closcast.agent.program import Conduit
from closcast.agent.settings import Member, Settings
from closcast.agent.shared import SharedMemory
from closcast.agent.streams import Reader, Writer
from closcast.agent.submission import Binding, Letter, Submission, stream_number
from closcast.agent.udp import Udp
from closcast.agent.watch import Watch, Watched
from closcast.collectives import EVERYONE
from closcast.errors import ClosCastError

SHORTEST_NAP = 0.0007
NAP_PACKETS = 32
NAP_SHARE = 1 / 6
"""Of the time that the rest of a call needs, while other ranks may wait for what it forwards."""
ACK_SHARE = 0.03

T = TypeVar("T")
log = logging.getLogger("closcast")


@dataclass(slots=True, eq=False)
class _Running:
    submission: Submission
    execution: Work
    watched: Watched

    def awaited(self) -> set[int]:
        return self.submission.binding.awaited(self.execution)


class Engine:
    def __init__(
        self,
        settings: Settings,
        ranks: Sequence[Member],
        timeout: float,
        udp: Udp,
        shared: SharedMemory,
        near: Mapping[int, str],
        *,
        loop: bool,
    ) -> None:
        """`near` and `loop` are for the `start` of `shared` and of `udp`."""
        self.endpoint, self.udp, self.shared = Endpoint(settings), udp, shared
        self.watch = Watch(self.endpoint, timeout, [rank.hostname for rank in ranks])
        self.overlapping: set[int] = set()
        """The contexts in which two calls have run at once."""
        self._poller = poller = Poller()
        udp.start(self.endpoint, [rank[1:] for rank in ranks], poller, self.watch.refused, loop)
        shared.start(settings.rank, dict(near), poller)
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        poller.add(self._bell, self._answer_bell)
        self._errands: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._open = True
        self._warned = self._warned_of_mtu = False
        self._waiting: dict[int, deque[Submission]] = {}
        self._running: list[_Running] = []
        self._mailboxes: dict[int, Mailbox] = {}
        self._excused = 0
        self._thread = threading.Thread(target=self._serve, name="closcast", daemon=True)
        self._thread.start()

    def submit(self, submission: Submission) -> Future[None]:
        submission.future.set_running_or_notify_cancel()
        self._post(lambda: self._queue(submission))
        return submission.future

    def mail(self, stream: int, ranks: Sequence[int], message: Letter) -> Future[int]:
        """Send or receive among `ranks`, whose envelopes have this stream number."""

        def streams(rank: int) -> tuple[Reader, Writer]:
            return self._reader(stream, rank), self._writer(stream, rank)

        def post() -> None:
            if stream not in self._mailboxes:
                rank = ranks.index(self.endpoint.settings.rank)
                self._mailboxes[stream] = Mailbox(rank, ranks, self.watch, streams, self._queue)
            self._mailboxes[stream].post(message, time.monotonic())

        message.future.set_running_or_notify_cancel()
        self._post(post)
        return message.future

    def run(self, errand: Callable[[], T]) -> T:
        """Do something with the endpoint or the sockets, in the thread that owns them."""
        future: Future[T] = Future()

        def attempt() -> None:
            try:
                future.set_result(errand())
            except Exception as error:
                future.set_exception(error)

        self._post(attempt)
        return future.result()

    def admit(self, reducers: Sequence[Member]) -> None:
        """Make these members, after the ranks. This and `execute` are for its own thread."""
        self.endpoint.members += len(reducers)
        self.udp.peers += [reducer[1:] for reducer in reducers]
        self.watch.hosts += [reducer.hostname for reducer in reducers]

    def execute(
        self, binding: Binding, buffers: tuple[memoryview, memoryview], seal: bytes
    ) -> Execution:
        binding.streams = binding.streams or self._streams(binding)
        program, combine, confirm = binding.program, binding.combine, binding.confirm
        return Execution(program, buffers, *binding.streams, seal, combine=combine, confirm=confirm)

    def close(self) -> None:
        """Deliver what has been sent, and stop. Calls that are still running fail the job."""
        self._post(self._begin_closing, last=True)
        self._thread.join()
        for resource in (self.udp, self.shared, self._poller):
            resource.close()
        os.close(self._bell)

    def _post(self, errand: Callable[[], None], *, last: bool = False) -> None:
        with self._lock:
            if not self._open:
                raise ClosCastError("the communicator is closed")
            self._open = not last
            self._errands.append(errand)
        os.eventfd_write(self._bell, 1)

    def _answer_bell(self) -> None:
        os.eventfd_read(self._bell)
        while self._errands:
            self._errands.popleft()()

    def _queue(self, submission: Submission) -> None:
        self._waiting.setdefault(submission.binding.context, deque()).append(submission)

    def _submissions(self) -> list[Submission]:
        waiting = (submission for queue in self._waiting.values() for submission in queue)
        return [*(running.submission for running in self._running), *waiting]

    def _begin_closing(self) -> None:
        for mailbox in self._mailboxes.values():
            mailbox.withdraw_receives()
        calls = [submission.binding.description for submission in self._submissions()]
        calls += [each.description for box in self._mailboxes.values() for each in box.pending]
        if calls:
            self.watch.fail(f"rank {self.endpoint.settings.rank} left during {calls[0]}")
        self.watch.close(time.monotonic())

    def _serve(self) -> None:
        np.seterr(all="ignore")  # As on a GPU, a reduction overflows without a warning.
        deadline: float | None = math.inf
        while deadline is not None:
            try:
                busy = self._poller.poll(deadline - time.monotonic())
                deadline = self._turn()
            except Exception as error:
                cause = str(error) if isinstance(error, ClosCastError) else repr(error)
                self.watch.fail(f"{self.watch.name} failed: {cause}")
                deadline = 0.0
                continue
            if busy and deadline is not None:
                self._nap(deadline)

    def _turn(self) -> float | None:
        """Do all that can be done. Says when to turn again, or None to stop."""
        watch, now = self.watch, time.monotonic()
        watch.take_notices()
        deadline = math.inf
        if not watch.failure:
            self._move(now)
            deadline = now + 0.001 if self.shared.pending else self.endpoint.deadline
            dismissed = watch.lookout.dismissed
            for running in self._running:
                if len(self._running) == 1 or not running.execution.done:
                    deadline = min(deadline, watch.check(running.watched, running.awaited, now))
            if watch.reducers and self._running and not dismissed:
                deadline = min(deadline, watch.check_reducers(self._awaited, now))
                deadline = 0.0 if watch.lookout.dismissed else deadline
            for mailbox in self._mailboxes.values():
                deadline = min(deadline, mailbox.check(now))
            if len(watch.dropped) > self._excused:
                self._excuse_dropped()
                deadline = 0.0
        if not self._warned:
            self._warn_of_deafness()
        if self.endpoint.mtu.narrow and not self._warned_of_mtu:
            self._warn_of_mtu()
        lingering = watch.linger(now)
        if watch.out:
            self.udp.knock(watch.out)
            watch.out.clear()
        if watch.failure:
            self._abandon(watch.failure)
        return None if lingering is None else min(deadline, lingering)

    def _awaited(self) -> set[int]:
        return {member for running in self._running for member in running.awaited()}

    def _excuse_dropped(self) -> None:
        self._excused = len(self.watch.dropped)
        for rank in self.watch.dropped:
            self.endpoint.forget(rank)
        for running in self._running:
            self._excuse(running)
            running.watched.moved_at = time.monotonic()

    def _excuse(self, running: _Running) -> None:
        for peer, rank in enumerate(running.submission.binding.ranks):
            if rank in self.watch.dropped:
                running.execution.excuse(peer)

    def _warn_of_deafness(self) -> None:
        for outbox in self.endpoint.busy:
            if outbox.deaf and not self._warned:
                self._warned = True
                ranks = ", ".join(map(str, sorted(outbox.deaf)))
                log.warning(
                    "closcast: multicast has stopped reaching rank %s; using unicast", ranks
                )

    def _warn_of_mtu(self) -> None:
        self._warned_of_mtu = True
        path, mtu = next(iter(self.endpoint.mtu.narrow.items()))
        log.warning(
            "closcast: the path from rank %d to rank %d has a smaller MTU than its hosts; "
            "using %d, which is faster if CLOSCAST_MTU says so",
            *(self.endpoint.settings.rank, path.rank, mtu),
        )

    def _move(self, now: float) -> None:
        """Alternate between the calls and the streams, until neither has more to do."""
        self._advance(now)
        while True:
            if datagrams := self.endpoint.transmit(now):
                self.udp.send(datagrams)
            if self.shared.pending:
                self.shared.flush()
            now = time.monotonic()
            self._retire()
            for mailbox in self._mailboxes.values():
                mailbox.settle()
            may_go_on = datagrams or self._waiting or self.watch.reducers
            if not may_go_on or not self._advance(now):
                return

    def _firsts(self) -> list[_Running]:
        return list(
            {each.submission.binding.context: each for each in self._running[::-1]}.values()
        )

    def _retire(self) -> None:
        """Only with its last acknowledgements sent may a call return, and the rank exit.

        A context's calls return in their order, even where two have run at once.
        """
        while done := [each for each in self._firsts() if each.execution.done]:
            for running in done:
                if running.submission.finish:
                    running.submission.finish()
                self._running.remove(running)
                self._share_links(running.submission.binding)
                running.submission.future.set_result(None)

    def _advance(self, now: float) -> bool:
        progress = False
        for mailbox in self._mailboxes.values():
            progress |= mailbox.advance(now)
        for context, queue in list(self._waiting.items()):
            while queue and self._may_begin(queue[0].binding):
                self._running.append(self._begin(queue[0], now))
                self._share_links(queue.popleft().binding)
                progress = True
            if not queue:
                del self._waiting[context]
        for running in self._running:
            try:
                if running.execution.advance():
                    running.watched.move(now)
                    progress = True
            except LengthError as error:
                call, sender = running.watched, running.submission.binding.ranks[error.peer]
                self.watch.fail(
                    f"the ranks disagree on call {call.number}: in {call.description}, rank "
                    f"{sender} sends {error.sent} bytes to rank {self.endpoint.settings.rank}, "
                    f"which expects {error.awaited}"
                )
                return False
        return progress

    def _may_begin(self, new: Binding) -> bool:
        others = (each.submission.binding for each in self._running)
        return all(
            {new.fills, old.fills} == {"in", "out"} for old in others if old.context == new.context
        )

    def _share_links(self, changed: Binding) -> None:
        """Beside a reduce-scatter, an allgather must leave room for its block and its ACKs."""
        group = stream_number(changed.context, EVERYONE), wire.GROUP
        if changed.fills == "out" and (outbox := self.endpoint.outboxes.get(group)):
            is_running = any(each.submission.binding is changed for each in self._running)
            outbox.leave_room(is_running * (1 + ACK_SHARE * len(changed.ranks)))

    def _begin(self, submission: Submission, now: float) -> _Running:
        binding = submission.binding
        watched = self.watch.begin(binding.context, binding.description, submission.timeout, now)
        if any(each.watched.context == binding.context for each in self._running):
            self.overlapping.add(binding.context)
        if binding.begin:
            execution = binding.begin(self, submission, watched)
        else:
            execution = self.execute(binding, submission.buffers, watched.seal)
        running = _Running(submission, execution, watched)
        if self.watch.dropped:
            self._excuse(running)
        return running

    def _streams(self, binding: Binding) -> tuple[dict[Conduit, Reader], dict[Conduit, Writer]]:
        readers: dict[Conduit, Reader] = {}
        writers: dict[Conduit, Writer] = {}
        for conduit in binding.program.conduits:
            stream = stream_number(binding.context, conduit.multicast)
            if conduit.kind == "receive":
                readers[conduit] = self._reader(stream, binding.ranks[conduit.peer])
            elif conduit.multicast:
                writers[conduit] = self.endpoint.outboxes[stream, wire.GROUP]
            elif conduit.kind == "send":
                writers[conduit] = self._writer(stream, binding.ranks[conduit.peer])
        return readers, writers

    def _reader(self, stream: int, rank: int) -> Reader:
        near = rank in self.shared.neighbours
        return self.shared.reader(stream, rank) if near else self.endpoint.inbox(stream, rank)

    def _writer(self, stream: int, rank: int) -> Writer:
        near = rank in self.shared.neighbours
        return self.shared.writer(stream, rank) if near else self.endpoint.outbox(stream, rank)

    def _abandon(self, reason: str) -> None:
        submissions = self._submissions()
        for running in self._running:
            running.execution.abandon()
        self._running.clear()
        self._waiting.clear()
        for submission in submissions:
            submission.future.set_exception(ClosCastError(reason))
        for mailbox in self._mailboxes.values():
            mailbox.abandon(reason)

    def _nap(self, deadline: float) -> None:
        settings = self.endpoint.settings
        if settings.rate and self._running:
            executions = [running.execution for running in self._running]
            coming = min(each.inbound * (NAP_SHARE if each.forwards else 1) for each in executions)
            coming -= self.endpoint.waiting
            worth = min(coming / settings.segment, NAP_PACKETS) * settings.frame * 8 / settings.rate
            if (nap := min(worth, LONGEST_NAP, deadline - time.monotonic())) >= SHORTEST_NAP:
                time.sleep(nap)
