"""The one function that changes what the switches do for groups: `reroute`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import count

from closcast.fabric.identifiers import ip_text
from closcast.rules.model.addresses import size
from closcast.rules.model.route import Route, Rules, nothing, together
from closcast.rules.order import moves
from closcast.rules.plan.ledger import Cause, Ledger, NoRoomError, Record, Refusal, State
from closcast.rules.plan.routing import closed_gates, find_route
from closcast.rules.route.room import Shortage

NOT_WORTH_IT = Refusal("would gain nothing")
_CANNOT_MARK = Refusal("cannot change its route without loss: its senders' leaves lack set-field")
_UNGUARDED = Refusal("waits for a source-specific group at its address, which has no room")


def reroute(
    ledger: Ledger,
    olds: Sequence[Record],
    drafts: Sequence[Record],
    cause: Cause,
    *,
    graft: bool = False,
    tied: bool = False,
    accept: Callable[[Route], bool] | None = None,
) -> list[Record]:
    """Replace some records by others, each with a route unless its draft says WAITING.

    With `graft`, a route grows from the first of the old ones. A `tied` move must be made as the
    way up turns. It raises NoRoomError, having changed nothing, if the cause leaves no way out, or
    if a route is one that it does not `accept`.
    """
    mark, routes = ledger.mark(), [old.route for old in olds if old.route]
    try:
        for old in olds:
            ledger.remove(old)
        was = together(routes) if routes else _NOTHING
        # The pieces of a block may take spare entries, or its members could not leave it.
        had = None if len(drafts) > len(olds) == 1 and routes else was.rules
        news = []
        for draft in drafts:
            previous = routes[0] if graft and routes else None
            news.append(ledger.add(_routed(ledger, draft, olds, previous, had, cause)))
            if accept and not accept(news[-1].route or _NOTHING):
                raise NoRoomError(NOT_WORTH_IT, draft.name)
        if ledger.sequencer is not None:
            _book(ledger, was, olds, news, cause, tied)
    except BaseException:
        ledger.undo(mark)
        raise
    return news


def waiting(record: Record, refusal: Refusal) -> Record:
    """A draft of this record as one that reaches nobody."""
    return Record(record.groups, record.block, State.WAITING, None, refusal, loose=record.loose)


def afresh(record: Record) -> Record:
    """A draft of this record as one that is served in full."""
    return Record(record.groups, record.block, loose=record.loose)


def book(
    ledger: Ledger,
    routes: tuple[Route, Route],
    addresses: Collection[int],
    cause: Cause,
    *,
    covers: bool = False,
    tied: bool = False,
) -> Refusal | None:
    """Give the sequencer the best move between two routes that the cause and the room allow."""
    assert ledger.sequencer is not None
    room, names = ledger.room, ledger.layout.fabric.names
    ways = []
    for move in moves.ways(ledger.layout, *routes, covers=covers, hurry=cause.hurry):
        if move.lossy and not cause.is_forced:
            break
        ways.append(move)
        move.urgent = cause.hurry
        may_wait = not (tied or cause.hurry)
        if ledger.sequencer.offer(move, routes, addresses, room, names, may_wait=may_wait):
            return None
    for move in ways if cause.is_forced else ():
        move.lossy |= tied
        if ledger.sequencer.offer(move, routes, addresses, room, names, may_wait=True):
            return None
    if not ways:
        return _CANNOT_MARK
    new = routes[1].rules
    lacks = (
        Shortage(room.used[s] + peak - len(new.get(s, ())) - room.capacity[s], s)
        for s, peak in ways[0].peak.items()
    )
    entries, switch = max(lacks)
    return ledger.refusal(Shortage(max(entries, 1), switch), "has no room to move without loss")


_NOTHING = nothing()


def _routed(
    ledger: Ledger,
    draft: Record,
    olds: Sequence[Record],
    previous: Route | None,
    had: Rules | None,
    cause: Cause,
) -> Record:
    if draft.state is not State.WAITING:
        try:
            return _served(ledger, draft, olds, previous, had)
        except NoRoomError as error:
            if not cause.is_forced:
                raise
            draft = waiting(draft, error.refusal)
    if draft.groups[0].source_specific:
        return _guarding(ledger, draft, had, cause)
    return draft


def _served(
    ledger: Ledger, draft: Record, olds: Sequence[Record], previous: Route | None, had: Rules | None
) -> Record:
    first, block = draft.groups[0], draft.block
    if ledger.unguarded and block and not first.source_specific:
        within = range(block.value, block.value + size(block))
        if any(address in ledger.unguarded for address in within):
            raise NoRoomError(_UNGUARDED, draft.name)
    # Source-specific groups have the odd colours, since they share addresses with the others.
    fresh, old = int(first.source_specific), olds[0].route if len(olds) == 1 else None
    if olds:
        taken = {record.route.colour for record in olds if record.route}
        fresh = next(colour for colour in count(fresh, 2) if colour not in taken)
    colour = old.colour if old and old.colour is not None and olds[0].block == block else fresh
    route, demand = find_route(ledger, draft, previous, had, colour)
    if old and route.colour is not None and route.colour != fresh and old.rules:
        alike = _source(old) == _source(route)
        if not (alike and moves.can_mix(ledger.layout, old, route)):
            route = moves.recoloured(ledger.layout, route, fresh)
    assert demand.address is not None
    groups = draft.groups if block else (first.at(ip_text(demand.address.value)),)
    return Record(
        groups, demand.address, draft.state, route, draft.refusal, draft.avoid, draft.loose
    )


def _source(route: Route) -> object:
    return next((rule.match.ip_src for rules in route.rules.values() for rule in rules), None)


def _guarding(ledger: Ledger, draft: Record, had: Rules | None, cause: Cause) -> Record:
    """A waiting source-specific group must keep its sender's packets from the group beneath it.

    If even that finds no room, the group beneath has to wait as well.
    """
    assert draft.block is not None
    beneath = ledger.general(draft.block.value)
    if beneath is None:
        return draft
    gates = closed_gates(ledger, draft)
    if ledger.room.shortage(gates, had) is None:
        return replace(draft, route=gates)
    if beneath.state is not State.WAITING:
        if not cause.is_forced:
            raise NoRoomError(draft.refusal or _UNGUARDED, draft.name)
        reroute(ledger, [beneath], [waiting(beneath, _UNGUARDED)], cause)
    return draft


def _book(
    ledger: Ledger,
    was: Route,
    olds: Sequence[Record],
    news: Sequence[Record],
    cause: Cause,
    tied: bool,
) -> None:
    now = together([new.route for new in news if new.route] or [_NOTHING])
    if was.rules == now.rules:
        return
    first = (*news, *olds)[0]
    blocks = {record.block for record in (*olds, *news) if record.block}
    addresses = {at for block in blocks for at in range(block.value, block.value + size(block))}
    beneath = ledger.general(min(addresses)) if first.groups[0].source_specific else None
    covers = bool(beneath and beneath.route and beneath.route.rules)
    if refusal := book(ledger, (was, now), addresses, cause, covers=covers, tied=tied):
        raise NoRoomError(refusal, first.name)
    ledger.freed |= any(len(now.rules.get(s, ())) < len(some) for s, some in was.rules.items())
