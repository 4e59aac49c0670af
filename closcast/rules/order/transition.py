"""The moves from one base to another: decoders, the way up, unicast routes and flooding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from closcast.rules.model import priority
from closcast.rules.model.table import GroupEntry, Rule, RuleTable
from closcast.rules.model.update import UpdateStep, difference
from closcast.rules.order.flooding import change_trees
from closcast.rules.order.moves import FINISH, PREPARE, TURN, Edit, Move
from closcast.rules.static.base import Base
from closcast.rules.static.bridge import is_flooding
from closcast.rules.static.unicast import unicast_steps
from closcast.rules.static.unicast.stations import stations
from closcast.rules.static.unicast.tables import HOST_PRIORITY, routed


class Transition:
    """Its moves go in order: those `before`, then `turn` with the groups tied to it, then `after`.

    Groups must make the `room` for it. A switch that cannot hold its old and its new rules at once
    even with no group breaks before it makes: meanwhile it reaches only its own hosts.
    """

    def __init__(self, old: Base, new: Base, *, hurry: bool) -> None:
        self._old, self._new = old, new
        fabric, was = new.layout.fabric, old.layout.fabric
        nodes = (was.index.get(switch.name) for switch in fabric.switches)
        self.former = [n if n is not None and was.is_switch(n) else None for n in nodes]
        """Each switch's number in the old base."""
        self._tables = {
            s: (RuleTable() if o is None else old.multicast(o), new.multicast(s))
            for s, o in enumerate(self.former)
            if o is None or old.fixed is not new.fixed or old.varying(o) != new.varying(s)
        }
        self._old_routes, self._new_routes = old.unicast, new.unicast
        self._keeps_tree = was.intact is fabric.intact and {*old.tree.links} == {*new.tree.links}
        tree = frozenset(new.tree.links if self._keeps_tree and any(old.flooding) else ())
        self._unicast = unicast_steps(was, self._old_routes, fabric, self._new_routes, tree)
        self.room = list(new.capacity)
        """What each switch can spare for groups all the while."""
        extra = Counter(self._unicast_peaks())
        self._tree_move = None
        if was.intact is fabric.intact and was.down == fabric.down and not self._keeps_tree:
            self._tree_move, passing = change_trees(old, new)
            extra.update(passing)
        for s, (before, after) in self._tables.items():
            extra[s] += len(before.rules.keys() - after.rules.keys())
        for s, count in extra.items():
            if (budget := new.layout.flow_budgets[s]) is not None:
                self.room[s] = min(self.room[s], budget - new.size(s) - count)
        # A table that is over a budget which has just shrunk may stay so for a moment longer.
        over = [
            0 if o is None else (new.layout.flow_budgets[s] or 0) - old.size(o)
            for s, o in enumerate(self.former)
        ]
        self.tight = {s for s, room in enumerate(self.room) if room < min(0, over[s])}
        self.room = [max(0, room) for room in self.room]
        self._order(hurry)

    @property
    def leaves_a_live_gate(self) -> bool:
        """Whether the way up turns away from a switch that packets can still reach."""
        old, new = self._old.way_up, self._new.way_up
        switches = old.departure(new)[0] if old and new and old is not new else ()
        return any(len(self._new.layout.fabric.adjacent[s]) for s in switches)

    @property
    def changes_fixed_rules(self) -> bool:
        return self._old.fixed is not self._new.fixed

    def _order(self, hurry: bool) -> None:
        emptying, refilling, tight = Move(), Move(settle={0}), self.tight
        self.turn = Move(settle={FINISH} if hurry else {TURN, FINISH})
        for s in tight:
            was = [] if (o := self.former[s]) is None else self._old_routes[o]
            now = self._new_routes[s]
            own = {rule for rule in was if _delivers(self._new, s, rule) and rule in now}
            if was != now:
                emptying.edits[0] += self._broadest_first(s, set(was) - own, delete=True)
                refilling.edits[0] += self._broadest_first(s, set(now) - own, delete=False)[::-1]
        for s, (before, after) in self._tables.items():
            if s in tight:
                emptying.edits[0] += [(s, *change[1:]) for change in difference("", before, after)]
            else:
                make_before_break(self.turn, s, before, after, self._new.layout.priority)
        if not self.turn.edits:
            self.turn.settle.clear()
        prompt = next((n for n, step in enumerate(self._unicast) if step.settle), None)
        narrowing, widening = ([], []) if self._tree_move else self._tree_edits()
        emptying.edits[0][:0] = narrowing
        prompt = 0 if self._stops_flooding() else prompt
        self.before = [emptying, self._as_move(self._unicast[:prompt], tight)]
        later = self._as_move([] if prompt is None else self._unicast[prompt:], tight)
        later.settle |= {0} if prompt == 0 else set()
        # What was narrowed must have settled before anything widens.
        growing = Move({0: widening}, settle={0} if narrowing else set())
        self.after = [later, refilling, self._tree_move or growing]

    def _stops_flooding(self) -> bool:
        """Whether some frames would meanwhile be flooded by one switch, and routed by another."""
        was, now = self._old.layout.fabric, self._new.layout.fabric
        if not any(self._old.flooding):
            return False
        if self.tight or routed(was) != routed(now):
            return True
        is_grown = None in self.former and bool(stations(now))
        return is_grown or (not self._keeps_tree and stations(was).keys() != stations(now).keys())

    def _tree_edits(self) -> tuple[list[Edit], list[Edit]]:
        """These rules shrink to what both trees share, and then grow, behind their curbs."""
        narrowing: list[Edit] = []
        widening: list[Edit] = []
        layout, stops = self._new.layout, self._stops_flooding()
        for s, o in enumerate(self.former):
            was, rules = [] if o is None else self._old.tree_rules(o), self._new.tree_rules(s)
            if was == rules and not stops:
                continue
            held, wanted = ({rule.key: rule for rule in some} for some in (was, rules))
            for key, rule in sorted(held.items(), key=lambda item: item[1].priority):
                is_stopped = key not in wanted or (stops and is_flooding(layout, rule))
                shared = () if is_stopped else wanted[key].actions
                held[key] = rule._replace(actions=tuple(a for a in rule.actions if a in shared))
                if key not in wanted or held[key] != rule:
                    narrowing.append((s, held[key], key not in wanted))
            growing = (rule for key, rule in wanted.items() if held.get(key) != rule)
            widening += [(s, rule, False) for rule in sorted(growing, key=lambda r: -r.priority)]
        return narrowing, widening

    def _as_move(self, steps: Iterable[UpdateStep], but: set[int]) -> Move:
        move, index = Move(), self._new.layout.fabric.index
        for phase, step in enumerate(steps):
            if step.settle:
                move.settle.add(phase)
            for name, rule, delete in step.changes:
                if index[name] not in but and isinstance(rule, Rule):
                    move.edits[phase].append((index[name], self._new.relocated(rule), delete))
        return move

    def _broadest_first(self, switch: int, rules: Iterable[Rule], *, delete: bool) -> list[Edit]:
        ordered = sorted(rules, key=lambda rule: (rule.priority, str(rule)))
        return [(switch, self._new.relocated(rule), delete) for rule in ordered]

    def _unicast_peaks(self) -> dict[int, int]:
        """How many more unicast rules than at the end each switch holds on the way."""
        index, new = self._new.layout.fabric.index, self._new_routes
        held: dict[int, set[object]] = {}
        peaks: dict[int, int] = {}
        for name, rule, delete in (change for step in self._unicast for change in step.changes):
            if (s := index[name]) not in held:
                was = () if (o := self.former[s]) is None else self._old_routes[o]
                held[s], peaks[s] = {each.key for each in was}, len(was) - len(new[s])
            assert isinstance(rule, Rule)
            (held[s].discard if delete else held[s].add)(rule.key)
            peaks[s] = max(peaks[s], len(held[s]) - len(new[s]))
        return peaks


