"""`closcast push --hosts` on an ordinary LAN, through a real sshd."""

import json

import pytest
from agent.sshd import Lan
from copying.trees import change, snapshot, write

from closcast.mininet_topos.waiting import wait_until

SIZE = 10 << 20
PUSH = ("closcast", "push", "--json", "--hosts")
KILL_N1_AS_IT_WRITES = """
import os, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".part") and os.uname().nodename == "n1":
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@pytest.fixture(scope="module")
def lan(tmp_path_factory):
    with Lan(tmp_path_factory.mktemp("lan"), 3) as made:
        write(made.folder / "v1/weights", SIZE)
        yield made


def sent_by_head(lan):
    return int(lan.run("awk", "/br0:/ {print $10}", "/proc/net/dev").stdout)


def holders(lan, version, dest):
    copies = sorted((lan.folder / dest).iterdir())
    return [copy.name for copy in copies if snapshot(copy) == snapshot(lan.folder / version)]


def test_the_data_leaves_once_and_then_its_difference_by_multicast(lan):
    at_rest, before = set(lan.processes()), sent_by_head(lan)
    done = lan.run(*PUSH, "n1,n2,nowhere,n3", "v1", "first/{host}")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and "nowhere: " in done.stderr and "--multicast" in done.stderr
    assert SIZE < report["sent"] < sent_by_head(lan) - before < 1.5 * SIZE
    assert holders(lan, "v1", "first") == ["n1", "n2", "n3"] and not report["multicast"]
    lan.run("cp", "-a", "v1", "v2")
    for offset in range(0, SIZE, 8192):
        change(lan.folder / "v2/weights", offset, 1)
    done = lan.run(*PUSH, "n1,n2", "--multicast", "--base", "v1", "v2", "first/{host}")
    report = json.loads(done.stdout)
    assert report["ok"] and report["multicast"] and report["sent"] < SIZE / 100
    assert holders(lan, "v2", "first") == ["n1", "n2"]
    wait_until(lambda: set(lan.processes()) <= at_rest, "the ranks to be gone", 60)


def test_the_chain_closes_over_a_rank_that_is_killed(lan):
    (lan.folder / "sitecustomize.py").write_text(KILL_N1_AS_IT_WRITES)
    done = lan.run(*PUSH, "n1,n2,n3", "v1", "second/{host}", PYTHONPATH=str(lan.folder))
    problems = [copy["problem"] for copy in json.loads(done.stdout)["copies"]]
    assert problems == ["rank 1 exited", None, None]
    assert holders(lan, "v1", "second") == ["n2", "n3"]
