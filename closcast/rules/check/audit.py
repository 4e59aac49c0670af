"""Checks rule tables against the groups that they are for, and measures their traffic.

Every figure comes from walking packets through the rules. Nothing is taken from the planner.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, islice

from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import number
from closcast.rules.check.limits import table_faults
from closcast.rules.check.promises import Promises, most_copies
from closcast.rules.model import priority
from closcast.rules.model.table import Rule, RuleTable
from closcast.rules.options import Options
from closcast.rules.static.unicast import unicast_rules
from closcast.rules.static.unicast.hosts import pattern_of, port_of
from closcast.rules.walk import Port, Walk, Walker
from closcast.trees import components, default, tree_cost

_FRAME_BYTES = 1500
"""A header counts as its share of a frame of this size."""
_DELIVERIES = 100_000
"""The default sample is about this many deliveries, which take seconds to walk."""
_FEWEST_PACKETS = 100
_MOST_FAULTS = 20
_REFUSED_WALKED = 100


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
    """The first few broken invariants. A stray breaks one unless the options allow it."""

    @property
    def ok(self) -> bool:
        return not self.faults


def audit(
    fabric: Fabric,
    tables: Mapping[str, RuleTable],
    groups: Iterable[Group],
    options: Options | None = None,
    *,
    refused: Iterable[Group] = (),
    together: Collection[str] = (),
    sample: int | None = None,
    seed: int = 0,
    ratios: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> Audit:
    """Check every table, and walk at most `sample` packets: by default, what takes seconds.

    The `refused` groups must reach nobody, and a pair may meet only if both are in `together`.
    Without `ratios` it only checks, which is faster.
    """
    options = options or Options()
    result = Audit(faults=list(islice(table_faults(fabric, tables, options), _MOST_FAULTS)))
    silent = [replace(group, receivers=(), rate=None) for group in refused]
    served, rng = list(groups), random.Random(seed)
    if unaddressed := next((group for group in served if group.address is None), None):
        raise InputError(f"group {unaddressed.name!r} has no address: audit a plan's own groups")
    sampler, promises = _Sampler(fabric, chain(served, silent), rng), Promises(fabric, served)
    chosen, result.sampled = sampler.choose(served, silent, sample)
    # Rates add up and pairs need both groups, so a sample of all groups would say little of them.
    is_apart = result.sampled and sample is None
    total = sum(len(senders) for _, senders in chosen)
    walker = Walker(fabric, tables, first_table=options.first_table, frozen=True)
    yardstick = _Yardstick(fabric, tables, options)
    real = headers = ideal = unicast = 0.0

    def follow(group: Group, sender: str) -> Walk:
        assert group.address
        return walker.walk(sender, group.address, size=_FRAME_BYTES, source=group.source_address)

    for group, senders in chosen:
        is_counted = not is_apart and promises.concern(group)
        most: Counter[Port] = Counter()
        for sender in senders:
            walk = follow(group, sender)
            if is_counted:
                most |= walk.copies
            receivers = yardstick.reachable(sender, group.receivers)
            _judge(result, group, sender, receivers, walk, options)
            weight = group.weight / len(senders) if group.receivers else 0
            real += weight * walk.cost
            headers += weight * (walk.link_bytes.total() / _FRAME_BYTES - walk.crossings)
            if ratios:
                ideal += weight * yardstick.tree_cost(sender, receivers)
                unicast += weight * yardstick.unicast_cost(sender, receivers)
            if progress:
                progress(result.packets, total)
        if is_counted:
            promises.add(group, most)
    if is_apart:
        for group, senders in sampler.choose(promises.groups, [], None, promises.with_partners)[0]:
            promises.add(group, most_copies(follow(group, sender) for sender in senders))
    result.faults += islice(promises.faults(together), _MOST_FAULTS - len(result.faults))
    if ideal:
        result.traffic_ratio = (real + headers) / ideal
        result.header_ratio, result.unicast_ratio = headers / ideal, unicast / ideal
    return result


class _Sampler:
    def __init__(self, fabric: Fabric, groups: Iterable[Group], rng: random.Random) -> None:
        self._everyone, self._rng = [host.name for host in fabric.hosts], rng
        self._specific = {(g.address, g.source) for g in groups if g.source_specific}

    def choose(
        self,
        groups: list[Group],
        silent: list[Group],
        sample: int | None,
        complete: Callable[[list[Group]], list[Group]] = list,
    ) -> tuple[list[tuple[Group, Sequence[str]]], bool]:
        """The groups to walk, each with its senders, and whether any were left out.

        `complete` may add to the groups that are drawn.
        """
        everyone, specific, rng = self._everyone, self._specific, self._rng
        if sample is None:
            receivers = sum(len(group.receivers) + 1 for group in groups)
            sample = max(_FEWEST_PACKETS, _DELIVERIES * len(groups) // max(receivers, 1))
        sampled = sum(len(g.senders or everyone) for g in chain(groups, silent)) > sample
        if len(groups) > sample:
            # Neighbours are walked together, while their switches are in the processor's cache.
            drawn = complete(rng.sample(groups, sample))
            groups = sorted(drawn, key=lambda group: group.receivers[:1])
        each = max(1, sample // max(len(groups), 1))
        chosen: list[tuple[Group, Sequence[str]]] = []
        for group in *groups, *rng.sample(silent, min(len(silent), _REFUSED_WALKED)):
            senders = everyone if group.senders is None else group.senders
            if specific and not group.source_specific:
                senders = [sender for sender in senders if (group.address, sender) not in specific]
            if sampled:
                senders = rng.sample(senders, min(len(senders), each))
            chosen.append((group, senders))
        return chosen, sampled


def _judge(
    result: Audit, group: Group, sender: str, receivers: list[str], walk: Walk, options: Options
) -> None:
    """Add one packet's fate to the counts."""
    address = number(str(group.address))
    copies = walk.received
    missed = [
        host
        for host in receivers
        if not any(p.ip_dst == address and not p.header for p in walk.delivered.get(host, ()))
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
        if outsiders and not (group.may_share and (options.merges or options.over_cover)):
            yield f"it strays to {outsiders[0]}"

    for fault in islice(faults(), _MOST_FAULTS - len(result.faults)):
        result.faults.append(f"group {group.name}, from {sender}: {fault}")


class _Yardstick:
    """Whom a packet can reach, and what that costs on the default tree and as unicast."""

    def __init__(self, fabric: Fabric, tables: Mapping[str, RuleTable], options: Options) -> None:
        self.fabric, self._tables, self._options = fabric, tables, options
        self.leaf: dict[str, int] = {}
        self.link_cost: dict[str, float] = {}
        for host, links in zip(fabric.hosts, fabric.adjacent[len(fabric.switches) :], strict=True):
            if links:
                self.leaf[host.name], link = links[0]
                self.link_cost[host.name] = fabric.links[link].cost
        parts = components(fabric)
        self.part = {name: parts[leaf] for name, leaf in self.leaf.items()}
        self._routes = cache(self._unicast_routes)
        self._hops: dict[tuple[float, int], tuple[float, int]] = {}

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
        return sum(self.link_cost[sender] + self._cost_to(self.leaf[sender], r) for r in receivers)

    def _cost_to(self, switch: int, receiver: str) -> float:
        """Unicast rules look at the destination alone, and each has one output or none."""
        fabric, cost = self.fabric, 0.0
        address, switches = number(fabric.host(fabric.index[receiver]).ip), len(fabric.switches)
        for _ in range(switches):
            if switch == self.leaf.get(receiver):  # There it is delivered by its MAC.
                return cost + self.link_cost[receiver]
            hop = None
            for mask, hops in self._routes(switch):
                if hop := hops.get(address & mask):
                    cost, switch = cost + hop[0], hop[1]
                    break
            if not hop or switch >= switches:
                break
        return cost

    def _unicast_routes(self, switch: int) -> list[tuple[int, dict[int, tuple[float, int]]]]:
        """By falling priority, each mask with the cost and the node that its values lead to."""
        fabric, last = self.fabric, self._options.first_priority + priority.WAY_UP
        if self._options.multicast_only:
            rules = self._stand_ins[switch]
        else:
            held = self._tables[fabric.names[switch]].rules.values()
            rules = [rule for rule in held if rule.priority < last and rule.match.ip_dst]
        spaces: dict[tuple[int, int], dict[int, tuple[float, int]]] = defaultdict(dict)
        for rule in rules:
            (value, mask), link = pattern_of(rule), fabric.ports[switch].get(port_of(rule))
            nowhere = 0, len(fabric.names)
            hop = nowhere if link is None else (fabric.links[link].cost, fabric.peer(switch, link))
            spaces[rule.priority, mask][value] = self._hops.setdefault(hop, hop)
        return [(mask, hops) for (_, mask), hops in sorted(spaces.items(), reverse=True)]

    @cached_property
    def _stand_ins(self) -> list[list[Rule]]:
        """Our own unicast routes stand in for those of another control plane."""
        return unicast_rules(self.fabric, [None] * len(self.fabric.switches))
