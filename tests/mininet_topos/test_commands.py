"""`closcast lab`, `run` and `doctor`, as processes and on a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import pytest

CLOSCAST = [sys.executable, "-m", "closcast"]
TINY = "leafspine:spines=1,leaves=2,hosts=2"


def closcast(*arguments, **settings):
    command = [*CLOSCAST, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **settings)


@contextmanager
def terminal(*arguments):
    """Gives `answer(keys, awaited)`, which types and returns what appears until `awaited` does."""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "env", "--default-signal", *CLOSCAST, *arguments]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)

    def answer(keys, awaited="mininet> "):
        os.write(ours, keys.encode())
        text, deadline = "", time.monotonic() + 120
        while awaited not in text:
            assert time.monotonic() < deadline, text
            if select.select([ours], [], [], 1)[0]:
                text += os.read(ours, 4096).decode(errors="replace")
        return text

    try:
        yield answer
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_the_prompt_pings_all_survives_ctrl_c_and_serves_the_page():
    with terminal("lab", TINY, "--lossy-links") as answer:
        page = re.search(r"http://127\.0\.0\.1:\d+/", answer(""))[0]
        with build_opener(ProxyHandler({})).open(page) as response:
            assert b"<html" in response.read().lower()
        assert "0% dropped (12/12 received)" in answer("pingall\n")
        answer("h1 ping h4\n", "64 bytes")
        assert "packets transmitted" in answer("\x03")
        assert "spine1" in answer("h2 closcast status\n")
        assert "actions=" in answer("dpctl dump-flows\n")
        assert "h1 is a host" in answer("degrade h1 leaf1 5\n")
        answer("degrade leaf1 spine1 100\n")
        assert "100% packet loss" in answer("h1 ping -c 1 -W 0.2 h4\n")
        answer("link h1 leaf1 down\n")
        assert "NO-CARRIER" in answer("h1 ip link\n")
        answer("exit\n", "exit")


def test_lab_runs_a_command_among_the_switches_and_ends_with_its_status():
    script = "ovs-vsctl list-br; on h3 hostname; cat; exit 7"
    done = closcast("lab", TINY, "--no-daemon", "--", "sh", "-c", script, input="typed")
    assert done.returncode == 7
    assert done.stdout.split() == ["leaf1", "leaf2", "spine1", "h3", "typed"]


def test_run_can_let_the_other_ranks_finish():
    script = "[ $RANK != 1 ] || exit 3; sleep 1; echo $RANK"
    done = closcast("run", "--lab", TINY, "--no-daemon", "--keep-going", "sh", "-c", script)
    assert (done.returncode, sorted(done.stdout.split())) == (1, ["0", "2", "3"])
    assert "rank 1" in done.stderr


def test_run_names_the_rank_that_failed():
    script = "echo $RANK of $WORLD_SIZE; tc qdisc | grep -q clsact && [ $RANK != 4 ]"
    done = closcast("run", "--lab", TINY, "--no-daemon", "-n6", "--loss=1%", "sh", "-c", script)
    assert sorted(done.stdout.splitlines()) == [f"{rank} of 6" for rank in range(6)]
    assert done.returncode == 1
    datapath, failure = done.stderr.splitlines()
    assert re.fullmatch(r"Open vSwitch is on the (kernel|userspace) datapath\.", datapath)
    assert re.fullmatch(r"closcast: rank 4: .* on h3 exited with 1", failure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--loss", "lots"], "not a percentage"),
        (["--serve", "'"], "--serve"),
        (["--encoding", "bitmop"], "did you mean 'bitmap'"),
    ],
)
def test_bad_flags_are_named(arguments, message):
    done = closcast("lab", TINY, *arguments, "--", "true")
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_doctor_tries_the_machine(tmp_path):
    report = json.loads(closcast("doctor", "--json").stdout)
    [kernel] = [check for check in report["checks"] if check["feature"] == "the kernel datapath"]
    assert report["ok"] and report["datapath"] == ("userspace" if kernel["problems"] else "kernel")
    (tmp_path / "unshare").write_text("#!/bin/sh\necho refused >&2; exit 1")
    (tmp_path / "unshare").chmod(0o755)
    done = closcast("doctor", env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert done.returncode == 1
    assert "cannot make namespaces (refused)" in done.stdout
