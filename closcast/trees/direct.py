"""The tree that climbs once and fans out, which no tree on a Clos can beat.

Every leaf needs a link to a spine, and with several pods every pod needs a link to a core. A tree
through one spine, or along one lane, has just those links. Failures only thin out the choice, and
the load picks from what is left.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from itertools import compress, repeat
from operator import and_, eq

from closcast.trees.clos import SPINE, Clos, Plane
from closcast.trees.model import Load, Tree

LINK_LOOKS = 64
"""About how many links' loads to read for one choice: a big group weighs fewer candidates."""
MANY = 16
"""Of more choices than this, only two have their links compared. That still spreads the load."""


def direct_tree(
    clos: Clos, root: int, leaves: Collection[int], pods: set[int], load: Load | None
) -> Tree | None:
    """The tree from `root` to `leaves`, which all lie in `pods`. None if failures spoil all."""
    if len(pods) == 1:
        return _through_a_spine(clos, root, leaves, load)
    lanes = reduce(and_, map(clos.lanes.__getitem__, leaves), clos.lanes[root])
    if not lanes:
        return None
    plane, core = pick_lane(clos, root, leaves, pods, lanes, load, root + sum(leaves))
    links, pod, above = clos.graph.links, clos.pod, plane.spines
    first, down = above[pod[root]], links[core]
    tree = {first: links[root][first], core: down[first]}
    for spine in map(above.__getitem__, pods):
        if spine != first:
            tree[spine] = down[spine]
    for leaf in leaves:
        tree[leaf] = links[leaf][above[pod[leaf]]]
    tree.pop(root, None)
    return tree


def descent(clos: Clos, top: int, leaves: Collection[int]) -> Tree:
    """The tree from a spine or a core to those of `leaves` that live links descend to."""
    links, down = clos.graph.links, clos.graph.links[top]
    if clos.tiers[top] == SPINE:
        return {leaf: down[leaf] for leaf in leaves if leaf in down}
    planes, pod, lanes = clos.planes_of[top], clos.pod, clos.lanes
    plane = planes[sum(leaves) % len(planes)]
    above, lane = clos.planes[plane].spines, clos.core_lanes[top] & clos.plane_lanes[plane]
    spines = {leaf: above[pod[leaf]] for leaf in leaves if lanes[leaf] & lane}
    tree = {spine: down[spine] for spine in spines.values()}
    for leaf, spine in spines.items():
        tree[leaf] = links[spine][leaf]
    return tree


def _through_a_spine(
    clos: Clos, root: int, leaves: Collection[int], load: Load | None
) -> Tree | None:
    near = clos.graph.near
    shared = reduce(and_, map(near.__getitem__, leaves), near[root])
    if not shared:
        return None
    spines: Sequence[int] = clos.spines[clos.pod[root]]
    if shared.bit_count() < len(spines):
        spines = [spine for spine in spines if shared >> spine & 1]
    spine = _pick_switch(clos, root, spines, [root, *leaves], load, root + sum(leaves))
    down = clos.graph.links[spine]
    tree = {spine: down[root]}
    for leaf in leaves:
        tree[leaf] = down[leaf]
    tree.pop(root, None)
    return tree


def pick_lane(
    clos: Clos,
    root: int,
    leaves: Collection[int],
    pods: Collection[int],
    lanes: int,
    load: Load | None,
    turn: int,
) -> tuple[Plane, int]:
    """The plane and core of the best of `lanes`, which all reach `root` and `leaves` in `pods`."""
    plane = clos.planes[_pick_plane(clos, root, leaves, pods, lanes, load, turn)]
    spines = [plane.spines[pod] for pod in pods]
    first, cores = plane.spines[clos.pod[root]], plane.live_cores(lanes)
    return plane, _pick_switch(clos, first, cores, spines, load, turn // len(clos.planes))


def _pick_switch(
    clos: Clos,
    parent: int,
    choices: Sequence[int],
    below: Sequence[int],
    load: Load | None,
    turn: int,
) -> int:
    """The best of `choices`, each of which is above `parent` and joins all of `below`."""
    if load is None:
        return choices[turn % len(choices)]
    links, tables, traffic = clos.graph.links, load.tables, load.links
    for switch in clos.graph.across(parent, load.prefer) if load.prefer else ():
        if tables[switch] < 1 and switch in choices:
            return switch

    def link_load(switch: int) -> float:
        down = links[switch]
        return sum([traffic[down[node]] for node in below])

    return _least(choices, [tables[s] for s in choices], link_load, len(below), turn)


def _pick_plane(
    clos: Clos,
    root: int,
    leaves: Collection[int],
    pods: Collection[int],
    lanes: int,
    load: Load | None,
    turn: int,
) -> int:
    """The best plane that has one of `lanes`."""
    if load is None:
        live = [number for number, own in enumerate(clos.plane_lanes) if lanes & own]
        return live[turn % len(live)]
    links, tables, traffic = clos.graph.links, load.tables, load.links

    def emptiest_core(number: int) -> float:
        return min([tables[core] for core in clos.planes[number].live_cores(lanes)])

    def link_load(number: int) -> float:
        above, pod = clos.planes[number].spines, clos.pod
        own = traffic[links[root][above[pod[root]]]]
        return own + sum([traffic[links[leaf][above[pod[leaf]]]] for leaf in leaves])

    for spine in clos.graph.across(root, load.prefer) if load.prefer else ():
        for number in clos.planes_of[spine]:
            if lanes & clos.plane_lanes[number]:
                spines = clos.planes[number].spines
                if max([tables[spines[pod]] for pod in pods]) < 1 and emptiest_core(number) < 1:
                    return number

    live = [number for number, own in enumerate(clos.plane_lanes) if lanes & own]
    rows = [clos.plane_spines[pod](tables) for pod in pods]
    fullest = list(map(max, zip(*rows, strict=True)))
    if len(live) < len(fullest):
        fullest = [fullest[number] for number in live]
    # Cores are many and seldom the fullest, so a plane's are read only once it is in the lead.
    while True:
        number = _least(live, fullest, link_load, len(leaves), turn)
        at = live.index(number)
        if (core := emptiest_core(number)) <= fullest[at]:
            return number
        fullest[at] = core


def _least(
    choices: Sequence[int],
    fullness: list[float],
    link_load: Callable[[int], float],
    links_each: int,
    turn: int,
) -> int:
    """The emptiest choice; of those, the one on the least loaded links; of those, the next up."""
    least = min(fullness)
    if fullness.count(least) == 1:
        return choices[fullness.index(least)]
    tied = list(compress(choices, map(eq, fullness, repeat(least))))
    turn %= len(tied)
    most = min(LINK_LOOKS // links_each, 2 if len(choices) > MANY else MANY)
    weighed = (tied[turn:] + tied[:turn])[:most]
    return min(weighed, key=link_load) if len(weighed) > 1 else tied[turn]
