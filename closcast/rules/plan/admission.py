"""Giving room to the groups that want it: new ones, waiting ones, and ones that waste traffic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from closcast.fabric import Group
from closcast.fabric.identifiers import ip_text
from closcast.rules.model.route import Route
from closcast.rules.model.table import EXACT, Masked
from closcast.rules.plan import blocks
from closcast.rules.plan.ledger import Cause, Ledger, NoRoomError, Record, Refusal, State
from closcast.rules.plan.reroute import afresh, reroute, waiting
from closcast.rules.plan.routing import demand_of, encoded, request_for

Greed = Callable[[Group], int]

_PATIENCE = 8
"""A queue is left alone after this many of its records have found no room."""
_SETBACKS = 1000
"""Stop improving routes after this many failures; each success forgives four."""


def serve(ledger: Ledger, record: Record, *, is_new: bool = False) -> None:
    """Serve a record in full, in whatever way it fits, or raise NoRoomError.

    One that `is_new` is a draft with no address, and not in the ledger.
    """
    olds, group = [] if is_new else [record], record.groups[0]
    if not is_new and blocks.is_crowded(ledger, len(ledger.groups)) and blocks.fuse(ledger, record):
        return
    draft = record if is_new else afresh(record)
    if ledger.merges and group.may_share and len(record.groups) == 1 and not record.avoid:
        if is_new and (address := ledger.addresses.new_run()):
            draft = Record((group.at(ip_text(address)),), Masked(address, EXACT))
        with suppress(NoRoomError):
            reroute(ledger, olds, [draft], Cause.REQUEST, accept=_leaves_room(ledger))
            return
        if blocks.merge(ledger, group, None if is_new else record):
            return
    try:
        reroute(ledger, olds, [draft], Cause.REQUEST, graft=record.state is State.PARTIAL)
    except NoRoomError as error:
        divisible = len(record.groups) > 1 and record.state is State.WAITING
        if not (divisible and _serve_some(ledger, record, error.refusal)):
            raise


def try_again(ledger: Ledger, record: Record) -> bool:
    """Serve a record that waits for room, or else send it to the back of the right queue."""
    try:
        serve(ledger, record)
    except NoRoomError as error:
        if record.state is State.PARTIAL and error.refusal != record.refusal:
            ledger.remove(record)
            ledger.add(replace(record, refusal=error.refusal))
        elif record.state is State.WAITING and _has_news(ledger, record, error.refusal):
            with suppress(NoRoomError):
                reroute(ledger, [record], [waiting(record, error.refusal)], Cause.REQUEST)
        if record.refusal and record in (queue := ledger.queues[record.refusal.switch]):
            queue[record] = queue.pop(record)
        return False
    return True


def serve_the_waiting(ledger: Ledger, others: int) -> None:
    """Try the queue of each switch that has room now, and a few `others`, which may not need it."""
    room = ledger.room
    for switch in sorted(ledger.queues, key=lambda switch: switch is None):
        patience = _PATIENCE
        for name in [record.name for record in ledger.queues[switch]]:
            if not patience or (
                switch is not None and room.used[switch] + room.reserve >= room.limit[switch]
            ):
                break
            record = ledger.records[name]
            if record.refusal and not try_again(ledger, record):
                now = ledger.records[name].refusal
                patience -= now is None or now.switch == switch
    firsts = (islice(queue, others) for queue in ledger.queues.values())
    for record in ledger.current([record.name for record in islice(chain(*firsts), others)]):
        if record.refusal:
            try_again(ledger, record)
    ledger.freed = False


def make_way(ledger: Ledger, change: Callable[[], None], greed: Greed | None) -> None:
    """Make a change, for which the greediest groups on the switches that it finds short give way.

    Groups whose `greed` is 0 never do. If that is not enough, it raises and nobody gives way.
    """
    mark = ledger.mark()
    while True:
        try:
            return change()
        except NoRoomError as error:
            switch = error.refusal.switch
            there = _served_on(ledger, {switch}) if greed else []
            scores = {record: min(map(greed, record.groups)) for record in there if greed}
            victim = max(reversed(scores), key=scores.__getitem__, default=None)
            if victim is None or not scores[victim]:
                ledger.undo(mark)
                raise
            name = ledger.layout.fabric.names[switch or 0]
            text = f"has given way on {name}, where its port had more than a fair share"
            reroute(ledger, [victim], [waiting(victim, Refusal(text, switch))], Cause.SQUEEZE)


def reclaim(ledger: Ledger) -> None:
    """Take entries that only shorten a route from the lightest groups, for those that wait."""
    room = ledger.room
    while True:
        short = {s: len(queue) for s, queue in ledger.queues.items() if queue and s is not None}
        waiting_before, limit = len(ledger.refused), room.limit
        room.limit = [max(0, most - room.reserve - short.get(s, 0)) for s, most in enumerate(limit)]
        holders = sorted(_served_on(ledger, short.keys()), key=lambda record: record.weight)
        try:
            evict(ledger, holders[: _SETBACKS * 10], room.limit, Cause.REQUEST, short)
        finally:
            room.limit = limit
        serve_the_waiting(ledger, 0)
        if len(ledger.refused) == waiting_before:
            return


def improve(ledger: Ledger, records: Iterable[Record]) -> None:
    """Move each record to a fresh route, if that is shorter and nothing is lost on the way."""
    setbacks = 0
    for record in ledger.current([record.name for record in records]):
        setbacks = max(0, setbacks - 4) if _improved(ledger, record) else setbacks + 1
        if setbacks > _SETBACKS:
            break


def promote(ledger: Ledger, record: Record) -> None:
    """Give a heavy record its best route, at the expense of far lighter ones, if all gain by it."""
    _improved(ledger, record)
    name, room, mark = record.name, ledger.room, ledger.mark()
    record = ledger.records[name]
    if record.state is not State.SERVED or not record.route or not record.route.waste:
        return
    request = request_for(ledger, ledger.layout, demand_of(ledger.layout, record))
    request.price = lambda switch: 0
    ideal, had = encoded(ledger, request), record.route.rules
    more = {s: len(rules) - len(had.get(s, ())) for s, rules in ideal.rules.items()}
    wanted = {s: count for s, count in more.items() if count > 0}
    light = [r for r in _served_on(ledger, wanted.keys()) if 2 * r.weight <= record.weight]
    names = [name, *(r.name for r in light)]
    before, limit, horizon = _traffic(ledger, names), room.limit, room.horizon
    # It is an exchange: no crowded table ends fuller than it is, so the entries freed cost nothing.
    crowded = set(filter(room.price(record.weight), wanted))
    as_now = [min(most, room.used[s]) if s in crowded else most for s, most in enumerate(limit)]
    try:
        room.limit = [max(0, most - wanted.get(s, 0)) for s, most in enumerate(as_now)]
        evict(ledger, sorted(light, key=lambda r: r.weight), room.limit, Cause.REQUEST, wanted)
        room.limit, room.horizon = as_now, 0
        _improved(ledger, ledger.records[name])
    finally:
        room.limit, room.horizon = limit, horizon
    if _traffic(ledger, names) >= before:
        ledger.undo(mark)


def evict(
    ledger: Ledger,
    victims: Iterable[Record],
    most: Sequence[int],
    cause: Cause,
    switches: Iterable[int],
) -> None:
    """Reroute records, in this order, for as long as they are on a switch that holds too many."""
    used = ledger.room.used
    crowded = {s for s in switches if used[s] > most[s]}
    for record in ledger.current([record.name for record in victims]):
        if record.route and any(s in crowded and used[s] > most[s] for s in record.route.rules):
            with suppress(NoRoomError):
                reroute(ledger, [record], [replace(record, route=None)], cause)


def _served_on(ledger: Ledger, switches: Set[int | None]) -> list[Record]:
    routed = ((record, record.route) for record in ledger.all() if not record.refusal)
    return [record for record, route in routed if route and not switches.isdisjoint(route.rules)]


def _improved(ledger: Ledger, record: Record) -> bool:
    if record.state is not State.SERVED or record.route is None:
        return False
    cost = record.route.cost
    try:
        reroute(ledger, [record], [afresh(record)], Cause.REQUEST, accept=lambda r: r.cost < cost)
    except NoRoomError:
        return False
    return True


def _serve_some(ledger: Ledger, record: Record, refusal: Refusal) -> bool:
    """Where a block finds no room, its groups may, since each can take a way of its own."""
    if not (ledger.layout.style.way_up or record.loose):
        return False
    mark, half = ledger.mark(), len(record.groups) // 2
    halves = record.groups[:half], record.groups[half:]
    drafts = [draft for some in halves for draft in blocks.drafts_of(ledger, some)]
    pieces = reroute(ledger, [record], [waiting(d, refusal) for d in drafts], Cause.REQUEST)
    for number, piece in enumerate(pieces):
        try:
            reroute(ledger, [piece], [afresh(piece)], Cause.REQUEST)
        except NoRoomError as error:
            if len(piece.groups) == 1 or not _serve_some(ledger, piece, error.refusal):
                if not number:
                    ledger.undo(mark)
                return bool(number)
    return True


def _has_news(ledger: Ledger, record: Record, refusal: Refusal) -> bool:
    assert record.block is not None
    could_guard = record.groups[0].source_specific and ledger.general(record.block.value)
    return refusal != record.refusal or bool(could_guard) != bool(record.route)


def _leaves_room(ledger: Ledger) -> Callable[[Route], bool]:
    fill, share = ledger.room.load.tables, ledger.own_share
    return lambda route: all(fill[switch] <= share for switch in route.rules)


def _traffic(ledger: Ledger, names: Iterable[str]) -> float:
    return sum(r.weight * r.route.cost for r in ledger.current(names) if r.route)
