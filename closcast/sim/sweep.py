"""Sweeps: every combination of some settings, each over several seeded trials.

Within a trial, all algorithms and sizes meet the same failed links and the same placement.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from closcast.collectives import (
    Call,
    Layout,
    Schedule,
    algorithms_for,
    check,
    choose,
    schedule,
)
from closcast.errors import InputError
from closcast.fabric import Fabric, parse_down
from closcast.rules.options import Options
from closcast.sim.costs import Costs
from closcast.sim.multicast import planning_options
from closcast.sim.pipelined import PIECES
from closcast.sim.placement import Allocation, Placer
from closcast.sim.simulator import Simulator, Timing, simulable
from closcast.trees import find_algorithm

MOST_CHECKED = 256
UNICAST = "unicast"
"""As an encoding, it stands for the same jobs without multicast."""

Progress = Callable[[str], None]
"""Is told that one more of the `runs`, or of the `steps`, is done."""


@dataclass(frozen=True, slots=True)
class SweepRow:
    """One combination. Its figures are means over all jobs of all trials, unless they say not."""

    collective: str
    algorithm: str
    chosen: str
    """What `auto` took; otherwise the algorithm again."""
    encoding: str
    """What really carried the multicasts. Empty if there are none."""
    asked_encoding: str
    flow_budget: int | None
    size: int
    ranks: int
    down: str
    hosts: str
    """Empty unless the placement is `every`."""
    seconds: float
    p99_seconds: float
    lower_bound_seconds: float
    link_bytes: int
    messages: int
    steps: int
    samples: int
    tree: str
    """The tree algorithm. Empty if there are no multicasts."""


class _Scene(NamedTuple):
    down: str
    simulator: Simulator
    layouts: list[Layout]
    seed: int


class _Case(NamedTuple):
    down: str
    ranks: int
    hosts: str
    size: int
    algorithm: str
    asked_encoding: str
    flow_budget: int | None
    tree: str


@dataclass(frozen=True, kw_only=True)
class Sweep:
    fabric: Fabric
    collective: str
    algorithms: Sequence[str] = ("auto",)
    sizes: Sequence[int]
    ranks: Sequence[int | None] = (None,)
    downs: Sequence[str] = ("",)
    encodings: Sequence[str] = ("auto",)
    hosts: Sequence[str] = ()
    ranks_per_host: int | None = None
    jobs: int | None = None
    placement: str = "packed"
    trials: int = 1
    root: int = 0
    slices: int | None = None
    routing: str = "minimal"
    costs: Costs = field(default_factory=Costs)
    trees: Sequence[str] = ("default",)
    flow_budgets: Sequence[int | None] = (None,)
    over_cover: bool = False
    overflow: str = "refuse"
    pipelined: bool = False
    pieces: int = PIECES
    checked: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        """A slip in the last setting must not wait for the others' runs."""
        for tree in self.trees:
            find_algorithm(tree)
        for encoding in set(self.encodings) - {UNICAST}:
            self.options(encoding, None, "default")
        for down in self.downs:
            parse_down(self.fabric, down, self.seed)

    def options(self, encoding: str, flow_budget: int | None, tree: str) -> Options:
        return planning_options(encoding, flow_budget, self.over_cover, self.overflow, tree)

    def carriers(self) -> Iterator[tuple[str, int | None, str]]:
        """Each encoding, with each budget and tree algorithm that it heeds."""
        for encoding in self.encodings:
            if encoding == UNICAST:
                yield encoding, None, ""
            else:
                trees = ["optimal"] if encoding == "optimal" else self.trees
                yield from product([encoding], self.flow_budgets, trees)

    def simulator(self, down: frozenset[int], seed: int) -> Simulator:
        fabric = self.fabric.with_down(down)
        return Simulator(fabric, costs=self.costs, routing=self.routing, seed=seed)

    def runs(self) -> int:
        """How many times `run` will report one."""
        placed = sum(len(self._allocations(ranks, self.seed)) for ranks in self.ranks)
        return len(self.downs) * self.trials * placed * len(self.sizes)

    def run(self, progress: Progress = lambda what: None) -> list[SweepRow]:
        if UNICAST in self.encodings:
            raise InputError("--encoding unicast needs --load or --trace: name an --algorithm")
        timings: dict[_Case, list[Timing]] = defaultdict(list)
        chosen: dict[_Case, set[str]] = defaultdict(set)
        for scene, size in ((scene, size) for scene in self._scenes() for size in self.sizes):
            for case, names, samples in self._compare(scene, size, progress):
                chosen[case].update(names)
                timings[case] += samples
            progress("runs")
        return [self._row(case, chosen[case], samples) for case, samples in timings.items()]

    def _compare(
        self, scene: _Scene, size: int, progress: Progress
    ) -> Iterator[tuple[_Case, list[str], list[Timing]]]:
        calls = [
            Call(self.collective, layout, size, self.root, scene.seed, self.slices)
            for layout in scene.layouts
        ]
        hosts = self._host_names(scene.layouts[0]) if self.placement == "every" else ""
        for algorithm in self._algorithms(calls):
            names = [
                choose(simulable(call)) if algorithm == "auto" else algorithm for call in calls
            ]
            schedules = list(map(self._schedule, calls, names))
            carriers = self.carriers() if any(map(_multicasts, schedules)) else [("", None, "")]
            for encoding, budget, tree in carriers:
                timings = scene.simulator.run(
                    *schedules,
                    pipelined=self.pipelined,
                    encoding=encoding or "auto",
                    pieces=self.pieces,
                    tree=tree or "default",
                    flow_budget=budget,
                    over_cover=self.over_cover,
                    overflow=self.overflow,
                    progress=partial(progress, "steps"),
                )
                settings = size, algorithm, encoding, budget, tree
                yield _Case(scene.down, calls[0].ranks, hosts, *settings), names, timings

    def _algorithms(self, calls: list[Call]) -> list[str]:
        """As asked, where `all` stands for those that serve every job."""
        names = [name for name in self.algorithms if name != "all"]
        if "all" in self.algorithms:
            serving = [algorithms_for(simulable(call)) for call in calls]
            names += [name for name in serving[0] if all(name in some for some in serving)]
        return list(dict.fromkeys(names))

    def _scenes(self) -> Iterator[_Scene]:
        """Each damaged fabric, with each way that the jobs are placed on it."""
        simulator = None
        for down, seed in product(self.downs, range(self.seed, self.seed + self.trials)):
            failed = parse_down(self.fabric, down, seed)
            if simulator is None or simulator.fabric.down != failed:
                simulator = self.simulator(failed, seed)
            for ranks in self.ranks:
                for allocation in self._allocations(ranks, seed):
                    yield _Scene(down, simulator, list(map(simulator.layout, allocation)), seed)

    def _allocations(self, ranks: int | None, seed: int) -> list[Allocation]:
        placer = Placer(self.fabric, self.hosts, self.placement, self.ranks_per_host, seed)
        return placer.allocations(self.jobs or 1, ranks)

    def _schedule(self, call: Call, algorithm: str) -> Schedule:
        made = schedule(call, algorithm)
        if self.checked:
            if call.ranks > MOST_CHECKED:
                raise InputError(f"--check takes at most {MOST_CHECKED} ranks: give --ranks")
            check(made)
        return made

    def _host_names(self, layout: Layout) -> str:
        return " ".join(dict.fromkeys(self.fabric.hosts[host].name for *_, host in layout.places))

    def _row(self, case: _Case, chosen: set[str], samples: list[Timing]) -> SweepRow:
        seconds = [sample.seconds for sample in samples]
        return SweepRow(
            collective=self.collective,
            chosen=" ".join(sorted(chosen)),
            encoding=" ".join(sorted(set().union(*(sample.encodings for sample in samples)))),
            **case._asdict(),
            seconds=float(np.mean(seconds)),
            p99_seconds=float(np.percentile(seconds, 99)),
            lower_bound_seconds=float(np.mean([sample.lower_bound_seconds for sample in samples])),
            link_bytes=sum(sample.link_bytes for sample in samples) // len(samples),
            messages=sum(sample.messages for sample in samples) // len(samples),
            steps=sum(sample.steps for sample in samples) // len(samples),
            samples=len(samples),
        )


def trees_differ(rows: Sequence[Any]) -> bool:
    """Whether tree algorithms were swept. The encoding `optimal` brings its own."""
    return len({row.tree for row in rows if row.asked_encoding != "optimal"} - {""}) > 1


def _multicasts(made: Schedule) -> bool:
    steps = made.steps(0) if made.call.layout.multicast else ()
    return any(np.any(np.less(step.dst, 0)) for step in steps)
