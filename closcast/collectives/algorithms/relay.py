"""A ring of GPUs that keeps off PCIe, by relaying through a third where two share no NVLink.

Reconstructed from the abstract of Ranganath et al. (WOTIR), IEEE CAL 2019. A ring runs at the pace
of its slowest hop, and hops that cross one link the same way share it, so the order and the relays
are searched for together. A relay forwards chunks through its SCRATCH, and reduces nothing.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from closcast.collectives.algorithms.ring import Ring
from closcast.collectives.layout import HOST, Ints, Layout
from closcast.collectives.model import DATA, SCRATCH, Call, Schedule, Step, Steps, View
from closcast.collectives.patterns import slices
from closcast.errors import InputError

Hop = tuple[int, ...]
"""The GPUs from one member of the ring to the next: two, or three with a relay."""

_MOST_TRIES = 50_000
"""Ample for any allocation of 8 GPUs. On an odd larger server, the best found by then is taken."""


class GpuRing(NamedTuple):
    hops: tuple[Hop, ...]
    rate: float
    """Bits a second on its slowest hop."""


def nvlink_ring(call: Call) -> Schedule:
    """The best order without relays."""
    return _schedule(call, best_ring(call.layout, ()))


def relay_ring(call: Call) -> Schedule:
    return _schedule(call, best_ring(call.layout, gpus_of(call.layout)))


def relay_ring_any(call: Call) -> Schedule:
    """GPUs outside the job may relay too."""
    return _schedule(call, best_ring(call.layout, tuple(range(len(call.layout.nvlinks)))))


def gpus_of(layout: Layout) -> tuple[int, ...]:
    return tuple(layout.array[:, HOST].tolist())


@lru_cache(maxsize=64)
def best_ring(layout: Layout, relays: tuple[int, ...]) -> GpuRing:
    """The fastest ring, with the fewest relays; or PCIe's, if no ring of NVLinks beats that."""
    if layout.kind != "gpus" or layout.ranks_per_host != 1:
        raise InputError("it needs a server's GPUs, with one rank on each")
    gpus, links, tries = sorted(gpus_of(layout)), layout.nvlinks, count()
    best = GpuRing(tuple(pairwise([*gpus, gpus[0]])), layout.rate or 0)

    def extend(ring: GpuRing, here: int, left: Sequence[int]) -> None:
        nonlocal best
        used = Counter(link for hop in ring.hops for link in pairwise(hop))
        for there in left or gpus[:1]:
            detours = [(here, via, there) for via in relays if via not in (here, there)]
            for hop in (here, there), *detours:
                room = min(links[a][b] / (used[a, b] + 1) for a, b in pairwise(hop))
                longer = GpuRing((*ring.hops, hop), min(ring.rate, room))
                if _merit(longer) <= _merit(best) or next(tries) > _MOST_TRIES:
                    continue
                if left:
                    extend(longer, there, [gpu for gpu in left if gpu != there])
                else:
                    best = longer

    # Nothing beats the weakest GPU's best link. Saying so ends the search when that is reached.
    if len(gpus) > 1:
        extend(GpuRing((), min(max(links[gpu]) for gpu in gpus)), gpus[0], gpus[1:])
    return best


def _merit(ring: GpuRing) -> tuple[float, int]:
    return ring.rate, -sum(len(hop) - 2 for hop in ring.hops)


def _schedule(call: Call, ring: GpuRing) -> Schedule:
    members = [hop[0] for hop in ring.hops]
    outside = sorted({hop[1] for hop in ring.hops} - set(members))
    order = np.array([gpus_of(call.layout).index(gpu) for gpu in members])
    if all(len(hop) == 2 for hop in ring.hops):
        laps = Ring.of(call)
        return Schedule(call, laps.phases(call.collective), laps.chunks, ranks=order)
    # A relayed chunk arrives a step late, so a block needs a second slice to fill the wait.
    laps = Ring(call.ranks, max(2, slices(call, 2, call.size / call.ranks**2)))
    first_stop = np.array([[*members, *outside].index(hop[1]) for hop in ring.hops])
    steps = _relayed(laps.phases(call.collective), first_stop)
    return Schedule(call, steps, laps.chunks, laps.chunks, order, tuple(outside))


def _relayed(laps: Steps, first_stop: Ints) -> Steps:
    def steps(view: View) -> Iterator[Step]:
        onward: list[Step] = []
        for step in laps(View(view.everyone)):
            relayed = first_stop != step.dst
            landing = np.where(relayed, SCRATCH, DATA)
            leaving = replace(
                step, dst=first_stop, reduce=~relayed * step.reduce, to_buffer=landing
            )
            yield Step.join([leaving, *onward])
            onward = [
                replace(step, src=first_stop, count=1 * relayed, buffer=SCRATCH, to_buffer=DATA)
            ]
        yield from onward

    return steps
