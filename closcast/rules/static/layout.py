"""What the rules of every group may take for granted about the switches.

A layout numbers each leaf's hosts and each switch's uplinks, and records which switches hold the
static rules that decode labels. Those parts ignore failures, so labels keep their meaning.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from closcast.fabric import Fabric, LearnedAddress
from closcast.rules.model import labels
from closcast.rules.model.route import Bitmaps
from closcast.rules.model.table import Output
from closcast.rules.options import Options
from closcast.trees import components

NO_HOST = NO_SPINE = -1
MOST_TABLES = 1 + labels.BITMAP_BITS


def tightest(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


class Bridging(IntEnum):
    """How a frame gets to its MAC, where no route takes it there. See `bridge`."""

    NONE = 0
    """It does not: leaves deliver by IP address."""
    BY_DAEMON = 1
    BY_TREE = 2
    SORTING = 3
    """By the tree, which ARP's answers too leave only at their MAC's port. See `answers`."""


@dataclass(frozen=True, slots=True)
class Style:
    """Which static machinery the switches have room for."""

    way_up: bool = False
    """Packets climb until they meet a gate, so routes are marked and not open."""
    labelled: frozenset[int] = frozenset()
    """The switches that decode labels."""
    bitmaps: bool = False
    """Those labels are bitmaps."""
    resolves: bool = False
    """Declared hosts' ARP and neighbour discovery need no daemon."""
    bridging: Bridging = Bridging.NONE


