"""Jobs that arrive over time: drawn at a given load, or read from a trace."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from closcast.collectives import Call, Layout
from closcast.errors import InputError
from closcast.fabric import Fabric, parse_hosts
from closcast.fabric.reading import read_text
from closcast.fabric.units import parse_size, parse_time
from closcast.fabric.value import Origin, Value, text, whole
from closcast.sim.placement import MOST_RANKS, Placer

MOST_JOBS = 1_000_000
_LARGEST_TRACE = 256 << 20
_COLUMNS = ("version", "time", "size", "ranks", "hosts", "collective", "root")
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
    for count, size in zip(random.choice(ranks, jobs), random.choice(sizes, jobs), strict=True):
        hosts = placer.draw(int(count))
        drawn.append(Arrival(0, collective, int(size), hosts, int(random.integers(count))))
    work = np.mean([least_seconds(job) * len(set(job.hosts)) for job in drawn[:_SAMPLE]])
    times = random.exponential(work / load / placer.nics, jobs).cumsum()
    return [replace(job, time=time) for job, time in zip(drawn, times.tolist(), strict=True)]


def read_trace(path: str, fabric: Fabric, placer: Placer, collective: str) -> list[Arrival]:
    """A CSV file with a row for each job. docs/simulator.md lists the columns."""
    content = read_text(path, _LARGEST_TRACE)
    heading = content.lstrip().partition("\n")[0]
    rows = csv.reader(io.StringIO(content, newline=None), delimiter=max(",;\t", key=heading.count))
    arrivals: list[Arrival] = []
    origin = Origin(path, lambda _: rows.line_num)
    try:
        filled = (cells for row in rows if any(cells := [cell.strip() for cell in row]))
        columns = [name.lower() for name in next(filled, [])]
        header = Value(dict.fromkeys(filter(None, columns)), origin)
        header.check_keys(_COLUMNS, required=["time", "size"])
        if len(header.data) < sum(map(bool, columns)):
            raise header.error("a column is given twice")
        for cells in filled:
            row = Value({n: cell for n, cell in zip(columns, cells, strict=False) if cell}, origin)
            if any(cells[len(columns) :]) or "" in row.data:
                raise row.error("a cell has no column: put quotes around a list of hosts")
            if len(arrivals) == MOST_JOBS:
                raise row.error(f"more than {MOST_JOBS:,} jobs, which is the limit")
            arrivals.append(_arrival(row, fabric, placer, collective))
    except csv.Error as error:
        raise InputError(f"{path}:{rows.line_num}: not valid CSV: {error}") from None
    if not arrivals:
        raise InputError(f"{path}: the trace has no jobs")
    return sorted(arrivals, key=lambda arrival: arrival.time)


def _arrival(row: Value, fabric: Fabric, placer: Placer, collective: str) -> Arrival:
    row.check_version()
    row.check_keys(_COLUMNS, required=["time", "size"])
    given = row.given(
        time=parse_time,
        size=parse_size,
        ranks=whole(1, MOST_RANKS),
        root=whole(0),
        hosts=lambda names: parse_hosts(fabric, text(names)),
        collective=lambda name: text(name).lower().replace("_", "-"),
    )
    ranks, named = given.pop("ranks", None), given.pop("hosts", None)
    if not ranks and not named:
        raise row.error("a job needs its ranks or its hosts")
    try:
        hosts = placer.fill(named, ranks) if named else placer.draw(ranks)
        arrival = Arrival(hosts=hosts, **{"collective": collective, **given})
        Call(arrival.collective, Layout.flat(len(hosts)), arrival.size, arrival.root)
    except InputError as error:
        raise row.error(error) from None
    return arrival
