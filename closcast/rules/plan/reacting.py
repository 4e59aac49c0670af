"""Replanning when the world changes: links fail, return or drain, budgets shrink, weights shift."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from closcast.errors import RefusedError
from closcast.fabric.names import some
from closcast.rules.model.route import renumbered
from closcast.rules.order.sequencer import Care
from closcast.rules.order.static_moves import lingering, move_spanning, set_flooding, static_steps
from closcast.rules.plan import placing
from closcast.rules.plan.claims import is_flowing
from closcast.rules.plan.fallback import leave_fallback, may_stray, strand
from closcast.rules.plan.finding import encoded, find
from closcast.rules.plan.ledger import Key, Ledger
from closcast.rules.route.room import Room
from closcast.rules.static.base import Base
from closcast.rules.static.layout import Layout


def follow_links(ledger: Ledger, down: frozenset[int]) -> None:
    """Plan around the links that have failed, and use those that are back."""
    before, after = ledger.layout.fabric, ledger.layout.fabric.with_down(down)
    # A host that moves between two live links leaves one first, or it would get packets twice.
    moving = {
        link
        for host in {node for link in before.down - down for node in before.ends[link]}
        if not before.is_switch(host) and before.adjacent[host]
        if before.adjacent[host][0] in after.adjacent[host][1:]
        for link in before.ports[host].values()
    }
    for links in (down | moving, down):
        if links != (was := ledger.layout.fabric.down):
            base = ledger.base.on(before.with_down(links), recolour=False)
            rebase(ledger, base, Care.URGENT if links - was else Care.FORCED)


def rebase(ledger: Ledger, new: Base, care: Care) -> None:
    """Move to a base of the same style, and replan the groups that the change concerns."""
    assert ledger.sequence is not None
    had = _by_name(ledger.base, ledger.base.capacity)
    capacity = [
        min(now, had.get(name, now))
        for name, now in zip(new.layout.fabric.names, new.capacity, strict=False)
    ]
    used = _by_name(ledger.base, ledger.room.used)
    crowded = any(used.get(name, 0) > most for name, most in _by_name(new, capacity).items())
    if crowded and ledger.base.shares:
        ledger.rebase(ledger.base, _capacity_meanwhile(ledger.base, new, capacity))
        set_flooding(ledger, True)
    old = ledger.base
    ledger.sequence.lossy |= care is Care.URGENT
    new = new if new.flooding == old.flooding else new.flooded(old.flooding)
    same_numbers = old.fixed is new.fixed
    if not same_numbers:
        _renumber(ledger, new)
    ledger.rebase(new, capacity)
    concerns = _concerns(ledger, old.layout, new.layout) if same_numbers else lambda key: True

    evicting = Care.FORCED if care is Care.LOSSLESS and not same_numbers else care
    for switch, most in enumerate(capacity):
        if ledger.room.used[switch] > most:
            _evict(ledger, switch, most, evicting, concerns)

    before, after = static_steps(ledger, old, care)
    ledger.sequence.append(before)
    ledger.rebase(new, lingering(ledger, old, before, after))
    move_spanning(ledger, old, care)
    for key in _heaviest_first(ledger, filter(concerns, list(ledger.routes))):
        if key in ledger.routes and key not in ledger.refused:
            placing.revise(ledger, key, care, graft=True)
    ledger.sequence.append(after)
    ledger.rebase(ledger.base)
    # A stranded group's senders may have moved, or their leaves have room to stop it only now.
    for name, reason in list(ledger.refused.items()):
        if (group := ledger.groups.get(name)) and group.private:
            strand(ledger, group, ledger.release(name), reason, care)


def _capacity_meanwhile(old: Base, new: Base, capacity: list[int]) -> list[int]:
    """Each old switch's room under its new budget, while it still has the old static rules."""
    meanwhile, index = list(old.capacity), new.layout.fabric.index
    for s, switch in enumerate(old.layout.fabric.switches):
        if (now := index.get(switch.name, len(capacity))) < len(capacity):
            budget, meanwhile[s] = new.layout.flow_budgets[now], capacity[now]
            if budget is not None and budget != old.layout.flow_budgets[s]:
                meanwhile[s] = min(meanwhile[s], budget - len(old.table(s).rules))
    return meanwhile


def check_drain(old: Layout, new: Layout) -> None:
    """Raise RefusedError if the links that a drain leaves would cut a host off."""
    cut = [host for host, home in old.homes.items() if new.homes.get(host) != home]
    parts: dict[int, dict[int, list[str]]] = {}
    for host, (leaf, _) in old.homes.items():
        parts.setdefault(old.component[leaf], {}).setdefault(new.component[leaf], []).append(host)
    for pieces in parts.values():
        cut += [host for piece in sorted(pieces.values(), key=len)[:-1] for host in piece]
    if cut := list(dict.fromkeys(cut)):
        raise RefusedError(f"that would cut off {some(cut, 16)}")


def recover(ledger: Ledger) -> None:
    """Use links or entries that have come back, for the groups that were worse off without."""
    stranded = (name for name in ledger.refused if name in ledger.groups)
    worse = [key for key, route in ledger.routes.items() if route.damaged or route.waste]
    for key in _heaviest_first(ledger, [*stranded, *ledger.shared, *worse]):
        improve(ledger, key)