def _delivers(base: Base, switch: int, rule: Rule) -> bool:
    """Whether a unicast rule is for one of the switch's own hosts."""
    if rule.priority != priority.STATION:
        return rule.priority == HOST_PRIORITY
    outputs, links = base.layout.outputs[switch], base.layout.host_links[switch]
    return any(outputs.get(link) in rule.actions for link in links)


def make_before_break(
    move: Move, switch: int, before: RuleTable, after: RuleTable, first_priority: int
) -> None:
    """Add one switch's change of static entries to a move.

    Rules that only labels lead to come first and go last, and so does a way where there was a drop.
    The others turn in between, the higher priorities in first and out last, so that a packet sees
    old rules or new.
    """

    def order(change: tuple[str, Rule | GroupEntry, bool]) -> tuple[bool, int]:
        _, entry, delete = change
        rank = (entry.table << 16) + entry.priority if isinstance(entry, Rule) else 1 << 24
        return delete, rank if delete else -rank

    for _, entry, delete in sorted(difference("", before, after), key=order):
        phase = FINISH if delete else PREPARE
        if isinstance(entry, Rule) and entry.priority - first_priority in priority.TURNS:
            old = None if delete else before.rules.get(entry.key)
            opens, closes = old and not old.actions, old and not entry.actions
            phase = PREPARE if opens else FINISH if closes else TURN
        move.edits[phase].append((switch, entry, delete))
