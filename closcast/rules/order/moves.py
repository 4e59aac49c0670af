"""Ordering the changes that take some traffic from one route to another.

Everything is made of one manoeuvre, the *hop*: add the rules that no packet reaches yet, open the
new gates, change rules in place, close the old gates, and remove what no packet reaches any more.
A packet passes one gate and then only branches of that gate's colour. So between routes of two
colours, a hop lets every packet follow the old route or the new, and never a mix of them.

    in place   one hop with one colour, where every mix is sound: a graft, a prune, a new gate
    by colour  one hop from one colour to another
    by stages  open routes have no colour, so each borrows one while the hop between them is made
    swap       a hop to nothing and a hop from nothing, which needs no room and loses packets

No colour is used twice, and all the links that a colour ever has make one tree. So a marked packet
cannot be doubled, however late a switch acts on a change.

Each change falls in a numbered phase, so that the moves of many groups can share their steps.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Climb, Route, Rules, acyclic
from closcast.rules.model.table import GroupEntry, Masked, Rule, RuleKey
from closcast.rules.static.layout import Layout

PHASES = PREPARE, DIVERT, OPEN, CHANGE, TURN, CLOSE, RELEASE, FINISH = range(8)
"""The phases of a hop. TURN is when the way up changes, with the old and the new gates open.

A router's gate keeps its packets from a gate on the summit, which would send them back to it. So it
opens earlier, at DIVERT, and closes later, at RELEASE.
"""
_OPENING, _CLOSING = {DIVERT, OPEN}, {CLOSE, RELEASE, FINISH}

Edit = tuple[int, Rule | GroupEntry, bool]
"""A switch, an entry, and whether to delete it."""
Placed = dict[tuple[int, RuleKey], Rule]


@dataclass(slots=True)
class Move:
    edits: dict[int, list[Edit]] = field(default_factory=lambda: defaultdict(list))
    """By phase."""
    peak: dict[int, int] = field(default_factory=dict)
    """Switch -> the most entries that this traffic has there at any moment."""
    rise: dict[int, int] = field(default_factory=dict)
    """Switch -> the entries that it adds, whatever it has deleted before."""
    settle: set[int] = field(default_factory=set)
    """The phases that must wait for packets in flight, and for the switches' caches."""
    lossy: bool = False


class Stage(NamedTuple):
    """The rules that some traffic has at one moment of a move."""

    gates: Placed
    branches: Placed
    climb: Climb | None = None
    is_open: bool = False

    @classmethod
    def of(cls, routes: Sequence[Route]) -> Stage:
        gates, branches = Placed(), Placed()
        for route in routes:
            for placed, rules in zip((gates, branches), route.written(), strict=True):
                placed.update(_placed(rules))
        climb = next(filter(None, (route.climb for route in routes)), None)
        return cls(gates, branches, climb, any(route.is_open for route in routes))

    @property
    def carries(self) -> bool:
        return any(rule.actions for rule in self.gates.values())

    def switches(self) -> set[int]:
        return {switch for rules in (self.gates, self.branches) for switch, _ in rules}


def _placed(rules: Rules) -> Placed:
    return {(switch, rule[:3]): rule for switch, some in rules.items() for rule in some}


