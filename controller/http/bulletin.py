"""The daemon's status, which never waits long for loading or planning.

Only the core's thread can write one. So a recent one is always kept, for when that thread is busy.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from closcast import api
from closcast.errors import ClosCastError

from ..core import Core
from ..duty import Duty
from . import operations, views

T = TypeVar("T")

_PATIENCE, _GLANCE = 1.5, 0.05
_REFRESH_SECONDS, _MOST_EFFORT = 1, 0.01
"""The kept status is renewed so often, unless that takes more than this share of the core."""


class Bulletin:
    def __init__(self, duty: Duty) -> None:
        self._duty = duty
        self._kept: tuple[api.Status, float] | None = None
        self.cost = 0.0
        """The seconds that the last one took to write."""

    async def status(self) -> api.Status:
        if fresh := await _promptly(self._fresh()):
            return fresh
        if self._kept is None:
            return views.loading(self._duty.loader.groups)
        status, at = self._kept
        return status | {"ready": False, "settled": False, "age": round(time.monotonic() - at, 1)}

    async def keep_recent(self) -> NoReturn:
        while True:
            with suppress(ClosCastError):
                if self._duty.runtime is None:
                    self._kept = None
                await self._fresh()
            await asyncio.sleep(max(_REFRESH_SECONDS, self.cost / _MOST_EFFORT))

    async def _fresh(self) -> api.Status:
        return await operations.counted(await self._duty.in_charge(), self._write)

    def _write(self, core: Core) -> api.Status:
        start, status = time.thread_time(), views.status(core)
        self._kept, self.cost = (status, time.monotonic()), time.thread_time() - start
        return status


async def _promptly(work: Coroutine[Any, Any, T]) -> T | None:
    """Waits in short naps, so that a stall of the whole daemon does not count."""
    task = asyncio.create_task(work)
    try:
        for _ in range(round(_PATIENCE / _GLANCE)):
            if (await asyncio.wait([task], timeout=_GLANCE))[0]:
                return task.result()
        return None
    finally:
        task.cancel()
