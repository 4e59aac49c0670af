"""Where a job's ranks find each other, knowing only the daemon's address."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass, field

from closcast.errors import InputError, RefusedError
from closcast.fabric.names import some

from .board import Board
from .operations import TimedOutError

MAX_VALUE_BYTES = 4096
MAX_JOBS = 10_000


@dataclass(slots=True)
class _Meeting:
    size: int
    values: dict[int, list[str]] = field(default_factory=dict)
    """Each in a list of its own, to tell a rank's call from a later one that replaced it."""
    answer: asyncio.Future[str] = field(default_factory=asyncio.Future)
    missing: str | None = None
    """Fixed at the first time-out, since those who give up are then missing too."""


class Rendezvous:
    def __init__(self) -> None:
        self._meetings: dict[str, _Meeting] = {}
        self.board = Board()
        """For programs that come and go, and so never all meet."""

    async def meet(
        self, job: str, rank: int, size: int, value: object, timeout: float, partial: bool = False
    ) -> str:
        """Every rank's value, as a JSON list: it is written once, however many ranks there are."""
        entry = [json.dumps(value)]
        if len(entry[0]) > MAX_VALUE_BYTES:
            raise InputError(f"job {job!r}: a value is at most {MAX_VALUE_BYTES} bytes of JSON")
        meeting = self._enter(job, rank, size)
        meeting.values[rank], meeting.missing = entry, None
        if len(meeting.values) == size:
            self._end(job, meeting)
        try:
            return await asyncio.wait_for(asyncio.shield(meeting.answer), timeout)
        except TimeoutError:
            if partial and meeting.values.get(rank) is entry:
                return meeting.answer.result() if meeting.answer.done() else self._end(job, meeting)
            meeting.missing = meeting.missing or _missing(meeting)
            cause = f"job {job!r}: after {timeout:g} s, these ranks are missing: {meeting.missing}"
            raise TimedOutError(cause) from None
        finally:
            if not meeting.answer.done() and meeting.values.get(rank) is entry:
                del meeting.values[rank]
                if not meeting.values:
                    del self._meetings[job]

    def _end(self, job: str, meeting: _Meeting) -> str:
        del self._meetings[job]
        values = (meeting.values.get(rank, ["null"])[0] for rank in range(meeting.size))
        meeting.answer.set_result(f"[{','.join(values)}]")
        return meeting.answer.result()

    def _enter(self, job: str, rank: int, size: int) -> _Meeting:
        if rank >= size:
            raise InputError(f"job {job!r}: there is no rank {rank} among {size}")
        if job not in self._meetings and len(self._meetings) >= MAX_JOBS:
            raise RefusedError(f"{MAX_JOBS:,} jobs are waiting for their ranks already")
        meeting = self._meetings.setdefault(job, _Meeting(size))
        if meeting.size != size:
            raise InputError(f"job {job!r}: rank {rank} counts {size} ranks, others {meeting.size}")
        return meeting


def _missing(meeting: _Meeting) -> str:
    return some([str(rank) for rank in range(meeting.size) if rank not in meeting.values], 16)
