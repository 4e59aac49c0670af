"""Jobs with reducers, on a real fabric with the daemon."""

import json
import signal
import sys
from collections import Counter

import pytest
from agent.launched import PAUSE, succeed
from scapy.packet import Raw

from closcast.agent.layer import Closcast
from closcast.agent.wire import Kind
from closcast.errors import InputError

FAST = "leafspine:spines=2,leaves=2,hosts=2,reducers=true"
SLOW = "leafspine:spines=2,leaves=3,hosts=2,rate=8Mbit,reducers=true"

PRELUDE = """
import hashlib, json, sys, time, numpy as np, closcast
comm = closcast.init()
def numbers(rank, count, dtype=np.float32):
    return np.random.default_rng(rank).integers(1, 4, count).astype(dtype)
def allreduce(count, comm=comm, **how):
    array = numbers(comm.rank, count)
    wanted = sum(numbers(rank, count) for rank in range(comm.size))
    return array, comm.allreduce(array, wait=False, **how), wanted
def check(*calls):
    for array, call, wanted in calls:
        call.result()
        assert np.array_equal(array, wanted)
"""
PRELUDE += PAUSE

EVERY_KIND = """
from functools import reduce
from closcast.agent.arrays import BFLOAT16, OPS, _widen, combiner
def made(rank, count, dtype):
    if dtype == BFLOAT16:
        return (numbers(rank, count).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
    return numbers(rank, count, dtype)
def plain(array):
    return _widen(array) if array.dtype == BFLOAT16 else array
cases = 0
for dtype in map(np.dtype, [*"?bBhiqQefdFD", ">f4", BFLOAT16]):
    for op in OPS:
        try:
            combiner(op, dtype)
        except closcast.InputError:
            continue
        block, root = (0, 1, 7, 3001)[cases % 4], cases // 4 % 4
        count, cases = 4 * block, cases + 1
        wanted = reduce(OPS[op], (plain(made(rank, count, dtype)) for rank in range(4)))
        if op == "average":
            wanted = wanted // 4 if dtype.kind in "iu" else wanted / 4
        whole, part = made(comm.rank, count, dtype), np.empty(block, dtype)
        comm.reduce_scatter(whole, part, op, algorithm="reducers")
        assert np.array_equal(plain(part), wanted.reshape(4, block)[comm.rank]), (dtype, op)
        comm.reduce(copy := whole.copy(), root, op, algorithm="reducers")
        assert np.array_equal(plain(copy), wanted if comm.rank == root else plain(whole))
        comm.allreduce(whole, op, algorithm="reducers")
        assert np.array_equal(plain(whole), wanted), (dtype, op)
print(cases, *comm.reducers)
"""

UNRULY = """
import random
from closcast.agent.udp import Udp
chance, held, send = random.Random(comm.rank), [], Udp._send
def unruly(udp, burst, address):
    held.extend([(bytes(burst), address)] * chance.choice([1, 1, 2, 3]))
    chance.shuffle(held)
    while len(held) > chance.choice([0, 0, 2]):
        send(udp, *held.pop())
Udp._send = unruly
"""

BITS = """
noise = lambda rank: np.random.default_rng(rank).normal(size=50_000).astype(np.float32)
comm.allreduce(array := noise(comm.rank), algorithm="reducers")
assert np.allclose(array, sum(map(noise, range(comm.size))), atol=1e-5)
print(hashlib.sha256(array).hexdigest(), *comm.reducers)
"""


def python(code):
    return [sys.executable, "-c", PRELUDE + code]


@pytest.mark.fabric(FAST)
def test_every_type_and_operator_in_all_three_collectives(lab):
    assert lab.run_ranks(python(EVERY_KIND)) == ["86 r1 r2\n"] * 4


@pytest.mark.fabric(FAST)
def test_large_buffers_go_in_rounds_while_subgroups_and_another_job_add_too(lab):
    code = """
pair = comm.subgroup([comm.rank % 2 + 2, comm.rank % 2])
check(allreduce(1_100_003, algorithm="reducers"), allreduce(9999, pair, algorithm="reducers"))
whole, part = numbers(comm.rank, 4 * 270_001), np.empty(270_001, np.float32)
comm.reduce_scatter(whole, part, algorithm="reducers")
assert np.array_equal(part, sum(numbers(r, whole.size) for r in range(4)).reshape(4, -1)[comm.rank])
assert comm.reducers == pair.reducers == ["r1", "r2"]
"""
    ranks = lab.launch(python(code))
    assert lab.run_ranks(python(BITS), n=4, hosts=["h1", "h2", "h4"])[0].endswith(" r1 r2\n")
    succeed(ranks)
    for reducer in lab.reducers.values():
        lab.wait_until(lambda r=reducer: r.stderr.count("serving") == r.stderr.count("ended"), "it")


