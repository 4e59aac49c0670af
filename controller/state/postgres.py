"""The state in PostgreSQL, with the lease that makes one of its daemons the active one.

The active daemon raises the lease's `beat` several times a second, and a standby that has watched
the beat stand still takes over with a higher `generation`. So no clocks are compared, and when the
database returns from an outage the active daemon keeps its place.

Each write begins by raising the beat of its own generation to a number of its own. So it changes
nothing once another daemon has taken over, nor if it was given up and arrives after a later one.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from closcast.errors import InputError

from .database import Database, Rows
from .migrations import SCHEMA_VERSION
from .records import (
    PAGE,
    LeaseStatus,
    NotSavedError,
    Page,
    Saved,
    StoreError,
    Unsaved,
    gathered,
)
from .tables import CHANGE, Tables, Texts, columns, texts, the_lease

LEASE_SECONDS = 2
_PATIENCE = 1.5
"""The longest that a repair waits for a database that has stopped answering."""
_RECORDS_A_SECOND = 2000

_WATCH = "SELECT version, identity, generation, beat, holder, reach FROM closcast_lease"
# A generation is at least the time, so that it still rises if the state moves to a new database.
_TAKE = """
    UPDATE closcast_lease SET holder = %(who)s, reach = %(reach)s,
        generation = greatest(generation + 1, (1000 * extract(epoch FROM now()))::bigint)
    WHERE generation = %(generation)s AND (beat = %(beat)s OR reach = 0 AND %(reach)s > 0)
    RETURNING generation, beat, version
"""
_BEAT = """
    UPDATE closcast_lease SET beat = %(beat)s, reach = %(reach)s
    WHERE generation = %(generation)s AND beat < %(beat)s;
"""
_FENCE = "SELECT 1 FROM closcast_lease WHERE generation = %(generation)s AND beat = %(beat)s"
_CLEAR = f"""
    DELETE FROM closcast_records WHERE EXISTS ({_FENCE});
    UPDATE closcast_lease SET version = {SCHEMA_VERSION} WHERE EXISTS ({_FENCE});
