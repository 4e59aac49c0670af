"""The tree that climbs once and fans out, which no tree on a Clos can beat.

Every leaf needs a link to a spine, and with several pods every pod needs a link to a core. A tree
through one spine, or along one lane, has just those links. Failures only thin out the choice, and
the load picks from what is left.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import and_

from closcast.trees.clos import SPINE, Clos
from closcast.trees.model import Load, Tree

MANY = 16
"""Of more choices than this, only the two emptiest tables have their links compared."""
_THOROUGH = 4
"""Or so many, in a thorough search."""
_LOOKS = 128
"""Of fewer, as many as make about so many links."""
_LIGHT = 1 / 16
"""A group below this share of the fullest link's traffic looks to keep the tables even."""
_AS_EMPTY = 0.005
"""It takes no table that is fuller than the emptiest by more than this share."""


def direct_tree(
    clos: Clos, root: int, leaves: Collection[int], pods: set[int], load: Load | None
) -> Tree | None:
    """The tree from `root` to `leaves`, which all lie in `pods`. None if failures spoil all."""
    if len(pods) == 1:
        return _through_a_spine(clos, root, leaves, load)
    lanes = reduce(and_, map(clos.lanes.__getitem__, leaves), clos.lanes[root])
    if not lanes:
        return None
    number, core = pick_lane(clos, root, leaves, pods, lanes, load, root + sum(leaves))
    links, pod, above = clos.graph.links, clos.pod, clos.planes[number].spines
    first, down = above[pod[root]], links[core]
    tree = {first: links[root][first], core: down[first]}
    for spine in map(above.__getitem__, pods):
        if spine != first:
            tree[spine] = down[spine]
    tree.update(zip(leaves, map(clos.descents(number).links.__getitem__, leaves), strict=True))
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
    spine = _pick_switch(clos, root, spines, leaves, load, root + sum(leaves))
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
) -> tuple[int, int]:
    """The plane and core of the best of `lanes`, which all reach `root` and `leaves` in `pods`."""
    number = _pick_plane(clos, root, leaves, pods, lanes, load, turn)
    plane = clos.planes[number]
    first, cores = plane.spines[clos.pod[root]], plane.live_cores(lanes)
    spines = [plane.spines[pod] for pod in pods if root in leaves or plane.spines[pod] != first]
    return number, _pick_switch(clos, first, cores, spines, load, turn // len(clos.planes))


def _pick_switch(
    clos: Clos,
    parent: int,
    choices: Sequence[int],
    below: Collection[int],
    load: Load | None,
    turn: int,
) -> int:
    """The best of `choices`, each of which is above `parent` and joins all of `below`."""
    if load is None:
        return choices[turn % len(choices)]
    links, downward = clos.graph.links, clos.downward
    for switch in clos.graph.across(parent, load.prefer) if load.prefer else ():
        if switch in choices:
            return switch

    def burden(switch: int) -> float:
        own = links[switch]
        arcs = [downward[own[node]] for node in below]
        arcs.append(downward[own[parent]] ^ 1)
        return load.price(switch) + load.toll(arcs)

    fullness = list(map(load.tables.__getitem__, choices))
    return _best(choices, fullness, burden, len(below), load, turn)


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
    live: Sequence[int] = range(len(clos.planes))
    if lanes != clos.all_lanes:
        live = [number for number, own in enumerate(clos.plane_lanes) if lanes & own]
    if load is None:
        return live[turn % len(live)]
    for spine in clos.graph.across(root, load.prefer) if load.prefer else ():
        for number in clos.planes_of[spine]:
            if number in live:
                return number
    links, downward, pod, fill = clos.graph.links, clos.downward, clos.pod, load.tables.__getitem__

    def burden(number: int) -> tuple[float, float]:
        plane = clos.planes[number]
        above, core = plane.spines, min(plane.live_cores(lanes), key=fill)
        spines, first = [above[each] for each in pods], above[pod[root]]
        descents = clos.descents(number).arcs
        arcs = [*map(descents.__getitem__, leaves), descents[root] ^ 1]
        if len(live) <= MANY:
            # The core is not chosen yet, so those of a plane are taken to be equally busy.
            arcs += [downward[links[core][spine]] ^ (spine == first) for spine in spines]
        fullest = max(spines, key=fill)
        toll = load.price(fullest) + load.price(core) + load.toll(arcs)
        return toll, max(fill(fullest), fill(core))

    rows = [clos.plane_spines[each](load.tables) for each in pods]
    fullest = list(map(max, *rows)) if len(rows) > 1 else rows[0]
    if len(live) < len(fullest):
        fullest = [fullest[number] for number in live]
    return _best(live, fullest, burden, len(leaves), load, turn)


def _best(
    choices: Sequence[int],
    fullness: Sequence[float],
    burden: Callable[[int], float | tuple[float, float]],
    links_each: int,
    load: Load,
    turn: int,
) -> int:
    """The least burden among the emptiest choices; of equal ones, the next up."""
    count, turn = len(choices), turn % len(choices)
    is_light = load.weight < _LIGHT * load.peak and not load.thorough
    if is_light and count > MANY:
        turned = [*fullness[turn:], *fullness[:turn]]
        return choices[(turn + turned.index(min(turned))) % count]
    most = 2 if count > MANY else max(2, _LOOKS // (links_each + 1))
    if load.thorough:
        most = count if count <= MANY or load.surcharge else _THOROUGH
    order = sorted([*range(turn, count), *range(turn)], key=fullness.__getitem__)[:most]
    if is_light:
        order = [at for at in order if fullness[at] <= fullness[order[0]] + _AS_EMPTY]
    shortlist = [choices[at] for at in order]
    best: int = min(shortlist, key=burden) if shortlist[1:] else shortlist[0]
    return best
