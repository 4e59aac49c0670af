"""Blocks of addresses, and the choice of an address for a new group.

A group that stands alone takes its address from the lower half of the pool, with low bits that
steer the way up. One that may come to share rules starts a *run* in the upper half, where others
can be put beside it. Allocation moves on through the pool before it reuses an address, so a late
packet rarely meets a new group.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, KeysView
from ipaddress import IPv4Network

from closcast.errors import InputError, RefusedError
from closcast.rules.model.table import EXACT, Masked, exactly

RUN = 256
ANYWHERE = Masked(0, 0)


def multicast_range(text: str, what: str) -> IPv4Network:
    try:
        network = IPv4Network(text)
    except ValueError as error:
        raise InputError(f"{what} {text!r} is not a range such as 239.0.0.0/8: {error}") from None
    if not network.is_multicast or network.prefixlen > 28:
        raise InputError(f"{what} {text!r} must lie in 224.0.0.0/4 and hold 16 addresses or more")
    return network


def size(block: Masked) -> int:
    return (block.mask ^ exactly(block.value).mask) + 1


def around(address: int, count: int) -> Masked:
    """The aligned block of `count` addresses, a power of two, that holds this one."""
    return Masked(address & -count, exactly(address).mask & -count)


def around_any(address: int, masks: Iterable[int]) -> Iterator[Masked]:
    """The blocks with these masks that hold an address. Masks of the other family have none."""
    return (Masked(address & mask, mask) for mask in masks if (mask > EXACT) == (address > EXACT))


def enclosing(addresses: Collection[int]) -> Masked:
    """The smallest aligned block that holds these addresses."""
    return around(min(addresses), 1 << (min(addresses) ^ max(addresses)).bit_length())


def usable(address: int) -> bool:
    """x.0.0.y and x.128.0.y share their MAC addresses with link-local groups."""
    return bool(address & 0x7FFF00)


class Addresses:
    """`covering` gives the block whose rules take an address, if there is one."""

    def __init__(self, pool: str, used: KeysView[int], covering: Callable[[int], object]) -> None:
        self._pool = multicast_range(pool, "the address pool")
        self._used, self._covering = used, covering
        self._first, self._half = int(self._pool.network_address), self._pool.num_addresses // 2
        self.turn = 0
        """Counts the addresses chosen, for whoever wants to take turns too."""
        self._turns: dict[int, int] = {}
        self._runs = 0

    def single(self, steering: Masked = ANYWHERE, bits: int = 0) -> int:
        """A free address with the steering bits if possible. The rest of its low `bits` rotate."""
        self.turn += 1
        low = (self.turn * 0x9E3779B1 >> 8) & ~steering.mask & (1 << bits) - 1 | steering.value
        rounds = self._half >> bits
        for _ in range(rounds):
            turn = self._turns[low] = (self._turns.get(low, -1) + 1) % rounds
            if self._is_free(address := self._first | turn << bits | low):
                return address
        for step in range(2 * self._half):
            if self._is_free(address := self._first | (self.turn + step) % (2 * self._half)):
                return address
        raise RefusedError(f"the address pool {self._pool} is used up; give a larger one")

    def new_run(self) -> int | None:
        """An address in the next run, unless that is in use."""
        if self._half < RUN:
            return None
        for _ in range(2):  # One run in 32,768 is not usable.
            self._runs += 1
            first = self._first + self._half + self._runs * RUN % self._half
            if self._is_free(first) and self._used.isdisjoint(range(first, first + RUN)):
                return first + self._runs % RUN
        return None

    def beside(self, anchor: int) -> int | None:
        """The unused address of a run that makes the smallest block with `anchor`."""
        if not 0 <= anchor - self._first - self._half < self._half:
            return None
        nearby = (anchor ^ distance for distance in range(1, min(RUN, self._half)))
        return next((a for a in nearby if a not in self._used and usable(a)), None)

    def _is_free(self, address: int) -> bool:
        return usable(address) and address not in self._used and not self._covering(address)
