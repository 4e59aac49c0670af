"""Ordering the changes that take some traffic from one route to another.

Everything is made of one manoeuvre, the *hop*: add the rules that no packet reaches yet, open the
new gates, change rules in place, close the old gates, and remove what no packet reaches any more.
A packet passes one gate and then only branches of that gate's colour. So between routes of two
colours, a hop lets every packet follow the old route or the new, and never a mix of them.

    in place   one hop with one colour, where every mix is sound: a graft, a prune, a new gate
    by colour  one hop from one colour to another
    by stages  open routes have no colour, so each borrows one while the hop between them is made
    swap       a hop to nothing and a hop from nothing, which needs no room and loses packets

Each change falls in a numbered phase, so that the moves of many groups can share their steps.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Route, acyclic, nothing
from closcast.rules.model.table import GroupEntry, Masked, Rule, RuleKey
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import BACK

PHASES = PREPARE, DIVERT, OPEN, CHANGE, TURN, CLOSE, RELEASE, FINISH = range(8)
"""The phases of a hop. TURN is when the way up changes, with the old and the new gates open.

A router's gate keeps its packets from a gate on the summit, which would send them back to it. So it
opens earlier, at DIVERT, and closes later, at RELEASE.
"""
_OPENING, _CLOSING = {DIVERT, OPEN}, {CLOSE, RELEASE, FINISH}

Edit = tuple[int, Rule | GroupEntry, bool]
"""A switch, an entry, and whether to delete it."""


@dataclass(slots=True)
class Move:
    edits: dict[int, list[Edit]] = field(default_factory=lambda: defaultdict(list))
    """By phase."""
    peak: Counter[int] = field(default_factory=Counter)
    """Switch -> the most entries that this traffic has there at any moment."""
    settle: set[int] = field(default_factory=set)
    """The phases that must wait for packets in flight, and for the switches' caches."""
    lossy: bool = False
    urgent: bool = False
    """It repairs what a failure has broken."""


def ways(layout: Layout, old: Route, new: Route, *, covers: bool, hurry: bool) -> Iterator[Move]:
    """The ways from one route to the other, best first. The last needs no spare entry.

    A route that `covers` another takes packets which that one carries in its absence.
    """
    flowing = all(_carries(route) if route.rules else covers for route in (old, new))
    if not flowing:
        yield _hops(layout, [old, new], set())
    elif old.rules and new.rules and can_mix(layout, old, new):
        yield in_place(layout, old, new, hurry=hurry)
    elif not (old.entrances or new.entrances):
        yield _hops(layout, [old, new], _CLOSING if hurry else _OPENING | _CLOSING)
    elif all(layout.fabric.switches[s].set_field for s in (*old.entrances, *new.entrances)):
        yield _by_stages(layout, old, new, hurry)
    # Under a source-specific group's gates lies another group, so they stay, and drop.
    for between in _muted(layout, new if new.rules else old), nothing():
        move = _hops(layout, [old, between, new], set())
        move.settle, move.lossy = {len(PHASES)}, flowing
        yield move


def can_mix(layout: Layout, old: Route, new: Route) -> bool:
    """Whether a packet comes to no harm if some switches have the old rules and some the new."""
    if old.at_ingress or new.at_ingress or old.colour != new.colour:
        return False
    links = {*old.links, *new.links}
    one_tree = len(list(acyclic(layout.fabric, links))) == len(links)
    if old.colour is None:
        return one_tree
    (old_gates, was), (new_gates, now) = _by_role(layout, old), _by_role(layout, new)
    nested = old_gates.keys() <= new_gates.keys() or new_gates.keys() <= old_gates.keys()
    # A gate that comes or goes below a high one takes a flowing sender, and needs its way ready.
    all_low = old.high_gate is None and new.high_gate is None
    if one_tree and (nested if all_low else old_gates.keys() == new_gates.keys()):
        return True
    gates = (*old_gates.values(), *new_gates.values())
    if any(BACK in gate.actions and gate.match.in_port is None for gate in gates):
        return was == now  # Its spare copy must find no branch of the other route.
    return all(now.get(place, rule) == rule for place, rule in was.items())


def in_place(layout: Layout, old: Route, new: Route, *, hurry: bool) -> Move:
    """Only a graft or a prune goes without a pause."""
    move, kept = Move(), old.rules.keys() & new.rules.keys()
    if old.entrances:
        _hop(move, 0, old, new, lambda route, switch, rule: switch in kept)
    else:
        _hop(move, 0, old, new, _gates(layout))
    was, now = set(old.links), set(new.links)
    rekeyed = OPEN in move.edits and CLOSE in move.edits
    if (rekeyed or DIVERT in move.edits or not (was <= now or now <= was)) and not hurry:
        move.settle |= _OPENING
    ports, specific = layout.fabric.ports, layout.priority + priority.SPECIFIC
    removed = [edit for phase in _CLOSING for edit in move.edits.get(phase, ())]
    if not now <= was or any(
        not now.isdisjoint(ports[switch].values())
        or (old.entrances and isinstance(rule, Rule) and rule.priority >= specific)
        for switch, rule, _ in removed
    ):
        move.settle |= _CLOSING
    return move


