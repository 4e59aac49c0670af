"""The state's tables in PostgreSQL, and how a daemon follows them.

    closcast_records    as in the state file, with each record's `place` in the order of writing
    closcast_lease      one row: the schema version, and who holds the state
    closcast_changes    the latest changes of records, numbered without a gap

A follower reads the records page by page while they change, and then the changes since it began.
From then on the changes are enough. Each bears the random `stamp` of its write, by which a follower
sees that the database has gone back in time. Keys and values are ASCII, which any encoding holds.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

from .database import Database, Rows
from .migrations import SCHEMA_VERSION, check_version, upgraded
from .records import PAGE, Page, Unsaved, damaged, decoded, paged

KEPT_CHANGES = 100_000
_PATIENCE = 10
_LONG_PATIENCE = 600

_TABLES = "closcast_lease", "closcast_records", "closcast_changes"
_FIND = "SELECT " + ", ".join(f"to_regclass('{table}') IS NOT NULL" for table in _TABLES)
# Version 2 had the first two tables. Its daemons are not disturbed by what is added here.
_CREATE = f"""
    SELECT pg_advisory_xact_lock({int.from_bytes(b"closcast")});
    CREATE TABLE IF NOT EXISTS closcast_lease AS SELECT
        {SCHEMA_VERSION} AS version, gen_random_uuid() AS identity, 0::bigint AS generation,
        0::bigint AS beat, NULL::text AS holder, 0 AS reach;
    ALTER TABLE closcast_lease
        DROP CONSTRAINT IF EXISTS closcast_lease_pkey, ADD PRIMARY KEY (identity);
    CREATE TABLE IF NOT EXISTS closcast_records (
        kind text, key text, value text NOT NULL, place bigserial, PRIMARY KEY (kind, key)
    );
    CREATE INDEX IF NOT EXISTS closcast_records_order ON closcast_records (kind, place);
    CREATE TABLE IF NOT EXISTS closcast_changes (
        serial bigint PRIMARY KEY, stamp bigint NOT NULL, kind text, key text, value text
    );
"""
_HEAD = """
    SELECT version, identity, generation, coalesce(serial, 0), stamp FROM closcast_lease
    LEFT JOIN (SELECT serial, stamp FROM closcast_changes ORDER BY serial DESC LIMIT 1) c ON true
"""
# A page comes as one value, since psycopg without its C part is slow to fetch many.
_RECORDS = """
    SELECT json_agg(json_build_array(kind, key, value, place) ORDER BY kind, place) FROM (
        SELECT * FROM closcast_records
        WHERE (kind, place) > (%(kind)s, %(place)s) ORDER BY kind, place LIMIT %(page)s
    ) page
"""
_CHANGES = """
    SELECT json_agg(json_build_array(kind, key, value, serial, stamp) ORDER BY serial)
    FROM closcast_changes WHERE serial BETWEEN %(first)s AND %(last)s
"""
_LOST = """
    SELECT 1 FROM (SELECT value FROM closcast_changes ORDER BY serial DESC LIMIT 1) c
    WHERE value IS NOT NULL AND NOT EXISTS (SELECT FROM closcast_records)
"""
CHANGE = """
    WITH changes AS (
        SELECT kind, coalesce(key, '') AS key, nullif(value, 'null') AS value, n FROM unnest(
            string_to_array(%(kinds)s, chr(10)), string_to_array(%(keys)s, chr(10)),
            string_to_array(%(values)s, chr(10))
        ) WITH ORDINALITY AS c(kind, key, value, n) WHERE EXISTS ({fence})
    ), puts AS (
        INSERT INTO closcast_records SELECT kind, key, value FROM changes WHERE value IS NOT NULL
        ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value
    ), deletes AS (
        DELETE FROM closcast_records r USING changes c
        WHERE c.value IS NULL AND (r.kind, r.key) = (c.kind, c.key)
    )
    INSERT INTO closcast_changes SELECT
        n + (SELECT coalesce(max(serial), 0) FROM closcast_changes), %(stamp)s, kind, key, value
    FROM changes;
    DELETE FROM closcast_changes WHERE serial BETWEEN (SELECT min(serial) FROM closcast_changes)
        AND (SELECT max(serial) - %(kept)s FROM closcast_changes) AND EXISTS ({fence});
