"""Which groups to merge: ever coarser clusterings, each joining the pairs that add fewest strays.

A cluster has a bit mask of the hosts, leaves and pods that its groups reach, so its size in bits
is about the number of links on its tree. Groups without an address are kept in the order of their
masks, which puts those of one part of the fabric together, and each looks for a partner among its
next few. Groups with an address can only join the neighbours that one prefix covers with them.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import number
from closcast.rules.model.addresses import enclosing, size

_WINDOW = 12
_SHRINK = (32, 32, 16, 16, 16, 8, 8, 4)
"""Each clustering has one in this many clusters fewer than the last. Most overflows are small."""
_WIDEST = 1 << 16
"""The most addresses that a block around given addresses may take in."""


class Cluster(NamedTuple):
    reach: int
    weight: float
    groups: tuple[Group, ...]
    """In the order of their addresses, if they have any."""


def clusterings(fabric: Fabric, groups: Sequence[Group]) -> Iterator[list[Cluster]]:
    """From merging only what costs no stray, to merging all that can be."""
    hosts, switches = len(fabric.hosts), len(fabric.switches)
    bits = {}
    for place, host in enumerate(fabric.hosts):
        leaf = fabric.leaf(switches + place)
        bits[host.name] = place, hosts + leaf, hosts + switches + (fabric.pods[leaf] or 0)

    def cluster(same: Sequence[Group]) -> Cluster:
        reach = sum(1 << bit for bit in {bit for host in same[0].receivers for bit in bits[host]})
        return Cluster(reach, sum(group.weight for group in same), tuple(same))

    equal: dict[frozenset[str], list[Group]] = {}
    for group in groups:
        if group.address is None:
            equal.setdefault(frozenset(group.receivers), []).append(group)
    free = sorted(map(cluster, equal.values()), key=_reach)
    given = sorted((cluster([group]) for group in groups if group.address), key=_lowest)
    while twins := [(i, j) for i, j in _siblings(given) if given[i].reach == given[j].reach]:
        given = sorted(_joined(given, twins, len(twins)), key=_lowest)
    for shrink in chain(_SHRINK, repeat(_SHRINK[-1])):
        yield free + given
        count = len(free) + len(given)
        nearby = ((i, j) for i in range(len(free)) for j in range(len(free))[i + 1 :][:_WINDOW])
        free = sorted(_joined(free, nearby, len(free) // shrink), key=_reach)
        given = sorted(_joined(given, _siblings(given), len(given) // shrink), key=_lowest)
        if len(free) + len(given) == count:
            return


def _reach(cluster: Cluster) -> int:
    return cluster.reach


def _lowest(cluster: Cluster) -> int:
    return number(cluster.groups[0].address or "")


def _siblings(clusters: Sequence[Cluster]) -> Iterator[tuple[int, int]]:
    """The neighbours, in the order of addresses, whose common prefix holds no third cluster."""
    firsts = list(map(_lowest, clusters))
    for i in range(len(firsts) - 1):
        block = enclosing(firsts[i : i + 2])
        around = firsts[max(0, i - 1) : i + 3]
        if size(block) <= _WIDEST and sum(a & block.mask == block.value for a in around) == 2:
            yield i, i + 1


def _joined(
    clusters: Sequence[Cluster], pairs: Iterable[tuple[int, int]], most: int
) -> list[Cluster]:
    """The clusters, with the least harmful of these pairs joined: one at least, if there is any."""
    traffic = [cluster.weight * cluster.reach.bit_count() for cluster in clusters]

    def harm(pair: tuple[int, int]) -> float:
        a, b = clusters[pair[0]], clusters[pair[1]]
        together = (a.weight + b.weight) * (a.reach | b.reach).bit_count()
        return together - traffic[pair[0]] - traffic[pair[1]]

    alone, joined = dict(enumerate(clusters)), []
    for i, j in sorted(pairs, key=harm):
        if i in alone and j in alone:
            a, b = alone.pop(i), alone.pop(j)
            joined.append(Cluster(a.reach | b.reach, a.weight + b.weight, a.groups + b.groups))
            if len(joined) >= most:
                break
    return [*alone.values(), *joined]
