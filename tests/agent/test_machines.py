"""Ranks with no daemon, on machines that are set up as ordinary ones are."""

import sys

import pytest

pytestmark = pytest.mark.fabric("leafspine:spines=1,leaves=1,hosts=2")

PROGRAM = """
import os, numpy as np, closcast
with closcast.init(timeout=60) as comm:
    comm.allreduce(total := np.array([int(os.environ.get("VALUE", 1))]))
    print(total[0], *(card["address"] for card in comm._job.cards))
"""
RANK = [sys.executable, "-c", PROGRAM]
ALONE = {"CLOSCAST_API": "", "GLOO_SOCKET_IFNAME": ""}


def answers(ranks):
    assert [rank.wait(90) for rank in ranks] == [0] * len(ranks), [rank.stderr for rank in ranks]
    return {rank.stdout.strip() for rank in ranks}


def test_two_jobs_in_one_lab_keep_their_ranks_apart(lab):
    jobs = {value: lab.launch(RANK, env=ALONE | {"VALUE": str(value)}) for value in (1, 100)}
    for value, ranks in jobs.items():
        assert answers(ranks) == {f"{2 * value} 10.0.0.1 10.0.0.2"}


def test_the_master_may_know_its_own_name_as_a_loopback_address(lab, tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n127.0.1.1 h1\n")
    as_on_debian = f'[ "$RANK" != 0 ] || mount --bind {tmp_path}/hosts /etc/hosts; exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", as_on_debian, "sh", *RANK]
    assert answers(lab.launch(command, env=ALONE | {"MASTER_ADDR": "h1"})) == {
        "2 10.0.0.1 10.0.0.2"
    }


def test_a_second_address_of_an_interface_is_found(lab):
    for number, host in enumerate(lab.hosts, 1):
        host.run(f"ip address add 192.168.7.{number}/24 dev {host.interface}")
    ranks = lab.launch(RANK, env=ALONE | {"MASTER_ADDR": "192.168.7.1"})
    assert answers(ranks) == {"2 192.168.7.1 192.168.7.2"}
