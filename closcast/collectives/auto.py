"""`auto`: the algorithm with the least estimated time.

A rank cannot afford to simulate, so each candidate has a closed form. It reads only the call, so
every rank chooses alike. The tests hold these choices against the simulator.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from closcast.collectives.algorithms import ALGORITHMS
from closcast.collectives.algorithms.direct import MOST_PAIRED
from closcast.collectives.algorithms.reducers import depth, slice_count
from closcast.collectives.algorithms.relay import best_ring, gpus_of
from closcast.collectives.algorithms.stripes import can_stripe, one_rail
from closcast.collectives.estimate import Estimate
from closcast.collectives.gpu_time import MOST_GPUS, gpu_time
from closcast.collectives.grid import full_grid
from closcast.collectives.model import Call
from closcast.errors import InputError

Candidates = Iterator[tuple[str, float]]

_STRIPED = {"multicast": "multicast", "chain": "striped-ring", "ring": "striped-ring"}
_TIE = 1.25


def choose(call: Call) -> str:
    """The name of the algorithm that `auto` takes. Of equals, the first listed wins."""
    time = Estimate(call.layout, call.size)
    if call.layout.nvlinks and time.cores == 1 and call.ranks <= MOST_GPUS:
        return _best_on_gpus(call)
    candidates = _CANDIDATES[call.collective](time)
    if can_stripe(call):
        candidates = _with_stripes(call, time, candidates)
    return min(chain(candidates, _reducers(call, time)), key=lambda candidate: candidate[1])[0]


def wins_beside_allgather(call: Call) -> bool:
    """Whether a reduce-scatter should go through reducers if an allgather runs at the same time.

    Alone it only ties with a ring. But it fills the links from the hosts and not those towards
    them, and a multicast allgather does the opposite.
    """
    if not (call.collective == "reduce-scatter" and call.layout.multicast and call.layout.reducers):
        return False
    time = Estimate(call.layout, call.size)
    without = min(seconds for _, seconds in _reduce_scatter(time))
    return any(seconds < _TIE * without for _, seconds in _reducers(call, time))


def _best_on_gpus(call: Call) -> str:
    """Not a multicast, which GPUs lack, nor a ring through GPUs that have no rank."""
    best, least, plain = "", math.inf, replace(call, layout=replace(call.layout, multicast=False))
    for name, entry in ALGORITHMS.items():
        if call.collective in entry.collectives.split() and name != "relay-ring-any":
            with suppress(InputError):
                if (seconds := gpu_time(entry.build(plain), least)) < least:
                    best, least = name, seconds
    return best


def _with_stripes(call: Call, time: Estimate, unstriped: Candidates) -> Candidates:
    """Here `multicast` is striped, and of its unstriped forms only the broadcast has a name."""
    for name, seconds in unstriped:
        if name != "multicast" or call.collective == "broadcast":
            yield "multicast-tree" if name == "multicast" else name, seconds
    rail = one_rail(call)
    inside = 2 * (time.step(0, time.layout.stripes, talkers=0) + time.copy)
    for name, seconds in _CANDIDATES[call.collective](Estimate(rail.layout, rail.size)):
        if name in _STRIPED:
            yield _STRIPED[name], seconds + inside


def _reducers(call: Call, time: Estimate) -> Candidates:
    def seconds(sent: float, *, multicast: bool = False) -> float:
        return time.reducing(sent, slice_count(call), depth(call), multicast=multicast)

    if not call.layout.reducers or time.hosts == 1:
        return
    if call.collective == "allreduce" and call.layout.multicast:
        yield "reducers", seconds(1, multicast=True)
    elif call.collective == "reduce":
        yield "reducers", seconds(1)
    elif call.collective == "reduce-scatter":
        yield "reducers", seconds(time.others)


def _broadcast(time: Estimate) -> Candidates:
    if time.layout.multicast:
        yield "multicast", time.step(1, 1)
    yield from _trees(time)


def _trees(time: Estimate) -> Candidates:
    yield "binomial", time.binomial()
    yield "binary-tree", time.pipeline(time.ranks.bit_length() - 1, 2)
    yield "tree-shuffle" if time.spans_dragonfly else "chain", time.pipeline(time.ranks - 1, 1)
    if time.all_at_once:
        yield "direct", time.step(time.ranks - time.cores, time.ranks - 1)


def _reduce(time: Estimate) -> Candidates:
    yield from _trees(time)
    yield "rabenseifner", _fold(time) + time.halving() + time.gather()


def _allreduce(time: Estimate) -> Candidates:
    if time.layout.multicast:
        yield "multicast-tree", time.binomial() + time.step(1, 1)
        yield "multicast-halving", _fold(time) + time.halving() + _published(time)
        yield "multicast", time.ring() + _published(time)
    yield "recursive-doubling", 2 * _fold(time) + time.exchanges(1)
    yield "binomial", 2 * time.binomial()
    matched = "matched-" * time.spans_dragonfly
    yield f"{matched}rabenseifner", 2 * (_fold(time) + time.halving())
    yield from ((name, 2 * lap) for name, lap in _rings(time))
    if time.spans_dragonfly:
        # Each way carries half, so it matters little if two hops share a link.
        yield "bidirectional-ring", 2 * (time.ranks - 1) * time.step(1 / time.ranks, 4)
    yield from _tidalmesh(time)


def _allgather(time: Estimate) -> Candidates:
    if time.layout.multicast:
        yield "multicast", _published(time)
        yield "multicast-tree", time.gather() + time.step(1, 1)
    yield "reordered-bruck" if _fold(time) else "reversed-doubling", _any_halving(time)
    yield from _rings(time)


def _reduce_scatter(time: Estimate) -> Candidates:
    yield "bruck" if _fold(time) else "rabenseifner", _any_halving(time)
    yield from _rings(time)
    yield from _pairwise(time)


def _alltoall(time: Estimate) -> Candidates:
    ranks, hosts, cores = time.ranks, time.hosts, time.cores
    if time.all_at_once and ranks <= MOST_PAIRED:
        # Spread evenly, a dragonfly's global links are no more crowded than a host's own.
        spread = time.shifts() / 2 if time.layout.kind == "mesh" else time.sharing * (1 - 1 / hosts)
        yield "direct", time.step(spread, 2 * (ranks - 1), cores)
    yield from _pairwise(time)
    yield "bruck", time.exchanges(1 / 2) + 2 * time.copy
    if hosts > 1 and (time.layout.ranks_per_host or 1) > 1:
        inside, hop = time.step(0, 2 * (cores - 1), talkers=0), time.shifts() / (hosts - 1)
        yield "send-side", inside + 2 * time.copy + (hosts - 1) * time.step(hop, 2, cores)
        yield "leader", inside + time.step(0) + 2 * cores * time.copy + (hosts - 1) * time.step(hop)


def _pairwise(time: Estimate) -> Candidates:
    steps = max(time.ranks - 1, 1)
    yield "pairwise", steps * time.step(time.shifts() / steps, 2, time.cores)
    if time.spans_dragonfly:
        crowding = math.log2(time.ranks) / 2 * time.cores
        yield "random-pairwise", steps * time.step(crowding / time.ranks, 2, time.cores)


def _gather(time: Estimate) -> Candidates:
    yield "binomial", time.gather()
    if time.all_at_once:
        yield "direct", time.step(time.others, time.ranks - 1)


def _barrier(time: Estimate) -> Candidates:
    yield "bruck", time.exchanges(0)
    yield "binomial", 2 * time.rounds * time.step(0, 1)
    if time.layout.multicast:
        yield "multicast", (time.rounds + 1) * time.step(0, 1)


def _fold(time: Estimate) -> float:
    """What it costs to bring the ranks down to a power of two."""
    return time.step(1) if time.ranks & (time.ranks - 1) else 0


def _any_halving(time: Estimate) -> float:
    """Bruck's partners wrap round hosts and switches, so even the nearest use the network."""
    return time.halving() + (time.wire / 2 if _fold(time) and time.cores > 1 else 0)


