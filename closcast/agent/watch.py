"""Why a call has stalled, and when a rank may leave. No I/O.

A rank that has waited a while sends a PROBE, describing its call, to more and more of those that it
waits for. One that made another call under that number fails the job. So does the prober, if the
rank's port is closed or it stays silent. Whoever fails the job sends the reason to all in an ABORT.

Where ranks are *expendable*, rank 0 drops one that fails, and the job goes on. That is sound only
for calls in which the others exchange nothing among themselves.

A job outlives its reducers. Whoever finds that one has failed says DISMISS to all, and an ABORT
from a reducer means no more than that.

A rank that closes first waits until its data has arrived. It then says BYE to those that sent to
it, and stays until they answer FAREWELL, in case its last acknowledgement was lost.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from closcast.agent import wire
from closcast.agent.endpoint import Endpoint
from closcast.agent.execution import seal
from closcast.agent.lookout import Lookout
from closcast.agent.wire import Kind
from closcast.fabric.names import some

FIRST_PROBE, LONGEST_PAUSE = 0.25, 2.0
RECENTLY = 5.0
"""Seconds after a probe or an answer in which a rank is probed only in its turn, one at a time."""
SILENCE = 0.75
"""The share of the time-out after which a silent rank is blamed. Its news then reaches the ranks
that wait for it only through others before their own time is up."""
EXPENDABLE_SILENCE = 10.0
"""Seconds after which a silent rank is dropped, since all the others are waiting."""
HISTORY = 256
GOODBYE_INTERVAL = 0.05
LINGER = 2.0
ABORT_COPIES = 3
LONGEST_TEXT = 900


@dataclass(slots=True)
class Watched:
    """A call in progress. A context's calls are numbered, and begin in that order everywhere."""

    context: int
    number: int
    description: str
    timeout: float
    """With infinity, it waits for as long as the ranks answer."""
    moved_at: float
    probed_at: float = -math.inf
    patience: float = FIRST_PROBE
    """Seconds of a stall before its first probe. It doubles with each stall that ends well."""
    fan_out: int = 1
    """How many ranks it last probed."""
    needs_all: bool = True
    """False if any one of the awaited ranks can end it."""
    is_idling: bool = False
    """What it does now is no progress, and does not put off its time-out."""

    def move(self, now: float) -> None:
        if not self.is_idling:
            self.moved_at = now

    @property
    def seal(self) -> bytes:
        return seal(self.number, self.description)


