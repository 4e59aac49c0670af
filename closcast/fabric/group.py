"""A multicast group, as its user asks for it, and what makes one valid on a fabric."""

import math
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from closcast.errors import InputError
from closcast.fabric.identifiers import (
    check_name,
    is_flooded,
    is_ipv6,
    is_multicast,
    is_unicast,
    number,
    parse_address,
    scope,
)
from closcast.fabric.model import Fabric
from closcast.fabric.names import expand_range, suggest
from closcast.fabric.units import parse_rate

IGMP_PREFIX = "igmp:"
"""Starts the name of every group that nobody declared."""


@dataclass(frozen=True, slots=True)
class Group:
    """Who sends and who receives. A sender never gets its own packets, even if it is a receiver."""

    name: str
    receivers: tuple[str, ...]
    senders: tuple[str, ...] | None = None
    """None lets any host send."""
    address: str | None = None
    """None lets the planner choose one, of IPv4. Once chosen, it never changes."""
    weight: float = 1.0
    """Its traffic in kbit/s, unless it has a rate or is measured. Heavier groups come first."""
    private: bool = False
    """Closed: only its senders can send, nobody can join by IGMP, and it never has a stray."""
    source_specific: bool = False
    """Carries only its one sender's packets, so it can share its address with other groups."""
    exact: bool = False
    """Under `prefix`, give it exact rules if they fit."""
    job: bool = False
    """The group of a job's ranks: nobody can join by IGMP, and it never has a stray."""
    source_address: str | None = None
    """Makes it source-specific, for a source behind its senders, such as a feed behind routers."""
    rate: float | None = None
    """Its bits a second, all senders together, reserved on every link that it may cross.

    Text such as `9Gbit` is read as in a file, and kept as the number.
    """
    apart_from: str | None = None
    """A group with which it shares no link between switches, and no switch above the leaves."""

    def __post_init__(self) -> None:
        if isinstance(self.rate, str):
            try:
                object.__setattr__(self, "rate", parse_rate(self.rate))
            except InputError as error:
                raise InputError(f"group {self.name!r}: {error}") from None
        if self.source_address is None and ":" not in str(self.address):
            return
        # IPv6 has many spellings, and addresses are compared as text. `check_group` finds bad ones.
        for field in "address", "source_address":
            with suppress(InputError):
                object.__setattr__(self, field, parse_address(str(getattr(self, field))))
        if self.source_address is not None:
            object.__setattr__(self, "source_specific", True)

    @property
    def may_share(self) -> bool:
        """Whether it may share rules with other groups."""
        return not (
            self.private or self.source_specific or self.job or self.rate or self.apart_from
        )

    @property
    def is_joined(self) -> bool:
        """Whether IGMP alone made it."""
        return self.name.startswith(IGMP_PREFIX)

    @property
    def sole_sender(self) -> str | None:
        senders = self.senders
        return senders[0] if senders and senders.count(senders[0]) == len(senders) else None

    @property
    def source(self) -> str | None:
        """A source-specific group's source address, or else its sender.

        No two groups have the same address and source.
        """
        if not (self.source_specific and self.senders):
            return None
        return self.source_address or self.senders[0]

    def at(self, address: str | None) -> "Group":
        """This group with an address: what `dataclasses.replace` gives, at a third of its cost."""
        settings = self.weight, self.private, self.source_specific, self.exact, self.job
        more = self.source_address, self.rate, self.apart_from
        return Group(self.name, self.receivers, self.senders, address, *settings, *more)


def parse_hosts(fabric: Fabric, names: str | Iterable[str]) -> tuple[str, ...]:
    """The hosts in `h1-h4,h9`, or in a list of such texts: each once, in the order given."""
    hosts: dict[str, None] = {}
    for item in (names if isinstance(names, str) else ",".join(names)).split(","):
        item = item.strip()
        for word in [item] if item in fabric.index else item.replace(" - ", "-").split():
            for name in [word] if word in fabric.index else expand_range(word):
                _check_host(fabric, name)
                hosts[sys.intern(name)] = None
    return tuple(hosts)


def check_group(fabric: Fabric, group: Group) -> None:
    """Raise InputError unless the group makes sense on this fabric with every link up."""
    check_name(group.name)
    try:
        _check_members(fabric, group)
        if group.address is not None:
            _check_address(fabric, group.address)
        if group.source_address is not None:
            _check_source(fabric, group)
        if not 0 < group.weight < math.inf:
            raise InputError(f"the weight must be above 0, not {group.weight}")
        if group.rate is not None and not 0 < group.rate < math.inf:
            raise InputError(f"the rate must be above 0, not {group.rate}")
        if group.apart_from == group.name:
            raise InputError(
                "it cannot be kept apart from itself: name the other group of the pair"
            )
    except InputError as error:
        raise InputError(f"group {group.name!r}: {error}") from None


def _check_members(fabric: Fabric, group: Group) -> None:
    for members in (group.receivers, group.senders or ()):
        if not fabric.host_names.issuperset(members):
            for name in members:
                _check_host(fabric, name)
    if group.senders is not None and not group.senders:
        raise InputError("it has no senders; leave `senders` out to let any host send")
    if group.source_address is not None and group.senders is None:
        raise InputError("a source address needs `senders`: the hosts or routers that it is behind")
    if group.source_specific and not group.source_address and len(group.senders or ()) != 1:
        raise InputError("a source-specific group has exactly one sender")
    if fabric.islands:
        _check_reach(fabric, group)


def _check_host(fabric: Fabric, name: str) -> None:
    if name not in fabric.index:
        raise InputError(f"unknown host {name!r}{suggest(str(name), fabric.host_names)}")
    if name not in fabric.host_names:
        raise InputError(f"{name!r} is a switch, not a host")


def _check_reach(fabric: Fabric, group: Group) -> None:
    """One host can stand for all that are plugged into the same islands."""
    receivers = {fabric.islands[name]: name for name in reversed(group.receivers)}
    senders = {fabric.islands[name]: name for name in reversed(group.senders or group.receivers)}
    for near, sender in reversed(senders.items()):
        for far, receiver in receivers.items():
            if near.isdisjoint(far):
                raise InputError(f"the receiver {receiver!r} cannot be reached from {sender!r}")


def _check_address(fabric: Fabric, address: str) -> None:
    parsed = number(parse_address(str(address)))
    if not is_multicast(parsed):
        raise InputError(f"{address} is not a multicast address: use one such as 239.1.0.1")
    if is_flooded(parsed):
        block = "ff02::/16" if is_ipv6(parsed) else "224.0.0.0/24"
        raise InputError(f"{address} is link-local: {block} always goes to every host")
    if is_ipv6(parsed) and scope(parsed) < 2:
        raise InputError(f"{address} never leaves its host: use an address such as ff15::1")
    if is_ipv6(parsed) and not fabric.has_ipv6:
        raise InputError(
            f"{address} is IPv6, which no host has: give them `ipv6`, or the spec ipv6=true"
        )


def _check_source(fabric: Fabric, group: Group) -> None:
    text = parse_address(str(group.source_address))
    if not is_unicast(source := number(text)):
        raise InputError(f"the source address {text} is not ordinary unicast")
    if is_ipv6(source) != (":" in str(group.address)):
        raise InputError(f"the source address {text} needs a group address of its own family")
    if owner := fabric.owners.get(source):
        raise InputError(f"{text} is the address of {owner}: name that as the sender instead")
