"""The algorithms that need a mesh or a server's GPUs, run by agents over loopback sockets."""

import numpy as np
import pytest
from agent.threaded import succeed

from closcast.collectives import SCRATCH, Call, Layout, algorithms_for, schedule

MESH = Layout([(node // 3, node, node) for node in range(6)], kind="mesh", columns=3)
GPUS_IN_A_LINE = Layout(
    [(0, gpu, gpu) for gpu in range(3)],
    kind="gpus",
    rate=96e9,
    nvlinks=[[160e9 * (abs(a - b) == 1) for b in range(3)] for a in range(3)],
)


@pytest.mark.parametrize("layout", [MESH, GPUS_IN_A_LINE], ids=["mesh", "gpus"])
def test_allreduce_on_real_bytes(layout):
    ranks = len(layout)
    everywhere = algorithms_for(Call("allreduce", Layout.flat(ranks)))
    special = [name for name in algorithms_for(Call("allreduce", layout)) if name not in everywhere]
    inputs = np.random.default_rng(0).normal(size=(ranks, 30_011))

    def program(comm):
        comm._context.layout = layout  # What the daemon would have said.
        results = [inputs[comm.rank].copy() for _ in special]
        for name, array in zip(special, results, strict=True):
            comm.allreduce(array, algorithm=name)
        return np.array(results)

    results = succeed(ranks, program)
    assert {"tidalmesh", "relay-ring"} & set(special)
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], [inputs.sum(axis=0)] * len(special), atol=1e-12)


def test_the_gpu_in_the_middle_forwards_without_reducing():
    plan = schedule(Call("allreduce", GPUS_IN_A_LINE), "relay-ring")
    transfers = [transfer for step in plan.steps() for transfer in step.transfers()]
    assert all(abs(plan.order[each.src] - plan.order[each.dst]) == 1 for each in transfers)
    relayed = {
        (plan.order[each.dst], each.reduce) for each in transfers if each.to_buffer == SCRATCH
    }
    assert relayed == {(1, False)}
