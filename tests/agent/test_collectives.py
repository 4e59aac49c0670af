"""Every algorithm, run on real bytes."""

import array
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from agent.threaded import succeed

from closcast.agent.arrays import BFLOAT16
from closcast.agent.inbox import Inbox
from closcast.collectives import COLLECTIVES, Call, Layout, algorithms_for
from closcast.errors import ClosCastError, InputError
from closcast.fabric import load_fabric


def values(rank, count):
    return np.random.default_rng(rank).integers(-1000, 1000, count)


def outcome(comm, collective, block, root, algorithm):
    """What this rank got from the collective, and what it should have got."""
    rank, size, how = comm.rank, comm.size, {"algorithm": algorithm}
    count = block * size + (block > 0 and collective in ("broadcast", "reduce", "allreduce"))
    everyone = np.array([values(each, count) for each in range(size)])
    mine, own = everyone[rank].copy(), slice(rank * block, (rank + 1) * block)
    part, whole = np.zeros(block, np.int64), np.zeros(count, np.int64)
    match collective:
        case "broadcast":
            comm.broadcast(mine, root, **how)
            return mine, everyone[root]
        case "reduce":
            comm.reduce(mine, root, **how)
            return mine, everyone.sum(0) if rank == root else everyone[rank]
        case "allreduce":
            comm.allreduce(mine, **how)
            return mine, everyone.sum(0)
        case "allgather":
            comm.allgather(mine[:block], whole, **how)
            return whole, everyone[:, :block].ravel()
        case "gather":
            comm.gather(mine[:block], whole if rank == root else None, root, **how)
            return whole, everyone[:, :block].ravel() * (rank == root)
        case "scatter":
            comm.scatter(mine if rank == root else None, part, root, **how)
            return part, everyone[root, own]
        case "reduce-scatter":
            comm.reduce_scatter(mine, part, **how)
            return np.r_[part, mine], np.r_[everyone.sum(0)[own], everyone[rank]]
        case "alltoall":
            comm.alltoall(mine, whole, **how)
            return whole, everyone[:, own].ravel()
    return comm.barrier(**how).done(), True


def run_everything(comm, blocks):
    wrong, ran = [], 0
    for collective in COLLECTIVES:
        for algorithm in ("auto", *algorithms_for(Call(collective, comm._context.layout, 1 << 20))):
            for block in blocks:
                got, wanted = outcome(comm, collective, block, ran % comm.size, algorithm)
                ran += 1
                if not np.array_equal(got, wanted):
                    wrong.append((collective, algorithm, block))
    return wrong, ran


@pytest.mark.parametrize(
    ("size", "per_host", "blocks"),
    [(1, 1, (0, 3)), (3, 1, (0, 1, 700)), (4, 4, (0, 700)), (6, 2, (1, 700)), (5, 3, (9,))],
)
def test_every_algorithm_gives_the_right_result(size, per_host, blocks):
    for wrong, ran in succeed(size, lambda comm: run_everything(comm, blocks), per_host=per_host):
        assert wrong == []
        assert ran > 3 * len(COLLECTIVES)


@pytest.mark.parametrize(
    ("spec", "algorithms"),
    [
        ("mesh:rows=2,cols=3", {"allreduce": "tidalmesh"}),
        ("dragonfly:p=1,a=2,h=1", {"allgather": "reordered-bruck", "alltoall": "random-pairwise"}),
    ],
)
def test_the_algorithms_of_other_fabrics_run(spec, algorithms):
    fabric = load_fabric(spec)
    layout = Layout.of(fabric, [host.name for host in fabric.hosts])

    def program(comm):
        comm._context.layout = layout
        return [outcome(comm, name, 3000, 0, how) for name, how in algorithms.items()]

    assert all(np.array_equal(*pair) for pairs in succeed(6, program) for pair in pairs)


def test_a_relay_ring_forwards_chunks_between_gpus_that_share_no_link():
    nvlinks = [[0, 1e12, 0], [1e12, 0, 1e12], [0, 1e12, 0]]
    layout = Layout([(0, gpu, gpu) for gpu in range(3)], "gpus", 1e11, nvlinks=nvlinks)

    def program(comm):
        comm._context.layout = layout
        right = np.array_equal(*outcome(comm, "allreduce", 3000, 0, "relay-ring"))
        streams = comm._job.engine.endpoint.outboxes
        return right, {peer for stream, peer in streams if stream == comm._context.number}

    assert succeed(3, program) == [(True, {1}), (True, {0, 2}), (True, {1})]


