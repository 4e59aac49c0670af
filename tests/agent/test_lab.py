"""Agents on a real fabric, with the daemon. One lab serves most of these."""

import json
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from agent.launched import PAUSE, succeed
from scapy.layers.inet import IP
from scapy.packet import Raw

from closcast.agent.layer import Closcast
from closcast.agent.wire import Kind

FABRIC = "leafspine:spines=2,leaves=2,hosts=2,rate=20Mbit"
EXAMPLES = Path(__file__).parents[2] / "examples"
on_a_small_clos = pytest.mark.fabric(FABRIC)

PRELUDE = """
import sys, numpy as np, closcast
comm = closcast.init()
def broadcast(size):
    wanted = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    data = wanted * (comm.rank == 0)
    comm.broadcast(data, algorithm="multicast")
    assert np.array_equal(data, wanted)
"""
PRELUDE += PAUSE


def python(code):
    return [sys.executable, "-c", PRELUDE + code]


def bench(lab, flags, n=None):
    command = [sys.executable, "-m", "closcast", "bench", *flags.split(), "--json"]
    return json.loads(lab.run_ranks(command, n)[0])["rows"]


def leased(lab):
    return [group for group in lab.client.groups() if group["name"].startswith("job-")]


def multicast_data(packets):
    ours = [packet for packet in packets if Closcast in packet]
    return [p for p in ours if p[Closcast].kind == Kind.DATA and p[Closcast].flags.MULTICAST]


@on_a_small_clos
def test_a_host_gets_one_unfragmented_copy_for_all_its_ranks(lab):
    with lab.capture() as capture:
        lab.run_ranks(python("broadcast(100_000)"), n=6, hosts=["h1", "h2", "h3"])
    for host, copies in {"h1": 0, "h2": 1, "h3": 1, "h4": 0}.items():
        packets = multicast_data(capture.packets(host))
        sizes = {packet[Closcast].sequence: len(packet[Raw]) for packet in packets}
        assert sum(sizes.values()) == copies * (100_000 + 16)
        assert len(packets) <= 1.9 * len(sizes)  # A busy machine draws some needless repairs.
        assert all(packet[IP].flags == "DF" and packet[IP].len <= 1500 for packet in packets)
    assert leased(lab) == []


@on_a_small_clos
def test_bench_checks_and_counts_every_size_under_loss(lab):
    lab.loss(3)
    rows = bench(lab, "allreduce -b 4 -e 64K -f 128 -n 2 -w 0 --algorithm ring,multicast")
    assert [row["size"] for row in rows] == [4, 4, 512, 512, 65536, 65536]
    assert not any(row["wrong"] for row in rows)
    ring, multicast = rows[-2:]
    assert ring["busbw"] == pytest.approx(1.5 * 65536 / ring["seconds"])
    # A step of the ring takes 4 quarters over 12 links in all, and there are 6 steps.
    assert 18 * 65536 < ring["link_bytes"] < 24 * 65536
    assert multicast["link_bytes"] < ring["link_bytes"]


@on_a_small_clos
@pytest.mark.parametrize("daemon_dies", [False, True])
def test_a_transfer_survives_its_link_failing_or_the_daemon_dying(lab, daemon_dies):
    for host in lab.hosts:
        host.run("ip neighbour flush all")
    ranks = lab.launch(python("pause(); broadcast(1_500_000); comm.subgroup(range(4)).barrier()"))
    ranks[0].wait_for("paused")
    before = lab.link_bytes()
    ranks[0].write("\n")

    def spine_in_use():
        carried = lab.link_bytes() - before
        return next((s for s in ("spine1", "spine2") if carried["leaf1", s] > 50_000), None)

    lab.wait_until(spine_in_use, "the transfer")
    if daemon_dies:
        lab.daemon.kill()
    else:
        lab.fail_link("leaf1", spine_in_use())
    succeed(ranks)
    assert ranks[0].stderr.count("using unicast") == daemon_dies


@pytest.mark.fabric("leafspine:spines=1,leaves=1,hosts=3")
def test_a_job_outlives_its_arp_entries_without_the_daemon(lab):
    """An entry's life is cut from about 40 s to under 2 s, and the job lasts twice that."""
    short = "base_reachable_time_ms=100 delay_first_probe_time=1 retrans_time_ms=50"
    for host in lab.hosts:
        host.run(["sysctl", *(f"net.ipv4.neigh.{host.name}-eth0.{s}" for s in short.split())])
    work = "for _ in range(35): time.sleep(0.1); comm.alltoall(bytes(3), bytearray(3))"
    ranks = lab.launch(python(f"import time; pause()\n{work}"), env={"CLOSCAST_TIMEOUT": "15"})
    ranks[0].wait_for("paused")
    lab.daemon.kill()
    ranks[0].write("\n")
    succeed(ranks)


@on_a_small_clos
def test_a_transfer_goes_on_by_unicast_to_a_rank_that_multicast_stops_reaching(lab):
    ranks = lab.launch(python("pause(); broadcast(300_000)"), n=3)
    ranks[0].wait_for("paused")
    chain = "type filter hook input priority 0; meta l4proto udp ip daddr 224.0.0.0/4 drop;"
    lab["h3"].run(["nft", f"table ip deaf {{ chain input {{ {chain} }}; }}"])
    ranks[0].write("\n")
    succeed(ranks)
    assert ranks[0].stderr.count("multicast has stopped reaching rank 2;") == 1


