"""Trees: the binomial tree for few steps, and the pipelined chain and binary tree for bandwidth.

In each of them a subtree is a run of positions, so most edges stay within a switch.
"""

from collections.abc import Iterator

import numpy as np

from closcast.collectives.model import BLOCKED, Call, Schedule, Step, Steps, View
from closcast.collectives.patterns import Pipeline, backwards, distances, in_turn, slices


def binomial(call: Call) -> Schedule:
    spread, scatter = binomial_spread(call.ranks), binomial_spread(call.ranks, blocks=True)
    steps = {
        "broadcast": spread,
        "reduce": backwards(spread),
        "allreduce": in_turn(backwards(spread), spread),
        "barrier": in_turn(backwards(spread), spread),
        "scatter": scatter,
        "gather": backwards(scatter, reduce=False),
    }[call.collective]
    return Schedule(call, steps, chunks=call.ranks if call.collective in BLOCKED else 1)


def binomial_spread(ranks: int, *, blocks: bool = False) -> Steps:
    """From position 0, farthest first: the one chunk, or with `blocks` each subtree's own."""

    def step(view: View, distance: int) -> Step:
        src = view.senders(lambda me: me - distance)
        src = src[(src % (2 * distance) == 0) & (src + distance < ranks)]
        dst = src + distance
        return Step(src, dst, dst, np.minimum(distance, ranks - dst)) if blocks else Step(src, dst)

    def steps(view: View) -> Iterator[Step]:
        return (step(view, distance) for distance in distances(ranks)[::-1])

    return steps


def chain(call: Call) -> Schedule:
    child = np.arange(1, call.ranks)
    count = slices(call, call.ranks - 1, call.size)
    return _pipelined(call, Pipeline(child, child - 1, child - 1, count))


def binary_tree(call: Call) -> Schedule:
    parent, depth = np.zeros((2, call.ranks), np.int64)
    roots, ends, level = np.array([0]), np.array([call.ranks]), 0
    while len(roots):
        middles = roots + 1 + (ends - roots) // 2
        starts, stops = np.hstack([roots + 1, middles]), np.hstack([middles, ends])
        real = starts < stops
        parent[starts[real]], depth[starts[real]] = np.tile(roots, 2)[real], level
        roots, ends, level = starts[real], stops[real], level + 1
    count = slices(call, level - 1, 2 * call.size)
    return _pipelined(call, Pipeline(np.arange(1, call.ranks), parent[1:], depth[1:], count))


def _pipelined(call: Call, tree: Pipeline) -> Schedule:
    phases: dict[str, Steps] = {
        "broadcast": tree.down,
        "reduce": tree.up,
        "allreduce": in_turn(tree.up, tree.down),
    }
    return Schedule(call, phases[call.collective], chunks=tree.count)
