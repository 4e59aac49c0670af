"""Every algorithm, run on real bytes."""

import numpy as np
import pytest
from agent.threaded import succeed

from closcast.collectives import COLLECTIVES, Call, algorithms_for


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
        for algorithm in ("auto", *algorithms_for(Call(collective, comm._lane.layout, 1 << 20))):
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


def test_buffers_larger_than_every_window_and_ring_do_not_deadlock():
    results = succeed(4, lambda comm: run_everything(comm, [200_000]), per_host=2, mtu=9000)
    assert [wrong for wrong, _ in results] == [[]] * 4
