"""Pushes in processes of their own, with something done to them at each instant in turn.

An instant is the moment before a name on the disk changes. This runs as a program, since the
process that forks must have no threads: `python -m copying.instants SCENARIO`.
"""

import ctypes
import errno
import itertools
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

from copying.trees import snapshot, write

from closcast import linux
from closcast.copying import curtain, names
from closcast.copying.claim import DestinationLock
from closcast.copying.destination import Destination, Piece
from closcast.copying.source import Source

CHANGES = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"}
EXCHANGE = "ctypes.dlsym"
DEST = "in/dest"


def push(path, dest=DEST):
    """One host's part, without a network."""
    source = Source(path, follow_links=False)
    claim = DestinationLock(dest, source.top, os.urandom(8).hex())
    claim.take(0)
    destination = Destination(claim, None)
    for batch in source.batches():
        destination.survey(batch)
        pieces = [Piece(index, 0, data) for index, data in enumerate(batch.data) if data]
        destination.store(batch, pieces, checked=False)
    destination.commit()
    destination.close()
    claim.release()
    assert destination.problem is None, destination.problem


def push_with(act, instant, source="v2", events=(*CHANGES, EXCHANGE)):
    """In a child, which calls `act` at that instant. False if the push has fewer."""
    if not (child := os.fork()):
        seen, acted = itertools.count(), []

        def hook(event, arguments):
            counts = event in events and (event != EXCHANGE or arguments[1] == "renameat2")
            if counts and not acted and next(seen) == instant:
                acted.append(True)
                act()

        try:
            sys.addaudithook(hook)
            push(source)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0 if acted else 3)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status != 1, f"the push failed at instant {instant}"
    return status != 3


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def visible(top=DEST):
    return snapshot(top, hidden=False)


def start_over():
    """The first version, with files of the host's own. Returns those."""
    shutil.rmtree("in", ignore_errors=True)
    push("v1")
    write(f"{DEST}/own", 5)
    write(f"{DEST}/logs/own", 5)
    return {path: it for path, it in visible().items() if path not in visible("v1")}


def assert_is(expected):
    assert visible() == expected, sorted(visible())
    assert os.listdir("in") == ["dest"] and len(snapshot(DEST)) == len(expected)


def a_kill_leaves_one_version():
    outcomes = set()
    for instant in itertools.count():
        own = start_over()
        inode = os.stat(DEST).st_ino
        if not push_with(kill, instant):
            break
        assert visible() in (visible("v1") | own, visible("v2") | own), instant
        outcomes.add(visible() == visible("v2") | own)
        write(f"{DEST}/logs/since", 5)
        os.unlink(f"{DEST}/own")
        own = {path: it for path, it in visible().items() if path.startswith("logs")}
        if instant % 3 == 0:  # The push that puts things right may be killed too.
            push_with(kill, instant // 3)
        push(last := ("v1", "v2")[instant % 2])
        assert_is(visible(last) | own)
        assert os.stat(DEST).st_ino == inode
    assert outcomes == {False, True}


def what_the_host_does_meanwhile_stays_done():
    def work():
        write(f"{DEST}/new/file", 7)
        write(f"{DEST}/draft", 9)
        os.replace(f"{DEST}/draft", f"{DEST}/own")
        os.unlink(f"{DEST}/logs/own")

    for instant in itertools.count():
        start_over()
        inside = os.open(f"{DEST}/logs", os.O_DIRECTORY)

        def work_inside(inside=inside):
            work()
            os.close(os.open("held", os.O_CREAT, dir_fd=inside))

        if not push_with(work_inside, instant):
            break
        found = visible()
        own = {"new", "new/file", "own", "logs", "logs/held"}
        assert_is(visible("v2") | {path: found[path] for path in own})
        assert len(found["own"][2]) == 9 and os.listdir(inside) == ["held"]
        os.close(inside)
    assert instant > 20


def without_an_exchange_the_renames_wait_for_every_file():
    def unsupported(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    linux.exchange = unsupported
    for instant in itertools.count():
        own = start_over()
        if not push_with(kill, instant):
            break
        if visible() != visible("v1") | own:
            held = {it[2] for it in snapshot(DEST).values() if len(it) == 3}
            assert all(path.read_bytes() in held for path in Path("v2").glob("shard*"))
        push(last := ("v1", "v2")[instant % 2])
        assert_is(visible(last) | own)
    for instant in range(2, 5):  # A launcher's signal waits until they are done.
        own = start_over()
        push_with(lambda: os.kill(os.getpid(), signal.SIGTERM), instant, events=["os.rename"])
        assert visible() == visible("v2") | own


def a_dest_that_is_moved_after_a_kill_keeps_its_files():
    own = start_over()
    assert push_with(kill, 2, events=[EXCHANGE])
    os.rename(DEST, "moved")
    push("v1")
    assert_is(visible("v1"))
    assert visible("moved") == visible("v2") | own


def read_only_folders_and_links_to_dest_are_updated():
    header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
    for path in [*Path().glob("v?"), *Path().glob("v?/**/*")]:
        if not path.is_symlink():
            path.chmod(0o555 if path.is_dir() else 0o444)
    os.makedirs("in")
    os.symlink(DEST, "link")
    for instant, version in enumerate(["v1", "v2", "v1", "v2"]):
        if instant == 1:
            assert push_with(kill, 0, events=[EXCHANGE])
            os.chmod(f"{DEST}/{names.FOLDER_LOCK}", 0o444)  # As if it were another user's.
            os.chmod(DEST, 0o555)
        push(version, "link")
        assert snapshot(DEST) == snapshot(version) and os.stat(DEST).st_mode & 0o777 == 0o555
        assert os.path.islink("link") and os.listdir("in") == ["dest"]
        os.chmod("in", 0o555 if instant == 1 else 0o755)
    assert names.RECORD in os.listdir(DEST)


if __name__ == "__main__":
    curtain.QUIET = 0
    for version, paths in ("v1", "whole turns old/file"), ("v2", "shard2 turns/file"):
        for name in ["shard1", *paths.split()]:
            write(f"{version}/{name}", 100)
    os.link("v2/shard1", "v2/twin")
    os.symlink("shard1", "v2/link")
    globals()[sys.argv[1]]()