"""
_GIVE_UP = "UPDATE closcast_lease SET holder = NULL WHERE generation = %(generation)s"


class PostgresStore:
    """Implements `Store`. Any thread may call it, and none waits long for a silent server."""

    def __init__(self, url: str, who: str) -> None:
        self._db, self._tables = Database(url), Tables(url)
        self.name, self.identity = self._db.name, b""
        self.generation: int | None = None
        self.holder: str | None = None
        self.problem: str | None = None
        self._who, self._reach, self._beat = who.encode("ascii", "replace").decode(), 0, 0
        self._is_deposed = False
        """Our generation has passed. No other is taken before `release`, when its core is gone."""
        self._is_outdated = False
        """We hold a state of an older version."""
        self._renewed = 0.0
        self._turn = threading.RLock()
        self._watched: tuple[object, float] | None = None
        """The last sign of life that a standby has seen, and when it first saw it."""
        self._latest = 0
        """The generation that the lease last showed."""
        self._unflushed: Texts = {}
        """Written since the last durable write. A crash of the server may lose these."""
        try:
            self._tables.create()
        except BaseException:
            self._tables.close()
            raise

    @property
    def is_fresh(self) -> bool:
        return self._is_ours and _now() - self._renewed < LEASE_SECONDS / 2

    @property
    def _is_ours(self) -> bool:
        return self.generation is not None and not self._is_deposed

    def tend(self, reach: int) -> bool:
        self._reach = reach
        if self._turn.acquire(blocking=False):  # Else a write is under way, which beats too.
            try:
                with suppress(StoreError):
                    self._watch() if self.generation is None else self._write({}, durable=False)
            finally:
                self._turn.release()
        return self._is_ours

    def confirm(self) -> LeaseStatus:
        began = _now()
        for _ in range(2):  # The server may have closed the connection while we stalled.
            with suppress(StoreError):
                self._write({}, durable=False)
                return LeaseStatus.OURS
            if not self._is_ours or _now() - began >= _PATIENCE:
                break
        return LeaseStatus.UNKNOWN if self._is_ours else LeaseStatus.LOST

    def follow(self) -> Iterator[Page]:
        latest, head = self._latest, self._tables.head()
        if head.generation < latest:
            self._tables.close()
            raise StoreError(f"cannot use {self.name}: it has moved to another server")
        if head.version < SCHEMA_VERSION and self._is_ours:
            self._write(texts(self._tables.snapshot()), durable=True, first=_CLEAR)
            head = self._tables.head()
        self._is_outdated &= head.version < SCHEMA_VERSION
        yield from self._tables.follow(head)

    def rewind(self) -> None:
        self._tables.rewind()

    def write(self, records: Unsaved, *, durable: bool) -> None:
        if self.problem:
            raise NotSavedError(self.problem)
        if self._is_outdated:
            raise NotSavedError(f"{self.name} has not been upgraded yet")
        self._write(texts(records), durable)

    def release(self) -> None:
        with self._turn, suppress(StoreError):
            generation, self.generation = self.generation, None
            self._is_deposed, self._is_outdated, self._unflushed = False, False, {}
            if generation is not None:
                self._ask(_GIVE_UP, {"generation": generation})

    def close(self) -> None:
        self.release()
        self._db.close()
        self._tables.close()

    def _watch(self) -> None:
        try:
            lease = the_lease(self._ask(_WATCH), self.name)
        except InputError as error:
            self.problem = str(error)
            return
        _, identity, generation, beat, self.holder, reach = lease
        self.identity, self._latest, now = identity.bytes[:8], generation, _now()
        # A daemon that has lost all its switches is as good as dead, if we still have some.
        sign = generation, beat if reach or not self._reach else None
        if self._watched is None or self._watched[0] != sign:
            self._watched = sign, now
        is_free = self.holder is None or now - self._watched[1] >= LEASE_SECONDS
        claim = {"who": self._who, "reach": self._reach, "generation": generation, "beat": beat}
        if is_free and (taken := self._ask(_TAKE, claim)):
            [(self._latest, self._beat, version)] = taken
            self._is_outdated, self._renewed = version < SCHEMA_VERSION, now
            self.generation, self.holder, self._watched = self._latest, None, None

    def _write(self, records: Texts, durable: bool, first: str = "") -> None:
        with self._turn:
            if not self._is_ours:
                raise NotSavedError(f"another daemon has taken over {self.name}")
            if self.problem and self._unflushed:
                records, durable = self._unflushed | records, True
            durable = durable or len(self._unflushed) + len(records) > PAGE
            self._beat, began = self._beat + 1, _now()
            query = _BEAT + first + (CHANGE.format(fence=_FENCE) if records else "") + _FENCE
            if not durable:
                query = f"SET LOCAL synchronous_commit = off; {query}"
            lease = {"generation": self.generation, "beat": self._beat, "reach": self._reach}
            values = {**lease, **columns(records)}
            if not self._ask(query, values, _PATIENCE + len(records) / _RECORDS_A_SECOND):
                self._is_deposed = True
                raise NotSavedError(f"another daemon has taken over {self.name}")
            self._renewed = began
            if durable:
                self._unflushed = {}
            else:
                self._unflushed |= records

    def _ask(
        self, query: str, values: Mapping[str, object] | None = None, patience: float = _PATIENCE
    ) -> Rows:
        try:
            rows = self._db.ask(query, values, patience)
        except StoreError as error:
            self.problem, self._watched = str(error), None
            raise
        self.problem = None
        return rows


def peek(url: str) -> Saved:
    with closing(Tables(url)) as tables:
        return gathered([tables.snapshot()]) if tables.find()[0] else {}


def _now() -> float:
    """Unlike `time.monotonic` on Linux, it runs on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
