"""The collectives, as a program calls them."""

from __future__ import annotations

import copy
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from closcast.agent.arrays import Array, Borrowed, divide
from closcast.agent.context import Context
from closcast.agent.job import Job
from closcast.agent.multicast import Multicast, Placement, open_groups
from closcast.agent.reducers.attempt import Crew
from closcast.collectives import Layout
from closcast.errors import InputError
from closcast.fabric.names import some

Buffer = Any
"""A NumPy array, a CPU tensor, or anything with the buffer protocol."""
T = TypeVar("T")


class Communicator:
    """A set of ranks that make the same collective calls, in the same order.

    Each call returns a future. It is done already, unless the call had `wait=False`; then its
    buffers must be left alone until `result()` returns. Get one from `closcast.init()`.
    """

    def __init__(
        self, job: Job, name: object, ranks: Sequence[int], layout: Layout, placement: Placement
    ) -> None:
        self._job, self._placement = job, placement
        self._timeout = job.launch.timeout
        self._context = context = Context(job, name, ranks, layout)
        if len(context.neighbours) + 1 == len(ranks):  # One host needs no network.
            context.layout = replace(layout, reducers=())
        self._groups = open_groups(context, placement)
        self._crew = Crew(context, self._groups[0].address) if context.layout.reducers else None
        context.through_reducers = self._crew.bind if self._crew else None
        self._subgroups: list[Communicator] = []
        self._subgroups_made: Counter[tuple[int, ...]] = Counter()

    @property
    def rank(self) -> int:
        return self._context.rank

    @property
    def size(self) -> int:
        return len(self._context.ranks)

    @property
    def multicast(self) -> bool:
        """Whether the algorithms that need multicast can run."""
        return self._context.layout.multicast

    @property
    def reducers(self) -> list[str]:
        """The hosts that may add for these ranks. Once a call has lost one, there are none."""
        in_use = self._crew and not self._crew.given_up
        return self._placement.reducers_of(self._context.layout) if in_use else []

    @property
    def timeout(self) -> float:
        """Seconds that a call may go without progress. Setting it changes the calls that follow."""
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        if not seconds > 0:
            raise InputError(f"the time-out must be a positive number of seconds: {seconds}")
        self._timeout = seconds

    def with_timeout(self, seconds: float) -> Self:
        """The same communicator with another time-out, as in `comm.with_timeout(5).barrier()`."""
        other = copy.copy(self)
        other.timeout = seconds
        return other

    def broadcast(
        self, array: Buffer, root: int = 0, *, algorithm: str = "auto", wait: bool = True
    ) -> Future[None]:
        """Copy the root's `array` into every other rank's."""
        data = Borrowed(array, "array", writable=self._peer(root, "root") != self.rank)
        return self._run("broadcast", wait, data.flat, data, root=root, algorithm=algorithm)

    def allreduce(
        self, array: Buffer, op: str = "sum", *, algorithm: str = "auto", wait: bool = True
    ) -> Future[None]:
        """Combine all ranks' arrays, in place: sum, product, min, max, average, and, or or xor."""
        data = Borrowed(array, "array", writable=True)
        return self._run("allreduce", wait, data.flat, data, op=op, algorithm=algorithm)

    def reduce(
        self,
        array: Buffer,
        root: int = 0,
        op: str = "sum",
        *,
        algorithm: str = "auto",
        wait: bool = True,
    ) -> Future[None]:
        """Combine all ranks' arrays into the root's. The others' are left as they are."""
        is_root = self._peer(root, "root") == self.rank
        data = Borrowed(array, "array", writable=is_root)
        work, out = (data.flat, data) if is_root else (data.flat.copy(), None)
        return self._run("reduce", wait, work, out, root=root, op=op, algorithm=algorithm)

    def allgather(
        self, part: Buffer, whole: Buffer, *, algorithm: str = "auto", wait: bool = True
    ) -> Future[None]:
        """Fill `whole` with every rank's `part`, in the order of the ranks."""
        mine, out = Borrowed(part, "part", writable=False), Borrowed(whole, "whole", writable=True)
        self._block(out.flat, mine.flat)[:] = mine.flat
        return self._run("allgather", wait, out.flat, out, algorithm=algorithm)

    def gather(
        self,
        part: Buffer,
        whole: Buffer | None,
        root: int = 0,
        *,
        algorithm: str = "auto",
        wait: bool = True,
    ) -> Future[None]:
        """As `allgather`, but only the root has a `whole`."""
        mine = Borrowed(part, "part", writable=False).flat
        is_root = self._peer(root, "root") == self.rank
        out = Borrowed(whole, "whole", writable=True) if is_root else None
        work = out.flat if out else np.empty(self.size * mine.size, mine.dtype)
        self._block(work, mine)[:] = mine
        return self._run("gather", wait, work, out, root=root, algorithm=algorithm)

    def scatter(
        self,
        whole: Buffer | None,
        part: Buffer,
        root: int = 0,
        *,
        algorithm: str = "auto",
        wait: bool = True,
    ) -> Future[None]:
        """Give each rank its block of the root's `whole`."""
        out = Borrowed(part, "part", writable=True)
        if self._peer(root, "root") == self.rank:
            work = Borrowed(whole, "whole", writable=False).flat
        else:
            work = np.empty(self.size * out.flat.size, out.flat.dtype)
        block = self._block(work, out.flat)
        return self._run("scatter", wait, work, out, block, root=root, algorithm=algorithm)

    def reduce_scatter(
        self,
        whole: Buffer,
        part: Buffer,
        op: str = "sum",
        *,
        algorithm: str = "auto",
        wait: bool = True,
    ) -> Future[None]:
        """Combine all ranks' `whole`, and give each rank its block of the result."""
        work = Borrowed(whole, "whole", writable=False).flat.copy()
        out = Borrowed(part, "part", writable=True)
        block = self._block(work, out.flat)
        return self._run("reduce-scatter", wait, work, out, block, op=op, algorithm=algorithm)

    def alltoall(
        self, send: Buffer, receive: Buffer, *, algorithm: str = "auto", wait: bool = True
    ) -> Future[None]:
        """Block j of rank i's `send` becomes block i of rank j's `receive`."""
        data = Borrowed(send, "send", writable=False).flat
        out = Borrowed(receive, "receive", writable=True)
        if (data.size, data.dtype) != (out.flat.size, out.flat.dtype) or data.size % self.size:
            raise InputError(
                f"send and receive must be alike, with a block for each of {self.size} ranks, but "
                f"they hold {data.size} {data.dtype} and {out.flat.size} {out.flat.dtype}"
            )
        data = data.copy() if np.may_share_memory(data, out.flat) else data
        return self._run("alltoall", wait, data, out, result=out.flat, algorithm=algorithm)

    def alltoallv(
        self,
        send: Buffer,
        send_counts: Sequence[int],
        receive: Buffer,
        receive_counts: Sequence[int],
        *,
        wait: bool = True,
    ) -> Future[None]:
        """As `alltoall`, with the elements of each block counted. Blocks lie end to end."""
        data = Borrowed(send, "send", writable=False).flat
        out = Borrowed(receive, "receive", writable=True)
        gives = self._counts(send_counts, data, "send")
        takes = self._counts(receive_counts, out.flat, "receive")
        if (gives[self.rank], data.dtype) != (takes[self.rank], out.flat.dtype):
            raise InputError(
                f"rank {self.rank} sends itself {gives[self.rank]} {data.dtype}, "
                f"but expects {takes[self.rank]} {out.flat.dtype}"
            )
        data = data.copy() if np.may_share_memory(data, out.flat) else data
        started = self._context.start_uneven(
            data, gives, out.flat, takes, out.give_back, self.timeout
        )
        return _outcome(started, wait)

    def barrier(self, *, algorithm: str = "auto", wait: bool = True) -> Future[None]:
        """Return once every rank has called this."""
        return self._run("barrier", wait, np.empty(0, np.uint8), None, algorithm=algorithm)

    def send(self, array: Buffer, peer: int, tag: int = 0, *, wait: bool = True) -> Future[int]:
        """Done once `peer` has received it. Messages with one tag arrive in order."""
        data = Borrowed(array, "array", writable=False).flat
        started = self._context.start_message(
            data, self._other(peer), _tag(tag), sending=True, timeout=self.timeout
        )
        return _outcome(started, wait)

    def receive(
        self, array: Buffer, peer: int | None = None, tag: int = 0, *, wait: bool = True
    ) -> Future[int]:
        """Fill `array` with the next message under this tag, from `peer` or else from any rank.

        The future's result is the sender.
        """
        out = Borrowed(array, "array", writable=True)
        if peer is not None or self.size == 1:
            peer = self._other(peer or 0)
        started = self._context.start_message(
            out.flat, peer, _tag(tag), sending=False, timeout=self.timeout, finish=out.give_back
        )
        return _outcome(started, wait)

    def subgroup(self, ranks: Iterable[int]) -> Communicator | None:
        """These ranks, numbered in this order. All of them must call it; any other gets None."""
        members = tuple(self._peer(rank, "rank") for rank in ranks)
        if len(set(members)) < len(members):
            raise InputError(f"a subgroup names each rank once, unlike {list(members)}")
        if self.rank not in members:
            return None
        self._subgroups_made[members] += 1
        context, in_job = self._context, [self._context.ranks[rank] for rank in members]
        name = (context.name, members, self._subgroups_made[members])
        made = Communicator(
            self._job, name, in_job, context.layout.subset(members), self._placement
        )
        made.timeout = self.timeout
        self._subgroups.append(made)
        return made

    def close(self) -> None:
        """Give back the multicast group, and those of its subgroups."""
        for each in self._wind_down():
            each.leave()
            each.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Communicator: rank {self.rank} of {self.size}>"

    def _wind_down(self) -> list[Multicast]:
        """Take no more calls. Returns the groups that are to be given back."""
        if self._context.closed:
            return []
        self._context.closed = True
        for group in self._groups:
            group.settle()
        return [*self._groups, *(each for sub in self._subgroups for each in sub._wind_down())]

    def _run(
        self,
        collective: str,
        wait: bool,
        work: Array,
        out: Borrowed | None,
        block: Array | None = None,
        **how: Any,
    ) -> Future[None]:
        """Run a schedule on `work`. This rank's result is `out`, once `block` is copied to it."""
        divisor = self.size if how.get("op") == "average" else None
        finish = partial(_finish, out, block, divisor) if out else None
        started = self._context.start(collective, work, finish=finish, timeout=self.timeout, **how)
        return _outcome(started, wait)

    def _counts(self, counts: Sequence[int], whole: Array, name: str) -> tuple[int, ...]:
        found = tuple(map(operator.index, counts))
        if len(found) != self.size or min(found) < 0 or sum(found) != whole.size:
            raise InputError(
                f"{name} needs a count for each of {self.size} ranks, which add up to its "
                f"{whole.size} elements, unlike {some(list(map(str, found)), 8)}"
            )
        return found

    def _block(self, whole: Array, part: Array) -> Array:
        if (whole.size, whole.dtype) != (self.size * part.size, part.dtype):
            raise InputError(
                f"whole must hold {self.size} parts of {part.size} {part.dtype}, "
                f"but holds {whole.size} {whole.dtype}"
            )
        return whole[self.rank * part.size : (self.rank + 1) * part.size]

    def _peer(self, rank: int, role: str) -> int:
        if not hasattr(rank, "__index__") or not 0 <= rank < self.size:
            raise InputError(f"{role} {rank!r} is not one of the ranks 0 to {self.size - 1}")
        return operator.index(rank)

    def _other(self, peer: int) -> int:
        if peer == self.rank:
            raise InputError(f"rank {peer} cannot exchange a message with itself")
        return self._peer(peer, "peer")


def _finish(out: Borrowed, block: Array | None, divisor: int | None) -> None:
    if block is not None:
        out.flat[:] = block
    if divisor:
        divide(out.flat, divisor)
    out.give_back()


def _tag(tag: int) -> int:
    if not -(1 << 63) <= (tag := int(tag)) < 1 << 63:
        raise InputError(f"a tag must fit in 64 bits with a sign, unlike {tag}")
    return tag


def _outcome(started: Future[T], wait: bool) -> Future[T]:
    if wait:
        started.result()
    return started