@pytest.mark.fabric(FAST)
def test_ranks_that_disagree_or_die_are_named_as_without_reducers(lab):
    code = 'check(allreduce(9000 + (comm.rank == 2), algorithm="reducers"))'
    for rank in lab.launch(python(code)):
        assert rank.wait(60) == 1
        assert "disagree on call 1" in rank.stderr
        assert "rank 2 called allreduce(9001 float32" in rank.stderr
    code = 'comm.rank == 3 and sys.exit(); check(allreduce(9000, algorithm="reducers"))'
    for rank in lab.launch(python(code))[:3]:
        assert rank.wait(60) == 1
        assert "rank 3 on h4 exited" in rank.stderr


@pytest.mark.fabric(FAST)
def test_a_reducer_runs_only_where_the_fabric_has_one_and_no_rank_runs_there(lab):
    result = lab["h1"].run([sys.executable, "-m", "closcast", "reducer"], check=False)
    assert (result.returncode, "h1 is no reducer" in result.stderr) == (2, True)
    with pytest.raises(InputError, match="r1 is a reducer"):
        lab.launch("true", hosts=["r1"])
    assert lab.client.hire_reducers(["h1", "r1", "nobody"], {}) == ["r1"]
    lab.wait_until(lambda: "a job is not described as" in lab.reducers["r1"].stderr, "its word")


@pytest.mark.fabric(FAST)
def test_ranks_that_have_the_sum_already_start_again_for_one_that_has_not(lab):
    code = """
engine = comm._job.engine
if comm.rank == 1:
    accept = engine.endpoint._accept
    engine.endpoint._accept = lambda header, *rest: header.source == 5 or accept(header, *rest)
other = comm.subgroup(range(4))
array, call, wanted = allreduce(5000, algorithm="reducers")
while comm.rank != 1 and not np.array_equal(array, wanted):
    time.sleep(0.01)
other.barrier()
assert not call.done() and np.array_equal(array, wanted) == (comm.rank != 1)
other.barrier()
if comm.rank == 1:
    engine.run(lambda: engine.watch.dismiss("it cannot hear one"))
check((array, call, wanted))
assert comm.reducers == []
"""
    succeed(lab.launch(python(code)))


@pytest.mark.fabric(FAST)
def test_loss_duplicates_and_reordering_change_no_bit(lab):
    clean = lab.run_ranks(python(BITS))
    lab.loss(5)
    assert len({*clean, *lab.run_ranks(python(UNRULY + BITS))}) == 1
    assert clean[0].endswith(" r1 r2\n")


@pytest.mark.fabric(SLOW)
def test_each_link_carries_what_the_schedule_says(lab):
    size, code = 360_000, "check(allreduce(90_000)); assert len(comm.reducers) == 3"
    with lab.capture() as capture:
        lab.run_ranks(python(code))
    seen, ways = {}, Counter()
    for frame in capture.frames:
        packet = frame.packet
        if Closcast in packet and (ours := packet[Closcast]).kind == Kind.DATA:
            link = frame.source, frame.target
            key = ours.source, ours.stream, packet["IP"].dst, ours.sequence
            seen.setdefault(link, {})[key] = len(packet[Raw]), bool(ours.flags.MULTICAST)
    for (sender, receiver), packets in seen.items():
        # A repair of a multicast may come by unicast, and on a busy machine some are needless.
        for key, (length, is_multicast) in packets.items():
            if is_multicast or key[1] % 2 == 0:
                ways[sender, receiver, is_multicast] += length / size
    carried = {way: round(3 * share, 1) for way, share in ways.items() if share > 0.02}
    (sums,) = {way[0] for way in carried if way[0].startswith("spine") and way[2]}
    (partials,) = {"spine1", "spine2"} - {sums}
    thirds = {}
    for number in 1, 2, 3:
        leaf, reducer = f"leaf{number}", f"r{number}"
        for host in f"h{2 * number - 1}", f"h{2 * number}":
            thirds |= {(host, leaf, False): 3, (leaf, host, True): 3}
        thirds |= {(leaf, reducer, False): 8, (reducer, leaf, False): 2, (reducer, leaf, True): 1}
        thirds |= {(leaf, partials, False): 2, (partials, leaf, False): 2}
        thirds |= {(leaf, sums, True): 1, (sums, leaf, True): 2}
    assert carried == thirds


