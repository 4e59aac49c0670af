"""The two Clos fabrics: a leaf-spine, and the three-tier fat-tree of Al-Fares et al."""

from itertools import product

from closcast.errors import InputError
from closcast.fabric.builder import Builder, check_size
from closcast.fabric.model import Fabric, Shape


def leafspine(builder: Builder, spines: int = 2, leaves: int = 4, hosts: int = 4) -> Fabric:
    """Every leaf has `hosts` hosts, and one link to every spine."""
    check_size(leaves * (hosts + spines))
    lower, upper = builder.switches("leaf", leaves), builder.switches("spine", spines)
    builder.hosts(lower, hosts, pod_size=leaves)
    for leaf, spine in product(lower, upper):
        builder.cable(leaf, spine)
    return builder.fabric(Shape("leafspine", {"spines": spines, "leaves": leaves, "hosts": hosts}))


def fattree(builder: Builder, k: int = 4) -> Fabric:
    """k pods of k-port switches. The n-th aggregation switch of each pod joins the n-th plane."""
    if k % 2:
        raise InputError(f"k must be even, such as {k + 1}")
    half = k // 2
    check_size(3 * k * half * half)
    leaves, aggs = builder.switches("leaf", k * half), builder.switches("agg", k * half)
    cores = builder.switches("core", half * half)
    builder.hosts(leaves, half, pod_size=half)
    for pod, leaf, plane in product(range(k), range(half), range(half)):
        builder.cable(leaves[pod * half + leaf], aggs[pod * half + plane])
    for pod, plane, core in product(range(k), range(half), range(half)):
        builder.cable(aggs[pod * half + plane], cores[plane * half + core])
    return builder.fabric(Shape("fattree", {"k": k}))
