"""Where subscribers look up the publisher of a name.

Nothing here is saved, since a publisher posts its notice again every few seconds. Nor does a
notice expire: whoever wants the name tries the address, and replaces a notice that is stale.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress

from closcast.api import Notice

MAX_NOTICES = 10_000


class Board:
    def __init__(self) -> None:
        self._notices: dict[str, Notice] = {}
        """By name. The one that was posted longest ago is first, and the first to go."""
        self._news = asyncio.Event()

    def claim(self, notice: Notice, replaces: str | None) -> Notice:
        standing = self._notices.get(name := notice["name"])
        if standing and standing["secret"] not in (notice["secret"], replaces):
            return standing
        self._notices.pop(name, None)
        self._notices[name] = notice
        if len(self._notices) > MAX_NOTICES:
            del self._notices[next(iter(self._notices))]
        if notice != standing:
            self._news.set()
            self._news = asyncio.Event()
        return notice

    async def find(self, name: str, other_than: str | None, timeout: float) -> Notice | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while name not in self._notices or self._notices[name]["secret"] == other_than:
                    await self._news.wait()
        return self._notices.get(name)

    def withdraw(self, notice: Notice) -> None:
        if self._notices.get(notice["name"]) == notice:
            del self._notices[notice["name"]]
