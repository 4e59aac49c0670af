"""The state in PostgreSQL, with the lease that makes one of its daemons the active one.

`closcast_records` has the columns of the state file. `closcast_lease` has one row. The active
daemon raises its `beat` several times a second, and a standby that has watched the beat stand still
takes over with a higher `generation`. So no clocks are compared, and when the database returns
from an outage the active daemon keeps its place.

Each write is one statement that begins by raising the beat of its own generation. So it changes
nothing once another daemon has taken over, and a frozen daemon holds no lock.
"""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from closcast.errors import ClosCastError, InputError

from .migrations import SCHEMA_VERSION, check_version, migrated
from .records import Saved, Unsaved, damaged

log = logging.getLogger("closcast")
T = TypeVar("T")
_Db = psycopg.Connection[tuple[Any, ...]]

LEASE_SECONDS = 2
_PATIENCE = 1.5
"""The longest that a repair waits for a database that has stopped answering."""
_LONG_PATIENCE = 600
_RECORDS_A_SECOND = 2000
_PAGE = 20_000
_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "3000", "application_name": "closcast"}

_SCHEMA = f"""
    SELECT pg_advisory_xact_lock({int.from_bytes(b"closcast")});
    CREATE TABLE IF NOT EXISTS closcast_records (
        kind text, key text, value text NOT NULL, place bigserial, PRIMARY KEY (kind, key)
    );
    CREATE TABLE IF NOT EXISTS closcast_lease AS SELECT
        {SCHEMA_VERSION} AS version, gen_random_uuid() AS identity, 0::bigint AS generation,
        0::bigint AS beat, NULL::text AS holder, 0 AS reach;
"""
# A generation is at least the time, so that it still rises if the state moves to a new database.
_TAKE = """
    UPDATE closcast_lease SET holder = %(who)s, reach = %(reach)s,
        generation = greatest(generation + 1, (1000 * extract(epoch FROM now()))::bigint)
    WHERE generation = %(generation)s AND (beat = %(beat)s OR reach = 0 AND %(reach)s > 0)
    RETURNING generation
"""
_WRITE = """
    WITH fence AS (
        UPDATE closcast_lease
        SET beat = beat + 1, reach = %(reach)s, version = greatest(version, %(version)s)
        WHERE generation = %(generation)s RETURNING 1
    ), changes AS (
        SELECT kind, key, value FROM fence,
            unnest(%(kinds)b::text[], %(keys)b::text[], %(values)b::text[]) AS c(kind, key, value)
    ), puts AS (
        INSERT INTO closcast_records SELECT * FROM changes WHERE value IS NOT NULL
        ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value
    ), deletes AS (
        DELETE FROM closcast_records r USING changes c
        WHERE c.value IS NULL AND (r.kind, r.key) = (c.kind, c.key)
    )
    SELECT %(durable)s OR set_config('synchronous_commit', 'off', true) IS NULL FROM fence
"""


