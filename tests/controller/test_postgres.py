"""The state in a real PostgreSQL, which all these tests share."""

import json
import random
import socket
import sqlite3
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

from closcast.cli.main import main
from closcast.client import Client
from closcast.controller.state import file, postgres, tables
from closcast.controller.state.database import Database
from closcast.controller.state.migrations import SCHEMA_VERSION
from closcast.controller.state.records import (
    PAGE,
    LeaseStatus,
    MaybeSavedError,
    NotSavedError,
    StoreError,
    gathered,
)
from closcast.controller.state.store import open_store, peek
from closcast.errors import ClosCastError, InputError
from closcast.mininet_topos import Lab
from closcast.mininet_topos.database import PostgresServer
from closcast.mininet_topos.waiting import wait_until

X, Y = ("declared", "x"), ("declared", "y")
VERSION_2 = """
    CREATE TABLE closcast_records (
        kind text, key text, value text NOT NULL, place bigserial, PRIMARY KEY (kind, key)
    );
    CREATE TABLE closcast_lease AS SELECT 2 AS version, gen_random_uuid() AS identity,
        7::bigint AS generation, 0::bigint AS beat, 'old'::text AS holder, 0 AS reach;
"""


@pytest.fixture(scope="module")
def site():
    with Lab("leafspine:spines=1,leaves=2,hosts=1", target="dummy", daemons=2, daemon=False) as lab:
        yield lab


