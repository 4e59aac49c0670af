"""Multicast paths: the planner makes the rules, and the packet walk says where the copies go.

So a simulated multicast pays for whatever its encoding costs, extra copies and strays included.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from closcast.collectives.model import EVERYONE, RAIL, Schedule
from closcast.collectives.roots import tree_pays, tree_weight
from closcast.errors import InputError, RefusedError
from closcast.fabric.group import Group
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner
from closcast.rules.route.encodings import find_encoding
from closcast.rules.walk import Walk, Walker
from closcast.sim.network import Network, Paths

MOST_SENDERS = 1024
"""Every sender's packet is walked to every rank, which takes the square of this."""


class UnreachedError(InputError, RefusedError):
    """The failed links, or the room that is left after them, keep a multicast from a member."""


class Carriage(NamedTuple):
    """How one sender's multicast travels."""

    paths: Paths
    encoding: str
    """The one that really carries it, which need not be the one that was asked for."""


def planning_options(
    encoding: str, flow_budget: int | None, over_cover: bool, overflow: str, tree: str = "default"
) -> Options:
    """`optimal` stands for exact rules on the best trees, whatever the budget."""
    if encoding == "optimal":
        return Options(encoding="exact", algorithm="optimal", multicast_only=True)
    find_encoding(encoding)
    # Unicast rules are slow to make at scale. They matter here for the room that they take, and
    # because agents may write labels only on switches that closcast has to itself.
    alone = flow_budget is None and encoding != "prefix"
    options = Options(encoding=encoding, algorithm=tree, flow_budget=flow_budget, overflow=overflow)
    return replace(options, multicast_only=alone, over_cover=over_cover)


def groups_of(
    network: Network, schedule: Schedule, job: int, options: Options, delay: float = 0
) -> dict[tuple[int, int], Group]:
    """The groups that a schedule multicasts to, by each (sending position, destination).

    Where it pays, given the controller's `delay`, one sender's group is the tree that an agent
    leases for a root. Such a tree shares no rules, so jobs that may merge theirs do without.
    """
    fabric, sends = network.fabric, Counter[tuple[int, int]]()
    for step in schedule.steps(0) if schedule.call.layout.multicast else ():
        if np.any(np.less(step.dst, 0)):
            table = step.table()
            for src, dst, _, chunks in table[:4, table[1] < 0].T.tolist():
                sends[src, dst] += chunks
    if not sends or len({host for *_, host in schedule.call.layout.places}) == 1:
        return {}
    layout = schedule.call.layout
    nics = np.hstack([layout.nic[schedule.order], np.array(schedule.relays, np.int64)])
    names = [fabric.hosts[nic].name for nic in nics]
    rails = {int(at): rail for (_, rail), at in np.ndenumerate(schedule.rails)}
    senders: dict[int, list[tuple[int, int]]] = {}
    for src, dst in sends:
        senders.setdefault(rails.get(src, EVERYONE) if dst == RAIL else dst, []).append((src, dst))
    groups: dict[tuple[int, int], Group] = {}
    for rail, own in senders.items():
        members = tuple(dict.fromkeys(names[at] for at in schedule.audience(*own[0])))
        sending = tuple(dict.fromkeys(names[src] for src, _ in own))
        if len(sending) > MOST_SENDERS:
            raise InputError(
                f"multicast from every rank is simulated on at most {MOST_SENDERS:,} hosts, "
                f"not {len(sending):,}"
            )
        name = f"job{job + 1}" + (f"-rail{rail + 1}" if rail >= 0 else "")
        group = Group(name, members, sending)
        if len(own) > 1 and rail < 0 and layout.reducers:  # As in the group that agents lease.
            reducers = (fabric.hosts[layout.reducers[n].host].name for n in layout.working_reducers)
            group = replace(group, senders=tuple(dict.fromkeys([*sending, *reducers])))
        if len(own) == 1 and own[0][0] < len(layout) and not options.merges:
            rate = 8 * float(network.capacity[network.uplinks(nics[own[0][0]])])
            if tree_pays(sends[own[0]] * schedule.call.size // schedule.chunks, rate, delay):
                group = replace(group, job=True, weight=tree_weight(rate))
        groups |= dict.fromkeys(own, group)
    return groups


class Multicaster:
    """Groups that never change, all planned together when the first of them is sent to."""

    def __init__(self, network: Network, groups: Sequence[Group], options: Options) -> None:
        self._network, self._groups, self._options = network, groups, options
        self._known: dict[tuple[str, str], Carriage] = {}

    def carriage(self, group: Group, sender: str) -> Carriage:
        if (group.name, sender) not in self._known:
            rules = self._network, self._planner, self._walker
            found = by_labels(*rules, group.receivers, sender) or by_group(*rules, group, sender)
            self._known[group.name, sender] = found
        return self._known[group.name, sender]

    @cached_property
    def _planner(self) -> Planner:
        return Planner.load(self._network.fabric, self._groups, self._options)

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self._planner.fabric, self._planner.tables, frozen=True)


def by_labels(
    network: Network, planner: Planner, walker: Walker, receivers: Sequence[str], sender: str
) -> Carriage | None:
    """Under `prefix` the sender writes a label on each copy, if labels can reach everyone."""
    if planner.options.encoding == "prefix":
        with suppress(RefusedError):
            others = [name for name in receivers if name != sender]
            addresses = planner.labels(sender, others, may_stray=True).addresses
            return Carriage(_paths(network, walker, sender, addresses, receivers), "prefix")
    return None


def by_group(
    network: Network, planner: Planner, walker: Walker, group: Group, sender: str
) -> Carriage:
    if group.name in planner.refused or group.name not in planner.groups:
        reason = planner.refused.get(group.name, "it has no rules")
        raise RefusedError(f"the group of {group.name} is refused: {reason}")
    address = str(planner.groups[group.name].address)
    paths = _paths(network, walker, sender, [address], group.receivers)
    return Carriage(paths, planner.encoding(group.name))


def _paths(
    network: Network, walker: Walker, sender: str, to: Sequence[str], receivers: Sequence[str]
) -> Paths:
    walks = [walker.walk(sender, address) for address in to]
    if missed := set(receivers).difference([sender], *(walk.delivered for walk in walks)):
        raise UnreachedError(f"a multicast from {sender} does not reach {min(missed)}")
    crossings = [crossing for walk in walks for crossing in walk.copies.items()]
    arc = np.array([network.arc_at(*port) for port, _ in crossings], np.int64)
    copies = np.array([count for _, count in crossings], float)
    delay = max((_delay(network, walk) for walk in walks), default=0.0)
    return Paths(np.zeros(len(arc), np.int64), arc, copies, np.array([delay]))


def _delay(network: Network, walk: Walk) -> float:
    """To the last host. Hops come depth first, so `arrivals` holds the path to each."""
    delays, arrivals, longest = network.delay, [0.0], 0.0
    for hop in walk.hops if network.has_delay else ():
        arrivals[hop.depth + 1 :] = [
            arrivals[hop.depth] + delays[network.arc_at(hop.switch, hop.in_port)]
        ]
        for port, _ in hop.outputs:
            longest = max(longest, arrivals[-1] + delays[network.arc_at(hop.switch, port)])
    return float(longest)
