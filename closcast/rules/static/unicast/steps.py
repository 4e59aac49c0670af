"""Orders a change of unicast rules, so that no packet loops and none is lost without need.

A switch may move an address to its new port once every switch further along the new path has done
so. A packet then follows old rules until it meets a new one, and only new ones from there. A switch
that can no longer reach an address gives it up last, when nothing is sent that way any more.

One rule moves many addresses, so rules can wait for each other in a circle. Then a few addresses
are *pinned* to their present ports by passing rules of a higher priority.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import zip_longest
from operator import or_

from closcast.fabric.model import Fabric, Host
from closcast.rules.model.table import Masked, Rule, RuleKey
from closcast.rules.model.update import Change, UpdateStep
from closcast.rules.static.unicast.addresses import BY_IPV4, BY_MAC, Space, both
from closcast.rules.static.unicast.hosts import DROPPED, Hosts, differing, pattern_of, port_of
from closcast.rules.static.unicast.stations import Links, station_steps
from closcast.rules.static.unicast.tables import HOST_PRIORITY, address_rule
from closcast.trees import components

_PIN_PRIORITY = HOST_PRIORITY + 1


def unicast_steps(
    old_fabric: Fabric,
    old_rules: Sequence[Sequence[Rule]],
    new_fabric: Fabric,
    new_rules: Sequence[Sequence[Rule]],
    tree: Links = frozenset(),
) -> list[UpdateStep]:
    """The steps from one set of routes and stations to another, for `new_fabric`'s switches.

    Meanwhile, frames that meet no rule are flooded over the links of `tree`.
    """
    old = dict(zip(old_fabric.names, old_rules, strict=False))
    before = [old.get(switch.name, ()) for switch in new_fabric.switches]
    if before == list(new_rules):
        return []

    def only(eth_type: int | None) -> Iterator[list[list[Rule]]]:
        for tables in before, new_rules:
            yield [[rule for rule in rules if rule[2][1] == eth_type] for rules in tables]

    everyone = *old_fabric.hosts, *new_fabric.hosts
    plans = [_steps(new_fabric, everyone, s, *only(s.eth_type)) for s in (BY_IPV4, BY_MAC)]
    held, wanted = only(None)
    first, between, last = station_steps(new_fabric, held, wanted, tree)
    plans += [between, [UpdateStep()] * bool(first.changes)]
    steps = [
        UpdateStep(
            [change for step in some for change in step.changes], any(s.settle for s in some)
        )
        for some in zip_longest(*plans, fillvalue=UpdateStep())
    ]
    if first.changes:
        steps[0].changes[:0] = first.changes
    return [*steps, last] if last.changes else steps


def _steps(
    new_fabric: Fabric,
    everyone: Iterable[Host],
    space: Space,
    before: Sequence[Sequence[Rule]],
    new_rules: Sequence[Sequence[Rule]],
) -> list[UpdateStep]:
    changed = [s for s, rules in enumerate(new_rules) if rules != before[s]]
    if not changed:
        return []
    hosts = Hosts(space, everyone)
    paths = _NewPaths(new_fabric, new_rules, hosts)
    moves = {s: _Move(new_fabric.names[s], before[s], new_rules[s], hosts) for s in changed}
    steps: list[UpdateStep] = []
    while moves := {switch: move for switch, move in moves.items() if move.to_do()}:
        paths.release(moves)
        changes = [change for move in moves.values() for change in move.advance()]
        steps.append(UpdateStep(changes or _break_circle(moves.values()), settle=bool(steps)))
    return steps


def _break_circle(moves: Iterable[_Move]) -> list[Change]:
    """Force the best change, and those of other switches that are as good."""
    offers = {move: min(options) for move in moves if (options := list(move.forcings()))}
    best = min(offers.values())
    changes = []
    for move, offer in offers.items():
        if not best < offer:
            changes += [move.apply(Change(move.name, pin)) for pin in offer.pins]
            changes += [move.apply(offer.change), *move.advance()]
    return changes


@dataclass(order=True, slots=True)
class _Forcing:
    """A change, and the pins that make it harmless. The best sorts first."""

    idle: bool
    """It touches no address that could move now."""
    size: int
    pins: list[Rule] = field(compare=False)
    change: Change = field(compare=False)


def _rule(change: Change) -> Rule:
    assert isinstance(change.entry, Rule)
    return change.entry


class _Move:
    """One switch on its way from its old rules to its new ones."""

    def __init__(self, name: str, old: Sequence[Rule], new: Sequence[Rule], hosts: Hosts) -> None:
        self.name = name
        self.hosts = hosts
        self.rules = {rule.key: rule for rule in old}
        self.goal = {rule.key: rule for rule in new}
        self.ready = 0
        """The addresses that may take their new port."""

    def to_do(self) -> list[Change]:
        """Deletions first, then the broad rules, which allow more deletions."""
        surplus = [rule for key, rule in self.rules.items() if key not in self.goal]
        lacking = [rule for key, rule in self.goal.items() if self.rules.get(key) != rule]
        lacking.sort(key=lambda rule: rule.priority)
        return [Change(self.name, rule, delete=True) for rule in surplus] + [
            Change(self.name, rule) for rule in lacking
        ]

    def pending(self) -> int:
        """The addresses that do not take their new port yet."""
        touched = reduce(or_, (self._touched(change) for change in self.to_do()), 0)
        now, goal = (self.hosts.ports(t.values(), touched) for t in (self.rules, self.goal))
        return differing(now, goal)

    def advance(self) -> list[Change]:
        """Make every change that is harmless now."""
        done: list[Change] = []
        while changes := self._harmless() or self._make_way():
            done += changes
        return done

    def apply(self, change: Change) -> Change:
        self.rules = self._after(change)
        return change

    def forcings(self) -> Iterator[_Forcing]:
        movable = self.pending() & self.ready
        for change in self.to_do():
            if _rule(change).priority <= _PIN_PRIORITY:
                pins = list(self._pins(change))
                yield _Forcing(not self._touched(change) & movable, len(pins), pins, change)

    def _harmless(self) -> list[Change]:
        done = []
        to_do = self.to_do()
        for change in to_do:
            if not self._harm(change):
                done.append(self.apply(change))
                if to_do[0].delete and not change.delete:
                    break  # It may allow a deletion, and that keeps the table small.
        return done

    def _make_way(self) -> list[Change]:
        """Lift an old rule by one priority, where it would overlap a new rule at its own."""
        for key, old in self.rules.items():
            if key in self.goal or old.priority >= HOST_PRIORITY:
                continue
            rivals = (new for new in self.goal.values() if new.priority == old.priority)
            lifted = old._replace(priority=old.priority + 1)
            taken = lifted.key in self.rules or lifted.key in self.goal
            if not taken and any(both(pattern_of(new), pattern_of(old)) for new in rivals):
                put = Change(self.name, lifted)
                if not self._harm(put):
                    return [self.apply(put), self.apply(Change(self.name, old, delete=True))]
        return []

    def _harm(self, change: Change) -> int:
        """The addresses that a change would send a wrong way, or the new way too soon."""
        touched = self._touched(change)
        now, then, goal = (
            self.hosts.ports(table.values(), touched)
            for table in (self.rules, self._after(change), self.goal)
        )
        return differing(then, now) & (differing(then, goal) | ~self.ready)

    def _pins(self, change: Change) -> Iterator[Rule]:
        """Prefixes hold addresses against an ordinary rule, and single addresses against a pin."""
        space = self.hosts.space
        for port, some in self.hosts.ports(self.rules.values(), self._harm(change)).items():
            if not some:
                continue
            output = None if port == DROPPED else port
            if _rule(change).priority < _PIN_PRIORITY:
                yield from (
                    address_rule(space, _PIN_PRIORITY, prefix, output)
                    for prefix in self.hosts.prefixes(some)
                )
            else:
                yield from (
                    address_rule(space, _PIN_PRIORITY + 1, Masked(address, space.all_bits), output)
                    for address in self.hosts.listed(some)
                )

    def _touched(self, change: Change) -> int:
        return self.hosts.matching(pattern_of(_rule(change)))

    def _after(self, change: Change) -> dict[RuleKey, Rule]:
        rule = _rule(change)
        rules = self.rules | {rule.key: rule}
        if change.delete:
            del rules[rule.key]
        return rules


class _NewPaths:
    """Follows the new rules backwards, to find who waits for whom."""

    def __init__(self, fabric: Fabric, rules: Sequence[Sequence[Rule]], hosts: Hosts) -> None:
        self.hosts = hosts
        self.rules = rules
        self._fabric = fabric
        self._senders = cache(self._find_senders)
        self._by_port = cache(self._sort_by_port)
        self._covers = cache(self._find_covers)
        parts = components(fabric)
        served: dict[int, int] = defaultdict(int)
        for node, host in enumerate(fabric.hosts, start=len(fabric.switches)):
            if fabric.adjacent[node]:
                served[parts[fabric.adjacent[node][0][0]]] |= hosts.bit(host)
        self.reachable = [served[part] for part in parts]

    def release(self, moves: dict[int, _Move]) -> None:
        """Tell each switch which addresses it may move now."""
        pending = {switch: move.pending() for switch, move in moves.items()}
        needed = reduce(or_, (some & self.reachable[s] for s, some in pending.items()))
        waiting = [0] * len(self.rules)
        while pending:
            pending = self._hold_senders(pending, waiting)
        for switch, move in moves.items():
            move.ready = ~waiting[switch] & (self.reachable[switch] | ~needed)

    def _hold_senders(self, unsettled: dict[int, int], waiting: list[int]) -> dict[int, int]:
        """Those who send unsettled addresses to a switch must wait. Returns what is new in that."""
        fresh: dict[int, int] = defaultdict(int)
        for node, some in unsettled.items():
            for switch, priority, pattern in self._senders(node):
                sent = some & self.hosts.matching(pattern)
                if sent and sent & waiting[switch] != sent:
                    for taken in self._covers(switch, priority, pattern):
                        sent ^= sent & taken
                    if sent := sent ^ sent & waiting[switch]:
                        waiting[switch] |= sent
                        fresh[switch] |= sent
        return fresh

    def _find_senders(self, node: int) -> list[tuple[int, int, Masked]]:
        """The switch, priority and pattern of each rule that sends to a switch."""
        fabric = self._fabric
        return [
            (peer, rule.priority, pattern_of(rule))
            for peer, link in fabric.adjacent[node]
            if fabric.is_switch(peer)
            for rule in self._by_port(peer).get(fabric.port(peer, link), ())
        ]

    def _sort_by_port(self, switch: int) -> dict[int, list[Rule]]:
        rules = defaultdict(list)
        for rule in self.rules[switch]:
            rules[port_of(rule)].append(rule)
        return rules

    def _find_covers(self, switch: int, priority: int, pattern: Masked) -> list[int]:
        """The addresses of each higher rule that overlaps this one."""
        higher = (pattern_of(rule) for rule in self.rules[switch] if rule.priority > priority)
        return [self.hosts.matching(other) for other in higher if both(other, pattern)]
