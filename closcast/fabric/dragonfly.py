"""The dragonfly of Kim et al., and its minimal routing.

A group is `a` routers joined all to all, each with `p` hosts and `h` global channels. A group's
channels go to the following groups in turn, for as many whole rounds as they last.
"""

from functools import lru_cache
from itertools import combinations
from operator import itemgetter

from closcast.errors import InputError
from closcast.fabric.builder import Builder, check_size
from closcast.fabric.model import Fabric, Shape

_SIZES = itemgetter("a", "h", "g")


def dragonfly(builder: Builder, p: int = 2, a: int = 4, h: int = 2, g: int | None = None) -> Fabric:
    """`g` groups; by default the most that can be joined all to all."""
    g = g or a * h + 1
    if g > a * h + 1:
        raise InputError(f"{a} routers with {h} global links each join at most {a * h + 1} groups")
    check_size(g * a * (2 * p + a - 1 + h) // 2)
    routers = builder.switches("s", g * a)
    builder.hosts(routers, p, pod_size=a)
    for group in range(g):
        for one, other in combinations(routers[group * a : (group + 1) * a], 2):
            builder.cable(one, other)
    for group, far_group in combinations(range(g), 2):
        for near, far in gateways(a, h, g, group, far_group):
            builder.cable(routers[near], routers[far])
    return builder.fabric(Shape("dragonfly", {"p": p, "a": a, "h": h, "g": g}))


@lru_cache(maxsize=1 << 16)
def gateways(a: int, h: int, g: int, group: int, other: int) -> list[tuple[int, int]]:
    """The two routers of each global link from `group` to `other`."""
    out, back = (other - group - 1) % g, (group - other - 1) % g
    rounds = range(0, a * h - (g - 2), g - 1)
    return [(group * a + (start + out) // h, other * a + (start + back) // h) for start in rounds]


def minimal(fabric: Fabric, here: int, there: int) -> int:
    """At most a local hop, a global one and a local one."""
    assert fabric.shape
    a, h, g = _SIZES(fabric.shape.parameters)
    if here // a == there // a:
        return there
    links = gateways(a, h, g, here // a, there // a)
    if len(links) > 1:
        links = [link for link in links if link[0] == here] or links
        links = [link for link in links if link[1] == there] or links
    near, far = links[there % len(links)]
    return far if near == here else near
