"""The one way in which what the switches do for groups changes: some holdings replace others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from closcast.rules.model.addresses import size
from closcast.rules.model.route import Route
from closcast.rules.model.update import WAY_UP
from closcast.rules.order import moves
from closcast.rules.order.moves import Move, Stage
from closcast.rules.order.sequencer import Booking
from closcast.rules.plan.closure import follow_routes
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Draft, Holding, NoRoomError, Record, Refusal, Wish
from closcast.rules.plan.routing import find_holding
from closcast.rules.route.room import NO_ENTRIES, Entries, Terms

CANNOT_MARK = Refusal("cannot change its route without loss: its senders' leaves lack set-field")
UNGUARDED = Refusal("waits for a source-specific group at its address, which has no room")


class Replacement(NamedTuple):
    olds: Sequence[Holding]
    drafts: Sequence[Draft]
    graft: bool = False
    """The new routes grow from the first of the old ones."""
    hurry: bool = False
    """The old route is broken, so its gates turn as soon as the new one is in."""
    lossy: bool = False
    """The old route may go first."""


def carry_out(ledger: Ledger, change: Replacement, terms: Terms) -> list[Holding]:
    """Returns the new holdings, or raises NoRoomError and changes nothing."""
    olds, drafts, mark = change.olds, change.drafts, ledger.mark()
    previous, news = olds[0].route if change.graft and olds else None, []
    had = _entries([old.route for old in olds])
    if len(drafts) > len(olds) == 1:
        # The pieces of a block may take spare entries, or its members could not leave it.
        had = {switch: count * len(drafts) for switch, count in had.items()}
    if claims := {~arc: rate for old in olds for arc, rate in old.claim.items()}:
        had = {**had, **claims}
    try:
        for old in olds:
            ledger.release(old)
        for draft in drafts:
            news.append(holding := find_holding(ledger, draft, previous, had, terms))
            if draft.block is None:
                wish = Wish(holding.block.value, holding.groups)
                ledger.put(holding.block.value, Record(wish, wish.groups))
            _paint(ledger, holding)
            ledger.take(holding)
        if ledger.climbers and ledger.base.is_closed:
            follow_routes(ledger)
        if ledger.bookings is not None:
            _book(ledger, change, news, terms)
    except NoRoomError:
        ledger.undo(mark)
        raise
    return news


def darken(ledger: Ledger, holding: Holding, refusal: Refusal, cause: Cause) -> None:
    """Have a holding's groups reach nobody, and wait. It needs no room.

    A declared source-specific group keeps gates that drop. If those must go too, so must the group
    beneath them. A group with a rate keeps them too, or its traffic would still climb.
    """
    first, terms = holding.groups[0], ledger.terms
    beneath = ledger.needs_guard(first) and ledger.beneath(holding.block.value)
    must_drop = beneath or (first.rate and not first.is_joined)
    drafts = [holding.draft._replace(shut=True)] if must_drop and not holding.shut else []
    if beneath and holding.shut:
        darken(ledger, beneath, UNGUARDED, cause)
    everything = terms._replace(passing=dict.fromkeys(holding.route.entries, -(1 << 30)))
    carry_out(ledger, Replacement([holding], drafts, lossy=True), everything)
    for address in holding.addresses():
        ledger.conclude(address, refusal, cause)


def booking(
    ledger: Ledger,
    move: Move,
    routes: tuple[Entries, Entries],
    subjects: Collection[int],
    terms: Terms,
) -> Booking:
    """A move's place in the update, or NoRoomError. The room counts the new route already."""
    old, new = routes
    passing = {s: peak - new.get(s, 0) for s, peak in move.peak.items() if peak > new.get(s, 0)}
    growth = [s for s, peak in move.peak.items() if peak > old.get(s, 0)]
    room = ledger.room
    slack = {
        s: room.vacant(s, terms) + room.idle[s] * (s not in terms.passing) - passing.get(s, 0)
        for s in growth
    }
    if lacks := {switch: -left for switch, left in slack.items() if left < 0}:
        raise ledger.no_room(
            lacks, "has no room to move without loss", (s for s in slack if slack[s] < 1)
        )
    return Booking([move], terms.layout.fabric.names, subjects, (), move.rise, passing, slack)


def _book(ledger: Ledger, change: Replacement, news: Sequence[Holding], terms: Terms) -> None:
    assert ledger.bookings is not None
    was, now = [old.route for old in change.olds], [new.route for new in news]
    first, old = (*news, *change.olds)[0], Stage.of(was)
    is_over = first.groups[0].source_specific and bool(ledger.beneath(first.block.value))
    move = _in_place(terms, change, old, news)
    if move is None:
        new = Stage.of(now)
        if change.lossy:
            move = moves.swap(old, new, is_over=is_over)
        elif not (move := moves.apart(terms.layout, old, new, is_over=is_over, hurry=change.hurry)):
            raise NoRoomError(CANNOT_MARK)
    if move.edits:
        blocks = {holding.block for holding in (*change.olds, *news)}
        subjects = {a for block in blocks for a in range(block.value, block.value + size(block))}
        booked = booking(ledger, move, (_entries(was), _entries(now)), subjects, terms)
        after = {WAY_UP} if any(route.climb not in (None, old.climb) for route in now) else set()
        for holding in news:
            after |= ledger.room.reservations.in_the_way(holding.claim)
            rivals = () if change.hurry else ledger.pairs.rivals(holding.groups[0].name)
            after.update(address for address, _ in rivals)
        crossed = _crossed(terms, was, now) if move.settle else ()
        is_addition = not (old.gates or first.groups[0].source_specific)
        ledger.bookings.append(
            booked._replace(after=tuple(after - subjects), is_addition=is_addition, crossed=crossed)
        )
    ledger.colour = (ledger.colour + 2) % (1 << 32)


def _crossed(terms: Terms, was: Sequence[Route], now: Sequence[Route]) -> Collection[str]:
    """The switches that may hold a packet for the old rules. Any may, before a gate on a summit."""
    fabric, kept = terms.layout.fabric, {route.climb for route in now}
    if any(r.climb and r.climb.leaf is None and r.climb not in kept for r in was):
        return fabric.names[: len(fabric.switches)] if now else ()
    arcs = (arc for route in was for arc in route.traffic.arcs)
    return {fabric.names[end] for arc in arcs for end in fabric.ends[arc >> 1]}


def _in_place(
    terms: Terms, change: Replacement, old: Stage, news: Sequence[Holding]
) -> Move | None:
    """The move within the old route's colour, which the new route then keeps, if there is one."""
    was, now = [holding.route for holding in change.olds], [holding.route for holding in news]
    if not (was and now):
        return None
    if all(route.is_open for route in (*was, *now)):
        return moves.in_place(terms.layout, was, old, now, hurry=change.hurry)
    if len(was) + len(now) > 2 or change.olds[0].block != news[0].block:
        return None
    (before,), (after,), fresh = was, now, now[0].colour
    if before.colour is None or fresh is None:
        return None
    after.colour = before.colour
    if move := moves.in_place(terms.layout, was, old, now, hurry=change.hurry):
        after.past = tuple({*before.past, *before.links}.difference(after.links))
    else:
        after.colour = fresh
    return move


def _paint(ledger: Ledger, holding: Holding) -> None:
    if holding.route.colour is not None:
        colour = 0 if ledger.bookings is None else ledger.colour
        holding.route.colour = colour | holding.groups[0].source_specific


def _entries(routes: Sequence[Route]) -> Entries:
    if len(routes) < 2:
        return routes[0].entries if routes else NO_ENTRIES
    return sum((Counter(route.entries) for route in routes), Counter())
