"""A time that no schedule can beat, from the cuts around hosts, switches and pods.

Whatever the algorithm, so many bytes must enter or leave each such part, over the links that cross
its edge. In an allreduce, each element must also cross into some part 2(parts - 1) times in all:
parts - 1 times until one knows the sum, and once more for each of the others. On an n by n mesh
that gives (n+1)/2n. The bounds hold with multicast, and all but that one with reducers.
"""

import numpy as np

from closcast.collectives.layout import HOST, Ints
from closcast.collectives.model import Call
from closcast.sim.network import Network


def lower_bound(network: Network, call: Call, latency: float) -> float:
    """Seconds, for a job that has the fabric to itself."""
    fabric = network.fabric
    nodes, switches = np.arange(len(fabric.names)), len(fabric.switches)
    members = call.layout.nic + switches
    # No cut parts a server, so each of its NICs counts as the one that its first rank has.
    _, first, server = np.unique(call.layout.array[:, HOST], return_index=True, return_inverse=True)
    by_host, with_hosts = nodes.copy(), nodes.copy()
    by_host[members] = members[first][server]
    with_hosts[members] = network.head[network.uplinks(by_host[members] - switches)]
    pods = [switch if pod is None else len(nodes) + pod for switch, pod in enumerate(fabric.pods)]
    by_pod = np.hstack([pods, nodes[switches:]])[with_hosts]
    cuts = (_cut_bound(network, call, part, members) for part in (by_host, with_hosts, by_pod))
    return max(cuts) + latency * (call.ranks > 1)


def _cut_bound(network: Network, call: Call, part: Ints, members: Ints) -> float:
    """`part` names the part that each node is in."""
    parts, inside = np.unique(part[members], return_counts=True)
    if len(parts) < 2:
        return 0.0
    # A host that runs no rank neither sends nor forwards.
    takes_part = np.arange(len(part)) < len(network.fabric.switches)
    takes_part[members] = True
    useful = network.live & takes_part[network.tail]
    crossing = useful & (part[network.tail] != part[network.head])
    inflow = np.bincount(part[network.head], network.capacity * crossing, part.max() + 1)[parts]
    outside = 1 - inside / call.ranks
    match call.collective:
        case "allgather" | "reduce-scatter":
            buffers = outside
        case "alltoall":
            buffers = inside * outside
        case "gather" | "scatter":
            buffers = np.where(parts == part[members[call.root]], outside, 1 - outside)
        case _:
            buffers = np.ones(len(parts))
    among_ranks = call.collective == "allreduce" and not call.layout.reducers
    in_all = 2 * (len(parts) - 1) / inflow.sum() if among_ranks else 0
    return float(call.size * max((buffers / inflow).max(), in_all))