def improve(ledger: Ledger, key: Key) -> bool:
    """Move a group or block to a fresh route, if that is shorter and nothing is lost on the way."""
    if isinstance(key, str) and key in ledger.groups:
        demand = ledger.demand(ledger.groups[key])
    elif key in ledger.addresses.blocks and not isinstance(key, str):
        demand = ledger.block_demand(key)
    else:
        return False
    flowing = demand if not isinstance(key, str) or is_flowing(ledger, key) else None
    before, old = cost(ledger, key), ledger.release(key)
    route, shortage = find(ledger, demand, old, graft=False)
    # Prefix labels depend on the fabric alone, so that a restart finds the same ones again.
    better = route.cost < before or (old is not None and "prefix" == old.encoding == route.encoding)
    if shortage or not better or not ledger.move(old, route, flowing, Care.LOSSLESS):
        ledger.keep(key, old)
        return False
    ledger.keep(key, route)
    if isinstance(key, str):
        ledger.touched.add(key)
        leave_fallback(ledger, key)
    else:
        ledger.set(ledger.shared, key, None)
    return True


def promote(ledger: Ledger, name: str) -> None:
    """Give a heavy group its best route, at the expense of far lighter ones, if all gain by it."""
    improve(ledger, name)
    group, room = ledger.groups[name], ledger.room
    demand, mark = ledger.demand(group), ledger.mark()
    old = ledger.release(name)
    request = ledger.request(demand)
    request.free = True
    ideal = encoded(ledger, request)
    ledger.keep(name, old)
    if ideal.cost >= cost(ledger, name):
        return
    others = [key for key, route in ledger.routes.items() if 2 * route.weight <= group.weight]
    before = _traffic(ledger, [name, *others])
    try:
        limit = room.limit
        room.limit = list(limit)
        try:
            for switch, rules in ideal.rules.items():
                extra = len(rules) - len(old.rules.get(switch, ()) if old else ())
                room.limit[switch] = max(0, limit[switch] - extra)
            for switch in ideal.rules:
                _evict(ledger, switch, room.limit[switch], Care.LOSSLESS, among=set(others))
        finally:
            room.limit = limit
        improve(ledger, name)
    except RefusedError:
        before = 0
    if _traffic(ledger, [name, *others]) >= before:
        ledger.undo(mark)


def cost(ledger: Ledger, key: Key) -> float:
    """Link crossings for one packet; without end for a group that nothing carries."""
    if key in ledger.refused:
        return float("inf")
    route = ledger.routes.get(key) or ledger.routes.get(ledger.merged.get(str(key), key))
    return route.cost if route else len(ledger.layout.homes) + len(ledger.base.shared.carrying)


def _traffic(ledger: Ledger, keys: Iterable[Key]) -> float:
    return sum(_weight(ledger, key) * cost(ledger, key) for key in keys)


def _weight(ledger: Ledger, key: Key) -> float:
    names = [key] if isinstance(key, str) else ledger.addresses.blocks.get(key, ())
    return sum(ledger.groups[name].weight for name in names)


def _heaviest_first(ledger: Ledger, keys: Iterable[Key]) -> list[Key]:
    """Those that must not stray come first, since they have nothing to fall back on."""
    return sorted(dict.fromkeys(keys), key=lambda k: (_may_stray(ledger, k), -_weight(ledger, k)))


def _may_stray(ledger: Ledger, key: Key) -> bool:
    return not isinstance(key, str) or may_stray(ledger.groups[key])


def _evict(
    ledger: Ledger,
    switch: int,
    most: int,
    care: Care,
    concerns: Callable[[Key], bool] = lambda key: False,
    among: set[Key] | None = None,
) -> None:
    """Move groups off a switch until it holds `most`: those moving anyway, then light ones."""
    if ledger.room.used[switch] <= most:
        return
    there = [key for key, route in ledger.routes.items() if switch in route.rules]
    movable = _heaviest_first(ledger, (key for key in there if among is None or key in among))
    movable.reverse()
    for key in sorted(movable, key=lambda key: not concerns(key)):
        if ledger.room.used[switch] > most and key in ledger.routes:
            placing.revise(ledger, key, care, graft=False, strict=True)


def _concerns(ledger: Ledger, old: Layout, new: Layout) -> Callable[[Key], bool]:
    """Which routes a change of links touches: by a link, or a member moved or cut off."""
    lost = new.fabric.down - old.fabric.down
    moved = {host for host, _ in old.homes.items() ^ new.homes.items()}
    if old.partitioned or new.partitioned:
        parts = {
            (old.component[leaf], new.component[leaf]) for leaf in {*old.everyone, *new.everyone}
        }
        if not len(parts) == len({a for a, _ in parts}) == len({b for _, b in parts}):
            return lambda key: True

    def concerns(key: Key) -> bool:
        if not lost.isdisjoint(ledger.routes[key].links):
            return True
        names = ([key] if isinstance(key, str) else ledger.addresses.blocks[key]) if moved else ()
        return any(
            g.senders is None or not (moved.isdisjoint(g.senders) and moved.isdisjoint(g.receivers))
            for g in (ledger.groups[name] for name in names)
        )

    return concerns


def _renumber(ledger: Ledger, new: Base) -> None:
    before, after = ledger.layout.fabric, new.layout.fabric
    ledger.on_undo(setattr, ledger, "room", ledger.room)
    ledger.on_undo(setattr, ledger, "routes", ledger.routes)
    ledger.routes = {key: renumbered(route, before, after) for key, route in ledger.routes.items()}
    ledger.room = Room(after, new.capacity, new.spare)
    for route in ledger.routes.values():
        ledger.room.take(route)


def _by_name(base: Base, values: Iterable[int]) -> dict[str, int]:
    return dict(zip(base.layout.fabric.names, values, strict=False))
