"""The collectives, as a program calls them."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from closcast.agent.arrays import Array, Borrowed, divide
from closcast.agent.job import Job
from closcast.agent.lane import Lane
from closcast.agent.multicast import Multicast, Placement
from closcast.collectives import Layout
from closcast.errors import InputError

Buffer = Any
"""A NumPy array, a CPU tensor, or anything with the buffer protocol."""


class Communicator:
    """A set of ranks that make the same collective calls, in the same order.

    Each call returns a future. It is done already, unless the call had `wait=False`; then its
    buffers must be left alone until `result()` returns. Get one from `closcast.init()`.
    """

    def __init__(
        self, job: Job, name: object, ranks: Sequence[int], layout: Layout, placement: Placement
    ) -> None:
        self._job, self._placement = job, placement
        self._lane = Lane(job, name, ranks, layout)
        control = Lane(job, (name, "control"), ranks, replace(layout, multicast=False))
        self._multicast = Multicast(control, self._lane.number + 1, placement)
        self._lane.layout = replace(layout, multicast=self._multicast.usable)
        self._subgroups: list[Communicator] = []
        self._subgroups_made: Counter[tuple[int, ...]] = Counter()

    @property
    def rank(self) -> int:
        return self._lane.rank

    @property
    def size(self) -> int:
        return len(self._lane.ranks)

    @property
    def multicast(self) -> bool:
        """Whether the algorithms that need multicast can run."""
        return self._multicast.usable

    def broadcast(
        self, array: Buffer, root: int = 0, *, algorithm: str = "auto", wait: bool = True
    ) -> Future[None]:
        """Copy the root's `array` into every other rank's."""
        data = Borrowed(array, "array", writable=self._peer(root, "root") != self.rank)
        return self._run("broadcast", wait, data.flat, data, root=root, algorithm=algorithm)

    def allreduce(
        self, array: Buffer, op: str = "sum", *, algorithm: str = "auto", wait: bool = True
    ) -> Future[None]:
        """Combine all ranks' arrays, in place. `op` is sum, product, min, max or average."""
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

    def barrier(self, *, algorithm: str = "auto", wait: bool = True) -> Future[None]:
        """Return once every rank has called this."""
        return self._run("barrier", wait, np.empty(0, np.uint8), None, algorithm=algorithm)

    def send(self, array: Buffer, peer: int, tag: int = 0, *, wait: bool = True) -> Future[None]:
        """Done once `peer` has received it. Messages with one tag arrive in order."""
        data = Borrowed(array, "array", writable=False).flat
        started = self._lane.start_message(data, self.rank, self._other(peer), int(tag))
        return _outcome(started, wait)

    def receive(self, array: Buffer, peer: int, tag: int = 0, *, wait: bool = True) -> Future[None]:
        """Fill `array` with the next message that `peer` sends under this tag."""
        out, peer = Borrowed(array, "array", writable=True), self._other(peer)
        started = self._lane.start_message(out.flat, peer, self.rank, int(tag), out.give_back)
        return _outcome(started, wait)

    def subgroup(self, ranks: Iterable[int]) -> Communicator | None:
        """These ranks, numbered in this order. All of them must call it; any other gets None."""
        members = tuple(self._peer(rank, "rank") for rank in ranks)
        if len(set(members)) < len(members):
            raise InputError(f"a subgroup names each rank once, unlike {list(members)}")
        if self.rank not in members:
            return None
        self._subgroups_made[members] += 1
        lane, in_job = self._lane, [self._lane.ranks[rank] for rank in members]
        name = (lane.name, members, self._subgroups_made[members])
        made = Communicator(self._job, name, in_job, lane.layout.subset(members), self._placement)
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
        if self._lane.closed:
            return []
        self._lane.closed = True
        self._multicast.settle()
        return [self._multicast, *(each for sub in self._subgroups for each in sub._wind_down())]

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
        return _outcome(self._lane.start(collective, work, finish=finish, **how), wait)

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


def _outcome(started: Future[None], wait: bool) -> Future[None]:
    if wait:
        started.result()
    return started
