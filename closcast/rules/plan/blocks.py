"""Blocks: groups at neighbouring addresses that share their rules.

When tables are crowded, *twins*, groups with the same members, are fused into aligned blocks that
cover exactly their addresses, which costs no stray. If the user has agreed to strays, a group that
does not fit is merged into a *loose* block, which reaches the receivers of all its groups. Even
then a group with one sender merges only with groups of that sender.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import nsmallest
from itertools import islice

from closcast.fabric import Group
from closcast.fabric.identifiers import ip_text, number
from closcast.rules.model.addresses import around, enclosing, size
from closcast.rules.model.priority import WIDEST
from closcast.rules.model.table import Masked
from closcast.rules.plan.ledger import Cause, Ledger, NoRoomError, Record, State, sole_sender
from closcast.rules.plan.reroute import reroute

_KINDS_KEPT = 1 << 16
_KIN_COMPARED, _KIN_TRIED = 64, 4


def is_crowded(ledger: Ledger, groups: int) -> bool:
    """Whether so many groups could come to fill a table."""
    return (ledger.encoding.shares or ledger.merges) and 2 * groups > ledger.room.smallest


def drafts_of(
    ledger: Ledger, groups: Sequence[Group], *, loose: bool = False, but: int = 0
) -> list[Record]:
    """The fewest records for these groups. Loose blocks keep clear of the address `but`."""
    ordered = in_order(groups)
    addresses = list(map(_address, ordered))

    def cover(start: int, end: int) -> Iterator[Record]:
        some, block = ordered[start:end], enclosing([addresses[start], addresses[end - 1]])
        narrow = size(block) <= 1 << WIDEST
        if len(some) == 1 or (narrow and len(some) == size(block) and _fuse_well(ledger, some)):
            yield Record(some, block)
        elif narrow and loose and _can_merge(some) and but & block.mask != block.value:
            yield Record(some, block, loose=True)
        else:
            middle = bisect_left(addresses, block.value + size(block) // 2, start, end)
            yield from cover(start, middle)
            yield from cover(middle, end)

    return list(cover(0, len(ordered))) if groups else []


def in_order(groups: Sequence[Group]) -> tuple[Group, ...]:
    return tuple(sorted(groups, key=_address))


def are_twins(one: Group, other: Group) -> bool:
    if len(one.receivers) != len(other.receivers) or not (one.may_share and other.may_share):
        return False
    same = (one.receivers, one.senders) == (other.receivers, other.senders)
    return same or _members(one) == _members(other)


def side_by_side(ledger: Ledger, groups: Sequence[Group]) -> Iterator[Group]:
    """These groups, with neighbouring addresses for the twins among those that have none."""
    kinds, addresses = ledger.kinds, ledger.addresses
    hashes = [hash(_members(g)) if g.address is None and g.may_share else 0 for g in groups]
    counts = Counter(hashes)
    for group, kind in zip(groups, hashes, strict=True):
        address = None
        if kind and (counts[kind] > 1 or kind in kinds):
            anchor = kinds.get(kind)
            address = addresses.beside(anchor) if anchor else None
            if address is None or addresses.covering(address):
                anchor = address = addresses.new_run()
            kinds[kind] = anchor
        elif kind:
            if len(kinds) > _KINDS_KEPT:
                kinds.clear()
            kinds[kind] = None
        yield group.at(ip_text(address)) if address else group


def fuse(ledger: Ledger, record: Record) -> bool:
    """Serve a record together with the twins around it, in the widest block that fits."""
    assert record.block is not None
    choices, olds, block = [], [record], record.block
    while size(block) < 1 << WIDEST and not (record.loose or record.avoid):
        others = _twins_in(ledger, Masked(block.value ^ size(block), block.mask), record.groups[0])
        if others is None:
            break
        olds, block = olds + others, around(block.value, 2 * size(block))
        choices.append((olds, block))
    for olds, block in reversed(choices):
        draft = Record(in_order([group for old in olds for group in old.groups]), block)
        if not _fuse_well(ledger, draft.groups):
            break
        with suppress(NoRoomError):
            return bool(reroute(ledger, _largest_first(olds), [draft], Cause.REQUEST, graft=True))
    return False


def merge(ledger: Ledger, group: Group, old: Record | None) -> bool:
    """Serve a group in a loose block, in place of the record that it has, if any."""
    if group.address is not None:
        return _widen(ledger, group, old)
    wanted, kin = set(group.receivers), ledger.kin[sole_sender(group)]

    def harm(record: Record) -> float:
        """The strays that it would add, judged by a few of the block's groups."""
        some = record.groups[:: -(-len(record.groups) // 8)]
        theirs = set().union(*(each.receivers for each in some))
        return len(wanted - theirs) * record.weight + len(theirs - wanted) * group.weight

    recent = list(islice(reversed(kin), _KIN_COMPARED))
    # The block that reaches furthest is the likeliest to need no new entry.
    widest = nsmallest(1, recent, key=lambda record: -(record.route.cost if record.route else 0))
    for record in dict.fromkeys(nsmallest(_KIN_TRIED, recent, key=harm) + widest):
        address = ledger.addresses.beside(_address(record.groups[0]))
        if address and _widen(ledger, group.at(ip_text(address)), None):
            return True
    return False


def _widen(ledger: Ledger, group: Group, old: Record | None) -> bool:
    """Take in ever more of the addresses around a group, until all that they hold fits as one."""
    address, tried = _address(group), 0
    block = ledger.addresses.covering(address) or around(address, 1)
    olds = dict.fromkeys(filter(None, [old, ledger.general(address)]))
    while True:
        others = [each for record in olds for each in record.groups if each.name != group.name]
        if not _can_merge([group, *others]) or any(record.avoid for record in olds):
            return False
        if len(olds) > tried and others and any(record.route for record in olds):
            tried, (draft,) = len(olds), drafts_of(ledger, [group, *others], loose=True)
            with suppress(NoRoomError):
                records = _largest_first(list(olds))
                return bool(reroute(ledger, records, [draft], Cause.REQUEST, graft=True))
        if size(block) == 1 << WIDEST:
            return False
        start = block.value ^ size(block)
        nearby = filter(ledger.addresses.users.__contains__, range(start, start + size(block)))
        olds |= dict.fromkeys(filter(None, map(ledger.general, nearby)))
        block = around(address, 2 * size(block))


def _address(group: Group) -> int:
    return number(str(group.address))


def _largest_first(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: -(record.route.cost if record.route else 0))


def _twins_in(ledger: Ledger, block: Masked, group: Group) -> list[Record] | None:
    """The records that fill a block, if they hold only twins of this group."""
    found, address = [], block.value
    while address < block.value + size(block):
        record = ledger.general(address) if address in ledger.addresses.users else None
        if record is None or record.loose or record.state is State.PARTIAL:
            return None
        if not are_twins(record.groups[0], group):
            return None
        found.append(record)
        address += len(record.groups)
    return found


def _fuse_well(ledger: Ledger, groups: Sequence[Group]) -> bool:
    """A block's addresses name many summits, so it needs a gate on each of its senders' leaves.

    Where a single group needs none, that pays only if the block has as many groups.
    """
    first, layout = groups[0], ledger.layout
    if not all(are_twins(first, other) for other in groups):
        return False
    leaves = layout.everyone if first.senders is None else layout.bitmaps(first.senders)
    return not layout.style.way_up or len(groups) >= len(leaves)


def _can_merge(groups: Sequence[Group]) -> bool:
    sender = sole_sender(groups[0])
    return all(group.may_share and sole_sender(group) == sender for group in groups)


def _members(group: Group) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(group.receivers), frozenset(group.senders or ())
