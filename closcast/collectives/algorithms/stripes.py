"""Striping: any algorithm between servers, run on all of their NICs at once.

The buffer is cut into a stripe for each rail. Inside each server, a stripe is first brought to the
rank that has its rail's NIC, its *carrier*. The carriers of a rail then run the algorithm among
themselves, as if each were a whole server. Last, each hands its stripe to its server's other ranks.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from closcast.collectives.layout import HOST, Ints, Layout
from closcast.collectives.model import RAIL, Call, CollectiveAlgorithm, Schedule, Step, View


def can_stripe(call: Call) -> bool:
    stripes = call.layout.stripes
    if call.collective == "allgather":  # A block goes whole, so the rails must get equally many.
        return stripes > 1 and (call.layout.ranks_per_host or 1) % stripes == 0
    return stripes > 1 and call.collective in ("broadcast", "allreduce")


def one_rail(call: Call) -> Call:
    """What the carriers of each rail have to do."""
    layout = call.layout
    servers: Layout = replace(layout.subset(layout.rails[:, 0].tolist()), nics=())
    root = int(np.argmax(servers.array[:, HOST] == layout.places[call.root][HOST]))
    slices = 1 if call.collective == "allgather" else call.slices
    return replace(call, layout=servers, size=call.size // layout.stripes, root=root, slices=slices)


def striped(call: Call, algorithm: CollectiveAlgorithm) -> Schedule:
    """Chunk c of stripe j is chunk `c * stripes + j`, so numbers wrap as those of a rail do."""
    layout, between = call.layout, algorithm(one_rail(call))
    order = call.root_first(layout.order)
    carriers = np.argsort(order)[layout.rails[between.order]]
    """For each position in `between`, and each rail, a position here."""
    servers, stripes = carriers.shape
    hosts = layout.array[order, HOST]
    numbers = dict(zip(hosts[carriers[:, 0]].tolist(), range(servers), strict=True))
    server: Ints = np.array([numbers[host] for host in hosts.tolist()])
    # In an allgather, a server's chunk on a rail stands for the blocks of so many ranks.
    blocks = call.ranks // carriers.size if call.collective == "allgather" else 1
    each, rails = between.chunks * blocks, np.arange(stripes)

    def pairs(view: View) -> tuple[Ints, Ints, Ints]:
        """Each rank in view, with each carrier of its server but itself, and that one's rail."""
        near = server == server[view.position] if view.position is not None else slice(None)
        rank = view.everyone[near, None]
        rank, carrier, rail = np.broadcast_arrays(rank, carriers[server[near]], rails)
        return rank[rank != carrier], carrier[rank != carrier], rail[rank != carrier]

    def collect(view: View) -> Step:
        rank, carrier, rail = pairs(view)
        if call.collective == "allreduce":
            return Step(rank, carrier, rail, each, stripes, reduce=True)
        if call.collective == "broadcast":
            return Step(rank, carrier, rail, each * (rank == 0), stripes)
        return Step(rank, carrier, rank, (rank % stripes == rail).astype(np.int64))

    def hand_out(view: View) -> Step:
        rank, carrier, rail = pairs(view)
        is_source = (rank == 0) & (call.collective == "broadcast")
        return Step(carrier, rank, rail, each * ~is_source, stripes)

    def on_every_rail(step: Step) -> Step:
        src, dst, chunk, count, stride, reduce, *_ = step.table()[:, :, None]
        receivers = np.where(dst < 0, RAIL, carriers[dst[:, 0]])
        first, apart = chunk * blocks * stripes + rails, stride * stripes
        return Step(carriers[src[:, 0]], receivers, first, count * blocks, apart, reduce)

    def steps(view: View) -> Iterator[Step]:
        yield collect(view)
        mine = None if view.position is None else int(server[view.position])
        yield from map(on_every_rail, between.steps(mine))
        yield hand_out(view)

    return Schedule(call, steps, each * stripes)
