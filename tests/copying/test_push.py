"""Pushes between ranks that are threads, on real sockets and files."""

import errno
import fcntl
import os
import random
import stat
from pathlib import Path

import pytest
from agent.threaded import run_ranks, succeed

from closcast.copying import exchange, source
from closcast.copying.batch import BLOCK
from closcast.copying.incoming import Incoming
from closcast.copying.session import fill_in, push_among
from closcast.errors import ClosCastError, InputError

HOSTS = ["h0", "h1", "h2"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "BATCH_BLOCKS", 16)
    monkeypatch.setattr(source, "BATCH_ENTRIES", 5)
    monkeypatch.chdir(tmp_path)


def pushing(source="src", dest="out/{host}", follow_links=False, progress=None):
    return lambda world: push_among(world, source, dest, follow_links, progress)


def push(*arguments, size=3, settings=None, **named):
    before = len(os.listdir("/proc/self/fd"))
    reports = succeed(size, pushing(*arguments, **named), **settings or {})
    assert all(report == reports[0] for report in reports)
    assert len(os.listdir("/proc/self/fd")) <= before
    return reports[0]


def write(path, size, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(random.Random(ascii((path, seed))).randbytes(size))


def change(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"changed!")


def snapshot(top):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes()

    return {path.relative_to(top): describe(path) for path in Path(top).rglob("*")}


def assert_copied(hosts=HOSTS):
    for host in hosts:
        assert snapshot(f"out/{host}") == snapshot("src")


@pytest.mark.parametrize("settings", [{}, {"group": None}, {"per_host": 3}])
def test_a_folder_arrives_with_its_modes_times_and_links(settings):
    sizes = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 16 * BLOCK, 50 * BLOCK + 7]
    for size in sizes:
        write(f"src/deep/er/{size}", size)
    for name in ("line\nbreak", "ünï", os.fsdecode(b"\xff"), "x" * 255, "{host}", "-rf"):
        write(f"src/{name}", 10)
    os.mkdir("src/empty")
    os.symlink("deep/er/1", "src/near")
    os.chmod("src/-rf", 0o751)
    os.utime("src/-rf", ns=(1, 1_234_567_890_123_456_789))
    os.chmod("src/deep", 0o555)
    seen = []
    report = push(settings=settings, progress=lambda *counts: seen.append(counts))
    assert_copied()
    assert (report.files, report.bytes, report.problems) == (13, total := sum(sizes) + 60, [])
    assert [(copy.written, copy.lacked) for copy in report.copies] == [(13, total)] * 3
    assert seen == sorted(seen) and seen[-1] == (total, total)


@pytest.mark.parametrize("seed", range(5))
def test_whatever_each_host_had_it_ends_with_the_source(seed):
    chance = random.Random(seed)
    for number in range(12):
        write(f"src/{number % 3}/{number}", chance.choice([0, 5, 3 * BLOCK, 40 * BLOCK + 1]))
    push()
    for path in [path for path in sorted(Path().rglob("*")) if path.is_file()]:
        status, act = path.stat(), chance.randrange(8)
        if act == 0 and path.parts[0] == "out":
            path.unlink()
        elif act == 1:
            os.truncate(path, chance.randrange(50 * BLOCK))
        elif act in (2, 3):
            change(path, chance.randrange(max(1, status.st_size - 8)))
            if act == 3:
                os.utime(path, ns=(0, status.st_mtime_ns))
    assert not push().problems
    assert_copied()


