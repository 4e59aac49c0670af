"""Pushes between ranks that are threads, on real sockets and files."""

import errno
import fcntl
import os
import random
import shutil
import socket
import stat
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from agent.threaded import run_ranks, succeed
from copying.trees import change, evolve, snapshot, spoil, twins, write

from closcast.copying import chain, names, source
from closcast.copying.batch import BLOCK
from closcast.copying.incoming import Incoming
from closcast.copying.order import fill_in
from closcast.copying.session import push_among
from closcast.copying.star import Star
from closcast.errors import ClosCastError, InputError

HOSTS = ["h0", "h1", "h2"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "BATCH_BLOCKS", 16)
    monkeypatch.setattr(source, "BATCH_NAMES", 5)
    monkeypatch.chdir(tmp_path)


def pushing(source="src", dest="out/{host}", follow_links=False, progress=None, **named):
    return lambda world: push_among(world, source, dest, follow_links, progress, **named)


def push(*arguments, size=3, settings=None, **named):
    before = len(os.listdir("/proc/self/fd"))
    reports = succeed(size, pushing(*arguments, **named), **settings or {})
    assert all(report == reports[0] for report in reports)
    assert len(os.listdir("/proc/self/fd")) <= before
    return reports[0]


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


@pytest.mark.parametrize("seed", range(4))
def test_whatever_each_host_had_it_ends_with_the_source_and_its_own_files(seed):
    chance, own = random.Random(seed), {host: {} for host in HOSTS}
    for version in range(3):
        evolve("src", chance)
        assert not push().problems
        for host in HOSTS:
            assert snapshot(f"out/{host}") == snapshot("src") | own[host]
            assert twins(f"out/{host}") == twins("src")
            for path in sorted(snapshot("src")):
                spoil(Path("out", host, path), chance)
            write(f"out/{host}/own{version}", 10)
            own[host] = {p: it for p, it in snapshot(f"out/{host}").items() if p.startswith("own")}
        assert not push().problems


def test_only_blocks_that_another_host_lacks_are_sent_and_right_files_are_not_touched():
    write("src/big", 200 * BLOCK)
    write("src/same", 50 * BLOCK)
    push()
    inode, nothing = os.stat("out/h1/same").st_ino, push()
    assert [copy.written for copy in nothing.copies] == [0, 0, 0]
    assert nothing.sent < nothing.bytes / 100
    change("src/big", 77 * BLOCK, BLOCK)
    change("out/h0/big", 3 * BLOCK, BLOCK)
    change("out/h2/big", 150 * BLOCK, BLOCK)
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


@pytest.mark.parametrize("locks_span_hosts", [True, False])
def test_hosts_that_share_a_dest_by_any_path_write_it_once(locks_span_hosts, monkeypatch):
    write("src/one", 100)
    os.makedirs("out/h1")
    os.symlink("h1", "out/h2")
    monkeypatch.setattr("closcast.copying.session.host_identity", lambda: os.urandom(8))
    if not locks_span_hosts:
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    own, shared = push().copies
    assert (own.host, own.shared_with, own.written, shared.written) == ("h0", [], 1, 1)
    assert {shared.host, *shared.shared_with} == {"h1", "h2"}
    assert_copied()
    (copy,) = (report := push("src", "src")).copies
    assert (copy.shared_with, report.sent, os.listdir("src")) == (["h1", "h2"], 0, ["one"])


def test_a_source_that_is_its_own_dest_is_left_alone():
    write("out/h0/one", 100)
    os.chmod("out/h0/one", 0o4755)
    before = snapshot("out/h0")
    assert [copy.written for copy in push("out/h0").copies] == [0, 1, 1]
    assert snapshot("out/h0") == before
    assert stat.S_IMODE(os.stat("out/h1/one").st_mode) == 0o755


def test_nothing_of_the_hosts_is_deleted_and_no_link_leads_a_write_outside():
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
        "h2: out/h2/file: a folder is in the way",
    ]
    assert [name for name in os.listdir("out/h1") if not names.is_hidden(name)] == ["sub"]
    assert os.listdir("out/h2/file") == ["kept"]


@pytest.mark.parametrize("plant", [os.link, os.symlink])
def test_a_partial_file_that_is_a_link_is_not_written_through(plant):
    write("src/one", 100)
    write("victim", 10)
    os.makedirs("out/h1")
    plant(Path("victim").absolute(), f"out/h1/{names.partial('one', 0)}")
    assert not push().problems and os.path.getsize("victim") == 10
    assert_copied()