def execute(url, statement, *values):
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as db:
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def url(site):
    execute(site.database.url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return site.database.url


@pytest.fixture
def store(url, monkeypatch):
    """Opens stores. A busy machine must not pass for a silent server."""
    monkeypatch.setattr(postgres, "_PATIENCE", 30)
    with ExitStack() as stack:
        yield lambda who, url=url: stack.enter_context(closing(open_store(url, who)))


def holding(store):
    wait_until(lambda: store.tend(0) and not store.problem, "the lease")
    return store


class Relay:
    """Passes connections on to the server. It can keep a query back, and deliver it later."""

    def __init__(self, site, folder):
        self.url = site.database.url.replace(str(site.directory), str(folder))
        self.keeps, self.kept = None, []
        self._target = f"{site.directory}/.s.PGSQL.5432"
        self._sockets = [socket.create_server(f"{folder}/.s.PGSQL.5432", family=socket.AF_UNIX)]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._sockets[0].accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += near, far
                far.connect(self._target)
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.keeps and self.keeps in data:
                    self.kept.append((target, data))
                else:
                    target.sendall(data)

    def close(self):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


def test_a_follower_has_a_committed_state_whatever_is_written_while_it_reads(store, monkeypatch):
    monkeypatch.setattr(tables, "PAGE", 3)
    monkeypatch.setattr(tables, "KEPT_CHANGES", 20)
    rng, writer, follower = random.Random(1), holding(store("a")), store("b")
    written, states, pages, wholes = [], [{}], [], 0

    def write():
        keys = [(rng.choice(["daemon", "placed"]), f"{rng.randrange(9)}\n'\\é") for _ in range(4)]
        written.append({key: rng.choice([None, len(written), "%s\n"]) for key in keys})
        writer.write(written[-1], durable=False)
        states.append(gathered(written))

    for _ in range(40):
        for _ in range(rng.choice([0, 1, 1, 2, 8])):
            write()
        began = len(states) - 1
        for page in follower.follow():
            pages.append(page)
            wholes += page is None
            if rng.random() < 0.3:
                write()
        assert gathered(pages) in states[began:]
    assert 1 < wholes < 20
    assert gathered([*pages, *follower.follow()]) == states[-1]
    assert list(follower.follow()) == []


def test_the_whole_comes_in_order_and_again_after_an_unfinished_follow(store, url, monkeypatch):
    monkeypatch.setattr(tables, "KEPT_CHANGES", 100)
    writer, follower = holding(store("a")), store("b")
    keys = [("members", str(-n)) for n in range(PAGE + 1)]
    writer.write(dict.fromkeys([*keys, ("daemon", "base")], 1), durable=True)
    writer.write({keys[0]: 2}, durable=True)
    marker, *pages = follower.follow()
    assert (marker, max(map(len, pages))) == (None, PAGE)
    assert [key for page in pages for key in page] == [("daemon", "base"), *keys]
    assert execute(url, "SELECT count(*) FROM closcast_changes") == [(100,)]
    writer.write({keys[1]: None}, durable=True)
    assert next(follower.follow()) == {keys[1]: None}
    assert next(follower.follow()) is None


def go_back(url, serial):
    """As a crash does to writes that had not reached the disk. These made the records Y."""
    execute(url, "DELETE FROM closcast_changes WHERE serial > %s", serial)
    execute(url, "DELETE FROM closcast_records WHERE key = 'y'")


@pytest.mark.parametrize("later", range(3))
def test_a_follower_sees_that_the_database_went_back_in_time(store, url, later):
    writer, follower = holding(store("a")), store("b")
    writer.write({X: 0}, durable=True)
    writer.write({Y: 0}, durable=True)
    pages = list(follower.follow())
    go_back(url, 1)
    for value in range(later):
        writer.write({X: value}, durable=True)
    assert gathered([*pages, *follower.follow()]) == peek(url)


def test_what_a_crash_of_the_server_may_have_lost_is_written_again(store, url):
    writer = holding(store("a"))
    writer.write({X: 1}, durable=True)
    writer.write({Y: 2}, durable=False)
    go_back(url, 1)
    ours = "FROM pg_stat_activity WHERE application_name = 'closcast'"
    execute(url, f"SELECT pg_terminate_backend(pid) {ours}")
    wait_until(lambda: not execute(url, f"SELECT 1 {ours}"), "the connections to end")
    assert writer.confirm() is LeaseStatus.OURS
    assert peek(url) == {"declared": {"x": 1, "y": 2}}


def test_a_lease_goes_stale_and_the_next_holder_gets_all_and_fences_the_last(store, monkeypatch):
    now = [0]
    monkeypatch.setattr(postgres, "_now", lambda: now[0])
    old, new = holding(store("old")), store("new")
    pages = list(new.follow())
    assert (old.is_fresh, new.is_fresh, new.confirm()) == (True, False, LeaseStatus.LOST)
    now[0] += 1
    assert (old.is_fresh, old.confirm(), old.is_fresh) == (False, LeaseStatus.OURS, True)
    old.write({X: 1}, durable=False)
    assert (new.tend(0), new.holder) == (False, "old")
    now[0] += 2
    assert new.tend(0)
    assert new.generation > old.generation
    with pytest.raises(NotSavedError, match="another daemon has taken over"):
        old.write({X: 2}, durable=True)
    assert (old.is_fresh, old.confirm()) == (False, LeaseStatus.LOST)
    assert gathered([*pages, *new.follow()]) == {"declared": {"x": 1}}
    new.release()
    assert not old.tend(0), "what it holds in memory is out of date"
    old.release()
    assert old.tend(0)


def test_an_unanswered_write_is_given_up_and_cannot_land_late(site, store, url, monkeypatch):
    (folder := site.directory / "relay").mkdir()
    with closing(Relay(site, folder)) as relay:
        writer = holding(store("a", relay.url))
        relay.keeps = b"stale"
        with monkeypatch.context() as brief, pytest.raises(MaybeSavedError, match="not answer"):
            brief.setattr(postgres, "_PATIENCE", 1)
            writer.write({X: "stale"}, durable=True)
        with pytest.raises(NotSavedError):
            writer.write({Y: 1}, durable=True)
        holding(writer).write({X: "fresh"}, durable=True)
        [(server, query)] = wait_until(lambda: relay.kept, "the query")
        server.sendall(query)
        done = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle' AND query ~ 'timeout = 900;'"
        wait_until(lambda: execute(url, done), "the late write")
        assert peek(url) == {"declared": {"x": "fresh"}}
        writer.close()


def test_a_query_that_waits_for_a_lock_does_not_stay_on_the_server(store, url, monkeypatch):
    writer = holding(store("a"))
    with psycopg.connect(url) as other, monkeypatch.context() as brief:
        other.execute("LOCK closcast_lease")
        brief.setattr(postgres, "_PATIENCE", 0.2)
        with pytest.raises(StoreError):
            writer.write({X: 1}, durable=True)
        assert writer.confirm() is LeaseStatus.UNKNOWN
        wait_until(lambda: not execute(url, "SELECT 1 FROM pg_locks WHERE NOT granted"), "its end")
    assert gathered(holding(writer).follow()) == {}


def test_a_publication_is_no_obstacle_and_nothing_is_prepared(store, url):
    execute(url, "CREATE PUBLICATION everything FOR ALL TABLES")
    writer = holding(store("a"))
    for value in 1, 2, None:
        writer.write({X: value, Y: 1}, durable=True)
    execute(url, "DROP PUBLICATION everything")
    with closing(Database(url)) as db:
        prepared = [db.ask("SELECT * FROM pg_prepared_statements", None, 30) for _ in range(9)]
    assert (peek(url), any(prepared)) == ({"declared": {"y": 1}}, False)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_of_version_2_opens_whole_in_any_encoding(store, url, encoding, tmp_path):
    execute(url, f"CREATE DATABASE other ENCODING {encoding} TEMPLATE template0")
    other, path = url.replace("/postgres?", "/other?"), tmp_path / "state.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(Path(__file__).with_name("states").joinpath("2.sql").read_text("utf-8"))
        rows = db.execute("SELECT * FROM records ORDER BY rowid").fetchall()
    execute(other, VERSION_2)
    columns = map(list, zip(*rows, strict=True))
    fill = "INSERT INTO closcast_records SELECT * FROM unnest(%s::text[], %s::text[], %s::text[])"
    execute(other, fill, *columns)
    expected = json.loads(json.dumps(file.peek(path)))
    assert "secret é" in expected["declared"]

    new = store("new", other)
    pages = list(new.follow())
    assert gathered(pages) == peek(other) == expected
    assert (new.tend(0), list(new.follow())) == (False, [])
    assert execute(other, "SELECT version FROM closcast_lease") == [(2,)], "its daemon still runs"
    execute(other, "DELETE FROM closcast_records WHERE (kind, key) = ('declared', 'one')")
    del expected["declared"]["one"]
    execute(other, "UPDATE closcast_lease SET holder = NULL")
    assert gathered([*pages, *holding(new).follow()]) == expected
    assert execute(other, "SELECT version FROM closcast_lease") == [(SCHEMA_VERSION,)]
    new.write({("declared", "組 🙂"): "組"}, durable=True)
    assert peek(other)["declared"] == expected["declared"] | {"組 🙂": "組"}
    execute(url, "DROP DATABASE other (FORCE)")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("DROP TABLE closcast_lease", "closcast_lease is missing"),
        ("DROP TABLE closcast_records", "closcast_records is missing"),
        ("DELETE FROM closcast_lease", "0 rows"),
        ("TRUNCATE closcast_records", "emptied"),
        ("UPDATE closcast_lease SET version = 0", "version is 0"),
        ("UPDATE closcast_lease SET version = version + 1", "from a newer closcast"),
        ("UPDATE closcast_records SET kind = 'groups'", "unknown record"),
        ("UPDATE closcast_records SET key = '\\'", "unknown record"),
        ("UPDATE closcast_records SET value = '{'", "is damaged"),
    ],
)
def test_a_state_that_cannot_be_understood_is_refused(store, url, harm, message):
    holding(store("a")).write({X: 1}, durable=True)
    execute(url, harm)
    with pytest.raises(InputError, match=message):
        gathered(store("b").follow())


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://me:hush/hush@/db",
        "postgresql://me:1/hush@/db",
        "postgresql://me:hush@hush@/db",
        "postgresql://me:hush%hush@/db",
        "postgresql://me:hush/hush?hush@/db",
        "postgresql://me:hush%2Fhush%40@/db?host=/nowhere",
        "postgresql:///db?host=/nowhere&password=hush@hush",
        "postgresql:///db?host=/nowhere&password=hush&hush",
        "postgresql:/me:hush@/db",
        "host=/nowhere password=hush",
    ],
)
def test_no_error_shows_a_password(location):
    for attempt in peek, lambda location: open_store(location, ""):
        with pytest.raises(ClosCastError) as refusal:
            attempt(location)
        assert "hush" not in str(refusal.value)


