"""Where the state is kept: in a file for one daemon, or in PostgreSQL for several."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from closcast.errors import ClosCastError, InputError

from . import file
from .records import LeaseStatus, Page, Saved, Unsaved, flattened, gathered


class Store(Protocol):
    name: str
    """For messages. It holds no password."""
    identity: bytes
    """Eight bytes that daemons on the same state have in common."""
    generation: int | None
    """The number of our lease, if there are leases."""
    holder: str | None
    """The daemon that holds the state, if that is not this one."""
    problem: str | None
    """Why nothing can be saved just now."""

    @property
    def is_fresh(self) -> bool:
        """Whether we renewed the lease so lately that it cannot have run out. It costs nothing."""

    def tend(self, reach: int) -> bool:
        """Take the state if it is free, or keep it. Returns whether it is ours, as far as is known.

        It is called several times a second. `reach` is the number of switches that we can speak to.
        """

    def confirm(self) -> LeaseStatus:
        """Renew the lease now, and wait for the answer."""

    def follow(self) -> Iterator[Page]:
        """What has been written since the last complete `follow`, perhaps without our own writes.

        It yields None and then the whole state, kind by kind in the order of first writing: the
        first time, after `rewind` or an unfinished `follow`, and wherever it loses the thread.
        Only at its end do the pages add up to a state that was committed. On the way a record may
        go back to an earlier value, and one that never came may be deleted.

        Once `tend` has returned True, it brings all that earlier holders wrote, and saves an
        upgrade. It raises StoreError if the store is away, and InputError if the state is refused.
        """

    def rewind(self) -> None:
        """Make the next `follow` bring the whole state."""

    def write(self, records: Unsaved, *, durable: bool) -> None:
        """All or nothing. Any write survives a crash of ours; a `durable` one, a power cut too.

        It raises NotSavedError or MaybeSavedError.
        """

    def release(self) -> None:
        """Let a standby take over."""

    def close(self) -> None: ...


def open_store(location: str, who: str) -> Store:
    """`who` is how other daemons will speak of this one."""
    if not _is_url(location):
        return file.FileStore(Path(location))
    from .postgres import PostgresStore

    return PostgresStore(location, who)


def peek(location: str) -> Saved:
    """What a state holds, even while a daemon runs on it. Nothing is written."""
    if not _is_url(location):
        return file.peek(Path(location))
    from . import postgres

    return postgres.peek(location)


def copy_state(source: str, target: str) -> tuple[str, int]:
    """Returns the target's name and the number of groups. The target must be empty, and unused."""
    if not _is_url(source) and not Path(source).is_file():
        raise InputError(f"there is no state file {source}")
    saved = peek(source)
    with closing(open_store(target, "closcast copy-state")) as store:
        # Taking the lease upgrades a state, so a full one is refused before that too.
        is_ours = not peek(target) and store.tend(0)
        if gathered(store.follow()):
            raise InputError(f"{store.name} holds a state already: copy into an empty one")
        if not is_ours:
            held = f"{store.name} is held by {store.holder}: stop that first"
            raise ClosCastError(store.problem or held)
        store.write(flattened(saved), durable=True)
        return store.name, len(saved.get("declared", {}).keys() | _served(saved))


def _served(saved: Saved) -> set[str]:
    return {group["name"] for one in saved.get("placed", {}).values() for group in one["groups"]}


def _is_url(location: str) -> bool:
    if not location.startswith(("postgresql://", "postgres://")):
        # A mistyped URL must not become the name of a file, which messages would show.
        if re.search(r"://|^postgres(ql)?:|\bpassword\s*=", location):
            raise InputError("a state is a file, or a URL that begins with postgresql://")
        return False
    if find_spec("psycopg") is None:
        raise ClosCastError("a state in PostgreSQL needs psycopg: pip install 'closcast[postgres]'")
    return True
