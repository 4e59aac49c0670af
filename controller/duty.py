"""Whether this daemon is in charge. While it is, it has a core; while it is a standby, a shadow.

Each *term* in charge starts from the saved state, as a restart does.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
from typing import NoReturn

from closcast import api
from closcast.errors import ClosCastError

from .clock import ListeningClock
from .config import Config, Files
from .events import Shell, Term
from .loader import Loader
from .runtime import Runtime, UnavailableError
from .state.records import StoreError
from .state.store import Store

log = logging.getLogger("closcast")

STOP_SECONDS = 2
_TEND_SECONDS = 0.2
_REST_SECONDS = 2
"""After losing its place, a daemon leaves it to the others for this long."""
_REREAD_SECONDS = 10
"""A standby that cannot understand the state tries again after so long."""


class Duty:
    def __init__(self, config: Config, files: Files, shell: Shell, store: Store | None) -> None:
        self._config, self._files, self._shell, self._store = config, files, shell, store
        self._identity = secrets.token_bytes(8)
        self.loader, self._loading = Loader(config, store), asyncio.Lock()
        self.runtime: Runtime | None = None
        self._beginning: asyncio.Task[None] | None = None
        """The lease is ours, and the core is being made."""
        self._generation = 0

    @property
    def is_beginning(self) -> bool:
        return self._beginning is not None and not self._beginning.done()

    def role(self) -> api.Role:
        return {"active": bool(self.runtime or self.is_beginning), "generation": self._generation}

    async def in_charge(self) -> Runtime:
        """Waits for a term that is beginning."""
        await self.settled()
        if self.runtime is None:
            raise UnavailableError(self._why_idle())
        return self.runtime

    async def settled(self) -> None:
        """Wait until it is either in charge or a standby."""
        if self._beginning and self.is_beginning:
            await asyncio.wait([self._beginning])

    def check(self) -> None:
        """Raise the error, if a term could not begin. The daemon cannot go on after that."""
        if self._beginning and self._beginning.done():
            self._beginning.result()

    async def follow_lease(self) -> None:
        """Begin or end a term, if it is time to."""
        is_ours = await self._tend()
        if self.is_beginning:
            return
        self.check()
        is_over = not is_ours or (self.runtime and self.runtime.is_demoted)
        if self._store and self._store.generation and is_over:
            log.warning("another daemon has taken over; this one is a standby now")
            await self._end_term()
            await asyncio.to_thread(self._store.release)
            await asyncio.sleep(_REST_SECONDS)
        elif is_ours and not self.runtime:
            self._generation = (self._store and self._store.generation) or 0
            self._beginning = asyncio.create_task(self._begin_term())

    async def keep_following(self) -> NoReturn:
        said = None
        while True:
            if not self.role()["active"] and said != (said := self._why_idle()):
                log.info("%s", said)
            await asyncio.sleep(_TEND_SECONDS)
            await self.follow_lease()

    async def keep_warm(self) -> NoReturn:
        """As a standby, read what the active daemon writes."""
        while True:
            try:
                async with self._loading:
                    if not self.role()["active"]:
                        await asyncio.to_thread(self.loader.catch_up, self._files)
            except StoreError as error:
                log.debug("%s", error)
            except ClosCastError as error:
                log.error("this standby could not take over: %s", error)
                await asyncio.sleep(_REREAD_SECONDS)
            await asyncio.sleep(_TEND_SECONDS)

    async def stop(self) -> None:
        self.loader.is_stopping = True
        if self._beginning:
            self._beginning.cancel()
        await self._end_term()

    async def reload(self) -> None:
        problem = None
        try:
            files = await asyncio.to_thread(self._config.read_files)
            await self.settled()
            if self.runtime:
                await self.runtime.change(lambda core, now: core.reload(*files, now))
            self._files = files
            log.info("the files are reloaded")
        except ClosCastError as error:
            problem = f"the files were not reloaded: {error}"
        if self.runtime:
            self.runtime.note("reload", problem)
        elif problem:
            log.error("%s", problem)

    async def _tend(self) -> bool:
        store = self._store
        return store is None or await asyncio.to_thread(store.tend, self._shell.reach)

    async def _begin_term(self) -> None:
        store, generation, clock = self._store, self._generation or None, ListeningClock()
        try:
            async with self._loading:
                core = await asyncio.to_thread(self.loader.make_core, self._files, clock())
        except StoreError as error:
            log.warning("%s", error)
            return
        if not await self._tend():
            return
        self.runtime = Runtime(core, self._shell, store, clock)
        identity = store.identity if store else self._identity
        self._shell.rewire(core.network.fabric)
        self._shell.take_charge(Term(self.runtime.post, core.admits, generation, identity))
        self.runtime.start()
        if generation:
            log.info("this daemon is the active one, in generation %d", generation)

    async def _end_term(self) -> None:
        runtime, self.runtime = self.runtime, None
        self._shell.stand_by()
        if runtime:
            await runtime.stop(STOP_SECONDS)

    def _why_idle(self) -> str:
        store = self._store
        if store and store.problem:
            return f"this daemon is a standby, and {store.problem}"
        if store and store.holder:
            return f"this daemon is a standby: the active one is {store.holder}"
        return "this daemon is not in charge yet"
