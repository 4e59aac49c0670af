"""Finding a draft the cheapest route that fits: its demand, its address, the requests to try."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from closcast.fabric import Fabric, Group, Host
from closcast.fabric.identifiers import ip_text, is_ipv6, number, scope
from closcast.rules.model.addresses import ANYWHERE
from closcast.rules.model.route import Demand, Route, nothing
from closcast.rules.model.table import EXACT, Masked, exactly
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.pairs import Ground
from closcast.rules.plan.record import Draft, Holding, NoRoomError, Refusal
from closcast.rules.route.entries import by_port, gate
from closcast.rules.route.reducers import off_partial_sums
from closcast.rules.route.request import Request
from closcast.rules.route.reservations import claim_of, is_arc, pool_of
from closcast.rules.route.room import FULL, Entries, Room, Terms
from closcast.rules.static.layout import Layout
from closcast.trees.plugin import OwnCodeError

_SUMMITS_COMPARED = 3
_NO_LINKS = frozenset[int]()
_NOWHERE = Ground()
_DEAR = 2
"""A toll that may be worth another link."""


class _Candidate(NamedTuple):
    request: Request
    route: Route
    lacks: dict[int, int]
    meets: Ground
    """Where it meets the groups that it must keep apart from."""


def find_holding(
    ledger: Ledger, draft: Draft, previous: Route | None, had: Entries, terms: Terms
) -> Holding:
    """Raises NoRoomError for the route that comes nearest to fitting. `had` is as for `lacks`.

    A group on which a user's code fails has no route either, which concerns no other group.
    """
    try:
        return _search(ledger, draft, previous, had, terms)
    except OwnCodeError as error:
        if ledger.mishaps is None:
            raise
        ledger.mishaps[draft.groups[0].name] = error
        raise NoRoomError(Refusal(f"has no route: {error}")) from None


def _search(
    ledger: Ledger, draft: Draft, previous: Route | None, had: Entries, terms: Terms
) -> Holding:
    layout, room, weight = terms.layout, ledger.room, ledger.weight_of(draft.groups)
    if not draft.avoid <= layout.fabric.down:
        layout = _avoiding(layout, draft.avoid)
    group, demand, rivals = draft.groups[0], demand_of(layout, draft, weight), _NOWHERE
    load = room.load(weight, had, terms)
    pooled = room.reservations.pooled(pool_of(group)) if group.rate else {}
    load.surcharge = room.surcharge(group.rate, had, pooled, terms, both_ways=demand.sole is None)
    if is_paired := group.name in ledger.pairs.opposed:
        demand = demand._replace(climbs=False, exact=True)
        rivals = ledger.pairs.ground(layout.fabric, group.name)
        load.surcharge = _keeping_off(layout.fabric, rivals, load.surcharge, terms)
    if layout.fabric.reducers:
        load.surcharge = off_partial_sums(terms.layout.fabric, group, load.surcharge)
    load.thorough |= bool(load.surcharge) or weight > room.busy / 50 or is_broadcast(group)
    load.peak = yardstick(group, weight, load.peak)
    first = Request(layout, demand, load, terms.way_up, ledger.algorithm)
    found: list[_Candidate] = []
    for request in _requests(ledger, first, previous, terms, found, (group, rivals)):
        route = nothing() if draft.shut else ledger.encoding.route(request)
        if demand.specific or (layout.style.way_up and (group.rate or is_paired)):
            _guard(request, draft, route)
        lacks, meets = room.lacks(route.entries, had, terms), rivals
        if group.rate:
            lacks |= room.overbooked(claim_of(layout.fabric, group, route), had, pooled, terms)
        if rivals.links:
            meets = rivals & Ground.of(layout.fabric, route.links)
        found.append(_Candidate(request, route, lacks, meets))
        if not (lacks or meets.size) and (
            request.previous or not (terms.thorough or route.waste or _dear(room, group, found[-1]))
        ):
            break
    request, route, lacks, meets = _best(terms, found)
    if meets.size and not terms.together:
        raise NoRoomError(Refusal("has no way that keeps it apart"))
    if lacks:
        needs = route.entries.items()
        raise ledger.no_room(lacks, crowded=(s for s, n in needs if n >= room.free(s, terms)))
    assert request.demand.address is not None
    block, down = request.demand.address, layout.fabric.down
    # Off a Clos, a tree that grows branch by branch may drift from the best.
    route.is_detour = bool(down or request.avoid or (request.previous and not terms.way_up))
    groups = draft.groups if draft.block else (draft.groups[0].at(ip_text(block.value)),)
    avoid = down if down and _is_cut_off(layout, draft) else _NO_LINKS
    return Holding(groups, block, route, weight, draft.loose, draft.shut, avoid, draft.is_over)


def demand_of(layout: Layout, draft: Draft, weight: float) -> Demand:
    group, fabric = draft.groups[0], layout.fabric
    hosts, sending, sole = group.receivers, group.senders, group.sole_sender
    if draft.loose:
        hosts = tuple(dict.fromkeys(host for each in draft.groups for host in each.receivers))
        lists = [each.senders or () for each in draft.groups]
        sending = tuple(dict.fromkeys(h for some in lists for h in some)) if all(lists) else None
    receivers, senders, node = layout.bitmaps(hosts), layout.everyone, None
    address, specific = draft.block.value if draft.block else 0, group.source_specific
    ported = sending is not None and (specific or group.private)
    source = exactly(number(group.source_address)) if group.source_address else None
    if sending is not None:
        senders = receivers if sole is None and sending == hosts else layout.bitmaps(sending)
    climbs = len(draft.groups) == 1
    if sole in fabric.host_names:
        host = fabric.host(node := fabric.index[sole])
        # Only its port tells a router's packets, and those that have a link-local source.
        ported |= host.router or scope(address) == 2
        if source is None and (specific or not ported):
            source = _source(host, is_ipv6(address))
        for leaf, bit in senders.items():
            if left := receivers.get(leaf, 0) & ~bit:
                receivers[leaf] = left
            else:
                receivers.pop(leaf, None)
        # Whoever can climb under the sender's address can send to the group. Only a router is
        # trusted with that, and only if it would not get its own packets back.
        for leaf, bits in layout.unchecked.items():
            climbs &= bool(layout.widths[leaf]) and not receivers.get(leaf, 0) & bits
    # Static rules go by the address, and not by where there is room, so no reservation uses them.
    reserves = bool(group.rate)
    climbs &= layout.style.way_up and not (ported or reserves)
    ported |= node is not None
    traits = specific, ported, climbs, group.may_share, group.exact or reserves, reserves
    return Demand(senders, receivers, draft.block, weight, node, source, *traits)


def _requests(
    ledger: Ledger,
    first: Request,
    previous: Route | None,
    terms: Terms,
    found: list[_Candidate],
    subject: tuple[Group, Ground],
) -> Iterator[Request]:
    """From the least change and the shortest tree, to a longer tree past what is full or dear."""
    if previous is not None:
        yield replace(first, previous=previous, trees={})
    yield _addressed(ledger, first, _SUMMITS_COMPARED)
    demand, lacks = first.demand, found[-1].lacks
    if demand.address is None and demand.sole is None and terms.way_up and lacks:
        yield _addressed(ledger, replace(first, trees={}), len(terms.way_up.lanes))
    elif demand.address and demand.sole is not None and demand.climbs:
        yield replace(first, contrary=True, trees={})
    if not terms.detours:
        return
    (group, rivals), fabric = subject, first.layout.fabric
    members = demand.senders.keys() | demand.receivers.keys()
    tried = None
    for _ in range(2):
        request, route, lacks, meets = _best(terms, found)
        full = (lacks.keys() | terms.barred & route.entries.keys()) - members
        # No way round helps while a member's own leaf lacks room, and nobody will make any there.
        is_stuck = any(request.price(leaf) >= FULL for leaf in members & lacks.keys())
        if not (full or meets.size) or is_stuck:
            break
        links = {~resource >> 1 for resource in full if is_arc(resource)}
        if not all(fabric.is_switch(max(fabric.ends[link])) for link in links):
            break
        before = request.avoid or _NOWHERE
        avoid = links.union(before[0]), full.union(before[1], terms.barred - members)
        avoid = avoid[0] | meets.links, avoid[1] | (rivals.switches if meets.size else set())
        if avoid == tried:
            break
        yield replace(request, previous=None, avoid=(tried := avoid), trees={})
    best = _best(terms, found)
    if not best.request.avoid and (dear := _dear(ledger.room, group, best)):
        yield replace(best.request, previous=None, avoid=(dear, ()), may_transit=False, trees={})


def may_lengthen(room: Room, group: Group, route: Route) -> bool:
    """Whether a group would take more links to keep off its busiest.

    Weights say nothing of real traffic until they near the links' rates, but a job's broadcast
    fills whichever link it has.
    """
    arcs, reserved = route.traffic.arcs, room.reservations.taken
    return (
        is_broadcast(group)
        or any(room.arcs[arc] >= room.busy for arc in arcs)
        or not (group.rate or reserved.keys().isdisjoint(arcs))
    )


def _dear(room: Room, group: Group, found: _Candidate) -> set[int]:
    """The links of one sender's tree that a second uplink might spare."""
    load, busy = found.request.load, 0 if is_broadcast(group) else room.busy
    if found.request.demand.sole is None or not (load.surcharge or room.peak + load.weight >= busy):
        return set()
    return {
        arc >> 1
        for arc, share in found.route.traffic.items()
        if (load.surcharge and load.surcharge(arc))
        or (
            load.arcs[arc] + load.weight * load.slowness[arc] >= busy
            and load.toll([arc], share) > _DEAR
        )
    }


