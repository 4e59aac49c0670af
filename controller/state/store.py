"""Where the state is kept: in a file for one daemon, or in PostgreSQL for several."""

from __future__ import annotations

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from closcast.errors import ClosCastError, InputError

from . import file
from .records import Saved, Unsaved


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

    def tend(self, reach: int) -> bool:
        """Take the state if it is free, or keep it. Returns whether it is ours, as far as is known.

        It is called several times a second. `reach` is the number of switches that we can speak to.
        """

    def load(self) -> Saved: ...

    def write(self, records: Unsaved, *, durable: bool) -> None:
        """All or nothing. Any write survives a crash of ours; a `durable` one, a power cut too."""

    def release(self) -> None:
        """Let a standby take over."""

    def close(self) -> None: ...


def open_store(location: str, who: str) -> Store:
    """`who` is how other daemons will speak of this one."""
    if not _is_url(location):
        return file.FileStore(Path(location))
    if find_spec("psycopg") is None:
        raise ClosCastError("a state in PostgreSQL needs psycopg: pip install 'closcast[postgres]'")
    from .postgres import PostgresStore

    return PostgresStore(location, who)


def peek(location: str) -> Saved:
    """What a state holds, even while a daemon runs on it. Nothing is written."""
    if not _is_url(location):
        return file.peek(Path(location))
    with closing(open_store(location, "")) as store:
        return store.load()


def copy_state(source: str, target: str) -> tuple[str, int]:
    """Returns the target's name and the number of groups. The target must be empty, and unused."""
    if not _is_url(source) and not Path(source).is_file():
        raise InputError(f"there is no state file {source}")
    saved = peek(source)
    with closing(open_store(target, "closcast copy-state")) as store:
        if store.load():
            raise InputError(f"{store.name} holds a state already: copy into an empty one")
        if not store.tend(0):
            held = f"{store.name} is held by {store.holder}: stop that first"
            raise ClosCastError(store.problem or held)
        kinds = saved.items()
        store.write({(kind, k): v for kind, some in kinds for k, v in some.items()}, durable=True)
        return store.name, len(saved.get("declared", {}).keys() | _served(saved))


def _served(saved: Saved) -> set[str]:
    return {group["name"] for one in saved.get("placed", {}).values() for group in one["groups"]}


def _is_url(location: str) -> bool:
    scheme, is_url, _ = location.partition("://")
    if is_url and scheme not in ("postgresql", "postgres"):
        raise InputError(f"a state is a file or a postgresql:// URL, not {scheme}://")
    return bool(is_url)
