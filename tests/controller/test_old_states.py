"""A state file of each released version opens whole. The dumps in `states/` never change."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from simulated_switches import World

from closcast.controller.http import views
from closcast.controller.state.file import SCHEMA_VERSION, FileStore, peek


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_every_group_member_and_drain_is_there(version, tmp_path):
    dump = Path(__file__).with_name("states") / f"{version}.sql"
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript(dump.read_text(encoding="utf-8"))
    world = World(flow_budget=60)
    with closing(FileStore(tmp_path / "state.db")) as store:
        world.saved = store.load()
    world.restart()
    world.connect()

    keys = "address", "origin", "weight", "lease", "private", "source_specific", "exact"
    shown = {name: views.group(world.core, name) for name in world.core.catalog.declared}
    assert {name: [info[key] for key in keys] for name, info in shown.items()} == {
        "filed": ["239.1.0.1", "file", 3, None, False, False, False],
        "job": ["239.0.1.0", "api", 1, 30, False, False, True],
        "secret é": ["239.0.1.1", "api", 1, None, True, False, False],
        "one": ["239.9.9.9", "api", 1, None, False, True, False],
    }
    assert world.receivers("h1", "239.1.0.1") == "h2 h6"
    assert world.receivers("h3", "239.0.1.0") == "h1 h5"
    assert world.receivers("h6", "239.0.1.1") == "h4"
    assert [world.receivers(h, "239.9.9.9") for h in ("h1", "h2", "h4")] == ["h3 h5", "", "h5"]
    assert world.status["drained"] == ["leaf1:4-spine2:1"]
    assert world.is_in_step()


def test_a_version_1_job_becomes_closed_and_the_file_is_upgraded_once(tmp_path):
    path, dump = tmp_path / "state.db", Path(__file__).with_name("states") / "1.sql"
    text = dump.read_text(encoding="utf-8").replace("'job'", "'job-1'").replace('"job"', '"job-1"')
    with closing(sqlite3.connect(path)) as db:
        db.executescript(text)
    peeked = peek(path)
    for _ in range(2):
        with closing(FileStore(path)) as store:
            assert store.load() == peeked
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,)
    assert [name for name, one in peeked["declared"].items() if one["group"]["job"]] == ["job-1"]
