"""Which hosts each job gets. A job gets whole servers, and its ranks take their NICs in turn."""

from collections.abc import Iterable, Sequence
from itertools import combinations, islice
from math import comb

import numpy as np

from closcast.errors import InputError
from closcast.fabric import Fabric

PLACEMENTS = ("packed", "contiguous", "scattered", "every")
MOST_RANKS = 2**17
MOST_ALLOCATIONS = 2000

Allocation = list[list[str]]
"""For each job, the host of each rank."""


class Placer:
    """`packed` starts at the first host, `contiguous` at a random one; `scattered` draws all."""

    def __init__(
        self, fabric: Fabric, hosts: Sequence[str], placement: str, per_host: int | None, seed: int
    ) -> None:
        """It uses `hosts`, or all if there are none."""
        self.random = np.random.default_rng(seed)
        self._fabric, self._placement, self._per_host = fabric, placement, per_host
        self._servers = list((fabric.nics(hosts) if hosts else fabric.rank_servers).values())
        self.nics = sum(map(len, self._servers))
        self._fewest_nics = min(map(len, self._servers), default=1)

    def allocations(self, jobs: int, ranks: int | None) -> list[Allocation]:
        """One way to place jobs that share no host; or for `every`, all ways to place one."""
        servers, room = len(self._servers), len(self._servers) // jobs
        per_host = self._per_host or self._fewest_nics
        ranks = ranks or max(room, 1) * per_host
        if room and not self._per_host:
            per_host = max(per_host, -(-ranks // room))
        each = -(-ranks // per_host)
        if each > room:
            need = f"{jobs:,} jobs of {each:,} need" if jobs > 1 else "the ranks need"
            raise InputError(f"{need} {jobs * each:,} hosts, and there are {servers:,}")
        if jobs * ranks > MOST_RANKS:
            raise InputError(f"that is {jobs * ranks:,} ranks, and the limit is {MOST_RANKS:,}")

        def job(numbers: Iterable[int]) -> list[str]:
            return _deal([self._servers[number] for number in sorted(numbers)], per_host, ranks)

        if self._placement == "every":
            if jobs > 1 or comb(servers, each) > MOST_ALLOCATIONS:
                raise InputError(f"`every` places one job, in at most {MOST_ALLOCATIONS:,} ways")
            return [[job(chosen)] for chosen in combinations(range(servers), each)]
        order = np.arange(servers)
        if self._placement == "contiguous":
            order = order[self.random.integers(servers - jobs * each + 1) :]
        elif self._placement == "scattered":
            order = self.random.permutation(order)
        return [[job(order[at : at + each].tolist()) for at in range(0, jobs * each, each)]]

    def draw(self, ranks: int) -> list[str]:
        """One job, whatever other jobs its hosts have."""
        return self.allocations(1, ranks)[0][0]

    def fill(self, hosts: Sequence[str], ranks: int | None) -> list[str]:
        """One job on these hosts; by default, with a rank on each NIC."""
        servers = list(self._fabric.nics(hosts).values())
        if ranks is None and not self._per_host:
            return [nic for nics in servers for nic in nics]
        return _deal(servers, self._per_host or -(-(ranks or 0) // len(servers)), ranks)


def _deal(servers: list[list[str]], per_host: int, ranks: int | None) -> list[str]:
    ranks = min(ranks or len(servers) * per_host, len(servers) * per_host)
    if ranks > MOST_RANKS:
        raise InputError(f"that is {ranks:,} ranks, and the limit is {MOST_RANKS:,}")
    return list(islice((nics[n % len(nics)] for nics in servers for n in range(per_host)), ranks))
