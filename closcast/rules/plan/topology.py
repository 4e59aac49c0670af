"""Following the fabric: links fail, return or are drained, and guests, wiring or budgets change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import takewhile

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Guest
from closcast.fabric.names import some
from closcast.rules.model.route import Route, by_name, by_number, find_links, name_link
from closcast.rules.model.table import LINK_LOCAL
from closcast.rules.order.transition import Transition, worst_shortage
from closcast.rules.plan import admission
from closcast.rules.plan.ledger import (
    Cause,
    Ledger,
    NoRoomError,
    Record,
    Refusal,
    State,
    sole_sender,
)
from closcast.rules.plan.reroute import book, reroute
from closcast.rules.static.base import Base
from closcast.rules.static.layout import Layout

_ONE_BY_ONE = 16
"""If no more links than this cannot return together, each is tried alone."""


def fail(ledger: Ledger, links: frozenset[int]) -> list[str]:
    """Returns the groups whose routes are broken, heaviest first. They are left for `repair`."""
    base, fabric = ledger.base, ledger.layout.fabric
    if links <= fabric.down:
        return []
    damaged = base.on(fabric.with_down(fabric.down | links), base.shunned)
    return _rebase(ledger, damaged, Cause.FAILURE)


def repair(ledger: Ledger, names: Iterable[str]) -> None:
    """Reroute those of these groups whose routes are still broken."""
    for record in ledger.current(names):
        if _is_broken(ledger.base, record):
            draft, tied = replace(record, route=None), not _is_led(ledger.base, record)
            reroute(ledger, [record], [draft], Cause.FAILURE, graft=True, tied=tied)
            ledger.freed = True


def drain(ledger: Ledger, links: frozenset[int]) -> None:
    """Stop using live links without loss, or raise RefusedError."""
    base, fabric = ledger.base, ledger.layout.fabric
    if not links <= fabric.down:
        drained = base.on(fabric.with_down(fabric.down | links), base.shunned)
        _check_drain(ledger.layout, drained.layout)
        if cramped := [fabric.names[s] for s in drained.cramped if s not in base.cramped]:
            raise RefusedError(
                f"{some(cramped)} would have no room for the unicast routes around it"
            )
        _rebase(ledger, drained, Cause.REQUEST)


def restore(ledger: Ledger, links: frozenset[int]) -> list[str]:
    """Use links again. One stays down if its static rules find no room beside the groups.

    Returns the groups that may now have a shorter route, heaviest first.
    """
    before = ledger.layout.fabric.down
    if links and not _restore(ledger, links) and 1 < len(links) <= _ONE_BY_ONE:
        for link in sorted(links):
            _restore(ledger, frozenset([link]))
    if ledger.base.shunned:
        # Until now, summits and bounces have stayed where the failures put them.
        at_home = ledger.base.on(ledger.layout.fabric)
        _attempt(ledger, lambda: _rebase(ledger, at_home, Cause.RETURN))
    if ledger.layout.fabric.down == before:
        return []
    damaged = (record for record in ledger.all() if record.route and record.route.damaged)
    return [record.name for record in sorted(damaged, key=lambda record: -record.weight)]


def house(ledger: Ledger, guests: Sequence[Guest]) -> None:
    """Serve exactly these learned addresses, or raise RefusedError. One that moves leaves first."""
    wanted = set(guests)
    for some_of_them in [g for g in ledger.layout.fabric.guests if g in wanted], guests:
        base, had = ledger.base.with_guests(some_of_them), set(ledger.layout.fabric.guests)
        if had != set(some_of_them):
            grows = not had.issuperset(some_of_them)
            if grows and base.guest_room < 0:
                raise RefusedError("learned addresses have taken their half of the flow tables")
            cause, transition = (
                Cause.REQUEST if grows else Cause.SQUEEZE,
                Transition(ledger.base, base),
            )
            _prepare(ledger, transition, cause)
            ledger.rebase(base, base.capacity)
            floods, staying = base.tree.floods, ledger.groups
            _follow(ledger, transition, floods, cause, lambda record: False, frozenset(), staying)


def rewire(ledger: Ledger, successor: Ledger, cause: Cause) -> Ledger:
    """Move every group to an empty ledger for another fabric or budget, but the same labels."""
    old, base, fabric = ledger.base, successor.base, ledger.layout.fabric
    if old.way_up and base.way_up and old.way_up.planes.format != base.way_up.planes.format:
        _rebase(ledger, old := old.without_way_up(), Cause.SQUEEZE)
    transition, new = Transition(old, base), base.layout.fabric
    _prepare(ledger, transition, cause)
    successor.addresses.turn = ledger.addresses.turn
    same = _is_numbered_alike(fabric, new)

    def renumbered(route: Route) -> Route:
        return route if same else by_number(by_name(route, fabric), new)

    for record in ledger.all():
        avoid = frozenset(find_links(new, [name_link(fabric, link) for link in record.avoid]))
        refusal = record.refusal and (record.refusal if same else Refusal(record.refusal.text))
        route = record.route and renumbered(record.route)
        successor.add(replace(record, route=route, refusal=refusal, avoid=avoid))
    successor.commit()
    successor.sequencer = ledger.sequencer
    live = set(range(len(fabric.links))) - fabric.down
    known = find_links(new, [name_link(fabric, link) for link in live])
    added = frozenset(range(len(new.links))).difference(known, new.down)
    touches = _concerns(old.layout, base.layout)

    def concerns(record: Record) -> bool:
        guards_a_port = record.groups[0].source_specific and fabric.links != new.links
        return not same or guards_a_port or touches(record)

    _follow(successor, transition, list(map(renumbered, old.tree.floods)), cause, concerns, added)
    return successor


def _is_numbered_alike(old: Fabric, new: Fabric) -> bool:
    """Whether routes can stay as they are. None uses the link of a host that is unplugged."""
    if (old.names, old.hosts, old.tiers, len(old.links)) != (
        new.names,
        new.hosts,
        new.tiers,
        len(new.links),
    ):
        return False
    return old.links == new.links or all(
        link in old.down and not old.is_switch(host) and host in new.ends[link]
        for link, host in enumerate(map(max, old.ends))
        if old.links[link] != new.links[link]
    )


def _restore(ledger: Ledger, links: frozenset[int]) -> bool:
    fabric = ledger.layout.fabric
    after = fabric.with_down(fabric.down - links)
    # A host that moves between two live links leaves one first, or it would get packets twice.
    moving = {
        link
        for host in {node for link in links for node in fabric.ends[link]}
        if not fabric.is_switch(host) and fabric.adjacent[host]
        if fabric.adjacent[host][0] in after.adjacent[host][1:]
        for link in fabric.ports[host].values()
    }

    def bring_back() -> None:
        if moving:
            base = ledger.base.on(fabric.with_down(fabric.down | moving), ledger.base.shunned)
            _rebase(ledger, base, Cause.SQUEEZE)
        shunned = ledger.base.shunned | links if ledger.base.way_up else frozenset()
        _rebase(ledger, ledger.base.on(after, shunned), Cause.RETURN)

    return _attempt(ledger, bring_back)


def _attempt(ledger: Ledger, change: Callable[[], object]) -> bool:
    mark = ledger.mark()
    try:
        change()
    except NoRoomError:
        ledger.undo(mark)
        return False
    return True


def _rebase(ledger: Ledger, base: Base, cause: Cause) -> list[str]:
    """Move to the same base with other links down.

    Returns the groups that a failure has broken, and that gain nothing by moving in step with it.
    """
    assert ledger.sequencer is not None
    if not cause.hurry and (halfway := ledger.base.halfway(base)):
        _rebase(ledger, halfway, cause)
    old, transition = ledger.base, Transition(ledger.base, base)
    _prepare(ledger, transition, cause)
    ledger.rebase(base, base.capacity)
    returned = old.layout.fabric.down - base.layout.fabric.down
    concerns = _concerns(old.layout, base.layout)
    broken = [record for record in ledger.all() if cause.hurry and _is_broken(base, record)]
    later = {
        r.name: None for r in sorted(broken, key=_heaviest_first) if not _is_tied(old, base, r)
    }
    with nullcontext() if cause.hurry and len(later) == len(broken) else ledger.sequencer.in_step():
        _follow(ledger, transition, old.tree.floods, cause, concerns, returned, later)
    return list(later)


def _prepare(ledger: Ledger, transition: Transition, cause: Cause) -> None:
    """Unless the change is forced, make room for the new static rules without loss, or raise."""
    assert ledger.sequencer is not None
    ledger.sequencer.cut()
    if cause.is_forced:
        return
    base, most = ledger.base, list(ledger.base.capacity)
    # A returning link is worth a moment without unicast on a switch whose table is full.
    meanwhile = transition.capacity(with_unicast=cause is Cause.REQUEST)
    for old, left in zip(transition.former, meanwhile, strict=True):
        if old is not None:
            most[old] = min(most[old], left)
    if worst_shortage(ledger.room.used, most):
        ledger.rebase(base, most)
        _evict(ledger, most, Cause.REQUEST, lambda record: False)
        if shortage := worst_shortage(ledger.room.used, most):
            raise NoRoomError(ledger.refusal(shortage, "has no room for its static rules"))
        ledger.rebase(base, base.capacity)


def _follow(
    ledger: Ledger,
    transition: Transition,
    floods: Sequence[Route],
    cause: Cause,
    concerns: Callable[[Record], bool],
    returned: frozenset[int],
    later: Container[str] = (),
) -> None:
    """Bring the static rules, and the groups that it concerns, to the ledger's new base."""
    base, sequencer, names = ledger.base, ledger.sequencer, ledger.layout.fabric.names
    assert sequencer is not None
    if worst_shortage(ledger.room.used, base.capacity):
        ledger.rebase(base, transition.capacity_at_first())
        _evict(ledger, base.capacity, cause, concerns)
    ledger.rebase(base, transition.plan(ledger.room.used, hurry=cause.hurry))
    for move in *transition.before, transition.during, *transition.after:
        move.urgent = cause.hurry
    for move in transition.before:
        sequencer.cut()
        sequencer.add(move, names)
    sequencer.cut()
    transition.during.lossy = cause.hurry
    sequencer.add(transition.during, names)
    routed = sorted(
        (r for r in ledger.all() if r.route and r.name not in later), key=_heaviest_first
    )
    tied = {record.name: None for record in routed if not _is_led(base, record)}
    for record in ledger.current(tied):
        reroute(ledger, [record], [replace(record, route=None)], cause, graft=True, tied=True)
    for record in ledger.current([r.name for r in routed if r.name not in tied and concerns(r)]):
        _revise(ledger, record, cause, returned)
    for lane, (old, new) in enumerate(zip(floods, base.tree.floods, strict=True), LINK_LOCAL.value):
        if old.rules != new.rules and (refusal := book(ledger, (old, new), [lane], cause)):
            raise NoRoomError(refusal._replace(text=f"of the broadcast tree {refusal.text}"))
    for move in transition.after:
        sequencer.cut()
        sequencer.add(move, names)
    sequencer.cut()
    ledger.rebase(base, base.capacity)
    ledger.freed = True


