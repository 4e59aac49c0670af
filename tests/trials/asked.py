"""What users have asked of the daemon, and so who may and who must get a packet.

It is the trial's own account. Nothing here is read from the planner or from any rule.
"""

from typing import NamedTuple

from closcast.controller.groups.membership import Sources, serving
from closcast.controller.hosts.igmp import is_source_specific
from closcast.fabric.identifiers import ip_text, is_multicast, number
from closcast.rules.model.priority import WIDEST

OUTSIDE = ["198.51.100.1", "198.51.100.2", "2001:db8::1", "2001:db8::2"]
LINK_LOCAL = "224.0.0.251"


class Packet(NamedTuple):
    sender: str
    address: str
    source: str | None = None
    """None is the sender's own address."""


class Audience(NamedTuple):
    must: frozenset = frozenset()
    may: frozenset = frozenset()
    members: frozenset = frozenset()
    """The receivers of the group that the packet belongs to, whether or not its sender is one."""


def flooded(fabric):
    return [LINK_LOCAL, "255.255.255.255", *["ff02::fb"] * fabric.has_ipv6]


def unknown(fabric):
    return ["239.200.200.200", "239.9.0.7", "225.1.2.3", *["ff15::99:7"] * fabric.has_ipv6]


def sources(fabric, sender, address):
    """The addresses that belong behind a host's port."""
    behind = [
        ip_text(learned.ip)
        for learned in fabric.learned_addresses
        if learned.host == sender and learned.ip
    ]
    behind += OUTSIDE * (sender in fabric.routers)
    return [None, *(source for source in behind if (":" in source) == (":" in address))]


def is_of_a_group(rule):
    """Static rules match all of multicast, or a range far wider than a block."""
    address = rule.match.ip_dst
    if address is None or not is_multicast(address.value) or address.value >> 8 == 0xE00000:
        return False
    return (address.mask >> WIDEST).bit_count() in (32 - WIDEST, 128 - WIDEST)


class Asked:
    def __init__(self, fabric, options):
        self.fabric, self.options = fabric, options
        self.declared = {}
        self.leased = set()
        self.lingering = {}
        """Address -> the hosts whose last report the daemon may not have acted on yet."""
        self.joined = {}
        """Address -> host -> its IGMP filter."""

    def addresses(self):
        joined = (address for address, members in self.joined.items() if members)
        return sorted({*joined, *(group.address for group in self.declared.values())})

    def at(self, address):
        return [group for group in self.declared.values() if group.address == address]

    def groups(self, fabric):
        """The same, as groups for `plan`."""
        known, groups = Sources(fabric), []
        for address in self.addresses():
            declared, joined = self.at(address), self.joined.get(address, {})
            groups += serving(address, declared, joined, known)
        return groups

    def audience(self, packet):
        sender, address, source = packet
        fabric, members = self.fabric, self.joined.get(address, {})
        ip = number(source) if source else fabric.host_named(sender).address(":" in address)
        admitting = {host for host, wish in members.items() if wish.admits(ip)}
        # Outside the source-specific ranges, a host may be left to do its own filtering.
        listening = admitting if is_source_specific(number(address)) else set(members)
        listening = listening | self.lingering.get(address, set())
        fitting = [
            group
            for group in self.at(address)
            if group.source is None
            or (group.source == (source or sender) and sender in (*group.senders, *fabric.routers))
        ]
        group = max(fitting, key=lambda group: group.source_specific, default=None)
        anyone = fabric.host_names if self.options.merges or self.options.over_cover else ()
        if group is None:
            return _audience(sender, admitting, {*listening, *anyone}, listening)
        closed = group.private or group.job
        must = {*group.receivers, *(() if closed else admitting)}
        everyone = {*group.receivers, *(() if closed else listening)}
        sole = len(set(group.senders or ())) == 1
        if group.senders is not None and sender not in group.senders:
            must, is_barred = (), group.private or group.source or sole
        elif source and sole and not group.source and sender not in fabric.routers:
            must, is_barred = (), False
        else:
            is_barred = False
        may = {*(() if is_barred else everyone), *(anyone if group.may_share else ())}
        return _audience(sender, must, may, everyone)


def _audience(sender, *sets):
    return Audience(*(frozenset(hosts) - {sender} for hosts in sets))
