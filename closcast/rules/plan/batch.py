"""Adding, changing and removing groups, one or a million at a time.

Knowing how many groups remain sets the entries' prices. Offline, nothing more will come, so the
entries that are left over go to the groups that waste most.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import accumulate
from random import Random

from closcast.errors import InputError, RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import ip_text, number
from closcast.rules.model.addresses import around, multicast_range
from closcast.rules.plan import admission, blocks
from closcast.rules.plan.ledger import Cause, Ledger, NoRoomError, Record, Refusal, State
from closcast.rules.plan.reroute import afresh, reroute, waiting
from closcast.rules.route.room import OPEN_ENDED

Progress = Callable[[int, int], None]
"""Is told how much is done, and of how much."""
Refusals = dict[str, RefusedError]

_LARGE, _HANDS = 1000, 32
_OWN_SHARES = math.inf, 0.9, 0.7, 0.5, 0.25, 0
_CUSHION = 0.04
"""Price as if this much more were to come, so the last groups find the entries they must have."""


def put(
    ledger: Ledger, groups: list[Group], progress: Progress | None, take_over: bool, *, wait: bool
) -> Refusals:
    """Add the groups that are new, and change the others."""
    changes: dict[str, Group | None] = {}
    new = []
    for group in groups:
        known = ledger.groups.get(group.name)
        if known is None and take_over and group.address:
            there = (
                ledger.groups[n] for n in ledger.addresses.users.get(number(group.address), ())
            )
            known = next((other for other in there if other.source == group.source), None)
        if known is None:
            new.append(group)
            continue
        same_kind = group.source_specific == known.source_specific
        if group.address not in (None, known.address) or not same_kind:
            raise InputError(
                f"group {group.name!r} has the address {known.address}, and a group's address "
                "never changes, nor whether it is source-specific; remove the group first"
            )
        if (group := group.at(known.address)) != known or known.name in ledger.refused:
            changes[known.name] = group
    return change(ledger, changes, wait=wait) | add(ledger, new, progress, wait=wait)


def add(
    ledger: Ledger,
    groups: Sequence[Group],
    progress: Progress | None = None,
    *,
    wait: bool,
    last: bool = False,
) -> Refusals:
    """Add new groups. Those that do not fit `wait`, if they may, and the others are returned.

    With `last`, no room is kept for groups to come.
    """
    before, refused = len(ledger.groups), Refusals()
    crowded = blocks.is_crowded(ledger, before + len(groups))
    if not blocks.is_crowded(ledger, before):
        fuse_all(ledger, len(groups))
    # Given addresses are claimed first, so that none is given away, and no block grows over one.
    drafts = [_enrol(ledger, g, refused, wait) for g in groups if g.address is not None]
    chosen = [group for group in groups if group.address is None]
    for group in blocks.side_by_side(ledger, chosen) if crowded else chosen:
        drafts.append(
            _enrol(ledger, group, refused, wait) if group.address else Record((group,), None)
        )
    for draft in _paced(ledger, list(filter(None, drafts)), progress, last):
        if draft.block is None or ledger.records[draft.name] is draft:
            _admit(ledger, draft, refused, wait)
        if ledger.sequencer is None:
            ledger.commit()
    return refused


def change(ledger: Ledger, changes: Mapping[str, Group | None], *, wait: bool) -> Refusals:
    """Replace groups by others at the same addresses, or with None remove them.

    Returns the names of those that are left as they were.
    """
    refused, pending = Refusals(), dict(changes)
    for record in ledger.current(changes):
        own = {g.name: pending.pop(g.name) for g in record.groups if g.name in pending}
        for name, group in own.items():
            if group is not None:
                check_claim(ledger, group, name)
        try:
            if own:
                _change(ledger, record, own, wait)
        except NoRoomError as error:
            names = [group.name if group else name for name, group in own.items()]
            refused |= {name: NoRoomError(error.refusal, name) for name in names}
    if blocks.is_crowded(ledger, len(ledger.groups)):
        for record in ledger.current(group.name for group in changes.values() if group):
            blocks.fuse(ledger, record)
    return refused


def fuse_all(ledger: Ledger, to_come: int = 0) -> None:
    crowded = blocks.is_crowded(ledger, len(ledger.groups) + to_come)
    for record in ledger.current(list(ledger.records)) if crowded else ():
        blocks.fuse(ledger, record)


def plan_all(empty: Ledger, groups: Sequence[Group], progress: Progress | None) -> Ledger:
    """Plan offline. If groups may merge, they do so ever sooner until none is refused."""
    best = None
    for share in _OWN_SHARES if empty.merges else _OWN_SHARES[:1]:
        ledger = Ledger(empty.base, empty.encoding, empty.algorithm)
        ledger.own_share = share
        unaddressed = add(ledger, groups, progress, wait=True, last=True)
        if ledger.refused and ledger.layout.style.bitmaps:
            admission.reclaim(ledger)
        ledger.refused |= {name: str(error) for name, error in unaddressed.items()}
        best = ledger if best is None or len(ledger.refused) < len(best.refused) else best
        if not ledger.refused:
            break
    assert best is not None
    best.own_share = empty.own_share
    _spend(best)
    return best


def _spend(ledger: Ledger) -> None:
    """Give the entries that are left to the groups that waste most."""
    gains = {r: r.route.waste * r.weight for r in ledger.all() if r.route and r.route.waste}
    ledger.room.horizon = 0
    admission.improve(ledger, nlargest(max(2000, len(gains) // 30), gains, key=gains.__getitem__))
    ledger.room.horizon = OPEN_ENDED


def _enrol(ledger: Ledger, group: Group, refused: Refusals, wait: bool) -> Record | None:
    """Claim a group's address, with a record that waits its turn."""
    check_claim(ledger, group, group.name)
    address = number(str(group.address))
    if not group.source_specific and (block := ledger.general(address)):
        if blocks.merge(ledger, group, None):
            return None
        # A loose block reaches the address, and must let go of it. Safety comes before its groups.
        pieces = blocks.drafts_of(ledger, block.groups, loose=True, but=address)
        cause = Cause.SQUEEZE if wait and not group.may_share else Cause.REQUEST
        try:
            reroute(ledger, [block], [_in_state_of(block, piece) for piece in pieces], cause)
        except NoRoomError as error:
            refused[group.name] = NoRoomError(error.refusal, group.name)
            return None
    return ledger.add(Record((group,), around(address, 1), State.WAITING))


