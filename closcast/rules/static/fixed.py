"""The static rules that no failure changes: traps, guards against forged labels, and decoders."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from closcast.rules.model import labels, priority
from closcast.rules.model.table import (
    ADVERTISEMENT,
    ANY_MULTICAST,
    ARP,
    BROADCAST,
    CONTROLLER,
    EXACT,
    ICMPV6,
    IGMP,
    IPV4,
    IPV6,
    MLD_TYPES,
    MULTICAST,
    MULTICAST_IPV6,
    SOLICITATION,
    UDP,
    Action,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    Rule,
    ToGroup,
    exactly,
    family,
)
from closcast.rules.static.bridge import last_resorts, rarp_traps
from closcast.rules.static.layout import NO_HOST, Layout


@lru_cache(maxsize=4096)
def labelled(value: int, mask: int = labels.WHOLE, in_port: int | None = None) -> Match:
    """Multicast whose source MAC has these bits."""
    return Match(in_port, IPV4, Masked(value, mask), None, None, MULTICAST)


def for_each_family(layout: Layout, rules: Iterable[Rule]) -> list[Rule]:
    """Some rules for IPv4 multicast, and the same for IPv6 where hosts have that."""
    both = list(rules)
    if layout.fabric.has_ipv6 and layout.style.bitmaps:
        both += [rule._replace(match=_as_ipv6(rule.match)) for rule in both]
    return both


@lru_cache(maxsize=4096)
def _as_ipv6(match: Match) -> Match:
    assert match.ip_dst is not None
    value, mask = (part & ~MULTICAST.mask | MULTICAST_IPV6.mask for part in match.ip_dst)
    return match._replace(eth_type=IPV6, ip_dst=Masked(value, mask))


def fixed_entries(layout: Layout, switch: int) -> Iterator[Rule | GroupEntry]:
    yield from _traps(layout, switch)
    yield from last_resorts(layout, switch)
    rules = list(_guards(layout, switch)) if layout.style.labelled else []
    if layout.style.way_up:
        any_label = labelled(layout.space, labels.SPACE_MASK)
        rules.append(Rule(layout.table, layout.priority + priority.NO_ENTRY, any_label))
    rules += _bitmap_rules(layout, switch)
    fabric, families = layout.fabric, (False, True)[: 1 + layout.fabric.has_ipv6]
    hosts = (fabric.peer(switch, link) for link in layout.host_links[switch] if link != NO_HOST)
    sources = {host: list(map(fabric.host(host).address, families)) for host in hosts}
    if layout.checks_sources(switch):
        rank = layout.priority + priority.STRANGER
        rules.append(Rule(layout.table, rank, ANY_MULTICAST, (Output(CONTROLLER),)))
        yield from _admitting(layout, switch, sources)
    if _has_chain(layout, switch):
        entries, deliveries = _wiping(layout, switch)
        yield from entries
        rules += _chain(layout, switch, deliveries)
        yield from _skipping(layout, switch, deliveries, sources)
    yield from for_each_family(layout, rules)


def learned_rules(layout: Layout) -> dict[int, list[Rule]]:
    """By leaf, what lets a learned address's packets climb, and never come back to its port.

    With them goes the trap by which it is followed to another port.
    """
    fabric = layout.fabric
    sources: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for learned in fabric.learned_addresses if layout.style.way_up else ():
        host = fabric.index[learned.host]
        if learned.ip and learned.ip not in fabric.owners and not fabric.host(host).router:
            for leaf in {leaf for leaf, _ in fabric.intact.adjacent[host]}:
                sources[leaf][host].append(learned.ip)
    rules = {s: [*_admitting(layout, s, some)] for s, some in sources.items() if layout.widths[s]}
    for leaf in filter(lambda leaf: _has_chain(layout, leaf), rules):
        rules[leaf] += _skipping(layout, leaf, _wiping(layout, leaf)[1], sources[leaf])
    for leaf, trap in rarp_traps(layout).items():
        rules.setdefault(leaf, []).append(trap)
    return rules


def decoding(layout: Layout, leaf: int, page: int) -> tuple[tuple[Action, ...], int | None]:
    """The actions and `goto` by which a leaf delivers the bitmap that a packet carries."""
    if not layout.fabric.switches[leaf].programmable:
        return (), layout.table + 1
    width = layout.widths[leaf]
    ports = layout.host_ports(leaf)[page * width : (page + 1) * width]
    return (DecodeBitmap(tuple(ports), labels.PLAIN),), None


def _traps(layout: Layout, switch: int) -> Iterator[Rule]:
    """Punts to the controller. IGMP and MLD are never forwarded, or hosts would mute each other."""
    matches, icmp_types = [Match(eth_type=IPV4, ip_proto=IGMP)], list(MLD_TYPES)
    if not layout.options.multicast_only:
        matches += [Match(eth_type=ARP)]
        icmp_types += [SOLICITATION, ADVERTISEMENT]
        if layout.host_links[switch]:
            # A DHCP client's MAC must be learned before the answer comes, and it sends no ARP.
            matches.append(Match(None, IPV4, None, UDP, Masked(0, EXACT), eth_dst=BROADCAST))
    if layout.fabric.has_ipv6 and layout.host_links[switch]:
        matches += [Match(eth_type=IPV6, ip_proto=ICMPV6, icmp_type=kind) for kind in icmp_types]
    for match in matches:
        yield Rule(layout.table, layout.priority + priority.TRAP, match, (Output(CONTROLLER),))


def _guards(layout: Layout, leaf: int) -> Iterator[Rule]:
    """Drop labels that come from hosts. A leaf that expects none at all needs one rule."""
    ports: Sequence[int | None] = list(filter(None, layout.host_ports(leaf)))
    for port in [None] if ports and leaf not in layout.style.labelled else ports:
        match = labelled(layout.space, labels.SPACE_MASK, port)
        yield Rule(layout.table, layout.priority + priority.GUARD, match)


def _admitting(layout: Layout, leaf: int, sources: Mapping[int, list[int]]) -> Iterator[Rule]:
    """A router may use any address, and has gates of its own wherever that could matter."""
    fabric, rank = layout.fabric, layout.priority + priority.ADMISSION
    mark = (labels.write(labels.ADMITTED),)
    for link in filter(NO_HOST.__ne__, layout.host_links[leaf]):
        host, port = fabric.peer(leaf, link), layout.outputs[leaf][link].port
        for source in sources.get(host, ()):
            kind = ANY_MULTICAST if family(source) == IPV4 else _as_ipv6(ANY_MULTICAST)
            own = None if fabric.host(host).router else exactly(source)
            match = Match(port, kind.eth_type, None, None, own, kind.ip_dst)
            yield Rule(layout.table, rank, match, mark, layout.table + 1)


def _bitmap_rules(layout: Layout, switch: int) -> Iterator[Rule]:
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


def _has_chain(layout: Layout, switch: int) -> bool:
    return bool(layout.widths[switch]) and not layout.fabric.switches[switch].programmable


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
    pairs = {bit: _wiped(first + bit, output.port) for bit, output in outputs.items()}
    return [entry for entry, _ in pairs.values()], {bit: to for bit, (_, to) in pairs.items()}


@lru_cache(maxsize=4096)
def _wiped(number: int, port: int) -> tuple[GroupEntry, ToGroup]:
    return GroupEntry(number, ((labels.write(labels.PLAIN), Output(port)),)), ToGroup(number)


class _Chunk(NamedTuple):
    """The few bits of one page of a bitmap that one table of a leaf's chain reads."""

    table: int
    goto: int | None
    page: int
    shift: int
    places: range

    def case(self, value: int, ignored: int = 0) -> tuple[Match, list[int]]:
        """The match on a value of its bits, and the places of the hosts that this names."""
        read = (1 << len(self.places)) - 1 ^ ignored
        match = labelled(
            self.page << labels.PAGE_SHIFT | value << self.shift,
            labels.PAGE_MASK | read << self.shift,
        )
        return match, [place for bit, place in enumerate(self.places) if value >> bit & 1]