class PostgresStore:
    """Implements `Store`. Any thread may call it, and none waits long for a silent server."""

    def __init__(self, url: str, who: str) -> None:
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:  # Its text would repeat the password.
            raise InputError(
                "write the state as postgresql://USER:PASSWORD@HOST/DATABASE"
            ) from None
        host, database = (self._settings.get(key) for key in ("host", "dbname"))
        self.name = f"the database {database or 'of this user'} at {host or 'this machine'}"
        self.identity, self._who, self._reach = b"", who, 0
        self.generation: int | None = None
        self.holder: str | None = None
        self.problem: str | None = None
        self._is_deposed = False
        """Our generation has passed. No other is taken before `release`, when its core is gone."""
        self._db: _Db | None = None
        self._turn = threading.Lock()
        self._pending: Future[Any] | None = None
        self._watched: tuple[object, float] | None = None
        """The last sign of life that a standby has seen, and when it first saw it."""
        self._call(lambda db: None, _LONG_PATIENCE)

    def tend(self, reach: int) -> bool:
        self._reach = reach
        if not self._turn.locked():  # A write is under way, which raises the beat too.
            with suppress(ClosCastError):
                if self.generation is None:
                    self._call(self._watch, _PATIENCE if self.identity else _LONG_PATIENCE)
                else:
                    self._write({}, durable=False)
        if self.problem:
            self._watched = None
        return self.generation is not None and not self._is_deposed

    def load(self) -> Saved:
        # The holder reads in pages, and shows life in between. Others need one snapshot.
        most = _PAGE if self.generation else None
        version, rows = self._call(partial(_read, 0, most), _LONG_PATIENCE)
        while most and rows and len(rows) % most == 0:
            self.tend(self._reach)
            if not (page := self._call(partial(_read, rows[-1][3], most), _LONG_PATIENCE)[1]):
                break
            rows += page
        check_version(version, self.name)
        saved: Saved = {}
        try:
            for kind, key, value, _ in rows:
                saved.setdefault(kind, {})[key] = json.loads(value)
            present = migrated(saved, version) if saved else saved
        except (ValueError, LookupError, TypeError) as error:
            raise damaged(self.name, error) from None
        if version < SCHEMA_VERSION and self.generation is not None:
            rewritten = {(kind, k): v for kind, some in present.items() for k, v in some.items()}
            self._write(dict.fromkeys(row[:2] for row in rows) | rewritten, True, SCHEMA_VERSION)
        return present

    def write(self, records: Unsaved, *, durable: bool) -> None:
        if self.problem:
            raise ClosCastError(self.problem)
        self._write(records, durable)

    def release(self) -> None:
        generation, self.generation, self._is_deposed = self.generation, None, False
        give_up = "UPDATE closcast_lease SET holder = NULL WHERE generation = %s"
        with suppress(ClosCastError):
            if generation is not None:
                self._call(lambda db: db.execute(give_up, [generation]), _PATIENCE)

    def close(self) -> None:
        self.release()
        if self._db and self._pending and self._pending.done():
            self._db.close()

    def _watch(self, db: _Db) -> None:
        if not self.identity:
            db.execute(_SCHEMA)
        row = "SELECT version, identity, generation, beat, holder, reach FROM closcast_lease"
        [(version, identity, generation, beat, self.holder, reach)] = db.execute(row)
        check_version(version, self.name)
        self.identity, now = identity.bytes[:8], time.monotonic()
        # A daemon that has lost all its switches is as good as dead, if we still have some.
        sign = generation, beat if reach or not self._reach else None
        if self._watched is None or self._watched[0] != sign:
            self._watched = sign, now
        is_free = self.holder is None or now - self._watched[1] >= LEASE_SECONDS
        claim = {"who": self._who, "reach": self._reach, "generation": generation, "beat": beat}
        if is_free and (taken := db.execute(_TAKE, claim).fetchone()):
            self.generation, self.holder, self._watched = taken[0], None, None

    def _write(self, records: Unsaved, durable: bool, version: int = 0) -> None:
        values = {
            "kinds": [kind for kind, _ in records],
            "keys": [key for _, key in records],
            "values": [None if value is None else json.dumps(value) for value in records.values()],
            "generation": self.generation,
            "reach": self._reach,
            "version": version,
            "durable": durable,
        }
        patience = _PATIENCE + len(records) / _RECORDS_A_SECOND
        if not self._call(lambda db: db.execute(_WRITE, values).fetchall(), patience):
            self._is_deposed = True
            raise ClosCastError(f"another daemon has taken over {self.name}")

    def _call(self, work: Callable[[_Db], T], patience: float) -> T:
        """In a thread of its own, which is left behind if it takes too long."""
        with self._turn:
            try:
                if self._pending and not self._pending.done():
                    raise TimeoutError
                self._pending = future = Future[T]()
                threading.Thread(target=self._attempt, args=(work, future), daemon=True).start()
                result = future.result(patience)
            except (psycopg.Error, TimeoutError, InputError) as error:
                cause = str(error).strip().partition("\n")[0] or "it does not answer"
                self.problem = f"cannot use {self.name}: {cause}"
                raise ClosCastError(self.problem) from None
            self.problem = None
            return result

    def _attempt(self, work: Callable[[_Db], T], future: Future[T]) -> None:
        try:
            if self._db is None or self._db.closed:
                self._db = psycopg.connect(autocommit=True, **self._settings)
            future.set_result(work(self._db))
        except Exception as error:
            future.set_exception(error)


def _read(after: int, most: int | None, db: _Db) -> tuple[int, list[tuple[Any, ...]]]:
    if db.execute("SELECT to_regclass('closcast_lease')").fetchall() == [(None,)]:
        return SCHEMA_VERSION, []
    [(version,)] = db.execute("SELECT version FROM closcast_lease")
    query = "SELECT * FROM closcast_records WHERE place > %s ORDER BY place LIMIT %s"
    return version, db.execute(query, [after, most]).fetchall()
