"""Following the fabric. Each change is a new base, and a queue of the groups that it outdates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import add

from closcast.errors import RefusedError
from closcast.fabric import LearnedAddress
from closcast.fabric.names import some
from closcast.rules.model.route import Route
from closcast.rules.model.table import LINK_LOCAL
from closcast.rules.model.update import UNICAST, WAY_UP
from closcast.rules.order import moves
from closcast.rules.order.moves import Stage
from closcast.rules.order.sequencer import Booking
from closcast.rules.order.transition import Transition
from closcast.rules.plan.clearing import Clearing
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Holding, NoRoomError, Refusal, precedence
from closcast.rules.plan.replacement import Replacement, booking, darken
from closcast.rules.plan.service import Service
from closcast.rules.route.room import Terms
from closcast.rules.static.base import Base
from closcast.rules.static.layout import Layout

_ONE_BY_ONE = 16
"""If no more links than this cannot return together, each is tried alone."""


def fail(ledger: Ledger, links: frozenset[int], cause: Cause = Cause.FAILURE) -> None:
    base, fabric = ledger.base, ledger.base.layout.fabric
    if not links <= fabric.down:
        rebase(ledger, base.on(fabric.with_down(fabric.down | links), base.shunned), cause)


def drain(ledger: Ledger, links: frozenset[int]) -> None:
    """Stop using live links without loss, or raise RefusedError."""
    base, fabric = ledger.base, ledger.base.layout.fabric
    if links <= fabric.down:
        return
    drained = base.on(fabric.with_down(fabric.down | links), base.shunned)
    if cut := sorted(_moved(base.layout, drained.layout), key=fabric.index.__getitem__):
        raise RefusedError(f"that would cut off {some(cut, 16)}")
    if cramped := [fabric.names[s] for s in drained.cramped if s not in base.cramped]:
        raise RefusedError(f"{some(cramped)} would have no room for the unicast routes around it")
    if between := base.on_second_tree(drained):
        with suppress(NoRoomError), ledger.attempt():
            rebase(ledger, between, Cause.WISH)
            drained = between.on(drained.layout.fabric, base.shunned)
    rebase(ledger, drained, Cause.WISH)


def restore(ledger: Ledger, links: frozenset[int]) -> None:
    """Use links again. One stays down if its static rules find no room beside the groups."""
    if links and not _restore(ledger, links) and 1 < len(links) <= _ONE_BY_ONE:
        for link in sorted(links):
            _restore(ledger, frozenset([link]))
    if ledger.base.shunned:
        # Until now, summits and bounces have stayed where the failures put them.
        with suppress(NoRoomError), ledger.attempt():
            rebase(ledger, ledger.base.on(ledger.base.layout.fabric), Cause.RETURN)


def house(ledger: Ledger, learned_addresses: Sequence[LearnedAddress]) -> None:
    """Serve exactly these learned addresses, or raise RefusedError. One that moves leaves first."""
    had, wanted = ledger.base.layout.fabric.learned_addresses, set(learned_addresses)
    if len(staying := [learned for learned in had if learned in wanted]) < len(had):
        rebase(ledger, ledger.base.with_learned_addresses(staying), Cause.SQUEEZE)
    if len(staying) < len(wanted):
        if (base := ledger.base.with_learned_addresses(learned_addresses)).learning_room < 0:
            raise RefusedError("learned addresses have taken their half of the flow tables")
        rebase(ledger, base, Cause.WISH)


def revise(ledger: Ledger, holdings: Iterable[Holding]) -> None:
    """Serve these stale holdings' addresses afresh."""
    services = {cause: Service(ledger, cause) for cause in Cause}
    for holding in holdings:
        cause, (address, *others) = ledger.stale.get(holding), holding.addresses()
        # One that has given way to a heavier group keeps its place in the queue.
        if cause and (holding.serial or (holding.claim and address in ledger.unmet)):
            services[cause].settle(address, ledger.terms)
            for other in others if (refusal := ledger.unmet.get(address)) else ():
                now = ledger.records[other].holding(None) if other in ledger.records else None
                if now and (now is holding or ledger.is_behind(now)):
                    ledger.conclude(other, refusal, cause)
        ledger.forget(holding)


