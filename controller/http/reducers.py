"""Where jobs get their reducers. A reducer waits here for work, and so shows that it is running.

Nothing is saved: a job that has its reducers no longer needs the daemon for them, and a reducer
waits again at whichever daemon is active.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import fastapi
from pydantic import BaseModel, ConfigDict, Field

from closcast import api
from closcast.errors import InputError
from closcast.fabric.names import some

from ..duty import Duty
from .routes import MAX_WAIT, Daemon, while_connected

GRACE = 2.0
"""Seconds after one wait in which a reducer is taken to be about to begin the next."""
MOST_UNTAKEN = 256
MISSED_AFTER = 5
"""Seconds for which a reducer must be away, to be a problem."""

router = fastapi.APIRouter(prefix="/v1")


@dataclass(slots=True)
class _Post:
    untaken: list[api.Assignment] = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    waits: int = 0
    left_at: float = -math.inf

    @property
    def is_running(self) -> bool:
        return bool(self.waits) or time.monotonic() < self.left_at + GRACE


class Agency:
    def __init__(self) -> None:
        self._posts: dict[str, _Post] = defaultdict(_Post)

    def is_running(self, host: str) -> bool:
        return host in self._posts and self._posts[host].is_running

    async def keep_watch(self, duty: Duty) -> NoReturn:
        away: dict[str, int] = {}
        while True:
            await asyncio.sleep(1)
            runtime = duty.runtime
            hosts, before = runtime.fabric.reducers if runtime else (), away
            away = {host: before.get(host, 0) + 1 for host in hosts if not self.is_running(host)}
            if runtime and (away or before):
                missed = [host for host, seconds in away.items() if seconds >= MISSED_AFTER]
                problem = f"no reducer runs on {some(missed)}: start `closcast reducer` there"
                runtime.note("reducers", problem if missed else None)

    def hire(self, hosts: list[str], job: dict[str, Any]) -> list[str]:
        free = [
            host
            for host in dict.fromkeys(hosts)
            if self.is_running(host) and len(self._posts[host].untaken) < MOST_UNTAKEN
        ]
        for post in map(self._posts.__getitem__, free):
            post.untaken.append({"hosts": free, "job": job})
            post.news.set()
        return free

    async def wait(self, host: str, timeout: float) -> list[api.Assignment]:
        post = self._posts[host]
        if not post.is_running:
            post.untaken.clear()  # Those jobs have started without it.
        post.waits += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not post.untaken:
                        post.news.clear()
                        await post.news.wait()
        finally:
            post.waits, post.left_at = post.waits - 1, -math.inf
        taken, post.untaken, post.left_at = post.untaken, [], time.monotonic()
        return taken


class ReducersWanted(BaseModel):
    model_config = ConfigDict(extra="forbid")
    hosts: list[str]
    job: dict[str, Any]


class JobsWanted(BaseModel):
    model_config = ConfigDict(extra="forbid")
    host: str
    timeout: float = Field(10, ge=0, le=MAX_WAIT)


@router.get("/reducers")
async def list_reducers(daemon: Daemon, request: fastapi.Request) -> list[api.ReducerState]:
    """The fabric's reducers, and whether each is waiting for jobs."""
    agency: Agency = request.app.state.agency
    return [{"host": host, "running": agency.is_running(host)} for host in daemon.fabric.reducers]


@router.post("/reducers/hire")
async def hire(daemon: Daemon, request: fastapi.Request, body: ReducersWanted) -> list[str]:
    """Give a job to those of these reducers that are running. Returns their names."""
    agency: Agency = request.app.state.agency
    known = set(daemon.fabric.reducers)
    return agency.hire([host for host in body.hosts if host in known], body.job)


@router.post("/reducers/wait")
async def wait(daemon: Daemon, request: fastapi.Request, body: JobsWanted) -> list[api.Assignment]:
    """The jobs that a reducer has been given, after waiting up to `timeout` for one."""
    if body.host not in daemon.fabric.reducers:
        raise InputError(f"{body.host} is no reducer: give it `reducer: true` in the fabric file")
    agency: Agency = request.app.state.agency
    return await while_connected(request, agency.wait(body.host, body.timeout))