@pytest.mark.fabric(SLOW)
def test_an_allgather_runs_beside_a_reduce_scatter_and_they_return_in_order(lab):
    code = """
whole, mine, got = numbers(comm.rank, 60_000), np.empty(10_000, np.float32), np.zeros(60_000)
scattering = comm.reduce_scatter(whole, mine, algorithm="reducers", wait=False)
gathering = comm.allgather(np.ones(10_000), got, wait=False)
overlapped = False
while not scattering.done():
    overlapped |= np.count_nonzero(got) > 20_000 and not scattering.done()
    assert not gathering.done() or scattering.done()
    time.sleep(0.01)
gathering.result()
assert got.all() and overlapped
assert np.array_equal(mine, sum(numbers(r, 60_000) for r in range(6)).reshape(6, -1)[comm.rank])
"""
    lab.run_ranks(python(code))


@pytest.mark.fabric(SLOW)
def test_torch_uses_them_with_no_change_and_keeps_dependent_calls_in_order(lab):
    code = """
import torch, torch.distributed as dist
torch.set_num_threads(1)
dist.init_process_group("closcast")
whole, part, back = torch.ones(180_000), torch.zeros(60_000), torch.zeros(180_000)
other, twos = torch.zeros(60_000), 2 * whole
first = dist.reduce_scatter_single(part, whole, async_op=True)
second = dist.all_gather_single(back, part, async_op=True)
third = dist.reduce_scatter_single(other, twos, async_op=True)
dist.barrier()
assert all(work.is_completed() for work in (first, second, third))
assert (back == 3).all() and (other == 6).all()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(300, 300, bias=False))
model(torch.full((1, 300), 3.0 * dist.get_rank())).sum().backward()
assert (model.module.weight.grad == 3).all()
"""
    before = lab.link_bytes()
    lab.run_ranks([sys.executable, "-c", code], hosts=["h1", "h2", "h3"])
    # The first reduce-scatter runs alone, by a ring. The second brings r1 two buffers, and DDP 2.5.
    carried = (lab.link_bytes() - before)["leaf1", "r1"]
    assert 1 < carried / (2 * 720_000 + 2.5 * 360_000) < 1.4


@pytest.mark.fabric(SLOW)
@pytest.mark.parametrize(
    ("fault", "cause"), [(signal.SIGSTOP, "stopped answering"), (signal.SIGKILL, "exited")]
)
def test_ranks_go_on_in_the_middle_of_a_call_when_a_reducer_fails(lab, fault, cause):
    code = """
pause()
check(allreduce(150_000), allreduce(20_000, algorithm="reducers"))
check(allreduce(20_000, algorithm="reducers"))
print(json.dumps(comm.reducers))
"""
    ranks = lab.launch(python(code))
    ranks[0].wait_for("paused")
    before = lab.link_bytes()
    ranks[0].write("\n")
    lab.wait_until(lambda: (lab.link_bytes() - before)["leaf1", "h1"] > 100_000, "the first sums")
    lab.reducers["r2"].send_signal(fault)
    try:
        succeed(ranks)
    finally:
        lab.reducers["r2"].send_signal(signal.SIGCONT)
    assert [json.loads(rank.stdout.splitlines()[-1]) for rank in ranks] == [[]] * 6
    assert f"without reducers: the reducer on r2 {cause}" in ranks[0].stderr


@pytest.mark.fabric(FAST)
def test_a_job_goes_on_when_a_reducer_is_full_and_starts_when_one_is_missing(lab):
    lab.reducers["r1"].kill()
    lab.wait_until(lambda: not lab.client.reducers()[0]["running"], "the daemon to notice")
    ranks = lab.launch(python(BITS))
    succeed(ranks)
    assert ranks[0].stdout.endswith(" r2\n")
    assert "starting without the reducer r1: it is not running" in ranks[0].stderr
    problem = "no reducer runs on r1: start `closcast reducer` there"
    lab.wait_until(lambda: lab.client.status()["problems"] == [problem], "the problem")

    small = lab["r1"].start([sys.executable, "-m", "closcast", "reducer", "--memory", "16M"])
    lab.wait_until(lambda: lab.client.reducers()[0]["running"], "the new reducer")
    ranks = lab.launch(python(BITS))
    succeed(ranks)
    assert len({rank.stdout for rank in ranks}) == 1
    assert "without reducers: the reducer on r1 failed: it is full" in ranks[0].stderr
    assert small.poll() is None
    lab.wait_until(lambda: not lab.client.status()["problems"], "the problem to end")