class Watch:
    def __init__(self, endpoint: Endpoint, timeout: float, hosts: Sequence[str]) -> None:
        self.failure: str | None = None
        self.expendable = False
        self.dropped: dict[int, str] = {}
        """The ranks that the job goes on without, and why."""
        self.out: list[wire.Datagram] = []
        """What it wants sent. The caller empties this."""
        self.lookout = Lookout(endpoint.heard)
        self.hosts = list(hosts)
        """Those of the ranks, and then of the reducers."""
        self._endpoint = endpoint
        self._settings = endpoint.settings
        self._timeout = timeout
        self._history: dict[int, deque[tuple[int, str]]] = defaultdict(
            lambda: deque(maxlen=HISTORY)
        )
        self._probed_at: dict[int, float] = {}
        self._gone: set[int] = set()
        self._left: set[int] = set()
        self._closed_at: float | None = None
        self._flushed_at: float | None = None
        self._knock_at = 0.0
        self._owed: set[int] = set()

    @property
    def reducers(self) -> range:
        return range(self._settings.size, self._endpoint.members)

    @property
    def absent(self) -> set[int]:
        return self._gone.union(self._left, self.dropped)

    @property
    def departures(self) -> int:
        """It grows whenever `absent` does."""
        return len(self._gone) + len(self._left) + len(self.dropped)

    def begin(self, context: int, description: str, timeout: float, now: float) -> Watched:
        history = self._history[context]
        number = history[-1][0] + 1 if history else 1
        history.append((number, description[:LONGEST_TEXT]))
        return Watched(context, number, description[:LONGEST_TEXT], timeout, now)

    def check(self, call: Watched, awaited: Callable[[], Iterable[int]], now: float) -> float:
        """Probe or fail if the call has stalled for long enough. Says when to look again."""
        if now < self.next_check(call):
            return self.next_check(call)
        members, stalled = sorted(awaited()), now - call.moved_at
        ranks = [member for member in members if member not in self.reducers]
        limit = SILENCE * (self._timeout if call.timeout == math.inf else call.timeout)
        limit = min(limit, EXPENDABLE_SILENCE) if self._may_drop else limit
        silent = {r for r in ranks if now - self._endpoint.heard.get(r, -math.inf) > limit}
        gone, name = self._gone.intersection(ranks), self._name
        blamable = call.needs_all or len(gone | silent) == len(ranks)
        if gone and (call.needs_all or len(gone) == len(ranks)):
            self._blame(gone, "exited", f"{name(gone)} exited, but {call.description} needs it")
        elif silent and blamable and stalled > limit:
            cause = "stopped answering"
            self._blame(silent, cause, f"{name(silent)} {cause} during {call.description}")
        elif len(ranks) < len(members) and stalled > limit and not self.lookout.dismissed:
            self.dismiss(f"{call.description} made no progress through them for {limit:g} s")
        elif stalled >= call.timeout:
            self._blame(
                ranks,
                f"made no progress for {call.timeout:g} s",
                f"{call.description} on rank {self._settings.rank} waited {call.timeout:g} s for "
                f"{name(ranks)}: make the same calls on every rank, or set a longer timeout for it",
            )
        # If all ranks probed all at once, they would add to the very queues that they wait behind.
        if call.probed_at > call.moved_at:
            call.fan_out = min(2 * call.fan_out, wire.MAX_RANKS)
        else:
            call.fan_out, call.patience = 1, min(2 * call.patience, LONGEST_PAUSE)
        for turn, rank in enumerate(sorted(ranks, key=self._last_contact)[: call.fan_out]):
            if not turn or now - self._last_contact(rank) > min(limit / 4, RECENTLY):
                self._probed_at[rank] = now
                self._say(Kind.PROBE, rank, call.context, call.number, call.description)
        call.probed_at = now
        return self.next_check(call)

    def check_reducers(self, awaited: Callable[[], Iterable[int]], now: float) -> float:
        """Call this while any call runs. Says when to look again."""
        if now >= self.lookout.deadline:
            reducers = [member for member in awaited() if member in self.reducers]
            quiet, silent = self.lookout.tick(reducers, now)
            if gone := self._gone.intersection(quiet):
                self.dismiss(f"{self._name(gone)} exited")
            elif silent:
                self.dismiss(f"{self._name(silent)} stopped answering")
            for reducer in quiet:
                self._say(Kind.PROBE, reducer)
        return self.lookout.deadline

    def dismiss(self, reason: str, *, is_news: bool = True) -> None:
        """Use the reducers no more. For a reducer, that is the end of the job."""
        if self._is_reducer:
            self.fail(reason)
        elif not self.lookout.dismissed:
            self.lookout.dismissed = reason
            self._tell(
                Kind.DISMISS, range(self._endpoint.members) if is_news else self.reducers, reason
            )
            for reducer in self.reducers:
                self._endpoint.forget(reducer)

    def next_check(self, call: Watched) -> float:
        longest = min(call.timeout / 16, LONGEST_PAUSE)
        if call.probed_at < call.moved_at:
            return call.moved_at + min(call.patience, longest)
        return call.probed_at + min((call.probed_at - call.moved_at) / 2, longest)

    def disagree(self, subject: str, calls: Mapping[int, str]) -> None:
        both = ", but ".join(f"rank {rank} called {calls[rank]}" for rank in sorted(calls))
        self.fail(f"the ranks disagree on {subject}: {both}")

    def refused(self, rank: int) -> None:
        """The rank's host says that its port is closed."""
        self._gone.add(rank)

    def take_notices(self) -> None:
        for header, body in self._endpoint.notices:
            text = "".join(filter(str.isprintable, body.decode(errors="replace")))
            from_reducer = header.kind == Kind.ABORT and header.source in self.reducers
            if header.kind == Kind.DISMISS or from_reducer:
                self.failure = self.failure or (text if self._is_reducer else None)
                self.dismiss(text or "they were dismissed", is_news=False)
            elif header.kind == Kind.ABORT and self.expendable and header.source:
                if self._may_drop:
                    self.dropped.setdefault(header.source, f"gave up: {text}")
            elif header.kind == Kind.ABORT:
                self.failure = self.failure or text or f"rank {header.source} failed"
            elif header.kind == Kind.PROBE:
                self._answer(header, text)
            elif header.kind == Kind.BYE:
                self._bid_farewell(header.source)
            elif header.kind == Kind.FAREWELL:
                self._owed.discard(header.source)
        self._endpoint.notices.clear()

    def fail(self, reason: str) -> None:
        if self.failure is None:
            self.failure = reason
            self._tell(Kind.ABORT, range(self._endpoint.members), reason)

    def close(self, now: float) -> None:
        self._closed_at = now
        for outbox in list(self._endpoint.busy):
            outbox.hurry()
        self._owed = {inbox.source for inbox in self._endpoint.inboxes.values() if inbox.received}
        # The ranks have voted on all that the reducers did, so nothing is left to wait for.
        self._tell(Kind.BYE, () if self._is_reducer or self.failure else self.reducers)
        for reducer in self.reducers:
            self._endpoint.forget(reducer)
            self._owed.discard(reducer)

    def linger(self, now: float) -> float | None:
        """Once closed: when to ask again, or None if the rank may go."""
        if self._closed_at is None:
            return math.inf
        absent = self.absent
        for outbox in list(self._endpoint.busy):
            for rank in absent:
                outbox.forget(rank)
        unserved = {rank for outbox in self._endpoint.busy for rank in outbox.laggards()}
        sending = any(not outbox.done for outbox in self._endpoint.busy)
        if self._flushed_at is None and not unserved and not sending:
            self._flushed_at = self._knock_at = now
        if self.failure or now - self._closed_at > self._timeout:
            return None
        if self._flushed_at is not None:
            self._owed -= absent
            if not self._owed or now - self._flushed_at > LINGER:
                return None
        if now >= self._knock_at:
            self._knock_at = now + GOODBYE_INTERVAL
            for rank in unserved or self._owed:
                self._say(Kind.PROBE if self._flushed_at is None else Kind.BYE, rank)
        return self._knock_at

    @property
    def name(self) -> str:
        rank = self._settings.rank
        return self._name([rank]) if self._is_reducer else f"rank {rank}"

    @property
    def _is_reducer(self) -> bool:
        return self._settings.rank >= self._settings.size

    @property
    def _may_drop(self) -> bool:
        return self.expendable and self._settings.rank == 0

    def _last_contact(self, rank: int) -> float:
        heard, probed = self._endpoint.heard, self._probed_at
        return max(heard.get(rank, -math.inf), probed.get(rank, -math.inf))

    def _blame(self, ranks: Iterable[int], cause: str, failure: str) -> None:
        if self._may_drop:
            self.dropped = dict.fromkeys(ranks, cause) | self.dropped
        else:
            self.fail(failure)

    def _answer(self, probe: wire.Header, theirs: str) -> None:
        mine = dict(self._history.get(probe.stream, ())).get(probe.sequence, theirs)
        if mine != theirs:
            calls = {probe.source: theirs, self._settings.rank: mine}
            self.disagree(f"call {probe.sequence}", calls)
        if self.failure:
            self._say(Kind.ABORT, probe.source, text=self.failure)
        elif cause := self.dropped.get(probe.source):
            text = f"the job went on without {self._name([probe.source])}, which {cause}"
            self._say(Kind.ABORT, probe.source, text=text)
        else:
            self._say(Kind.ALIVE, probe.source)

    def _bid_farewell(self, rank: int) -> None:
        self._left.add(rank)
        for outbox in self._endpoint.busy:
            outbox.part(rank)
        waiting = [box for box in self._endpoint.busy if not box.done and rank in box.laggards()]
        for outbox in waiting:
            outbox.hurry()
        if not waiting:
            self._say(Kind.FAREWELL, rank)

    def _tell(self, kind: Kind, members: Iterable[int], text: str = "") -> None:
        """Nobody answers this, so it goes several times."""
        for member in [*members] * ABORT_COPIES:
            if member != self._settings.rank:
                self._say(kind, member, text=text)

    def _say(
        self, kind: Kind, rank: int, context: int = 0, number: int = 0, text: str = ""
    ) -> None:
        body = text.encode()[:LONGEST_TEXT]
        self.out.append(self._settings.control(kind, rank, context, number, body))

    def _name(self, ranks: Iterable[int]) -> str:
        roles = {rank: "the reducer" if rank in self.reducers else f"rank {rank}" for rank in ranks}
        return some([f"{roles[rank]} on {self.hosts[rank]}" for rank in sorted(roles)], 4)