def _chunks(layout: Layout, leaf: int) -> Iterator[_Chunk]:
    width, chunk, hosts = layout.widths[leaf], layout.chunk(leaf), len(layout.host_links[leaf])
    shifts = range(0, min(width, hosts), chunk)
    for table, shift in enumerate(shifts, start=layout.table + 1):
        goto = table + 1 if shift != shifts[-1] else None
        for page, first in enumerate(range(0, hosts, width)):
            places = range(first + shift, min(first + min(shift + chunk, width), hosts))
            yield _Chunk(table, goto, page, shift, places)


def _chain(layout: Layout, leaf: int, deliveries: dict[int, Action]) -> Iterator[Rule]:
    """Each table reads a few bits of the bitmap, delivers to those hosts, and goes on."""
    rank = layout.priority + priority.LABEL
    for chunk in _chunks(layout, leaf):
        if chunk.goto is not None and not chunk.page:
            yield Rule(chunk.table, rank, ANY_MULTICAST, (), chunk.goto)
        for match, named in map(chunk.case, range(1, 1 << len(chunk.places))):
            if all(place in deliveries for place in named):
                actions = tuple([deliveries[place] for place in named])
                yield Rule(chunk.table, rank + 1, match, actions, chunk.goto)


def _skipping(
    layout: Layout, leaf: int, deliveries: dict[int, Action], sources: Mapping[int, list[int]]
) -> Iterator[Rule]:
    """With several senders a bitmap names the sender too. So each of a host's `sources` has cases
    of its own in the chain, which ignore that host's bits.
    """
    rank, links = layout.priority + priority.LABEL + 2, layout.host_links[leaf]
    for chunk in _chunks(layout, leaf):
        owners = defaultdict[int, int](int)
        for bit, place in enumerate(chunk.places):
            if place in deliveries:
                owners[layout.fabric.peer(leaf, links[place])] |= 1 << bit
        for host, own in owners.items():
            for value in (v for v in range(1 << len(chunk.places)) if not v & own):
                match, named = chunk.case(value, own)
                actions = tuple([deliveries[place] for place in named if place in deliveries])
                for source in sources.get(host, ()):
                    base = match if family(source) == IPV4 else _as_ipv6(match)
                    own_packets = Match(*base[:4], exactly(source), base.ip_dst)
                    yield Rule(chunk.table, rank, own_packets, actions, chunk.goto)
