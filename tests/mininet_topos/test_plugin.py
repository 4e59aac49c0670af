"""The plugin, as a user's own suite meets it."""

import os
import subprocess
import sys

import pytest
from scapy.utils import rdpcap

SUITE = """
import pytest

pytestmark = pytest.mark.fabric("leafspine:spines=1,leaves=1,hosts=2", daemon=False)
labs = []

def note(lab):
    labs.append(lab.directory)
    return len(set(labs))

def test_leaves_programs_and_sockets(lab):
    lab["h1"].run("setsid sleep 1000 >&- 2>&- &")
    lab["h1"].start(["sleep", "1000"])
    lab["h1"].socket().bind(("", 4000))
    assert note(lab) == 1

def test_gets_the_same_lab_without_them(lab):
    assert "sleep" not in lab.run("cat /proc/[0-9]*/comm", check=False).stdout
    lab["h1"].socket().bind(("", 4000))
    assert note(lab) == 1

@pytest.mark.parametrize("change", [
    lambda lab: lab["h2"].run("ip route add 192.0.2.0/24 dev h2-eth0"),
    lambda lab: lab["h2"].run("echo 3 > /proc/sys/net/ipv4/igmp_max_memberships"),
    lambda lab: lab.loss(5),
    lambda lab: lab.ofctl("add-flow", "leaf1", "actions=drop"),
    lambda lab: lab.run("ovs-vsctl set-fail-mode spine1 standalone"),
])
def test_leaves_a_change_and_the_next_gets_a_new_lab(lab, change):
    assert note(lab) == len(labs) - 2
    change(lab)

def test_fails(lab):
    assert note(lab) == 6
    lab.ofctl("add-flow", "leaf1", "in_port=1,actions=2")
    capture = lab.capture()
    lab["h1"].run("echo evidence")
    lab["h1"].send(b"x" * 60)
    capture.wait(2)
    raise RuntimeError("on purpose")
"""


def run_suite(folder, text, *arguments, env=None):
    (folder / "test_mine.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "--strict-markers", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env=env).stdout


def test_each_test_starts_clean_and_a_failed_one_keeps_evidence(tmp_path):
    output = run_suite(tmp_path, SUITE, "--lab-keep=kept")
    assert "1 failed, 7 passed" in output, output
    assert "RuntimeError: on purpose" in output
    [kept] = (tmp_path / "kept").iterdir()
    assert f"kept in kept/{kept.name}" in output
    assert (kept / "leaf1.flows").read_text() == "in_port=1 actions=output:2\n"
    assert [path.read_text() for path in kept.glob("*-h1-*.out")] == ["evidence\n"]
    assert [bytes(packet) for packet in rdpcap(str(kept / "capture1.pcapng"))] == [b"x" * 60] * 2


@pytest.mark.parametrize(("flags", "outcome"), [([], "1 error"), (["--lab-skip"], "1 skipped")])
def test_where_no_lab_can_start_a_test_says_why(tmp_path, flags, outcome):
    unshare = tmp_path / "unshare"
    unshare.write_text("#!/bin/sh\necho 'unshare: Operation not permitted' >&2; exit 1")
    unshare.chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = run_suite(tmp_path, SUITE, "-k", "test_fails", *flags, env=env)
    assert outcome in output
    assert "cannot make namespaces (unshare: Operation not permitted): run as root" in output


def test_a_suite_without_labs_loads_nothing_and_one_without_a_fabric_is_told(tmp_path):
    suite = """
import sys

def test_light():
    assert {name for name in sys.modules if name.startswith(("closcast.", "mininet", "scapy"))} <= {
        "closcast.errors", "closcast.mininet_topos", "closcast.mininet_topos.plugin"
    }

def test_unmarked(lab):
    pass
"""
    output = run_suite(tmp_path, suite)
    assert "1 passed, 1 error" in output, output
    assert "the lab fixture needs a fabric" in output
