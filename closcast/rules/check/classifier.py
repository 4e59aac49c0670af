"""Finds the rule that a packet matches, in time that does not grow with the number of rules.

This is tuple space search, as in Open vSwitch. A packet's fields are packed into one integer, and
the rules that share a priority and a mask go into one dictionary.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from closcast.rules.model.table import IPV4, Masked, Match, Rule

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
        spaces: dict[tuple[int, int, int], dict[int, list[Rule]]] = {}
        for rule in rules:
            value, mask = _pack_match(rule.match)
            space = spaces.setdefault((rule.table, rule.priority, mask), {})
            space.setdefault(value, []).append(rule)
        self._tables: dict[int, list[tuple[int, int, dict[int, list[Rule]]]]] = {}
        for table, priority, mask in sorted(spaces, reverse=True):
            space = spaces[table, priority, mask]
            self._tables.setdefault(table, []).append((priority, mask, space))

    def lookup(self, table: int, key: int) -> Sequence[Rule]:
        """The matching rules of the highest priority. With several, OpenFlow may take any."""
        found: list[Rule] = []
        best = -1
        for priority, mask, space in self._tables.get(table, ()):
            if priority < best:
                break
            if key & mask in space:
                found, best = found + space[key & mask], priority
        return found


def _pack(port: int, eth_type: int, mac: int, protocol: int, source: int, destination: int) -> int:
    return port << 136 | eth_type << 120 | mac << 72 | protocol << 64 | source << 32 | destination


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
