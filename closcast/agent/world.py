"""The communicator of all a job's ranks, and how a process gets it."""

from __future__ import annotations

import atexit
import os
from dataclasses import asdict, replace
from typing import Any

from closcast.agent.arrays import Array
from closcast.agent.communicator import Communicator
from closcast.agent.context import Context
from closcast.agent.job import Exchange, Job
from closcast.agent.launch import Launch, read_launch
from closcast.agent.multicast import Placement
from closcast.agent.reducers.hiring import hire
from closcast.agent.settings import Member
from closcast.collectives import Layout, choose
from closcast.errors import ClosCastError


def init(
    *, timeout: float | None = None, api: str | None = None, interface: str | None = None
) -> Communicator:
    """Join the job that `closcast run`, torchrun, mpirun or srun started this process in.

    A call that makes no progress for `timeout` seconds fails. `api` is the daemon's address, and
    `interface` the name or address of the fabric's. The defaults are `CLOSCAST_TIMEOUT` (or 300),
    `CLOSCAST_API` and `CLOSCAST_INTERFACE`.
    """
    return join(timeout=timeout, api=api, interface=interface)


def join(**given: Any) -> World:
    """`given` holds fields of the launch. Those that are not None override the environment."""
    given = {name: value for name, value in given.items() if value is not None}
    return World(replace(read_launch(os.environ), **given))


class World(Communicator):
    """What it has beyond a communicator is for closcast's own tools."""

    def __init__(self, launch: Launch, exchange: Exchange | None = None) -> None:
        job = Job(launch, exchange)
        try:
            super().__init__(job, "world", range(job.launch.size), *_place(job))
        except BaseException:
            job.engine.close()
            raise
        self.daemon, self.interface = job.daemon, job.engine.udp.interface
        self.hostnames = [card["hostname"] for card in job.cards]
        self.present = job.present
        self.absent = sorted(set(range(launch.size)).difference(job.present))
        """Both are by the launcher's numbers, which differ from ours only if a rank is absent."""
        self.announce = self._context.announce
        self._process = os.getpid()
        atexit.register(self.close)

    def choice(self, collective: str, array: Array, root: int = 0) -> str:
        """The algorithm that `auto` takes for this whole buffer."""
        name = choose(self._context.call(collective, array.size, array.dtype, root))
        if name == "reducers" and self._crew and self._crew.given_up:
            return choose(self._crew.side.call(collective, array.size, array.dtype, root))
        return name

    def go_on_without_failed_ranks(self) -> None:
        """From now on rank 0 drops a rank that fails. The others may exchange only with rank 0."""
        self._job.engine.watch.expendable = True

    @property
    def dropped(self) -> dict[int, str]:
        """On rank 0, what became of each rank that it dropped."""
        return self._job.engine.watch.dropped

    @property
    def deaf(self) -> set[int]:
        """The ranks that this one's multicast has stopped reaching, and that get copies instead."""
        engine = self._job.engine
        outboxes = engine.endpoint.outboxes
        return engine.run(lambda: {rank for box in outboxes.values() for rank in box.deaf})

    def close(self) -> None:
        """Leave the job, once all that this rank sent has arrived. It happens at exit too."""
        if self._context.closed or os.getpid() != self._process:
            return
        atexit.unregister(self.close)
        groups = self._wind_down()
        self._job.engine.close()
        for group in groups:
            group.release()


def _place(job: Job) -> tuple[Layout, Placement]:
    """Where the ranks are. Rank 0 asks the daemon for all, so that they cannot hear differently."""
    hosts: dict[str, int] = {}
    places = [(0, 0, hosts.setdefault(card["memory"], len(hosts))) for card in job.cards]
    first = Context(job, "first", range(len(places)), Layout(places))
    layout, placement, reducers = first.announce(None if first.rank else _locate(job))
    if reducers:
        job.engine.run(lambda: job.engine.admit([Member(*each) for each in reducers]))
    return Layout(**layout) if layout else first.layout, Placement(**placement)


def _locate(job: Job) -> tuple[dict[str, Any] | None, dict[str, Any], list[Member]]:
    launch, addresses = job.launch, [card["address"] for card in job.cards]
    try:
        location = job.daemon.locate(addresses) if job.daemon else None
    except ClosCastError as error:
        return None, asdict(Placement(unknown=str(error))), []
    if location is None:
        return None, asdict(Placement(unknown=job.no_daemon)), []
    hosts = [host for host in location["hosts"] if host]
    if len(hosts) < len(addresses):
        cause = f"{addresses[location['hosts'].index(None)]} is no host of the daemon's fabric"
        return None, asdict(Placement(unknown=cause)), []
    assert job.daemon and location["layout"]
    layout, reducers = Layout(**location["layout"]), list[Member]()
    # A group that the daemon did not make would not carry the reducers' packets.
    if layout.reducers and launch.reducers and not launch.group and len(set(hosts)) > 1:
        layout, reducers = hire(job, job.daemon, layout, location["reducers"])
    layout = layout if reducers else replace(layout, reducers=())
    # Reducers write no labels, so a job that has them waits for its group.
    labels = location["encoding"] == "prefix" and not launch.group and not reducers
    placement = Placement(hosts, labels, reducers=[each.hostname for each in reducers])
    return layout.document(), asdict(placement), reducers
