"""A cluster over time: jobs come and go, share hosts and links, and compete for table room.

A job asks the real planner for its groups when it arrives, waits for the controller, and gives
them back when it ends. Under `prefix` it writes labels, so it needs no group and does not wait. A
job whose group is refused, at the start or after a failure, starts again on unicast.

Equal steps in a row are merged. One that is under way when a link fails ends on its old paths.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from closcast.collectives import Call, choose, schedule
from closcast.errors import InputError
from closcast.fabric import Group
from closcast.fabric.identifiers import number as address_of
from closcast.rules.model.update import Update
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner, PlannerWork
from closcast.rules.plan.record import Wish
from closcast.rules.walk import Walker
from closcast.sim.arrivals import Arrival
from closcast.sim.fluid import Clock
from closcast.sim.job import SimulatedJob
from closcast.sim.multicast import Carriage, by_group, by_labels, groups_of
from closcast.sim.simulator import Simulator, simulable
from closcast.sim.stepped import Stepped

_LABELS_KEPT = 1 << 14
MOST_RUNNING = 1000
"""Jobs at once. More mean that the backlog grows without end, and each event costs ever more."""


@dataclass(frozen=True, slots=True)
class Outcome:
    jobs: int
    seconds: float
    """The mean, from a job's arrival to its end."""
    p99_seconds: float
    link_bytes: int
    """Of all jobs together."""
    peak_flows: int
    """The most flow entries that any switch held at any time. 0 without multicast."""
    peak_jobs: int
    refused: int
    """Jobs that wanted multicast and ran on unicast."""
    carried: dict[str, int]
    """How many jobs each encoding, or unicast, really carried."""


class Cluster:
    def __init__(
        self, simulator: Simulator, options: Options | None, algorithm: str, delay: float
    ) -> None:
        """Without `options` there is no multicast. The simulator's links fail in the run."""
        self._simulator, self._algorithm, self._delay = simulator, algorithm, delay
        self._clock = Clock()
        # The switches hold their unicast rules too, so that every encoding's peak means the same.
        whole = options and replace(options, multicast_only=False)
        self._planner = Planner(simulator.fabric, whole) if whole else None
        self._peak_flows = self._peak_jobs = self._running = self._refused = 0
        self._labelled = lru_cache(_LABELS_KEPT)(self._find_labelled)
        self._link_bytes = 0.0
        self._times: list[float] = []
        self._carried: Counter[str] = Counter()
        self._tick: Callable[[], None] = lambda: None
        if self._planner:
            self._walker = Walker(self._planner.fabric, self._planner.tables)
            self._peak_flows = max(len(table.rules) for table in self._planner.tables.values())

    def run(
        self,
        arrivals: Sequence[Arrival],
        failures: Sequence[tuple[float, int]],
        progress: Callable[[], None],
    ) -> Outcome:
        """A failure is a time and a link. `progress` is called as each job ends."""
        self._tick = progress
        for time, link in failures:
            self._clock.after(time, partial(self._fail, link))
        for number, arrival in enumerate(arrivals):
            self._clock.after(arrival.time, partial(self._arrive, number, arrival))
        self._clock.run()
        return Outcome(
            jobs=len(self._times),
            seconds=float(np.mean(self._times)),
            p99_seconds=float(np.percentile(self._times, 99)),
            link_bytes=round(self._link_bytes),
            peak_flows=self._peak_flows,
            peak_jobs=self._peak_jobs,
            refused=self._refused,
            carried=dict(self._carried.most_common()),
        )

    def _fail(self, link: int) -> None:
        self._simulator.set_down(self._simulator.fabric.down | {link})
        self._labelled.cache_clear()
        if self._planner:
            self._note(self._planner.set_down(self._simulator.fabric.down))
            while self._planner.pending in (PlannerWork.REPAIR, PlannerWork.RETRY):
                self._note(self._planner.work(1000))
            self._walker.fabric = self._planner.fabric

    def _arrive(self, number: int, arrival: Arrival) -> None:
        self._running += 1
        self._peak_jobs = max(self._peak_jobs, self._running)
        if self._running > MOST_RUNNING:
            raise InputError(
                f"over {MOST_RUNNING:,} jobs run at once after {number:,} arrivals, so the fabric "
                "cannot keep up with them: lower the load"
            )
        self._begin(number, arrival, multicast=self._planner is not None)

    def _begin(self, number: int, arrival: Arrival, *, multicast: bool) -> None:
        layout = self._simulator.layout(arrival.hosts)
        layout = layout if multicast else replace(layout, multicast=False)
        call = simulable(Call(arrival.collective, layout, arrival.size, arrival.root))
        asked = self._algorithm != "auto" and (multicast or "multicast" not in self._algorithm)
        made = schedule(call, self._algorithm if asked else choose(call))
        network, planner = self._simulator.network, self._planner
        groups = groups_of(network, made, number, planner.options, self._delay) if planner else {}
        job = self._simulator.job(made, groups, self._carriage, cores_before=None)
        wanted = self._needing_rules(job)

        def fall_back() -> None:
            self._release(job, wanted)
            self._refused += 1
            self._begin(number, arrival, multicast=False)

        def end() -> None:
            self._release(job, wanted)
            self._running -= 1
            self._times.append(self._clock.now - arrival.time)
            self._carried[" ".join(sorted(job.encodings)) or "unicast"] += 1
            self._tick()

        start: Callable[[], None] = Stepped(
            job, self._clock, merged=True, done=end, refused=fall_back
        ).start
        if self._planner and wanted and self._note(self._planner.want(_wishes(wanted))).refused:
            self._release(job, wanted)
            start = fall_back
        self._clock.after(self._delay if wanted else 0, start)

    def _needing_rules(self, job: SimulatedJob) -> list[Group]:
        return [
            group
            for group in {group.name: group for group in job.groups.values()}.values()
            if not all(self._labelled(group.receivers, sender) for sender in group.senders or ())
        ]

    def _find_labelled(self, receivers: Sequence[str], sender: str) -> Carriage | None:
        assert self._planner
        return by_labels(self._simulator.network, self._planner, self._walker, receivers, sender)

    def _carriage(self, group: Group, sender: str) -> Carriage:
        assert self._planner
        rules = self._simulator.network, self._planner, self._walker
        return self._labelled(group.receivers, sender) or by_group(*rules, group, sender)

    def _release(self, job: SimulatedJob, groups: list[Group]) -> None:
        self._link_bytes, job.link_bytes = self._link_bytes + job.link_bytes, 0
        planner = self._planner
        if planner:
            held = filter(None, (planner.groups.get(group.name) for group in groups))
            self._note(planner.want([Wish(address_of(str(group.address)), ()) for group in held]))

    def _note(self, update: Update) -> Update:
        assert self._planner
        for error in self._planner.take_mishaps().values():
            raise error
        fullest = max(len(table.rules) for table in self._planner.tables.values())
        self._peak_flows = max(self._peak_flows, fullest)
        return update


def _wishes(groups: Sequence[Group]) -> list[Wish]:
    """A job's groups come and go with it, and it does without one that finds no room."""
    return [Wish(None, (group,), alone=True, required=frozenset([group.name])) for group in groups]
