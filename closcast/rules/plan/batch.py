"""Planning many groups at once, offline, which can do better than taking them as they come.

Knowing how many groups remain sets the entries' prices. Entries left over go to the groups that
waste most. If groups still overflow onto the shared tree, the plan is made again with more and
more of them merged, and the one with the least traffic wins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from itertools import accumulate

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import dotted, number
from closcast.rules.model.addresses import enclosing
from closcast.rules.model.route import Demand
from closcast.rules.order.sequencer import Care
from closcast.rules.order.static_moves import set_flooding
from closcast.rules.plan import placing
from closcast.rules.plan.claims import register
from closcast.rules.plan.clusters import clusterings
from closcast.rules.plan.fallback import enter_block, may_stray
from closcast.rules.plan.ledger import Key, Ledger
from closcast.rules.plan.reacting import cost, improve
from closcast.rules.route.room import OPEN_ENDED
from closcast.rules.static.base import Base, Memory
from closcast.trees import TreeAlgorithm

Progress = Callable[[int, int], None]
"""Is told how much is done, and of how much."""
Batch = Sequence[Sequence[Group]]
"""Groups to place, each list as one."""

_EXHAUSTIVE = 20_000
"""Up to this many groups, try everything, even a plan without label rules to pay for."""
_SETBACKS = 3
"""Stop merging when this many plans in a row have been no better."""
_HANDS = 64
_AT_ONCE = 1000
_CUSHION = 0.04
"""Price as if this much more were to come, so the last groups find the entries they must have."""
_PATIENCE = 2000
"""Stop handing out spare entries after this many failures; each success forgives four."""


def plan_batch(
    base: Base, algorithm: TreeAlgorithm, groups: Sequence[Group], progress: Progress | None
) -> Ledger:
    best = _merging_as_needed(base, algorithm, groups, progress)
    imperfect = best.shared or best.merged or best.refused or _wasteful(best)
    if (
        base.encoding.shares
        and base.layout.style.labelled
        and imperfect
        and len(groups) <= _EXHAUSTIVE
    ):
        fabric = base.layout.fabric
        bare = Memory(way_up=False, unlabelled=[switch.name for switch in fabric.switches])
        plain = Base(fabric, base.layout.options, base.encoding, bare)
        best = min(best, _merging_as_needed(plain, algorithm, groups, progress), key=_score)
    return best


def in_order(batch: Batch) -> Batch:
    """First those that have nothing to fall back on, and among equals the heaviest."""
    if len(batch) > _EXHAUSTIVE:
        # Dealt into hands, demand reaches each switch evenly, as prices assume, in any file.
        batch = [groups for hand in range(_HANDS) for groups in batch[hand::_HANDS]]
    return sorted(batch, key=lambda groups: (may_stray(groups[0]), -_weight(groups)))


def paced(
    ledger: Ledger, ordered: Batch, progress: Progress | None, *, last: bool
) -> Iterator[Sequence[Group]]:
    """Each item in turn, with prices that suit what remains.

    Unless this is the `last` demand that there will be, prices also leave room for more.
    """
    room, already = ledger.room, len(ledger.routes)
    beyond = _CUSHION if last else OPEN_ENDED
    remaining = list(accumulate(map(_weight, reversed(ordered))))
    try:
        for done, groups in enumerate(ordered):
            left = len(ordered) - done
            room.horizon = left / (already + done + len(ordered) / 50) + beyond
            room.typical_weight = remaining[left - 1] / left
            if progress and not done % 500:
                progress(done, len(ordered))
            yield groups
    finally:
        room.horizon, room.typical_weight = OPEN_ENDED, None
    if progress:
        progress(len(ordered), len(ordered))


def _merging_as_needed(
    base: Base, algorithm: TreeAlgorithm, groups: Sequence[Group], progress: Progress | None
) -> Ledger:
    best, fitting, setbacks = None, len(groups), 0
    if not (base.encoding.merges and base.shares):
        best = _attempt(base, algorithm, [(group,) for group in groups], progress)
        if not base.shares or not (best.shared or best.refused):
            return best
        fitting = len(best.routes)
    apart = [(group,) for group in groups if not may_stray(group)]
    series = clusterings(base.layout.fabric, list(filter(may_stray, groups)))
    for level, clusters in enumerate(series):
        batch = [*apart, *(cluster.groups for cluster in clusters)]
        tried = best is not None and len(batch) == len(groups)
        # A block takes more room than a group, so there is no hope for more than fitted.
        if tried or (level and len(clusters) > max(fitting, 1)):
            continue
        ledger = _attempt(base, algorithm, batch, progress)
        best, fitting = min(best or ledger, ledger, key=_score), len(ledger.routes)
        setbacks = 0 if best is ledger else setbacks + 1
        if not ledger.shared or setbacks == _SETBACKS:
            break
    assert best is not None
    return best


def _attempt(
    base: Base, algorithm: TreeAlgorithm, batch: Batch, progress: Progress | None
) -> Ledger:
    ledger = Ledger(base, algorithm)
    for groups in (groups for groups in batch if groups[0].address):
        for group in groups:
            register(ledger, group)
        if len(groups) > 1:
            block = enclosing([number(group.address or "") for group in groups])
            for group in groups:
                enter_block(ledger, group.name, block)
    batch = in_order(batch)
    demands = _lone_demands(ledger, batch)
    for groups, demand in zip(paced(ledger, batch, progress, last=True), demands, strict=True):
        if len(groups) > 1 and (groups[0].address or _address_together(ledger, groups)):
            placing.revise(ledger, ledger.merged[groups[0].name], Care.FORCED, graft=False)
            continue
        for group in groups:
            try:
                placing.add(ledger, group, demand)
            except RefusedError as error:
                ledger.refused[group.name] = str(error)
    _spend(ledger)
    return ledger


def _lone_demands(ledger: Ledger, batch: Batch) -> Iterator[Demand | None]:
    """Made many at a time, while the processor's cache holds the hosts, which halves the work."""
    for first in range(0, len(batch), _AT_ONCE):
        some = batch[first : first + _AT_ONCE]
        yield from [None if more else ledger.demand(group) for group, *more in some]


