"""Ranks that disagree, die, freeze or leave: an error that says which, and never a hang."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from agent.threaded import run_ranks, succeed

from closcast.agent import udp, wire
from closcast.errors import ClosCastError


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("closcast.agent.watch.FIRST_PROBE", 0.02)


DISAGREEMENTS = {
    "size": (lambda c, odd: c.allreduce(np.zeros(10 + odd)), "allreduce(11 float64, op=sum)"),
    "choice": (lambda c, odd: c.allreduce(np.zeros(10**6 if odd else 1)), "(1000000 float64"),
    "empty": (lambda c, odd: c.allreduce(np.zeros(0 if odd else 4)), "(0 float64"),
    "dtype": (lambda c, odd: c.broadcast(np.zeros(4, "i4" if odd else "f4")), "4 int32"),
    "op": (lambda c, odd: c.allreduce(np.zeros(4), "max" if odd else "sum"), "op=max"),
    "call": (lambda c, odd: c.barrier() if odd else c.reduce(np.zeros(4), 1), "barrier()"),
    "both send": (lambda c, odd: c.broadcast(np.zeros(4), c.rank), "root=1"),
    "none sends": (lambda c, odd: c.broadcast(np.zeros(4), 1 - c.rank), "root=1"),
}


@pytest.mark.parametrize("per_host", [1, 2])
@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_ranks_that_disagree_are_both_told_how(case, per_host, impatient):
    call, words = DISAGREEMENTS[case]
    for error in run_ranks(2, lambda comm: call(comm, comm.rank == 1), per_host=per_host):
        assert isinstance(error, ClosCastError)
        assert "the ranks disagree on call 1: rank 0 called" in str(error)
        assert words in str(error)


@pytest.mark.parametrize("per_host", [1, 2])
@pytest.mark.parametrize("size", [2, 200_000])
def test_the_two_sides_of_a_message_must_agree(size, per_host):
    def program(comm):
        comm.receive(bytearray(size + 1)) if comm.rank else comm.send(bytes(size), 1)

    assert {str(error) for error in run_ranks(2, program, per_host=per_host)} == {
        f"the ranks disagree on a message: rank 0 called send({size} uint8, to 1, tag=0), "
        f"but rank 1 called receive({size + 1} uint8, from any rank, tag=0)"
    }


def test_counts_that_do_not_match_are_named():
    def program(comm):
        takes = [1, 1 + 2 * (comm.rank == 0)]
        comm.alltoallv(bytes(2), [1, 1], bytearray(sum(takes)), takes)
        comm.barrier()

    for error in run_ranks(2, program):
        assert "rank 1 sends 1 bytes to rank 0, which expects 3" in str(error)


def test_a_receive_from_any_rank_fails_only_when_all_have_left(impatient):
    def program(comm):
        if comm.rank == 1:
            threading.Event().wait(0.3)
            comm.send(b"x", 0)
        elif comm.rank == 0:
            assert comm.receive(bytearray(1)).result() == 1
            comm.receive(bytearray(1))

    assert "rank 1 on h1, rank 2 on h2 exited" in str(run_ranks(3, program)[0])


def test_a_time_out_holds_for_one_call_or_from_then_on():
    def program(comm):
        comm.timeout = 0.2
        threading.Event().wait(0.5 * comm.rank)
        comm.with_timeout(30).barrier()
        threading.Event().wait(1.0 * comm.rank)
        comm.barrier()

    assert "barrier() on rank 0 waited 0.2 s" in str(run_ranks(2, program)[0])


def test_a_stray_datagram_does_not_keep_an_idle_agent_awake():
    def program(comm):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
            stranger.sendto(b"?", comm._job.engine.udp._knock.getsockname())
        engine = comm._job.engine
        before = engine.run(time.thread_time)
        threading.Event().wait(0.3)
        return engine.run(time.thread_time) - before

    assert succeed(1, program)[0] < 0.03


def test_one_rank_that_disagrees_fails_all_and_every_later_call(impatient):
    def program(comm):
        with pytest.raises(ClosCastError, match="rank 3 called allgather"):
            part = np.zeros(8, "i8" if comm.rank == 3 else "f8")
            comm.allgather(part, np.zeros(40, part.dtype))
        with pytest.raises(ClosCastError, match="rank 3 called allgather"):
            comm.barrier()

    succeed(5, program)


def test_a_late_rank_is_waited_for(impatient):
    def program(comm):
        if comm.rank == 1:
            threading.Event().wait(0.3)
        comm.allreduce(data := np.ones(1))
        return data[0]

    assert succeed(3, program) == [3, 3, 3]


def test_ranks_that_wait_for_each_other_time_out():
    def program(comm):
        comm.timeout = 1
        comm.receive(bytearray(1), 1 - comm.rank)

    for error in run_ranks(2, program):
        assert isinstance(error, ClosCastError)
        assert "waited 1 s for rank" in str(error)


@pytest.mark.parametrize("per_host", [1, 3])
def test_a_rank_that_has_left_is_named(per_host, impatient):
    errors = run_ranks(3, lambda comm: comm.rank == 1 or comm.barrier(), per_host=per_host)
    assert all("rank 1 on h1 exited" in str(errors[rank]) for rank in (0, 2))


def test_a_closed_port_is_noticed_whichever_packet_drew_the_report(impatient, monkeypatch):
    """A host makes one report a second. Here the polls get them all, and the probes none."""
    knock, left = udp.Udp.knock, threading.Event()

    def without_probes(self, datagrams):
        knock(self, [each for each in datagrams if each.header.kind != wire.Kind.PROBE])

    def program(comm):
        if comm.rank:
            comm.close()
            left.set()
        else:
            left.wait()
            comm.with_timeout(8).send(bytes(16 << 20), 1)

    monkeypatch.setattr(udp.Udp, "knock", without_probes)
    assert "rank 1 on h1 exited" in str(run_ranks(2, program)[0])


def test_leaving_with_a_call_unfinished_fails_the_job():
    def program(comm):
        return comm.barrier(wait=False) if comm.rank else comm.receive(bytearray(1), 1)

    assert str(run_ranks(2, program)[0]) == "rank 1 left during barrier()"


@pytest.mark.parametrize("seed", range(3))
def test_ranks_that_close_at_once_lose_nothing_on_a_lossy_network(seed, monkeypatch):
    chance, send = random.Random(seed), udp.Udp._send
    monkeypatch.setattr(udp.Udp, "_send", lambda *args: chance.random() < 0.25 or send(*args))

    def program(comm):
        comm.allreduce(data := np.ones(2000))
        comm.broadcast(data, seed)
        return set(data.tolist())

    assert succeed(4, program) == [{4}] * 4


def test_junk_sent_to_a_ranks_ports_is_ignored():
    def program(comm):
        engine, chance = comm._job.engine, random.Random(0)
        ports = [engine.udp.port, engine.udp._knock.getsockname()[1]]
        future = comm.allreduce(data := np.ones(200_000), wait=False)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
            for port, size in [(port, size) for port in ports for size in (0, 1, 23, 24, 60_000)]:
                stranger.sendto(chance.randbytes(size), ("127.0.0.1", port))
            for size in (7, 100, 1472):
                stranger.setsockopt(socket.IPPROTO_UDP, udp.UDP_SEGMENT, size)
                for byte in (wire.VERSION, 0xFF, 1):
                    stranger.sendto(bytes([byte]) * (9 * size + 3), ("127.0.0.1", ports[0]))
        future.result()
        comm.barrier()
        return set(data.tolist())

    assert succeed(2, program) == [{2}, {2}]


RANK = """
import numpy as np, closcast.agent
comm = closcast.agent.init()
comm.barrier()
comm.timeout = 2
print("ready", flush=True)
while True:
    comm.allreduce(np.zeros(1000))
"""


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGKILL, "exited"), (signal.SIGSTOP, "stopped answering")]
)
def test_a_dead_rank_is_named_on_all_the_others(number, words, free_port):
    job = {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port - 1)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK], env={**os.environ, **job, "RANK": n}, **pipes
        )
        for n in "012"
    ]
    try:
        assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
        ranks[1].send_signal(number)
        for rank in ranks[::2]:
            assert f"rank 1 on {socket.gethostname()} {words}" in rank.communicate(timeout=30)[1]
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