def test_a_partial_file_of_the_last_release_is_resumed():
    write("src/big", 64 * BLOCK)
    os.makedirs("out/h1")
    digest = sha256(f"{socket.gethostname()}/big".encode()).hexdigest()[:16]
    Path(f"out/h1/.closcast-{digest}.part").write_bytes(Path("src/big").read_bytes()[: 60 * BLOCK])
    assert push(size=2).copies[1].lacked == 4 * BLOCK
    assert_copied(["h1"])


@pytest.mark.parametrize("what", ["src", "src/one"])
def test_a_second_push_to_the_same_place_is_turned_away(what):
    write("src/one", 40 * BLOCK)
    write("other/one", 10)
    rivals = []

    def push_too(*_):
        if not rivals:
            rivals.extend(succeed(1, pushing(what.replace("src", "other"), "out/h1/")))

    assert not push(what, "out/{host}/", progress=push_too).problems
    assert rivals[0].problems[0].endswith(": another push is writing it")
    assert_copied()


def test_links_that_would_die_are_refused_and_others_are_pointed_out_or_followed():
    write("blobs/weights", 100)
    os.mkdir("src")
    os.symlink("../blobs/weights", "src/model")
    os.mkfifo("src/pipe")
    for result in run_ranks(3, pushing()):
        assert isinstance(result, InputError) and "--follow-links" in str(result)
    assert not os.path.exists("out")
    write("out/blobs/weights", 100)
    link, pipe = push().notes
    assert "src/model is copied as a link" in link and "src/pipe is left out" in pipe
    os.symlink(".", "src/loop")
    assert push(follow_links=True).problems == ["src/loop: a link to a folder that holds it"]
    assert not os.path.islink("out/h1/model") and os.path.getsize("out/h1/model") == 100


def test_only_what_a_push_wrote_and_nobody_changed_is_removed():
    for name in ("stale", "edited", "touched", "there", "old/file", "used/file", "stays"):
        write(f"src/{name}", 100)
    os.makedirs("out/h1")
    shutil.copy2("src/there", "out/h1")
    push(size=2)
    status = os.stat("out/h1/edited")
    change("out/h1/edited", 0)
    os.utime("out/h1/edited", ns=(0, status.st_mtime_ns))
    os.utime("out/h1/touched", ns=(0, 0))
    write("out/h1/used/own", 1)
    write("next/stays", 100)
    before = set(snapshot("out/h1"))
    push("next", size=2, keep=True)
    os.symlink("nowhere", "next/unlisted")
    assert push("next", size=2, follow_links=True).unread
    assert set(snapshot("out/h1")) == before
    os.unlink("next/unlisted")
    assert [copy.removed for copy in push("next", size=2).copies] == [6, 3]
    assert set(snapshot("out/h1")) == before - {"stale", "old", "old/file", "used/file"}
    assert snapshot("out/h0") == snapshot("next")


@pytest.mark.parametrize("harm", ["in the way", "removed meanwhile"])
def test_a_folder_that_cannot_change_whole_does_not_change(harm):
    write("src/a", 10)
    write("src/z/big", 100 * BLOCK)

    def interfere(done, total):
        if harm == "in the way":
            write("out/z", 1)
        else:
            Path("out", names.partial("a", 0)).unlink(missing_ok=True)

    (problem,) = push(dest="out", size=1, progress=interfere).problems
    assert ("a file stands" if harm == "in the way" else harm) in problem
    assert snapshot("out", hidden=False).keys() <= {"z"}


def test_a_source_that_an_earlier_push_wrote_inside_dest_stays():
    write("src/inner/one", 10)
    write("src/stale", 10)
    push(size=2)
    push("out/h0/inner", size=2)
    assert set(snapshot("out/h0")) == {"inner", "inner/one", "one"}
    assert set(snapshot("out/h1")) == {"one"}


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2}', '{"version": 1, "paths": 3}'])
def test_a_record_that_cannot_be_understood_stops_that_copy(text):
    write("src/one", 10)
    os.makedirs("out/h0")
    Path("out/h0", names.RECORD).write_text(text)
    (problem,) = push(dest="out/h0", size=1).problems
    assert "is damaged, or from a later closcast" in problem and not snapshot("out/h0")


