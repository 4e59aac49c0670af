"""The format of PEEL's labels: which bits name a block, or an uplink, at each tier.

Blocks are numbered as in a heap: 1 is all of a switch's children, 2 and 3 are its halves, and so
on down to single children. 0 says that the packet never gets as high as this tier.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from closcast.rules.model import labels
from closcast.rules.model.addresses import multicast_range
from closcast.rules.model.table import ANY_MULTICAST, Masked, Match
from closcast.rules.static.layout import Layout

MOST_TIERS = 3


class LabelField(NamedTuple):
    shift: int
    width: int

    def read(self, body: int) -> int:
        return body >> self.shift & (1 << self.width) - 1


@dataclass(frozen=True, slots=True)
class Carrier:
    """A header field that holds labels: the source MAC, or the destination address."""

    in_mac: bool
    base: int
    mask: int
    blocks: dict[int, LabelField]
    """Tier -> the field for its block."""
    vias: dict[int, LabelField]
    """Tier -> the field for its choice of uplink."""

    @property
    def height(self) -> int:
        return len(self.blocks)

    @property
    def delivery(self) -> int:
        """An address of the range that is no label, since it names no host."""
        return self.base | ~self.mask & 0xFFFFFFFF & -1 << self.blocks[1].width

    @property
    def any(self) -> Match:
        return self.match(LabelField(0, 0), 0)

    def match(self, field: LabelField, value: int) -> Match:
        bits = Masked(
            self.base | value << field.shift, self.mask | (1 << field.width) - 1 << field.shift
        )
        if self.in_mac:
            return ANY_MULTICAST._replace(eth_src=bits)
        return ANY_MULTICAST._replace(ip_dst=bits)


_carriers: WeakKeyDictionary[Layout, tuple[Carrier | None, Carrier | None]] = WeakKeyDictionary()


def carriers(layout: Layout) -> tuple[Carrier | None, Carrier | None]:
    """The formats for leaves' labels and for agents'. None where the fabric cannot use one."""
    if layout not in _carriers:
        _carriers[layout] = _design(layout)
    return _carriers[layout]


def _design(layout: Layout) -> tuple[Carrier | None, Carrier | None]:
    fabric, switches = layout.fabric, range(len(layout.fabric.switches))
    tiers = range(1, min(max(fabric.tiers, default=0), MOST_TIERS) + 1)
    if not tiers or any(layout.tables(s) < 2 for s in switches):
        return None, None
    children, uplinks = dict.fromkeys(tiers, 1), dict.fromkeys(tiers[:-1], 1)
    for s in switches:
        if (tier := fabric.tiers[s]) in children:
            children[tier] = max(children[tier], len(downlinks(layout, s)))
        if tier in uplinks:
            uplinks[tier] = max(uplinks[tier], len(layout.uplinks[s]))

    def carrier(in_mac: bool, base: int, mask: int, bits: int) -> Carrier | None:
        blocks, vias, shift = {}, {}, 0
        for tier, count in children.items():
            blocks[tier] = LabelField(shift, (count - 1).bit_length() + 1)
            shift += blocks[tier].width
        if shift > bits:
            return None
        # Short of bits, labels choose among the first few uplinks only.
        for tier, count in uplinks.items():
            vias[tier] = LabelField(shift, min((count - 1).bit_length(), bits - shift))
            shift += vias[tier].width
        return Carrier(in_mac, base, mask, blocks, vias)

    by_mac = carrier(True, layout.space | labels.PREFIX, labels.KIND_MASK, labels.BODY_BITS)
    if layout.options.multicast_only or not all(s.set_field for s in fabric.switches):
        return by_mac, None
    reserved = multicast_range(layout.options.label_range, "the label range")
    base, mask = int(reserved.network_address), int(reserved.netmask)
    return by_mac, carrier(False, base, mask, 32 - reserved.prefixlen)


def downlinks(layout: Layout, switch: int) -> list[int]:
    """The links to a switch's children, up or down. A link's place here is what blocks count."""
    intact = layout.fabric.intact
    below = intact.tiers[switch] - 1
    if not below:
        return layout.host_links[switch]
    return [link for peer, link in intact.adjacent[switch] if intact.tiers[peer] == below]


@cache
def places_of(width: int, code: int, count: int) -> range:
    """The places in a block, of a switch with `count` children."""
    length = 1 << width - code.bit_length()
    first = code * length - (1 << width - 1)
    return range(first, min(first + length, count))


def named_blocks(width: int, count: int) -> Iterator[tuple[int, range]]:
    """Each block that labels use: those with children, and fewer than the block around them."""
    for code in range(1, 1 << width):
        places = places_of(width, code, count)
        if places and (code == 1 or places != places_of(width, code // 2, count)):
            yield code, places
