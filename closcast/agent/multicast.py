"""Getting a multicast group for a set of ranks, keeping it, and giving it back.

The first rank leases the group from the daemon and renews it, so a dead job's group expires. Under
the `prefix` encoding nobody waits for that: each rank writes labels, which static rules serve,
while the lease is got in the background. Senders move to the group's own rules only after every
receiver has joined its address, so the move loses nothing.

Without a daemon, and only if asked, the first rank picks an address and greets the others on it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from closcast.agent import wire
from closcast.agent.context import Context
from closcast.agent.job import digest
from closcast.agent.lease import Lease
from closcast.agent.roots import RootTrees
from closcast.agent.submission import stream_number
from closcast.client import Client
from closcast.collectives import EVERYONE, RAIL, Layout
from closcast.collectives.layout import ASSUMED_RATE
from closcast.errors import ClosCastError

LONGEST_LEASE = 30.0
HOW_TO_TRY = "--multicast, or CLOSCAST_GROUP=auto, tries a group on this LAN"
TRIAL_PAUSES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.6)
"""Seconds before each greeting of a picked group. A snooping switch takes a while to see a join."""


@dataclass(frozen=True)
class Placement:
    """What the daemon knows of the job's ranks."""

    hosts: Sequence[str] = ()
    labels: bool = False
    unknown: str = ""
    """Why there are no hosts."""
    reducers: Sequence[str] = ()
    """The hosts of the layout's reducers."""

    def reducers_of(self, layout: Layout) -> list[str]:
        """Those that add for the ranks of this layout."""
        return [self.reducers[n] for n in layout.working_reducers]


def open_groups(context: Context, placement: Placement) -> list[Multicast]:
    """Get a group for all of a context's ranks, and one for each rail. Sets its layout."""
    job, layout = context.job, replace(context.layout, multicast=False)
    control = Context(job, (context.name, "control"), context.ranks, layout)
    groups = [Multicast(control, stream_number(context.number, EVERYONE), placement)]
    usable = groups[0].usable
    if usable and layout.stripes > 1:
        if context.rail:
            ranks = [context.ranks[rank] for rank in context.rail]
            on_rail = replace(layout.subset(context.rail), reducers=())
            rail = Context(job, (context.name, "rail", ranks[0]), ranks, on_rail)
            groups.append(Multicast(rail, stream_number(context.number, RAIL), placement))
        if not Context(job, (context.name, "rails"), context.ranks, layout).unanimous(
            groups[-1].usable
        ):
            layout = replace(layout, nics=())  # Multicast still works, on one NIC at a time.
    context.layout = replace(layout, multicast=usable)
    for number, group in zip((EVERYONE, RAIL), groups, strict=False):
        if group.is_first and placement.hosts and not job.launch.group:
            context.root_watchers[number] = group.note_root
    return groups


