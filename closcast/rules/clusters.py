"""Which groups to merge: ever coarser clusterings, each joining the pairs that add fewest strays.

A cluster is a bit mask of the hosts, leaves and pods that its groups reach, so its size in bits is
about the number of links on its tree. Clusters are kept in the order of their masks, which puts
those of one part of the fabric together, and each looks for a partner among its next few.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from closcast.fabric import Fabric, Group

_WINDOW = 12
_SHRINK = 4
"""Each clustering has one in this many clusters fewer than the last."""


class Cluster(NamedTuple):
    reach: int
    weight: float
    groups: tuple[Group, ...]


def clusterings(fabric: Fabric, groups: Sequence[Group]) -> Iterator[list[Cluster]]:
    """First the groups with equal receivers, and last all groups as one."""
    hosts, switches = len(fabric.hosts), len(fabric.switches)
    bits = {}
    for place, host in enumerate(fabric.hosts):
        leaf = fabric.leaf(switches + place)
        pod = fabric.pods[leaf] or 0
        bits[host.name] = place, hosts + leaf, hosts + switches + pod
    equal: dict[frozenset[str], list[Group]] = {}
    for group in groups:
        equal.setdefault(frozenset(group.receivers), []).append(group)
    clusters = []
    for receivers, same in equal.items():
        reach = sum(1 << bit for bit in {bit for host in receivers for bit in bits[host]})
        clusters.append(Cluster(reach, sum(group.weight for group in same), tuple(same)))
    while True:
        clusters.sort(key=lambda cluster: cluster.reach)
        yield clusters
        if len(clusters) <= 1:
            return
        clusters = _coarser(clusters)


def _coarser(clusters: Sequence[Cluster]) -> list[Cluster]:
    traffic = [cluster.weight * cluster.reach.bit_count() for cluster in clusters]
    pairs = sorted(
        ((a.weight + b.weight) * (a.reach | b.reach).bit_count() - traffic[i] - traffic[j], i, j)
        for i, a in enumerate(clusters)
        for j, b in enumerate(clusters[i + 1 : i + 1 + _WINDOW], start=i + 1)
    )
    alone, joined = dict(enumerate(clusters)), []
    for _, i, j in pairs:
        if i in alone and j in alone:
            a, b = alone.pop(i), alone.pop(j)
            joined.append(Cluster(a.reach | b.reach, a.weight + b.weight, a.groups + b.groups))
            if len(joined) >= len(clusters) // _SHRINK:
                break
    return [*alone.values(), *joined]
