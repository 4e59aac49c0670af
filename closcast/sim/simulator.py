"""The simulator: times schedules on a fabric, one job alone or several at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from closcast.collectives.layout import Layout
from closcast.collectives.model import Schedule
from closcast.errors import InputError
from closcast.fabric.model import Fabric
from closcast.sim.bounds import lower_bound
from closcast.sim.costs import Costs
from closcast.sim.fluid import Clock
from closcast.sim.job import Job
from closcast.sim.multicast import Multicaster, group_of, planning_options
from closcast.sim.network import Network
from closcast.sim.pipelined import Pipelined
from closcast.sim.routing import Router
from closcast.sim.stepped import Stepped

_PLANS_KEPT = 8
_SPRAYED_SLACK = 0.05
"""Sprayed flows all end at different times, and their routes are only a sample anyway."""


@dataclass(frozen=True, slots=True)
class Timing:
    """How one job fared."""

    seconds: float
    lower_bound_seconds: float
    link_bytes: int
    """Summed over all links and both directions, host links included."""
    messages: int
    """Those that crossed the network. A multicast is one."""
    steps: int


class Simulator:
    """A flow-level model of one fabric. It keeps the routes that it has found between runs."""

    def __init__(
        self, fabric: Fabric, *, costs: Costs | None = None, routing: str = "minimal", seed: int = 0
    ) -> None:
        if not fabric.hosts:
            raise InputError("the fabric has no hosts")
        self.fabric = fabric
        self.costs = costs or Costs()
        self._network = Network(fabric)
        self._router = Router(self._network, routing, seed)
        self._multicaster = lru_cache(_PLANS_KEPT)(partial(Multicaster, self._network))

    def layout(self, hosts: Iterable[str] | None = None) -> Layout:
        """A rank on each of `hosts`, by default on all, with this simulator's rates and costs."""
        names = [host.name for host in self.fabric.hosts] if hosts is None else hosts
        layout = Layout.of(self.fabric, names)
        return replace(
            layout,
            rate=layout.rate or 8 * float(self._network.capacity.min()),
            multicast=layout.kind != "gpus",
            latency=self.costs.latency + 4 * float(self._network.delay.mean()),
            core_cost=self.costs.core,
            nic_cost=self.costs.nic,
            copy_rate=self.costs.copy_rate,
            burst=0,
        )

    def run(
        self,
        *schedules: Schedule,
        pipelined: bool = False,
        encoding: str = "auto",
        flow_budget: int | None = None,
        over_cover: bool = False,
        overflow: str = "refuse",
        progress: Callable[[], None] = lambda: None,
    ) -> list[Timing]:
        """Start these jobs together, and time each. Unless `pipelined`, steps end in barriers.

        `encoding`, `flow_budget`, `over_cover` and `overflow` shape the multicast rules.
        `progress` is called for each step, or when pipelined for each message.
        """
        groups = tuple(group_of(self.fabric, each.call, job) for job, each in enumerate(schedules))
        options = planning_options(encoding, flow_budget, over_cover, overflow)
        multicaster = self._multicaster(groups, options)
        clock = Clock(0 if self._router.routing == "minimal" else _SPRAYED_SLACK)
        jobs: list[Job] = []
        for number, schedule in enumerate(schedules):
            multicast = partial(multicaster.paths, number)
            cores = sum(len(job.host) for job in jobs)
            job = Job(schedule, self._router, multicast, self.costs, cores)
            jobs.append(job)
            if pipelined:
                clock.after(0, Pipelined(job, clock, progress).start)
            else:
                clock.after(0, Stepped(job, clock, progress, alone=len(schedules) == 1).start)
        clock.run()
        return [self._timing(job) for job in jobs]

    def _timing(self, job: Job) -> Timing:
        bound = lower_bound(self._network, job.schedule.call, self.costs.latency)
        return Timing(job.seconds, bound, round(job.link_bytes), job.messages, job.steps)
