import sqlite3
from contextlib import closing
from functools import partial

import pytest

from closcast.controller.state.file import SCHEMA_VERSION, FileStore, peek
from closcast.errors import ClosCastError, InputError


@pytest.fixture
def path(tmp_path):
    """A state file with two records, under a name that means something in a URI."""
    path = tmp_path / "state?#%.db"
    store = FileStore(path)
    store.write(
        {("declared", "x"): [1], ("declared", "y"): 2, ("members", "'; --"): {"z": "é"}},
        durable=True,
    )
    store.write({("declared", "y"): None, ("declared", "x"): [3]}, durable=False)
    store.close()
    return path


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_records_come_back(path):
    with closing(FileStore(path)) as store:
        assert (
            store.load() == peek(path) == {"declared": {"x": [3]}, "members": {"'; --": {"z": "é"}}}
        )


def test_a_second_daemon_is_refused_even_through_a_link(path):
    (link := path.with_name("link.db")).symlink_to(path)
    with closing(FileStore(path)), pytest.raises(ClosCastError, match="another daemon is running"):
        FileStore(link)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_text("version: 1\n" * 100), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: execute(path, "UPDATE records SET value = '{'"), "is damaged"),
        (lambda path: execute(path, f"PRAGMA user_version = {SCHEMA_VERSION + 1}"), "newer"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "another program's"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_left_as_it_is(path, harm, message):
    harm(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), closing(FileStore(path)) as store:
        store.load()
    assert path.read_bytes() == before


def test_a_file_that_another_program_has_locked_is_not_called_damaged(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, timeout=0))
    with closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA locking_mode = EXCLUSIVE")
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match=r"cannot open the state file .*is locked"):
            FileStore(path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere.*No such file"):
        FileStore(tmp_path / "nowhere" / "state.db")
