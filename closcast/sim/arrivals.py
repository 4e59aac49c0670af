"""Jobs that arrive over time: drawn at a given load, or read from a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from closcast.collectives import Call, Layout
from closcast.errors import InputError
from closcast.fabric import Fabric, parse_hosts
from closcast.fabric.csvfile import CsvTable
from closcast.fabric.reading import read_text
from closcast.fabric.units import parse_size, parse_time
from closcast.fabric.value import Origin, Value, text, whole
from closcast.sim.placement import MOST_RANKS, Placer

MOST_JOBS = 1_000_000
MOST_PLACED = 100_000_000
"""The ranks of all jobs together. Each one's host is kept, in 8 bytes."""
_LARGEST_TRACE = 256 << 20
_REQUIRED = ("time", "size")
_NUMBERS = (*_REQUIRED, "ranks", "root", "version")
_COLUMNS = (*_NUMBERS, "hosts", "collective")
_SAMPLE = 200
"""Jobs whose work is averaged, to turn a load into a rate of arrivals."""


@dataclass(frozen=True, slots=True)
class Arrival:
    """A job, which makes one call."""

    time: float
    collective: str
    size: int
    hosts: Sequence[str]
    """Of each rank."""
    root: int = 0


def draw(
    placer: Placer,
    collective: str,
    *,
    jobs: int,
    load: float,
    ranks: Sequence[int],
    sizes: Sequence[int],
    least_seconds: Callable[[Arrival], float],
) -> list[Arrival]:
    """A Poisson process. At a `load` of 1, ideal jobs would keep every NIC busy all the time."""
    if jobs > MOST_JOBS:
        raise InputError(f"that is {jobs:,} jobs, and the limit is {MOST_JOBS:,}")
    random, drawn = placer.random, []
    counts = random.choice(ranks, jobs)
    _check_ranks(sum(counts.tolist()))
    for count, size in zip(counts, random.choice(sizes, jobs), strict=True):
        hosts = placer.draw(int(count))
        drawn.append(Arrival(0, collective, int(size), hosts, int(random.integers(count))))
    work = np.mean([least_seconds(job) * len(set(job.hosts)) for job in drawn[:_SAMPLE]])
    times = random.exponential(work / load / placer.nics, jobs).cumsum()
    return [replace(job, time=time) for job, time in zip(drawn, times.tolist(), strict=True)]


def read_trace(path: str, fabric: Fabric, placer: Placer, collective: str) -> list[Arrival]:
    """A CSV file with a row for each job. docs/simulator.md lists the columns."""
    table = CsvTable(path, read_text(path, _LARGEST_TRACE), _COLUMNS, _REQUIRED, _NUMBERS)
    if table.has_more_rows_than(MOST_JOBS):
        raise InputError(f"{path}: more than {MOST_JOBS:,} jobs, which is the limit")
    members: dict[str, Any] = {
        "ranks": whole(1, MOST_RANKS),
        "hosts": lru_cache(1024)(lambda names: parse_hosts(fabric, text(names))),
    }
    asked = (row.given(**members) for row in table)
    total = sum(job.get("ranks") or len(job.get("hosts", ())) for job in asked)
    Value(total, Origin(path)).read(_check_ranks)
    arrivals = [_arrival(row, row.given(**members), placer, collective) for row in table]
    if not arrivals:
        raise InputError(f"{path}: the trace has no jobs")
    return sorted(arrivals, key=lambda arrival: arrival.time)


def _check_ranks(total: int) -> None:
    if total > MOST_PLACED:
        raise InputError(f"the jobs have {total:,} ranks in all, and the limit is {MOST_PLACED:,}")


def _arrival(row: Value, members: dict[str, Any], placer: Placer, collective: str) -> Arrival:
    row.check_version()
    row.check_keys(_COLUMNS, _REQUIRED)
    given = row.given(
        time=parse_time,
        size=parse_size,
        root=whole(0),
        collective=lambda name: text(name).lower().replace("_", "-"),
    )
    ranks, named = members.get("ranks", 0), members.get("hosts")
    if not ranks and not named:
        raise row.error("a job needs its ranks or its hosts")
    try:
        hosts = placer.fill(named, ranks or None) if named else placer.draw(ranks)
        arrival = Arrival(hosts=hosts, **{"collective": collective, **given})
        Call(arrival.collective, Layout.flat(len(hosts)), arrival.size, arrival.root)
    except InputError as error:
        raise row.error(error) from None
    return arrival
