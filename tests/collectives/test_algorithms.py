"""Every algorithm in the table, for every collective that it serves: on symbols, and on numbers."""

import random
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest

from closcast.collectives import (
    COLLECTIVES,
    DATA,
    EVERYONE,
    RAIL,
    RESULT,
    Call,
    Layout,
    check,
    part,
    schedule,
)
from closcast.collectives.algorithms import ALGORITHMS
from closcast.collectives.model import BLOCKED
from closcast.errors import InputError

CASES = [(name, kind) for name, entry in ALGORITHMS.items() for kind in entry.collectives.split()]
CASES += [("auto", collective) for collective in COLLECTIVES]


def layouts(rng):
    """Ranks in no useful order: on a Clos, several to a host, on meshes, and on GPUs."""

    def shuffled(places, **more):
        return Layout(rng.sample(places, len(places)), **{"multicast": True, **more})

    for ranks in (1, 2, 3, 5, 8, rng.randint(9, 13)):
        yield shuffled([(host // 6, host // 3, host) for host in rng.sample(range(18), ranks)])
    # Reducers on some leaves, or several on one, with from one rank each to all.
    for ranks, leaves in (2, [0]), (2, range(6)), (4, [7]), (7, range(6)), (12, [0, 0, 1, 3]):
        places = [(host // 6, host // 3, host) for host in rng.sample(range(18), ranks)]
        yield shuffled(places, reducers=[(leaf, 20 + n, 0, 0, 0) for n, leaf in enumerate(leaves)])
    for hosts, cores in ((1, 3), (3, 2)):
        yield shuffled([(0, 0, host) for host in range(hosts)] * cores, multicast=False)
    # Servers with several NICs: how many of them each uses, and the ranks on each NIC.
    for counts, each in ((2, 2), 1), ((3, 3, 3), 1), ((2, 2), 2), ((2, 4, 3), 1):
        nics = [8 * server + nic for server, n in enumerate(counts) for nic in range(n)] * each
        rng.shuffle(nics)
        yield Layout([(0, 0, nic // 8 * 8) for nic in nics], multicast=True, nics=nics)
    for rows, columns in ((1, 3), (2, 2), (3, 3), (3, 4)):
        nodes = [(0, node, node) for node in range(rows * columns)]
        yield shuffled(nodes, kind="mesh", columns=columns)
    yield shuffled(nodes[:8] + nodes[9:], kind="mesh", columns=4)
    links = [[100.0 * (abs(a - b) == 1) for b in range(5)] for a in range(5)]
    for gpus in ([0], [0, 2], [0, 1, 2], [0, 1, 3, 4]):
        yield shuffled([(0, gpu, gpu) for gpu in gpus], kind="gpus", nvlinks=links, rate=1.0)


def run(plan, buffers, rng, operator):
    """Run every rank's part, in a random order that respects only what `after` asks."""
    length = len(buffers[0][DATA])
    buffers = [*buffers, *([np.full(length, np.nan), None] for _ in plan.relays)]
    parts = [part(plan, rank, length) for rank in range(len(buffers))]
    for mine, own in zip(parts, buffers, strict=True):
        own.append(np.full(mine.scratch, np.nan))
    waiting = [
        (rank, *item) for rank, mine in enumerate(parts) for item in enumerate(mine.operations)
    ]
    assert_streams_agree(parts, plan.call.ranks, plan.call.layout.rails)
    done, wire = set(), {}
    while waiting:
        rng.shuffle(waiting)
        before = len(done)
        for rank, index, op in waiting:
            ready = all((rank, earlier) in done for earlier in op.after)
            if ready and attempt(rank, op, buffers[rank], wire, operator):
                done.add((rank, index))
        assert len(done) > before, "deadlock"
        waiting = [item for item in waiting if item[:2] not in done]


def assert_streams_agree(parts, ranks, rails):
    """Agents put no tags on the wire, so both ends must list a stream's messages in one order."""
    sent, expected = defaultdict(list), defaultdict(list)
    for rank, mine in enumerate(parts):
        for op in mine.operations:
            if op.kind == "receive":
                expected[op.peer, rank, op.multicast].append((op.step, op.reduce))
            elif op.kind == "send":
                rail = rails[:, (rails == rank).any(axis=0)].ravel().tolist()
                groups = {0: [op.peer], EVERYONE: range(ranks), RAIL: rail}
                for peer in set(groups[op.multicast]) - {rank}:
                    sent[rank, peer, op.multicast].append((op.step, op.reduce))
    assert sent == expected


def attempt(rank, op, own, wire, operator):
    if op.kind == "receive":
        values = wire.get((op.peer, op.multicast or rank, (op.step, op.reduce)))
        if values is None:
            return False
    else:
        values = np.concatenate([[], *(own[buffer][a:b] for buffer, a, b in op.reads)])
    if op.kind == "send":
        assert wire.setdefault((rank, op.peer, (op.step, op.reduce)), values) is values
        return True
    assert len(values) == sum(stop - start for _, start, stop in op.writes)
    for buffer, start, stop in op.writes:
        new, values, old = values[: stop - start], values[stop - start :], own[buffer][start:stop]
        old[:] = operator(*((new, old) if op.incoming_first else (old, new))) if op.reduce else new
    return True


def expectations(call, inputs):
    """(rank, buffer, elements, values) for all that the collective promises."""
    blocks = inputs.reshape(call.ranks, call.ranks, -1) if call.collective in BLOCKED else None
    for rank in [call.root] if call.collective in ("reduce", "gather") else range(call.ranks):
        block = inputs.shape[1] // call.ranks
        own, whole = slice(rank * block, (rank + 1) * block), slice(None)
        match call.collective:
            case "broadcast":
                yield rank, DATA, whole, inputs[call.root]
            case "scatter":
                yield rank, DATA, own, blocks[call.root, rank]
            case "allgather" | "gather":
                yield rank, DATA, whole, blocks.diagonal().T.ravel()
            case "alltoall":
                yield rank, RESULT, whole, blocks[:, rank].ravel()
            case "reduce-scatter":
                yield rank, DATA, own, inputs.sum(axis=0)[own]
            case _:
                yield rank, DATA, whole, inputs.sum(axis=0)


def plans(name, collective, rng):
    found = []
    for layout in layouts(rng):
        root, slices = rng.randrange(len(layout)), rng.choice([None, 1, 2, 3, 4])
        call = Call(
            collective, layout, rng.choice([0, 10**3, 10**6]), root, rng.randrange(9), slices
        )
        with suppress(InputError):
            found.append(schedule(call, name))
    assert len(found) >= 3
    return found


@pytest.mark.parametrize(("name", "collective"), CASES)
def test_algorithm_is_right(name, collective):
    rng = random.Random(name + collective)
    for plan in plans(name, collective, rng):
        check(plan)
        ranks = plan.call.ranks
        length = rng.choice([0, 1, 7, 50]) * (ranks if collective in BLOCKED else 1)
        length *= collective != "barrier"
        inputs = np.random.default_rng(ranks).normal(size=(ranks, length))
        buffers = [[row.copy(), np.full(length, np.nan)] for row in inputs]
        run(plan, buffers, rng, np.add)
        for rank, buffer, where, wanted in expectations(plan.call, inputs):
            np.testing.assert_allclose(buffers[rank][buffer][where], wanted, atol=1e-12)


@pytest.mark.parametrize("name", [name for name, kind in CASES if kind == "allreduce"])
def test_allreduce_agrees_even_when_operands_do_not_commute(name):
    rng = random.Random(name)
    plan = plans(name, "allreduce", rng)[-1]
    buffers = [[row, None] for row in np.random.default_rng(1).normal(size=(plan.call.ranks, 40))]
    run(plan, buffers, rng, lambda left, right: left - 0.3 * right)
    assert len({own[DATA].tobytes() for own in buffers}) == 1