def recheck(ledger: Ledger) -> None:
    """After a restart, queue what may have been stale, and make the room that static rules need."""
    base, fabric = ledger.base, ledger.base.layout.fabric
    transition = Transition(base, base, hurry=False)
    transition.room = list(map(add, transition.room, base.idle))
    make_room(ledger, transition, ledger.terms, Cause.SQUEEZE)
    ends = (node for link in fabric.down for node in fabric.ends[link])
    moved = {fabric.names[n] for n in ends if not fabric.is_switch(n) and fabric.adjacent[n]}
    ledger.outdate(ledger.crossing(fabric.down), Cause.FAILURE)
    for holding in list(ledger.holdings.values()):
        cause = Cause.SQUEEZE if _has_member(holding, moved) else Cause.RETURN
        ledger.outdate([holding], cause if is_led(base, holding) else Cause.FAILURE)


def heaviest_first(holdings: Iterable[Holding]) -> list[Holding]:
    return sorted(
        holdings, key=lambda h: (h.groups[0].may_share, -precedence(h.groups[0]), -h.weight)
    )


def is_led(base: Base, holding: Holding) -> bool:
    """Whether the way up leads to a route's gate, if that lies above the leaves."""
    climb = holding.route.climb
    return climb is None or bool(base.way_up and base.way_up.leads(climb, holding.block.value))


def make_room(ledger: Ledger, transition: Transition, terms: Terms, cause: Cause) -> None:
    """Static rules come before groups. Unless the change is forced, none may lose a packet."""
    used, clearing = ledger.room.used, Clearing(ledger, terms)
    pairs = zip(transition.former, transition.room, strict=True)
    most = {old: room for old, room in pairs if old is not None}
    closed = frozenset(switch for switch in most if used[switch] + 2 > most[switch])
    if transition.tight and cause is Cause.WISH:
        raise ledger.no_room(dict.fromkeys(transition.tight, 1), "has no room for its static rules")
    while over := [switch for switch in most if used[switch] > most[switch]]:
        if not clearing.shrink(switch := over[0], most[switch], closed):
            error = ledger.no_room({switch: 1}, "has no room for its static rules")
            if not cause.is_forced:
                raise error
            refusal = ledger.no_room({switch: 1}).refusal
            while used[switch] > most[switch]:
                down = terms.layout.fabric.down
                # Those that are broken anyway go first, and gates that only drop go last.
                first = min(
                    ledger.users[switch],
                    key=lambda h: (h.shut, down.isdisjoint(h.route.links), h.weight, -h.serial),
                )
                darken(ledger, first, refusal, cause)


def prepare(
    ledger: Ledger, base: Base, terms: Terms, cause: Cause, *, hurry: bool
) -> tuple[Base, Transition]:
    """Make the room for a new base. A group that moves for that may open the way up of both."""
    transition = Transition(ledger.base, base, hurry=hurry)
    make_room(ledger, transition, terms, cause)
    if base.is_closed == ledger.base.is_closed:
        return base, transition
    base = base.with_way_up(closed=ledger.base.is_closed)
    return base, Transition(ledger.base, base, hurry=hurry)