class Layout:
    """`host_order` gives, by leaf name, the port of each bit that must keep its meaning, or 0."""

    def __init__(
        self, fabric: Fabric, options: Options, host_order: Mapping[str, Sequence[int]]
    ) -> None:
        self.options = options
        self.table, self.priority = options.first_table, options.first_priority
        self.programmable = any(switch.programmable for switch in fabric.switches)
        self.space = labels.free_space(host.mac for host in fabric.hosts)
        switches = range(len(fabric.switches))
        self.flow_budgets = [tightest(s.flow_budget, options.flow_budget) for s in fabric.switches]
        self.group_budgets = [
            tightest(s.group_budget, options.group_budget) for s in fabric.switches
        ]
        outputs = {port: Output(port) for port in {p for s in switches for p in fabric.ports[s]}}
        self.outputs = [
            {link: outputs[port] for port, link in fabric.ports[s].items()} for s in switches
        ]
        """For each switch, link -> the action that sends on it."""
        self.host_links = [
            _host_links(fabric.intact, s, host_order.get(fabric.names[s], ())) for s in switches
        ]
        """For each switch, the link of each bit of its bitmaps. A host that left leaves NO_HOST."""
        self._see(fabric)
        self._adopt(Style())

    def on(self, fabric: Fabric) -> Layout:
        """This layout with other links down."""
        other = copy.copy(self)
        other._see(fabric)
        return other

    def hosting(self, learned_addresses: Iterable[LearnedAddress]) -> Layout:
        other = copy.copy(self)
        other.fabric = self.fabric.with_learned_addresses(learned_addresses)
        return other

    def styled(self, style: Style) -> Layout:
        other = copy.copy(self)
        other._adopt(style)
        return other

    @cached_property
    def uplinks(self) -> list[list[tuple[int, int]]]:
        """Each switch's (parent, link) pairs, sorted by the first top switch above each."""
        fabric = self.fabric.intact
        switches, tiers = range(len(fabric.switches)), fabric.tiers
        uplinks: list[list[tuple[int, int]]] = [[] for _ in switches]
        summit = list(switches)
        for s in sorted(switches, key=lambda s: -tiers[s]):
            above = [(peer, link) for peer, link in fabric.adjacent[s] if tiers[peer] > tiers[s]]
            uplinks[s] = sorted(above, key=lambda uplink: (summit[uplink[0]], uplink))
            if above:
                summit[s] = summit[uplinks[s][0][0]]
        return uplinks

    def tables(self, switch: int, most: int | None = MOST_TABLES) -> int:
        """How many tables we may use in a switch, of the `most` that labels can need."""
        own = self.fabric.switches[switch].tables
        left = None if own is None else own - self.table
        return tightest(left, self.options.table_count, 255 - self.table, most) or 0

    def chunk(self, leaf: int) -> int:
        """How many bits of a bitmap each table of a leaf's decoding chain reads."""
        bits = min(len(self.host_links[leaf]), labels.BITMAP_BITS)
        return min(4, -(-bits // (self.tables(leaf) - 1)))

    def bitmap_width(self, leaf: int) -> int:
        """How many hosts one label can name on a leaf; 0 if it cannot decode them all."""
        hosts = len(self.host_links[leaf])
        if not hosts or self.tables(leaf) < 2:
            return 0
        width = labels.BITMAP_BITS
        if not self.fabric.switches[leaf].programmable:
            width = min(width, self.chunk(leaf) * (self.tables(leaf) - 1))
        return width if hosts <= width * labels.PAGES else 0

    def checks_sources(self, leaf: int) -> bool:
        """What climbs from a leaf may come back down, and the leaf then keeps it from its sender's
        port by its source address. So only the addresses known at a port may climb from there.
        """
        return self.style.way_up and bool(self.widths[leaf])

    def host_ports(self, leaf: int) -> list[int]:
        """The port of each bit of a leaf's bitmaps, or 0."""
        outputs = self.outputs[leaf]
        return [0 if link == NO_HOST else outputs[link].port for link in self.host_links[leaf]]

    def hosts_of(self, leaf: int, bits: int) -> list[int]:
        """The links to the hosts that a bitmap names."""
        links, found = self.host_links[leaf], []
        while bits:
            lowest = bits & -bits
            found.append(links[lowest.bit_length() - 1])
            bits ^= lowest
        return found

    def bitmaps(self, hosts: Iterable[str]) -> Bitmaps:
        """Leaf -> the bitmap of these hosts on it. Hosts with no live link are left out."""
        found: Bitmaps = {}
        for leaf, bit in filter(None, map(self.homes.get, hosts)):
            if leaf in found:
                found[leaf] |= bit
            else:
                found[leaf] = bit
        return found

    def by_part(self, hosts: Bitmaps) -> dict[int, Bitmaps]:
        """Some hosts, split by the part of the fabric that they are in."""
        parts: dict[int, Bitmaps] = {}
        for leaf, bits in hosts.items():
            parts.setdefault(self.component[leaf], {})[leaf] = bits
        return parts

    def unreachable(self, senders: Iterable[str] | None, receivers: Iterable[str]) -> list[str]:
        """The receivers that some sender with a live link cannot reach, or that none can."""
        homes, part = self.homes, self.component
        if len(self.parts) == 1 and len(homes) == len(self.fabric.hosts):
            return []
        parts = set(self.parts if senders is None else self.by_part(self.bitmaps(senders)))
        return [r for r in receivers if r not in homes or parts != {part[homes[r][0]]}]

    def _adopt(self, style: Style) -> None:
        self.style, self.intact = style, self
        """`intact` has what rules are written from, and outlives failures."""
        intact = self.fabric.intact
        switches = range(len(intact.switches))
        decoding = style.labelled if style.bitmaps else frozenset()
        self.widths = [self.bitmap_width(s) if s in decoding else 0 for s in switches]
        """For each switch, the width of the bitmaps that it decodes, or 0."""
        self.unchecked: Bitmaps = {
            leaf: bits
            for leaf, hosts in self.everyone.items()
            if (bits := self.routers.get(leaf, 0) if self.widths[leaf] else hosts)
        }
        """The hosts whose packets take the way up under any source address."""
        self.relays: list[dict[int, int]] = [{} for _ in switches]
        """For each switch, link -> the label bits that make it pass a bitmap to that leaf."""
        self.spine_of = [NO_SPINE] * len(intact.links)
        """For each link, the switch at its upper end, if one label of its serves the lower end."""
        for s in (s for s in decoding if not self.host_links[s]):
            # A child is named by its port, so that new cables leave the other names as they are.
            children = {
                (self.outputs[s][link].port - 1) % labels.CHILDREN + 1: (leaf, link)
                for leaf, link in reversed(intact.adjacent[s])
                if self.widths[leaf]
            }
            for child, (leaf, link) in children.items():
                self.relays[s][link] = child << labels.CHILD_SHIFT
                if self.widths[leaf] >= len(self.host_links[leaf]) and intact.switches[s].set_field:
                    self.spine_of[link] = s

    def _see(self, fabric: Fabric) -> None:
        self.fabric: Fabric = fabric
        self.homes: dict[str, tuple[int, int]] = {}
        """Host name -> its leaf and its bit there, for the host's first live link."""
        bits = [1 << place for place in range(max(map(len, self.host_links), default=0))]
        for leaf, links in enumerate(self.host_links):
            for link, bit in zip(links, bits, strict=False):
                if link != NO_HOST:
                    host = fabric.peer(leaf, link)
                    if fabric.adjacent[host][:1] == [(leaf, link)]:
                        self.homes[fabric.names[host]] = leaf, bit
        self.everyone = self.bitmaps(self.homes)
        self.routers = self.bitmaps(fabric.routers)
        self.component = components(fabric)
        self.parts = self.by_part(self.everyone)
        """`everyone`, by the part of the fabric that they are in."""
        main = max(self.parts.values(), key=len, default={})
        self.absent = frozenset(
            name
            for node, name in enumerate(fabric.names if fabric.down else ())
            if not fabric.is_switch(node) and self.homes.get(name, (NO_HOST,))[0] not in main
        )
        """The hosts that failures have cut off from the largest part."""


def _host_links(fabric: Fabric, switch: int, known: Sequence[int]) -> list[int]:
    """New hosts take the bits that were already free, since no label in flight names those."""
    links = {
        fabric.port(switch, link): link
        for peer, link in fabric.adjacent[switch]
        if not fabric.is_switch(peer)
    }
    placed = set(known)
    new = iter([link for port, link in links.items() if port not in placed])
    kept = [links.get(port, NO_HOST) if port else next(new, NO_HOST) for port in known]
    return [*kept, *new] if links else []
