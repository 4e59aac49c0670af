"""What a push is asked to do, and what rank 0 can find out about it before the ranks have met."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from closcast.copying.batch import Batch
from closcast.copying.report import PushReport
from closcast.copying.source import Source
from closcast.errors import InputError

Progress = Callable[[int, int], object]
Opened = Future[tuple[Source, Iterator[Batch]]]


@dataclass(frozen=True)
class PushOrder:
    source: str
    dest: str
    follow_links: bool = False
    progress: Progress | None = None
    keep: bool = False
    base: str | None = None
    on_report: Callable[[PushReport], object] | None = None
    """Rank 0 calls it before any rank returns, since a launcher may then end the job."""
    hosts: Mapping[int, str] | None = None
    """Given if rank 0 has started the others, on these. It then makes no copy of its own."""
    unreachable: Mapping[str, str] = field(default_factory=dict)
    """The hosts on which it could start none, and why."""

    def __post_init__(self) -> None:
        fill_in(self.dest, "host", 0)


def fill_in(dest: str, host: str, rank: int) -> str:
    try:
        path = dest.format(host=host, rank=rank)
    except (LookupError, ValueError, AttributeError, TypeError):
        raise InputError(
            f"{dest}: DEST may hold {{host}} and {{rank}}; write any other brace twice"
        ) from None
    if not path:
        raise InputError("DEST is empty")
    return path


def begin_reading(order: PushOrder) -> Opened:
    """Rank 0 walks the source and reads its start, while the ranks meet."""
    opened: Opened = Future()

    def read() -> None:
        try:
            opened.set_result(_open_source(order))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=read, name="closcast-source", daemon=True).start()
    return opened


def _open_source(order: PushOrder) -> tuple[Source, Iterator[Batch]]:
    """The source and its batches, of which the first have been read."""
    source = Source(order.source, follow_links=order.follow_links)
    if order.base is not None:
        if not os.path.exists(order.base):
            raise InputError(f"--base {order.base}: No such file or directory")
        if source.path.is_dir() and not os.path.isdir(order.base):
            raise InputError(f"--base {order.base} must be a folder, as {source.path} is")
    batches = source.batches()
    return source, chain(iter(list(islice(batches, 2))), batches)


def check_apart(source: Path, dest: Path) -> None:
    inner, outer = Path(os.path.realpath(source)), Path(os.path.realpath(dest))
    if inner == outer or not source.is_dir():
        return
    if outer.is_relative_to(inner):
        raise InputError(f"{dest} is inside {source}, so the copy would never end")
    if inner.is_relative_to(outer) and os.path.lexists(inner / inner.relative_to(outer).parts[0]):
        raise InputError(f"a copy of {source} in {dest} would overwrite {source} itself")