def _admit(ledger: Ledger, draft: Record, refused: Refusals, wait: bool) -> None:
    is_new = draft.block is None
    try:
        try:
            admission.serve(ledger, draft, is_new=is_new)
        except NoRoomError as error:
            if not wait:
                raise
            olds = [] if is_new else [draft]
            if is_new:
                address = ledger.addresses.single()
                draft = Record((draft.groups[0].at(ip_text(address)),), around(address, 1))
            reroute(ledger, olds, [waiting(draft, error.refusal)], Cause.REQUEST)
    except RefusedError as error:
        refused[draft.name] = error
        if not is_new:
            ledger.remove(draft)


def _change(ledger: Ledger, record: Record, own: Mapping[str, Group | None], wait: bool) -> None:
    groups = list(filter(None, (own.get(group.name, group) for group in record.groups)))
    if len(groups) == len(record.groups) and all(map(_only_weighs, record.groups, groups)):
        reweigh(ledger, record, groups)
        return
    if not groups:
        reroute(ledger, [record], [], Cause.SQUEEZE)
        return
    drafts = blocks.drafts_of(ledger, groups, loose=record.loose)
    if record.state is State.WAITING:
        try:
            reroute(ledger, [record], drafts, Cause.REQUEST)
        except NoRoomError as error:
            if not wait and any(own.values()):
                raise
            reroute(ledger, [record], [waiting(d, error.refusal) for d in drafts], Cause.REQUEST)
        return
    # Trees grow from the sender, so a new one is better off with a new tree.
    graft = groups[0].senders == record.groups[0].senders or len(groups[0].senders or ()) != 1
    try:
        drafts = [_in_state_of(record, draft) for draft in drafts]
        reroute(ledger, [record], drafts, Cause.REQUEST, graft=graft)
    except NoRoomError as error:
        if not (ledger.merges and _merge_instead(ledger, record, groups)):
            raise NoRoomError(_of_split(error.refusal, record)) from None


