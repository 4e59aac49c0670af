"""Importing this registers the `torch.distributed` backend "closcast", for CPU tensors.

Each process group is a job of its own, whose ranks meet through the group's store. So a closcast
group also works beside a default group of another backend.
"""

# torch's stubs list convenience overloads that it never calls on a backend.
# mypy: disable-error-code="override, assignment"

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from closcast.agent.arrays import BFLOAT16, Array
from closcast.agent.job import Card
from closcast.agent.launch import read_launch
from closcast.agent.world import World
from closcast.errors import InputError

__all__: list[str] = []

_OPS = {"SUM": "sum", "PRODUCT": "product", "MIN": "min", "MAX": "max", "AVG": "average"}
_ALLTOALL_TAG = -1

# A DDP hook may wait for a collective inside a callback, so callbacks cannot run in the engine.
_callbacks = ThreadPoolExecutor(thread_name_prefix="closcast-torch")


class _Work(dist.Work):
    """Done when all of `calls` are, and `finish` has put their results in place."""

    def __init__(
        self,
        calls: Sequence[Future[Any]],
        result: list[Tensor],
        finish: Callable[[], None] | None = None,
    ) -> None:
        super().__init__()
        self._result, self._finish = result, finish
        self._done: Future[None] = Future()
        self._follow(list(calls))

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._done.result(timeout.total_seconds() if timeout else None)
        return True

    def is_completed(self) -> bool:
        return self._done.done()

    def is_success(self) -> bool:
        return self._done.done() and self._done.exception() is None

    def result(self) -> list[Tensor]:
        return self._result

    def get_future(self) -> Any:
        signal: torch.futures.Future[None] = torch.futures.Future()
        # DDP crashes on a future that `set_exception` ended, but not on one whose callback raised.
        future = signal.then(lambda _: self.wait() and self._result)
        self._done.add_done_callback(lambda _: _callbacks.submit(signal.set_result, None))
        return future

    def _follow(self, calls: list[Future[Any]]) -> None:
        try:
            while calls and calls[-1].done():
                calls.pop().result()
            if calls:
                calls[-1].add_done_callback(lambda _: self._follow(calls))
                return
            if self._finish:
                self._finish()
        except Exception as error:
            self._done.set_exception(error)
        else:
            self._done.set_result(None)


