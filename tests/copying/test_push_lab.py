"""`closcast push` on a real fabric."""

import json
import random
import shlex
import signal
import sys
from pathlib import Path

import pytest

from closcast.mininet_topos.waiting import wait_until

pytestmark = pytest.mark.fabric("leafspine:spines=2,leaves=2,hosts=2,rate=50Mbit")
EXAMPLE = Path(__file__).parents[2] / "examples" / "push_weights.py"


@pytest.fixture
def weights(tmp_path):
    (path := tmp_path / "weights").write_bytes(random.Random(0).randbytes(6 << 20))
    return path


def command(weights, dest="{host}/"):
    return [sys.executable, "-m", "closcast", "push", "--json", weights, f"{weights.parent}/{dest}"]


def holders(weights):
    copies = sorted(weights.parent.glob("h*/weights"))
    return [copy.parent.name for copy in copies if copy.read_bytes() == weights.read_bytes()]


def test_six_ranks_on_four_hosts_make_four_copies(lab, weights):
    report, *others = lab.run_ranks(command(weights), n=6)
    assert [copy["host"] for copy in json.loads(report)["copies"]] == holders(weights)
    assert holders(weights) == ["h1", "h2", "h3", "h4"] and not any(others)


def test_a_full_disk_and_a_dead_and_a_frozen_host_are_named(lab, weights):
    (small := weights.parent / "h2").mkdir()
    mount = f"mount -t tmpfs -o size=1m none {shlex.quote(str(small))}"
    script = f"{mount} && exec {shlex.join(map(str, command(weights, 'h{rank}/')))}"
    ranks = lab.launch(["unshare", "--mount", "sh", "-c", script], 5, env={"CLOSCAST_TIMEOUT": "8"})
    wait_until(lambda: list(weights.parent.glob("h4/.*.part")), "the push to begin", 30)
    ranks[3].send_signal(signal.SIGKILL)
    ranks[4].send_signal(signal.SIGSTOP)
    assert [rank.wait(60) for rank in ranks[:3]] == [1, 1, 1]
    ranks[4].send_signal(signal.SIGKILL)
    *fine, full, dead, frozen = (copy["problem"] for copy in json.loads(ranks[0].stdout)["copies"])
    assert fine == [None, None] and holders(weights) == ["h0", "h1"]
    assert "h2/weights: the disk is full: 6,291,456 bytes needed" in full
    assert (dead, frozen) == ("rank 3 exited", "rank 4 stopped answering")


def test_the_example_sends_only_what_training_changed(lab, tmp_path):
    first, second = lab.run_ranks([sys.executable, EXAMPLE, tmp_path], n=2)[0].splitlines()
    assert "100%" in first and " 1%" in second