def test_a_state_moves_there_and_back(url, tmp_path):
    def copy(source, target):
        return CliRunner().invoke(main, ["copy-state", str(source), str(target)]).output

    there, back = tmp_path / "there.db", tmp_path / "back.db"
    with closing(open_store(str(there), "")) as first:
        first.write({("declared", "'; é"): {"a": [1]}, X: 2}, durable=True)
    assert "2 groups" in copy(there, url)
    assert "holds a state already" in copy(there, url)
    assert "2 groups" in copy(url, back)
    assert peek(str(back)) == peek(url) == peek(str(there))


def test_daemons_follow_a_switchover_to_a_streaming_replica(site, url):
    primary = site.database
    replica = PostgresServer(site, primary)
    replica.start()
    both = f"postgresql://closcast:hush@127.0.0.1:{replica.port},127.0.0.1:{primary.port}/postgres"
    with ExitStack() as stack:
        stack.callback(primary.start)
        stack.callback(replica.stop)
        for daemon in site.daemons:
            stack.callback(daemon.kill)
            daemon.start(f"--state={both}", wait=False)
        site.daemon.wait_ready()
        site.daemons[1].wait_listening()
        site.add_group("before", ["h2"], ["h1"])
        client = Client(wait_until(lambda: site.active, "a daemon").api)
        streaming = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"
        wait_until(lambda: execute(url, streaming), "the replica")
        primary.stop()
        problems = wait_until(lambda: client.status()["problems"], "the daemon to notice")
        replica.promote()
        wait_until(lambda: not site.client.status()["problems"], "the new primary")
        site.add_group("after", ["h1"], ["h2"])
        wait_until(lambda: site.active, "a daemon").kill()
        site.add_group("later", ["h1"], ["h2"])
        names = {"before", "after", "later"}
        assert {group["name"] for group in site.client.groups()} == names
        assert peek(replica.url)["declared"].keys() == names
        assert "hush" not in "".join([*problems, *(daemon.log for daemon in site.daemons)])
