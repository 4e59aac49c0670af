"""Keeps a `Shadow` up with the store, and makes a core of it. Both can take seconds."""

from __future__ import annotations

import gc
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from closcast.errors import InputError

from .config import Config, Files
from .core import Core
from .shadow import Shadow
from .state.default import predecessors
from .state.records import Page, Saved, StoreError, damaged, flattened
from .state.store import Store

_MISREADINGS = LookupError, TypeError, AttributeError, ValueError


class Loader:
    """For one thread at a time."""

    def __init__(self, config: Config, store: Store | None) -> None:
        self._config, self._store = config, store
        self._name = store.name if store else "the state"
        self._shadow: Shadow | None = None
        self.is_stopping = False

    @property
    def groups(self) -> int:
        """How many declared groups it has read so far."""
        return len(shadow.declared) if (shadow := self._shadow) else 0

    def catch_up(self, files: Files) -> None:
        """Raises StoreError if the store is away, and InputError if the state is refused."""
        if self._store is None:
            return
        with self._understanding():
            if self._shadow is None:
                self._store.rewind()
            try:
                self._read(self._store.follow(), files)
            except _MISREADINGS:
                # A change of fabric may overtake the routes. In the whole state, it cannot.
                self._store.rewind()
                self._read(self._store.follow(), files)

    def take(self, saved: Saved, files: Files) -> None:
        """In place of a store."""
        with self._understanding():
            self._read([None, flattened(saved)], files)

    def _read(self, pages: Iterable[Page], files: Files) -> None:
        is_whole = False
        with _uncollected():
            for page in pages:
                if self.is_stopping:
                    raise StoreError("the daemon is stopping")
                if page is None:
                    is_whole, self._shadow = True, self._new_shadow(files)
                elif self._shadow:
                    self._shadow.follow(page)
            if is_whole:
                # A full collection takes as long as the heap is large, and all of this lasts.
                gc.freeze()

    def make_core(self, files: Files, now: float) -> Core:
        (fabric, groups), config, secret = files, self._config, secrets.token_bytes(32)
        with _uncollected():
            self.catch_up(files)
            with self._understanding():
                saved = self._shadow or self._new_shadow(files)
                core = Core(
                    fabric, config.options, config.settings, saved=saved, secret=secret, now=now
                )
            if self._store and config.state_is_default and core.succession.is_open:
                core.succession.predecessors = list(predecessors(Path(str(config.state))))
            core.filing.check(groups)
            core.filing.expect(groups)
            core.filing.finish(now)
            self._shadow = None
            gc.freeze()
        return core

    def _new_shadow(self, files: Files) -> Shadow:
        """The last one, or the core that was made of it, must not stay in memory beside it."""
        self._shadow = None
        if gc.get_freeze_count():
            gc.unfreeze()
            gc.collect()
        return Shadow(files[0], self._config.options, self._config.settings)

    @contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except _MISREADINGS as error:
            had_state, self._shadow = self._shadow is not None, None
            if isinstance(error, InputError) or not had_state:
                raise
            raise damaged(self._name, error) from None


@contextmanager
def _uncollected() -> Iterator[None]:
    """Loading makes millions of objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