"""
"""Makes the changes that `columns` gives, if the query `fence` finds a row."""

Texts = dict[tuple[str, str], str]
"""Records in JSON."""


class Head(NamedTuple):
    version: int
    identity: object
    generation: int
    serial: int
    stamp: int | None


def texts(records: Unsaved) -> Texts:
    return {key: json.dumps(value) for key, value in records.items()}


def columns(records: Texts) -> dict[str, object]:
    return {
        "stamp": secrets.randbits(63),
        "kept": KEPT_CHANGES,
        "kinds": "\n".join(kind for kind, _ in records),
        "keys": "\n".join(json.dumps(key)[1:-1] for _, key in records),
        "values": "\n".join(records.values()),
    }


class Tables:
    """It has a connection of its own, so that reading never delays the lease."""

    def __init__(self, url: str) -> None:
        self._db = Database(url)
        self.name, self.close = self._db.name, self._db.close
        self._position: Head | None = None
        """Where the last complete `follow` ended."""

    def find(self) -> tuple[bool, bool]:
        """Whether there is a state, and whether it has a table of changes."""
        [(lease, records, changes)] = self._db.ask(_FIND, None, _LONG_PATIENCE)
        if (lease or records or changes) and not (lease and records):
            missing = "closcast_records" if lease else "closcast_lease"
            raise damaged(self.name, f"the table {missing} is missing")
        return lease, changes

    def create(self) -> None:
        exists, is_complete = self.find()
        if not is_complete:
            if exists:
                self.version()
            self._db.ask(_CREATE, None, _LONG_PATIENCE)

    def version(self) -> int:
        return int(self._lease("SELECT version FROM closcast_lease")[0])

    def head(self) -> Head:
        return Head(*self._lease(_HEAD))

    def rewind(self) -> None:
        self._position = None

    def follow(self, head: Head) -> Iterator[Page]:
        known, self._position = self._position, None
        if known and (known.version, known.identity) != (head.version, head.identity):
            known = None
        if head.version < SCHEMA_VERSION:  # Its daemon logs no changes.
            if known is None:
                yield None
                yield from paged(self.snapshot())
        else:
            while known is None or not (yield from self._changes(known, head)):
                known = self.head()
                yield None
                yield from self._records()
                head = self.head()
        self._position = head

    def snapshot(self) -> Unsaved:
        """The whole state in one query, in the present version."""
        query = "SELECT kind, key, value, version FROM closcast_records, closcast_lease"
        self.version()
        rows = self._db.ask(f"{query} ORDER BY place", None, _LONG_PATIENCE)
        if rows and (version := rows[0][3]) < SCHEMA_VERSION:
            return upgraded(decoded(self.name, (row[:3] for row in rows)), version, self.name)
        return self._decoded(rows)

    def _records(self) -> Iterator[Unsaved]:
        if self._db.ask(_LOST, None, _PATIENCE):
            raise damaged(self.name, "the table closcast_records has been emptied")
        after = {"kind": "", "place": 0, "page": PAGE}
        while rows := self._page(_RECORDS, after):
            yield self._decoded(rows)
            after |= {"kind": rows[-1][0], "place": rows[-1][3]}

    def _changes(self, known: Head, head: Head) -> Generator[Unsaved, None, bool]:
        """Returns whether the changes led from one to the other."""
        at = known.serial, known.stamp
        while at[0] < head.serial:
            first, last = at[0], min(at[0] + PAGE, head.serial)
            rows = self._page(_CHANGES, {"first": first, "last": last})
            if first and (not rows or rows.pop(0)[3:] != at):
                return False
            if len(rows) != last - first:
                return False
            yield self._decoded(rows)
            at = rows[-1][3:]
        return at == (head.serial, head.stamp) and known.identity == head.identity

    def _page(self, query: str, values: Mapping[str, object]) -> Rows:
        [(rows,)] = self._db.ask(query, values, _PATIENCE)
        return list(map(tuple, rows or ()))

    def _decoded(self, rows: Rows) -> Unsaved:
        return decoded(self.name, ((row[0], _unescaped(row[1]), row[2]) for row in rows))

    def _lease(self, query: str) -> tuple[Any, ...]:
        return the_lease(self._db.ask(query, None, _PATIENCE), self.name)


def the_lease(rows: Rows, name: str) -> tuple[Any, ...]:
    """The one row of a query whose first column is the version."""
    if len(rows) != 1:
        raise damaged(name, f"the table closcast_lease has {len(rows)} rows")
    check_version(rows[0][0], name)
    return rows[0]


def _unescaped(key: str) -> str | None:
    try:
        return str(json.loads(f'"{key}"')) if "\\" in key else key
    except ValueError:
        return None
