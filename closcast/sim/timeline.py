"""Sweeps of a cluster over time. Every row meets the same jobs and failures."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np

from closcast.collectives import Call
from closcast.errors import InputError
from closcast.fabric import parse_down
from closcast.sim.arrivals import Arrival, draw, read_trace
from closcast.sim.cluster import Cluster, Outcome
from closcast.sim.placement import Placer
from closcast.sim.sweep import UNICAST, Sweep

_MOST_WORKERS = 4
_ended: Any = None
"""In a worker, the count of jobs that all workers share."""
_JOBS, _SERVERS = 1000, 8
"""By default, how many jobs are drawn, and how many servers each one has."""


@dataclass(frozen=True, slots=True)
class TimelineRow(Outcome):
    load: float | None
    """None for a trace."""
    down: str
    algorithm: str
    asked_encoding: str
    flow_budget: int | None
    tree: str


@dataclass(frozen=True, kw_only=True)
class Timeline:
    sweep: Sweep
    """Its sizes and ranks are what a job's are drawn from."""
    loads: Sequence[float | None] = ()
    trace: str | None = None
    failing: str = ""
    """The links that fail one by one, at random times while jobs arrive."""
    controller_delay: float = 200e-6

    def __post_init__(self) -> None:
        sweep = self.sweep
        if self.trace and self.loads:
            raise InputError("a trace has its own load: give --trace or --load")
        if not all(self.loads):
            raise InputError("the load must be above 0%")
        alone = {"--pipelined": sweep.pipelined, "--trials": sweep.trials > 1}
        alone |= {
            "--check": sweep.checked,
            "--root": sweep.root > 0,
            "--slices": bool(sweep.slices),
        }
        alone |= {f"--placement {sweep.placement}": sweep.placement in ("packed", "every")}
        if unfit := [flag for flag, given in alone.items() if given]:
            raise InputError(f"{unfit[0]} does not go with jobs that arrive over time")

    def run(self, progress: Callable[[int, int], None] = lambda *_: None) -> list[TimelineRow]:
        """The cases run side by side. `progress` is told how many jobs have ended, of how many."""
        streams = {load: self._arrivals(load) for load in self.loads or [None]}
        runs = [(load, streams[load], *case) for load in streams for case in self._cases()]
        total, ended = sum(len(run[1]) for run in runs), multiprocessing.Value("q")
        workers = min(len(runs), os.cpu_count() or 1, _MOST_WORKERS)
        with multiprocessing.Pool(workers, _start_worker, (ended,)) as pool:
            rows = pool.starmap_async(self._run_one, runs, chunksize=1)
            while not rows.ready():
                rows.wait(0.2)
                progress(ended.value, total)
            return rows.get()

    def _run_one(
        self,
        load: float | None,
        arrivals: list[Arrival],
        down: str,
        algorithm: str,
        encoding: str,
        budget: int | None,
        tree: str,
    ) -> TimelineRow:
        sweep = self.sweep
        simulator = sweep.simulator(parse_down(sweep.fabric, down, sweep.seed), sweep.seed)
        options = None if encoding == UNICAST else sweep.options(encoding, budget, tree)
        cluster = Cluster(simulator, options, algorithm, self.controller_delay)
        outcome = asdict(cluster.run(arrivals, self._failures(arrivals[-1].time), _count_job))
        outcome |= {"asked_encoding": encoding, "flow_budget": budget, "tree": tree}
        return TimelineRow(load=load, down=down, algorithm=algorithm, **outcome)

    def _cases(self) -> Iterator[tuple[str, str, str, int | None, str]]:
        sweep = self.sweep
        for down, algorithm, carrier in product(sweep.downs, sweep.algorithms, sweep.carriers()):
            yield down, algorithm, *carrier

    def _arrivals(self, load: float | None) -> list[Arrival]:
        sweep = self.sweep
        placer = Placer(
            sweep.fabric, sweep.hosts, sweep.placement, sweep.ranks_per_host, sweep.seed
        )
        if load is None:
            return read_trace(str(self.trace), sweep.fabric, placer, sweep.collective)
        simulator, servers = sweep.simulator(frozenset(), sweep.seed), len(sweep.fabric.servers)
        usual = min(placer.nics, _SERVERS * len(sweep.fabric.hosts) // servers)

        def least_seconds(job: Arrival) -> float:
            call = Call(job.collective, simulator.layout(job.hosts), job.size, job.root)
            return simulator.lower_bound(call)

        return draw(
            placer,
            sweep.collective,
            jobs=sweep.jobs or _JOBS,
            load=load,
            ranks=[ranks or usual for ranks in sweep.ranks],
            sizes=sweep.sizes,
            least_seconds=least_seconds,
        )

    def _failures(self, end: float) -> list[tuple[float, int]]:
        links = sorted(parse_down(self.sweep.fabric, self.failing, self.sweep.seed))
        times = np.random.default_rng(self.sweep.seed).uniform(0, end, len(links))
        return list(zip(times.tolist(), links, strict=True))


def _start_worker(ended: Any) -> None:
    global _ended
    _ended = ended
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's, which ends the pool.


def _count_job() -> None:
    with _ended.get_lock():
        _ended.value += 1
