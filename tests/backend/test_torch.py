"""The torch.distributed backend, on ranks that are processes. agent/test_lab.py has it in a lab."""

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch.distributed import HashStore

from closcast.agent.launch import Launch
from closcast.errors import ClosCastError
from closcast.torch.meeting import meet

HERE = Path(__file__).parent
QUICK = r"^(?!.*(barrier|full_group))"


def outcomes(script, port, *arguments):
    """How many cases ended in each way, on each of three ranks."""
    job = {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    command, ranks = [sys.executable, HERE / script, *arguments], []
    try:
        for rank in "012":
            env = {**os.environ, **job, "RANK": rank, "OMP_NUM_THREADS": "1"}
            ranks.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        lines = [line for rank in ranks for line in rank.communicate(timeout=300)[0].splitlines()]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    cases = Counter(line for line in lines if line.startswith("case "))
    assert [case for case, count in cases.items() if count != 3 or case.endswith("failed")] == []
    return Counter(case.split()[-1] for case in cases)


@pytest.mark.parametrize("script", ["calls.py", "stacks.py"])
def test_our_own_checks(script, free_port, tmp_path):
    checks = (HERE / script).read_text().count("\ndef check_")
    assert outcomes(script, free_port, tmp_path) == {"passed": checks}


def test_the_quick_part_of_torchs_suite(free_port, tmp_path):
    assert outcomes("suite.py", free_port, tmp_path, QUICK)["passed"] >= 60


def test_being_installed_changes_nothing_for_other_programs():
    code = """
import sys, torch.distributed as dist
assert [m for m in sys.modules if m.startswith("closcast.")] == ["closcast.torch"]
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
assert dist.group.WORLD.name() == "gloo"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def meet_all(store, ranks, attempt, *, identity="", timeout=10, late=()):
    def join(rank):
        time.sleep(0.1 * (rank in late))
        launch = Launch(rank=rank, size=3, timeout=timeout, identity=identity)
        return [card["name"] for card in meet(store, launch, {"name": f"{attempt}{rank}"})]

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(join, rank) for rank in ranks]
    return [future.exception() or future.result() for future in futures]


@pytest.mark.parametrize("late", [[0], [2]])
@pytest.mark.parametrize("came", [[0], [1], [0, 1], [1, 2], [0, 1, 2]])
def test_ranks_meet_whatever_an_earlier_attempt_left_in_the_store(came, late):
    meet_all(store := HashStore(), came, "old", timeout=0.1)
    assert meet_all(store, range(3), "new", late=late) == [["new0", "new1", "new2"]] * 3


def test_a_rank_of_another_job_is_not_let_in():
    store, strangers = HashStore(), []
    other = threading.Thread(
        target=lambda: strangers.extend(meet_all(store, [2], "b", identity="b", timeout=0.3))
    )
    other.start()
    ours = meet_all(store, [0, 1], "a", identity="a", timeout=0.3)
    other.join()
    assert all(isinstance(each, ClosCastError) for each in ours + strangers)
    assert "did not join the group in time: 2" in str(ours[0])


def test_two_torchrun_nodes_recover_from_a_death_before_and_after_init(free_port, tmp_path):
    (script := tmp_path / "train.py").write_text("""
import os, pathlib, sys, torch, torch.distributed as dist
def die_once(when):
    if sys.argv[1] == "b" and not (mark := pathlib.Path(when)).exists():
        mark.touch()
        os._exit(1)
die_once("before")
dist.init_process_group("closcast")
die_once("after")
dist.all_reduce(total := torch.ones(1))
print("total", total.item())
dist.destroy_process_group()
""")
    flags = f"--nnodes 2 --max-restarts 6 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free_port}"
    torchrun = [sys.executable, "-m", "torch.distributed.run", *flags.split()]
    torchrun += ["--local-addr", "127.0.0.1"]
    nodes = [
        subprocess.Popen([*torchrun, script, name], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        for name in "ab"
    ]
    try:
        assert [node.communicate(timeout=200)[0] for node in nodes] == ["total 2.0\n"] * 2
    finally:
        for node in nodes:
            node.terminate()
            node.wait()
    assert (tmp_path / "after").exists()
