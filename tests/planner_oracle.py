"""Who may, and who must, get a packet: worked out from the groups alone, not from any rule."""

from typing import NamedTuple

LINK_LOCAL = "224.0.0.251"
UNKNOWN = ["239.200.200.200", "239.9.0.7", "239.9.0.0", "225.1.2.3"]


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

    def audience(self, sender, address):
        there = [group for group in self.groups.values() if group.address == address]
        fitting = [group for group in there if group.source in (None, sender)]
        group = max(fitting, key=lambda group: group.source_specific, default=None)
        if group is None:
            return Audience(None, may=self.hosts if self.options.merges else frozenset())
        if group.name in self.refused:
            return Audience(group.name)
        receivers = frozenset(group.receivers) - {sender}
        sends = group.senders is None or sender in group.senders
        if not sends and (group.private or len(group.senders) == 1):
            return Audience(group.name, receivers)
        strays = group.may_share and (self.options.merges or self.options.over_cover)
        must, may = receivers if sends else frozenset(), self.hosts if strays else receivers
        return Audience(group.name, receivers, True, must, may)
