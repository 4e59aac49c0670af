"""Which hosts each job gets."""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np

from closcast.errors import InputError

PLACEMENTS = ("packed", "contiguous", "scattered", "every")
MOST_RANKS = 2**17
MOST_ALLOCATIONS = 2000

Allocation = list[list[str]]
"""For each job, the host of each rank."""


def allocations(
    hosts: Sequence[str],
    placement: str,
    *,
    jobs: int,
    ranks: int | None,
    per_host: int | None,
    seed: int,
) -> list[Allocation]:
    """One way to place the jobs, which share no host; or for `every`, all ways to place one.

    `packed` starts at the first host, `contiguous` at a random one, and `scattered` draws them all.
    """
    room = len(hosts) // jobs
    if not room:
        raise InputError(f"{jobs} jobs need {jobs} hosts, and there are {len(hosts)}")
    ranks = ranks or room * (per_host or 1)
    per_host = per_host or -(-ranks // room)
    each = -(-ranks // per_host)
    if each > room:
        raise InputError(f"the ranks need {jobs * each:,} hosts, and there are {len(hosts):,}")
    if jobs * ranks > MOST_RANKS:
        raise InputError(f"that is {jobs * ranks:,} ranks, and the limit is {MOST_RANKS:,}")

    def job(numbers: Sequence[int]) -> list[str]:
        return [hosts[number] for number in sorted(numbers) for _ in range(per_host)][:ranks]

    if placement == "every":
        if jobs > 1 or comb(len(hosts), each) > MOST_ALLOCATIONS:
            raise InputError(f"`every` places one job, in at most {MOST_ALLOCATIONS:,} ways")
        return [[job(chosen)] for chosen in combinations(range(len(hosts)), each)]
    random, order = np.random.default_rng(seed), np.arange(len(hosts))
    if placement == "contiguous":
        order = order[random.integers(len(hosts) - jobs * each + 1) :]
    elif placement == "scattered":
        order = random.permutation(order)
    return [[job(order[first : first + each].tolist()) for first in range(0, jobs * each, each)]]
