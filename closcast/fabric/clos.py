"""The two Clos fabrics: a leaf-spine, and the three-tier fat-tree of Al-Fares et al."""

from itertools import product

from closcast.errors import InputError
from closcast.fabric.model import Fabric, Shape
from closcast.fabric.wiring import Wiring, check_size


def leafspine(wiring: Wiring, spines: int = 2, leaves: int = 4, hosts: int = 4) -> Fabric:
    """Every leaf has `hosts` hosts, and one link to every spine."""
    check_size(leaves * (hosts + spines))
    lower, upper = wiring.switches("leaf", leaves), wiring.switches("spine", spines)
    wiring.hosts(lower, hosts, pod_size=leaves)
    for leaf, spine in product(lower, upper):
        wiring.cable(leaf, spine)
    return wiring.fabric(Shape("leafspine", {"spines": spines, "leaves": leaves, "hosts": hosts}))


def fattree(wiring: Wiring, k: int = 4) -> Fabric:
    """k pods of k-port switches. The n-th aggregation switch of each pod joins the n-th plane."""
    if k % 2:
        raise InputError(f"k must be even, such as {k + 1}")
    half = k // 2
    check_size(3 * k * half * half)
    leaves, aggs = wiring.switches("leaf", k * half), wiring.switches("agg", k * half)
    cores = wiring.switches("core", half * half)
    wiring.hosts(leaves, half, pod_size=half)
    for pod, leaf, plane in product(range(k), range(half), range(half)):
        wiring.cable(leaves[pod * half + leaf], aggs[pod * half + plane])
    for pod, plane, core in product(range(k), range(half), range(half)):
        wiring.cable(aggs[pod * half + plane], cores[plane * half + core])
    return wiring.fabric(Shape("fattree", {"k": k}))