def _published(time: Estimate) -> float:
    """Every rank multicasts its block."""
    return time.step(1 - 1 / time.hosts, time.ranks)


def _rings(time: Estimate) -> Candidates:
    layout = time.layout
    if layout.kind == "gpus" and time.cores == 1 and layout.rate:
        ring = best_ring(layout, gpus_of(layout))
        steps = (time.ranks - 1) * (max(map(len, ring.hops)) - 1)
        yield "relay-ring", steps * time.step(0) + time.others * time.wire * layout.rate / ring.rate
    yield "tree-shuffle" if time.spans_dragonfly else "ring", time.ring()


def _tidalmesh(time: Estimate) -> Candidates:
    try:
        short, long = sorted(full_grid(time.layout).shape)
    except InputError:
        return
    # Each slice takes 2n steps; the first and the last have nothing to overlap with.
    slices = max(1.0, math.sqrt(0.4 * time.wire / long / (time.step(0) or 1e-9)))
    steps, buffers = 2 * long * (slices + 1), (short + 1) / (2 * short) + 0.5 / slices
    yield "tidalmesh", steps * time.step(buffers / steps, 8)


_CANDIDATES: dict[str, Callable[[Estimate], Candidates]] = {
    "broadcast": _broadcast,
    "reduce": _reduce,
    "allreduce": _allreduce,
    "allgather": _allgather,
    "reduce-scatter": _reduce_scatter,
    "alltoall": _alltoall,
    "gather": _gather,
    "scatter": _gather,
    "barrier": _barrier,
}
