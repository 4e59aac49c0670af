"""Sets of host addresses as bit masks, and what a table of unicast rules does with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from itertools import groupby
from operator import or_

from closcast.fabric import Host
from closcast.rules.model.table import CONTROLLER, Masked, Output, Rule
from closcast.rules.static.unicast.addresses import Space, split

DROPPED, _AMBIGUOUS = -1, -2

Ports = dict[int, int]
"""A port, DROPPED or _AMBIGUOUS -> the addresses that a table treats so."""


def pattern_of(rule: Rule) -> Masked:
    pattern = rule.match.ip_dst or rule.match.eth_dst
    assert pattern
    return pattern


def port_of(rule: Rule) -> int:
    """A route that ends at the daemon has ended, like one that drops."""
    action = rule.actions[0] if rule.actions else None
    return action.port if isinstance(action, Output) and action.port != CONTROLLER else DROPPED


def differing(one: Ports, other: Ports) -> int:
    """The addresses of `one` that `other` treats otherwise."""
    return reduce(or_, (some & ~other.get(port, 0) for port, some in one.items()), 0)


class Hosts:
    """The addresses that matter, and the sets of them that rules match."""

    def __init__(self, space: Space, hosts: Iterable[Host]) -> None:
        self.space, width = space, space.width
        self.addresses = sorted(set(map(space.address, hosts)))
        self._places = {address: place for place, address in enumerate(self.addresses)}
        self.all = (1 << len(self.addresses)) - 1
        digits = "".join(f"{address:0{width}b}" for address in reversed(self.addresses))
        self._having_bit = [int(digits[width - 1 - bit :: width] or "0", 2) for bit in range(width)]
        self.matching = cache(self._matching)

    def bit(self, host: Host) -> int:
        return 1 << self._places[self.space.address(host)]

    def _matching(self, pattern: Masked) -> int:
        some = self.all
        for bit, having in enumerate(self._having_bit):
            if pattern.mask >> bit & 1:
                some &= having if pattern.value >> bit & 1 else ~having
        return some

    def ports(self, rules: Iterable[Rule], some: int) -> Ports:
        """What a table does with some addresses."""
        ports: Ports = defaultdict(int)
        ordered = sorted(rules, key=lambda rule: -rule.priority)
        for _, equals in groupby(ordered, key=lambda rule: rule.priority):
            matched = 0
            for rule in equals:
                if hit := some & self.matching(pattern_of(rule)):
                    ports[port_of(rule)] |= hit
                    ports[_AMBIGUOUS] |= hit & matched
                    matched |= hit
            some ^= matched
        ports[DROPPED] |= some
        return ports

    def prefixes(self, some: int) -> Iterator[Masked]:
        """Few prefixes that match these addresses, no other host's, and no multicast address."""
        stack: list[Sequence[int]] = [self.listed(some)]
        while stack:
            addresses = stack.pop()
            prefix = self.space.prefix(addresses)
            if prefix.mask.bit_count() >= 4 and not self.matching(prefix) & ~some:
                yield prefix
            else:
                stack += [half for half, _ in split(addresses, prefix)]

    def listed(self, some: int) -> list[int]:
        digits = reversed(f"{some:b}")
        return [a for a, digit in zip(self.addresses, digits, strict=False) if digit == "1"]