def turn(
    ledger: Ledger,
    transition: Transition,
    tied: Sequence[Holding],
    floods: Sequence[Route],
    cause: Cause,
    steady: Terms,
) -> None:
    """Book the change to the ledger's new base. The `tied` groups turn in step with the way up."""
    assert ledger.bookings is not None
    names, capacity = ledger.base.layout.fabric.names, ledger.room.capacity
    passing = Counter(
        {s: capacity[s] - room for s, room in enumerate(transition.room) if room < capacity[s]}
    )
    ledger.bookings += [
        Booking([move], names, (UNICAST, *extra))
        for move, extra in zip(transition.before, ((WAY_UP,), ()), strict=True)
    ]
    terms, joint = ledger.terms._replace(passing=passing), list[Booking]()
    if ledger.base.is_closed:  # The transition's rules would close it again.
        terms = terms._replace(way_up=None)
    clearing = Clearing(ledger, steady._replace(passing=passing))
    for holding in heaviest_first(tied):
        try:
            change = Replacement([holding], [holding.draft], graft=True)
            before = len(ledger.bookings)
            clearing.spared.update(clearing.place(change, terms) if holding.serial else ())
        except NoRoomError:
            if not cause.is_forced:
                raise
            ledger.outdate([holding], cause)
        else:
            # Its own move is the last. Those that made room for it go before the turn.
            if ledger.bookings[before:] and holding.block.value in ledger.bookings[-1].subjects:
                joint.append(ledger.bookings.pop())
                passing.update(joint[-1].passing)
    together = [transition.turn, *(move for booked in joint for move in booked.moves)]
    subjects = {WAY_UP, *(address for booked in joint for address in booked.subjects)}
    is_joint = bool(tied) or cause is not Cause.FAILURE or transition.leaves_a_live_gate
    crossed = {name for booked in joint for name in booked.crossed}
    ledger.bookings.append(Booking(together, names, subjects, is_joint=is_joint, crossed=crossed))
    # Flooding counts on fixed rules to keep multicast off the tree, and the turn brings those.
    after = (WAY_UP,) if transition.changes_fixed_rules else ()
    ledger.bookings += [Booking([move], names, (UNICAST,), after) for move in transition.after]
    for subject, pair in enumerate(
        zip(floods, ledger.base.tree.floods, strict=True), LINK_LOCAL.value
    ):
        if pair[0].rules != pair[1].rules:
            ledger.bookings.append(_flood(ledger, *pair, subject, cause))


def _flood(ledger: Ledger, old: Route, new: Route, subject: int, cause: Cause) -> Booking:
    """The move of one kind of frame to the new broadcast tree."""
    terms, hurry, stages = ledger.terms, cause is Cause.FAILURE, (Stage.of([old]), Stage.of([new]))
    move = moves.in_place(terms.layout, [old], stages[0], [new], hurry=hurry)
    move = move or moves.apart(terms.layout, *stages, is_over=False, hurry=hurry)
    entries = old.entries, new.entries
    with suppress(NoRoomError), ledger.attempt():
        clearing = Clearing(ledger, terms)
        most = (
            {
                s: ledger.room.capacity[s] + ledger.room.idle[s] - peak + 1
                for s, peak in move.peak.items()
            }
            if move
            else {}
        )
        closed = frozenset(s for s in most if ledger.room.used[s] >= most[s])
        if move and all(
            ledger.room.used[s] <= most[s] or clearing.shrink(s, most[s], closed) for s in most
        ):
            return booking(ledger, move, entries, [subject], terms)
    if not cause.is_forced:
        raise NoRoomError(Refusal("has no room to move the broadcast tree without loss"))
    return booking(ledger, moves.swap(*stages), entries, [subject], terms)


def _restore(ledger: Ledger, links: frozenset[int]) -> bool:
    fabric = ledger.base.layout.fabric
    after = fabric.with_down(fabric.down - links)
    # A host that moves between two live links leaves one first, or it would get packets twice.
    moving = frozenset(
        link
        for host in {node for link in links for node in fabric.ends[link]}
        if not fabric.is_switch(host) and fabric.adjacent[host]
        if fabric.adjacent[host][0] in after.adjacent[host][1:]
        for link in fabric.ports[host].values()
    )
    with suppress(NoRoomError), ledger.attempt():
        if moving:
            fail(ledger, moving, Cause.SQUEEZE)
            revise(ledger, list(ledger.stale))
        shunned = ledger.base.shunned | links if ledger.base.way_up else frozenset()
        rebase(ledger, ledger.base.on(after, shunned), Cause.RETURN)
        return True
    return False


