"""Finding a route that fits, and saying why when none does."""

from __future__ import annotations

from closcast.fabric import Group
from closcast.rules.addresses import dotted
from closcast.rules.ledger import Key, Ledger
from closcast.rules.request import Request
from closcast.rules.route import Demand, Route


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


def refusal(ledger: Ledger, group: Group, shortage: tuple[int, int] | None) -> str:
    if shortage is None:
        return no_detour(group.name)
    switch, lacking = shortage
    budget = ledger.layout.flow_budgets[switch] or 0
    return (
        f"group {group.name!r} does not fit: switch {ledger.layout.fabric.names[switch]} has a "
        f"flow budget of {budget}, and would need {budget + lacking}"
    )


def no_detour(key: Key) -> str:
    what = f"group {key!r}" if isinstance(key, str) else f"the block at {dotted(key.value)}"
    return (
        f"{what} cannot change its route without loss: that takes two spare entries "
        "on each switch of its tree, and set-field on its senders' leaves"
    )
