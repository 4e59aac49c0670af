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
from contextlib import closing
from pathlib import Path

from closcast.errors import ClosCastError, InputError

from .migrations import SCHEMA_VERSION, check_version, migrated
from .records import Saved, Unsaved, damaged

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


class FileStore:
    """Implements `Store`. It holds the file against any other daemon for as long as it is open."""

    def __init__(self, path: Path) -> None:
        self.name, self.identity = f"the state file {path}", secrets.token_bytes(8)
        self.generation: int | None = None
        self.holder: str | None = None
        self.problem: str | None = None
        self._lock = _lock(path)
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._saved = _load(self._db, path)
            self._db.execute("PRAGMA journal_mode = WAL")
            if _is_new(self._db):
                self._db.executescript(_SCHEMA)
            elif _version(self._db) < SCHEMA_VERSION:
                self._rewrite()
        except sqlite3.Error as error:
            raise InputError(f"cannot open the state file {path}: {error}") from None

    def tend(self, reach: int) -> bool:
        return True

    def release(self) -> None:
        """A file has no standby."""

    def load(self) -> Saved:
        return self._saved

    def write(self, records: Unsaved, *, durable: bool) -> None:
        puts = [(*key, json.dumps(value)) for key, value in records.items() if value is not None]
        deletes = [key for key, value in records.items() if value is None]
        try:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                self._db.executemany(_UPSERT, puts)
                self._db.executemany("DELETE FROM records WHERE kind = ? AND key = ?", deletes)
        except sqlite3.Error as error:
            self.problem = f"cannot write {self.name}: {error}"
            raise ClosCastError(self.problem) from None
        self.problem = None

    def _rewrite(self) -> None:
        """Replace an older schema's records by the migrated ones, all or nothing."""
        kinds = self._saved.items()
        rows = [(kind, k, json.dumps(v)) for kind, records in kinds for k, v in records.items()]
        with self._db:
            self._db.execute("DELETE FROM records")
            self._db.executemany(_UPSERT, rows)
            self._db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)


def peek(path: Path) -> Saved:
    """What a state file holds, even while a daemon runs on it. Nothing is written."""
    if not path.exists():
        return {}
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            return _load(db, path)
    except sqlite3.Error as error:
        raise InputError(f"cannot open the state file {path}: {error}") from None


def _lock(path: Path) -> int:
    # Not the database itself: closing any other handle on that would drop SQLite's own locks.
    try:
        lock = os.open(f"{path.resolve()}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"cannot open the state file {path}: {error.strerror}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise ClosCastError(
            f"another daemon is running on the state file {path}: stop it, or use another --state"
        ) from None
    return lock


def _is_new(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _load(db: sqlite3.Connection, path: Path) -> Saved:
    saved: Saved = {}
    try:
        if _is_new(db):
            return saved
        _check_schema(db, path)
        if (verdict := db.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        for kind, key, value in db.execute("SELECT kind, key, value FROM records ORDER BY rowid"):
            saved.setdefault(kind, {})[key] = json.loads(value)
        return migrated(saved, _version(db))
    except sqlite3.OperationalError:
        raise  # A lock or a permission says nothing against the file.
    except (sqlite3.DatabaseError, ValueError, LookupError, TypeError) as error:
        if isinstance(error, InputError):
            raise
        raise damaged(f"the state file {path}", error) from None


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _check_schema(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is another program's database: give --state a file of its own")
    check_version(_version(db), f"the state file {path}")
