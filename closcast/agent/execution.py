"""One call, run on real bytes: moves each conduit's tasks as far as their data allows. No I/O.

Every message starts with the call's *seal*, a digest of its number and description, and with its
own length. A message under another seal is left unread, so ranks that disagree stall, which the
watch then explains, and never mix their data.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Literal, Protocol

import numpy as np

from closcast.agent.program import STAGING, Conduit, Program, Task
from closcast.agent.streams import WHOLE_WRITE, Reader, Writer
from closcast.errors import ClosCastError

SEAL_BYTES = LENGTH_BYTES = 8
BLOCK = 4096
"""Reductions go in multiples of this, so that ranks that compute the same values split them alike
between NumPy's vector and scalar loops, however the packets came."""
LARGEST_REDUCTION = 64 * BLOCK
OPENING = 512
"""Bytes that go with a seal whose reading is to be confirmed: they fit any first packet."""

_NOTHING = memoryview(bytearray())

Combine = Callable[[memoryview, memoryview, bool], None]
"""Reduces the second bytes into the first. The flag puts the second's operands on the left."""
Confirm = Literal["start", "end"] | None
"""What a call waits to hear that its receivers have read: its first seal, or all that it sent."""


class LengthError(ClosCastError):
    """A peer made the same call, but sent another length than this rank awaited."""

    def __init__(self, peer: int, sent: int, awaited: int) -> None:
        self.peer, self.sent, self.awaited = peer, sent, awaited


def seal(number: int, description: str) -> bytes:
    return blake2b(f"{number} {description}".encode(), digest_size=SEAL_BYTES).digest()


class Work(Protocol):
    """What the engine runs for a call: an execution, or something made of several."""

    @property
    def inbound(self) -> int: ...

    @property
    def forwards(self) -> bool: ...

    @property
    def done(self) -> bool: ...

    def advance(self) -> bool: ...

    def awaited(self) -> tuple[set[int], set[int]]: ...

    def excuse(self, peer: int) -> None: ...

    def abandon(self) -> None: ...


class Execution:
    def __init__(
        self,
        program: Program,
        buffers: tuple[memoryview, memoryview],
        readers: Mapping[Conduit, Reader],
        writers: Mapping[Conduit, Writer],
        seal: bytes,
        *,
        combine: Combine | None = None,
        confirm: Confirm = None,
    ) -> None:
        """`buffers` are DATA and RESULT."""
        self.inbound = program.inbound
        """Bytes still to come over the network."""
        self.buffers = (*buffers, _allocate(program.scratch), _allocate(program.staging))
        self.seal = seal
        self.combine = combine
        self.confirm = confirm
        self.followed = program.followed
        self.moved = [0] * program.tasks
        self.finished = [False] * program.tasks
        self.remaining = program.tasks
        self._writers = dict(writers)
        conduits = program.conduits
        self._receiving = [
            _Receiving(conduits[at], at.peer, reader) for at, reader in readers.items()
        ]
        self._queues: list[_Queue] = [
            _Copying(conduits.get(Conduit("local"), []), None),
            *(_Sending(conduits[at], at.peer, writer) for at, writer in writers.items()),
        ]

    def advance(self) -> bool:
        """Do all that can be done now. True if that was anything."""
        progress = False
        while True:
            moved = False
            for receiving in self._receiving:
                if receiving.reader.available:
                    moved |= receiving.run(self)
            for queue in self._queues:
                if queue.tasks:
                    moved |= queue.run(self)
            if not moved:
                return progress
            progress = True

    @property
    def forwards(self) -> bool:
        """Whether it has more to send, which what is to come may be needed for."""
        return any(queue.tasks for queue in self._queues[1:])

    @property
    def done(self) -> bool:
        return not self.remaining and all(writer.done for writer in self._writers.values())

    def awaited(self) -> tuple[set[int], set[int]]:
        """The peers that must send before it can go on, and the ranks that must read."""
        senders = {queue.peer for queue in self._receiving if queue.starved}
        stuck = (writer for writer in self._writers.values() if not writer.done)
        return senders, {rank for writer in stuck for rank in writer.laggards()}

    def excuse(self, peer: int) -> None:
        """Go on without a peer. What it has yet to send stays unwritten."""
        self._writers.pop(Conduit("send", peer), None)
        for queue in (*self._receiving, *self._queues):
            while queue.peer == peer and queue.tasks:
                queue.finish(self)

    def abandon(self) -> None:
        """Let go of the user's buffers."""
        for queue in self._receiving:
            queue.reader.expect(None)

    def limit(self, task: Task) -> int:
        """How far into `task` the earlier tasks let it go. -1 if it may not even start."""
        limit = task.size
        for earlier, offset in task.after:
            if not self.finished[earlier]:
                if offset is None:
                    return -1
                limit = min(limit, max(0, offset + self.moved[earlier]))
        return limit

    def reduce(self, mine: memoryview, incoming: memoryview, task: Task) -> None:
        assert self.combine is not None, "the schedule reduces in a collective that does not"
        self.combine(mine, incoming, task.incoming_first)


