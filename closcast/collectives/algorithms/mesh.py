"""The allreduces for a mesh that TidalMesh is measured against."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from closcast.collectives.grid import ABSENT, full_grid, positions, rank_grid
from closcast.collectives.layout import HOST, SWITCH, Ints
from closcast.collectives.model import Call, Schedule, Step, View
from closcast.collectives.patterns import Pipeline, mirrored, slices
from closcast.errors import InputError


def bidirectional_ring(call: Call) -> Schedule:
    """Half of the buffer goes round each way. On a mesh, the ring runs between neighbours."""
    ranks, order = call.ranks, None
    with suppress(InputError):
        order = _cycle(full_grid(call.layout))

    def steps(view: View) -> Iterator[Step]:
        src = view.senders(lambda me: (me - 1) % ranks, lambda me: (me + 1) % ranks)[:, None]
        way, half = np.array([1, -1]), np.array([0, 1])
        dst = (src + way) % ranks
        for hop in range(2 * (ranks - 1)):
            yield Step(src, dst, 2 * (src - hop * way) + half, reduce=hop < ranks - 1)

    return Schedule(call, steps, 2 * ranks, ranks=order)


def _cycle(grid: Ints) -> Ints:
    """Snake through all but the first column, and come back up that.

    Every hop is to a neighbour, unless both sides are odd: then no such cycle exists.
    """
    grid = grid.T if len(grid) % 2 else grid
    snake = grid[:, 1:].copy()
    snake[1::2] = snake[1::2, ::-1]
    return np.hstack([snake.ravel(), grid[::-1, 0]])


def ring_2d(call: Call) -> Schedule:
    """A ring in each row, then in each column. Half of the buffer takes the columns first."""
    grid = full_grid(call.layout)
    halves = positions(grid), positions(grid).T

    def hop(half: int, time: int, *, second: bool, reduce: bool) -> Step:
        lines = halves[half].T if second else halves[half]
        count, n = lines.shape
        line, i = np.mgrid[:count, :n]
        owner = (i - reduce - time) % n
        chunk, chunks = (line * n + owner, 1) if second else (owner * count, count)
        dst, running = np.roll(lines, -1, axis=1), time < n - 1
        return Step(lines, dst, half * grid.size + chunk, chunks * running, reduce=reduce)

    def steps(_: View) -> Iterator[Step]:
        for second, reduce in (False, True), (True, True), (True, False), (False, False):
            for time in range(max(grid.shape) - 1):
                yield Step.join(hop(half, time, second=second, reduce=reduce) for half in (0, 1))

    return Schedule(call, steps, 2 * grid.size, ranks=grid.ravel())


def tto(call: Call) -> Schedule:
    """Three pipelined trees that share no link, rooted at three corners.

    The fourth corner, bottom left, has too few links to be in all three. As published it holds no
    rank, and only forwards. If it does hold one, its third is handed to its neighbours first.
    """
    grid = rank_grid(call.layout)
    idle = bool(grid[-1, 0] == ABSENT)
    if min(grid.shape) < 2 or grid.size - idle != call.ranks:
        raise InputError("it needs ranks that fill a rectangle, but for its bottom left corner")
    nodes = np.where(grid == ABSENT, call.ranks, grid)
    half = (slices(call, sum(grid.shape) - 2, call.size / 3) + 1) // 2
    trees = _three_trees(nodes, 2 * half)
    neighbours = np.array([nodes[-2, 0], nodes[-1, 1]])
    to_corner = [] if idle else [Step(neighbours, nodes[-1, 0], np.array([4, 5]) * half, half)]

    def steps(view: View) -> Iterator[Step]:
        yield from map(mirrored, to_corner)
        for step in trees.up(view):
            yield replace(step, reduce=np.asarray(step.dst) < call.ranks)
        yield from trees.down(view)
        yield from to_corner

    relays = (_host_below(call, grid[-2, 0]),) if idle else ()
    return Schedule(call, steps, 6 * half, ranks=np.arange(call.ranks), relays=relays)


def _three_trees(nodes: Ints, count: int) -> Pipeline:
    row, column = np.divmod(positions(nodes), nodes.shape[1])
    bottom, right = nodes.shape[0] - 1, nodes.shape[1] - 1
    leftwards, downwards, upwards = column > 0, row < bottom, (row > 0) & (column > 0)
    trees = [
        (row - ~leftwards, column - leftwards, row + column),
        (row + downwards, column + ~downwards, bottom - row + right - column),
        (row - upwards, column + ~upwards, row + right - column),
    ]
    edges = []
    for number, (parent_row, parent_column, hops) in enumerate(trees):
        member = hops > 0
        member[-1, 0] = number < 2
        parent = nodes[parent_row[member], parent_column[member]]
        edges.append(np.broadcast_arrays(nodes[member], parent, hops[member] - 1, number * count))
    child, parent, depth, first = np.hstack(edges)
    return Pipeline(child, parent, depth, count, first)


def _host_below(call: Call, rank: int) -> int:
    places = call.layout.array
    if (places[:, HOST] != places[:, SWITCH]).any():
        raise InputError("an idle corner needs a mesh with one host at each switch")
    return int(places[rank, HOST]) + call.layout.columns
