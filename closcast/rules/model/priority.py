"""The order of closcast's rules in a switch, as offsets from `Options.first_priority`.

Unicast routes take 1 to 39. A *band* is four priorities, for the routes of one breadth of
address: narrower bands lie higher, so a group wins over the block or the tree that covers it.
"""

SHARED = 40
"""Band: all of 224.0.0.0/4, on the shared tree."""
WAY_UP = 45
NO_ENTRY = 46
"""Drops a packet that one entry has sent to a switch where the next is missing."""
BLOCK = 50
"""Band: a block of merged groups."""
GROUP = 60
"""Band: one group."""
SPECIFIC = 70
"""Band: one sender of one group."""
ADDRESS_LABEL = 75
"""This and the next two decode labels in destination addresses."""
LABEL = 80
"""This and the next two decode labels in source MACs."""
GUARD = 85
LINK_LOCAL = 90
"""Band: 224.0.0.0/24."""
TRAP = 95

# Within a band, above the ordinary entry:
BY_PORT = 1
ENTER_DETOUR = 2
ON_DETOUR = 3