class _Queue:
    """The tasks of one conduit."""

    def __init__(self, tasks: list[Task], peer: int | None) -> None:
        self.tasks = tasks[::-1]
        self.peer = peer
        self.sealed = False

    def run(self, execution: Execution) -> bool:
        progress = False
        while self.tasks and self.move(execution, task := self.tasks[-1]):
            progress = True
            if execution.moved[task.number] == task.size:
                self.finish(execution)
        return progress

    def finish(self, execution: Execution) -> None:
        execution.finished[self.tasks.pop().number] = True
        execution.remaining -= 1
        self.sealed = False

    def move(self, execution: Execution, task: Task) -> bool:
        raise NotImplementedError


class _Sending(_Queue):
    def __init__(self, tasks: list[Task], peer: int, writer: Writer) -> None:
        super().__init__(tasks, peer)
        self._writer = writer
        self._started = False

    def move(self, execution: Execution, task: Task) -> bool:
        moved, limit = execution.moved[task.number], execution.limit(task)
        if limit < task.size and limit <= moved:
            return False
        buffer, start, _ = task.reads[0]
        data = execution.buffers[buffer][start + moved : start + limit]
        if self.sealed:
            lent = execution.confirm == "end" and task.number not in execution.followed
            written = self._writer.write(data, task.turn, lent=lent)
            if not written:
                return False
        else:
            opening = execution.confirm == "start" and not self._started
            first = data[: OPENING if opening else WHOLE_WRITE]
            head = execution.seal + task.size.to_bytes(LENGTH_BYTES)
            if not self._writer.write(memoryview(head + first), task.turn):
                return False
            self.sealed, self._started, written = True, True, len(first)
            if opening:
                self._writer.confirm()
        moved = execution.moved[task.number] = moved + written
        if execution.confirm == "end" and moved == task.size and len(self.tasks) == 1:
            self._writer.confirm()
        return True


class _Receiving(_Queue):
    peer: int

    def __init__(self, tasks: list[Task], peer: int, reader: Reader) -> None:
        super().__init__(tasks, peer)
        self.reader = reader
        self._held = False

    @property
    def starved(self) -> bool:
        """It waits for its peer, rather than for an earlier task."""
        return bool(self.tasks) and not self._held

    def move(self, execution: Execution, task: Task) -> bool:
        self._held = False
        if not self.reader.available or not (self.sealed or self._unseal(execution, task)):
            return False
        moved, available = execution.moved[task.number], self.reader.available
        allowed = execution.limit(task) - moved
        size = min(available, allowed, LARGEST_REDUCTION if task.reduce else allowed)
        if task.reduce and moved + size < task.size:
            size -= size % BLOCK
        if size <= 0:
            self._held = available >= min(BLOCK, task.size - moved)
            return not task.size
        buffer, start, _ = task.writes[0]
        target = execution.buffers[buffer][start + moved : start + moved + size]
        if task.reduce:
            self.reader.read_into(incoming := _allocate(size))
            execution.reduce(target, incoming, task)
        else:
            self.reader.read_into(target)
            if size < allowed:
                rest = execution.buffers[buffer][start + moved + size : start + moved + allowed]
                self.reader.expect(rest)
        execution.moved[task.number] += size
        execution.inbound -= size
        return True

    def _unseal(self, execution: Execution, task: Task) -> bool:
        if self.reader.available < SEAL_BYTES + LENGTH_BYTES:
            return False
        if not task.size and execution.limit(task) < 0:
            self._held = True
            return False
        self.sealed = self.reader.skip(execution.seal + task.size.to_bytes(LENGTH_BYTES))
        if not self.sealed and self.reader.skip(execution.seal):
            self.reader.read_into(length := memoryview(bytearray(LENGTH_BYTES)))
            raise LengthError(self.peer, int.from_bytes(length), task.size)
        return self.sealed


class _Copying(_Queue):
    def move(self, execution: Execution, task: Task) -> bool:
        if execution.limit(task) < 0:
            return False
        buffers = execution.buffers
        pieces = [buffers[buffer][start:stop] for buffer, start, stop in task.reads]
        # Joining copies, so that the writes cannot overtake the reads.
        apart = len(pieces) == 1 and task.reads[0].buffer == STAGING
        data, at = pieces[0] if apart else memoryview(b"".join(pieces)), 0
        for buffer, start, stop in task.writes:
            piece, at = data[at : at + stop - start], at + stop - start
            if task.reduce:
                execution.reduce(buffers[buffer][start:stop], piece, task)
            else:
                buffers[buffer][start:stop] = piece
        execution.moved[task.number] = task.size
        return True


def _allocate(size: int) -> memoryview:
    return np.empty(size, np.uint8).data if size else _NOTHING
