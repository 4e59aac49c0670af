"""The order of closcast's rules in a switch, as offsets from `Options.first_priority`.

Unicast routes take 1 to 39. Every rule that reads a label lies above NO_ENTRY, which drops the
labelled packets that none of them took. So the gates and the way up, below it, see only packets
that no gate has accepted yet.
"""

from closcast.rules.model.table import Match

WAY_UP = 40
"""This and the next three: one more for a rule by port, and two more for a share of a lane."""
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
LINK_LOCAL = 90
"""224.0.0.0/24, and one higher while its tree is being replaced."""
TRAP = 95

WIDEST = 10
"""A block has at most this many wild address bits."""
SPECIFIC = GATE + 2 * WIDEST + 4
"""The lowest gate of a source-specific group."""


def gate(match: Match, *, specific: bool = False) -> int:
    """The narrower the match, the higher, so no two gates of one address ever tie."""
    assert match.ipv4_dst is not None
    wild = 32 - match.ipv4_dst.mask.bit_count()
    narrow = (match.ipv4_src is not None) + 2 * (match.in_port is not None)
    return (SPECIFIC if specific else GATE + 2 * (WIDEST - wild)) + narrow
