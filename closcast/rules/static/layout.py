"""What the rules of every group may take for granted about the switches.

A layout numbers each leaf's hosts and each switch's uplinks, and records which switches hold the
static rules that decode labels. Those parts ignore failures, so labels keep their meaning.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from closcast.fabric import Fabric
from closcast.fabric.identifiers import number
from closcast.rules.model import labels
from closcast.rules.model.table import IPV4, Masked, Match, Output
from closcast.rules.options import Options
from closcast.trees import components

EXACT = 0xFFFFFFFF
MULTICAST = Masked(0xE0000000, 0xF0000000)
ANY_MULTICAST = Match(eth_type=IPV4, ipv4_dst=MULTICAST)
NO_SPINE = -1
MOST_TABLES = 1 + labels.BITMAP_BITS


def tightest(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


@dataclass(frozen=True, slots=True)
class Style:
    """Which static machinery the switches have room for."""

    way_up: bool = False
    """Switches send a group that they have no entry for upward, by the low bits of its address."""
    labelled: frozenset[int] = frozenset()
    """The switches that decode labels."""
    bitmaps: bool = False
    """Those labels are bitmaps."""


class Layout:
    """`host_order` lists, by leaf name, host ports whose bits must stay where they were."""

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
        outputs = {port: Output(port) for s in switches for port in fabric.ports[s]}
        self.outputs = [
            {link: outputs[port] for port, link in fabric.ports[s].items()} for s in switches
        ]
        """For each switch, link -> the action that sends on it."""
        self.host_links = [
            _host_links(fabric.intact, s, host_order.get(fabric.names[s], ())) for s in switches
        ]
        """For each switch, its links to hosts. A host's place here is its bit in a bitmap."""
        self.uplinks = _uplinks(fabric.intact)
        """For each switch, its (parent, link) pairs, in the same order of planes everywhere."""
        self.parents = [[parent for parent, _ in uplinks] for uplinks in self.uplinks]
        self._shifts = _way_up_shifts(fabric, self.uplinks)
        self.way_up_bits = self._shifts[-1]
        self.sources = {
            fabric.index[host.name]: Masked(number(host.ip), EXACT) for host in fabric.hosts
        }
        """For each host, the match on packets from it."""
        self._see(fabric)
        self._adopt(Style())

    def on(self, fabric: Fabric) -> Layout:
        """This layout with other links down."""
        other = copy.copy(self)
        other._see(fabric)
        return other

    def styled(self, style: Style) -> Layout:
        other = copy.copy(self)
        other._adopt(style)
        return other

    def tables(self, switch: int) -> int:
        """How many tables we may use in a switch."""
        own = self.fabric.switches[switch].tables
        left = None if own is None else own - self.table
        return tightest(left, self.options.table_count, 255 - self.table, MOST_TABLES) or 0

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

    def hosts_of(self, leaf: int, bits: int) -> list[int]:
        """The links to the hosts that a bitmap names."""
        links, found = self.host_links[leaf], []
        while bits:
            lowest = bits & -bits
            found.append(links[lowest.bit_length() - 1])
            bits ^= lowest
        return found

    def bitmaps(self, hosts: Iterable[str]) -> dict[int, int]:
        """Leaf -> the bitmap of these hosts on it. Hosts with no live link are left out."""
        found: dict[int, int] = {}
        for leaf, bit in filter(None, map(self.homes.get, hosts)):
            if leaf in found:
                found[leaf] |= bit
            else:
                found[leaf] = bit
        return found

    def unreachable(self, senders: Iterable[str] | None, receivers: Iterable[str]) -> list[str]:
        """The receivers that some sender with a live link cannot reach, or that none can."""
        homes, part = self.homes, self.component
        leaves = self.everyone if senders is None else self.bitmaps(senders)
        parts = {part[leaf] for leaf in leaves}
        return [r for r in receivers if r not in homes or parts != {part[homes[r][0]]}]

    def way_up(self, switch: int, address: int) -> int | None:
        """The link on which a switch sends a group that it has no entry for."""
        uplinks = self.uplinks[switch]
        if not uplinks:
            return None
        values = 1 << (len(uplinks) - 1).bit_length()
        value = address >> self._shifts[self.fabric.tiers[switch]] & values - 1
        return uplinks[value if value < len(uplinks) else value - values // 2][1]

    def way_up_match(self, switch: int, choice: int) -> Masked:
        """The address bits that choose an uplink. Spare values fold onto the last uplinks."""
        count = len(self.uplinks[switch])
        values = 1 << (count - 1).bit_length()
        folded = count - values // 2 <= choice < values // 2
        shift = self._shifts[self.fabric.tiers[switch]]
        return Masked(choice << shift, (values // 2 if folded else values) - 1 << shift)

    def _adopt(self, style: Style) -> None:
        self.style = style
        intact = self.fabric.intact
        switches = range(len(intact.switches))
        decoding = style.labelled if style.bitmaps else frozenset()
        self.widths = [self.bitmap_width(s) if s in decoding else 0 for s in switches]
        """For each switch, the width of the bitmaps that it decodes, or 0."""
        self.relays: list[dict[int, int]] = [{} for _ in switches]
        """For each switch, link -> the label bits that make it pass a bitmap to that leaf."""
        self.spine_of = [NO_SPINE] * len(intact.links)
        """For each link, the relay at its upper end, if one label names any hosts at its lower."""
        children = [child << labels.CHILD_SHIFT for child in range(1, labels.CHILDREN + 1)]
        for s in (s for s in decoding if not self.host_links[s]):
            for child, (leaf, link) in zip(children, intact.adjacent[s], strict=False):
                if self.widths[leaf]:
                    self.relays[s][link] = child
                    if self.widths[leaf] >= len(self.host_links[leaf]):
                        self.spine_of[link] = s

    def _see(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.homes: dict[str, tuple[int, int]] = {}
        """Host name -> its leaf and its bit there, for the host's first live link."""
        bits = [1 << place for place in range(max(map(len, self.host_links), default=0))]
        for leaf, links in enumerate(self.host_links):
            for link, bit in zip(links, bits, strict=False):
                host = fabric.peer(leaf, link)
                if fabric.adjacent[host][:1] == [(leaf, link)]:
                    self.homes[fabric.names[host]] = leaf, bit
        self.everyone = self.bitmaps(self.homes)
        self.component = components(fabric)
        self.partitioned = len({self.component[leaf] for leaf in self.everyone}) > 1


def _host_links(fabric: Fabric, switch: int, known: Sequence[int]) -> list[int]:
    ports = [
        fabric.port(switch, link)
        for peer, link in fabric.adjacent[switch]
        if not fabric.is_switch(peer)
    ]
    ordered = dict.fromkeys([*(port for port in known if port in ports), *ports])
    return [fabric.ports[switch][port] for port in ordered]


def _uplinks(fabric: Fabric) -> list[list[tuple[int, int]]]:
    """Each switch's uplinks, sorted by the first top switch above each, whatever the cabling."""
    switches, tiers = range(len(fabric.switches)), fabric.tiers
    uplinks: list[list[tuple[int, int]]] = [[] for _ in switches]
    summit = list(switches)
    for s in sorted(switches, key=lambda s: -tiers[s]):
        above = [(peer, link) for peer, link in fabric.adjacent[s] if tiers[peer] > tiers[s]]
        uplinks[s] = sorted(above, key=lambda uplink: (summit[uplink[0]], uplink))
        if above:
            summit[s] = summit[uplinks[s][0][0]]
    return uplinks


def _way_up_shifts(fabric: Fabric, uplinks: Sequence[Sequence[object]]) -> list[int]:
    """Where each tier's field starts in an address, and, last, where they all end."""
    widest = [1] * (max(fabric.tiers, default=0) + 1)
    for switch, links in enumerate(uplinks):
        tier = fabric.tiers[switch]
        widest[tier] = max(widest[tier], len(links))
    shifts = [0]
    for count in widest:
        shifts.append(shifts[-1] + (count - 1).bit_length())
    return shifts
