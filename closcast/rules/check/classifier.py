"""Finds the rule that a packet matches, in time that does not grow with the number of rules.

This is tuple space search, as in Open vSwitch. A packet's fields are packed into one integer, and
the rules that share a priority and a mask go into one dictionary.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from closcast.rules.model.table import EXACT, IPV4, Masked, Match, Rule

_UDP = 17


class Packet(NamedTuple):
    """What rules can see of a frame. Addresses are integers."""

    eth_src: int
    ipv4_src: int
    ipv4_dst: int
    eth_type: int = IPV4
    ip_proto: int = _UDP
    header: bytes = b""
    """The tree that a programmable switch has pushed, as far as it is still to be travelled."""

    def key(self, in_port: int) -> int:
        """What a classifier looks up, when the packet comes in on this port."""
        eth_src, source, destination, eth_type, protocol, _ = self
        return _pack(in_port, eth_type, eth_src, protocol, source, destination)


class Classifier:
    """An index of one switch's rules, as they were when it was made."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_address: dict[int, tuple[Rule, ...]] = {}
        """Most rules name one destination, and are not looked at until a packet has it."""
        spaces: dict[tuple[int, int, int], dict[int, list[Rule]]] = defaultdict(dict)
        for rule in rules:
            table, priority, match, _, _ = rule
            if (destination := match[5]) and destination[1] == EXACT:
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


def _pack(port: int, eth_type: int, mac: int, protocol: int, source: int, destination: int) -> int:
    return port << 136 | eth_type << 120 | mac << 72 | protocol << 64 | source << 32 | destination


@lru_cache(maxsize=4096)
def _pack_match(match: Match) -> tuple[int, int]:
    anything = Masked(0, 0)
    port, eth_type, mac, protocol, source, destination = match
    mac, source, destination = mac or anything, source or anything, destination or anything
    value = _pack(
        port or 0, eth_type or 0, mac.value, protocol or 0, source.value, destination.value
    )
    mask = _pack(
        0 if port is None else 0xFFFFFFFF,
        0 if eth_type is None else 0xFFFF,
        mac.mask,
        0 if protocol is None else 0xFF,
        source.mask,
        destination.mask,
    )
    return value, mask
