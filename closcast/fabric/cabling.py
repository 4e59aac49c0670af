"""What other tools' cabling plans have in common: roles, and interfaces with names."""

import re
from collections import Counter

from closcast.fabric.draft import End
from closcast.fabric.value import Value

HOST_ROLES = ("host", "server", "client")
SWITCH_ROLES = ("switch", "router", "leaf", "spine", "superspine", "tor")

Cabled = tuple[str, str]
"""A node, and one of its interfaces."""


def number_ports(links: list[tuple[Value, list[Cabled]]]) -> dict[Cabled, End]:
    """An interface's last number is its port, as in `swp3` and `e1-3`, if no other has the same."""
    numbers: dict[Cabled, int] = {}
    for at, ends in links:
        for end in ends:
            if end in numbers:
                raise at.error(f"the interface {':'.join(end)} is used twice")
            digits = re.search(r"([0-9]{1,4})$", end[1])
            numbers[end] = int(digits[1]) if digits else 0
    uses = Counter((name, number) for (name, _), number in numbers.items())
    return {
        end: (end[0], number if number and uses[end[0], number] == 1 else None)
        for end, number in numbers.items()
    }
