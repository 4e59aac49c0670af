"""A push from start to end: who writes where, the rounds, and the report."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from closcast.agent.job import digest
from closcast.agent.shared import host_identity
from closcast.agent.world import World, join
from closcast.copying.destination import Destination
from closcast.copying.exchange import Star, exchange
from closcast.copying.report import HostCopy, PushError, PushReport
from closcast.copying.source import Source
from closcast.errors import InputError, shorten

Progress = Callable[[int, int], object]
MOST_LISTED = 100


def push(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    follow_links: bool = False,
    progress: Progress | None = None,
    timeout: float | None = None,
    api: str | None = None,
    interface: str | None = None,
) -> PushReport:
    """Copy rank 0's file or folder `source` to `dest` on every host. Every rank must call it.

    `{host}` and `{rank}` in `dest` are filled in. Rank 0 calls `progress(done, total)` with counts
    of bytes. If any copy fails, the others are finished, and all ranks raise `PushError`. The last
    three arguments are those of `init`.
    """
    fill_in(dest, "host", 0)
    with join(timeout=timeout, api=api, interface=interface) as world:
        report = push_among(world, os.fspath(source), dest, follow_links, progress)
    if report.problems:
        raise PushError(report)
    return report


def fill_in(dest: str | os.PathLike[str], host: str, rank: int) -> str:
    try:
        path = os.fspath(dest).format(host=host, rank=rank)
    except (LookupError, ValueError, AttributeError, TypeError):
        raise InputError(
            f"{dest}: DEST may hold {{host}} and {{rank}}; write any other brace twice"
        ) from None
    if not path:
        raise InputError("DEST is empty")
    return path


def push_among(
    world: World,
    source_path: str,
    dest: str | os.PathLike[str],
    follow_links: bool,
    progress: Progress | None,
    on_report: Callable[[PushReport], object] | None = None,
) -> PushReport:
    """Rank 0 calls `on_report` before any rank returns, since a launcher may then end the job."""
    began, host = time.monotonic(), socket.gethostname()
    path = fill_in(dest, world.hostnames[world.rank], world.rank)
    writers = _writers(world, f"{host}/{host_identity()}", path)
    comm = world if len(writers) == world.size else world.subgroup(writers)
    everyone = Star(world, multicast=False)
    world.barrier()
    world.go_on_without_failed_ranks()
    source, refusal = None, ""
    if world.rank == 0:
        try:
            source = Source(source_path, follow_links=follow_links)
            _check_apart(source.path, Path(path))
        except InputError as error:
            refusal = str(error)
    if refusal := json.loads(everyone.tell(json.dumps(refusal).encode())):
        raise InputError(refusal)

    def done(moved: int) -> None:
        if source and progress:
            progress(moved, max(moved, source.total))

    outcome = b""
    if comm:
        star, destination = Star(comm, multicast=comm.multicast), Destination(path, host)
        is_copy = source and os.path.exists(path) and source.path.samefile(path)
        try:
            batches = source.batches() if source else iter(())
            exchange(star, batches, None if is_copy else destination, done)
        finally:
            destination.close()
        problem = destination.problem and shorten(destination.problem)
        answers = star.collect_json([destination.written, destination.lacked, problem])
        if source:
            copies = [_copy(world, *each) for each in zip(writers, answers, strict=True)]
            totals = source.files, source.bytes, star.sent, time.monotonic() - began
            report = PushReport(*totals, copies, _listed(source.problems), _listed(source.notes))
            outcome = json.dumps(asdict(report)).encode()
            if on_report:
                on_report(report)
    fields = json.loads(everyone.tell(outcome))
    return PushReport(**fields | {"copies": [HostCopy(**copy) for copy in fields["copies"]]})


def _writers(world: World, host: str, path: str) -> list[int]:
    """The first rank for each place on each host."""
    place = os.path.realpath(path)
    mine = np.array([digest(host, place, salt) for salt in range(4)], np.uint32)
    world.allgather(mine, places := np.empty((world.size, len(mine)), mine.dtype))
    return sorted(np.unique(places, axis=0, return_index=True)[1].tolist())


def _check_apart(source: Path, dest: Path) -> None:
    inner, outer = Path(os.path.realpath(source)), Path(os.path.realpath(dest))
    if inner == outer or not source.is_dir():
        return
    if outer.is_relative_to(inner):
        raise InputError(f"{dest} is inside {source}, so the copy would never end")
    if inner.is_relative_to(outer) and os.path.lexists(inner / inner.relative_to(outer).parts[0]):
        raise InputError(f"a copy of {source} in {dest} would overwrite {source} itself")


def _copy(world: World, rank: int, answer: bytes) -> HostCopy:
    with suppress(ValueError):  # A rank that was dropped left none, or half of one.
        return HostCopy(world.hostnames[rank], rank, *json.loads(answer))
    return HostCopy(world.hostnames[rank], rank, problem=f"rank {rank} {world.dropped[rank]}")


def _listed(lines: list[str]) -> list[str]:
    rest = len(lines) - MOST_LISTED
    return lines if rest <= 1 else [*lines[:MOST_LISTED], f"and {rest:,} more"]
