"""A connection to PostgreSQL that never keeps its caller waiting, and never shows a password.

Each query is one message and one transaction, so a frozen daemon holds no lock, and a pooler such
as PgBouncer has no session to keep. After any failure the next query makes a new connection, which
is how a switchover is followed.
"""

from __future__ import annotations

import math
import os
import re
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from closcast.errors import InputError

from .records import MaybeSavedError, NotSavedError

T = TypeVar("T")
Rows = list[tuple[Any, ...]]
_Db = psycopg.Connection[tuple[Any, ...]]

_GLANCE = 0.1
_DEFAULTS = {
    "application_name": "closcast",
    "connect_timeout": "5",
    "target_session_attrs": "read-write",
    "tcp_user_timeout": "3000",
}
_MISREAD = re.compile(r"[^?]*[/@][^?]*@|[^/@]*\?\w+=[^/@]*@")
"""In these libpq would take a piece of the password for a host, a user or a database."""


class Database:
    """For one thread at a time."""

    def __init__(self, url: str) -> None:
        # Without an encoding, the text of a SQL_ASCII database would come as bytes.
        self._settings = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
        host, database = (self._settings.get(key) for key in ("host", "dbname"))
        self.name = f"the database {database or 'of this user'} at {host or 'this machine'}"
        self._connection: Future[_Db] | None = None

    def ask(self, query: str, values: Mapping[str, object] | None, patience: float) -> Rows:
        """The rows of the query's last statement."""
        db = self._connect(patience)
        # The server gives up first, so that queries which wait for a lock do not pile up there.
        limited = f"SET LOCAL statement_timeout = {int(900 * patience)}; {query}"
        # This handle is ours, so it cannot come to mean another socket.
        with socket.socket(fileno=os.dup(db.fileno())) as wire:
            answer = _in_background(lambda: _execute(db, limited, values))
            try:
                return _await(answer, patience)
            except (psycopg.Error, TimeoutError) as error:
                self._connection = None
                with suppress(OSError):
                    wire.shutdown(socket.SHUT_RDWR)
                answer.add_done_callback(lambda _: db.close())
                failure = NotSavedError if _is_rolled_back(error) else MaybeSavedError
                raise failure(self._describe(error)) from None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.add_done_callback(_close)

    def _connect(self, patience: float) -> _Db:
        """An attempt outlasts the query that began it, since it may have several hosts to try."""
        if self._connection is None:
            settings: dict[str, Any] = self._settings
            self._connection = _in_background(lambda: psycopg.connect(autocommit=True, **settings))
        elif not self._connection.done():
            patience = 0
        try:
            return _await(self._connection, patience)
        except TimeoutError as error:
            raise NotSavedError(self._describe(error)) from None
        except (psycopg.Error, UnicodeError) as error:
            self._connection = None
            raise NotSavedError(self._describe(error)) from None

    def _describe(self, error: Exception) -> str:
        cause = str(error).strip().partition("\n")[0] or "it does not answer"
        return f"cannot use {self.name}: {cause}"


def _parse(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, UnicodeError):  # Their text would repeat the password.
        if not _MISREAD.match(url.partition("://")[2]):
            return conninfo_to_dict(url)
    raise InputError(
        "write the state as postgresql://USER:PASSWORD@HOST/DATABASE, "
        "with %2F for a / in a name or password, %40 for an @ and %25 for a %"
    )


def _execute(db: _Db, query: str, values: Mapping[str, object] | None) -> Rows:
    # This cursor fills in the values itself, and prepares nothing on the server.
    with psycopg.ClientCursor(db) as cursor:
        cursor.execute(query.encode(), values)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []


def _close(connection: Future[_Db]) -> None:
    if not connection.exception():
        connection.result().close()


def _is_rolled_back(error: Exception) -> bool:
    """A FATAL error, such as that of a shutdown, may come after the commit."""
    return isinstance(error, psycopg.Error) and error.diag.severity_nonlocalized == "ERROR"


def _in_background(work: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _await(future: Future[T], patience: float) -> T:
    """It waits in short turns, so that a stall of our own does not count against the server."""
    for _ in range(math.ceil(patience / _GLANCE)):
        if wait([future], _GLANCE).done:
            break
    return future.result(0)