def _revise(ledger: Ledger, record: Record, cause: Cause, returned: frozenset[int]) -> None:
    try:
        reroute(ledger, [record], [replace(record, route=None)], cause, graft=True)
    except NoRoomError as error:
        if cause.misfit is not State.PARTIAL or not returned or record.state is State.WAITING:
            raise
        ledger.remove(record)
        avoid = record.avoid | returned
        ledger.add(replace(record, state=cause.misfit, refusal=error.refusal, avoid=avoid))


def _evict(
    ledger: Ledger, most: list[int], cause: Cause, concerns: Callable[[Record], bool]
) -> None:
    """Those that must move anyway go first, and then the lightest."""
    crowded = {s for s, used in enumerate(ledger.room.used) if used > most[s]}
    there = [r for r in ledger.all() if r.route and not crowded.isdisjoint(r.route.rules)]
    there.sort(key=_heaviest_first, reverse=True)
    there.sort(key=lambda record: not concerns(record))
    # A group that gives up its route may keep gates that drop, which a second pass takes.
    for _ in range(1 + cause.is_forced):
        admission.evict(ledger, there, most, cause, crowded)


def _heaviest_first(record: Record) -> tuple[bool, float]:
    return record.groups[0].may_share, -record.weight


def _is_broken(base: Base, record: Record) -> bool:
    route = record.route
    return route is not None and not (
        base.layout.fabric.down.isdisjoint(route.links) and _is_led(base, record)
    )