def test_holes_and_hard_links_stay_what_they_are():
    write("src/a", 20 * BLOCK)
    os.mkdir("src/sub")
    os.link("src/a", "src/sub/b")
    for offset in (0, 3 * 4096, 1 << 30):
        change("src/image", offset, 4096)
    os.truncate("src/image", 1 << 36)
    for _ in range(2):
        assert push(size=2).sent < 25 * BLOCK
        here, there = os.stat("src/image"), os.stat("out/h1/image")
        assert there.st_size == here.st_size and there.st_blocks <= here.st_blocks
        with open("src/image", "rb") as one, open("out/h1/image", "rb") as other:
            for at in (0, 1 << 30, 1 << 31):
                assert os.pread(one.fileno(), 1 << 16, at) == os.pread(other.fileno(), 1 << 16, at)
        assert os.path.samefile("out/h1/a", "out/h1/sub/b")
        change("src/image", 1 << 31)
        change("src/a", 0)


@pytest.mark.parametrize("base", [None, "old"])
@pytest.mark.parametrize("header", [0, 8])
def test_a_training_step_is_sent_as_its_difference(base, header, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BLOCKS", 192)
    chance = np.random.default_rng(0)
    weights = chance.integers(1 << 16, size=1 << 20, dtype=np.uint16)
    os.mkdir("src")
    weights.tofile("src/model")
    push()
    if base:
        os.rename("out/h0", base)
    weights[chance.random(len(weights)) < 0.005] += 1
    Path("src/model").write_bytes(bytes(header) + weights.tobytes())
    report = push(base=base)
    assert report.sent < 0.01 * report.bytes and report.multicast
    assert_copied()
    if not base:  # A host with other bytes gets those blocks whole, and the others a difference.
        change("out/h2/model", 0)
        change("src/model", 1 << 19)
        assert push().sent < 3 * BLOCK
        assert_copied()


def test_without_multicast_rank_0_sends_once():
    write("src/big", 100 * BLOCK)
    report = push(size=4, settings={"group": None})
    assert report.bytes < report.sent < 1.03 * report.bytes and not report.multicast
    assert_copied([*HOSTS, "h3"])


def test_where_the_chain_cannot_be_linked_each_host_gets_a_copy(monkeypatch, caplog):
    write("src/big", 40 * BLOCK)
    monkeypatch.setattr(chain, "STALL", 0.05)
    monkeypatch.setattr(chain.Chain, "_connect", lambda *_: None)
    report = push(settings={"group": None})
    assert 2 * report.bytes < report.sent < 2.1 * report.bytes and "TCP" in caplog.text
    assert_copied()


def test_a_file_that_changes_while_it_is_read_is_put_nowhere():
    write("src/a", 200 * BLOCK)
    write("src/b", 10)
    report = push(progress=lambda *_: change("src/a", 0))
    assert report.problems == ["src/a: it changed while it was read"]
    assert not Path("out/h1/a").exists() and Path("out/h1/b").exists()


def test_a_folder_that_cannot_change_at_once_is_named(monkeypatch):
    write("src/a", 10)
    write("src/b", 10)
    assert push().notes == []
    write("src/a", 20)
    write("src/b", 20)
    monkeypatch.setattr(os.path, "ismount", lambda path: path.endswith("/h1"))
    report = push()
    assert [copy.at_once for copy in report.copies] == [True, False, True]
    assert report.notes == ["on h1, the folder changed file by file and not at once"]
    assert_copied()


def test_a_folder_with_an_unread_file_is_not_mixed_with_its_old_version():
    write("src/a", 200 * BLOCK)
    write("src/b", 10)
    push(dest="out/h0", size=1)
    before = snapshot("out/h0")
    change("src/b", 0)
    unread, copy = push(dest="out/h0", size=1, progress=lambda *_: change("src/a", 0)).problems
    assert "it changed while it was read" in unread and "out/h0 is left as it was" in copy
    assert snapshot("out/h0", hidden=False) == before


@pytest.mark.parametrize("first", [True, False])
def test_damaged_data_is_never_put_in_place(first, monkeypatch):
    write("src/one", 8 * BLOCK)
    if not first:
        write("out/h1/own", 1)
    start = Star.start

    def damage(star, data):
        if not star.rank and len(data) >= 4 * BLOCK:
            data[-1] ^= 1
        return start(star, data)

    monkeypatch.setattr(Star, "start", damage)
    assert all("damaged on the way" in copy.problem for copy in push().copies[1:])
    assert set(os.listdir("out/h1")) <= {"own"}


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
        if at >= offset and file._folder.path == "out/h1":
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