def is_broadcast(group: Group) -> bool:
    return group.job and group.sole_sender is not None


def yardstick(group: Group, weight: float, peak: float) -> float:
    """What a group's tolls are measured against. One broadcast fills a link, whatever the peak."""
    return max(min(peak, weight), peak / 4) if is_broadcast(group) else peak


def _keeping_off(
    fabric: Fabric, ground: Ground, others: Callable[[int], float] | None, terms: Terms
) -> Callable[[int], float]:
    fine = FULL * (1e-4 if terms.together else 1e3)

    def surcharge(arc: int) -> float:
        meets = arc >> 1 in ground.links or not ground.switches.isdisjoint(fabric.ends[arc >> 1])
        return fine * meets + (others(arc) if others else 0)

    return surcharge


def _addressed(ledger: Ledger, request: Request, summits: int) -> Request:
    """A new address leads up along its only sender's tree, or to a summit that has room."""
    demand, way_up, steering = request.demand, request.way_up, ANYWHERE
    if demand.address:
        return request
    if way_up and demand.climbs and demand.sole is not None:
        for part in request.parts():
            steering = way_up.along(*request.tree(part))
    elif way_up and demand.climbs and (lanes := way_up.lanes):
        turn, tables = ledger.addresses.turn, request.load.tables
        some = [lanes[(turn + step) % len(lanes)] for step in range(summits)]
        steering = min(some, key=lambda lane: tables[lane[0]])[1]
    address = ledger.addresses.single(steering, way_up.planes.spread.shift if way_up else 0)
    demand = Demand(demand.senders, demand.receivers, Masked(address, EXACT), *demand[3:])
    return Request(
        request.layout, demand, request.load, way_up, ledger.algorithm, trees=request.trees
    )


