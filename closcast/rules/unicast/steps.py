"""Orders a change of unicast rules, so that no packet loops and none is lost without need.

A switch may move an address to its new port once every switch further along the new path has done
so. A packet then follows old rules until it meets a new one, and only new ones from there. A switch
that can no longer reach an address gives it up last, when nothing is sent that way any more.

One rule moves many addresses, so rules can wait for each other in a circle. Then a few addresses
are *pinned* to their present ports by passing rules of a higher priority.

A set of addresses is a bit mask over the hosts of both fabrics.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from ipaddress import IPv4Address
from itertools import groupby
from operator import or_

from closcast.fabric.model import Fabric
from closcast.rules.table import Masked, Output, Rule, RuleKey
from closcast.rules.unicast.addresses import ALL_BITS, both, common_prefix, split
from closcast.rules.unicast.tables import HOST_PRIORITY, address_rule
from closcast.rules.update import Change, Step
from closcast.trees import components

_PIN_PRIORITY = HOST_PRIORITY + 1
_DROPPED, _AMBIGUOUS = -1, -2

_Ports = dict[int, int]
"""A port, _DROPPED or _AMBIGUOUS -> the addresses that a table treats so."""


def unicast_steps(
    old_fabric: Fabric,
    old_rules: Sequence[Sequence[Rule]],
    new_fabric: Fabric,
    new_rules: Sequence[Sequence[Rule]],
) -> list[Step]:
    """The steps from one result of `unicast_rules` to another, for the switches of `new_fabric`."""
    old = dict(zip(old_fabric.names, old_rules, strict=False))
    before = [old.get(switch.name, ()) for switch in new_fabric.switches]
    changed = [s for s, rules in enumerate(new_rules) if rules != before[s]]
    if not changed:
        return []
    hosts = _Hosts({host.ip for host in (*old_fabric.hosts, *new_fabric.hosts)})
    paths = _NewPaths(new_fabric, new_rules, hosts)
    moves = {s: _Move(new_fabric.names[s], before[s], new_rules[s], hosts) for s in changed}
    steps: list[Step] = []
    while moves := {switch: move for switch, move in moves.items() if move.to_do()}:
        paths.release(moves)
        changes = [change for move in moves.values() for change in move.advance()]
        steps.append(Step(changes or _break_circle(moves.values()), settle=bool(steps)))
    return steps


def _break_circle(moves: Iterable[_Move]) -> list[Change]:
    """Force the changes that need the fewest pins."""
    offers = [(move, *move.cheapest_forcing()) for move in moves]
    fewest = min(len(pins) for _, pins, _ in offers)
    changes = []
    for move, pins, change in offers:
        if len(pins) == fewest:
            changes += [move.apply(Change(move.name, pin)) for pin in pins]
            changes += [move.apply(change), *move.advance()]
    return changes


def _pattern(rule: Rule) -> Masked:
    assert rule.match.ipv4_dst
    return rule.match.ipv4_dst


def _port(rule: Rule) -> int:
    return next((a.port for a in rule.actions if isinstance(a, Output)), _DROPPED)


def _differing(one: _Ports, other: _Ports) -> int:
    """The addresses of `one` that `other` treats otherwise."""
    return reduce(or_, (some & ~other.get(port, 0) for port, some in one.items()), 0)


class _Hosts:
    """The addresses that matter, and the sets of them that rules match."""

    def __init__(self, ips: Iterable[str]) -> None:
        numbered = sorted((int(IPv4Address(ip)), ip) for ip in ips)
        self.addresses = [address for address, _ in numbered]
        self.place = {ip: place for place, (_, ip) in enumerate(numbered)}
        self.all = (1 << len(numbered)) - 1
        digits = "".join(f"{address:032b}" for address in reversed(self.addresses))
        self._having_bit = [int(digits[31 - bit :: 32] or "0", 2) for bit in range(32)]
        self.matching = cache(self._matching)

    def _matching(self, pattern: Masked) -> int:
        some = self.all
        for bit, having in enumerate(self._having_bit):
            if pattern.mask >> bit & 1:
                some &= having if pattern.value >> bit & 1 else ~having
        return some

    def ports(self, rules: Iterable[Rule], some: int) -> _Ports:
        """What a table does with some addresses."""
        ports: _Ports = defaultdict(int)
        ordered = sorted(rules, key=lambda rule: -rule.priority)
        for _, equals in groupby(ordered, key=lambda rule: rule.priority):
            matched = 0
            for rule in equals:
                if hit := some & self.matching(_pattern(rule)):
                    ports[_port(rule)] |= hit
                    ports[_AMBIGUOUS] |= hit & matched
                    matched |= hit
            some ^= matched
        ports[_DROPPED] |= some
        return ports

    def prefixes(self, some: int) -> Iterator[Masked]:
        """Few prefixes that match these addresses, no other host's, and no multicast address."""
        stack: list[Sequence[int]] = [self.listed(some)]
        while stack:
            addresses = stack.pop()
            prefix = common_prefix(addresses)
            if prefix.mask.bit_count() >= 4 and not self.matching(prefix) & ~some:
                yield prefix
            else:
                stack += [half for half, _ in split(addresses, prefix)]

    def listed(self, some: int) -> list[int]:
        digits = reversed(f"{some:b}")
        return [a for a, digit in zip(self.addresses, digits, strict=False) if digit == "1"]