class Multicast:
    """The multicast streams of one context. All of its ranks make this at once."""

    def __init__(self, control: Context, stream: int, placement: Placement) -> None:
        """`control` has the context's ranks, and no multicast."""
        self._control, self._job, self._stream = control, control.job, stream
        self._placement = placement
        self._joined: list[str] = []
        self._lease: Lease | None = None
        self._refining: threading.Thread | None = None
        own_rate = self._job.engine.endpoint.settings.rate
        self._roots = RootTrees(own_rate or control.layout.rate or ASSUMED_RATE)
        self.is_first = control.rank == 0
        near = {control.rank, *control.neighbours}
        remote = [in_job for rank, in_job in enumerate(control.ranks) if rank not in near]
        if not remote:
            self.usable = True  # Shared memory carries every copy.
            return
        engine = self._job.engine
        self._outbox = engine.run(lambda: engine.endpoint.open_group(stream, remote))
        problem = self._use_labels() if placement.labels else self._use_group()
        self.usable = problem is None
        if problem is None and placement.labels:
            self._refining = threading.Thread(target=self._refine, daemon=True)
            self._refining.start()
        elif problem and self.is_first:
            self._job.say_once(
                "unicast", f"using unicast, since multicast is not to be had: {problem}"
            )

    @property
    def address(self) -> str | None:
        """Where all the ranks listen."""
        return self._joined[-1] if self.usable and self._joined else None

    def note_root(self, rank: int, size: int, call: Future[None]) -> None:
        """In this call, only that rank of the job multicasts to the group."""
        self._roots.note(self._placement.hosts[rank], size, call)

    def settle(self) -> None:
        """Wait for the move from labels, which needs every rank."""
        if self._refining:
            self._refining.join()

    def leave(self) -> None:
        engine = self._job.engine
        if self._joined:
            engine.run(partial(self._outbox.part, self._job.launch.rank))
        for address in self._joined:
            engine.run(partial(engine.udp.leave, (address, self._job.group_port)))
        self._joined.clear()

    def release(self) -> None:
        if self._lease:
            self._lease.release(self._roots.close())
            self._lease = None

    def _use_group(self) -> str | None:
        """Returns what went wrong, if anything did."""
        launch = self._job.launch
        picks = launch.try_multicast and not launch.group and not self._job.daemon
        offer = (*self._obtain(picks), picks) if self.is_first else 0
        address, problem, picked = self._control.announce(offer)
        problem = problem or self._adopt(address, [address])
        if self._lease:
            self._roots.open(self._lease)
        return problem or (self._try(address) if picked else None)

    def _try(self, address: str) -> str | None:
        """See whether the first rank's multicasts reach all the others."""
        engine, control = self._job.engine, self._control
        settings, near = engine.endpoint.settings, self.is_first or 0 in control.neighbours
        greeting = settings.control(wire.Kind.ALIVE, wire.GROUP, self._stream, flags=wire.MULTICAST)
        engine.run(engine.udp.keep_to_lan)
        for pause in TRIAL_PAUSES:
            if self.is_first:
                time.sleep(pause)
                engine.run(lambda: engine.udp.send([greeting]))
            control.start("barrier").result()
            if control.unanimous(near or self._stream in engine.endpoint.greeted):
                return None
        self.leave()
        return f"{address} did not reach every rank, so a switch or a router does not pass it"

    def _use_labels(self) -> str | None:
        sender = self._placement.hosts[self._job.launch.rank]
        try:
            labels = self._daemon().labels(sender, [to for to in self._hosts() if to != sender])
        except ClosCastError as error:
            self._control.unanimous(False)
            return str(error)
        return self._adopt(labels["deliver_to"], labels["addresses"])

    def _refine(self) -> None:
        with suppress(ClosCastError):  # A job that has failed says so in its own calls.
            self._use_group()

    def _obtain(self, picks: bool) -> tuple[str | None, str | None]:
        """An address, or why there is none."""
        launch = self._job.launch
        if launch.group:
            return launch.group, None
        if picks:
            # RFC 2365's scope for an organisation. None of these shares a MAC with 224.0.0.x.
            number = digest(self._job.number, self._stream)
            return f"239.{193 + number % 3}.{number >> 8 & 255}.{number >> 16 & 255}", None
        if not self._placement.hosts:
            return None, self._placement.unknown + ("" if self._job.daemon else f"; {HOW_TO_TRY}")
        name = f"job-{self._job.number:08x}-{self._control.number:08x}"
        seconds = max(1.0, min(LONGEST_LEASE, launch.timeout))
        try:
            reducers = self._placement.reducers_of(self._control.layout)
            self._lease = Lease(self._daemon(), name, self._hosts(), seconds, reducers)
        except ClosCastError as error:
            return None, str(error)
        return self._lease.address, None

    def _adopt(self, listen: str, destinations: Sequence[str]) -> str | None:
        """Join `listen`, and once all have joined theirs, send to `destinations`."""
        engine, port, problem = self._job.engine, self._job.group_port, None
        try:
            engine.run(lambda: engine.udp.join((listen, port)))
            self._joined.append(listen)
        except ClosCastError as error:
            problem = str(error)
            if self._control.rank:
                self._job.say_once("join", problem)
        if not self._control.unanimous(problem is None):
            self.release()
            return problem or "another rank could not join the group"

        def reroute() -> None:
            engine.udp.routes[self._stream] = [(address, port) for address in destinations]
            self._outbox.copies = len(destinations)

        engine.run(reroute)
        return None

    def _hosts(self) -> list[str]:
        return list(dict.fromkeys(self._placement.hosts[rank] for rank in self._control.ranks))

    def _daemon(self) -> Client:
        if self._job.daemon is None:
            raise ClosCastError(self._job.no_daemon)
        return self._job.daemon
