import sqlite3
from contextlib import closing
from functools import partial

import pytest

from closcast.controller.state.file import SCHEMA_VERSION, FileStore, peek
from closcast.controller.state.records import PAGE, NotSavedError, gathered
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
    saved = {"declared": {"x": [3]}, "members": {"'; --": {"z": "é"}}}
    with closing(FileStore(path)) as store:
        assert gathered(store.follow()) == peek(path) == saved


def test_the_whole_comes_once_in_pages_with_the_singles_first(path):
    keys = [("members", str(-n)) for n in range(PAGE + 1)]
    with closing(FileStore(path)) as store:
        store.write(dict.fromkeys([*keys, ("daemon", "base")], 1), durable=False)
        next(store.follow())
        marker, *pages = store.follow()
        assert (marker, max(map(len, pages))) == (None, PAGE)
        first = [("daemon", "base"), ("declared", "x"), ("members", "'; --")]
        assert [key for page in pages for key in page] == first + keys
        assert list(store.follow()) == []
        store.rewind()
        assert list(store.follow()) == [None, *pages]


def test_a_write_to_a_full_disk_has_not_happened(path):
    with closing(FileStore(path)) as store:
        before = peek(path)
        store._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(NotSavedError, match="full"):
            store.write({("declared", "x"): 4, ("declared", "z"): "z" * 50_000}, durable=True)
        assert peek(path) == before


def test_looking_leaves_no_file_behind(path):
    before = set(path.parent.iterdir())
    assert peek(path)
    assert set(path.parent.iterdir()) == before


def emptied_beside_its_log(path):
    path.write_bytes(b"")
    path.with_name(f"{path.name}-wal").write_bytes(bytes(5000))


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
        (lambda path: path.write_bytes(b"S"), "cut short"),
        (emptied_beside_its_log, "empty, though its log"),
        (lambda path: execute(path, "UPDATE records SET value = 'null'"), "is empty"),
        (lambda path: execute(path, "UPDATE records SET kind = 'x' || kind"), "unknown kind"),
        (lambda path: execute(path, "UPDATE records SET kind = CAST(kind AS BLOB)"), "unknown"),
        (lambda path: execute(path, "UPDATE records SET key = CAST(key AS BLOB)"), "unknown"),
        (lambda path: execute(path, "DROP TABLE records"), "no table of records"),
        (lambda path: execute(path, "PRAGMA user_version = 0"), "version is 0"),
        (lambda path: execute(path, "PRAGMA user_version = 1"), "is damaged"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "another program's"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_left_as_it_is(path, harm, message):
    harm(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), closing(FileStore(path)) as store:
        gathered(store.follow())
    with pytest.raises(InputError, match=message):
        peek(path)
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
