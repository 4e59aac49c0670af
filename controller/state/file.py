"""The state file: the core's records in SQLite.

One table, `records(kind, key, value)`, with JSON values. `application_id` says that the file is
ours, and `user_version` is the version of the schema.
"""

from __future__ import annotations

import fcntl
import json
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from closcast.errors import ClosCastError, InputError

from .migrations import SCHEMA_VERSION, check_version, upgraded
from .records import (
    KINDS,
    PAGE,
    LeaseStatus,
    MaybeSavedError,
    NotSavedError,
    Page,
    Saved,
    Unsaved,
    damaged,
    decoded,
    gathered,
    paged,
)

_APPLICATION_ID = int.from_bytes(b"clos")
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE records (
        kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key)
    );
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {SCHEMA_VERSION};
    COMMIT;
"""
_UPSERT = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"
_ROLLED_BACK = sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY
"""After any other error, such as a failed sync, the write may be found at the next start."""


class FileStore:
    """Implements `Store`. It holds the file against any other daemon for as long as it is open."""

    is_fresh = True

    def __init__(self, path: Path) -> None:
        self.name, self.identity = _name(path), secrets.token_bytes(8)
        self.generation: int | None = None
        self.holder: str | None = None
        self.problem: str | None = None
        self._path, self._is_followed = path, False
        with ExitStack() as stack, _opening(path):
            stack.callback(os.close, _lock(path))
            _check_remains(path)
            self._db = sqlite3.connect(path, check_same_thread=False)
            stack.callback(self._db.close)
            if _is_new(self._db):
                self._db.executescript(_SCHEMA)
            elif _check(self._db, path) < SCHEMA_VERSION:
                self._upgrade()
            self._db.execute("PRAGMA journal_mode = WAL")
            self._opened = stack.pop_all()

    def tend(self, reach: int) -> bool:
        return True

    def confirm(self) -> LeaseStatus:
        return LeaseStatus.OURS

    def release(self) -> None:
        """A file has no standby."""

    def follow(self) -> Iterator[Page]:
        if not self._is_followed:
            yield None
            with _reading(self._path) as db:
                yield from _pages(db, self._path)
            self._is_followed = True

    def rewind(self) -> None:
        self._is_followed = False

    def write(self, records: Unsaved, *, durable: bool) -> None:
        try:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                self._change(records)
        except sqlite3.Error as error:
            self.problem = f"cannot write {self.name}: {error}"
            is_undone = getattr(error, "sqlite_errorcode", 0) & 0xFF in _ROLLED_BACK
            raise (NotSavedError if is_undone else MaybeSavedError)(self.problem) from None
        self.problem = None

    def close(self) -> None:
        self._opened.close()

    def _change(self, records: Unsaved) -> None:
        puts = [(*key, json.dumps(value)) for key, value in records.items() if value is not None]
        deletes = [key for key, value in records.items() if value is None]
        self._db.executemany(_UPSERT, puts)
        self._db.executemany("DELETE FROM records WHERE kind = ? AND key = ?", deletes)

    def _upgrade(self) -> None:
        """Replace an older schema's records by the migrated ones, all or nothing."""
        pages = list(_pages(self._db, self._path))
        with self._db:
            self._db.execute("DELETE FROM records")
            for page in pages:
                self._change(page)
            self._db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def peek(path: Path) -> Saved:
    """What a state file holds, even while a daemon runs on it. Nothing is written."""
    with _opening(path):
        _check_remains(path)
        if not path.exists():
            return {}
    # Without a log no daemon has it open, and an ordinary reader would leave one behind.
    with _reading(path, "mode=ro" if _log(path).exists() else "immutable=1") as db:
        if _is_new(db):
            return {}
        _check(db, path)
        return gathered(_pages(db, path))


def _name(path: Path) -> str:
    return f"the state file {path}"


def _log(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot open {_name(path)}: {error.strerror}") from None
    except sqlite3.OperationalError as error:  # A lock or a permission says nothing against it.
        raise InputError(f"cannot open {_name(path)}: {error}") from None
    except sqlite3.Error as error:
        raise damaged(_name(path), error) from None


@contextmanager
def _reading(path: Path, how: str = "mode=ro") -> Iterator[sqlite3.Connection]:
    """One snapshot, whatever is written meanwhile."""
    uri = f"{path.resolve().as_uri()}?{how}"
    with _opening(path), closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as db:
        db.execute("BEGIN")
        yield db


def _lock(path: Path) -> int:
    # Not the database itself: closing any other handle on that would drop SQLite's own locks.
    lock = os.open(f"{path.resolve()}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise ClosCastError(
            f"another daemon is running on the state file {path}: stop it, or use another --state"
        ) from None
    return lock


def _check_remains(path: Path) -> None:
    """SQLite would take a file of under two bytes for a new one, and delete its log."""
    log = _log(path)
    size, logged = (each.stat().st_size if each.exists() else 0 for each in (path, log))
    if size == 1:
        raise damaged(_name(path), "it is cut short")
    if logged and not size and path.exists():
        raise damaged(_name(path), f"it is empty, though its log {log.name} is not")


def _is_new(db: sqlite3.Connection) -> bool:
    is_marked = db.execute("PRAGMA application_id").fetchone()[0] or _version(db)
    return not is_marked and db.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _check(db: sqlite3.Connection, path: Path) -> int:
    """Returns the version."""
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is another program's database: give --state a file of its own")
    check_version(version := _version(db), _name(path))
    if (verdict := db.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
        raise damaged(_name(path), verdict)
    if not db.execute("PRAGMA table_info(records)").fetchall():
        raise damaged(_name(path), "it has no table of records")
    for (kind,) in db.execute("SELECT DISTINCT kind FROM records").fetchall():
        if kind not in KINDS:
            raise damaged(_name(path), f"it has records of an unknown kind, {kind!r}")
    return version


def _pages(db: sqlite3.Connection, path: Path) -> Iterator[Unsaved]:
    name, query = _name(path), "SELECT kind, key, value FROM records"
    if (version := _version(db)) < SCHEMA_VERSION:
        old = decoded(name, db.execute(f"{query} ORDER BY rowid"))
        yield from paged(upgraded(old, version, name))
        return
    for kind in KINDS:
        rows = db.execute(f"{query} NOT INDEXED WHERE kind = ? ORDER BY rowid", [kind])
        while page := decoded(name, rows.fetchmany(PAGE)):
            yield page
