"""The masks that unicast rules use: *blocks* tell leaves apart, and *portions* share out uplinks.

Both test only the bits in which hosts differ, and so leave no gaps: every switch takes an address
that no host has for one of the same leaf, which drops it. With gaps it could loop for ever, since
switches leave the TTL alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from closcast.fabric import Host
from closcast.fabric.identifiers import mac_number
from closcast.rules.model.table import IPV4, IPV6, Masked, Match

MAX_PORTION_BITS = 8
_GROUP_BIT = 1 << 40


@dataclass(frozen=True, slots=True)
class Space:
    """What one set of routes goes by."""

    eth_type: int
    width: int

    @property
    def all_bits(self) -> int:
        return (1 << self.width) - 1

    def address(self, host: Host) -> int:
        return host.address(ipv6=False) if self is BY_IPV4 else mac_number(host.mac)

    def match(self, pattern: Masked) -> Match:
        if self is BY_IPV4:
            return Match(eth_type=IPV4, ip_dst=pattern)
        return Match(eth_type=self.eth_type, eth_dst=pattern)

    def prefix(self, addresses: Sequence[int]) -> Masked:
        """The longest prefix of some sorted addresses. For MACs it also leaves multicast out."""
        mask = self.all_bits & (-1 << (addresses[0] ^ addresses[-1]).bit_length() | _GROUP_BIT)
        return Masked(addresses[0] & mask, mask)


BY_IPV4 = Space(IPV4, 32)
BY_MAC = Space(IPV6, 48)
"""IPv6 goes by MAC, since a host has several addresses, and makes most of them up by itself."""


@dataclass(frozen=True, slots=True)
class AddressBlock:
    """A node of a binary trie of addresses, which ends where a block has one leaf's hosts only."""

    pattern: Masked
    leaves: int
    """A bit mask over switch nodes."""
    halves: tuple[AddressBlock, ...]
    full: bool
    """Hosts have every address in it."""


@dataclass(frozen=True, slots=True)
class Portions:
    """Patterns that share out all addresses by `bits`."""

    bits: int
    patterns: tuple[Masked, ...]


def blocks(space: Space, leaf_of: Mapping[int, int]) -> list[AddressBlock]:
    """The tries of the hosts' addresses. None of them covers a multicast address."""
    return [
        _block(each, space.prefix(each), leaf_of, space.width) for each in ranges(space, leaf_of)
    ]


def ranges(space: Space, addresses: Iterable[int]) -> list[list[int]]:
    """The ranges 0/1, 128/2, 192/3 and 240/4 lie around 224/4, and differ in their leading ones."""
    found = defaultdict(list)
    for address in sorted(addresses):
        found[space is BY_IPV4 and (address >> 28 ^ 0xF).bit_length()].append(address)
    return list(found.values())


def split(addresses: Sequence[int], pattern: Masked) -> Iterator[tuple[Sequence[int], Masked]]:
    """Part some sorted addresses, and their pattern, at the highest bit in which they differ."""
    bit = 1 << (addresses[0] ^ addresses[-1]).bit_length() - 1
    middle = bisect_left(addresses, addresses[-1] & -bit)
    yield addresses[:middle], Masked(pattern.value, pattern.mask | bit)
    yield addresses[middle:], Masked(pattern.value | bit, pattern.mask | bit)


def both(one: Masked, other: Masked) -> Masked | None:
    """What the two patterns have in common, if anything."""
    if (one.value ^ other.value) & one.mask & other.mask:
        return None
    return Masked(one.value | other.value, one.mask | other.mask)


def portion_choices(
    addresses: Sequence[int], used: int, uplinks: int, downlinks: int
) -> list[Portions]:
    """Ever fewer portions for a switch, from the best for its links down to one.

    They take the lowest bits that say more than those which lower tiers have `used`. On a regular
    Clos that is routing by destination modulo the uplinks, where no two flows of a shift collide.
    """
    choices = [Portions(0, (Masked(0, 0),))]
    known = len({address & used for address in addresses})
    for bit in (1 << place for place in range(32)):
        if len(choices) > MAX_PORTION_BITS or known == len(addresses):
            break
        bits = choices[-1].bits | bit
        told_apart = len({address & (used | bits) for address in addresses})
        if told_apart > known:
            known = told_apart
            values = sorted({address & bits for address in addresses})
            if len(values) > 4 * uplinks:
                break
            choices.append(Portions(bits, tuple(_tiles(values, Masked(0, 0)))))
    return choices[
        _best([len(portions.patterns) for portions in choices], uplinks, downlinks) :: -1
    ]


def _best(counts: list[int], uplinks: int, downlinks: int) -> int:
    """An uplink for each portion if that is enough, else equal shares, else the finest shares."""
    widest = bisect_left(counts, uplinks + 1) - 1
    if counts[widest] >= min(uplinks, downlinks):
        return widest
    return next((i for i, count in enumerate(counts) if count % uplinks == 0), len(counts) - 1)


def _tiles(values: Sequence[int], pattern: Masked) -> list[Masked]:
    if len(values) == 1:
        return [pattern]
    return [tile for half in split(values, pattern) for tile in _tiles(*half)]


def _block(
    addresses: Sequence[int], pattern: Masked, leaf_of: Mapping[int, int], width: int
) -> AddressBlock:
    full = len(addresses) == 1 << width - pattern.mask.bit_count()
    leaf = leaf_of[addresses[0]]
    if all(leaf_of[address] == leaf for address in addresses):
        return AddressBlock(pattern, 1 << leaf, (), full)
    low, high = (_block(*half, leaf_of, width) for half in split(addresses, pattern))
    return AddressBlock(pattern, low.leaves | high.leaves, (low, high), full)
