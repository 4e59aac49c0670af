"""Static rules: those that belong to no group.

They trap control packets, refuse forged labels, decode bitmaps, and carry groups upward.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from closcast.rules.model import labels, priority
from closcast.rules.model.table import (
    ARP,
    CONTROLLER,
    IGMP,
    IPV4,
    LLDP,
    Action,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    Rule,
    ToGroup,
)
from closcast.rules.static.layout import ANY_MULTICAST, MULTICAST, Layout


@lru_cache(maxsize=4096)
def labelled(value: int, mask: int) -> Match:
    """Multicast whose source MAC has these bits."""
    return Match(None, IPV4, Masked(value, mask), None, None, MULTICAST)


def traps(layout: Layout) -> Iterator[Rule]:
    """Punts to the controller. IGMP is never forwarded, or hosts would mute each other."""
    matches = [Match(eth_type=IPV4, ip_proto=IGMP)]
    if not layout.options.multicast_only:
        matches += [Match(eth_type=ARP), Match(eth_type=LLDP)]
    for match in matches:
        yield Rule(layout.table, layout.priority + priority.TRAP, match, (Output(CONTROLLER),))


def guards(layout: Layout, leaf: int, *, expects_labels: bool) -> Iterator[Rule]:
    """Drop labels that come from hosts. A leaf that expects none at all needs one rule."""
    any_label = labelled(layout.space, labels.SPACE_MASK)
    ports = [layout.outputs[leaf][link].port for link in layout.host_links[leaf]]
    matches = [any_label._replace(in_port=port) for port in ports]
    for match in [any_label] if ports and not expects_labels else matches:
        yield Rule(layout.table, layout.priority + priority.GUARD, match)


def way_up(layout: Layout, switch: int) -> Iterator[Rule]:
    """Send a group that has no entry here up the link that its address picks.

    Entries mark what they send to other entries as PLAIN. Such a packet never climbs, so a
    half-installed route drops packets but cannot loop them.
    """
    table, base = layout.table, layout.priority
    yield Rule(table, base + priority.NO_ENTRY, labelled(*labels.IS_PLAIN))
    for choice, (_, link) in enumerate(layout.uplinks[switch]):
        if link not in layout.fabric.down:
            bits = layout.way_up_match(switch, choice)
            address = Masked(MULTICAST.value | bits.value, MULTICAST.mask | bits.mask)
            match = Match(eth_type=IPV4, ipv4_dst=address)
            yield Rule(table, base + priority.WAY_UP, match, (layout.outputs[switch][link],))


def bitmap_rules(layout: Layout, switch: int) -> Iterator[Rule | GroupEntry]:
    """A leaf delivers to the hosts in a bitmap; the switch above passes it to the child named."""
    table, rank, kind = layout.table, layout.priority + priority.LABEL, layout.space | labels.BITMAP
    for link, child in layout.relays[switch].items():
        match = labelled(kind | child, labels.KIND_MASK | labels.CHILD_MASK)
        yield Rule(table, rank, match, (layout.outputs[switch][link],))
    if layout.widths[switch] and layout.fabric.switches[switch].programmable:
        yield from _decode_in_pipeline(layout, switch)
    elif layout.widths[switch]:
        yield Rule(table, rank, labelled(kind, labels.KIND_MASK), goto=table + 1)
        entries, deliveries = wiping(layout, switch)
        yield from entries
        yield from _decode_by_chain(layout, switch, deliveries)


def wiping(layout: Layout, leaf: int) -> tuple[list[GroupEntry], list[Action]]:
    """For each host of a leaf, the action that delivers to it, and the group entries these use.

    A bridge on the host would learn every label as a MAC address. Later tables still need the
    label, so only a group entry, which works on a copy, can wipe it.
    """
    outputs = [layout.outputs[leaf][link] for link in layout.host_links[leaf]]
    budget = layout.group_budgets[leaf]
    if not layout.fabric.switches[leaf].set_field or (budget is not None and budget < len(outputs)):
        return [], [*outputs]
    entries = [
        GroupEntry(number, ((labels.write(labels.PLAIN), output),))
        for number, output in enumerate(outputs, start=layout.options.first_group_id)
    ]
    return entries, [ToGroup(entry.id) for entry in entries]


def _decode_in_pipeline(layout: Layout, leaf: int) -> Iterator[Rule]:
    ports = [layout.outputs[leaf][link].port for link in layout.host_links[leaf]]
    width = layout.widths[leaf]
    for page, first in enumerate(range(0, len(ports), width)):
        label = layout.space | labels.BITMAP | page << labels.PAGE_SHIFT
        match = labelled(label, labels.KIND_MASK | labels.PAGE_MASK)
        decode = DecodeBitmap(tuple(ports[first : first + width]), labels.PLAIN)
        yield Rule(layout.table, layout.priority + priority.LABEL, match, (decode,))


def _decode_by_chain(layout: Layout, leaf: int, deliveries: Sequence[Action]) -> Iterator[Rule]:
    """Each table reads a few bits of the bitmap, delivers to those hosts, and goes on."""
    width, chunk = layout.widths[leaf], layout.chunk(leaf)
    rank = layout.priority + priority.LABEL
    shifts = range(0, min(width, len(deliveries)), chunk)
    for table, shift in enumerate(shifts, start=layout.table + 1):
        goto = table + 1 if shift != shifts[-1] else None
        if goto is not None:
            yield Rule(table, rank, ANY_MULTICAST, goto=goto)
        for page, first in enumerate(range(0, len(deliveries), width)):
            places = range(first + shift, min(first + min(shift + chunk, width), len(deliveries)))
            for value, mask, sender in _cases(len(places)):
                match = labelled(
                    page << labels.PAGE_SHIFT | value << shift, labels.PAGE_MASK | mask << shift
                )
                actions = tuple(deliveries[p] for i, p in enumerate(places) if value >> i & 1)
                if sender is None:
                    yield Rule(table, rank + 1, match, actions, goto)
                else:
                    host = layout.fabric.peer(leaf, layout.host_links[leaf][places[sender]])
                    own = match._replace(ipv4_src=layout.sources[host])
                    yield Rule(table, rank + 2, own, actions, goto)


def _cases(bits: int) -> Iterator[tuple[int, int, int | None]]:
    """(value, mask, sender) for each rule of one table.

    With several senders a bitmap names the sender too, so each host has cases of its own that
    ignore its bit.
    """
    whole = (1 << bits) - 1
    for value in range(1, whole + 1):
        yield value, whole, None
    for sender in range(bits):
        for value in range(whole + 1):
            if not value >> sender & 1:
                yield value, whole ^ 1 << sender, sender
