"""Placing one group: on a route of its own if that fits, else in a block, else on the shared tree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from heapq import nsmallest

from closcast.errors import InputError, RefusedError
from closcast.fabric import Group
from closcast.rules.addresses import dotted, multicast_range, number
from closcast.rules.ledger import Key, Ledger
from closcast.rules.request import Request
from closcast.rules.route import Demand, Route
from closcast.rules.sequence import Care
from closcast.rules.static_moves import set_flooding
from closcast.rules.table import Masked, Rule

_OPEN_BLOCK = 256
"""How many groups a block has addresses for, when it is opened for groups yet unknown."""


def may_stray(group: Group) -> bool:
    return not group.private and not group.source_specific


def register(ledger: Ledger, group: Group) -> None:
    """Record a group, and its claim on its address if it has one."""
    known = ledger.groups.get(group.name)
    if group.address is not None:
        address = number(group.address)
        users = ledger.addresses.users.get(address, ())
        if group.name not in users:
            _check_claim(ledger, group, users)
            ledger.set(ledger.addresses.users, address, (*users, group.name))
        elif known and known.source_specific and known.senders != group.senders:
            _check_claim(ledger, group, users)
    ledger.set(ledger.groups, group.name, group)
    ledger.touched.add(group.name)


def _check_claim(ledger: Ledger, group: Group, users: tuple[str, ...]) -> None:
    for other in (ledger.groups[name] for name in users if name != group.name):
        same = other.source_specific == group.source_specific
        if same and (not group.source_specific or other.senders == group.senders):
            raise InputError(f"group {group.name!r}: {other.name!r} already has {group.address}")
    if ledger.base.encoding.static and group.address:
        reserved = multicast_range(ledger.layout.options.label_range, "the label range")
        if number(group.address) & int(reserved.netmask) == int(reserved.network_address):
            raise InputError(
                f"group {group.name!r}: {group.address} is in {reserved}, which is reserved for "
                "labels; choose another address or another label range"
            )


def find(
    ledger: Ledger, demand: Demand, old: Route | None, *, graft: bool, strict: bool = False
) -> tuple[Route, tuple[int, int] | None]:
    """The first route that fits, or else the one that lacks least, with its shortage."""
    address, best = demand.address, None
    attempts: list[tuple[Route | None, bool]] = [(old, True)] if graft and old else []
    attempts += [(None, True), (None, False)] if address and demand.climbs else [(None, True)]
    for previous, steered in attempts:
        request = ledger.request(demand, previous)
        request.steered = steered
        route = encoded(ledger, request)
        shortage = ledger.room.shortage(route, None if strict else old)
        if shortage is None:
            return route, None
        if best is None or shortage[1] < best[1][1]:
            best = route, shortage
    assert best is not None
    return best


def encoded(ledger: Ledger, request: Request) -> Route:
    route, demand = ledger.base.encoding.route(request), request.demand
    request.choose_address()
    route.senders, route.weight, route.covered = demand.senders, demand.weight, demand.covered
    route.damaged = bool(ledger.layout.fabric.down or (request.previous or route).damaged)
    return route


def add(ledger: Ledger, group: Group) -> None:
    """Place a new group. One that is refused leaves no trace."""
    mergeable = group.address is None and may_stray(group) and ledger.sequence is not None
    if mergeable and ledger.base.encoding.merges and _merge(ledger, group, open_block=True):
        return
    if group.address is not None:
        register(ledger, group)
    demand = ledger.demand(group)
    route, shortage = find(ledger, demand, None, graft=False)
    if shortage and mergeable and _merge(ledger, group, open_block=False):
        return
    if group.address is None:
        assert demand.address is not None
        group = replace(group, address=dotted(demand.address.value))
        register(ledger, group)
    inherited = demand if _has_understudy(ledger, group) else None
    if not shortage and ledger.move(None, route, inherited, Care.LOSSLESS):
        ledger.keep(group.name, route)
    elif ledger.base.shares and may_stray(group):
        _fall_back(ledger, group, None, None, Care.FORCED)
    else:
        _unregister(ledger, group)
        raise RefusedError(_refusal(ledger, group, shortage))


def _has_understudy(ledger: Ledger, group: Group) -> bool:
    """Whether another group carries this one's packets when it is not there."""
    if not group.source_specific:
        return False
    users = ledger.addresses.users[number(group.address or "")]
    return any(not ledger.groups[name].source_specific for name in users)


def revise(ledger: Ledger, key: Key, care: Care, *, graft: bool, strict: bool = False) -> None:
    """Give a group or a block a route for its present members and the present fabric."""
    if not isinstance(key, str):
        _revise_block(ledger, key, care, graft=graft, strict=strict)
        return
    group = ledger.groups[key]
    ledger.touched.add(key)
    if may_stray(group) and key in ledger.merged:
        _revise_block(ledger, ledger.merged[key], care, graft=graft)
    if may_stray(group) and (key in ledger.merged or key in ledger.shared):
        return
    old, demand = ledger.release(key), ledger.demand(group)
    flowing = None if key in ledger.refused else demand
    route, shortage = find(ledger, demand, old, graft=graft and bool(flowing), strict=strict)
    if not shortage and ledger.move(old, route, flowing, care):
        ledger.keep(key, route)
        leave_fallback(ledger, key)
    elif ledger.base.shares and may_stray(group):
        _fall_back(ledger, group, old, flowing, care)
    elif care is Care.LOSSLESS:
        raise RefusedError(_refusal(ledger, group, shortage))
    else:
        _strand(ledger, group, old, _refusal(ledger, group, shortage), care)


