"""What carries a group that has no route of its own: a block, the shared tree, or nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import nsmallest

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import dotted, number
from closcast.rules.model.route import Demand, Route
from closcast.rules.model.table import Masked, Rule
from closcast.rules.order.sequencer import Care
from closcast.rules.order.static_moves import set_flooding
from closcast.rules.plan.claims import register
from closcast.rules.plan.finding import find, no_detour
from closcast.rules.plan.ledger import Key, Ledger

_OPEN_BLOCK = 256
"""How many groups a block has addresses for, when it is opened for groups yet unknown."""


def may_stray(group: Group) -> bool:
    return not group.private and not group.source_specific


def fall_back(
    ledger: Ledger, group: Group, old: Route | None, demand: Demand | None, care: Care
) -> None:
    """Leave a group to whatever catches its address when it has no entries."""
    ledger.set(ledger.refused, group.name, None)
    block = ledger.addresses.covering(number(group.address or ""))
    if block is None:
        _share(ledger, group.name, old, demand, care)
        return
    ledger.keep(group.name, old)
    enter_block(ledger, group.name, block)
    ledger.cut()
    revise_block(ledger, block, care, graft=True)
    ledger.cut()
    _retire(ledger, group.name, ledger.release(group.name), demand, care)


def leave_fallback(ledger: Ledger, name: str) -> None:
    """Stop carrying a group in a block or on the shared tree."""
    ledger.set(ledger.refused, name, None)
    ledger.set(ledger.shared, name, None)
    if (block := ledger.merged.get(name)) is None:
        return
    ledger.set(ledger.merged, name, None)
    ledger.set(ledger.addresses.blocks[block], name, None)
    ledger.cut()
    if ledger.addresses.blocks[block]:
        revise_block(ledger, block, Care.FORCED, graft=True)
    else:
        ledger.move(ledger.release(block), None, None, Care.FORCED)
        ledger.set(ledger.shared, block, None)
        ledger.set(ledger.addresses.blocks, block, None)


def merge(ledger: Ledger, group: Group, *, open_block: bool) -> bool:
    """Give a group an address in a block of its own if allowed, or in one of like groups."""
    wanted, blocks = ledger.layout.bitmaps(group.receivers), ledger.addresses.blocks

    def harm(block: Masked) -> float:
        """The strays that it would add, judged by the block's first group."""
        theirs = ledger.layout.bitmaps(ledger.groups[next(iter(blocks[block]))].receivers)
        gained = sum((bits & ~theirs.get(leaf, 0)).bit_count() for leaf, bits in wanted.items())
        return gained * ledger.routes[block].weight + ledger.routes[block].cost * group.weight

    def candidates() -> Iterator[Masked | None]:
        if open_block:
            yield ledger.addresses.block(_OPEN_BLOCK)
        yield from nsmallest(4, (block for block in blocks if block in ledger.routes), key=harm)

    for block in filter(None, candidates()):
        if (address := ledger.addresses.inside(block)) is not None:
            # A block moves at most once in a round, but any number may be opened in one.
            mark = ledger.mark(cut=block in blocks)
            register(ledger, group.at(dotted(address)))
            enter_block(ledger, group.name, block)
            if _route_block(ledger, block, Care.LOSSLESS, graft=True):
                return True
            ledger.undo(mark)
    return False


def enter_block(ledger: Ledger, name: str, block: Masked) -> None:
    if block not in ledger.addresses.blocks:
        ledger.addresses.expect(block)
        ledger.set(ledger.addresses.blocks, block, {})
    ledger.set(ledger.addresses.blocks[block], name, True)
    ledger.set(ledger.merged, name, block)


def revise_block(
    ledger: Ledger, block: Masked, care: Care, *, graft: bool, strict: bool = False
) -> None:
    """Give a block a route for its present groups, or else put it on the shared tree."""
    if block in ledger.shared or _route_block(ledger, block, care, graft=graft, strict=strict):
        return
    old = ledger.release(block)
    _share(ledger, block, old, ledger.block_demand(block) if old else None, care)


def _route_block(
    ledger: Ledger, block: Masked, care: Care, *, graft: bool, strict: bool = False
) -> bool:
    """Route a block, if it fits."""
    old, demand = ledger.release(block), ledger.block_demand(block)
    route, shortage = find(ledger, demand, old, graft=graft, strict=strict)
    flowing = demand if old or block in ledger.shared else None
    placed = not shortage and ledger.move(old, route, flowing, care)
    ledger.keep(block, route if placed else old)
    if placed:
        ledger.set(ledger.shared, block, None)
    return placed


def _share(ledger: Ledger, key: Key, old: Route | None, demand: Demand | None, care: Care) -> None:
    if not ledger.base.flooding:
        ledger.keep(key, old)
        set_flooding(ledger, True)
        ledger.release(key)
    ledger.set(ledger.shared, key, True)
    _retire(ledger, key, old, demand, care)


def _retire(ledger: Ledger, key: Key, old: Route | None, demand: Demand | None, care: Care) -> None:
    if not ledger.move(old, None, demand, care):
        raise RefusedError(no_detour(key))


def strand(ledger: Ledger, group: Group, old: Route | None, reason: str, care: Care) -> None:
    """Stop serving a group that has lost its room, and keep its packets off the shared tree."""
    if ledger.sequence is not None:
        ledger.sequence.lossy |= group.name not in ledger.refused
    stop = stopper(ledger, group, ledger.demand(group).senders)
    ledger.move(old, stop, None, care)
    ledger.keep(group.name, stop)
    ledger.set(ledger.refused, group.name, reason)
    ledger.touched.add(group.name)


def stopper(ledger: Ledger, group: Group, leaves: Iterable[int | None]) -> Route | None:
    """Rules that drop a group's packets on its senders' leaves, where they could stray."""
    if not group.private or not (ledger.base.shares or group.source_specific):
        return None
    demand, layout = ledger.demand(group), ledger.layout
    drop: tuple[Rule, ...] = (Rule(layout.table, layout.priority + demand.band, demand.match),)
    room = ledger.room
    rules = {s: drop for s in leaves if s is not None and room.used[s] < room.capacity[s]}
    return Route("none", rules, (), 0, covered=demand.covered)
