"""Jobs with no daemon on an ordinary LAN, started through a real sshd."""

import json
import sys

import pytest
from agent.sshd import Lan

from closcast.mininet_topos.waiting import wait_until

RUN = ("closcast", "run", "--hosts")
# One child ignores SIGTERM, and another leaves the rank's session and is orphaned.
STUBBORN = "(setsid sleep 601 &); (trap '' TERM INT; echo up; sleep 602) & sleep 603"


@pytest.fixture(scope="module")
def lan(tmp_path_factory):
    with Lan(tmp_path_factory.mktemp("lan"), 3) as made:
        made.at_rest = set(made.processes())
        yield made


def leftovers(lan):
    return [args for pid, args in lan.processes().items() if pid not in lan.at_rest]


def test_ranks_get_their_places_and_arguments_stay_text(lan):
    words = ["a b", "$(touch made)", "`id`;", "'\"\\", "", "*", "é\n!"]
    code = (
        "import json, os, socket, sys; names = 'RANK LOCAL_RANK GROUP_RANK WORLD_SIZE';"
        "names += ' MASTER_ADDR MINE OTHER';"
        "print(json.dumps([*map(os.getenv, names.split()), socket.gethostname(), sys.argv[1:]]))"
    )
    options = ("alias,n2", "-n", "3", "--env", "MINE")
    done = lan.run(*RUN, *options, "python", "-c", code, *words, MINE="$x y", OTHER="1")
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(map(json.loads, done.stdout.splitlines())) == [
        [*place, "3", "10.77.0.1", "$x y", None, host, words]
        for place, host in [("000", "n1"), ("110", "n1"), ("201", "n2")]
    ]


@pytest.mark.parametrize("signal", ["KILL", "INT"])
def test_nothing_outlives_the_launcher_and_no_command_line_shows_the_token(lan, signal):
    script = f'[ "${{#CLOSCAST_TOKEN}}" = 7 ] || exit; {STUBBORN}'
    job = lan.start(*RUN, "n1,n2", "sh", "-c", script, CLOSCAST_TOKEN="hunter2")
    assert [job.stdout.readline() for _ in range(2)] == ["up\n"] * 2
    running = lan.processes()
    assert not [args for args in running.values() if "hunter2" in args]
    (launcher,) = [pid for pid, args in running.items() if "--hosts" in args]
    lan.run("kill", f"-{signal}", launcher)
    job.communicate()
    assert job.returncode
    wait_until(lambda: not leftovers(lan), "the job's processes to end", 60)


def test_the_first_failure_ends_the_job_and_is_named(lan):
    script = f'[ "$RANK" = 0 ] || {{ echo why >&2; exit 7; }}; {STUBBORN}'
    done = lan.run(*RUN, "n1,n3", "sh", "-c", script)
    assert done.returncode == 1
    assert done.stderr == "why\ncloscast: rank 1 on n3: exited with status 7\n"
    assert not [args for args in leftovers(lan) if "sleep" in args]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["n1,root@head", "touch", "made"], 1, "cannot reach root@head: ssh: connect to host head"),
        (["n1", "nosuch"], 1, "rank 0 on n1: cannot run nosuch: No such file"),
        (["n1,-oProxyCommand=x", "true"], 2, "'-oProxyCommand=x' is none"),
        (["n1", "--mtu", "9000", "true"], 2, "--mtu is for a lab"),
        (["n1", "--env", "UNSET", "true"], 2, "UNSET is unset"),
    ],
)
def test_a_job_that_cannot_start_says_why(lan, arguments, status, words):
    done = lan.run(*RUN, *arguments)
    assert done.returncode == status and words in done.stderr, done.stderr
    assert not (lan.folder / "made").exists()


BROADCAST = """
import numpy as np, closcast
with closcast.init(timeout=120) as comm:
    data = np.arange(100_000) * (comm.rank == 0)
    comm.broadcast(data, algorithm="multicast" if comm.multicast else "auto")
    print(comm.multicast, (data == np.arange(100_000)).all())
"""


