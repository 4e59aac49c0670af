"""A rule table: what one switch holds, as plain data.

The meaning is OpenFlow 1.3's. A packet starts in the first table and takes the matching rule of
the highest priority, or is dropped. The rule's actions apply at once and in order, and `goto`
continues in a later table. No rule matches a frame of a VLAN, unless it matches ANYTHING.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

IPV4, ARP, RARP, IPV6, LLDP = 0x0800, 0x0806, 0x8035, 0x86DD, 0x88CC
IGMP, UDP, ICMPV6 = 2, 17, 58
MLD_TYPES = MLD_QUERY, MLD_REPORT, MLD_DONE, MLD_V2_REPORT = 130, 131, 132, 143
SOLICITATION, ADVERTISEMENT = 135, 136

IN_PORT = 0xFFFFFFF8
"""The only way back out of the port that a packet came in on: its own number is skipped."""
CONTROLLER = 0xFFFFFFFD


class Masked(NamedTuple):
    """Matches `x` when `x & mask == value`. Addresses are integers."""

    value: int
    mask: int

    def covers(self, address: int) -> bool:
        return address & self.mask == self.value


EXACT, EXACT_IPV6, EXACT_MAC = (1 << 32) - 1, (1 << 128) - 1, (1 << 48) - 1
MULTICAST = Masked(0xE0000000, 0xF0000000)
LINK_LOCAL = Masked(0xE0000000, 0xFFFFFF00)
MULTICAST_IPV6 = Masked(0xFF << 120, 0xFF << 120)
LINK_LOCAL_IPV6 = Masked(0xFF02 << 112, 0xFFFF << 112)
BROADCAST = Masked(EXACT_MAC, EXACT_MAC)
UNICAST_MAC, GROUP_MAC = Masked(0, 1 << 40), Masked(1 << 40, 1 << 40)
ONE_LINK = Masked(0x0180_C200_0000, EXACT_MAC & ~0xF)
"""The MACs that no bridge forwards (IEEE 802.1Q): those of spanning tree, LACP, LLDP and others."""


def exactly(address: int) -> Masked:
    """Just this IP address, of either family."""
    return Masked(address, EXACT_IPV6 if address > EXACT else EXACT)


def family(address: int) -> int:
    """The Ethernet type of an IP address."""
    return IPV6 if address > EXACT else IPV4


class Match(NamedTuple):
    """None matches anything. In ARP, `ip_src` is the sender's address."""

    in_port: int | None = None
    eth_type: int | None = None
    eth_src: Masked | None = None
    ip_proto: int | None = None
    ip_src: Masked | None = None
    ip_dst: Masked | None = None
    eth_dst: Masked | None = None
    icmp_type: int | None = None
    nd_target: Masked | None = None
    """The address that a neighbour advertisement claims."""

    def overlaps(self, other: Match) -> bool:
        """Whether some packet matches both."""
        return all(
            not (a.value ^ b.value) & a.mask & b.mask
            if isinstance(a, Masked) and isinstance(b, Masked)
            else None in (a, b) or a == b
            for a, b in zip(self, other, strict=True)
        )


ANYTHING = Match()
ANY_MULTICAST = Match(eth_type=IPV4, ip_dst=MULTICAST)


@dataclass(frozen=True, slots=True)
class Output:
    port: int


@dataclass(frozen=True, slots=True)
class SetSourceMac:
    """Writes a label, or wipes one, for the actions that follow."""

    mac: int


@dataclass(frozen=True, slots=True)
class SetDestination:
    """Rewrites the IPv4 destination to a multicast address, and the destination MAC to match."""

    address: int


@dataclass(frozen=True, slots=True)
class ToGroup:
    """Hands a copy to a group entry. What the entry rewrites stays in that copy."""

    id: int


@dataclass(frozen=True, slots=True)
class DecodeBitmap:
    """Programmable switches only: a copy to `ports[i]` for each set bit i of the source MAC.

    The port of the packet's own sender is left out, as is port 0, which stands for no host.
    Copies leave with source MAC `mac`.
    """

    ports: tuple[int, ...]
    mac: int


@dataclass(frozen=True, slots=True)
class PushHeader:
    """Programmable switches only: puts a whole tree in the packet, for the outputs that follow.

    Switches forward such a packet by its header alone, without a look at their rules.
    """

    header: bytes


Action = Output | SetSourceMac | SetDestination | ToGroup | DecodeBitmap | PushHeader
RuleKey = tuple[int, int, Match]


class Rule(NamedTuple):
    """One flow entry. With no actions and no `goto`, it drops."""

    table: int
    priority: int
    match: Match
    actions: tuple[Action, ...] = ()
    goto: int | None = None

    @property
    def key(self) -> RuleKey:
        """A switch holds one rule for each key; writing another replaces it in place."""
        return self[:3]


class GroupEntry(NamedTuple):
    """An OpenFlow group of type ALL: each bucket gets its own copy, and has one output."""

    id: int
    buckets: tuple[tuple[Action, ...], ...]


@dataclass(slots=True)
class RuleTable:
    """Everything that closcast puts in one switch."""

    rules: dict[RuleKey, Rule] = field(default_factory=dict)
    groups: dict[int, GroupEntry] = field(default_factory=dict)

    def put(self, entry: Rule | GroupEntry) -> None:
        if isinstance(entry, Rule):
            self.rules[entry.key] = entry
        else:
            self.groups[entry.id] = entry

    def delete(self, entry: Rule | GroupEntry) -> None:
        if isinstance(entry, Rule):
            del self.rules[entry.key]
        else:
            del self.groups[entry.id]

    def copy(self) -> RuleTable:
        return RuleTable(dict(self.rules), dict(self.groups))