class _Move:
    """One switch on its way from its old rules to its new ones."""

    def __init__(self, name: str, old: Sequence[Rule], new: Sequence[Rule], hosts: _Hosts) -> None:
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
        return _differing(now, goal)

    def advance(self) -> list[Change]:
        """Make every change that is harmless now."""
        done: list[Change] = []
        while changes := self._harmless() or self._make_way():
            done += changes
        return done

    def apply(self, change: Change) -> Change:
        self.rules = self._after(change)
        return change

    def cheapest_forcing(self) -> tuple[list[Rule], Change]:
        """The change that the fewest pins make harmless, with those pins."""
        options = [(list(self._pins(c)), c) for c in self.to_do()]
        return min(options, key=lambda option: len(option[0]))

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
            if not taken and any(both(_pattern(new), _pattern(old)) for new in rivals):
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
        return _differing(then, now) & (_differing(then, goal) | ~self.ready)

    def _pins(self, change: Change) -> Iterator[Rule]:
        assert isinstance(change.entry, Rule)
        for port, some in self.hosts.ports(self.rules.values(), self._harm(change)).items():
            if not some:
                continue
            output = None if port == _DROPPED else port
            if change.entry.priority < _PIN_PRIORITY:
                yield from (
                    address_rule(_PIN_PRIORITY, prefix, output)
                    for prefix in self.hosts.prefixes(some)
                )
            else:
                yield from (
                    address_rule(_PIN_PRIORITY + 1, Masked(address, ALL_BITS), output)
                    for address in self.hosts.listed(some)
                )

    def _touched(self, change: Change) -> int:
        assert isinstance(change.entry, Rule)
        return self.hosts.matching(_pattern(change.entry))

    def _after(self, change: Change) -> dict[RuleKey, Rule]:
        assert isinstance(change.entry, Rule)
        rules = self.rules | {change.entry.key: change.entry}
        if change.delete:
            del rules[change.entry.key]
        return rules


class _NewPaths:
    """Follows the new rules backwards, to find who waits for whom."""

    def __init__(self, fabric: Fabric, rules: Sequence[Sequence[Rule]], hosts: _Hosts) -> None:
        self.hosts = hosts
        self.rules = rules
        self.senders: list[list[tuple[int, Rule]]] = [[] for _ in fabric.names]
        """For each node, the rules that send to it, with their switches."""
        for switch, table in enumerate(rules):
            peers = {fabric.port(switch, link): peer for peer, link in fabric.adjacent[switch]}
            for rule in table:
                if rule.actions:
                    self.senders[peers[_port(rule)]].append((switch, rule))
        parts = components(fabric)
        served: dict[int, int] = defaultdict(int)
        for node, host in enumerate(fabric.hosts, start=len(fabric.switches)):
            if fabric.adjacent[node]:
                served[parts[fabric.adjacent[node][0][0]]] |= 1 << hosts.place[host.ip]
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
            for switch, rule in self.senders[node]:
                if sent := some & self.hosts.matching(_pattern(rule)):
                    sent &= ~(waiting[switch] | self._shadow(switch, rule))
                    if sent:
                        waiting[switch] |= sent
                        fresh[switch] |= sent
        return fresh

    def _shadow(self, switch: int, rule: Rule) -> int:
        """The addresses that higher rules take from this one."""
        pattern = _pattern(rule)
        higher = (_pattern(r) for r in self.rules[switch] if r.priority > rule.priority)
        return reduce(or_, (self.hosts.matching(p) for p in higher if both(p, pattern)), 0)