def test_buffers_larger_than_every_window_and_ring_do_not_deadlock():
    def program(comm):
        for algorithm in ("recursive-doubling", "ring", "multicast"):
            data = np.arange(1_500_001) + comm.rank
            comm.allreduce(data, algorithm=algorithm)
            assert np.array_equal(data, 4 * np.arange(1_500_001) + 6)
        assert np.array_equal(*outcome(comm, "alltoall", 150_000, 0, "bruck"))

    succeed(4, program, per_host=2)


def test_bursts_are_received_straight_into_the_users_buffer(monkeypatch):
    target, direct, accept = np.zeros(1 << 23, np.uint8), [], Inbox.on_data

    def spy(inbox, header, count, payload, now):
        direct.append(len(payload) * np.shares_memory(payload, target))
        accept(inbox, header, count, payload, now)

    monkeypatch.setattr(Inbox, "on_data", spy)
    data = np.random.default_rng(0).integers(0, 256, target.size, np.uint8)
    succeed(2, lambda comm: comm.broadcast(target if comm.rank else data))
    assert np.array_equal(target, data)
    assert sum(direct) > target.size / 4


def test_bursts_of_two_senders_do_not_land_in_each_others_place():
    results = succeed(3, lambda comm: outcome(comm, "allgather", 300_000, 0, "multicast"))
    assert all(np.array_equal(got, wanted) for got, wanted in results)


def test_every_op_on_every_dtype():
    dtypes = [
        "int8",
        "uint8",
        "int16",
        "int32",
        "uint32",
        "int64",
        "float16",
        "float32",
        ">f4",
        "float64",
    ]
    everyone = np.random.default_rng(0).integers(1, 5, (3, 50))
    wanted = {"sum": np.sum, "product": np.prod, "min": np.min, "max": np.max, "average": np.mean}

    def program(comm):
        for dtype, op in itertools.product(dtypes, wanted):
            comm.allreduce(mine := everyone[comm.rank].astype(dtype), op)
            assert np.allclose(mine, wanted[op](everyone, axis=0).astype(dtype), rtol=1e-3)
        comm.allreduce(flags := np.array([True, comm.rank == 1, False]), "max")
        comm.allreduce(waves := np.array([1j]), "product")
        # The bfloat16s 1, 2 and 256 add up to 259, a tie that rounds to 260.
        halves = np.array([(0x3F80, 0x4000, 0x4380)[comm.rank]], np.uint16)
        comm.allreduce(halves.view(BFLOAT16), algorithm="recursive-doubling")
        return flags.tolist(), waves[0], halves[0]

    assert succeed(3, program) == [([True, True, False], -1j, 0x4382)] * 3


def test_results_are_bit_identical_on_every_rank():
    def program(comm):
        chance, found = np.random.default_rng(comm.rank), []
        rough = (chance.standard_normal(6001) * 10 ** chance.uniform(-8, 8, 6001)).astype("f4")
        odd = chance.choice(np.array([0, 1 << 31, 0x7FC00001 + comm.rank], "u4"), 6001).view("f4")
        for algorithm in algorithms_for(Call("allreduce", comm._context.layout, rough.nbytes)):
            for data, op in ((rough, "sum"), (odd, "sum"), (odd, "min"), (rough.view("u1"), "max")):
                comm.allreduce(mine := data.copy(), op, algorithm=algorithm)
                found.append((algorithm, op, hash(mine.tobytes())))
        return found

    first, *others = succeed(6, program, per_host=2)
    assert others == [first] * 5


def test_any_buffer_will_do_and_scattered_ones_are_written_in_place():
    def program(comm):
        text = b"hello" if comm.rank == 0 else bytearray(5)
        comm.broadcast(text)
        comm.allreduce(numbers := array.array("d", [comm.rank + 1]))
        grid = np.ones((3, 4), order="F")
        comm.allreduce(grid[:, ::2])
        comm.allreduce(scalar := np.array(3))
        comm.alltoall(swapped := np.arange(2) + 10 * comm.rank, swapped)
        return bytes(text), numbers[0], grid[2].tolist(), int(scalar), swapped.tolist()

    same = (b"hello", 3, [2, 1, 2, 1], 6)
    assert succeed(2, program) == [(*same, [0, 10]), (*same, [1, 11])]


