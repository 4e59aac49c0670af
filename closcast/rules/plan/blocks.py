"""Blocks: groups at neighbouring addresses that share their rules.

When tables are crowded, *twins*, groups with the same members, are fused into aligned blocks that
cover exactly their addresses, which costs no stray. If the user has agreed to strays, a group that
does not fit is merged into a *loose* block, which reaches the receivers of all its groups. Even
then a group with one sender merges only with groups of that sender.

These functions only propose. The changes that they yield may find no room.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nsmallest
from itertools import islice

from closcast.fabric import Group
from closcast.fabric.identifiers import ip_text, number
from closcast.rules.model.addresses import around, enclosing, size
from closcast.rules.model.priority import WIDEST
from closcast.rules.model.table import Masked, exactly
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Draft, Holding, State, Wish
from closcast.rules.plan.replacement import Replacement

_KINDS_KEPT = 1 << 16
_KIN_COMPARED, _KIN_TRIED = 64, 4
_MOST_SINGLES = 32


def is_crowded(ledger: Ledger, to_come: int = 0) -> bool:
    """Whether so many groups could come to fill a table."""
    may_share = ledger.encoding.shares or ledger.merges
    return may_share and 2 * (len(ledger.records) + to_come) > ledger.room.smallest


def single(group: Group) -> Draft:
    return Draft((group,), None if group.address is None else exactly(_address(group)))


def as_singles(ledger: Ledger, holding: Holding) -> list[list[Draft]]:
    """A small block's groups, each by itself, if that could spare its leaves."""
    is_small = 1 < len(holding.groups) <= _MOST_SINGLES and ledger.base.way_up
    return [[single(g)._replace(avoid=holding.avoid) for g in holding.groups]] if is_small else []


