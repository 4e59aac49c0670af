"""Who may, and who must, get a packet: worked out from the groups alone, not from any rule."""

from typing import NamedTuple

from closcast.fabric.identifiers import BROADCAST_MAC, ip_text, mac_number, number
from closcast.rules.model.table import ARP
from closcast.rules.walk import Packet

LINK_LOCAL = "224.0.0.251"
UNKNOWN = ["239.200.200.200", "239.9.0.7", "239.9.0.0", "225.1.2.3"]
OUTSIDE = ["198.51.100.1", "198.51.100.2", "2001:db8::1", "2001:db8::2"]


def flooded(fabric):
    return [LINK_LOCAL, "255.255.255.255", *["ff02::fb"] * fabric.has_ipv6]


def unknown(fabric):
    return UNKNOWN + ["ff15::9:7", "ff3e::1"] * fabric.has_ipv6


def own_arp(fabric, sender):
    host = fabric.host_named(sender)
    return Packet(mac_number(host.mac), number(host.ip), 0, ARP, 0, eth_dst=BROADCAST_MAC)


def sources(fabric, sender, address):
    """What may stand behind a host's port. None is its own address."""
    behind = [ip_text(guest.ip) for guest in fabric.guests if guest.host == sender and guest.ip]
    behind += OUTSIDE * (sender in fabric.routers)
    return [None, *(source for source in behind if (":" in source) == (":" in address))]


class Audience(NamedTuple):
    group: str | None
    receivers: frozenset = frozenset()
    admitted: bool = False
    """The group's rules may carry this sender's packets."""
    must: frozenset = frozenset()
    may: frozenset = frozenset()


class Oracle:
    """The groups of a planner, as they are when it is made."""

    def __init__(self, planner):
        self.groups, self.refused = dict(planner.groups), set(planner.refused)
        self.partial, self.options = set(planner.partial), planner.options
        self.hosts = frozenset(host.name for host in planner.fabric.hosts)
        self.served = {n: g for n, g in self.groups.items() if n not in self.refused}
        self.routers = planner.fabric.routers

    def audience(self, sender, address, source=None):
        there = [group for group in self.groups.values() if group.address == address]
        fitting = [g for g in there if g.source in (None, source or sender)]
        fitting = [g for g in fitting if not g.source or sender in (*g.senders, *self.routers)]
        group = max(fitting, key=lambda group: group.source_specific, default=None)
        if group is None:
            return Audience(None, may=self.hosts if self.options.merges else frozenset())
        if group.name in self.refused:
            return Audience(group.name)
        receivers = frozenset(group.receivers) - {sender}
        sends = group.senders is None or sender in group.senders
        sole = len(group.senders or ()) == 1
        if not sends and (group.private or group.source or sole):
            return Audience(group.name, receivers)
        sends &= not (source and sole and not group.source and sender not in self.routers)
        strays = group.may_share and (self.options.merges or self.options.over_cover)
        must, may = receivers if sends else frozenset(), self.hosts if strays else receivers
        return Audience(group.name, receivers, True, must, may)