@pytest.mark.parametrize("per_host", [1, 2])
def test_messages_keep_their_order_within_a_tag_and_pass_each_other_across_tags(per_host):
    def program(comm):
        got = np.zeros((3, 1), int)
        if comm.rank == 0:
            sends = [
                comm.send(np.array([n]), 1, tag, wait=False) for n, tag in enumerate([5, 5, 6])
            ]
            comm.barrier()
            return [send.result() for send in sends]
        comm.barrier()
        for row, tag in zip(got, [6, 5, 5], strict=True):
            comm.receive(row, 0, tag)
        return got.ravel().tolist()

    assert succeed(2, program, per_host=per_host)[1] == [2, 0, 1]


@pytest.mark.parametrize("per_host", [1, 3])
def test_messages_of_any_size_come_from_any_rank_in_any_order_of_tags(per_host):
    sizes = [0, 1, 8192, 8193, 700_000] * 3

    def program(comm):
        if comm.rank:
            data = [values(comm.rank + tag, size) for tag, size in enumerate(sizes)]
            sends = [comm.send(each, 0, tag, wait=False) for tag, each in enumerate(data)]
            return [send.result() for send in sends]
        senders = []
        for tag, size in [*enumerate(sizes)][::-1] * 2:
            senders.append(comm.receive(got := np.zeros(size, int), tag=tag).result())
            assert np.array_equal(got, values(senders[-1] + tag, size))
        return sorted(senders)

    assert succeed(3, program, per_host=per_host)[0] == [1] * 15 + [2] * 15


@pytest.mark.parametrize("per_host", [1, 2])
def test_a_new_tag_for_each_step_costs_no_descriptor_and_no_stream(per_host):
    def program(comm):
        held = []
        for tag in range(60):
            data = np.zeros(1 + tag % 2 * 20_000)
            comm.send(data, 1, tag) if comm.rank == 0 else comm.receive(data, 0, tag)
            comm.barrier()
            held.append(len(os.listdir("/proc/self/fd")) + len(comm._job.engine.endpoint.inboxes))
        comm.barrier()
        return held[-1] - held[10]

    assert max(succeed(2, program, per_host=per_host)) <= 2


@pytest.mark.parametrize("per_host", [1, 2])
def test_blocks_of_an_alltoall_may_differ_in_size(per_host):
    counts = np.random.default_rng(0).choice([0, 1, 5, 200_000], (4, 4))

    def program(comm):
        me, got = comm.rank, np.zeros(counts[:, comm.rank].sum(), int)
        blocks = [values(4 * me + to, count) for to, count in enumerate(counts[me])]
        comm.alltoallv(np.concatenate(blocks), counts[me], got, counts[:, me])
        wanted = [values(4 * source + me, count) for source, count in enumerate(counts[:, me])]
        return np.array_equal(got, np.concatenate(wanted))

    assert all(succeed(4, program, per_host=per_host))


def test_integers_combine_bit_by_bit():
    def program(comm):
        results = {op: np.array([0b1001 | 2 << comm.rank]) for op in ("and", "or", "xor")}
        for op, mine in results.items():
            comm.allreduce(mine, op)
        return [mine[0] for mine in results.values()]

    assert succeed(2, program) == [[0b1001, 0b1111, 0b0110]] * 2


def test_subgroups_run_at_once_with_calls_that_do_not_block():
    def program(comm):
        groups = [comm, comm.subgroup([3, 1, 0]), comm.subgroup([2, 3]), comm.subgroup([2, 3])]
        mine = [group for group in groups if group is not None]
        wholes = [np.zeros((group.size, 5000), int) for group in mine]
        calls = list(zip(mine, wholes, strict=True))[:: -1 if comm.rank % 2 else 1]
        part = np.full(5000, comm.rank)
        for future in [g.allgather(part, w, algorithm="multicast", wait=False) for g, w in calls]:
            future.result()
        for group in mine[1:]:
            group.close()
        comm.barrier()
        return [whole[:, -1].tolist() for whole in wholes[1:]]

    assert succeed(4, program) == [[[3, 1, 0]]] * 2 + [[[2, 3]] * 2, [[3, 1, 0], [2, 3], [2, 3]]]


