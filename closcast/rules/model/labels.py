"""Labels: forwarding instructions carried in a frame's source MAC.

A multicast frame stays valid whatever its source MAC is, and any OpenFlow 1.3 switch can match
that field under a mask. From the top bit down:

    space (11) | kind (2) | body (35)

    BITMAP  body = child (8) | page (3) | hosts (24)
    PREFIX  body = one block and one uplink for each tier (see `encodings.prefix`)
    MARK    body = sort (3) | number (32): a route's colour, a tunnel, or a step of the bounce

The *space* is a range of addresses that no host of the fabric uses, locally administered if it can
be. So a leaf can tell, and drop, a label that a host has forged.
"""

from collections.abc import Iterable

from closcast.errors import InputError
from closcast.fabric.identifiers import mac_number
from closcast.rules.model.table import SetSourceMac

PLAIN = 0xCA57_0000_0001
"""No label: a switch has wiped it."""
ADMITTED = 0xCA57_0000_0000
"""A leaf knows the packet's source, and lets it climb. Read as a bitmap, it names nobody."""
PASSING = 0xCA57_0000_0010
"""With a colour added, the mark of an open route while it is being replaced."""

BITMAP, PREFIX, MARK = 1 << 35, 2 << 35, 3 << 35
COLOUR, TUNNEL, BOUNCE, BOUNCED = (MARK | sort << 32 for sort in range(4))
BODY_BITS = 35
BITMAP_BITS = 24
PAGE_SHIFT, PAGES = 24, 8
CHILD_SHIFT, CHILDREN = 27, 255

WHOLE = (1 << 48) - 1
SPACE_MASK = 0x7FF << 37
KIND_MASK = 0x1FFF << BODY_BITS
PAGE_MASK = (PAGES - 1) << PAGE_SHIFT
CHILD_MASK = CHILDREN << CHILD_SHIFT
SORT_MASK = 0xFFFF << 32


class _Writers(dict[int, SetSourceMac]):
    """A bounded cache. Keeping it in order of use would cost more than the misses that saves."""

    def __missing__(self, mac: int) -> SetSourceMac:
        if len(self) >= 1 << 18:
            self.clear()
        action = self[mac] = SetSourceMac(mac)
        return action


write = _Writers().__getitem__
"""The action that writes a label. Most labels recur, so big plans share these objects."""


def pages(bits: int, width: int) -> list[int]:
    """A bitmap cut to a leaf's width: the pieces that are not empty, each with its page number."""
    pieces = (bits >> shift & (1 << width) - 1 for shift in range(0, bits.bit_length(), width))
    return [page << PAGE_SHIFT | piece for page, piece in enumerate(pieces) if piece]


def free_space(macs: Iterable[str]) -> int:
    """A label space that holds none of these addresses: `ce:c0:00:00:00:00` if it can."""
    taken = {mac_number(mac) & SPACE_MASK for mac in macs} | {PLAIN & SPACE_MASK}
    # Some thousands of random MACs, as Linux makes them up, leave no local range free.
    for octet in (*range(0xCE, 0x100, 4), *range(0x02, 0xCE, 4), *range(0xFC, 0, -4)):
        for rest in (6, 7, 0, 1, 2, 3, 4, 5):
            space: int = octet << 40 | rest << 37
            if space not in taken:
                return space
    raise InputError(
        "the hosts' MAC addresses leave no range free for labels; "
        "give the hosts addresses with a common first byte"
    )
