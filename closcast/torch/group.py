"""The process group: torch's calls, checked and handed to a communicator.

Each group is a job of its own, so it also works beside a default group of another backend. torch
lets Python supply a whole process group but no backend for a device, so the group also answers
for its CPU backend.
"""

# One method here stands for several of the overloads in torch's stubs.
# mypy: disable-error-code="override, assignment"

from __future__ import annotations

import atexit
import math
import os
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from closcast.agent import Communicator
from closcast.agent.arrays import Array
from closcast.agent.launch import read_launch
from closcast.agent.world import World
from closcast.torch import lists
from closcast.torch.devices import by_device, group_of_others
from closcast.torch.errors import BackendError, BackendInputError, runtime_errors
from closcast.torch.hooks import serve_builtin_hooks
from closcast.torch.meeting import locate, meet
from closcast.torch.options import CallOptions, read_options
from closcast.torch.tensors import source, target
from closcast.torch.work import ClosCastWork, Worker, never_compiled, span

LAST_RECEIVES = 5.0
"""Seconds that a group which is destroyed waits for receives. They may never be sent to."""

Tensors = Tensor | Sequence[Tensor]
Nested = Sequence[Tensor] | Sequence[Sequence[Tensor]]


@never_compiled
@by_device(
    """barrier broadcast allreduce allreduce_coalesced reduce allgather allgather_coalesced gather
    scatter reduce_scatter alltoall send recv recv_anysource _start_coalescing _end_coalescing
    all_gather_single all_gather_single_coalesced _allgather_base allgather_into_tensor_coalesced
    reduce_scatter_single reduce_scatter_single_coalesced _reduce_scatter_base
    reduce_scatter_tensor_coalesced all_to_all_single alltoall_base _get_backend"""
)
class ClosCastProcessGroup(dist.ProcessGroup):
    supports_splitting = supports_coalescing = supports_time_estimate = False

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._others = group_of_others()
        serve_builtin_hooks(ClosCastProcessGroup)
        with runtime_errors():
            launch = read_launch(os.environ, (rank, size))
            launch = locate(store, replace(launch, timeout=timeout.total_seconds()))
            self._comm = World(launch, partial(meet, store, launch))
            # The store may live in rank 0, which must not leave while another rank reads it.
            self._comm.barrier()
        self._store, self._worker = store, Worker()
        self._has_reducers = bool(self._comm.reducers)
        self._name = self._description = ""
        self._calls = 0
        self._messages: dict[Future[int], bool] = {}
        """Those in progress, and whether each is a send."""
        self._coalesced: list[Future[Any]] | None = None
        self._open, self._process = True, os.getpid()
        atexit.register(self._leave)

    def name(self) -> str:
        return "closcast"

    getBackendName = _get_backend_name = name

    def getGroupName(self) -> str:
        return self._name

    def _set_group_name(self, name: str) -> None:
        self._name = name
        if self._others:
            self._others._set_group_name(name)

    def getGroupDesc(self) -> str:
        return self._description

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *(self._others._device_types if self._others else ())]

    def _get_backend(self, device: torch.device) -> ClosCastProcessGroup:
        if torch.device(device).type != "cpu":
            raise BackendInputError(f"the closcast backend takes CPU tensors only, not {device}")
        return self

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def set_timeout(self, timeout: timedelta) -> None:
        with runtime_errors():
            self._comm.timeout = timeout.total_seconds()

    _set_default_timeout = set_timeout

    def shutdown(self) -> None:
        """Finish the calls in progress, and leave."""
        self._open = False
        self._worker.join()
        messages = self._messages.copy()
        futures.wait([message for message, sending in messages.items() if sending])
        futures.wait(messages, LAST_RECEIVES)
        if self._others:
            self._others.shutdown()
        self._leave()

    def abort(self) -> None:
        """Leave at once. Calls in progress fail, on every rank."""
        if self._others:
            self._others.abort()
        self._leave()

    def _leave(self) -> None:
        if os.getpid() == self._process:
            atexit.unregister(self._leave)
            self._open = False
            self._comm.close()
            self._worker.join()

    def barrier(self, *values: Any, **named: Any) -> ClosCastWork:
        return self._run("barrier", read_options("", values, named), [], Communicator.barrier)

    def broadcast(self, tensors: Tensors, *values: Any, **named: Any) -> ClosCastWork:
        how, tensors = read_options("root", values, named), _listed(tensors)
        arguments = _targets(tensors), how.root, how.root_tensor
        return self._run("broadcast", how, tensors, lists.broadcast, *arguments)

    def allreduce(self, tensors: Tensors, *values: Any, **named: Any) -> ClosCastWork:
        how, tensors = read_options("op", values, named), _listed(tensors)
        if not all(tensor.is_sparse and tensor.is_cpu for tensor in tensors):
            return self._run("all_reduce", how, tensors, lists.allreduce, _targets(tensors), how.op)
        if how.op != "sum":
            raise BackendInputError(f"sparse tensors have a sum only, and no {how.op}")
        return self._run("sparse_all_reduce", how, tensors, lists.allreduce_sparse, tensors)

    def allreduce_coalesced(self, tensors: Tensors, *values: Any, **named: Any) -> ClosCastWork:
        how, tensors = read_options("op", values, named), _listed(tensors)
        arrays = _targets(tensors)
        return self._run("all_reduce", how, tensors, lists.allreduce_each, arrays, how.op)

    def reduce(self, tensors: Tensors, *values: Any, **named: Any) -> ClosCastWork:
        how, tensor = read_options("root op", values, named), _only(tensors)
        arguments = target(tensor), how.root, how.op
        return self._run("reduce", how, [tensor], Communicator.reduce, *arguments)

    def allgather(
        self, outputs: Nested, parts: Tensors, *values: Any, **named: Any
    ) -> ClosCastWork:
        how, mine, rows = read_options("", values, named), _sources(parts), _rows(outputs)
        calls = [(_targets(row), mine) for row in rows]
        return self._run("all_gather", how, _flat(rows), _each, lists.allgather, calls)

    def allgather_coalesced(
        self, outputs: Nested, parts: Tensors, *values: Any, **named: Any
    ) -> ClosCastWork:
        how, flat = read_options("", values, named), _flat(_rows(outputs))
        return self._run("all_gather", how, flat, lists.allgather, _targets(flat), _sources(parts))

    def all_gather_single(
        self, wholes: Tensors, parts: Tensors, *values: Any, **named: Any
    ) -> ClosCastWork:
        how, calls = read_options("", values, named), _pairs(parts, wholes)
        return self._run_each("all_gather", how, _listed(wholes), Communicator.allgather, calls)

    def gather(self, outputs: Nested, parts: Tensors, *values: Any, **named: Any) -> ClosCastWork:
        how, flat = read_options("root", values, named), _flat(_rows(outputs))
        arguments = list(map(target, flat)), source(_only(parts)), how.root
        return self._run("gather", how, flat, lists.gather, *arguments)

    def scatter(self, parts: Tensors, inputs: Nested, *values: Any, **named: Any) -> ClosCastWork:
        how, part = read_options("root", values, named), _only(parts)
        arguments = target(part), list(map(source, _flat(_rows(inputs)))), how.root
        return self._run("scatter", how, [part], lists.scatter, *arguments)

    def reduce_scatter(
        self, parts: Tensors, inputs: Nested, *values: Any, **named: Any
    ) -> ClosCastWork:
        how, part = read_options("op", values, named), _only(parts)
        arguments = target(part), _sources(_flat(_rows(inputs))), how.op
        return self._run("reduce_scatter", how, [part], lists.reduce_scatter, *arguments)

    def reduce_scatter_single(
        self, parts: Tensors, wholes: Tensors, *values: Any, **named: Any
    ) -> ClosCastWork:
        how = read_options("op", values, named)
        step = partial(Communicator.reduce_scatter, op=how.op)
        return self._run_each("reduce_scatter", how, _listed(parts), step, _pairs(wholes, parts))

    def all_to_all_single(
        self,
        output: Tensor,
        given: Tensor,
        takes: list[int],
        gives: list[int],
        *values: Any,
        **named: Any,
    ) -> ClosCastWork:
        # Even blocks go the same way as uneven ones: a rank cannot know what the others have.
        sent = source(given), self._counts(given, gives)
        received = target(output), self._counts(output, takes)
        how = read_options("", values, named)
        return self._run("all_to_all", how, [output], Communicator.alltoallv, *sent, *received)

    def alltoall(
        self, outputs: Tensors, inputs: Tensors, *values: Any, **named: Any
    ) -> ClosCastWork:
        how, arguments = read_options("", values, named), (_targets(outputs), _sources(inputs))
        return self._run("all_to_all", how, _listed(outputs), lists.alltoall, *arguments)

    all_gather_single_coalesced = all_gather_single
    reduce_scatter_single_coalesced = reduce_scatter_single
    # The names that these had before torch 2.13.
    _allgather_base = allgather_into_tensor_coalesced = all_gather_single
    _reduce_scatter_base = reduce_scatter_tensor_coalesced = reduce_scatter_single
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> ClosCastWork:
        return self._mail(_only(tensors), peer, tag, sending=True)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> ClosCastWork:
        return self._mail(_only(tensors), peer, tag, sending=False)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> ClosCastWork:
        return self._mail(_only(tensors), None, tag, sending=False)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> ClosCastWork:
        calls, self._coalesced = self._coalesced or [], None
        return ClosCastWork(self._worker.submit(lambda: [call.result() for call in calls]), [])

    def _run(
        self,
        name: str,
        how: CallOptions,
        result: Sequence[Tensor],
        step: Callable[..., object],
        *arguments: object,
        arrays: Sequence[Array] = (),
    ) -> ClosCastWork:
        if not self._open:
            raise BackendError("the process group was destroyed")
        self._calls += 1
        comm = self._comm.with_timeout(how.timeout or self._comm.timeout)
        return self._work(
            name, self._worker.submit(partial(step, comm, *arguments), arrays), result
        )

    def _run_each(
        self,
        name: str,
        how: CallOptions,
        result: Sequence[Tensor],
        step: Callable[..., object],
        calls: Sequence[tuple[Array, Array]],
    ) -> ClosCastWork:
        """With reducers, FSDP's allgather and reduce-scatter gain by running at the same time."""
        if len(calls) > 1 or not self._has_reducers:
            return self._run(name, how, result, _each, step, calls)
        return self._run(name, how, result, partial(step, wait=False), *calls[0], arrays=calls[0])

    def _mail(self, tensor: Tensor, peer: Any, tag: int, *, sending: bool) -> ClosCastWork:
        with runtime_errors():
            if sending:
                message = self._comm.send(source(tensor), peer, tag, wait=False)
            else:
                message = self._comm.receive(target(tensor), peer, tag, wait=False)
        self._messages[message] = sending
        message.add_done_callback(self._messages.pop)
        return self._work("send" if sending else "recv", message, [tensor])

    def _work(self, name: str, done: Future[Any], result: Sequence[Tensor]) -> ClosCastWork:
        if self._coalesced is not None:
            self._coalesced.append(done)
        with span(name):
            return ClosCastWork(done, result)

    def _counts(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        """The elements of each rank's block, given its rows. No rows mean equal blocks."""
        if not tensor.dim() or (not rows and len(tensor) % self.size()):
            raise BackendInputError(
                f"a tensor of shape {list(tensor.shape)} has no equal block for each of "
                f"{self.size()} ranks: give the split sizes"
            )
        rows = rows or [len(tensor) // self.size()] * self.size()
        return [count * math.prod(tensor.shape[1:]) for count in rows]


def _each(
    comm: Communicator, step: Callable[..., object], calls: Sequence[Sequence[object]]
) -> None:
    for arguments in calls:
        step(comm, *arguments)


def _listed(tensors: Tensors) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    if not tensors:
        raise BackendInputError("the list of tensors is empty")
    return list(tensors)


def _only(tensors: Tensors) -> Tensor:
    if len(listed := _listed(tensors)) > 1:
        raise BackendInputError(f"this call takes one tensor, not a list of {len(listed)}")
    return listed[0]


def _rows(tensors: Any) -> list[list[Tensor]]:
    """A list of lists, for which torch's short forms give one list."""
    return [list(tensors)] if tensors and isinstance(tensors[0], Tensor) else list(tensors)


def _flat(rows: list[list[Tensor]]) -> list[Tensor]:
    return [tensor for row in rows for tensor in row]


def _sources(tensors: Tensors) -> list[Array]:
    return list(map(source, _listed(tensors)))


def _targets(tensors: Tensors) -> list[Array]:
    return list(map(target, _listed(tensors)))


def _pairs(inputs: Tensors, outputs: Tensors) -> list[tuple[Array, Array]]:
    sources, targets = _sources(inputs), _targets(outputs)
    if len(sources) != len(targets):
        raise BackendInputError(f"there are {len(sources)} inputs for {len(targets)} outputs")
    return list(zip(sources, targets, strict=True))