def reweigh(ledger: Ledger, record: Record, groups: Sequence[Group]) -> None:
    heavier = replace(record, groups=tuple(groups))
    heavier.route = record.route and replace(record.route, weight=heavier.weight)
    ledger.remove(record)
    ledger.add(heavier)


def _merge_instead(ledger: Ledger, record: Record, groups: Sequence[Group]) -> bool:
    if len(record.groups) == 1:
        return groups[0].name == record.name and blocks.merge(ledger, groups[0], record)
    try:
        drafts = [_in_state_of(record, d) for d in blocks.drafts_of(ledger, groups, loose=True)]
        return bool(reroute(ledger, [record], drafts, Cause.REQUEST, graft=True))
    except NoRoomError:
        return False


def _of_split(refusal: Refusal, record: Record) -> Refusal:
    if len(record.groups) == 1 or record.loose:
        return refusal
    shared = f"shares its rules with {len(record.groups) - 1} other groups, and apart from them"
    return refusal._replace(text=f"{shared} {refusal.text}")


def _in_state_of(record: Record, draft: Record) -> Record:
    return replace(afresh(draft), state=record.state, refusal=record.refusal, avoid=record.avoid)


def _only_weighs(old: Group, new: Group) -> bool:
    return old is new or (old.weight != new.weight and replace(new, weight=old.weight) == old)


def _paced(
    ledger: Ledger, drafts: list[Record], progress: Progress | None, last: bool
) -> Iterator[Record]:
    """First those that can never share rules, then the heaviest, with prices to suit the rest."""
    if len(drafts) > _LARGE:
        drafts = _dealt(ledger, drafts)
    drafts.sort(key=lambda d: (not d.groups[0].source_specific, d.groups[0].may_share, -d.weight))
    room, already, total = ledger.room, len(ledger.records), len(drafts)
    already -= sum(draft.block is not None for draft in drafts)
    remaining = list(accumulate(draft.weight for draft in reversed(drafts)))
    try:
        for done, draft in enumerate(drafts):
            left = total - done
            if total > 1 or last:
                pace = left / (already + done + total / 50)
                room.horizon = pace + (_CUSHION if last else OPEN_ENDED)
                room.typical_weight = remaining[left - 1] / left
            if progress and not done % 500:
                progress(done, total)
            yield draft
    finally:
        room.horizon, room.typical_weight = OPEN_ENDED, None
    if progress:
        progress(total, total)


def _dealt(ledger: Ledger, drafts: list[Record]) -> list[Record]:
    """Shuffled into hands, so that demand reaches each switch evenly, as prices assume.

    Within a hand, neighbours come together. That keeps their part of a large fabric in the
    processor's cache, which saves a third of the time.
    """
    index, size = ledger.layout.fabric.index, len(drafts) // _HANDS
    places = list(range(len(drafts)))
    Random(0).shuffle(places)
    homes = [index.get((*d.groups[0].receivers[:1], "")[0], 0) for d in drafts]
    order = sorted(range(len(drafts)), key=lambda n: (places[n] // size, homes[n]))
    return [drafts[n] for n in order]


def check_claim(ledger: Ledger, group: Group, replacing: str) -> None:
    """Only source-specific groups may share an address, each for its own sender."""
    address = number(str(group.address))
    for name in ledger.addresses.users.get(address, ()):
        if name != replacing and ledger.groups[name].source == group.source:
            raise InputError(f"group {group.name!r}: {name!r} already has {group.address}")
    if ledger.encoding.static:
        reserved = multicast_range(ledger.layout.options.label_range, "the label range")
        if int(reserved.network_address) <= address <= int(reserved.broadcast_address):
            raise InputError(
                f"group {group.name!r}: {group.address} is in {reserved}, which is reserved for "
                "labels; choose another address or another label range"
            )