def _is_tied(old: Base, new: Base, record: Record) -> bool:
    """Whether packets may still reach its gate, until the way up turns away from there."""
    if _is_led(new, record) or not _is_led(old, record):
        return False
    assert record.route and record.route.high_gate is not None
    gate, fabric = record.route.high_gate, new.layout.fabric
    arrival = fabric.ports[gate].get(record.route.rules[gate][0].match.in_port or 0)
    if arrival in fabric.down or not fabric.adjacent[gate]:
        return False
    home = old.layout.homes.get(sole_sender(record.groups[0]) or "")
    if not (home and old.way_up and record.block and record.route.rules[gate][0].match.ip_src):
        return True
    climb = old.way_up.path(home[0], record.block.value)
    return fabric.down.isdisjoint(takewhile(lambda link: link != arrival, climb))


def _is_led(base: Base, record: Record) -> bool:
    """Whether the way up leads to a route's gate, if that lies above the leaves."""
    route, way_up, layout = record.route, base.way_up, base.layout
    if route is None or route.high_gate is None:
        return True
    assert record.block is not None
    gate, address = route.high_gate, record.block.value
    match = route.rules[gate][0].match
    arrival = layout.fabric.ports[gate].get(match.in_port or 0)
    if way_up is None:
        return False
    if match.ip_src is None:
        meets = way_up.summit(address) == gate
        return meets and (match.in_port is None or arrival == way_up.bounce(gate, address))
    home = layout.homes.get((record.groups[0].senders or ("",))[0])
    return home is not None and arrival in way_up.path(home[0], address)