def in_place(
    layout: Layout, olds: Sequence[Route], old: Stage, news: Sequence[Route], *, hurry: bool
) -> Move | None:
    """The move, if no packet comes to harm by meeting some old rules and some new ones.

    Marked routes must have one colour. Only a graft or a prune goes without a pause.
    """
    before, after = ({link for route in some for link in route.links} for some in (olds, news))
    ever = before.union(after, olds[0].past)
    is_pruned = after <= before and not olds[1:]
    is_one_tree = is_pruned or len(list(acyclic(layout.fabric, ever))) == len(ever)
    if not (is_one_tree or (old.climb and news[0].climb and not olds[0].past)):
        return None
    new = Stage.of(news)
    if not (old.carries and new.carries and (old.is_open or _marks_mix(old, new, is_one_tree))):
        return None
    move = Move()
    if old.is_open:
        # An entry on a switch that only one route has is reached from the entries that both have.
        kept = old.switches() & new.switches()
        old, new = (_gated_at(kept, stage) for stage in (old, new))
    _hop(move, 0, old, new)
    rekeyed = OPEN in move.edits and CLOSE in move.edits
    if (rekeyed or DIVERT in move.edits or not (before <= after or after <= before)) and not hurry:
        move.settle |= _OPENING
    ports, specific = layout.fabric.ports, layout.priority + priority.SPECIFIC
    removed = [edit for phase in _CLOSING for edit in move.edits.get(phase, ())]
    if not after <= before or any(
        not after.isdisjoint(ports[switch].values())
        or (old.is_open and isinstance(rule, Rule) and rule.priority >= specific)
        for switch, rule, _ in removed
    ):
        move.settle |= _CLOSING
    return move


def apart(layout: Layout, old: Stage, new: Stage, *, is_over: bool, hurry: bool) -> Move | None:
    """The move that keeps the two routes' packets apart. None if a leaf that must mark cannot.

    A route that `is_over` another takes packets which that one carries in its absence.
    """
    if not all(stage.carries if stage.gates else is_over for stage in (old, new)):
        return _hops([old, new], set())
    if not (old.is_open or new.is_open):
        return _hops([old, new], _CLOSING if hurry else _OPENING | _CLOSING)
    marking = (switch for stage in (old, new) if stage.is_open for switch, _ in stage.gates)
    if not all(layout.fabric.switches[switch].set_field for switch in marking):
        return None
    # The old route need not be marked if the new gates cannot mistake its packets for new ones.
    selective = new.gates and all(key[2].in_port or key[2].ip_src for _, key in new.gates)
    alone = set() if is_over else old.switches() ^ new.switches()
    stages = [old]
    if old.is_open and not selective:
        is_turned = len(old.gates) > 1 and old.gates.keys() <= new.gates.keys()
        stages.append(_staged(layout, old, 0, alone, closes_late=is_turned))
    first = len(stages) - 1
    stages += [_staged(layout, new, 2, alone)] if new.is_open else ()
    move = _hops([*stages, new], {OPEN} | _CLOSING)
    if hurry:
        move.settle -= {stage * len(PHASES) + OPEN for stage in range(first + 1)}
    return move


def swap(old: Stage, new: Stage, *, is_over: bool = False) -> Move:
    """A gate that both have stays, and drops meanwhile, so that nothing falls through it.

    An open route that `is_over` another keeps its gates shut while its other entries come or go, or
    they would take packets from the route beneath.
    """
    shut = {place: dropping(gate) for place, gate in old.gates.items()}
    kept = Stage({place: gate for place, gate in shut.items() if place in new.gates}, {})
    if is_over and old.is_open:
        move = _hops([old, Stage(shut, {}), kept, new], {PREPARE, FINISH})
    elif is_over and new.is_open:
        shut = {place: dropping(gate) for place, gate in new.gates.items()}
        move = _hops([old, Stage(shut, {}), new], {PREPARE})
    else:
        move = _hops([old, kept, new], set())
        move.settle = {len(PHASES)}
    move.lossy = (old.carries or is_over) and (new.carries or is_over)
    return move


def dropping(rule: Rule) -> Rule:
    return rule._replace(actions=(), goto=None)


def _marks_mix(old: Stage, new: Stage, is_one_tree: bool) -> bool:
    was, now = old.gates.keys(), new.gates.keys()
    if len({key[2].ip_src for _, key in (*was, *now)}) > 1:
        return False
    # A gate that comes or goes below a high one takes a flowing sender, and needs its way ready.
    if is_one_tree and (was == now if old.climb or new.climb else was <= now or now <= was):
        return True
    if not (old.climb and new.climb):
        return False
    # A packet passes one high gate or the other, and must then meet the same branches.
    if None in (old.climb.arrival, new.climb.arrival):
        return old.branches == new.branches  # Its spare copy must find no branch of the other.
    return all(new.branches.get(place, rule) == rule for place, rule in old.branches.items())


