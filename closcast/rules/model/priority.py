"""The order of closcast's rules in a switch, as offsets from `Options.first_priority`.

Unicast routes take 4 to 39. Every rule that reads a label lies above NO_ENTRY, which drops the
labelled packets that none of them took. So the gates and the way up, below it, see only packets
that no gate has accepted yet.
"""

from closcast.rules.model.table import Match

LAST_RESORT = 0
FLOOD = 1
"""This and the next: over the broadcast tree, for the frames that no route concerns."""
CURB = 3
WAY_UP = 40
"""This and the next three: one more for a rule by port, and two more for a share of a lane."""
STRANGER, ADMISSION = 41, 43
"""On a leaf that decodes bitmaps, only packets from a known source go on to the way up."""
GATE = 44
"""From here to NO_ENTRY, as `gate` says."""
NO_ENTRY = 78
ADDRESS_LABEL = 79
"""This and the next two decode labels in destination addresses."""
BOUNCED = 83
"""A gate on a summit, for packets that come back from a bounce."""
BRANCH = 84
LABEL = 86
"""This and the next two decode labels in source MACs."""
GUARD = 89
LINK_LOCAL, BROADCAST = 90, 92
"""Over the broadcast tree; each is one higher too while that is being replaced."""
MISADDRESSED = 92
"""A group's IP address in a frame for one MAC."""
STATION = 94
"""Unicast to one MAC address: on its host's leaf, and for some on every switch."""
TRAP = 95
RESOLUTION = 96
"""The ARP and neighbour discovery that may pass the traps, over the broadcast tree."""
ANSWER = 98
"""ARP for the daemon itself, which it must get even where the rest may pass."""
ADMITTED = 97
"""In its next table, the way up for those; and two more for a share of a lane."""
TURNS = frozenset([*range(GATE), ADMITTED, ADMITTED + 2])
"""The static rules that packets meet as hosts sent them."""
FLOODS = frozenset([*range(LINK_LOCAL, STATION), RESOLUTION])

WIDEST = 10
"""A block has at most this many wild address bits."""
SPECIFIC = GATE + 2 * WIDEST + 4
"""The lowest gate of a source-specific group."""


def gate(match: Match, *, specific: bool = False) -> int:
    """The narrower the match, the higher, so no two gates of one address ever tie."""
    assert match.ip_dst is not None
    wild = (match.ip_dst.mask & -match.ip_dst.mask).bit_length() - 1
    by_source, by_port = match.ip_src is not None, match.in_port is not None
    narrow = (by_source or by_port) if wild else by_source + 2 * by_port
    return (SPECIFIC if specific else GATE + 2 * (WIDEST - wild)) + narrow
