"""Finding a route that fits, and saying why when none does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import dotted
from closcast.rules.model.route import Demand, Route
from closcast.rules.plan.ledger import Key, Ledger
from closcast.rules.route.request import Request
from closcast.trees import components

_SMALL = 512
"""Only up to this many switches is it quick to search the fabric again without its full ones."""


def find(
    ledger: Ledger, demand: Demand, old: Route | None, *, graft: bool, strict: bool = False
) -> tuple[Route, tuple[int, int] | None]:
    """The first route that fits, or else the one that lacks least, with its shortage."""
    misfits = []
    for request in _requests(ledger, demand, old if graft else None):
        route = encoded(ledger, request)
        shortage = ledger.room.shortage(route, None if strict else old)
        if shortage is None:
            return route, None
        misfits.append((route, shortage))
    return min(misfits, key=lambda misfit: misfit[1][1])


def _requests(ledger: Ledger, demand: Demand, previous: Route | None) -> Iterator[Request]:
    """From the least change and the shortest tree, to a longer tree past the full switches."""
    steerable = demand.address is not None and demand.climbs
    if previous:
        yield ledger.request(demand, previous)
    yield ledger.request(demand)
    if steerable:
        yield replace(ledger.request(demand), steered=False)
    if (roomy := _without_full_switches(ledger, demand)) is not None:
        yield replace(ledger.request(demand), steered=False, within=roomy)


def _without_full_switches(ledger: Ledger, demand: Demand) -> Fabric | None:
    """The fabric less the full switches that a demand could avoid, if its members stay joined."""
    layout, fabric, fill = ledger.layout, ledger.layout.fabric, ledger.room.load.tables
    if len(fabric.switches) > _SMALL or (layout.way_up_bits and not fabric.down):
        return None  # On a whole Clos, trees pass by full switches at no cost, and so already do.
    members = {*demand.senders, *demand.receivers}
    full = frozenset(s for s, share in enumerate(fill) if share >= 1 and s not in members)
    roomy = _without(fabric, full)
    part = components(roomy)
    return roomy if full and len({part[leaf] for leaf in members}) == 1 else None


@lru_cache(maxsize=16)
def _without(fabric: Fabric, switches: frozenset[int]) -> Fabric:
    return fabric.with_down(fabric.down.union(*(fabric.ports[s].values() for s in switches)))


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