def _concerns(old: Layout, new: Layout) -> Callable[[Record], bool]:
    """Which records a change of links touches: by a link, or a member that moved or was cut off."""
    lost = new.fabric.down - old.fabric.down
    parted = _parted(old, new)
    moved = {host for host, _ in old.homes.items() ^ new.homes.items()}
    moved |= {host for host, (leaf, _) in new.homes.items() if leaf in parted} if parted else set()
    anyone = bool(parted) or old.everyone.keys() != new.everyone.keys()

    def concerns(record: Record) -> bool:
        route = record.route
        if route is None or record.state is State.WAITING:
            return False
        if not lost.isdisjoint(route.links):
            return True
        meets = route.high_gate is not None and len(route.roots) == 1
        return bool(moved) and any(
            not (moved.isdisjoint(group.receivers) and moved.isdisjoint(group.senders or ()))
            or (group.senders is None and anyone and not meets)
            for group in (record.groups if record.loose else record.groups[:1])
        )

    return concerns


def _parted(old: Layout, new: Layout) -> set[int]:
    """The leaves that have split off from a larger part of the fabric, or have joined one."""
    pair = {
        leaf: (old.component[leaf], new.component[leaf]) for leaf in {*old.everyone, *new.everyone}
    }
    olds, news, largest = set(), set(), set()
    for (before, after), _ in Counter(pair.values()).most_common():
        if before not in olds and after not in news:
            largest.add((before, after))
        olds.add(before)
        news.add(after)
    return {leaf for leaf, parts in pair.items() if parts not in largest}


def _check_drain(old: Layout, new: Layout) -> None:
    parted = _parted(old, new)
    homes = old.homes.items()
    if cut := [host for host, home in homes if new.homes.get(host) != home or home[0] in parted]:
        raise RefusedError(f"that would cut off {some(cut, 16)}")
