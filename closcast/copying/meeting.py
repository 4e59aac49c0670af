"""How the ranks of a push come together, without those that never start or die meanwhile."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from closcast.agent.launch import Launch, read_launch
from closcast.agent.world import World
from closcast.copying.order import Opened, Progress, PushOrder, begin_reading
from closcast.copying.report import PushError, PushReport
from closcast.copying.session import PushSession
from closcast.errors import ClosCastError, InputError

MEETINGS = 3
SECOND_PATIENCE = 5.0
"""Seconds for which ranks wait when they meet again. All that live are there already."""


def push(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    follow_links: bool = False,
    keep: bool = False,
    base: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    timeout: float | None = None,
    api: str | None = None,
    interface: str | None = None,
) -> PushReport:
    """Copy rank 0's file or folder `source` to `dest` on every host. Every rank must call it.

    `{host}` and `{rank}` in `dest` are filled in. `keep` leaves the files of earlier pushes that
    the source no longer has. `base` is where rank 0 has the version that the hosts hold, if that is
    not its own `dest`. Rank 0 calls `progress(done, total)` with counts of bytes. If any copy
    fails, the others are finished, and all ranks raise `PushError`. The last three arguments are
    those of `init`.
    """
    old = None if base is None else os.fspath(base)
    order = PushOrder(os.fspath(source), os.fspath(dest), follow_links, progress, keep, old)
    given: dict[str, Any] = {"timeout": timeout, "api": api, "interface": interface}
    given = {name: value for name, value in given.items() if value is not None}
    launch = replace(read_launch(os.environ), **given)
    report = meet_and_push(launch, order)
    if report.problems:
        raise PushError(report)
    return report


def meet_and_push(launch: Launch, order: PushOrder, opened: Opened | None = None) -> PushReport:
    """Until the data starts, a rank that dies fails the job. The others then meet again."""
    opened = opened or (None if launch.rank else begin_reading(order))
    failures: list[ClosCastError] = []
    for attempt in range(MEETINGS):
        patience = SECOND_PATIENCE if attempt else launch.patience or launch.timeout
        with ExitStack() as stack:
            try:
                world = stack.enter_context(
                    World(replace(launch, patience=patience, reducers=False))
                )
                session = stack.enter_context(closing(PushSession(world, order, opened)))
                session.arrange()
            except InputError:
                raise
            except ClosCastError as error:
                failures.append(error)
                continue
            return session.run([f"the ranks met again, since {each}" for each in failures])
    raise failures[0]