class _Group(dist.ProcessGroup):
    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]

        def exchange(card: Card) -> list[Card]:
            # A store can outlive its group, and then still holds the cards of the last one.
            meeting = store.add(f"closcast/meetings/{rank}", 1)
            store.set(f"closcast/{meeting}/{rank}", json.dumps(card))
            return [json.loads(store.get(f"closcast/{meeting}/{each}")) for each in range(size)]

        launch = replace(read_launch(os.environ, (rank, size)), timeout=timeout.total_seconds())
        self._comm = World(launch, exchange)
        self._name = self._description = ""

    def getBackendName(self) -> str:
        return "closcast"

    def getGroupName(self) -> str:
        return self._name

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        self._comm.close()

    abort = shutdown

    def barrier(self, opts: Any = None) -> _Work:
        return _Work([self._comm.barrier(wait=False)], [])

    def broadcast(self, tensors: list[Tensor], opts: Any) -> _Work:
        calls = [self._comm.broadcast(_array(t), opts.rootRank, wait=False) for t in tensors]
        return _Work(calls, tensors)

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> _Work:
        calls = [self._comm.allreduce(_array(t), _op(opts), wait=False) for t in tensors]
        return _Work(calls, tensors)

    def reduce(self, tensors: list[Tensor], opts: Any) -> _Work:
        root, op = opts.rootRank, _op(opts)
        return _Work([self._comm.reduce(_array(t), root, op, wait=False) for t in tensors], tensors)

    def all_gather_single_coalesced(
        self, wholes: list[Tensor], parts: list[Tensor], opts: Any = None
    ) -> _Work:
        pairs = zip(map(_array, parts), map(_array, wholes), strict=True)
        return _Work([self._comm.allgather(*pair, wait=False) for pair in pairs], wholes)

    def all_gather_single(self, whole: Tensor, part: Tensor, opts: Any = None) -> _Work:
        return self.all_gather_single_coalesced([whole], [part])

    def allgather(
        self, outputs: list[list[Tensor]], parts: list[Tensor], opts: Any = None
    ) -> _Work:
        whole, finish = self._collector(outputs[0], part := _array(parts[0]))
        return _Work([self._comm.allgather(part, whole, wait=False)], outputs[0], finish)

    def gather(self, outputs: list[list[Tensor]], parts: list[Tensor], opts: Any) -> _Work:
        part, root = _array(parts[0]), opts.rootRank
        if root != self.rank():
            return _Work([self._comm.gather(part, None, root, wait=False)], [])
        whole, finish = self._collector(outputs[0], part)
        return _Work([self._comm.gather(part, whole, root, wait=False)], outputs[0], finish)

    def scatter(self, parts: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> _Work:
        whole = _joined(inputs[0]) if opts.rootRank == self.rank() else None
        call = self._comm.scatter(whole, _array(parts[0]), opts.rootRank, wait=False)
        return _Work([call], parts)

    def reduce_scatter_single_coalesced(
        self, parts: list[Tensor], wholes: list[Tensor], opts: Any = None
    ) -> _Work:
        pairs, op = zip(map(_array, wholes), map(_array, parts), strict=True), _op(opts)
        return _Work([self._comm.reduce_scatter(*pair, op, wait=False) for pair in pairs], parts)

    def reduce_scatter_single(self, part: Tensor, whole: Tensor, opts: Any = None) -> _Work:
        return self.reduce_scatter_single_coalesced([part], [whole], opts)

    def reduce_scatter(
        self, parts: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> _Work:
        whole, part = _joined(inputs[0]), _array(parts[0])
        return _Work([self._comm.reduce_scatter(whole, part, _op(opts), wait=False)], parts)

    def all_to_all_single(
        self, output: Tensor, given: Tensor, takes: list[int], gives: list[int], opts: Any = None
    ) -> _Work:
        if not takes and not gives:
            return _Work([self._comm.alltoall(_array(given), _array(output), wait=False)], [output])
        outputs, inputs = (
            list(torch.split(whole, sizes) if sizes else whole.tensor_split(self.size()))
            for whole, sizes in ((output.detach(), takes), (given.detach(), gives))
        )
        return _Work(self._exchange(outputs, inputs), [output])

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> _Work:
        return _Work(self._exchange(outputs, inputs), outputs)

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> _Work:
        return _Work([self._comm.send(_array(t), peer, tag, wait=False) for t in tensors], tensors)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> _Work:
        calls = [self._comm.receive(_array(t), peer, tag, wait=False) for t in tensors]
        return _Work(calls, tensors)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> _Work:
        raise InputError("the closcast backend receives from a named rank only: give `src`")

    allreduce_coalesced = allreduce
    # The names that these had before torch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _exchange(self, outputs: list[Tensor], inputs: list[Tensor]) -> list[Future[Any]]:
        """An alltoall whose blocks differ in size, as a message between each two ranks."""
        rank, size, calls = self.rank(), self.size(), []
        if not len(outputs) == len(inputs) == size:
            raise InputError(f"alltoall needs an input and an output for each of {size} ranks")
        _fill(_array(outputs[rank]), _array(inputs[rank]))
        for distance in range(1, size):
            to, source = (rank + distance) % size, (rank - distance) % size
            calls += [
                self._comm.send(_array(inputs[to]), to, _ALLTOALL_TAG, wait=False),
                self._comm.receive(_array(outputs[source]), source, _ALLTOALL_TAG, wait=False),
            ]
        return calls

    def _collector(self, outputs: list[Tensor], part: Array) -> tuple[Array, Callable[[], None]]:
        """A buffer for every rank's part, and what copies those to `outputs`."""
        targets = [_array(output) for output in outputs]
        if [(t.size, t.dtype) for t in targets] != [(part.size, part.dtype)] * self.size():
            raise InputError(f"the list must have {self.size()} tensors, each like the input")
        whole = np.empty((self.size(), part.size), part.dtype)

        def finish() -> None:
            for target, block in zip(targets, whole, strict=True):
                _fill(target, block)

        return whole, finish


def _array(tensor: Tensor) -> Array:
    """The tensor's own memory."""
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise InputError("the closcast backend takes dense CPU tensors only")
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.detach().numpy()


def _joined(tensors: list[Tensor]) -> Array:
    return _array(torch.stack([tensor.detach().reshape(-1) for tensor in tensors]))


def _fill(target: Array, source: Array) -> None:
    target[...] = source.reshape(target.shape)


def _op(opts: Any) -> str:
    name = "SUM" if opts is None else getattr(opts, "reduceOp", opts).op.name
    if name not in _OPS:
        raise InputError(f"the closcast backend has no {name}: use one of {', '.join(_OPS)}")
    return _OPS[name]


dist.Backend.register_backend("closcast", _Group, devices=["cpu"])
