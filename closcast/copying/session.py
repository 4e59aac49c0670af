"""A push among ranks that have met: who writes where, the rounds, and the report."""

from __future__ import annotations

import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from closcast.agent import Communicator
from closcast.agent.job import digest
from closcast.agent.shared import host_identity
from closcast.agent.world import World
from closcast.copying.batch import Batch, FolderEntry
from closcast.copying.chain import Chain
from closcast.copying.claim import DestinationLock
from closcast.copying.destination import Destination
from closcast.copying.exchange import exchange, stream
from closcast.copying.order import Opened, Progress, PushOrder, begin_reading, check_apart, fill_in
from closcast.copying.report import HostCopy, PushReport
from closcast.copying.source import Source
from closcast.copying.star import Star
from closcast.errors import InputError, shorten
from closcast.fabric.names import some

MOST_LISTED = 100


class RefusalError(InputError):
    """Every rank raises it, in the same words."""


def push_among(
    world: World,
    source: str,
    dest: str | os.PathLike[str],
    follow_links: bool = False,
    progress: Progress | None = None,
    *,
    keep: bool = False,
    base: str | None = None,
) -> PushReport:
    """For ranks that have met already."""
    order = PushOrder(source, os.fspath(dest), follow_links, progress, keep, base)
    with closing(
        PushSession(world, order, None if world.rank else begin_reading(order))
    ) as session:
        session.arrange()
        return session.run([])


