"""Closing the way up, so that what is sent to no group cannot crowd the links that are reserved.

A leaf cannot tell such a packet from one whose gate lies higher. So while some link is reserved and
no gate does lie higher, the leaves drop whatever meets none of their own. Their rules stay in
place, so the way opens again without any room, ahead of the first route that climbs.
"""

from __future__ import annotations

from closcast.rules.model.update import WAY_UP
from closcast.rules.order.moves import TURN, Move
from closcast.rules.order.sequencer import Booking
from closcast.rules.plan.ledger import Ledger


def follow_routes(ledger: Ledger) -> None:
    """Open or close it, as the routes and the reservations now require."""
    old = ledger.base
    closed = bool(old.way_up and ledger.room.reservations.taken and not ledger.climbers)
    if closed == old.is_closed:
        return
    ledger.rebase(new := old.with_way_up(closed=closed))
    if ledger.bookings is not None:
        move, fabric = Move(), new.layout.fabric
        for s in range(len(fabric.switches)):
            pairs = zip(old.varying(s), new.varying(s), strict=True)
            move.edits[TURN] += [(s, rule, False) for was, rule in pairs if was != rule]
        ledger.bookings.append(Booking([move], fabric.names, (WAY_UP,), (), {}, is_joint=closed))
