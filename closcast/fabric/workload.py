"""The tenant workload of Elmo (Shahbaz et al., SIGCOMM 2019), with its simulator's parameters.

Tenants of very different sizes are placed on the hosts, at most one VM of a tenant on each. A
group is drawn from one tenant, chosen in proportion to its size, and in Elmo one member sends.

- Of 3,000 tenants, 2% have U(10, 5000) VMs, and the rest 10 + 499 Exp(4.05).
- Of a tenant's n VMs, 98% of groups have about 5 + Gamma(2, 0.2) n/15, and 2% have all but
  Gamma(2, 0.1) n/15.
- `packed` and `pod` both go on to another pod when the first is full.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from closcast.errors import InputError
from closcast.fabric.group import Group
from closcast.fabric.identifiers import ip_text, number
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest

if TYPE_CHECKING:
    from numpy.random import Generator

TENANTS = 3000
PLACEMENTS = ("packed", "pod", "scattered")
SENDERS = ("one", "members", "any")
ADDRESSES = ("chosen", "given")
_FIRST_GIVEN = number("233.1.0.0")
"""Given addresses count up from here, as a user would number them."""
_SMALLEST_TENANT, _LARGEST_TENANT = 10, 5000
_SMALLEST_GROUP = 5
_OUTLIERS = 0.02
"""The share of tenants, and of groups, that are much larger than the rest."""

_Pods = list[list[list[int]]]
"""For each pod and each of its leaves, the hosts there."""


def tenant_groups(
    fabric: Fabric,
    count: int,
    placement: str = "pod",
    seed: int = 0,
    *,
    senders: str = "one",
    addresses: str = "chosen",
) -> Iterator[Group]:
    """`count` groups, named g1, g2 and so on. A larger count starts with the same groups.

    Their members are the same whoever the `senders` are, and whoever picks the `addresses`.
    """
    choices = ("placement", placement, PLACEMENTS), ("senders", senders, SENDERS)
    for what, word, known in (*choices, ("addresses", addresses, ADDRESSES)):
        if word not in known:
            raise InputError(f"unknown {what} {word!r}{suggest(word, known)}")
    if len(fabric.hosts) < 2:
        raise InputError("a workload needs a fabric with at least two hosts")

    def group(index: int, members: list[str], sender: int) -> Group:
        name, address = (
            f"g{index + 1}",
            ip_text(_FIRST_GIVEN + index) if addresses == "given" else None,
        )
        if senders == "one":
            one = members.pop(sender)
            return Group(name, tuple(members), (one,), address)
        hosts = tuple(members)
        return Group(name, hosts, hosts if senders == "members" else None, address)

    drawn = enumerate(_memberships(fabric, count, placement, seed))
    return (group(index, *each) for index, each in drawn)


def _memberships(
    fabric: Fabric, count: int, placement: str, seed: int
) -> Iterator[tuple[list[str], int]]:
    """Each group's members, and which of them is the sender if only one is."""
    import numpy as np

    rng = np.random.default_rng(seed)
    names, pods = np.array(fabric.names, dtype=object), _pods(fabric)
    sizes = [min(size, len(fabric.hosts)) for size in _tenant_sizes(rng)]
    tenant_of_vm = np.repeat(np.arange(TENANTS), sizes)
    tenants = {}
    for _ in range(count):
        tenant = int(tenant_of_vm[int(rng.random() * len(tenant_of_vm))])
        size = sizes[tenant]
        if tenant not in tenants:
            tenants[tenant] = names[sorted(_place(rng, pods, size, placement))]
        chosen = rng.choice(size, _group_size(rng, size), replace=False, shuffle=False)
        chosen.sort()
        members = tenants[tenant][chosen].tolist()
        yield members, int(rng.random() * len(members))


def _tenant_sizes(rng: Generator) -> list[int]:
    spread, large = _LARGEST_TENANT - _SMALLEST_TENANT, round(TENANTS * _OUTLIERS)
    # The few large tenants own most members. One from each equal slice of their uniform range
    # keeps the mean group's size from swinging by a third with the seed.
    uniform = [(part + rng.random()) / large * spread for part in range(large)]
    exponential = rng.exponential(1 / 4.05, TENANTS - large) / 10 * spread
    return [int(size) % spread + _SMALLEST_TENANT for size in [*uniform, *exponential]]


def _group_size(rng: Generator, tenant: int) -> int:
    if rng.random() < _OUTLIERS:
        size = tenant - int(rng.gamma(2, 0.1) * tenant / 15) % tenant
    else:
        size = int(rng.gamma(2, 0.2) * tenant / 15 + _SMALLEST_GROUP - 1) % tenant + 1
    return min(max(size, _SMALLEST_GROUP), tenant)


def _pods(fabric: Fabric) -> _Pods:
    pods: dict[int | None, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for host in range(len(fabric.switches), len(fabric.names)):
        leaf = fabric.leaf(host)
        pods[fabric.pods[leaf]][leaf].append(host)
    return [list(leaves.values()) for leaves in pods.values()]


def _place(rng: Generator, pods: _Pods, size: int, placement: str) -> list[int]:
    """A tenant's hosts. Unless it is scattered, it fills one random pod before the next."""
    if placement == "scattered":
        first, everywhere = pods[0][0][0], sum(len(leaf) for pod in pods for leaf in pod)
        return [first + host for host in rng.choice(everywhere, size, replace=False).tolist()]
    hosts: list[int] = []
    for pod in rng.permutation(len(pods)):
        leaves = pods[pod]
        if placement == "packed":
            hosts += [host for leaf in rng.permutation(len(leaves)) for host in leaves[leaf]]
        else:
            hosts += rng.permutation([host for leaf in leaves for host in leaf]).tolist()
        if len(hosts) >= size:
            break
    return hosts[:size]