def remove(ledger: Ledger, name: str) -> None:
    group = ledger.groups[name]
    bequeathed = ledger.demand(group) if _has_understudy(ledger, group) else None
    ledger.move(ledger.release(name), None, bequeathed, Care.FORCED)
    leave_fallback(ledger, name)
    _unregister(ledger, group)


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
        _revise_block(ledger, block, Care.FORCED, graft=True)
    else:
        ledger.move(ledger.release(block), None, None, Care.FORCED)
        ledger.set(ledger.shared, block, None)
        ledger.set(ledger.addresses.blocks, block, None)


def enter_block(ledger: Ledger, name: str, block: Masked) -> None:
    if block not in ledger.addresses.blocks:
        ledger.addresses.expect(block)
        ledger.set(ledger.addresses.blocks, block, {})
    ledger.set(ledger.addresses.blocks[block], name, True)
    ledger.set(ledger.merged, name, block)


def block_route(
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


def _revise_block(
    ledger: Ledger, block: Masked, care: Care, *, graft: bool, strict: bool = False
) -> None:
    if block not in ledger.shared and not block_route(
        ledger, block, care, graft=graft, strict=strict
    ):
        old = ledger.release(block)
        _share(ledger, block, old, ledger.block_demand(block) if old else None, care)


def _merge(ledger: Ledger, group: Group, *, open_block: bool) -> bool:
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
            mark = ledger.mark()
            register(ledger, replace(group, address=dotted(address)))
            enter_block(ledger, group.name, block)
            if block_route(ledger, block, Care.LOSSLESS, graft=True):
                return True
            ledger.undo(mark)
    return False


def _fall_back(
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
    _revise_block(ledger, block, care, graft=True)
    ledger.cut()
    _retire(ledger, group.name, ledger.release(group.name), demand, care)


def _share(ledger: Ledger, key: Key, old: Route | None, demand: Demand | None, care: Care) -> None:
    if not ledger.base.shares:
        raise RefusedError(f"no room for {_describe(key)}, and no shared tree to fall back on")
    if not ledger.base.flooding:
        ledger.keep(key, old)
        set_flooding(ledger, True)
        ledger.release(key)
    ledger.set(ledger.shared, key, True)
    _retire(ledger, key, old, demand, care)


def _retire(ledger: Ledger, key: Key, old: Route | None, demand: Demand | None, care: Care) -> None:
    if not ledger.move(old, None, demand, care):
        raise RefusedError(_no_detour(key))


def _strand(ledger: Ledger, group: Group, old: Route | None, reason: str, care: Care) -> None:
    """Stop serving a group that has lost its room, and keep its packets off the shared tree."""
    if ledger.sequence is not None:
        ledger.sequence.lossy |= group.name not in ledger.refused
    stop = stopper(ledger, group, ledger.demand(group).senders)
    ledger.move(old, stop, None, care)
    ledger.keep(group.name, stop)
    ledger.set(ledger.refused, group.name, reason)


def stopper(ledger: Ledger, group: Group, leaves: Iterable[int | None]) -> Route | None:
    """Rules that drop a group's packets on its senders' leaves, where they could stray."""
    if not ledger.base.encoding.shares or not group.private:
        return None
    demand, layout = ledger.demand(group), ledger.layout
    drop: tuple[Rule, ...] = (Rule(layout.table, layout.priority + demand.band, demand.match),)
    room = ledger.room
    rules = {s: drop for s in leaves if s is not None and room.used[s] < room.capacity[s]}
    return Route("none", rules, (), 0, covered=demand.covered)


def _unregister(ledger: Ledger, group: Group) -> None:
    address = number(group.address or "")
    others = tuple(name for name in ledger.addresses.users[address] if name != group.name)
    ledger.set(ledger.addresses.users, address, others or None)
    ledger.set(ledger.groups, group.name, None)
    ledger.touched.add(group.name)


def _refusal(ledger: Ledger, group: Group, shortage: tuple[int, int] | None) -> str:
    if shortage is None:
        return _no_detour(group.name)
    switch, lacking = shortage
    budget = ledger.layout.flow_budgets[switch] or 0
    return (
        f"group {group.name!r} does not fit: switch {ledger.layout.fabric.names[switch]} has a "
        f"flow budget of {budget}, and would need {budget + lacking}"
    )


def _no_detour(key: Key) -> str:
    return (
        f"{_describe(key)} cannot change its route without loss: that takes two spare entries "
        "on each switch of its tree, and set-field on its senders' leaves"
    )


def _describe(key: Key) -> str:
    return f"group {key!r}" if isinstance(key, str) else f"the block at {dotted(key.value)}"