@on_a_small_clos
def test_a_dead_jobs_group_is_reclaimed(lab):
    code = "import closcast.agent.multicast as m; m.LONGEST_LEASE = 1.5" + PRELUDE + "pause()"
    ranks = lab.launch([sys.executable, "-c", code], n=3)
    ranks[0].wait_for("paused")
    assert [group["receivers"] for group in leased(lab)] == [["h1", "h2", "h3"]]
    ranks[0].send_signal(signal.SIGKILL)
    for rank in ranks[1:]:
        assert rank.wait(30) == 1
        assert "rank 0 on h1 exited" in rank.stderr
    lab.wait_until(lambda: not leased(lab), "the lease to expire")


@on_a_small_clos
def test_mpirun_starts_ranks_that_find_each_other_and_bench_runs_open_mpi(lab):
    rows = bench(lab, "allgather -b 4K -n 1 -w 0 --backend closcast,mpi", n=3)
    assert [(row["backend"], row["count"], row["wrong"]) for row in rows] == [
        ("closcast", 1023, 0),
        ("mpi", 1023, 0),
    ]


@on_a_small_clos
def test_ddp_under_torchrun_ends_with_the_weights_that_gloo_gives(lab):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=h1"]
    nodes = [
        lab[host].start([*torchrun, f"--node-rank={number}", str(EXAMPLES / "ddp.py")])
        for number, host in enumerate(["h1", "h3"])
    ]
    succeed(nodes)
    assert "the weights match Gloo's" in nodes[0].stdout
    assert "unicast" not in nodes[0].stderr


SLOW_LEASE = """
import threading, closcast.agent.multicast as m
go, obtain = threading.Event(), m.Multicast._obtain
m.Multicast._obtain = lambda *given: go.wait() and obtain(*given)
"""


@pytest.mark.fabric(FABRIC, encoding="prefix")
def test_labels_need_no_group_and_the_move_to_exact_rules_loses_nothing(lab):
    code = """
broadcast(30_000)
pause()
threading.Timer(0.05, go.set).start()
moved = np.zeros(1)
while not moved[0]:
    broadcast(500_000)
    moved[0] = not comm._groups[0]._refining.is_alive()
    comm.allreduce(moved, "min", algorithm="ring")
broadcast(30_000)
"""
    rules = lab.flows("leaf1"), lab.flows("spine1")
    with lab.capture() as capture:
        ranks = lab.launch([sys.executable, "-c", SLOW_LEASE + PRELUDE + code], n=3)
        ranks[0].wait_for("paused")
        assert (lab.flows("leaf1"), lab.flows("spine1")) == rules
        ranks[0].write("\n")
        succeed(ranks)
    sent = multicast_data(frame.packet for frame in capture.frames if frame.source == "h1")
    assert sent[0][IP].dst.startswith("238.")
    assert sent[-1][IP].dst.startswith("239.")
    everything = set(range(sent[-1][Closcast].sequence + 1))
    for host in ("h2", "h3"):
        assert {p[Closcast].sequence for p in multicast_data(capture.packets(host))} == everything


@pytest.mark.fabric("leafspine:spines=2,leaves=3,hosts=3,rate=5Mbit")
def test_roots_trees_part_jobs_that_one_spine_each_cannot_and_the_move_loses_nothing(lab):
    """Every two jobs enter the same leaf, so some root must climb to both spines."""
    size, jobs = 400_000, [["h1", "h4", "h7"], ["h5", "h8", "h2"], ["h9", "h3", "h6"]]
    code = f"""
def step(name):
    comm.barrier()
    if comm.rank == 0:
        print(name, flush=True)
        input()
    broadcast({size})
step("first")
step("second")
comm.allgather(np.full(999, comm.rank), whole := np.empty(3 * 999, int), algorithm="multicast")
assert np.array_equal(whole, np.repeat(range(3), 999))
"""
    # However slow the machine, no tree is given back for want of use before the second call.
    patient = "import closcast.agent.multicast as m; m.LONGEST_LEASE = 300"
    launched = [lab.launch([sys.executable, "-c", patient + PRELUDE + code], hosts=h) for h in jobs]
    for ranks in launched:
        ranks[0].wait_for("first")

    def roots():
        return sorted(group["senders"][0] for group in leased(lab) if group["source_specific"])

    assert roots() == []
    for hosts, ranks in zip(jobs, launched, strict=True):
        with lab.capture() as capture:
            ranks[0].write("\n")
            ranks[0].wait_for("second")
            lab.wait_until(lambda root=hosts[0]: root in roots(), "the root's tree")
        sent = multicast_data(frame.packet for frame in capture.frames if frame.source == hosts[0])
        for host in hosts[1:]:
            got = multicast_data(capture.packets(host))
            assert Counter(p[Closcast].sequence for p in got) == Counter(
                p[Closcast].sequence for p in sent
            )
    lab.client.wait_ready()
    before = lab.link_bytes()
    for ranks in launched:
        ranks[0].write("\n")
    succeed([rank for ranks in launched for rank in ranks])
    carried = lab.link_bytes() - before
    copies = {link: round(count / size) for link, count in carried.items()}
    spines, leaves = ("spine1", "spine2"), ("leaf1", "leaf2", "leaf3")
    assert [copies[spine, leaf] for spine in spines for leaf in leaves] == [1] * 6
    assert sum(copies[leaf, spine] for spine in spines for leaf in leaves) > len(jobs)
    assert leased(lab) == []
