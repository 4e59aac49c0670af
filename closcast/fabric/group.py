"""A multicast group, as its user asks for it, and what makes one valid on a fabric."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address

from closcast.errors import InputError
from closcast.fabric.identifiers import check_name
from closcast.fabric.model import Fabric
from closcast.fabric.names import expand_range, suggest


@dataclass(frozen=True, slots=True)
class Group:
    """Who sends and who receives. A sender never gets its own packets, even if it is a receiver."""

    name: str
    receivers: tuple[str, ...]
    senders: tuple[str, ...] | None = None
    """None lets any host send."""
    address: str | None = None
    """None lets the planner choose one. Once chosen, it never changes."""
    weight: float = 1.0
    """Relative traffic. Heavier groups get the scarce entries first."""
    private: bool = False
    """Closed: only its senders can send, nobody can join by IGMP, and it never has a stray."""
    source_specific: bool = False
    """Carries only its one sender's packets, so it can share its address with other groups."""
    exact: bool = False
    """Under `prefix`, give it exact rules if they fit."""
    job: bool = False
    """The group of a job's ranks: nobody can join by IGMP, and it never has a stray."""

    @property
    def may_share(self) -> bool:
        """Whether it may share rules with other groups."""
        return not (self.private or self.source_specific or self.job)

    @property
    def source(self) -> str | None:
        """A source-specific group's sender. No two groups have the same address and source."""
        return self.senders[0] if self.source_specific and self.senders else None

    def at(self, address: str | None) -> "Group":
        """This group with an address: what `dataclasses.replace` gives, at a third of its cost."""
        settings = self.weight, self.private, self.source_specific, self.exact, self.job
        return Group(self.name, self.receivers, self.senders, address, *settings)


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
            _check_address(group.address)
        if not 0 < group.weight < math.inf:
            raise InputError(f"the weight must be above 0, not {group.weight}")
    except InputError as error:
        raise InputError(f"group {group.name!r}: {error}") from None


def _check_members(fabric: Fabric, group: Group) -> None:
    for members in (group.receivers, group.senders or ()):
        if not fabric.host_names.issuperset(members):
            for name in members:
                _check_host(fabric, name)
    if group.senders is not None and not group.senders:
        raise InputError("it has no senders; leave `senders` out to let any host send")
    if group.source_specific and len(group.senders or ()) != 1:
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


def _check_address(address: str) -> None:
    try:
        parsed = IPv4Address(str(address))
    except ValueError:
        raise InputError(f"{address!r} is not an IPv4 address, such as 239.1.0.1") from None
    if not parsed.is_multicast:
        raise InputError(f"{address} is not a multicast address: use one such as 239.1.0.1")
    if parsed.packed[:3] == bytes([224, 0, 0]):
        raise InputError(f"{address} is link-local: 224.0.0.0/24 always goes to every host")
