"""The moves from one base to another: decoders, the way up, unicast routes and resolution."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from closcast.rules.model import priority
from closcast.rules.model.table import GroupEntry, Rule, RuleTable
from closcast.rules.model.update import Step, difference
from closcast.rules.order.moves import FINISH, PREPARE, TURN, Edit, Move
from closcast.rules.route.room import Shortage
from closcast.rules.static.base import Base
from closcast.rules.static.unicast import unicast_steps


class Transition:
    """Groups move between `before` and `after`, and their first round shares `during`.

    A switch that cannot hold its old and its new rules at once must break before it makes: it
    goes without unicast meanwhile, and if that is not enough, turns its way up early.
    """

    def __init__(self, old: Base, new: Base) -> None:
        self._old, self._new = old, new
        fabric, was = new.layout.fabric, old.layout.fabric
        self._switches = range(len(fabric.switches))
        nodes = (was.index.get(fabric.names[s]) for s in self._switches)
        self.former = [n if n is not None and was.is_switch(n) else None for n in nodes]
        """Each switch's number in the old base."""
        self._tables = {
            s: (RuleTable() if o is None else old.multicast(o), new.multicast(s))
            for s, o in enumerate(self.former)
            if o is None or old.fixed is not new.fixed or old.varying(o) != new.varying(s)
        }
        self._old_routes, self._new_routes = old.unicast, new.unicast
        self._unicast = unicast_steps(was, self._old_routes, fabric, self._new_routes)
        self._extra_unicast = self._unicast_peaks()
        self._extra = {
            s: len(a.rules.keys() - b.rules.keys()) for s, (a, b) in self._tables.items()
        }

    def capacity(self, *, with_unicast: bool) -> list[int]:
        """What each switch can spare for groups while it makes before it breaks."""
        new, most = self._new, list(self._new.capacity)
        for s in {*self._extra, *self._extra_unicast}:
            if (budget := new.layout.flow_budgets[s]) is not None:
                unicast = (
                    self._extra_unicast.get(s, 0) if with_unicast else -len(self._new_routes[s])
                )
                most[s] = min(most[s], budget - new.size(s) - self._extra.get(s, 0) - unicast)
        return most

    def capacity_at_first(self) -> list[int]:
        """What each switch can spare under its new budget, before any static rule changes."""
        most = list(self._new.capacity)
        for s, budget in enumerate(self._new.layout.flow_budgets):
            if budget is not None and (o := self.former[s]) is not None:
                most[s] = min(most[s], budget - self._old.size(o))
        return most

    def plan(self, used: Sequence[int], *, hurry: bool) -> list[int]:
        """Make the moves, for switches that hold so many groups' entries. Returns their room."""
        room, bare = self.capacity(with_unicast=True), self.capacity(with_unicast=False)
        tight = {s for s in self._switches if used[s] > room[s]}
        emptying, refilling = Move(lossy=bool(tight)), Move(settle={0})
        self.during = Move(settle={FINISH} if hurry else {TURN, FINISH})
        for s in tight:
            room[s] = bare[s] if used[s] <= bare[s] else self._new.capacity[s]
            was = () if (o := self.former[s]) is None else self._old_routes[o]
            emptying.edits[0] += self._broadest_first(s, was, delete=True)
            refilling.edits[0] += self._broadest_first(s, self._new_routes[s], delete=False)[::-1]
        for s, (before, after) in self._tables.items():
            if s in tight and used[s] > bare[s]:
                emptying.edits[0] += [(s, *change[1:]) for change in difference("", before, after)]
            else:
                make_before_break(self.during, s, before, after, self._new.layout.priority)
        if not self.during.edits:
            self.during.settle.clear()
        prompt = next((n for n, step in enumerate(self._unicast) if step.settle), None)
        narrowing, widening = self._resolution()
        emptying.edits[0][:0] = narrowing
        self.before = [emptying, self._as_move(self._unicast[:prompt], tight)]
        later = self._as_move(self._unicast[prompt:] if prompt else [], tight)
        self.after = [later, refilling]
        # What was narrowed must have settled first, and groups on their way have that pause too.
        if narrowing:
            self.during.settle.add(FINISH)
        self.during.edits[FINISH] += widening
        return room

    def _resolution(self) -> tuple[list[Edit], list[Edit]]:
        """Hosts repeat their ARP, so its rules shrink to what both trees share, and then grow."""
        narrowing: list[Edit] = []
        widening: list[Edit] = []
        for s, (o, rules) in enumerate(zip(self.former, self._new.resolution, strict=True)):
            if (was := [] if o is None else self._old.resolution[o]) == rules:
                continue
            held, wanted = ({rule.key: rule for rule in some} for some in (was, rules))
            shared = set(rules[0].actions if rules else ())
            for key, rule in held.items():
                held[key] = rule._replace(actions=tuple(a for a in rule.actions if a in shared))
                if key not in wanted or held[key] != rule:
                    narrowing.append((s, held[key], key not in wanted))
            widening += [(s, rule, False) for key, rule in wanted.items() if held.get(key) != rule]
        return narrowing, widening

    def _as_move(self, steps: Iterable[Step], but: set[int]) -> Move:
        move, index = Move(), self._new.layout.fabric.index
        for phase, step in enumerate(steps):
            if step.settle:
                move.settle.add(phase)
            for name, rule, delete in step.changes:
                if index[name] not in but and isinstance(rule, Rule):
                    move.edits[phase].append((index[name], self._new.relocated(rule), delete))
        return move

    def _broadest_first(self, switch: int, rules: Iterable[Rule], *, delete: bool) -> list[Edit]:
        ordered = sorted(rules, key=lambda rule: rule.priority)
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


def worst_shortage(used: Sequence[int], capacity: Sequence[int]) -> Shortage | None:
    pairs = enumerate(zip(used, capacity, strict=True))
    return max((Shortage(n - most, s) for s, (n, most) in pairs if n > most), default=None)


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
        if isinstance(entry, Rule) and entry.priority - first_priority < priority.GATE:
            old = None if delete else before.rules.get(entry.key)
            opens, closes = old and not old.actions, old and not entry.actions
            phase = PREPARE if opens else FINISH if closes else TURN
        move.edits[phase].append((switch, entry, delete))
