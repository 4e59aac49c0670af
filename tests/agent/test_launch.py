"""How ranks learn who they are, and find each other without a daemon."""

import errno
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent.threaded import succeed

from closcast.agent import interfaces, udp
from closcast.agent.interfaces import Interface
from closcast.agent.launch import Launch, read_launch
from closcast.agent.master import with_master
from closcast.agent.rendezvous import meet
from closcast.agent.world import World
from closcast.errors import ClosCastError, InputError

SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "MASTER_ADDR": "h1", "MASTER_PORT": "29500"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": "123"}


@pytest.mark.parametrize(
    ("environment", "wanted"),
    [
        (SLURM, (1, 2, "77/0")),
        (TORCHRUN, (5, 8, "h1/29500")),
        (MPIRUN, (2, 4, "123")),
        ({"PMI_RANK": "0", "PMI_SIZE": "3", "CLOSCAST_JOB": "mine"}, (0, 3, "mine")),
        ({**SLURM, **TORCHRUN}, (5, 8, "h1/29500")),
        # mpirun's own node is outside the step that starts its daemons on the others.
        ({**SLURM, **MPIRUN}, (2, 4, "123")),
        ({**SLURM, "RANK": "1", "WORLD_SIZE": "2"}, (1, 2, "77/0")),
    ],
)
def test_the_innermost_launcher_names_the_rank_and_the_job(environment, wanted):
    launch = read_launch(environment)
    assert (launch.rank, launch.size, launch.job) == wanted


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"RANK": ""}, "no rank of a job"),
        ({"RANK": "one"}, "RANK='one' is not valid"),
        ({"RANK": "8"}, "rank 8 is not one of the ranks 0 to 7"),
        ({"WORLD_SIZE": "70000"}, "1 to 65536 ranks"),
        ({"CLOSCAST_TIMEOUT": "nan"}, "positive number of seconds"),
        ({"CLOSCAST_MTU": "68"}, "CLOSCAST_MTU must be"),
        ({"CLOSCAST_RATE": "fast"}, "CLOSCAST_RATE='fast'"),
        ({"CLOSCAST_GROUP": "10.0.0.1"}, "not a multicast address"),
        ({"CLOSCAST_GROUP": "ff3e::1"}, "agents use IPv4 only"),
    ],
)
def test_a_wrong_variable_is_named(change, words):
    with pytest.raises(InputError, match=words):
        read_launch({**TORCHRUN, **change})


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("gpu[07-09,12],login", "gpu07"),
        ("r[1-2]-n[3,5]", "r1-n3"),
        ("a,b", "a"),
        ("a-1", "127.0.0.1"),
    ],
)
def test_under_slurm_the_ranks_meet_on_the_first_node_of_their_step(nodes, first):
    steps = [SLURM | {"SLURM_STEP_NODELIST": nodes, "SLURM_STEP_ID": step} for step in "01"]
    one, other = (with_master(read_launch(step), step) for step in steps)
    assert one.master == other.master == first
    assert one.master_port != other.master_port and one.identity != other.identity


def test_a_rank_of_another_release_is_named():
    def exchange(card):
        return [card, card | {"version": 0xC2, "hostname": "old"}]

    with pytest.raises(ClosCastError, match=r"rank 1 on old speaks version 2 .* rank 0 version 3"):
        World(Launch(rank=0, size=2), exchange)


def test_a_wrong_interface_or_no_way_to_meet_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"no interface 'nosuch0'.*those that do: lo"):
        World(Launch(rank=0, size=2, interface="nosuch0"))
    with pytest.raises(ClosCastError, match=r"cannot find each other.*no answer from a daemon"):
        World(Launch(rank=0, size=2, api=str(tmp_path / "absent.sock")))


def meeting(port, places, timeout=20):
    """A place is a rank, a size and perhaps a job."""
    with ThreadPoolExecutor(len(places)) as pool:
        address = ("127.0.0.1", port)
        launches = [
            Launch(rank=rank, size=size, identity="".join(job), timeout=timeout)
            for rank, size, *job in places
        ]
        futures = [pool.submit(meet, address, launch, launch.rank) for launch in launches]
    return [
        str(future.exception()) if future.exception() else future.result() for future in futures
    ]


def test_ranks_meet_twice_on_one_port(free_port):
    for _ in range(2):
        assert meeting(free_port, [(2, 3), (1, 3), (0, 3)]) == [[0, 1, 2]] * 3


def test_a_meeting_that_cannot_happen_says_why(free_port):
    assert (
        meeting(free_port, [(0, 2), (1, 3)]) == ["rank 1 counts 3 ranks, but rank 0 counts 2"] * 2
    )
    assert "it is rank 1" in meeting(free_port, [(0, 3), (1, 3), (1, 3)])[0]
    assert meeting(free_port, [(0, 3)], 0.05) == ["these ranks did not start in time: 1, 2"]
    assert "rank 1 cannot meet the others" in meeting(free_port, [(1, 2)], 0.05)[0]


def test_a_rank_of_another_job_is_refused_and_the_meeting_goes_on(free_port):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(meeting, free_port, [(0, 2, "a")])
        assert "rank 1 reached another job" in meeting(free_port, [(1, 2, "b")])[0]
        assert meeting(free_port, [(1, 2, "a")]) == first.result() == [[0, 1]]


def test_nodes_that_have_restarted_unequally_often_name_the_job_alike():
    counts = [{"TORCHELASTIC_RESTART_COUNT": count} for count in "01"]
    assert len({read_launch(TORCHRUN | count) for count in counts}) == 1


def test_shared_memory_works_in_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert succeed(2, lambda comm: comm.barrier().done(), per_host=2) == [True, True]


def test_a_refused_join_names_the_sysctl_and_falls_back(monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.ENOBUFS, "No buffer space available")

    monkeypatch.setattr(udp.Udp, "_member", refuse)
    assert succeed(2, lambda comm: (comm.barrier().done(), comm.multicast)) == [(True, False)] * 2
    assert "net.ipv4.igmp_max_memberships" in caplog.text


def test_a_socket_hears_only_its_own_group_and_packets_outlive_one_hop():
    def program(comm):
        sockets = comm._job.engine.udp
        (member,) = sockets._joined.values()
        return (
            member.getsockopt(socket.IPPROTO_IP, udp.IP_MULTICAST_ALL),
            sockets._data.getsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL) > 1,
        )

    assert succeed(2, program) == [(0, True)] * 2


def test_packets_leave_room_for_the_header_that_a_switch_may_add(monkeypatch):
    answer = {"hosts": [None], "rates": [None], "layout": None, "encoding": "auto", "headroom": 512}
    monkeypatch.setattr("closcast.client.Client.locate", lambda _, ips: answer)
    monkeypatch.setattr(interfaces, "named", lambda _: Interface("lo", 1, "127.0.0.1", 1500))
    with World(Launch(rank=0, size=1, interface="lo", api="/unused")) as comm:
        assert comm._job.engine.endpoint.settings.frame == 1514 - 512


def test_a_rank_imports_little():
    code = "import sys, closcast.agent; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"networkx", "pydantic", "scipy", "scapy", "httpx", "torch"} & set(modules)
