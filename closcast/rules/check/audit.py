"""Checks rule tables against the groups that they are for, and measures their traffic.

Every figure comes from walking packets through the rules. Nothing is taken from the planner.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from ipaddress import IPv4Address
from itertools import islice

from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.rules.check.limits import table_faults
from closcast.rules.model.table import RuleTable
from closcast.rules.options import Options
from closcast.rules.static.unicast import unicast_rules
from closcast.rules.walk import Walk, Walker
from closcast.trees import components, default, tree_cost

_FRAME_BYTES = 1500
"""A header counts as its share of a frame of this size."""
_DELIVERIES = 100_000
"""The default sample is about this many deliveries, which take seconds to walk."""
_FEWEST_PACKETS = 100
_MOST_FAULTS = 20


@dataclass(slots=True)
class Audit:
    """The counts are for one packet from each sender of each group, or for a sample of those."""

    packets: int = 0
    """How many were walked."""
    sampled: bool = False
    missed: int = 0
    """Receivers that got no copy, though live links join them to the sender."""
    unreachable: int = 0
    """Receivers that failed links cut off from the sender."""
    duplicates: int = 0
    strays: int = 0
    """Copies that reached a host which is not a receiver."""
    own_copies: int = 0
    """Copies that came back to their sender."""
    loops: int = 0
    traffic_ratio: float = 1.0
    """Weighted link crossings, over those of the default tree from each sender."""
    header_ratio: float = 0.0
    """The part of `traffic_ratio` that is the bytes of pushed headers."""
    unicast_ratio: float = 1.0
    """The traffic ratio if senders sent one copy to each receiver along the unicast routes."""
    faults: list[str] = field(default_factory=list)
    """The first few broken invariants. Strays break one only in a private group."""

    @property
    def ok(self) -> bool:
        return not self.faults


def audit(
    fabric: Fabric,
    tables: Mapping[str, RuleTable],
    groups: Iterable[Group],
    options: Options | None = None,
    *,
    sample: int | None = None,
    seed: int = 0,
    ratios: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> Audit:
    """Check every table, and walk at most `sample` packets: by default, what takes seconds.

    Without `ratios` it only checks, which is several times faster.
    """
    options = options or Options()
    result = Audit(faults=list(islice(table_faults(fabric, tables, options), _MOST_FAULTS)))
    chosen, result.sampled = _choose(fabric, list(groups), sample, random.Random(seed))
    total = sum(len(senders) for _, senders in chosen)
    walker = Walker(fabric, tables, first_table=options.first_table, frozen=True)
    stand_in = ratios and options.multicast_only
    yardstick = _Yardstick(fabric, _unicast_walker(fabric) if stand_in else walker)
    real = headers = ideal = unicast = 0.0
    for group, senders in chosen:
        assert group.address
        for sender in senders:
            walk = walker.walk(sender, group.address, size=_FRAME_BYTES)
            receivers = yardstick.reachable(sender, group.receivers)
            _judge(result, group, sender, receivers, walk)
            weight = group.weight / len(senders)
            real += weight * walk.cost
            headers += weight * (walk.link_bytes.total() / _FRAME_BYTES - walk.crossings)
            if ratios:
                ideal += weight * yardstick.tree_cost(sender, receivers)
                unicast += weight * yardstick.unicast_cost(sender, receivers)
            if progress:
                progress(result.packets, total)
    if ideal:
        result.traffic_ratio = (real + headers) / ideal
        result.header_ratio, result.unicast_ratio = headers / ideal, unicast / ideal
    return result


def _choose(
    fabric: Fabric, groups: list[Group], sample: int | None, rng: random.Random
) -> tuple[list[tuple[Group, Sequence[str]]], bool]:
    """The groups to walk, each with its senders, and whether any were left out."""
    if unaddressed := next((group for group in groups if group.address is None), None):
        raise InputError(f"group {unaddressed.name!r} has no address: audit a plan's own groups")
    everyone = [host.name for host in fabric.hosts]
    if sample is None:
        receivers = sum(len(group.receivers) + 1 for group in groups)
        sample = max(_FEWEST_PACKETS, _DELIVERIES * len(groups) // max(receivers, 1))
    specific = {(g.address, *(g.senders or ())) for g in groups if g.source_specific}
    sampled = sum(len(everyone if g.senders is None else g.senders) for g in groups) > sample
    if len(groups) > sample:
        groups = rng.sample(groups, sample)
    chosen: list[tuple[Group, Sequence[str]]] = []
    for group in groups:
        senders = everyone if group.senders is None else group.senders
        if specific and not group.source_specific:
            senders = [sender for sender in senders if (group.address, sender) not in specific]
        if sampled:
            senders = rng.sample(senders, min(len(senders), sample // len(groups)))
        chosen.append((group, senders))
    return chosen, sampled


def _judge(result: Audit, group: Group, sender: str, receivers: list[str], walk: Walk) -> None:
    """Add one packet's fate to the counts."""
    address = int(IPv4Address(group.address))
    copies = walk.received
    missed = [
        host
        for host in receivers
        if not any(p.ipv4_dst == address and not p.header for p in walk.delivered.get(host, ()))
    ]
    doubled = [host for host in receivers if copies[host] > 1]
    outsiders = sorted(copies.keys() - {sender, *receivers})
    result.packets += 1
    result.missed += len(missed)
    result.unreachable += len(set(group.receivers) - {sender}) - len(receivers)
    result.duplicates += sum(copies[host] - 1 for host in doubled)
    result.strays += sum(copies[host] for host in outsiders)
    result.own_copies += copies[sender]
    result.loops += bool(walk.loops)

    def faults() -> Iterator[str]:
        yield from walk.errors[:1]
        yield from (f"it loops through {switch}:{port}" for switch, port in walk.loops[:1])
        yield from (f"{host} does not receive it" for host in missed[:1])
        yield from (f"{host} receives it {copies[host]} times" for host in doubled[:1])
        if copies[sender]:
            yield "the sender gets it back"
        if group.private and outsiders:
            yield f"it strays to {outsiders[0]}, though the group is private"

    for fault in islice(faults(), _MOST_FAULTS - len(result.faults)):
        result.faults.append(f"group {group.name}, from {sender}: {fault}")


