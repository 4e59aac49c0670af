"""Alltoall for hosts of several ranks: shared memory bundles blocks into fewer network messages.

Reconstructed from the abstract of Kumar, Mamidala and Panda, IPDPS 2008. With n hosts of c ranks,
`direct` sends c²(n-1) network messages from each host; these send c(n-1), or n-1. Below, rank i
of host A has a block for rank j of host B.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from closcast.collectives.layout import Ints
from closcast.collectives.model import DATA, RESULT, SCRATCH, Call, Schedule, Step, View
from closcast.errors import InputError

_stage = partial(Step, buffer=DATA, to_buffer=SCRATCH)
_deliver = partial(Step, buffer=SCRATCH, to_buffer=RESULT)


@dataclass(frozen=True)
class _Hosts:
    n: int
    c: int

    @classmethod
    def of(cls, call: Call) -> "_Hosts":
        cores = call.layout.ranks_per_host
        if cores is None:
            raise InputError("it needs the same number of ranks on every host")
        return cls(call.ranks // cores, cores)

    def inside(self, view: View) -> tuple[Ints, Ints, Ints]:
        """Every (host's first position, i, j) in view, for the exchanges within a host."""
        firsts = np.unique(view.senders() // self.c) * self.c
        first, i, j = np.ix_(firsts, np.arange(self.c), np.arange(self.c))
        return first, i, j

    def across(self, view: View, shift: int) -> tuple[Ints, Ints]:
        """Senders, and the ranks in the same seat `shift` hosts on."""
        ranks = self.n * self.c
        src = view.senders(lambda me: (me - shift * self.c) % ranks)
        return src, (src + shift * self.c) % ranks


def send_side(call: Call) -> Schedule:
    """(A,i) hands the block to (A,j), which sends (B,j) all of its host's blocks at once."""
    hosts = _Hosts.of(call)
    n, c = hosts.n, hosts.c

    def steps(view: View) -> Iterator[Step]:
        first, i, j = hosts.inside(view)
        yield _stage(first + i, first + j, j, n, c, to_chunk=i)
        for shift in range(n):
            src, dst = hosts.across(view, shift)
            yield _deliver(src, dst, dst - dst % c, c, to_chunk=src - src % c)

    return Schedule(call, steps, call.ranks, scratch=call.ranks)


def receive_side(call: Call) -> Schedule:
    """(A,i) sends (B,i) its blocks for all of host B at once, and (B,i) hands them out."""
    hosts = _Hosts.of(call)
    n, c = hosts.n, hosts.c

    def steps(view: View) -> Iterator[Step]:
        for shift in range(n):
            src, dst = hosts.across(view, shift)
            yield _stage(src, dst, dst - dst % c, c, to_chunk=src - src % c)
        first, i, j = hosts.inside(view)
        yield _deliver(first + i, first + j, j, n, c, to_chunk=i)

    return Schedule(call, steps, call.ranks, scratch=call.ranks)


def leader(call: Call) -> Schedule:
    """(A,0) collects its host's blocks and sends one message to each (B,0), which hands them out.

    A leader's SCRATCH holds c whole buffers on their way out, and then c that have come in.
    """
    hosts = _Hosts.of(call)
    ranks, c = call.ranks, hosts.c

    def steps(view: View) -> Iterator[Step]:
        first, _, seat = (grid[:, 0] for grid in hosts.inside(view))
        yield _stage(first + seat, first, 0, ranks, to_chunk=seat * ranks)
        j = np.arange(c)
        for shift in range(hosts.n):
            src, dst = (ends[ends % c == 0, None] for ends in hosts.across(view, shift))
            arrived = (c + j) * ranks + src
            yield Step(src, dst, dst + j, c, ranks, buffer=SCRATCH, to_chunk=arrived, to_stride=1)
        yield _deliver(first, first + seat, (c + seat) * ranks, ranks, to_chunk=0)

    return Schedule(call, steps, ranks, scratch=2 * c * ranks)