def test_only_blocks_that_another_host_lacks_are_sent_and_right_files_are_not_touched():
    write("src/big", 200 * BLOCK)
    write("src/same", 50 * BLOCK)
    push()
    inode, nothing = os.stat("out/h1/same").st_ino, push()
    assert [copy.written for copy in nothing.copies] == [0, 0, 0]
    assert nothing.sent < nothing.bytes / 100
    change("src/big", 77 * BLOCK)
    change("out/h0/big", 3 * BLOCK)
    change("out/h2/big", 150 * BLOCK)
    report = push()
    assert_copied()
    assert [copy.lacked // BLOCK for copy in report.copies] == [2, 1, 2]
    assert round((report.sent - nothing.sent) / BLOCK) == 2
    assert os.stat("out/h1/same").st_ino == inode


def test_an_interrupted_push_leaves_the_old_file_and_resumes():
    write("src/big", 200 * BLOCK)
    push()
    old = Path("out/h1/big").read_bytes()
    write("src/big", 200 * BLOCK, seed=1)

    def stop_half_way(done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    results = run_ranks(3, pushing(progress=stop_half_way))
    assert all(isinstance(result, ClosCastError) for result in results[1:])
    assert Path("out/h1/big").read_bytes() == old
    assert push().sent < 105 * BLOCK
    assert_copied()


@pytest.mark.parametrize(
    ("dest", "copy"),
    [
        ("to/{host}", "to/h1"),
        ("to/{host}/", "to/h1/one"),
        ("{{a}}{rank:02}", "{a}01"),
        (".", "one"),
    ],
)
def test_a_file_becomes_dest_or_goes_into_it(dest, copy):
    write("src/one", 100)
    assert not push("src/one", dest).problems
    assert Path(copy).read_bytes() == Path("src/one").read_bytes()


def test_ranks_of_one_host_write_one_copy():
    write("src/one", 100)
    assert [copy.rank for copy in push("src", "out/h0").copies] == [0]
    assert_copied(["h0"])


def test_a_source_that_is_its_own_dest_is_left_alone():
    write("out/h0/one", 100)
    os.chmod("out/h0/one", 0o4755)
    before = snapshot("out/h0")
    assert [copy.written for copy in push("out/h0").copies] == [0, 1, 1]
    assert snapshot("out/h0") == before
    assert stat.S_IMODE(os.stat("out/h1/one").st_mode) == 0o755


def test_nothing_is_deleted_and_no_link_leads_a_write_outside():
    for path in ("src/file", "src/hard", "src/sub/inner", "outside/victim", "out/h0/extra"):
        write(path, 100)
    write("out/h2/file/kept", 10)
    os.mkdir("out/h1")
    os.chmod("out/h0", 0o1777)
    os.symlink("../../outside/victim", "out/h0/file")
    os.link("outside/victim", "out/h0/hard")
    os.symlink("../../outside", "out/h1/sub")
    outside, report = snapshot("outside"), push()
    assert snapshot("outside") == outside
    assert snapshot("out/h0").items() > snapshot("src").items()
    assert stat.S_IMODE(os.stat("out/h0").st_mode) == 0o1777
    assert report.problems == [
        "h1: out/h1/sub: a link, which push never follows, stands where a folder must",
        "h2: out/h2/file: a folder is in the way, and push deletes nothing",
    ]
    assert os.listdir("out/h1") == ["sub"] and os.listdir("out/h2/file") == ["kept"]


@pytest.mark.parametrize("plant", [os.link, os.symlink, None])
def test_a_partial_file_that_is_a_link_or_is_in_use_is_not_written(plant, monkeypatch):
    write("src/one", 100)
    write("victim", 10)
    with monkeypatch.context() as patch:
        patch.setattr(Incoming, "finish", lambda _: False)
        push()
    (partial,) = Path("out/h1").iterdir()
    with partial.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        if plant:
            partial.unlink()
            plant(Path("victim").absolute(), partial)
        assert [bool(copy.problem) for copy in push().copies] == [False, True, False]
    assert os.path.getsize("victim") == 10


def test_links_that_leave_the_source_are_pointed_out_or_followed():
    write("blobs/weights", 100)
    os.mkdir("src")
    os.symlink("../blobs/weights", "src/model")
    os.mkfifo("src/pipe")
    link, pipe = push().notes
    assert "src/model is copied as a link" in link and "src/pipe is left out" in pipe
    os.symlink(".", "src/loop")
    assert push(follow_links=True).problems == ["src/loop: a link to a folder that holds it"]
    assert not os.path.islink("out/h1/model") and os.path.getsize("out/h1/model") == 100


def test_a_file_that_changes_while_it_is_read_is_put_nowhere():
    write("src/a", 200 * BLOCK)
    write("src/b", 10)
    report = push(progress=lambda *_: change("src/a", 0))
    assert report.problems == ["src/a: it changed while it was read"]
    assert not Path("out/h1/a").exists() and Path("out/h1/b").exists()


def test_damaged_data_is_never_put_in_place(monkeypatch):
    write("src/one", 100)
    pack = exchange._pack
    monkeypatch.setattr(exchange, "_pack", lambda *a: (pack(*a)[0] ^ 1, pack(*a)[1]))
    assert all("damaged on the way" in copy.problem for copy in push().copies[1:])
    assert os.listdir("out/h1") == []


def test_a_disk_that_fills_is_named_and_the_others_finish(monkeypatch):
    write("src/big", 100 * BLOCK)
    write_on = Incoming.write

    def fill_up(file, data, offset):
        if offset > 40 * BLOCK and file._folder.path == "out/h1":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_on(file, data, offset)

    monkeypatch.setattr(Incoming, "write", fill_up)
    assert push().problems == ["h1: out/h1/big: No space left on device"]
    assert_copied(["h0", "h2"])


@pytest.mark.parametrize("settings", [{}, {"group": None}, {"per_host": 4}])
@pytest.mark.parametrize("offset", [0, 48 * BLOCK, 96 * BLOCK])
def test_a_rank_that_dies_is_named_and_the_others_finish(offset, settings, monkeypatch):
    write("src/big", 100 * BLOCK)
    write_on = Incoming.write

    def die(file, data, at):
        if at == offset and file._folder.path == "out/h1":
            raise MemoryError
        write_on(file, data, at)

    monkeypatch.setattr(Incoming, "write", die)
    report, dead, *others = run_ranks(4, pushing(), **settings)
    assert isinstance(dead, MemoryError) and others == [report] * 2
    assert [problem[:11] for problem in report.problems] == ["h1: rank 1 "]
    assert_copied(["h0", "h2", "h3"])


@pytest.mark.parametrize(
    ("source", "dest", "message"),
    [
        ("absent", "out", "absent: No such file"),
        ("/dev/null", "out", "neither a file nor a folder"),
        ("src", "src/{host}", "is inside src"),
        ("src", ".", "would overwrite src itself"),
    ],
)
def test_a_wrong_source_is_refused_on_every_rank(source, dest, message):
    write("src/src/one", 10)
    for result in run_ranks(3, pushing(source, dest)):
        assert isinstance(result, InputError) and message in str(result)


@pytest.mark.parametrize("dest", ["{hostname}", "{", "{}", ""])
def test_a_wrong_dest_is_refused(dest):
    with pytest.raises(InputError, match="DEST"):
        fill_in(dest, "h1", 0)
