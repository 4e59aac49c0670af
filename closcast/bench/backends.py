"""Each library's way to make a collective call, behind one signature."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any, Protocol

from closcast.agent.arrays import Array
from closcast.agent.world import World
from closcast.errors import InputError


@dataclass(frozen=True)
class Case:
    """The arguments of one call. `result` is alltoall's."""

    collective: str
    whole: Array
    part: Array
    result: Array
    root: int
    op: str


class Backend(Protocol):
    name: str

    def bind(self, case: Case) -> Callable[[], object]:
        """The call, ready to be made many times."""

    def barrier(self) -> object: ...

    def algorithm(self, case: Case) -> str: ...


class Agents:
    name = "closcast"

    def __init__(self, world: World, algorithm: str) -> None:
        self._world, self._algorithm = world, algorithm
        self.barrier = world.barrier

    def bind(self, case: Case) -> Callable[[], object]:
        whole, part = case.whole, case.part
        arguments = {
            "broadcast": (whole, case.root),
            "reduce": (whole, case.root, case.op),
            "allreduce": (whole, case.op),
            "allgather": (part, whole),
            "reduce-scatter": (whole, part, case.op),
            "alltoall": (whole, case.result),
            "gather": (part, whole, case.root),
            "scatter": (whole, part, case.root),
            "barrier": (),
        }[case.collective]
        method = getattr(self._world, case.collective.replace("-", "_"))
        return partial(method, *arguments, algorithm=self._algorithm)

    def algorithm(self, case: Case) -> str:
        if self._algorithm != "auto":
            return self._algorithm
        return self._world.choice(case.collective, case.whole, case.root)


class Gloo:
    name = "gloo"

    def __init__(self, world: World) -> None:
        self._torch = _extra("torch", "torch")
        self._dist = dist = self._torch.distributed
        self._world = world
        os.environ.setdefault("GLOO_SOCKET_IFNAME", world.interface.name)
        patience = timedelta(minutes=10)
        place: Any = None
        if world.rank == 0:
            address = world.interface.address
            store = dist.TCPStore(address, 0, None, True, patience, wait_for_workers=False)
            place = (address, store.port)
        place = world.announce(place)
        if world.rank != 0:
            store = dist.TCPStore(*place, None, False, patience)
        dist.init_process_group("gloo", store=store, rank=world.rank, world_size=world.size)
        self.barrier = dist.barrier

    def bind(self, case: Case) -> Callable[[], object]:
        dist, root = self._dist, case.root
        whole, part, result = map(self._torch.from_numpy, (case.whole, case.part, case.result))
        op = getattr(dist.ReduceOp, case.op.upper())
        blocks = list(whole.tensor_split(self._world.size)) if root == self._world.rank else None
        # Before torch 2.13, the two calls on single tensors had the second of these names.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        return {
            "broadcast": partial(dist.broadcast, whole, root),
            "reduce": partial(dist.reduce, whole, root, op),
            "allreduce": partial(dist.all_reduce, whole, op),
            "allgather": partial(gather, whole, part),
            "reduce-scatter": partial(scatter, part, whole, op),
            "alltoall": partial(dist.all_to_all_single, result, whole),
            "gather": partial(dist.gather, part, blocks, root),
            "scatter": partial(dist.scatter, part, blocks, root),
            "barrier": partial(dist.barrier),
        }[case.collective]

    def algorithm(self, case: Case) -> str:
        return "default"


class Mpi:
    """Only for ranks that mpirun started."""

    name = "mpi"

    def __init__(self) -> None:
        self._mpi = _extra("mpi4py.MPI", "mpi")
        self.barrier = self._mpi.COMM_WORLD.Barrier

    def bind(self, case: Case) -> Callable[[], object]:
        mpi, comm = self._mpi, self._mpi.COMM_WORLD
        whole, part, root = case.whole, case.part, case.root
        op = {"sum": mpi.SUM, "product": mpi.PROD, "min": mpi.MIN, "max": mpi.MAX}[case.op]
        reduced = (mpi.IN_PLACE, whole) if comm.rank == root else (whole, None)
        return {
            "broadcast": partial(comm.Bcast, whole, root),
            "reduce": partial(comm.Reduce, *reduced, op, root),
            "allreduce": partial(comm.Allreduce, mpi.IN_PLACE, whole, op),
            "allgather": partial(comm.Allgather, part, whole),
            "reduce-scatter": partial(comm.Reduce_scatter_block, whole, part, op),
            "alltoall": partial(comm.Alltoall, whole, case.result),
            "gather": partial(comm.Gather, part, whole, root),
            "scatter": partial(comm.Scatter, whole, part, root),
            "barrier": partial(comm.Barrier),
        }[case.collective]

    def algorithm(self, case: Case) -> str:
        return "default"


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{error}: install closcast[{extra}] to compare with it") from None
