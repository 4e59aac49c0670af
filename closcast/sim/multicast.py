"""Multicast paths: the planner makes the rules, and the packet walk says where the copies go.

So a simulated multicast pays for whatever its encoding costs, extra copies and strays included.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from closcast.collectives.model import Call
from closcast.errors import InputError, RefusedError
from closcast.fabric.group import Group
from closcast.fabric.model import Fabric
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner
from closcast.rules.route.encodings import find_encoding
from closcast.rules.walk import Walk, Walker
from closcast.sim.network import Network, Paths

MOST_SENDERS = 1024
"""Every sender's packet is walked to every rank, which takes the square of this."""


def planning_options(
    encoding: str, flow_budget: int | None, over_cover: bool, overflow: str
) -> Options:
    """`optimal` stands for exact rules on the best trees, whatever the budget."""
    if encoding == "optimal":
        return Options(encoding="exact", algorithm="optimal", multicast_only=True)
    find_encoding(encoding)
    # Unicast rules are slow to make at scale. They matter here for the room that they take, and
    # because agents may write labels only on switches that closcast has to itself.
    alone = flow_budget is None and encoding != "prefix"
    return Options(
        encoding=encoding,
        flow_budget=flow_budget,
        multicast_only=alone,
        over_cover=over_cover,
        overflow=overflow,
    )


def group_of(fabric: Fabric, call: Call, job: int) -> Group:
    names = [fabric.hosts[host].name for *_, host in call.layout.places]
    members = tuple(dict.fromkeys(names))
    senders = (names[call.root],) if call.collective == "broadcast" else members
    return Group(f"job{job + 1}", members, senders)


class Multicaster:
    """One group for each job, all planned together when the first of them multicasts."""

    def __init__(self, network: Network, groups: Sequence[Group], options: Options) -> None:
        self.network = network
        self._groups = groups
        self._options = options
        self._known: dict[tuple[int, int], Paths] = {}

    def paths(self, job: int, host: int) -> Paths:
        """Those of one flow from `host` to the rest of its job."""
        if (job, host) not in self._known:
            self._known[job, host] = self._paths(self._walks(job, host))
        return self._known[job, host]

    @cached_property
    def _planner(self) -> Planner:
        if (senders := max(len(group.senders or ()) for group in self._groups)) > MOST_SENDERS:
            raise InputError(
                f"multicast from every rank is simulated on at most {MOST_SENDERS:,} hosts, "
                f"not {senders:,}"
            )
        return Planner.load(self.network.fabric, self._groups, self._options)

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self._planner.fabric, self._planner.tables, frozen=True)

    def _walks(self, job: int, host: int) -> list[Walk]:
        group, sender = self._groups[job], self.network.fabric.hosts[host].name
        others = [name for name in group.receivers if name != sender]
        addresses = self._addresses(group.name, sender, others)
        walks = [self._walker.walk(sender, address) for address in addresses]
        if missed := set(others).difference(*(walk.delivered for walk in walks)):
            raise InputError(f"a multicast from {sender} does not reach {min(missed)}")
        return walks

    def _addresses(self, group: str, sender: str, receivers: list[str]) -> tuple[str, ...]:
        """Under `prefix` the sender writes a label on each copy, if labels can reach everyone."""
        if self._options.encoding == "prefix":
            with suppress(RefusedError):
                return self._planner.labels(sender, receivers, may_stray=True).addresses
        if group in self._planner.refused:
            raise RefusedError(f"the group of {group} is refused: {self._planner.refused[group]}")
        return (str(self._planner.groups[group].address),)

    def _paths(self, walks: list[Walk]) -> Paths:
        crossings = [crossing for walk in walks for crossing in walk.copies.items()]
        arc = np.array([self._arc(*port) for port, _ in crossings], np.int64)
        copies = np.array([count for _, count in crossings], float)
        delay = max(map(self._delay, walks), default=0.0)
        return Paths(np.zeros(len(arc), np.int64), arc, copies, np.array([delay]))

    def _delay(self, walk: Walk) -> float:
        """To the last host. Hops come depth first, so `arrivals` holds the path to each."""
        delays, arrivals, longest = self.network.delay, [0.0], 0.0
        for hop in walk.hops if delays.any() else ():
            arrivals[hop.depth + 1 :] = [
                arrivals[hop.depth] + delays[self._arc(hop.switch, hop.in_port)]
            ]
            for port, _ in hop.outputs:
                longest = max(longest, arrivals[-1] + delays[self._arc(hop.switch, port)])
        return float(longest)

    def _arc(self, name: str, port: int) -> int:
        fabric = self.network.fabric
        node = fabric.index[name]
        return self.network.arc(node, fabric.ports[node][port])
