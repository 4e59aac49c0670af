"""Finds the rule that a packet matches, in time that does not grow with the number of rules.

This is tuple space search, as in Open vSwitch. A packet's fields are packed into one integer, and
the rules that share a priority and a mask go into one dictionary.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import lshift
from typing import NamedTuple

from closcast.rules.model.table import EXACT, EXACT_IPV6, IPV4, UDP, Match, Rule

_WIDTHS = 32, 16, 48, 8, 128, 128, 48, 8, 128
"""The bits of each field of a `Match`."""
_SHIFTS = tuple(accumulate(_WIDTHS[:-1], initial=0))


class Packet(NamedTuple):
    """What rules can see of a frame. Addresses are integers."""

    eth_src: int
    ip_src: int
    ip_dst: int
    eth_type: int = IPV4
    ip_proto: int = UDP
    header: bytes = b""
    """The tree that a programmable switch has pushed, as far as it is still to be travelled."""
    eth_dst: int = 0
    icmp_type: int = 0
    nd_target: int = 0

    def key(self, in_port: int) -> int:
        """What a classifier looks up, when the packet comes in on this port."""
        eth_src, source, destination, eth_type, protocol = self[:5]
        return _pack((in_port, eth_type, eth_src, protocol, source, destination, *self[6:]))


class Classifier:
    """An index of one switch's rules, as they were when it was made."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_address: dict[int, tuple[Rule, ...]] = {}
        """Most rules name one destination, and are not looked at until a packet has it."""
        spaces: dict[tuple[int, int, int], dict[int, list[Rule]]] = defaultdict(dict)
        for rule in rules:
            table, priority, match, _, _ = rule
            if (destination := match[5]) and destination[1] in (EXACT, EXACT_IPV6):
                self._by_address[destination[0]] = (*self._by_address.get(destination[0], ()), rule)
            else:
                value, mask = _pack_match(match)
                spaces[table, priority, mask].setdefault(value, []).append(rule)
        self._tables: dict[int, list[tuple[int, int, dict[int, list[Rule]]]]] = defaultdict(list)
        for table, priority, mask in sorted(spaces, reverse=True):
            self._tables[table].append((priority, mask, spaces[table, priority, mask]))

    def candidates(self, destination: int) -> Sequence[Rule]:
        """The rules that name just this destination."""
        return self._by_address.get(destination, ())

    def lookup(self, table: int, key: int, candidates: Sequence[Rule]) -> Sequence[Rule]:
        """The matching rules of the highest priority. With several, OpenFlow may take any."""
        found: Sequence[Rule] = ()
        best = -1
        for rule in candidates:
            if rule[0] == table and rule[1] >= best:
                value, mask = _pack_match(rule.match)
                if key & mask == value:
                    found, best = (*found, rule) if rule[1] == best else (rule,), rule[1]
        for priority, mask, space in self._tables[table]:
            if priority < best:
                break
            if rules := space.get(key & mask):
                found, best = (*found, *rules) if priority == best else rules, priority
        return found


def _pack(fields: Iterable[int]) -> int:
    packed: int = sum(map(lshift, fields, _SHIFTS))
    return packed


@lru_cache(maxsize=4096)
def _pack_match(match: Match) -> tuple[int, int]:
    value = mask = 0
    for want, width, shift in zip(match, _WIDTHS, _SHIFTS, strict=True):
        if want is not None:
            bits, read = (want, (1 << width) - 1) if isinstance(want, int) else want
            value, mask = value | bits << shift, mask | read << shift
    return value, mask
