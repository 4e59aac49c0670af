"""The simulator: times schedules on a fabric, one job alone or several at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from closcast.collectives.layout import Layout
from closcast.collectives.model import Call, Schedule
from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.sim.bounds import lower_bound
from closcast.sim.costs import Costs
from closcast.sim.fluid import Clock
from closcast.sim.job import SimulatedJob
from closcast.sim.multicast import MOST_SENDERS, Carriage, Multicaster, groups_of, planning_options
from closcast.sim.network import DEFAULT_RATE, Network
from closcast.sim.pipelined import PIECES, Pipelined
from closcast.sim.routing import Router
from closcast.sim.stepped import Stepped

MOST_TRANSFERS = 1 << 23
"""In one step of all the jobs together. They take up to about 3 GB."""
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
    encodings: frozenset[str] = frozenset()
    """Those that carried its multicasts. Under a small budget, not always the one asked for."""


class Simulator:
    """A flow-level model of one fabric. It keeps the routes that it has found between runs."""

    def __init__(
        self, fabric: Fabric, *, costs: Costs | None = None, routing: str = "minimal", seed: int = 0
    ) -> None:
        if not fabric.hosts:
            raise InputError("the fabric has no hosts")
        self.costs = costs or Costs()
        self._router = Router(Network(fabric), routing, seed)
        self._multicaster = lru_cache(_PLANS_KEPT)(Multicaster)

    @property
    def network(self) -> Network:
        return self._router.network

    @property
    def fabric(self) -> Fabric:
        return self.network.fabric

    def set_down(self, links: Iterable[int]) -> None:
        """Have exactly these links down, for the jobs that run now too."""
        self._router.adopt(Network(self.fabric.with_down(links)))

    def layout(self, hosts: Iterable[str] | None = None) -> Layout:
        """A rank on each of `hosts`, by default on all but reducers, with these rates and costs.

        A simulated reducer stands for a switch or a card, and adds as fast as its link.
        """
        names = [h.name for h in self.fabric.hosts if not h.reducer] if hosts is None else hosts
        layout, rates = Layout.of(self.fabric, names), 8 * self.network.capacity
        return replace(
            layout,
            rate=layout.rate or 8 * float(self.network.capacity.min()),
            multicast=layout.kind != "gpus",
            latency=self.costs.latency + 4 * float(self.network.delay.mean()),
            core_cost=self.costs.core,
            nic_cost=self.costs.nic,
            copy_rate=self.costs.copy_rate,
            burst=0,
            reducers=[
                each._replace(
                    rate=float(rates[self.network.uplinks(np.array([each.host]))][0]),
                    uplink_rate=each.uplink_rate or DEFAULT_RATE,
                )
                for each in layout.reducers
                if self.fabric.adjacent[len(self.fabric.switches) + each.host]
            ],
            add_rate=None,
        )

    def run(
        self,
        *schedules: Schedule,
        pipelined: bool = False,
        pieces: int = PIECES,
        encoding: str = "auto",
        tree: str = "default",
        flow_budget: int | None = None,
        over_cover: bool = False,
        overflow: str = "refuse",
        progress: Callable[[], None] = lambda: None,
    ) -> list[Timing]:
        """Start these jobs together, and time each. Unless `pipelined`, steps end in barriers.

        Pipelined, a message is passed on in so many `pieces`. `encoding`, the algorithm `tree`,
        `flow_budget`, `over_cover` and `overflow` shape the multicast rules. `progress` is called
        for each step, or when pipelined for each message.
        """
        _check_memory(schedules)
        options = planning_options(encoding, flow_budget, over_cover, overflow, tree)
        groups = [groups_of(self.network, each, job, options) for job, each in enumerate(schedules)]
        distinct = {group.name: group for own in groups for group in own.values()}
        carry = self._multicaster(self.network, tuple(distinct.values()), options).carriage
        clock = Clock(0 if self._router.routing == "minimal" else _SPRAYED_SLACK)
        jobs: list[SimulatedJob] = []
        for schedule, own in zip(schedules, groups, strict=True):
            job = self.job(schedule, own, carry, sum(len(job.host) for job in jobs))
            jobs.append(job)
            if pipelined:
                clock.after(0, Pipelined(job, clock, progress, pieces).start)
            else:
                clock.after(0, Stepped(job, clock, progress, merged=len(schedules) == 1).start)
        clock.run()
        return list(map(self._timing, jobs))

    def job(
        self,
        schedule: Schedule,
        groups: dict[tuple[int, int], Group],
        carry: Callable[[Group, str], Carriage],
        cores_before: int | None,
    ) -> SimulatedJob:
        return SimulatedJob(schedule, self._router, groups, carry, self.costs, cores_before)

    def lower_bound(self, call: Call) -> float:
        return lower_bound(self.network, call, self.costs.latency)

    def _timing(self, job: SimulatedJob) -> Timing:
        counts = round(job.link_bytes), job.messages, job.steps, frozenset(job.encodings)
        return Timing(job.seconds, self.lower_bound(job.schedule.call), *counts)


def simulable(call: Call) -> Call:
    """The call, without multicast if it would have too many senders to simulate."""
    if call.collective == "broadcast" or call.ranks <= MOST_SENDERS:
        return call
    return replace(call, layout=replace(call.layout, multicast=False))


def _check_memory(schedules: Sequence[Schedule]) -> None:
    """A step says how many transfers it has before they are laid out."""
    if sum(each.call.ranks**2 for each in schedules) <= MOST_TRANSFERS:
        return
    largest = sum(
        max((np.broadcast(*step.columns()).size for step in each.steps()), default=0)
        for each in schedules
    )
    if largest > MOST_TRANSFERS:
        raise InputError(
            f"one step would have {largest:,} transfers, and memory allows {MOST_TRANSFERS:,}: "
            "choose another algorithm, or fewer ranks in all or on each host"
        )