def rebase(ledger: Ledger, base: Base, cause: Cause) -> None:
    """Move to the same base with other links down, other learned addresses, or its second tree."""
    if cause is not Cause.FAILURE and (halfway := ledger.base.halfway(base)):
        rebase(ledger, halfway, cause)
    old, hurry = ledger.base, cause is Cause.FAILURE
    lost = base.layout.fabric.down - old.layout.fabric.down
    way_up = (
        old.way_up
        and base.way_up
        and old.way_up.agreeing(base.way_up, lost if hurry else frozenset())
    )
    steady = Terms(base.layout if lost else old.layout, way_up)
    base, transition = prepare(ledger, base, steady, cause, hurry=hurry)
    ledger.rebase(base)
    astray = [holding for holding in _climbers(ledger, old) if not is_led(base, holding)]
    tied = [h for h in astray if is_led(old, h) and (not hurry or _is_reached(old, base, h))]
    turn(ledger, transition, tied, old.tree.floods, cause, steady)
    ledger.outdate([*astray, *ledger.crossing(lost), *concerned(ledger, old.layout)], cause)
    if cause is Cause.WISH and lost:
        revise(ledger, heaviest_first(ledger.crossing(lost)))
        for holding in ledger.crossing(lost):
            refusal = ledger.records[next(iter(holding.addresses()))].refusal
            raise RefusedError((refusal or Refusal("has no other way")).of(holding.groups[0].name))


def _climbers(ledger: Ledger, old: Base) -> dict[Holding, None]:
    """The holdings whose gates the new way up may not lead to."""
    new = ledger.base.way_up
    if old.way_up is None or old.way_up is new:
        return {}
    switches, links = old.way_up.departure(new) if new else (range(len(ledger.users)), ())
    found = (*(h for switch in switches for h in ledger.users[switch]), *ledger.crossing(links))
    return dict.fromkeys(holding for holding in found if holding.route.climb)


def _is_reached(old: Base, new: Base, holding: Holding) -> bool:
    """Whether packets may still reach its gate, until the way up turns away from there."""
    assert holding.route.climb and old.way_up
    (gate, arrival, leaf), fabric = holding.route.climb, new.layout.fabric
    if leaf is None:
        return arrival not in fabric.down and bool(fabric.adjacent[gate])
    way = old.way_up.path(leaf, holding.block.value)
    return fabric.down.isdisjoint(way[: way.index(arrival or 0) + 1])


def concerned(ledger: Ledger, old: Layout) -> list[Holding]:
    """The holdings with a member that has changed its link, has been cut off, or may be back."""
    new = ledger.base.layout
    found = [] if old.fabric.down <= new.fabric.down else list(ledger.incomplete)
    moved = _moved(old, new) if old.homes is not new.homes else set()
    leaves = {old.homes[host][0] for host in moved if host in old.homes}
    links = (link for leaf in leaves for link in new.fabric.ports[leaf].values())
    near = {*ledger.crossing(links), *(h for leaf in leaves for h in ledger.users[leaf])}
    found += [h for h in near.union(ledger.incomplete if moved else ()) if _has_member(h, moved)]
    return sorted(found, key=lambda holding: holding.serial)


def _has_member(holding: Holding, hosts: set[str]) -> bool:
    """Where anyone may send, senders concern only a route that has gates on their leaves."""
    groups = holding.groups[: None if holding.loose else 1]
    lists = (some for group in groups for some in (group.receivers, group.senders))
    return bool(hosts) and any(
        not holding.route.climb if some is None else not hosts.isdisjoint(some) for some in lists
    )


def _moved(old: Layout, new: Layout) -> set[str]:
    """The hosts that have left their link, or whose leaf has split off from a larger part."""
    pairs = {leaf: (old.component[leaf], new.component[leaf]) for leaf in old.everyone}
    largest: dict[int, int] = {}
    for (before, after), _ in Counter(pairs.values()).most_common():
        largest.setdefault(before, after)
    parted = {leaf for leaf, (before, after) in pairs.items() if largest[before] != after}
    if not parted and old.homes == new.homes:
        return set()
    return {h for h, home in old.homes.items() if new.homes.get(h) != home or home[0] in parted}
