"""The table of algorithms. A new one is a file beside this one, and a line below."""

from typing import NamedTuple

from closcast.collectives.algorithms import (
    bruck,
    direct,
    doubling,
    dragonfly,
    mesh,
    multicast,
    multicore,
    pairwise,
    reducers,
    relay,
    ring,
    tidalmesh,
    trees,
)
from closcast.collectives.model import CollectiveAlgorithm


class Entry(NamedTuple):
    build: CollectiveAlgorithm
    collectives: str
    """Those that it serves, with spaces between."""


_LAPS = "allreduce allgather reduce-scatter"
_RING = f"broadcast reduce {_LAPS}"

ALGORITHMS = {
    "multicast": Entry(multicast.multicast, "broadcast allreduce allgather barrier"),
    "multicast-halving": Entry(multicast.multicast_halving, "allreduce"),
    "multicast-tree": Entry(multicast.multicast_tree, "broadcast allreduce allgather"),
    "reducers": Entry(reducers.reducers, "allreduce reduce reduce-scatter"),
    "direct": Entry(direct.direct, "broadcast reduce alltoall gather scatter"),
    "chain": Entry(trees.chain, "broadcast reduce"),
    "ring": Entry(ring.ring, _RING),
    "striped-ring": Entry(ring.striped_ring, "broadcast allreduce allgather"),
    "binomial": Entry(trees.binomial, "broadcast reduce allreduce gather scatter barrier"),
    "binary-tree": Entry(trees.binary_tree, "broadcast reduce allreduce"),
    "recursive-doubling": Entry(doubling.recursive_doubling, "allreduce allgather barrier"),
    "bruck": Entry(bruck.bruck, "allgather reduce-scatter alltoall barrier"),
    "pairwise": Entry(pairwise.pairwise, "reduce-scatter alltoall"),
    "rabenseifner": Entry(doubling.rabenseifner, "reduce allreduce reduce-scatter"),
    "random-pairwise": Entry(dragonfly.random_pairwise, "reduce-scatter alltoall"),
    "tree-shuffle": Entry(dragonfly.tree_shuffle, _RING),
    "reversed-doubling": Entry(doubling.reversed_doubling, "allgather"),
    "reordered-bruck": Entry(bruck.reordered_bruck, "allgather"),
    "matched-rabenseifner": Entry(dragonfly.matched_rabenseifner, "allreduce"),
    "tidalmesh": Entry(tidalmesh.tidalmesh, "allreduce"),
    "tidalmesh-dense": Entry(tidalmesh.tidalmesh_dense, "allreduce"),
    "bidirectional-ring": Entry(mesh.bidirectional_ring, "allreduce"),
    "ring-2d": Entry(mesh.ring_2d, "allreduce"),
    "tto": Entry(mesh.tto, "allreduce"),
    "leader": Entry(multicore.leader, "alltoall"),
    "send-side": Entry(multicore.send_side, "alltoall"),
    "receive-side": Entry(multicore.receive_side, "alltoall"),
    "nvlink-ring": Entry(relay.nvlink_ring, _LAPS),
    "relay-ring": Entry(relay.relay_ring, _LAPS),
    "relay-ring-any": Entry(relay.relay_ring_any, _LAPS),
}
