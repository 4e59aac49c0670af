"""Agents on servers with two NICs each."""

import json
import sys

import pytest

from closcast.agent import wire

pytestmark = pytest.mark.fabric("leafspine:spines=2,leaves=3,hosts=1,nics=2,rate=20Mbit")
SIZE = 600_000


def bench(lab, flags, **how):
    command = [sys.executable, "-m", "closcast", "bench", *flags.split(), "-n1", "-w0", "--json"]
    return json.loads(lab.run_ranks(command, **how)[0])["rows"]


@pytest.mark.parametrize("algorithm", ["multicast", "striped-ring"])
def test_each_nic_carries_half_of_a_broadcast(lab, algorithm):
    with lab.capture() as capture:
        # The ranks choose their NICs by themselves, as outside a lab.
        flags = f"broadcast -b {SIZE} --algorithm {algorithm}"
        assert not bench(lab, flags, env={"CLOSCAST_INTERFACE": ""})[0]["wrong"]
    carried, calls = capture.link_bytes(), 2
    half = calls * SIZE / 2 * 1514 / wire.segment_size(1500)
    for ends in ("h1", "leaf1"), ("h1-nic1", "leaf1"), ("leaf3", "h3"), ("leaf3", "h3-nic1"):
        assert half <= carried[ends] < 1.5 * half


@pytest.mark.parametrize("collective", ["allgather", "allreduce"])
def test_striped_results_are_right_with_two_ranks_on_each_nic(lab, collective):
    flags = f"{collective} -b 96000 --algorithm multicast,striped-ring"
    assert [row["wrong"] for row in bench(lab, flags, n=8, hosts=["h1", "h2"])] == [0, 0]
    assert not [group for group in lab.client.groups() if group["name"].startswith("job-")]
