"""Finds the rule that a packet matches, in time that does not grow with the number of rules.

This is tuple space search, as in Open vSwitch. A packet's fields are packed into one integer, and
the rules that share a priority and a mask go into one dictionary.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import lshift
from typing import NamedTuple

from closcast.rules.model.table import EXACT, EXACT_IPV6, IPV4, UDP, Match, Rule

_EXACT = EXACT, EXACT_IPV6
_WIDTHS = 32, 16, 48, 8, 128, 128, 48, 8, 128
"""The bits of each field of a `Match`."""
_SHIFTS = tuple(accumulate(_WIDTHS[:-1], initial=0))
_SOURCE_SHIFT = _SHIFTS[Match._fields.index("ip_src")]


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


_Spaces = Sequence[tuple[int, int, Mapping[int, tuple[int, ...]]]]
"""By falling priority, each priority and mask, with the places of each value's rules."""


class Classifier:
    """An index of one switch's rules, as they were when it was made.

    Most rules name one destination or one source, and are not looked at until a packet has it.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._first: dict[int, Rule] = {}
        """By destination. Nearly every one has a single rule, which takes no list."""
        self._others: dict[int, tuple[Rule, ...]] = {}
        self._by_source: dict[int, tuple[Rule, ...]] = {}
        general = defaultdict[int, list[Rule]](list)
        for rule in rules:
            if (to := rule[2][5]) and to[1] in _EXACT:
                if to[0] in self._first:
                    self._others[to[0]] = (*self._others.get(to[0], ()), rule)
                else:
                    self._first[to[0]] = rule
            elif (source := rule[2][4]) and source[1] in _EXACT:
                self._by_source[source[0]] = (*self._by_source.get(source[0], ()), rule)
            else:
                general[rule[0]].append(rule)
        self._general = {
            table: (_spaces(tuple([rule[1:3] for rule in some])), some)
            for table, some in general.items()
        }

    def candidates(self, destination: int) -> Sequence[Rule]:
        """The rules that name just this destination."""
        first = self._first.get(destination)
        return (first, *self._others.get(destination, ())) if first else ()

    def lookup(self, table: int, key: int, candidates: Sequence[Rule]) -> Sequence[Rule]:
        """The matching rules of the highest priority. With several, OpenFlow may take any."""
        found: list[Rule] = []
        best = -1
        if own := self._by_source.get(key >> _SOURCE_SHIFT & EXACT_IPV6):
            candidates = (*candidates, *own)
        for rule in candidates:
            if rule[0] == table and rule[1] >= best:
                value, mask = _pack_match(rule[2])
                if key & mask == value:
                    found, best = [*found, rule] if rule[1] == best else [rule], rule[1]
        spaces, rules = self._general.get(table, ((), ()))
        for priority, mask, space in spaces:
            if priority < best:
                break
            if places := space.get(key & mask):
                if priority > best:
                    found, best = [], priority
                for place in places:
                    found.append(rules[place])
        return found


@lru_cache(maxsize=512)
def _spaces(keys: tuple[tuple[int, Match], ...]) -> _Spaces:
    """Of one table. The switches of a tier differ mostly in their actions, so they share this."""
    spaces: dict[tuple[int, int], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for place, (priority, match) in enumerate(keys):
        value, mask = _pack_match(match)
        spaces[priority, mask][value] = (*spaces[priority, mask].get(value, ()), place)
    return [(*key, spaces[key]) for key in sorted(spaces, reverse=True)]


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
