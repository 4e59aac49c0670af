"""Finding a record a route that fits: its demand, and the requests to try for it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from closcast.fabric import Fabric
from closcast.fabric.identifiers import is_ipv6, number, scope
from closcast.rules.model.route import Demand, Route, Rules, nothing
from closcast.rules.model.table import exactly
from closcast.rules.plan.ledger import Ledger, NoRoomError, Record, sole_sender
from closcast.rules.route.entries import gate_by_port
from closcast.rules.route.request import Request
from closcast.rules.static.layout import Layout
from closcast.trees import components

_SMALL = 512
"""Only up to this many switches is it quick to search the fabric again without its full ones."""


def demand_of(layout: Layout, record: Record) -> Demand:
    group = record.groups[0]
    hosts, sending, sole = group.receivers, group.senders, sole_sender(group)
    if record.loose:
        hosts = tuple(dict.fromkeys(host for each in record.groups for host in each.receivers))
        senders = [each.senders or () for each in record.groups]
        sending = (
            tuple(dict.fromkeys(h for some in senders for h in some)) if all(senders) else None
        )
    receivers = layout.bitmaps(hosts)
    demand = Demand(layout.everyone, receivers, record.block, record.weight)
    demand.may_stray, demand.exact = group.may_share, group.exact
    if sending is None:
        return demand
    demand.senders = receivers if sole is None and sending == hosts else layout.bitmaps(sending)
    demand.specific, demand.by_port = group.source_specific, group.source_specific or group.private
    fabric, address = layout.fabric, record.block.value if record.block else 0
    if demand.specific:
        guarded = dict.fromkeys((*sending, *(fabric.routers if group.source_address else ())))
        demand.guarded = tuple(fabric.index[name] for name in guarded if name in fabric.host_names)
    if group.source_address:
        demand.source = exactly(number(group.source_address))
    if sole in fabric.host_names:
        demand.sole = fabric.index[sole]
        host = fabric.host(demand.sole)
        # Only its port tells a router's packets, and those that have a link-local source.
        demand.by_port |= host.router or scope(address) == 2
        if demand.source is None and (demand.specific or not demand.by_port):
            demand.source = exactly(host.address(is_ipv6(address)))
        for leaf, bit in demand.senders.items():
            if left := receivers.get(leaf, 0) & ~bit:
                receivers[leaf] = left
            else:
                receivers.pop(leaf, None)
    return demand


def request_for(ledger: Ledger, layout: Layout, demand: Demand, colour: int = 0) -> Request:
    room, price = ledger.room, ledger.room.price(demand.weight)
    way_up = ledger.base.way_up
    return Request(layout, demand, way_up, room, ledger.algorithm, ledger.addresses, price, colour)


def find_route(
    ledger: Ledger, draft: Record, previous: Route | None, had: Rules | None, colour: int
) -> tuple[Route, Demand]:
    """The first route that fits. `had` is as for `Room.shortage`."""
    layout = ledger.layout_avoiding(draft.avoid)
    demand, least = demand_of(layout, draft), None
    for request in _requests(ledger, request_for(ledger, layout, demand, colour), previous):
        demand.address = draft.block
        route = encoded(ledger, request)
        shortage = ledger.room.shortage(route, had)
        if shortage is None:
            return route, demand
        least = shortage if least is None or shortage.entries < least.entries else least
    assert least is not None
    raise NoRoomError(ledger.refusal(least), draft.name)


def encoded(ledger: Ledger, request: Request) -> Route:
    route, demand = ledger.encoding.route(request), request.demand
    request.choose_address()
    route.weight = demand.weight
    route.damaged = bool(request.layout.fabric.down or (request.previous or route).damaged)
    return _guarded(request.layout, demand, route) if demand.specific else route


def closed_gates(ledger: Ledger, record: Record) -> Route:
    """The route of a source-specific group that reaches nobody."""
    return _guarded(ledger.layout, demand_of(ledger.layout, record), nothing())


def _guarded(layout: Layout, demand: Demand, route: Route) -> Route:
    """Give a source-specific group a gate on every port of its senders, if only one that drops.

    Its packets then never fall to the other group at its address, whichever link they come by.
    """
    for link in (link for host in demand.guarded for link in layout.fabric.ports[host].values()):
        leaf = min(layout.fabric.ends[link])
        if layout.fabric.is_switch(leaf):
            gate, rules = gate_by_port(layout, demand, leaf, link, ()), route.rules.get(leaf, ())
            if all(rule.key != gate.key for rule in rules):
                route.rules[leaf] = (*rules, gate)
    return route


def _requests(ledger: Ledger, request: Request, previous: Route | None) -> Iterator[Request]:
    """From the least change and the shortest tree, to a longer tree past the full switches."""
    if previous is None:
        yield request
    else:
        yield request.varied(previous=previous)
        yield request.varied()
    if request.way_up:
        yield request.varied(thorough=True)
    if (roomy := _without_full_switches(request)) is not None:
        yield request.varied(thorough=True, within=roomy)


def _without_full_switches(request: Request) -> Fabric | None:
    """The fabric less the full switches that a demand could avoid, if its members stay joined."""
    fabric, demand = request.layout.fabric, request.demand
    if len(fabric.switches) > _SMALL or (max(fabric.tiers) > 1 and not fabric.down):
        return None  # On a whole Clos, trees pass by full switches at no cost, and so already do.
    members, fill = {*demand.senders, *demand.receivers}, request.room.load.tables
    full = frozenset(s for s, share in enumerate(fill) if share >= 1 and s not in members)
    roomy = _without(fabric, full)
    part = components(roomy)
    return roomy if full and len({part[leaf] for leaf in members}) == 1 else None


@lru_cache(maxsize=16)
def _without(fabric: Fabric, switches: frozenset[int]) -> Fabric:
    return fabric.with_down(fabric.down.union(*(fabric.ports[s].values() for s in switches)))
