"""The Clos fabrics: a leaf-spine, its rail-optimised form, and the fat-tree of Al-Fares et al."""

from itertools import product

from closcast.errors import InputError
from closcast.fabric.builder import Builder, check_size
from closcast.fabric.model import Fabric, Shape


def leafspine(
    builder: Builder, spines: int = 2, leaves: int = 4, hosts: int = 4, nics: int = 1
) -> Fabric:
    """Every leaf has `hosts` servers with all their NICs, and one link to every spine."""
    check_size(leaves * (hosts * nics + spines + builder.reducers))
    lower, upper = builder.switches("leaf", leaves), builder.switches("spine", spines)
    builder.hosts(lower, hosts, pod_size=leaves, nics=nics)
    for leaf, spine in product(lower, upper):
        builder.cable(leaf, spine)
    return builder.fabric(_shape("leafspine", nics, spines=spines, leaves=leaves, hosts=hosts))


def rail(
    builder: Builder, spines: int = 2, units: int = 2, hosts: int = 2, nics: int = 2
) -> Fabric:
    """A unit has `hosts` servers and `nics` leaves. Its i-th leaf has every server's i-th NIC."""
    check_size(units * nics * (hosts + spines + builder.reducers))
    lower, upper = builder.switches("leaf", units * nics), builder.switches("spine", spines)
    blocks = builder.blocks(lower, hosts, len(lower))
    for unit, port in product(range(units), range(1, hosts + 1)):
        leaves = lower[unit * nics : (unit + 1) * nics]
        builder.server([(leaf, port, blocks[leaf]) for leaf in leaves])
    builder.add_reducers(blocks)
    for leaf, spine in product(lower, upper):
        builder.cable(leaf, spine)
    sizes = {"spines": spines, "units": units, "hosts": hosts, "nics": nics}
    return builder.fabric(Shape("rail", sizes))


def fattree(builder: Builder, k: int = 4, nics: int = 1) -> Fabric:
    """k pods of k-port switches. The n-th aggregation switch of each pod joins the n-th plane."""
    if k % 2:
        raise InputError(f"k must be even, such as {k + 1}")
    half = k // 2
    check_size(((2 + nics) * half + builder.reducers) * k * half)
    leaves, aggs = builder.switches("leaf", k * half), builder.switches("agg", k * half)
    cores = builder.switches("core", half * half)
    builder.hosts(leaves, half, pod_size=half, nics=nics)
    for pod, leaf, plane in product(range(k), range(half), range(half)):
        builder.cable(leaves[pod * half + leaf], aggs[pod * half + plane])
    for pod, plane, core in product(range(k), range(half), range(half)):
        builder.cable(aggs[pod * half + plane], cores[plane * half + core])
    return builder.fabric(_shape("fattree", nics, k=k))


def _shape(kind: str, nics: int, **sizes: int) -> Shape:
    return Shape(kind, sizes | ({"nics": nics} if nics > 1 else {}))