def test_multicast_is_used_only_if_asked_for_and_only_if_it_arrives(lan):
    def job(*flags):
        done = lan.run(*RUN, "n1,n2,n3", *flags, "python", "-c", BROADCAST)
        assert done.returncode == 0, done.stderr
        return set(done.stdout.splitlines()), done.stderr

    answers, warning = job()
    assert answers == {"False True"} and "--multicast" in warning
    assert job("--multicast") == ({"True True"}, "")
    lan.run("bridge", "link", "set", "dev", "p3", "mcast_flood", "off")
    answers, warning = job("--multicast")
    assert answers == {"False True"} and "did not reach every rank" in warning


def test_mpirun_needs_no_variable(lan):
    agent = [
        "--mca",
        "plm_rsh_agent",
        lan.env["CLOSCAST_SSH"],
        "--mca",
        "plm_rsh_no_tree_spawn",
        "1",
    ]
    mpirun = ["mpirun", "--allow-run-as-root", "--mca", "rtc", "^hwloc", *agent, "--host", "n2,n1"]
    (lan.folder / "job.py").write_text(BROADCAST + "from mpi4py import MPI")
    done = lan.run(*mpirun, sys.executable, "job.py")
    assert (done.returncode, done.stdout) == (0, "False True\n" * 2), done.stderr


def test_srun_s_variables_are_enough(lan):
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}
    step["SLURM_STEP_NODELIST"] = "n[2-3]"
    ranks = [
        lan.start("ip", "netns", "exec", host, "python", "-c", BROADCAST, SLURM_PROCID=rank, **step)
        for rank, host in [("0", "n2"), ("1", "n3")]
    ]
    assert [rank.communicate(timeout=180)[0] for rank in ranks] == ["False True\n"] * 2


TORCH = """
import datetime, os, sys, torch, torch.distributed as dist
rank, port = int(os.environ.pop("RANK")), int(os.environ.pop("MASTER_PORT"))
del os.environ["MASTER_ADDR"], os.environ["WORLD_SIZE"]
for how in (
    lambda: {"init_method": f"tcp://n1:{port}"},
    lambda: {"init_method": f"file://{os.getcwd()}/store"},
    lambda: {"store": dist.TCPStore("n1" if rank else "localhost", port + 1, 2, not rank)},
):
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("closcast", rank=rank, world_size=2, timeout=patience, **how())
    dist.all_reduce(total := torch.ones(1))
    print(total.item())
    dist.destroy_process_group()
"""


def test_torch_s_ways_to_meet_need_no_variable(lan):
    done = lan.run(*RUN, "n1,n2", "python", "-c", TORCH)
    assert (done.returncode, done.stdout) == (0, "2.0\n" * 6), done.stderr


def test_a_switch_with_a_smaller_mtu_is_found_and_named(lan):
    hosts = "for n in n1 n2; do ip -n $n link set eth0 mtu $0 gso_max_segs 1; done"
    lan.run("sh", "-c", f"{hosts}; ip link set p1 mtu $0", "9000")
    done = lan.run(*RUN, "n1,n2", "python", "-c", BROADCAST)
    lan.run("sh", "-c", f"{hosts}; ip link set p1 mtu $0", "1500")
    assert (done.returncode, done.stdout) == (0, "False True\n" * 2), done.stderr
    assert "rank 0 to rank 1 has a smaller MTU than its hosts; using 1500" in done.stderr


def test_a_killed_rank_is_missed_though_its_forked_child_lives(lan):
    code = """
import os, signal, closcast
comm = closcast.init(timeout=120)
comm.barrier()
if comm.rank:
    signal.pause() if os.fork() == 0 else os.kill(os.getpid(), 9)
comm.receive(bytearray(1), 1)
"""
    done = lan.run(*RUN, "n1,n2", "--keep-going", "python", "-c", code)
    assert done.returncode == 1 and "rank 1 on n2 exited, but" in done.stderr