def _gated_at(switches: set[int], stage: Stage) -> Stage:
    rules = (stage.gates | stage.branches).items()
    gates = {place: rule for place, rule in rules if place[0] in switches}
    return Stage(gates, {place: rule for place, rule in rules if place not in gates}, None, True)


def _staged(
    layout: Layout, stage: Stage, colour: int, alone: set[int], *, closes_late: bool = False
) -> Stage:
    """An open route as a marked one: its gates mark, and its entries have twins for branches.

    None is needed by a gate that no other switch sends to, or on a switch without hosts that this
    route passes `alone`. If all its gates turn to the next route first, it `closes_late`. Then a
    leaf that it passes alone needs none either: the entry there marks too, and closes as a gate.
    So a route can leave a table that is full to its last entry.
    """
    gates, twins = Placed(), Placed()
    for (switch, key), rule in (stage.gates | stage.branches).items():
        rank, is_gate = rule.priority - layout.priority, (switch, key) in stage.gates
        mark = labels.PASSING | colour | (priority.SPECIFIC <= rank < priority.NO_ENTRY)
        is_late = closes_late and switch in alone and layout.fabric.switches[switch].set_field
        if is_gate or (is_late and layout.host_links[switch]):
            marking = (labels.write(mark), *rule.actions) if rule.actions else ()
            gates[switch, key] = rule._replace(actions=marking)
        if switch in alone and not layout.host_links[switch]:
            twins[switch, key] = rule
        elif not (
            is_late
            or _is_guard(layout, rule)
            or (is_gate and (rule.match.in_port or len(stage.gates) == 1))
        ):
            match = rule.match._replace(eth_src=Masked(mark, labels.WHOLE))
            rank = layout.priority + max(priority.BRANCH, rank + 1)
            twins[switch, (rule.table, rank, match)] = Rule(rule.table, rank, match, rule.actions)
    return Stage(gates, twins)


def _is_guard(layout: Layout, rule: Rule) -> bool:
    return (
        not rule.actions
        and priority.SPECIFIC <= rule.priority - layout.priority < priority.NO_ENTRY
    )


def _hops(stages: list[Stage], pauses: set[int]) -> Move:
    move = Move()
    for number, (before, after) in enumerate(pairwise(stages)):
        _hop(move, number * len(PHASES), before, after)
        move.settle |= {number * len(PHASES) + phase for phase in pauses}
    return move


def _hop(move: Move, start: int, old: Stage, new: Stage) -> None:
    was, now, edits = old.gates | old.branches, new.gates | new.branches, move.edits
    counts: dict[int, int] = defaultdict(int)
    going = {(s, *key[:2]): key[2] for s, key in was.keys() - now.keys()}
    lowering: list[Edit] = []
    for place, rule in now.items():
        switch, before = place[0], was.get(place)
        counts[switch] += 1
        if before != rule:
            opens = OPEN if not new.climb or new.climb.gate == switch else DIVERT
            phase = CHANGE if before else opens if place in new.gates else PREPARE
            if not before and (tie := going.get((switch, *rule[:2]))) and tie.overlaps(rule.match):
                # It would tie with the rule that it replaces, so it lies higher until that is gone.
                higher = rule._replace(priority=rule.priority + 1)
                lowering += (switch, rule, False), (switch, higher, True)
                rule = higher
            edits[start + phase].append((switch, rule, False))
    for place, rule in was.items():
        if place not in now:
            counts[switch := place[0]] += 1
            closes = CLOSE if not old.climb or old.climb.gate == switch else RELEASE
            edits[start + (closes if place in old.gates else FINISH)].append((switch, rule, True))
    if lowering:
        edits[start + FINISH] += lowering
    held = Counter(switch for switch, _ in was)
    for switch, count in counts.items():
        move.peak[switch] = max(move.peak.get(switch, 0), count)
        if count > held[switch]:
            move.rise[switch] = move.rise.get(switch, 0) + count - held[switch]
