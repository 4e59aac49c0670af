"""Taking in wishes, one or a million at a time. How many remain sets the entries' prices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import inf
from operator import attrgetter
from random import Random

from closcast.errors import RefusedError
from closcast.rules.plan import blocks
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, NoRoomError, Record, Refusal, State, Wish, precedence
from closcast.rules.plan.service import Service
from closcast.rules.route.room import Terms

Progress = Callable[[int, int], None]
"""Is told how much is done, and of how much."""

_promises = attrgetter("private", "job", "rate", "apart_from")
_LARGE, _HANDS, _FULLEST_HAND = 1000, 32, 3200
_REPRICE = 500
"""A large batch sets its prices anew so many times."""


def admit(
    ledger: Ledger,
    wishes: Sequence[Wish],
    cause: Cause,
    beyond: float,
    progress: Progress | None = None,
    patience: float = inf,
) -> dict[str, str]:
    """Returns the reason for each required group that is refused. Its wish is then forgotten.

    `beyond` is the demand to keep room for after these, as a multiple of all that there is then.
    If more addresses than `patience` come to wait, it stops short, and the ledger is of no use.
    """
    service, refused, earlier = Service(ledger, cause), dict[str, str](), dict[int, Record | None]()

    def enter(wish: Wish) -> Wish:
        if wish.address is not None:
            earlier[wish.address] = ledger.records.get(wish.address)
            ledger.wish(wish.address, wish)
        return wish

    # Given addresses are claimed first, so that none is given away, and no block grows over one.
    queue = [enter(wish) for wish in wishes if wish.address is not None]
    nameless = [wish for wish in wishes if wish.address is None]
    if blocks.is_crowded(ledger, len(nameless)):
        nameless = list(map(enter, blocks.side_by_side(ledger, nameless)))
    changes = sum(bool(record and record.holdings) for record in earlier.values())
    again: list[Wish] = []
    for wish, terms in _paced(ledger, queue + nameless, beyond, progress):
        mark = ledger.mark()
        try:
            address = wish.address or _start(ledger, service, wish, terms)
            if address in ledger.records and ledger.records[address].state is State.ASKED:
                service.settle(address, terms)
            if wish.required:
                _check_required(ledger, address, wish)
        except RefusedError as error:
            ledger.undo(mark)
            names = wish.required or [group.name for group in wish.groups]
            reason = error.refusal if isinstance(error, NoRoomError) else Refusal(f"fails: {error}")
            refused |= {name: reason.of(name) for name in names}
            if wish.address is not None:
                record, holdings = earlier[wish.address], ledger.records[wish.address].holdings
                ledger.put(wish.address, record and record._replace(holdings=holdings))
                again += [wish] if record and record.holdings and wish.required else []
        if ledger.bookings is None:
            ledger.commit()
        if len(ledger.unmet) > patience:
            break
    if 0 < len(again) < changes:  # The changes that came later may have freed their room.
        for name in (name for wish in again for name in wish.required):
            refused.pop(name, None)
        refused |= admit(ledger, again, cause, beyond)
    return refused


def _start(ledger: Ledger, service: Service, wish: Wish, terms: Terms) -> int:
    """Give a new group an address that suits its route, or any, at which to wait."""
    (group,), mark = wish.groups, ledger.mark()
    if group.rate or group.apart_from or group.name in ledger.pairs.opposed:
        ledger.wish(any_ := ledger.addresses.single(), blocks.addressed(wish, any_))
        return any_
    if ledger.merges and group.may_share and not wish.alone:
        if address := ledger.addresses.new_run():
            ledger.wish(address, own := blocks.addressed(wish, address))
            if service.start_roomily(blocks.single(own.groups[0]), terms):
                return address
            ledger.undo(mark)
        for address in blocks.merger_addresses(ledger, group):
            ledger.wish(address, own := blocks.addressed(wish, address))
            if service.merge(own.groups[0], terms):
                return address
            ledger.undo(mark)
        if address := ledger.addresses.new_run():
            # Those that come later can merge only with a group that has free addresses beside it.
            ledger.wish(address, blocks.addressed(wish, address))
            return address
    try:
        holding = service.start(blocks.single(group), terms)
    except NoRoomError as error:
        ledger.wish(address := ledger.addresses.single(), blocks.addressed(wish, address))
        ledger.conclude(address, error.refusal, Cause.WISH)
        return address
    own = Wish(address := holding.block.value, holding.groups, *wish[2:])
    ledger.put(address, Record(own, own.groups, (holding,), State.SERVED))
    return address


def _check_required(ledger: Ledger, address: int, wish: Wish) -> None:
    if (record := ledger.records.get(address)) is None or record.refusal is None:
        return
    served, wanted = record.served(address), {group.name: group for group in record.wanted}
    for name in wish.required:
        want, has = wanted.get(name), served.get(name)
        if want and has:
            missing = {*want.receivers} ^ {*has.receivers}
            is_met = (
                missing <= wish.optional.difference(has.receivers) and want.senders == has.senders
            )
            is_met &= _promises(want) == _promises(has)
        else:
            is_met = want is has
        if not is_met:
            raise NoRoomError(record.refusal)


def _paced(
    ledger: Ledger, wishes: list[Wish], beyond: float, progress: Progress | None
) -> Iterator[tuple[Wish, Terms]]:
    """Changes first, which may free room. Then those that never share rules, and the heaviest."""
    terms, total = ledger.terms, len(wishes)
    if total > _LARGE:
        wishes = _dealt(ledger, wishes)
    weights = {id(wish): ledger.weight_of(wish.groups) for wish in wishes}

    def turn(wish: Wish) -> tuple[bool, bool, float, float, int]:
        is_new = wish.address is None or not ledger.records[wish.address].holdings
        rank = max(map(precedence, wish.groups), default=0)
        size = sum(len(group.receivers) for group in wish.groups) if ledger.smallest_first else 0
        return is_new, all(g.may_share for g in wish.groups), -rank, -weights[id(wish)], size

    wishes.sort(key=turn)
    remaining = list(accumulate(weights[id(wish)] for wish in reversed(wishes)))
    already, weights, stride = len(ledger.holdings), {}, 1 + total // _REPRICE
    for done, wish in enumerate(wishes):
        if not done % stride:
            left = total - done
            pace = (left - 1) / (already + done + total / 50)
            terms = terms._replace(horizon=pace + beyond, typical=remaining[left - 1] / left)
            if progress:
                progress(done, total)
        yield wish, terms if total > 1 else ledger.terms._replace(horizon=beyond)
    if progress:
        progress(total, total)


def _dealt(ledger: Ledger, wishes: list[Wish]) -> list[Wish]:
    """Shuffled into hands, so that demand reaches each switch evenly, as prices assume.

    Within a hand, neighbours come together. That keeps their part of a large fabric in the
    processor's cache, which saves a third of the time.
    """
    index, size = ledger.base.layout.fabric.index, min(len(wishes) // _HANDS, _FULLEST_HAND)
    places = list(range(len(wishes)))
    Random(0).shuffle(places)
    firsts = (wish.groups[0].receivers[:1] if wish.groups else () for wish in wishes)
    homes = [index.get(first[0], 0) if first else 0 for first in firsts]
    order = sorted(range(len(wishes)), key=lambda n: (places[n] // size, homes[n]))
    return [wishes[n] for n in order]