def _best(terms: Terms, found: list[_Candidate]) -> _Candidate:
    return min(found, key=partial(_burden, terms)) if found[1:] else found[0]


def _burden(terms: Terms, found: _Candidate) -> tuple[bool, bool, float]:
    request, route, lacks, meets = found
    entries = sum([request.price(switch) * count for switch, count in route.entries.items()])
    toll = sum([request.load.toll([arc], share) for arc, share in route.traffic.items()])
    short = sum([min(lack, 100) for lack in lacks.values()])
    burden = route.cost + max(entries, route.price) + toll + short
    return bool(meets.size) > terms.together, bool(lacks) > terms.buys, burden


def _guard(request: Request, draft: Draft, route: Route) -> None:
    """Give a group a gate wherever its senders are plugged in, if only one that drops.

    A source-specific group's packets then never fall to the other group at its address. Open
    entries cannot tell the two apart, so a receiver that forges the source is stopped too. And the
    packets of a group with a rate or a rival never take the way up, which is not theirs to load.
    """
    layout, fabric, group = request.layout, request.layout.fabric, draft.groups[0]
    names = {
        *(group.senders or fabric.host_names),
        *(fabric.routers if group.source_address else ()),
    }
    hosts = sorted(fabric.index[name] for name in names & fabric.host_names)
    inlets = [pair for host in hosts for pair in fabric.intact.adjacent[host]]
    match, is_ported = request.demand.match, request.demand.by_port
    matches = [(s, by_port(layout, match, s, link) if is_ported else match) for s, link in inlets]
    if draft.is_over and route.is_open:
        leaves = request.demand.receivers.keys() - request.demand.senders.keys()
        matches += [(leaf, request.demand.match) for leaf in sorted(leaves)]
    specific = group.source_specific
    route.guard((s, gate(layout, match, specific, ())) for s, match in dict.fromkeys(matches))


def _is_cut_off(layout: Layout, draft: Draft) -> bool:
    if not layout.absent:
        return False
    lists = [hosts for group in draft.groups for hosts in (group.receivers, group.senders)]
    return any(hosts is None or not layout.absent.isdisjoint(hosts) for hosts in lists)


@lru_cache(maxsize=1 << 16)
def _source(host: Host, ipv6: bool) -> Masked:
    return exactly(host.address(ipv6))


@lru_cache(maxsize=4)
def _avoiding(layout: Layout, links: frozenset[int]) -> Layout:
    return layout.on(layout.fabric.with_down(layout.fabric.down | links))