class PushSession:
    """One rank's part. Only rank 0 has `opened`."""

    def __init__(self, world: World, order: PushOrder, opened: Opened | None) -> None:
        self._world, self._order, self._opened = world, order, opened
        self._began = time.monotonic()
        self._path = fill_in(order.dest, world.hostnames[world.rank], world.present[world.rank])
        self._everyone = Star(world, lambda: 0, multicast=False)
        self._undo = ExitStack()
        self._only_sends = order.hosts is not None
        self._source: Source | None = None
        self._batches: Iterator[Batch] = iter(())

    def close(self) -> None:
        self._undo.close()

    def arrange(self) -> None:
        """Settle who writes what. From then on, a rank that fails is left behind."""
        world = self._world
        self._told = told = self._everyone.tell_json(self._describe())
        if "refusal" in told:
            raise RefusalError(told["refusal"])
        self._claim = DestinationLock(self._path, FolderEntry(*told["top"]), told["push"])
        self._undo.callback(self._claim.release)
        self._check_links(told["outward"])
        self._elect()
        self._writers = sorted(set(self._writer_of))
        self._comm = world if len(self._writers) == world.size else world.subgroup(self._writers)
        # Rank 0 may drop none before all have come this far, since they still need each other.
        if world.rank:
            world.go_on_without_failed_ranks()
        self._everyone.collect(np.zeros(1, np.uint8))
        world.go_on_without_failed_ranks()
        self._everyone.tell(b"")

    def run(self, notes: list[str]) -> PushReport:
        fields = None
        if self._comm:
            star = self._star(self._comm)
            answers = star.collect_json(self._copy(star))
            if self._source:
                fields = asdict(report := self._report(self._source, star, answers, notes))
                if self._order.on_report:
                    self._order.on_report(report)
        fields = self._everyone.tell_json(fields)
        return PushReport(**fields | {"copies": [HostCopy(**copy) for copy in fields["copies"]]})

    def _describe(self) -> dict[str, object] | None:
        if not self._opened:
            return None
        try:
            self._source, self._batches = self._opened.result()
            check_apart(self._source.path, Path(self._path))
        except InputError as error:
            return {"refusal": str(error)}
        return {
            "push": secrets.token_hex(8),
            "top": self._source.top,
            "source": [os.path.realpath(self._source.path), self._source.inode],
            "outward": list(self._source.outward.items()),
            "keep": self._order.keep,
        }

    def _spared(self) -> str | None:
        """The path in DEST under which nothing is removed. That may be where the source is."""
        if self._told["keep"]:
            return ""
        path, inode = self._told["source"]
        with suppress(OSError, ValueError):
            if os.stat(path).st_ino == inode:
                return str(Path(path).relative_to(os.path.realpath(self._path)))
        return None

    def _check_links(self, outward: list[tuple[str, str]]) -> None:
        """A link that leaves the source must find something where each copy is."""
        if not outward:
            return
        world, top = self._world, os.path.realpath(self._path)
        targets = (os.path.normpath(f"{top}/{target}") for target, _ in outward)
        reached = (path.startswith(f"{top}/") or os.path.exists(path) for path in targets)
        first = next((at for at, found in enumerate(reached) if not found), -1)
        mine = np.array([-1 if self._only_sends else first])
        world.allgather(mine, dead := np.empty(world.size, mine.dtype))
        for rank in np.flatnonzero(dead >= 0):
            raise RefusalError(
                f"{outward[dead[rank]][1]} is a link to outside the source, and would be dead on "
                f"{world.hostnames[rank]}: give --follow-links, to copy what links point to"
            )

    def _elect(self) -> None:
        """One rank for each DEST. Rank 0 has the first try, since it needs no network."""
        world, claim, source = self._world, self._claim, self._source
        target = claim.target
        self._is_source = bool(source and os.path.exists(target) and source.path.samefile(target))
        takes_part = self._is_source or not self._only_sends
        if world.rank == 0 and takes_part:
            claim.take(0)
            claim.made |= self._is_source and not claim.name  # It gets its own time back.
        self._everyone.tell(b"")
        if world.rank:
            claim.take(world.rank)
        world.barrier()
        # Where no lock can be made, the ranks of one host still know a path when they see it.
        place = socket.gethostname(), host_identity(), os.path.realpath(target), takes_part
        writer = claim.writer() if world.rank else 0
        before = -1 if claim.mode_before is None else claim.mode_before
        mine = [-1 if writer is None else writer, digest(place, 0), digest(place, 1)]
        rows = np.empty((world.size, 6), np.int64)
        world.allgather(np.array([*mine, claim.made, before, claim.is_bare], np.int64), rows)
        firsts: dict[tuple[int, int], int] = {}
        self._writer_of: list[int] = []
        for rank, (found, *where) in enumerate(rows[:, :3].tolist()):
            first = firsts.setdefault((where[0], where[1]), rank if found < 0 else found)
            self._writer_of.append(first if found < 0 else found)
        if self._writer_of[world.rank] != world.rank:
            claim.cede()
        else:
            made, before = rows[np.array(self._writer_of) == world.rank, 3:5].max(axis=0).tolist()
            claim.made, claim.mode_before = bool(made), None if before < 0 else before
        self._all_bare = all(rows[rank, 5] for rank in set(self._writer_of) - {0})

    def _star(self, comm: Communicator) -> Star:
        world = self._world

        def alive() -> list[int]:
            return [at for at, rank in enumerate(self._writers) if rank not in world.dropped]

        if comm.multicast:
            return Star(comm, lambda: min(comm.size - 1, 1 + len(world.deaf)), multicast=True)
        if comm.size < 3:
            return Star(comm, lambda: len(alive()) - 1, multicast=False)
        chain = self._undo.enter_context(closing(Chain(comm, world.interface.address, alive)))
        chain.link()
        return chain

    def _copy(self, star: Star) -> list[object]:
        """The rounds. Returns this rank's fields of a HostCopy."""
        destination = None
        if not self._is_source and not self._only_sends:
            destination = Destination(self._claim, self._spared())
            self._undo.callback(destination.close)
        if self._all_bare:
            stream(star, self._batches, destination, self._counter())
        else:
            exchange(star, self._batches, self._base(), destination, self._counter())
        if destination:
            destination.commit()
            destination.close()
        self._claim.release()
        if not destination:
            return []
        problem = destination.problem and shorten(destination.problem)
        counts = destination.written, destination.lacked
        return [*counts, problem, destination.removed, destination.at_once]

    def _base(self) -> str | None:
        base, source = self._order.base, self._source
        if not source or (base is None and self._is_source):
            return None
        if base is not None and self._claim.name and os.path.isdir(base):
            named = (os.path.join(base, name) for name in (source.top.name, self._claim.name))
            base = next(filter(os.path.exists, named), base)
        return os.path.realpath(self._claim.target if base is None else base)

    def _counter(self) -> Callable[[Batch], None]:
        moved = 0

        def done(batch: Batch) -> None:
            nonlocal moved
            moved += sum(entry.length for entry in batch.entries)
            if self._source and self._order.progress:
                self._order.progress(moved, max(moved, self._source.total))

        return done

    def _report(
        self, source: Source, star: Star, answers: list[bytes], notes: list[str]
    ) -> PushReport:
        world, order = self._world, self._order
        sharers: dict[int, dict[str, None]] = {}
        for rank, writer in enumerate(self._writer_of):
            if rank or not self._only_sends:
                sharers.setdefault(writer, {})[world.hostnames[rank]] = None
        copies = [
            self._host_copy(rank, answer, list(sharers[rank]))
            for rank, answer in zip(self._writers, answers, strict=True)
            if rank in sharers
        ]
        for rank in world.absent:
            problem = f"rank {rank} never started, or died while the ranks met"
            copies.append(HostCopy((order.hosts or {}).get(rank, ""), rank, problem=problem))
        copies += [HostCopy(host, None, problem=why) for host, why in order.unreachable.items()]
        if mixed := [copy.host for copy in copies if not copy.at_once]:
            notes = [*notes, f"on {some(mixed)}, the folder changed file by file and not at once"]
        totals = source.files, source.bytes, star.sent, time.monotonic() - self._began
        listed = _listed(source.problems), _listed([*notes, *source.notes])
        multicast = star.multicast and len(world.deaf) < star.size - 1
        return PushReport(*totals, copies, *listed, multicast)

    def _host_copy(self, rank: int, answer: bytes, hosts: list[str]) -> HostCopy:
        world = self._world
        host = world.hostnames[rank] if world.hostnames[rank] in hosts else hosts[0]
        number, others = world.present[rank], [each for each in hosts if each != host]
        with suppress(ValueError):  # A rank that was dropped left none, or half of one.
            return replace(HostCopy(host, number, *json.loads(answer)), shared_with=others)
        problem = f"rank {number} {world.dropped[rank]}"
        return HostCopy(host, number, problem=problem, shared_with=others)


def _listed(lines: list[str]) -> list[str]:
    rest = len(lines) - MOST_LISTED
    return lines if rest <= 1 else [*lines[:MOST_LISTED], f"and {rest:,} more"]