def recoloured(layout: Layout, route: Route, colour: int) -> Route:
    assert route.colour is not None
    was, now = (layout.space | labels.COLOUR | number for number in (route.colour, colour))
    old_mark, new_mark = labels.write(was), labels.write(now)

    def anew(rule: Rule) -> Rule:
        if rule.match.eth_src == (was, labels.WHOLE):
            return rule._replace(match=rule.match._replace(eth_src=Masked(now, labels.WHOLE)))
        return rule._replace(actions=tuple(new_mark if a == old_mark else a for a in rule.actions))

    rules = {switch: tuple(map(anew, some)) for switch, some in route.rules.items()}
    return replace(route, rules=rules, colour=colour)


def dropping(rule: Rule) -> Rule:
    return rule._replace(actions=(), goto=None)


def _by_stages(layout: Layout, old: Route, new: Route, hurry: bool) -> Move:
    """The old route need not be marked if the new gates cannot mistake its packets for new ones."""
    gates = _by_role(layout, new)[0].values()
    selective = gates and all(g.match.in_port is not None or g.match.ip_src for g in gates)
    stages = [old]
    if old.entrances and not selective:
        stages.append(_staged(layout, old, 0))
    first = len(stages) - 1
    if new.entrances:
        stages.append(_staged(layout, new, 2))
    move = _hops(layout, [*stages, new], {OPEN} | _CLOSING)
    if hurry:
        move.settle -= {stage * len(PHASES) + OPEN for stage in range(first + 1)}
    return move


def _staged(layout: Layout, route: Route, colour: int) -> Route:
    """An open route as a marked one: its gates mark, and every entry has a twin for a branch."""
    is_gate, rules = _gates(layout), {}
    for switch, entries in route.rules.items():
        gates, twins = [], []
        for rule in entries:
            rank = rule.priority - layout.priority
            mark = labels.PASSING | colour | (priority.SPECIFIC <= rank < priority.NO_ENTRY)
            if is_gate(route, switch, rule):
                marking = (labels.write(mark), *rule.actions) if rule.actions else ()
                gates.append(rule._replace(actions=marking))
                if rule.match.in_port is not None:
                    continue
            rank = max(priority.BRANCH, rank + 1)
            match = rule.match._replace(eth_src=Masked(mark, labels.WHOLE))
            twins.append(Rule(rule.table, layout.priority + rank, match, rule.actions))
        rules[switch] = (*gates, *twins)
    return replace(route, rules=rules)


def _muted(layout: Layout, route: Route) -> Route:
    """Just the gates that must never be absent, all dropping."""
    muted, specific = nothing(), layout.priority + priority.SPECIFIC
    for (switch, _), gate in _by_role(layout, route)[0].items():
        if gate.priority >= specific and gate.match.eth_src is None:
            muted.rules[switch] = (*muted.rules.get(switch, ()), dropping(gate))
    return muted


def _carries(route: Route) -> bool:
    return any(rule.actions for rules in route.rules.values() for rule in rules)


_IsGate = Callable[[Route, int, Rule], bool]
_Placed = dict[tuple[int, RuleKey], Rule]


def _gates(layout: Layout) -> _IsGate:
    def is_gate(route: Route, switch: int, rule: Rule) -> bool:
        if rule.priority - layout.priority in priority.TWINS:
            return False
        if not route.entrances:
            return True
        if rule.match.in_port is None:
            return switch in route.entrances
        return rule.match.in_port in layout.host_ports(switch)

    return is_gate


def _by_role(layout: Layout, route: Route) -> tuple[_Placed, _Placed]:
    """A route's gates, and its other rules."""
    is_gate, roles = _gates(layout), (_Placed(), _Placed())
    for switch, rules in route.rules.items():
        for rule in rules:
            roles[not is_gate(route, switch, rule)][switch, rule[:3]] = rule
    return roles


def _hops(layout: Layout, stages: list[Route], pauses: set[int]) -> Move:
    move, is_gate = Move(), _gates(layout)
    for number, (before, after) in enumerate(pairwise(stages)):
        _hop(move, number * len(PHASES), before, after, is_gate)
        move.settle |= {number * len(PHASES) + phase for phase in pauses}
    return move


def _hop(move: Move, start: int, old: Route, new: Route, is_gate: _IsGate) -> None:
    for switch in {**old.rules, **new.rules}:
        before, after = old.rules.get(switch, ()), new.rules.get(switch, ())
        if before == after:
            continue
        was, now = ({rule[:3]: rule for rule in rules} for rules in (before, after))
        move.peak[switch] = max(move.peak[switch], len(was | now))
        for key, rule in now.items():
            if was.get(key) != rule:
                opens = OPEN if new.high_gate in (None, switch) else DIVERT
                phase = CHANGE if key in was else opens if is_gate(new, switch, rule) else PREPARE
                move.edits[start + phase].append((switch, rule, False))
        for key, rule in was.items():
            if key not in now:
                closes = CLOSE if old.high_gate in (None, switch) else RELEASE
                phase = closes if is_gate(old, switch, rule) else FINISH
                move.edits[start + phase].append((switch, rule, True))
