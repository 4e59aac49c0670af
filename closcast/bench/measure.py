"""One row of a benchmark: a checked call, then warm-up calls, then timed ones back to back."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TypedDict

import numpy as np

from closcast.agent.arrays import OPS, Array
from closcast.agent.world import World
from closcast.bench.backends import Backend, Case
from closcast.collectives.model import BLOCKED

SETTLE = 0.1
"""Seconds for the last acknowledgements to cross the links before the counters are read."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    collective: str
    iterations: int = 20
    warmup: int = 5
    dtype: str = "float32"
    op: str = "sum"
    root: int = 0


class Row(TypedDict):
    backend: str
    algorithm: str
    size: int
    count: int
    type: str
    seconds: float
    """For one call, on the slowest rank."""
    algbw: float
    """Bytes a second, as is `busbw`."""
    busbw: float
    wrong: int
    link_bytes: int | None
    """For one call, on all of the fabric's links. None without a daemon."""


def measure(world: World, backend: Backend, trial: Trial, size: int) -> Row:
    """Every rank calls this, and rank 0's row is complete. `size` is rounded down to fit."""
    case = _case(world, trial, size)
    call = backend.bind(case)
    wrong = np.array([_count_wrong(world, case, call)])
    for _ in range(trial.warmup):
        call()
    _, overhead = _time(world, backend, call, 0)
    elapsed, carried = _time(world, backend, call, trial.iterations)
    slowest = np.array([elapsed / trial.iterations])
    world.allreduce(slowest, "max")
    world.allreduce(wrong)
    algbw = case.whole.nbytes / float(slowest[0])
    counted = world.rank == 0 and world.daemon is not None
    return Row(
        backend=backend.name,
        algorithm=backend.algorithm(case),
        size=case.whole.nbytes,
        count=case.whole.size,
        type=trial.dtype,
        seconds=float(slowest[0]),
        algbw=algbw,
        busbw=algbw * _bus_factor(trial.collective, world.size),
        wrong=int(wrong[0]),
        link_bytes=max(0, carried - overhead) // trial.iterations if counted else None,
    )


def _time(
    world: World, backend: Backend, call: Callable[[], object], iterations: int
) -> tuple[float, int]:
    """This rank's seconds, and the bytes on the links, those of the barriers around included."""
    before = _link_bytes(world)
    backend.barrier()
    started = time.perf_counter()
    for _ in range(iterations):
        call()
    elapsed = time.perf_counter() - started
    backend.barrier()
    return elapsed, _link_bytes(world) - before


def _link_bytes(world: World) -> int:
    total = 0
    world.barrier()
    if world.rank == 0 and world.daemon:
        time.sleep(SETTLE)
        total = world.daemon.total_link_bytes()
    world.barrier()
    return total


def _bus_factor(collective: str, ranks: int) -> float:
    """What turns algbw into a figure to hold against the link's rate, as in nccl-tests."""
    others = (ranks - 1) / ranks
    return 2 * others if collective == "allreduce" else others if collective in BLOCKED else 1


def _case(world: World, trial: Trial, size: int) -> Case:
    collective, dtype = trial.collective, np.dtype(trial.dtype)
    count = 0 if collective == "barrier" else size // dtype.itemsize
    block = count // world.size
    count = block * world.size if collective in BLOCKED else count
    whole, part = _pattern(world.rank, 0, count, dtype), _pattern(world.rank, 0, block, dtype)
    result = np.zeros(count if collective == "alltoall" else 0, dtype)
    return Case(collective, whole, part, result, trial.root, trial.op)


def _pattern(rank: int, start: int, count: int, dtype: np.dtype[np.generic]) -> Array:
    """Ones and twos, whose sums and products are exact, hashed so that a misplaced block shows."""
    mixed = np.arange(start, start + count, dtype=np.uint32) + np.uint32(rank * 0x9E3779B1 % 2**32)
    mixed *= np.uint32(0x85EBCA6B)
    mixed ^= mixed >> 15
    mixed *= np.uint32(0xC2B2AE35)
    values: Array = (mixed >> 31) + 1
    return values.astype(dtype)


def _count_wrong(world: World, case: Case, call: Callable[[], object]) -> int:
    """Make the call once, and count this rank's wrong elements."""
    rank, ranks, dtype, block = world.rank, range(world.size), case.whole.dtype, case.part.size
    start, count = (rank * block, block) if case.collective in BLOCKED else (0, case.whole.size)
    call()
    if case.collective in ("reduce", "gather") and rank != case.root:
        return 0
    if case.collective in ("broadcast", "scatter"):
        wanted = _pattern(case.root, start, count, dtype)
    elif case.collective in ("reduce", "allreduce", "reduce-scatter"):
        wanted = reduce(OPS[case.op], (_pattern(each, start, count, dtype) for each in ranks))
    else:
        start = start if case.collective == "alltoall" else 0
        wanted = np.concatenate([_pattern(each, start, count, dtype) for each in ranks])
    found = {"scatter": case.part, "reduce-scatter": case.part, "alltoall": case.result}
    return int(np.count_nonzero(found.get(case.collective, case.whole) != wanted))