def test_more_subgroups_than_one_socket_may_join():
    def program(comm):
        launch, groups = comm._job.launch, []
        for number in range(25):
            comm._job.launch = replace(launch, group=f"239.255.78.{number}")
            groups.append(comm.subgroup([0, 1]))
        groups[-1].broadcast(data := np.array([comm.rank + 7]), algorithm="multicast")
        repairs = groups[-1]._groups[0]._outbox.repairs
        return all(group.multicast for group in groups), data[0], repairs

    assert succeed(2, program) == [(True, 7, 0)] * 2


def test_two_jobs_on_one_group_address_and_port_keep_apart(monkeypatch):
    monkeypatch.setattr("closcast.agent.job.GROUP_PORTS", 1)
    both = threading.Barrier(4)

    def job(value):
        def program(comm):
            both.wait()
            data = np.full(50_000, value * (comm.rank == 0))
            comm.broadcast(data, algorithm="multicast")
            return set(data.tolist())

        return succeed(2, program)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(job, [1, 2])) == [[{1}, {1}], [{2}, {2}]]


def test_without_multicast_it_says_so_once_and_uses_unicast(caplog):
    def program(comm):
        comm.subgroup([0, 1])
        comm.broadcast(data := np.full(100_000, comm.rank + 1))
        return comm.multicast, set(data.tolist())

    assert succeed(3, program, group=None) == [(False, {1})] * 3
    assert [record.getMessage() for record in caplog.records] == [
        "closcast: using unicast, since multicast is not to be had: CLOSCAST_API names no daemon; "
        "--multicast, or CLOSCAST_GROUP=auto, tries a group on this LAN"
    ]


def test_a_users_own_algorithm_runs_and_a_relay_forwards_without_reducing(tmp_path):
    (tmp_path / "mine.py").write_text(
        """
from closcast.collectives import DATA, EVERYONE, SCRATCH, Schedule, Step

def relayed(call):
    steps = [
        Step(2, 1, to_buffer=SCRATCH),
        Step(1, 0, buffer=SCRATCH, to_buffer=DATA, reduce=True),
        Step(1, 0, reduce=True),
        Step(0, EVERYONE),
    ]
    return Schedule(call, lambda view: steps, scratch=1)
"""
    )

    def program(comm):
        return outcome(comm, "allreduce", 9000, 0, f"{tmp_path / 'mine.py'}:relayed")

    assert all(np.array_equal(got, wanted) for got, wanted in succeed(3, program))


MISUSES = {
    "root 2 is not one of the ranks": lambda c: c.broadcast(np.zeros(1), 2),
    "root 0.0 is not one of the ranks": lambda c: c.broadcast(np.zeros(1), 0.0),
    "array is read-only": lambda c: c.allreduce(b"text"),
    "array must be a NumPy array": lambda c: c.allreduce([1, 2]),
    "holds Python objects": lambda c: c.allreduce(np.array([None])),
    "unknown op 'mean'": lambda c: c.allreduce(np.zeros(1), "mean"),
    "complex128 has no min": lambda c: c.allreduce(np.zeros(1, complex), "min"),
    "U1 has no sum": lambda c: c.allreduce(np.array(["a"])),
    "whole must hold 2 parts of 2 float64": lambda c: c.allgather(np.zeros(2), np.zeros(3)),
    "a block for each of 2 ranks": lambda c: c.alltoall(np.zeros(3), np.zeros(3)),
    "did you mean 'ring'": lambda c: c.allreduce(np.zeros(1), algorithm="rings"),
    "float64 has no xor": lambda c: c.allreduce(np.zeros(1), "xor"),
    "add up to its 2 elements": lambda c: c.alltoallv(bytes(2), [1, 2], bytearray(2), [1, 1]),
    "must fit in 64 bits": lambda c: c.send(b"", 1 - c.rank, 1 << 63),
    "positive number of seconds": lambda c: c.with_timeout(0),
    "with itself": lambda c: c.send(b"", c.rank),
    "names each rank once": lambda c: c.subgroup([0, 0]),
}


def test_a_wrong_argument_is_named_and_the_job_goes_on():
    def program(comm):
        for message, misuse in MISUSES.items():
            with pytest.raises(InputError, match=message):
                misuse(comm)
        comm.barrier()
        comm.close()
        with pytest.raises(ClosCastError, match="closed"):
            comm.barrier()

    succeed(2, program)
