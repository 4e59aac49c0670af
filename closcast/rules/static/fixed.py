"""The static rules that no failure changes: traps, guards against forged labels, and decoders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from closcast.rules.model import labels, priority
from closcast.rules.model.table import (
    ANY_MULTICAST,
    ARP,
    CONTROLLER,
    IGMP,
    IPV4,
    LLDP,
    MULTICAST,
    Action,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    Rule,
    ToGroup,
)
from closcast.rules.static.layout import NO_HOST, Layout


@lru_cache(maxsize=4096)
def labelled(value: int, mask: int = labels.WHOLE, in_port: int | None = None) -> Match:
    """Multicast whose source MAC has these bits."""
    return Match(in_port, IPV4, Masked(value, mask), None, None, MULTICAST)


def fixed_entries(layout: Layout, switch: int) -> Iterator[Rule | GroupEntry]:
    yield from _traps(layout)
    if layout.style.labelled:
        yield from _guards(layout, switch)
    if layout.style.way_up:
        any_label = labelled(layout.space, labels.SPACE_MASK)
        yield Rule(layout.table, layout.priority + priority.NO_ENTRY, any_label)
    yield from _bitmap_rules(layout, switch)


def decoding(layout: Layout, leaf: int, page: int) -> tuple[tuple[Action, ...], int | None]:
    """The actions and `goto` by which a leaf delivers the bitmap that a packet carries."""
    if not layout.fabric.switches[leaf].programmable:
        return (), layout.table + 1
    width = layout.widths[leaf]
    ports = layout.host_ports(leaf)[page * width : (page + 1) * width]
    return (DecodeBitmap(tuple(ports), labels.PLAIN),), None


def _traps(layout: Layout) -> Iterator[Rule]:
    """Punts to the controller. IGMP is never forwarded, or hosts would mute each other."""
    matches = [Match(eth_type=IPV4, ip_proto=IGMP)]
    if not layout.options.multicast_only:
        matches += [Match(eth_type=ARP), Match(eth_type=LLDP)]
    for match in matches:
        yield Rule(layout.table, layout.priority + priority.TRAP, match, (Output(CONTROLLER),))


def _guards(layout: Layout, leaf: int) -> Iterator[Rule]:
    """Drop labels that come from hosts. A leaf that expects none at all needs one rule."""
    ports: Sequence[int | None] = list(filter(None, layout.host_ports(leaf)))
    for port in [None] if ports and leaf not in layout.style.labelled else ports:
        match = labelled(layout.space, labels.SPACE_MASK, port)
        yield Rule(layout.table, layout.priority + priority.GUARD, match)


def _bitmap_rules(layout: Layout, switch: int) -> Iterator[Rule | GroupEntry]:
    """A leaf delivers to the hosts in a bitmap; the switch above passes it to the child named."""
    table, rank, kind = layout.table, layout.priority + priority.LABEL, layout.space | labels.BITMAP
    for link, child in layout.relays[switch].items():
        match = labelled(kind | child, labels.KIND_MASK | labels.CHILD_MASK)
        yield Rule(table, rank, match, (layout.outputs[switch][link],))
    if not layout.widths[switch]:
        return
    if layout.fabric.switches[switch].programmable:
        for page in range(-(-len(layout.host_links[switch]) // layout.widths[switch])):
            match = labelled(kind | page << labels.PAGE_SHIFT, labels.KIND_MASK | labels.PAGE_MASK)
            yield Rule(table, rank, match, *decoding(layout, switch, page))
    else:
        yield Rule(table, rank, labelled(kind, labels.KIND_MASK), *decoding(layout, switch, 0))
        entries, deliveries = _wiping(layout, switch)
        yield from entries
        yield from _decode_by_chain(layout, switch, deliveries)


def _wiping(layout: Layout, leaf: int) -> tuple[list[GroupEntry], dict[int, Action]]:
    """The group entries of a leaf, and for each bit of its bitmaps the action that delivers.

    A bridge on the host would learn every label as a MAC address. Later tables still need the
    label, so only a group entry, which works on a copy, can wipe it.
    """
    links, first = layout.host_links[leaf], layout.options.first_group_id
    outputs = {bit: layout.outputs[leaf][x] for bit, x in enumerate(links) if x != NO_HOST}
    budget = layout.group_budgets[leaf]
    if not layout.fabric.switches[leaf].set_field or (budget is not None and budget < len(links)):
        return [], {**outputs}
    wipe = labels.write(labels.PLAIN)
    entries = [GroupEntry(first + bit, ((wipe, output),)) for bit, output in outputs.items()]
    return entries, {bit: ToGroup(first + bit) for bit in outputs}


def _decode_by_chain(layout: Layout, leaf: int, deliveries: dict[int, Action]) -> Iterator[Rule]:
    """Each table reads a few bits of the bitmap, delivers to those hosts, and goes on."""
    width, chunk, links = layout.widths[leaf], layout.chunk(leaf), layout.host_links[leaf]
    rank = layout.priority + priority.LABEL
    shifts = range(0, min(width, len(links)), chunk)
    for table, shift in enumerate(shifts, start=layout.table + 1):
        goto = table + 1 if shift != shifts[-1] else None
        if goto is not None:
            yield Rule(table, rank, ANY_MULTICAST, (), goto)
        for page, first in enumerate(range(0, len(links), width)):
            places = range(first + shift, min(first + min(shift + chunk, width), len(links)))
            whole, owners = (1 << len(places)) - 1, defaultdict[int, int](int)
            for bit, place in enumerate(places):
                if place in deliveries:
                    owners[layout.fabric.peer(leaf, links[place])] |= 1 << bit
            # With several senders a bitmap names the sender too, so each host has cases of its
            # own, which ignore its bits.
            for sender, own in (None, 0), *owners.items():
                for value in (v for v in range(sender is None, whole + 1) if not v & own):
                    match = labelled(
                        page << labels.PAGE_SHIFT | value << shift,
                        labels.PAGE_MASK | (whole ^ own) << shift,
                    )
                    named = [p for i, p in enumerate(places) if value >> i & 1]
                    actions = tuple([deliveries[p] for p in named if p in deliveries])
                    if sender is not None:
                        match = match._replace(ipv4_src=layout.sources[sender])
                        yield Rule(table, rank + 2, match, actions, goto)
                    elif len(actions) == len(named):
                        yield Rule(table, rank + 1, match, actions, goto)
