"""Planning many groups at once, offline, which can do better than taking them as they come.

Knowing how many groups remain sets the entries' prices. Entries left over go to the groups that
waste most. If groups still overflow onto the shared tree, the plan is made again with more and
more of them merged, and the one with the least traffic wins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import accumulate, chain

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.rules import placing
from closcast.rules.addresses import dotted, enclosing, number
from closcast.rules.base import Base, Memory
from closcast.rules.claims import register
from closcast.rules.clusters import clusterings
from closcast.rules.fallback import enter_block, may_stray
from closcast.rules.ledger import Key, Ledger
from closcast.rules.reacting import cost, improve
from closcast.rules.room import OPEN_ENDED
from closcast.rules.sequence import Care
from closcast.rules.static_moves import set_flooding
from closcast.trees import TreeAlgorithm

Progress = Callable[[int, int], object]
Batch = Sequence[Sequence[Group]]
"""Groups to place, each list as one."""

_EXHAUSTIVE = 20_000
"""Up to this many groups, try everything, even a plan without label rules to pay for."""
_SETBACKS = 3
"""Stop merging when this many plans in a row have been no better."""
_HANDS = 64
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


def paced(
    ledger: Ledger, batch: Batch, progress: Progress | None, *, last: bool
) -> Iterator[Sequence[Group]]:
    """The batch in the order to place it, with prices that suit what remains.

    Unless this is the `last` demand that there will be, prices also leave room for more.
    """

    def urgency(groups: Sequence[Group]) -> tuple[bool, float]:
        return may_stray(groups[0]), -sum(group.weight for group in groups)

    def place(groups: Sequence[Group]) -> tuple[int, int]:
        return homes.get(groups[0].receivers[0], (0, 0)) if groups[0].receivers else (0, 0)

    room, homes, already = ledger.room, ledger.layout.homes, len(ledger.routes)
    if len(batch) > _EXHAUSTIVE:
        # Dealt into hands, demand reaches each switch evenly, as prices assume, whatever the
        # file's order. Sorting each hand by leaf keeps one pod's data in the processor's cache.
        hands = (sorted(batch[hand::_HANDS], key=place) for hand in range(_HANDS))
        batch = list(chain.from_iterable(hands))
    ordered = sorted(batch, key=urgency)
    beyond = _CUSHION if last else OPEN_ENDED
    remaining = list(accumulate(-urgency(groups)[1] for groups in reversed(ordered)))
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
    for groups in paced(ledger, batch, progress, last=True):
        if len(groups) > 1 and (groups[0].address or _address_together(ledger, groups)):
            placing.revise(ledger, ledger.merged[groups[0].name], Care.FORCED, graft=False)
            continue
        for group in groups:
            try:
                placing.add(ledger, group)
            except RefusedError as error:
                ledger.refused[group.name] = str(error)
    _spend(ledger)
    return ledger


def _address_together(ledger: Ledger, groups: Sequence[Group]) -> bool:
    block = ledger.addresses.block(len(groups))
    if block is None:
        return False
    for address, group in enumerate(groups, start=block.value):
        register(ledger, replace(group, address=dotted(address)))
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
