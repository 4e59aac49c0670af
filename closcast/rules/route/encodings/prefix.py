"""`prefix`: PEEL (Abdous et al., HotNets 2025). A label names one block of children for each tier.

Every switch holds a static rule for each aligned power-of-two block of its downward links. The
sender's leaf sends one copy for each label, written in the source MAC. An agent can write labels
itself, as destination addresses, and then no switch holds any state for its group. Where labels
cannot do the job (IPv6, a receiver reached only through another leaf, or more copies than one rule
may make) the group gets exact rules.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from closcast.errors import RefusedError
from closcast.fabric.identifiers import ip_text
from closcast.rules.model import labels, priority
from closcast.rules.model.route import Route, Traffic
from closcast.rules.model.table import IPV4, Action, Rule, SetDestination
from closcast.rules.route.encodings import exact
from closcast.rules.route.encodings.blocks import Carrier, carriers, downlinks, named_blocks
from closcast.rules.route.encodings.cover import Cover
from closcast.rules.route.entries import leaf_gates
from closcast.rules.route.request import Request
from closcast.rules.static.layout import Layout


class Labels(NamedTuple):
    """What an agent needs to multicast without a group."""

    addresses: tuple[str, ...]
    """Send one copy to each."""
    deliver_to: str
    """Receivers join this."""


def route(request: Request) -> Route:
    by_mac, _ = carriers(request.layout)
    plain = request.demand.exact or request.demand.match.eth_type != IPV4
    labelled = None if plain or by_mac is None else _labelled(request, by_mac)
    return labelled or exact.route(request)


def _labelled(request: Request, carrier: Carrier) -> Route | None:
    layout, demand = request.layout, request.demand
    address, generous = request.choose_address(), layout.options.over_cover and demand.may_stray
    rules, shares, costs = {}, defaultdict[int, float](float), []
    leaves = [leaf for part in request.parts() for leaf in part.senders]
    for leaf in leaves:
        cover = Cover.find(layout, carrier, leaf, demand.receivers, address, generous)
        if cover is None or not layout.fabric.switches[leaf].set_field:
            return None
        outputs, local = layout.outputs[leaf], layout.hosts_of(leaf, demand.receivers.get(leaf, 0))
        if len(local) + len(cover.copies) > 2 * len(outputs):
            return None
        actions: list[Action] = [outputs[link] for link in local]
        for uplink, body in cover.copies:
            actions += [labels.write(carrier.base | body), outputs[uplink]]
        rules[leaf] = leaf_gates(layout, demand, leaf, actions)
        for arc, copies in cover.arcs.items():
            shares[arc] += copies / len(leaves)
        costs.append(1 + len(local) + cover.crossings)
    links = tuple(sorted({arc >> 1 for arc in shares}))
    return Route("prefix", rules, links, costs[0], traffic=Traffic.of(shares)) if rules else None


def agent_labels(layout: Layout, sender: str, receivers: list[str], generous: bool) -> Labels:
    """The destination addresses that take a sender's packets to these hosts, once each."""
    _, carrier = carriers(layout)
    home = layout.homes.get(sender)
    others = [host for host in receivers if host != sender]
    cover = None
    if carrier and home and home[0] in layout.style.labelled:
        wanted = layout.bitmaps(others)
        turn = layout.fabric.index[sender]
        cover = Cover.find(layout, carrier, home[0], wanted, turn, generous)
    if not (carrier and home and cover) or layout.unreachable([sender], others):
        raise RefusedError(
            f"the static prefix rules cannot take {sender}'s packets to all of these receivers; "
            "create a group for them instead"
        )
    bodies = [body for _, body in cover.copies] + cover.local(own=home[1])
    return Labels(tuple(ip_text(carrier.base | body) for body in bodies), ip_text(carrier.delivery))


def static_rules(layout: Layout, switch: int) -> Iterator[Rule]:
    by_mac, by_address = carriers(layout)
    wipe = (labels.write(labels.PLAIN),) if layout.fabric.switches[switch].set_field else ()
    if by_mac and layout.fabric.tiers[switch] == 1:
        # Hosts cannot send these, so whatever a leaf sees is on its way down.
        yield from _blocks(layout, by_mac, switch, layout.table, priority.LABEL, wipe)
    elif by_mac:
        yield from _climb_or_descend(layout, by_mac, switch, priority.LABEL, ())
    if by_address:
        leaf = layout.fabric.tiers[switch] == 1
        restore = (SetDestination(by_address.delivery),) if leaf else ()
        yield from _climb_or_descend(layout, by_address, switch, priority.ADDRESS_LABEL, restore)


def _climb_or_descend(
    layout: Layout, carrier: Carrier, switch: int, rank: int, first: tuple[Action, ...]
) -> Iterator[Rule]:
    """A label climbs while it names a block for the tier above, and descends ever after."""
    tier, table, outputs = layout.fabric.tiers[switch], layout.table, layout.outputs[switch]
    if tier > carrier.height:
        return
    if tier == carrier.height:
        yield from _blocks(layout, carrier, switch, table, rank, first)
        return
    yield from _blocks(layout, carrier, switch, table + 1, rank, first)
    rank += layout.priority
    yield Rule(table, rank + 1, carrier.match(carrier.blocks[tier + 1], 0), goto=table + 1)
    via = carrier.vias[tier]
    for choice, (_, link) in enumerate(layout.uplinks[switch]):
        from_above = carrier.any._replace(in_port=outputs[link].port)
        yield Rule(table, rank + 2, from_above, goto=table + 1)
        if choice < 1 << via.width:
            yield Rule(table, rank, carrier.match(via, choice), (outputs[link],))


def _blocks(
    layout: Layout,
    carrier: Carrier,
    switch: int,
    table: int,
    rank: int,
    first: tuple[Action, ...],
) -> Iterator[Rule]:
    field, links = carrier.blocks[layout.fabric.tiers[switch]], downlinks(layout, switch)
    for code, places in named_blocks(field.width, len(links)):
        outputs = (layout.outputs[switch][links[place]] for place in places)
        yield Rule(table, layout.priority + rank, carrier.match(field, code), (*first, *outputs))
