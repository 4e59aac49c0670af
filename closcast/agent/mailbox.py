"""Messages between the ranks of one context, matched by sender and tag. No I/O.

Each two ranks share one stream of *envelopes*, whatever tags they use. A send puts an OFFER in it,
and the receiver keeps the offer until a receive matches. A small message travels inside its offer,
and is answered by DONE. A large one is answered by ACCEPT, and then runs as a call of its own on
the pair's context. Both sides start those calls in the ACCEPTs' order, so none blocks another.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from closcast.agent.streams import WHOLE_WRITE, Reader, Turn, Writer
from closcast.agent.submission import Letter, Submission, describe_message
from closcast.agent.watch import Watch, Watched
from closcast.errors import ClosCastError

OFFER, ACCEPT, DONE = 1, 2, 3
ENVELOPE = struct.Struct("!BQqHI")
"""The kind, the offer's number, its tag, and the lengths of its contents' name and of its data."""
LARGEST_ENCLOSED = WHOLE_WRITE

T = TypeVar("T")


class _Offer(NamedTuple):
    peer: int
    number: int
    contents: str
    data: memoryview


@dataclass(slots=True)
class _Peer:
    reader: Reader
    writer: Writer
    unwritten: deque[bytes] = field(default_factory=deque)
    opened: tuple[int, ...] | None = None
    """An envelope whose body is still to come."""
    received: list[Letter] = field(default_factory=list)
    """They end when their DONE has left, so that the rank may exit at once."""
    transfers: int = 0
    moved_at: float = -math.inf


class Mailbox:
    def __init__(
        self,
        rank: int,
        ranks: Sequence[int],
        watch: Watch,
        streams: Callable[[int], tuple[Reader, Writer]],
        start: Callable[[Submission], None],
    ) -> None:
        """`streams` gives the envelope streams of a rank of the job, and `start` queues a call."""
        self.pending: dict[Letter, Watched] = {}
        """Those that are neither done nor left to a call."""
        self._rank, self._ranks, self._watch = rank, ranks, watch
        self._streams, self._start = streams, start
        self._peers: dict[int, _Peer] = {}
        self._numbers = itertools.count()
        self._sends: dict[int, Letter] = {}
        self._receives: dict[int, list[Letter]] = {}
        self._offers: dict[int, list[_Offer]] = {}
        """By tag, as are the receives."""
        self._check_at = math.inf

    def post(self, message: Letter, now: float) -> None:
        watched = Watched(0, 0, message.description, message.timeout, now)
        watched.needs_all = message.peer is not None
        self.pending[message] = watched
        self._check_at = min(self._check_at, self._watch.next_check(watched))
        for peer in self._candidates(message):
            if peer not in self._peers:
                self._peers[peer] = _Peer(*self._streams(self._ranks[peer]))
        if message.sending:
            self._offer(message)
        elif offer := _pop(self._offers, message.tag, lambda o: message.peer in (None, o.peer)):
            self._match(message, offer)
        else:
            self._receives.setdefault(message.tag, []).append(message)

    def advance(self, now: float) -> bool:
        """Read and write what envelopes can be. True if there were any."""
        progress = False
        for rank, peer in self._peers.items():
            while peer.reader.available and self._read(rank, peer):
                peer.moved_at, progress = now, True
            while peer.unwritten and peer.writer.write(memoryview(peer.unwritten[0]), Turn()):
                peer.unwritten.popleft()
                progress = True
        return progress

    def settle(self) -> None:
        """Call when what was written has had its chance to leave."""
        for rank, peer in self._peers.items() if self.pending else ():
            while peer.received and not peer.unwritten and peer.writer.done:
                self._end(peer.received.pop(), rank)

    def check(self, now: float) -> float:
        """Have the watch look at the oldest message for each peer. Says when to look again."""
        if now >= self._check_at:
            oldest = {(each.peer, each.timeout): each for each in reversed(self.pending)}
            checks = (self._check(message, now) for message in oldest.values())
            self._check_at = min(checks, default=math.inf)
        return self._check_at

    def withdraw_receives(self) -> None:
        """End those that no send has matched. No other rank knows of them."""
        while self._receives:
            for message in self._receives.popitem()[1]:
                del self.pending[message]
                reason = f"the communicator was closed during {message.description}"
                message.future.set_exception(ClosCastError(reason))

    def abandon(self, reason: str) -> None:
        messages = list(self.pending)
        for held in (self.pending, self._peers, self._sends, self._receives, self._offers):
            held.clear()
        for message in messages:
            message.future.set_exception(ClosCastError(reason))

    def _check(self, message: Letter, now: float) -> float:
        watched = self.pending[message]
        if message.peer is not None:  # It may be queued behind others that do move.
            peer = self._peers[message.peer]
            watched.moved_at = now if peer.transfers else max(watched.moved_at, peer.moved_at)
        awaited = [self._ranks[peer] for peer in self._candidates(message)]
        return self._watch.check(watched, lambda: awaited, now)

    def _candidates(self, message: Letter) -> list[int]:
        if message.peer is not None:
            return [message.peer]
        return [peer for peer in range(len(self._ranks)) if peer != self._rank]

    def _offer(self, message: Letter) -> None:
        assert message.peer is not None
        self._sends[number := next(self._numbers)] = message
        contents = message.contents.encode()
        data = message.data if len(message.data) <= LARGEST_ENCLOSED else b""
        envelope = ENVELOPE.pack(OFFER, number, message.tag, len(contents), len(data))
        self._peers[message.peer].unwritten.append(envelope + contents + data)

    def _read(self, rank: int, peer: _Peer) -> bool:
        if peer.opened is None:
            if peer.reader.available < ENVELOPE.size:
                return False
            peer.opened = ENVELOPE.unpack(_take(peer.reader, ENVELOPE.size))
        kind, number, tag, named, enclosed = peer.opened
        if peer.reader.available < named + enclosed:
            return False
        peer.opened = None
        if kind == DONE:
            self._end(self._sends.pop(number), rank)
        elif kind == ACCEPT:
            self._transfer(self._sends.pop(number), rank)
        else:
            body = _take(peer.reader, named + enclosed)
            offer = _Offer(rank, number, str(body[:named], "utf-8"), body[named:])
            if message := _pop(self._receives, tag, lambda each: each.peer in (None, rank)):
                self._match(message, offer)
            else:
                self._offers.setdefault(tag, []).append(offer)
        return True

    def _match(self, message: Letter, offer: _Offer) -> None:
        if offer.contents != message.contents:
            theirs = describe_message(True, offer.contents, self._rank, message.tag)
            calls = {self._ranks[offer.peer]: theirs, self._ranks[self._rank]: message.description}
            self._watch.disagree("a message", calls)
            return
        peer, enclosed = self._peers[offer.peer], len(message.data) <= LARGEST_ENCLOSED
        peer.unwritten.append(ENVELOPE.pack(DONE if enclosed else ACCEPT, offer.number, 0, 0, 0))
        if enclosed:
            message.data[:] = offer.data
            peer.received.append(message)
        else:
            self._transfer(message, offer.peer)

    def _transfer(self, message: Letter, rank: int) -> None:
        buffers = message.data, memoryview(b"")
        submission = Submission(message.bind(rank), buffers, message.timeout, message.finish)
        submission.future.add_done_callback(partial(_pass_on, message, rank, self._peers[rank]))
        self._peers[rank].transfers += 1
        del self.pending[message]
        self._start(submission)

    def _end(self, message: Letter, rank: int) -> None:
        if message.finish:
            message.finish()
        del self.pending[message]
        message.future.set_result(rank)


def _pass_on(message: Letter, rank: int, peer: _Peer, transfer: Future[None]) -> None:
    peer.transfers -= 1
    if error := transfer.exception():
        message.future.set_exception(error)
    else:
        message.future.set_result(rank)


def _take(reader: Reader, size: int) -> memoryview:
    reader.read_into(taken := memoryview(bytearray(size)))
    return taken


def _pop(by_tag: dict[int, list[T]], tag: int, suits: Callable[[T], bool]) -> T | None:
    """Take the oldest that suits."""
    waiting = by_tag.get(tag, [])
    for index, each in enumerate(waiting):
        if suits(each):
            del waiting[index]
            if not waiting:
                del by_tag[tag]
            return each
    return None
