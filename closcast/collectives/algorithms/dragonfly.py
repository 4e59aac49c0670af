"""Standard algorithms with their ranks renumbered, to spare a dragonfly's few global links.

Reconstructed from the abstract of Feng, Dong and Lu, ICS 2022. The paper's other two, which
reverse the order of the steps, stand beside their originals in `doubling` and `bruck`.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

import numpy as np

from closcast.collectives.algorithms.doubling import Cube, rabenseifner
from closcast.collectives.algorithms.pairwise import pairwise
from closcast.collectives.algorithms.ring import ring
from closcast.collectives.layout import HOST, POD, Layout
from closcast.collectives.model import Call, Schedule
from closcast.collectives.patterns import random_state


def random_pairwise(call: Call) -> Schedule:
    """A plain shift sends a whole group to one other, over one link. Shuffled, it uses them all."""
    return replace(pairwise(call), ranks=random_state(call).permutation(call.ranks))


def tree_shuffle(call: Call) -> Schedule:
    """A ring that visits groups, routers and hosts in an order of its job's own.

    It is as local as the plain ring, but concurrent jobs no longer all take the same global links.
    """
    random = random_state(call)
    keys = []
    for level in call.layout.array.T:
        names, members = np.unique(level, return_inverse=True)
        keys.append(random.permutation(len(names))[members])
    return replace(ring(call), ranks=np.lexsort(keys[::-1]))


def matched_rabenseifner(call: Call) -> Schedule:
    """Each group's ranks form aligned power-of-two blocks, so the large exchanges stay inside."""
    cube = Cube.of(call)
    members = cube.order[: cube.size]
    (matched,) = _blocks(call.layout, members.tolist(), POD)
    position = np.empty(call.ranks, np.int64)
    position[matched] = np.arange(cube.size)
    order = np.hstack([matched, cube.order[cube.size :]])
    return rabenseifner(call, Cube(cube.size, order, position[members[cube.carriers]]))


def _blocks(layout: Layout, ranks: Iterable[int], level: int) -> list[list[int]]:
    """The ranks as power-of-two blocks of distinct sizes: equal blocks pair up, nearest first."""
    if level > HOST:
        pieces = [[rank] for rank in ranks]
    else:
        children = groupby(ranks, key=lambda rank: layout.places[rank][level])
        pieces = [block for _, child in children for block in _blocks(layout, child, level + 1)]
    unpaired: dict[int, list[int]] = {}
    for block in pieces:
        while len(block) in unpaired:
            block = unpaired.pop(len(block)) + block
        unpaired[len(block)] = block
    return list(unpaired.values())