def _unicast_walker(fabric: Fabric) -> Walker:
    """Our own unicast routes stand in for those of the other control plane."""
    routes = unicast_rules(fabric, [None] * len(fabric.switches))
    tables = [RuleTable({rule.key: rule for rule in rules}) for rules in routes]
    return Walker(fabric, dict(zip(fabric.names, tables, strict=False)), frozen=True)


class _Yardstick:
    """Whom a packet can reach, and what that costs on the default tree and as unicast."""

    def __init__(self, fabric: Fabric, unicast: Walker) -> None:
        self.fabric = fabric
        self.unicast = unicast
        self.leaf: dict[str, int] = {}
        self.link_cost: dict[str, float] = {}
        for host, links in zip(fabric.hosts, fabric.adjacent[len(fabric.switches) :], strict=True):
            if links:
                self.leaf[host.name], link = links[0]
                self.link_cost[host.name] = fabric.links[link].cost
        parts = components(fabric)
        self.part = {name: parts[leaf] for name, leaf in self.leaf.items()}
        self._any_host = {leaf: name for name, leaf in self.leaf.items()}
        self._between = cache(self._cost_between)

    def reachable(self, sender: str, receivers: Sequence[str]) -> list[str]:
        part = self.part.get(sender, -1)
        return [host for host in receivers if host != sender and self.part.get(host) == part]

    def tree_cost(self, sender: str, receivers: Sequence[str]) -> float:
        if sender not in self.leaf:
            return 0
        tree = default(
            self.fabric, self.leaf[sender], {self.leaf[host] for host in receivers}, None
        )
        return tree_cost(self.fabric, tree) + sum(self.link_cost[h] for h in (sender, *receivers))

    def unicast_cost(self, sender: str, receivers: Sequence[str]) -> float:
        return sum(
            self.link_cost[sender] + self._between(self.leaf[sender], host) + self.link_cost[host]
            for host in receivers
        )

    def _cost_between(self, leaf: int, receiver: str) -> float:
        """Routes depend on the destination alone, so one host speaks for its leaf."""
        if leaf == self.leaf[receiver]:
            return 0
        sender, address = self._any_host[leaf], self.fabric.host(self.fabric.index[receiver]).ip
        cost = self.unicast.walk(sender, address).cost
        return cost - self.link_cost[sender] - self.link_cost[receiver]