def drafts_of(
    ledger: Ledger, groups: Iterable[Group], *, loose: bool = False, but: int = 0
) -> list[Draft]:
    """The fewest drafts for these groups. None shares its rules with the address `but`."""
    ordered = tuple(sorted(groups, key=_address))
    addresses = list(map(_address, ordered))

    def cover(start: int, end: int) -> Iterator[Draft]:
        some, block = ordered[start:end], enclosing([addresses[start], addresses[end - 1]])
        may = size(block) <= 1 << WIDEST and but & block.mask != block.value
        may = may and not any(map(ledger.is_alone, addresses[start:end]))
        if len(some) == 1 or (may and len(some) == size(block) and _fuse_well(ledger, some)):
            yield Draft(some, block)
        elif (
            may
            and loose
            and _can_merge(some)
            and not any(map(_keeps_out(ledger, some), _range(block)))
        ):
            yield Draft(some, block, loose=True)
        else:
            middle = bisect_left(addresses, block.value + size(block) // 2, start, end)
            yield from cover(start, middle)
            yield from cover(middle, end)

    return list(cover(0, len(ordered))) if ordered else []


def side_by_side(ledger: Ledger, wishes: Sequence[Wish]) -> Iterator[Wish]:
    """These wishes for new groups, with neighbouring addresses for the twins among them.

    Enter each in the ledger before taking the next.
    """
    kinds, addresses = ledger.kinds, ledger.addresses
    groups = [wish.groups[0] for wish in wishes]
    hashes = [
        hash(_members(g)) * (g.may_share > w.alone) for g, w in zip(groups, wishes, strict=True)
    ]
    counts = Counter(hashes)
    for wish, kind in zip(wishes, hashes, strict=True):
        address = None
        if kind and (counts[kind] > 1 or kind in kinds):
            anchor = kinds.get(kind)
            address = addresses.beside(anchor) if anchor else None
            if address is None or ledger.beneath(address):
                anchor = address = addresses.new_run()
            kinds[kind] = anchor
        elif kind:
            if len(kinds) > _KINDS_KEPT:
                kinds.clear()
            kinds[kind] = None
        yield addressed(wish, address) if address else wish


def addressed(wish: Wish, address: int) -> Wish:
    return wish._replace(address=address, groups=(wish.groups[0].at(ip_text(address)),))


def fusions(ledger: Ledger, address: int) -> Iterator[Replacement]:
    """The ways to serve an address together with the twins around it, the widest first."""
    own = ledger.beneath(address)
    block = own.block if own else exactly(address)
    if not is_crowded(ledger) or (block.value ^ size(block)) not in ledger.records:
        return
    choices, found = [], _twins_in(ledger, block, None)
    while found and size(block) < 1 << WIDEST:
        others = _twins_in(ledger, Masked(block.value ^ size(block), block.mask), found[1][0])
        found = others and (found[0] + others[0], found[1] + others[1])
        block = around(block.value, 2 * size(block))
        choices += [(*found, block)] if found and _pays(ledger, found[1]) else []
    for olds, groups, block in reversed(choices):
        draft = Draft(tuple(sorted(groups, key=_address)), block)
        yield Replacement(_largest_first(olds), [draft], graft=True)


def merger_addresses(ledger: Ledger, group: Group) -> Iterator[int]:
    """The addresses at which a new group would merge with fewest strays."""
    wanted = set(group.receivers)

    def harm(holding: Holding) -> float:
        """The strays that it would add, judged by a few of the block's groups."""
        some = holding.groups[:: -(-len(holding.groups) // 8)]
        theirs = set().union(*(each.receivers for each in some))
        return len(wanted - theirs) * holding.weight + len(theirs - wanted) * group.weight

    recent = list(islice(reversed(ledger.kin[group.sole_sender]), _KIN_COMPARED))
    # The block that reaches furthest is the likeliest to need no new entry.
    for holding in dict.fromkeys(
        nsmallest(_KIN_TRIED, recent, key=harm) + _largest_first(recent)[:1]
    ):
        if address := ledger.addresses.beside(_address(holding.groups[0])):
            yield address


def mergers(ledger: Ledger, group: Group) -> Iterator[Replacement]:
    """The ways to take in ever more of the addresses around a group, as one loose block."""
    address, tried = _address(group), 0
    olds = dict.fromkeys(filter(None, [ledger.beneath(address)]))
    block = next((old.block for old in olds), exactly(address))
    while True:
        others = [each for old in olds for each in old.groups if each.address != group.address]
        if not _can_merge([group, *others]):
            return
        if len(olds) > tried and others:
            tried, drafts = len(olds), drafts_of(ledger, [group, *others], loose=True)
            if len(drafts) > 1:
                return
            yield Replacement(_largest_first(olds), drafts, graft=True)
        if size(block) == 1 << WIDEST:
            return
        nearby = _range(Masked(block.value ^ size(block), block.mask))
        olds |= dict.fromkeys(filter(None, map(ledger.beneath, filter(ledger.records.get, nearby))))
        block = around(address, 2 * size(block))


def _address(group: Group) -> int:
    return number(str(group.address))


def _range(block: Masked) -> range:
    return range(block.value, block.value + size(block))


def _largest_first(holdings: Iterable[Holding]) -> list[Holding]:
    return sorted(holdings, key=lambda holding: -holding.route.cost)


def _keeps_out(ledger: Ledger, groups: Sequence[Group]) -> Callable[[int], bool]:
    """Tells the addresses that a loose block of these groups must not cover."""
    own = set(map(_address, groups))

    def keeps_out(address: int) -> bool:
        if (record := ledger.records.get(address)) is None:
            return False
        is_open = _can_merge([groups[0], *record.wanted]) and not ledger.is_alone(address)
        is_tried = bool(record.holdings) or record.state is not State.ASKED
        return not is_open or bool(address not in own and record.wanted and is_tried)

    return keeps_out


def _twins_in(
    ledger: Ledger, block: Masked, like: Group | None
) -> tuple[list[Holding], list[Group]] | None:
    """The holdings and the groups that fill a block, if they are all twins of this one."""
    olds, groups, address = [], list[Group](), block.value
    while address < block.value + size(block):
        record = ledger.records.get(address)
        if record is None or ledger.is_alone(address) or len(record.wanted) != 1:
            return None
        holding, some = ledger.beneath(address), [*record.wanted]
        if holding:
            if holding.loose or record.refusal or holding.group_at(address) != some[0]:
                return None
            olds.append(holding)
            some = [*holding.groups]
        if not _are_twins(like or some[0], some[0]) or len(record.holdings) > bool(holding):
            return None
        groups += some
        address += len(some)
    return olds, groups


def _are_twins(one: Group, other: Group) -> bool:
    if len(one.receivers) != len(other.receivers) or not (one.may_share and other.may_share):
        return False
    same = (one.receivers, one.senders) == (other.receivers, other.senders)
    return same or _members(one) == _members(other)


def _fuse_well(ledger: Ledger, groups: Sequence[Group]) -> bool:
    return all(_are_twins(groups[0], other) for other in groups) and _pays(ledger, groups)


def _pays(ledger: Ledger, twins: Sequence[Group]) -> bool:
    """A block's addresses name many summits, so it needs a gate on each of its senders' leaves.

    Where a single group needs none, that pays only if the block has as many groups.
    """
    senders, layout = twins[0].senders, ledger.base.layout
    leaves = layout.everyone if senders is None else layout.bitmaps(senders)
    return not layout.style.way_up or len(twins) >= len(leaves)


def _can_merge(groups: Sequence[Group]) -> bool:
    return all(g.may_share and g.sole_sender == groups[0].sole_sender for g in groups)


def _members(group: Group) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(group.receivers), frozenset(group.senders or ())
