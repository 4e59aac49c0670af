"""Choosing addresses for groups, and for blocks of merged groups.

Single groups take theirs from the lower half of the pool, with low bits that steer the static
way up onto their tree. Blocks are aligned ranges of the upper half. Allocation moves on through
the pool before it reuses an address, so a late packet rarely meets a new group.
"""

from collections.abc import Collection
from ipaddress import IPv4Network

from closcast.errors import InputError, RefusedError
from closcast.rules.model.table import Masked
from closcast.rules.static.layout import EXACT


def multicast_range(text: str, what: str) -> IPv4Network:
    try:
        network = IPv4Network(text)
    except ValueError as error:
        raise InputError(f"{what} {text!r} is not a range such as 239.0.0.0/8: {error}") from None
    if not network.is_multicast or network.prefixlen > 28:
        raise InputError(f"{what} {text!r} must lie in 224.0.0.0/4 and hold 16 addresses or more")
    return network


def size(block: Masked) -> int:
    return (block.mask ^ EXACT) + 1


def enclosing(addresses: Collection[int]) -> Masked:
    """The smallest aligned block that holds these addresses."""
    mask = EXACT & -1 << (min(addresses) ^ max(addresses)).bit_length()
    return Masked(min(addresses) & mask, mask)


def usable(address: int) -> bool:
    """x.0.0.y and x.128.0.y share their MAC addresses with link-local groups."""
    return bool(address & 0x7FFF00)


class Addresses:
    def __init__(self, pool: str) -> None:
        self._pool = multicast_range(pool, "the address pool")
        self._first, self._half = int(self._pool.network_address), self._pool.num_addresses // 2
        self.users: dict[int, tuple[str, ...]] = {}
        """Address -> the groups that have it."""
        self.blocks: dict[Masked, dict[str, bool]] = {}
        """Block -> the groups that it carries."""
        self.reserved: set[int] = set()
        """Addresses that groups still to be placed have asked for."""
        self._masks: set[int] = set()
        self._turns: dict[int, int] = {}
        self._turn = self._block_turn = 0

    def covering(self, address: int) -> Masked | None:
        """The block that an address lies in."""
        for mask in self._masks:
            if (block := Masked(address & mask, mask)) in self.blocks:
                return block
        return None

    def expect(self, block: Masked) -> None:
        """Make `covering` look for blocks of this size."""
        self._masks.add(block.mask)

    def single(self, steering: Masked, bits: int) -> int:
        """A free address with the steering bits if possible. The rest of its low `bits` rotate."""
        self._turn += 1
        low = (self._turn * 0x9E3779B1 >> 8) & ~steering.mask & (1 << bits) - 1 | steering.value
        rounds = self._half >> bits
        for _ in range(rounds):
            turn = self._turns[low] = (self._turns.get(low, -1) + 1) % rounds
            if self._is_free(address := self._first | turn << bits | low):
                return address
        for step in range(self._half):
            if self._is_free(address := self._first | (self._turn + step) % self._half):
                return address
        raise RefusedError(f"the address pool {self._pool} is used up; give a larger one")

    def block(self, count: int) -> Masked | None:
        """A free block for at least this many groups, if the pool has one."""
        length = 1 << (count - 1).bit_length()
        places = self._half // length
        start = -(-self._block_turn // length)
        for place in range(start, start + places):
            offset = place % places * length
            block = Masked(self._first + self._half + offset, EXACT ^ length - 1)
            within = range(block.value, block.value + length)
            if all(map(self._is_free, within)):
                self._block_turn = offset + length
                return block
        return None

    def inside(self, block: Masked) -> int | None:
        """A free address of a block."""
        taken = len(self.blocks.get(block, ()))
        for step in range(size(block)):
            address = block.value + (taken + step) % size(block)
            if address not in self.users and address not in self.reserved and usable(address):
                return address
        return None

    def _is_free(self, address: int) -> bool:
        taken = address in self.users or address in self.reserved or self.covering(address)
        return usable(address) and not taken
