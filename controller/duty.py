"""Whether this daemon is in charge. While it is, it has a core; while it is a standby, it has none.

Each *term* in charge starts from the saved state, as a restart does.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import secrets
import time

from closcast import api
from closcast.errors import ClosCastError, InputError

from .config import Config, Files
from .core import Core
from .events import Shell, Term
from .runtime import Runtime, UnavailableError
from .state.records import Saved, damaged
from .state.store import Store

log = logging.getLogger("closcast")

STOP_SECONDS = 2
_TEND_SECONDS = 0.2
_REST_SECONDS = 2
"""After losing its place, a daemon leaves it to the others for this long."""


def make_core(config: Config, files: Files, saved: Saved, name: str) -> Core:
    """`name` is that of the state."""
    (fabric, groups), now, was_saved = files, time.monotonic(), bool(saved)
    try:
        secret = secrets.token_bytes(32)
        core = Core(fabric, config.options, config.settings, saved=saved, secret=secret, now=now)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        if was_saved and not isinstance(error, InputError):
            raise damaged(name, error) from None
        raise
    core.filing.check(groups)
    core.filing.expect(groups)
    core.filing.finish(now)
    # A full collection takes as long as the heap is large, and nearly all of this lasts the term.
    gc.freeze()
    return core


class Duty:
    def __init__(self, config: Config, files: Files, shell: Shell, store: Store | None) -> None:
        self._config, self._files, self._shell, self._store = config, files, shell, store
        self._identity = secrets.token_bytes(8)
        self._runtime: Runtime | None = None
        self._generation: int | None = None

    @property
    def runtime(self) -> Runtime:
        if self._runtime is None:
            raise UnavailableError(self._why_idle())
        return self._runtime

    def role(self) -> api.Role:
        return {"active": self._runtime is not None, "generation": self._generation or 0}

    async def follow_lease(self) -> None:
        """Begin or end a term, if it is time to."""
        is_ours = await self._tend()
        is_over = not is_ours or (self._runtime and self._runtime.is_demoted)
        if self._store and self._store.generation and is_over:
            log.warning("another daemon has taken over; this one is a standby now")
            await self.end_term()
            await asyncio.to_thread(self._store.release)
            gc.unfreeze()
            await asyncio.sleep(_REST_SECONDS)
        elif is_ours and not self._runtime:
            await self._begin_term()

    async def keep_following(self) -> None:
        said = None
        while True:
            if not self._runtime and said != (said := self._why_idle()):
                log.info("%s", said)
            await asyncio.sleep(_TEND_SECONDS)
            await self.follow_lease()

    async def end_term(self) -> None:
        runtime, self._runtime = self._runtime, None
        self._shell.stand_by()
        if runtime:
            await runtime.stop(STOP_SECONDS)

    async def reload(self) -> None:
        problem = None
        try:
            files = await asyncio.to_thread(self._config.read_files)
            if self._runtime:
                await self._runtime.change(lambda core, now: core.reload(*files, now))
            self._files = files
            log.info("the files are reloaded")
        except ClosCastError as error:
            problem = f"the files were not reloaded: {error}"
        if self._runtime:
            self._runtime.note("reload", problem)
        elif problem:
            log.error("%s", problem)

    async def _tend(self) -> bool:
        store = self._store
        return store is None or await asyncio.to_thread(store.tend, self._shell.reach)

    async def _begin_term(self) -> None:
        store = self._store
        generation = store.generation if store else None
        making = asyncio.create_task(asyncio.to_thread(self._restore))
        # A large state takes longer to restore than a lease lasts.
        while not (await asyncio.wait([making], timeout=_TEND_SECONDS))[0]:
            await self._tend()
        if (core := making.result()) is None or not await self._tend():
            return
        self._generation, self._runtime = generation, Runtime(core, self._shell, store)
        identity = store.identity if store else self._identity
        self._shell.rewire(core.network.fabric)
        self._shell.take_charge(Term(self._runtime.post, core.admits, generation, identity))
        self._runtime.start()
        if generation:
            log.info("this daemon is the active one, in generation %d", generation)

    def _restore(self) -> Core | None:
        store = self._store
        try:
            saved = store.load() if store else {}
        except ClosCastError:
            if store and store.problem:
                return None
            raise
        return make_core(self._config, self._files, saved, store.name if store else "")

    def _why_idle(self) -> str:
        store = self._store
        if store and store.problem:
            return f"this daemon is a standby, and {store.problem}"
        if store and store.holder:
            return f"this daemon is a standby: the active one is {store.holder}"
        return "this daemon is not in charge yet"
