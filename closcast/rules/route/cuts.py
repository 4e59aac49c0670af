"""How full the fullest link must be, and which arcs are fuller than they need be.

A *cut set* is all the live links that leave one leaf or one pod, in one direction. No choice of
trees takes traffic out of it, so some arc of it is at least as full as its mean.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from closcast.fabric import Fabric, Group
from closcast.rules.static.layout import Layout
from closcast.trees.graph import per_fabric

_SLACK = 1.005
_NEAR_PEAK = 0.9


class _Cut(NamedTuple):
    leaves: frozenset[int]
    outward: list[int]
    """The arcs that leave them. Their complements in the last bit are those that enter."""


def hot_arcs(
    fabric: Fabric, fill: Sequence[float], slowness: Sequence[float], busy: float
) -> dict[int, float]:
    """The arcs to relieve, the fullest first, each with the fill at which to stop.

    They are those near the peak, unless some cut is as full on average, and any that is `busy`.
    """
    means: dict[int, float] = {}
    for cut in _cuts(fabric.intact):
        for way in 0, 1:
            live = [arc ^ way for arc in cut.outward if arc >> 1 not in fabric.down]
            traffic = sum([fill[arc] / slowness[arc] for arc in live])
            means |= dict.fromkeys(live, traffic / _capacity(fabric, cut, slowness))
    level = max(_SLACK * max(means.values(), default=0), _NEAR_PEAK * max(fill, default=0))
    level = max(min(level, busy), 1e-9)
    enough = {a: max(level, _SLACK * means.get(a, 0)) for a, now in enumerate(fill) if now > level}
    return {a: enough[a] for a in sorted(enough, key=lambda a: -fill[a]) if fill[a] > enough[a]}


def least_peak(
    layout: Layout, groups: Iterable[tuple[Group, float]], slowness: Sequence[float]
) -> float:
    """A lower bound on the fullest arc's fill, for these groups and their traffic."""
    fabric, homes = layout.fabric, layout.homes
    cuts = [cut for cut in _cuts(fabric.intact) if _capacity(fabric, cut, slowness) < _NONE]
    around = defaultdict[int, list[int]](list)
    for number, cut in enumerate(cuts):
        for leaf in cut.leaves:
            around[leaf].append(number)
    inward, outward = [0.0] * len(cuts), [0.0] * len(cuts)
    leaf_of = {host: leaf for host, (leaf, _) in homes.items()}.get
    pod_of = {leaf: n for leaf, some in around.items() for n in some if cuts[n].leaves != {leaf}}
    # What each leaf hears is counted as if it all came in, and its own senders' share taken off.
    heard_at = [0.0] * len(fabric.switches)
    for group, weight in groups:
        senders = group.senders or (homes if group.rate else group.receivers)
        sending = [leaf for leaf in map(leaf_of, senders) if leaf is not None]
        heard: set[Any] = {*map(leaf_of, group.receivers)}
        heard.discard(None)
        if len(layout.parts) > 1 and len({layout.component[s] for s in {*heard, *sending}}) > 1:
            continue
        for leaf in heard if sending else ():
            heard_at[leaf] += weight
        for pod in {*map(pod_of.get, heard)} if sending else ():
            if pod is not None:
                inward[pod] += weight
        shares: dict[int, float] = {}
        for leaf in sending:
            for number in around[leaf]:
                shares[number] = shares.get(number, 0) + 1 / len(sending)
        for number, share in shares.items():
            if not heard.isdisjoint(cuts[number].leaves):
                inward[number] -= weight * (share > 1 - 1e-9 if group.rate else share)
            if not heard <= cuts[number].leaves:
                outward[number] += weight * (1 if group.rate else share)
    for leaf, numbers in around.items():
        for number in numbers:
            inward[number] += heard_at[leaf] * (number != pod_of.get(leaf))
    rows = zip(cuts, inward, outward, strict=True)
    return max((max(a, b) / _capacity(fabric, cut, slowness) for cut, a, b in rows), default=0)


_NONE = 1e300


def _capacity(fabric: Fabric, cut: _Cut, slowness: Sequence[float]) -> float:
    """In usual links. A cut with no live link carries nothing, so it counts as boundless."""
    return sum([1 / slowness[arc] for arc in cut.outward if arc >> 1 not in fabric.down]) or _NONE


@per_fabric
def _cuts(fabric: Fabric) -> list[_Cut]:
    """The switches of a pod are those above the same leaves. Off a Clos there are no cuts."""
    tiers, cuts = fabric.tiers, dict[tuple[int, frozenset[int]], _Cut]()
    for switch in (s for s in range(len(fabric.switches)) if tiers[s] in (1, 2)):
        near, tier = fabric.adjacent[switch], tiers[switch]
        leaves = frozenset([switch] if tier == 1 else (p for p, _ in near if tiers[p] == 1))
        rising = [fabric.arc(link, switch) for peer, link in near if tiers[peer] > tier]
        if any(tiers[peer] == tier for peer, _ in near):
            return []
        cuts.setdefault((tier, leaves), _Cut(leaves, [])).outward.extend(rising)
    pods = [leaves for tier, leaves in cuts if tier == 2]
    is_podded = sum(map(len, pods)) == len(frozenset[int]().union(*pods))
    return [cut for (tier, _), cut in cuts.items() if cut.outward and (tier == 1 or is_podded)]