def _weight(groups: Sequence[Group]) -> float:
    return sum([group.weight for group in groups])


def _address_together(ledger: Ledger, groups: Sequence[Group]) -> bool:
    block = ledger.addresses.block(len(groups))
    if block is None:
        return False
    for address, group in enumerate(groups, start=block.value):
        register(ledger, group.at(dotted(address)))
        enter_block(ledger, group.name, block)
    return True


def _wasteful(ledger: Ledger) -> bool:
    return any(route.waste for route in ledger.routes.values())


def _spend(ledger: Ledger) -> None:
    """Give the entries that are left to the groups that waste most, or stray most."""
    routes, groups = ledger.routes, ledger.groups
    gains: dict[Key, float] = {key: r.waste * r.weight for key, r in routes.items() if r.waste}
    if len(groups) <= _EXHAUSTIVE:
        for name in (name for name in groups if name not in routes):
            needed = 2 * len(groups[name].receivers)  # Roughly, the links of its own tree.
            gains[name] = groups[name].weight * (cost(ledger, name) - needed)
    ledger.room.horizon, idle = 0, 0
    for key in nlargest(_EXHAUSTIVE, gains, key=gains.__getitem__):
        idle = max(0, idle - 4) if improve(ledger, key) else idle + 1
        if idle > _PATIENCE:
            break
    ledger.room.horizon = OPEN_ENDED
    set_flooding(ledger, bool(ledger.shared))


def _score(ledger: Ledger) -> tuple[int, float]:
    traffic = sum(g.weight * cost(ledger, name) for name, g in ledger.groups.items())
    return len(ledger.refused), traffic
