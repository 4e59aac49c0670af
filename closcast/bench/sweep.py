"""A benchmark's rows, for each size and library, and their table."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from closcast.agent.world import World
from closcast.bench.backends import Agents, Backend, Gloo, Mpi
from closcast.bench.measure import Row, Trial, measure
from closcast.errors import ClosCastError, InputError

HEADING = (
    f"#{'size':>11} {'count':>11} {'type':>8} {'time':>12} {'algbw':>9} {'busbw':>9} "
    f"{'#wrong':>6} {'link bytes':>12}  backend\n"
    f"#{'(B)':>11} {'(elements)':>11} {'':>8} {'(us)':>12} {'(MB/s)':>9} {'(MB/s)':>9}"
)
_PLACE_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "CLOSCAST_JOB")


def line(row: Row) -> str:
    link_bytes = "-" if row["link_bytes"] is None else row["link_bytes"]
    return (
        f"{row['size']:>12} {row['count']:>11} {row['type']:>8} {row['seconds'] * 1e6:>12.1f} "
        f"{row['algbw'] / 1e6:>9.2f} {row['busbw'] / 1e6:>9.2f} {row['wrong']:>6} "
        f"{link_bytes:>12}  {row['backend']} {row['algorithm']}"
    )


def sweep(
    world: World,
    trial: Trial,
    sizes: Sequence[int],
    backends: Sequence[str],
    algorithms: Sequence[str],
) -> Iterator[Row]:
    """Every rank runs through this. Rank 0's rows are complete."""
    under_mpirun = "OMPI_COMM_WORLD_RANK" in os.environ
    ready: list[Backend] = []
    if "closcast" in backends:
        ready += [Agents(world, algorithm) for algorithm in algorithms]
    if "gloo" in backends:
        ready.append(Gloo(world))
    if "mpi" in backends and under_mpirun:
        ready.append(Mpi())
    for size in sizes:
        for backend in ready:
            yield measure(world, backend, trial, size)
        if "mpi" in backends and not under_mpirun:
            yield from _through_mpirun(world, trial, size) if world.rank == 0 else ()
            world.barrier()


def _through_mpirun(world: World, trial: Trial, size: int) -> list[Row]:
    """Open MPI runs only under its own launcher, so start that on the same hosts."""
    if not shutil.which("mpirun"):
        raise InputError("--backend mpi needs Open MPI's mpirun")
    flags = [word for name, value in asdict(trial).items() for word in (f"--{name}", str(value))]
    bench = ["bench", *flags[1:], "-b", str(size), "-e", str(size), "--backend", "mpi", "--json"]
    environment = {k: v for k, v in os.environ.items() if k not in _PLACE_VARIABLES}
    passed = [name for name in environment if name.startswith(("CLOSCAST_", "MASTER_"))]
    command = ["mpirun", "--host", ",".join(world.hostnames)]
    command += [word for name in passed for word in ("-x", name)]
    command += [sys.executable, "-m", "closcast", *bench]
    ran = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if ran.returncode:
        raise ClosCastError(f"mpirun failed with status {ran.returncode}")
    rows: list[Row] = json.loads(ran.stdout)["rows"]
    return rows
