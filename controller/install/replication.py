"""For a switch that cannot make a rule's copies from its list of actions.

Some switches take no rewrite after an output, and some take one output only. For them each such
rule is *lowered*: its copies become the buckets of an ALL group entry, which all rules that make
the same copies share. What is read back is *lifted* again, so nothing above this knows of it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from closcast.rules.model.table import Action, GroupEntry, Output, Rule, RuleTable, ToGroup

from ..events import Confirmed, Edit, Rejected, TableRead, Write

Buckets = tuple[tuple[Action, ...], ...]


class Replicator:
    """With `every_copy`, it lowers each rule that has several outputs. `ids` are its budget."""

    def __init__(self, ids: range, *, every_copy: bool) -> None:
        self._ids, self._every_copy = ids, every_copy
        self._adopt(RuleTable())

    def lower(self, write: Write) -> Write:
        """If the group entries run out, the rest is left out, and `answered` says so."""
        edits: list[Edit] = []
        for edit in write.edits:
            if not self._short:
                edits += self._lower(edit)
        if self._short:
            self._cut_short.add(write.batch)
        return replace(write, edits=edits)

    def answered(self, answer: Confirmed | Rejected) -> Confirmed | Rejected:
        """To the planner, a switch that has run out of group entries is one whose table is full."""
        if isinstance(answer, Rejected):
            return replace(answer, lack="flows") if answer.lack == "groups" else answer
        if answer.batch in self._cut_short:
            reason = f"its {len(self._ids)} group entries are all in use"
            return Rejected(answer.dpid, answer.batch, reason, "flows")
        return answer

    def lift(self, read: TableRead, known: Iterable[RuleTable], *, is_last: bool) -> TableRead:
        """A rule reads as a `known` one that makes the same copies. `is_last`: no write follows."""
        if is_last:
            self._adopt(read.table)
        table, known = RuleTable(), list(known)
        for key, rule in read.table.rules.items():
            match rule.actions:
                case [ToGroup(number)] if number in read.table.groups:
                    buckets = read.table.groups[number].buckets
                    ours = filter(None, (each.rules.get(key) for each in known))
                    same = (one.actions for one in ours if _buckets(one.actions) == buckets)
                    table.put(rule._replace(actions=next(same, _actions(buckets))))
                case _:
                    table.put(rule)
        return replace(read, table=table)

    def _adopt(self, held: RuleTable) -> None:
        self._held = held.copy()
        self._users = Counter(n for rule in held.rules.values() for n in _groups_of(rule))
        self._by_buckets = {entry.buckets: entry for entry in held.groups.values()}
        self._unused = [number for number in held.groups if not self._users[number]]
        self._free: Iterator[int] = (n for n in self._ids if n not in held.groups)
        self._freed: list[int] = []
        self._short = False
        self._cut_short: set[int] = set()

    def _lower(self, edit: Edit) -> Iterator[Edit]:
        rule = edit.new or edit.old
        if not isinstance(rule, Rule):
            return
        yield from self._sweep()
        old, new = self._held.rules.get(rule.key), rule if edit.new else None
        if new and self._needs_entry(new.actions):
            buckets = _buckets(new.actions)
            if buckets not in self._by_buckets:
                number = self._freed.pop() if self._freed else next(self._free, None)
                if number is None:
                    self._short = True
                    return
                self._held.put(self._by_buckets.setdefault(buckets, GroupEntry(number, buckets)))
                yield Edit(None, self._by_buckets[buckets])
            new = new._replace(actions=(ToGroup(self._by_buckets[buckets].id),))
        if new:
            self._held.put(new)
            self._users.update(_groups_of(new))
        elif old:
            self._held.delete(old)
        if old or new:
            yield Edit(old, new)
        self._users.subtract(_groups_of(old))
        self._unused += _groups_of(old)
        yield from self._sweep()

    def _sweep(self) -> Iterator[Edit]:
        while self._unused:
            number = self._unused.pop()
            if not self._users[number] and (entry := self._held.groups.pop(number, None)):
                if self._by_buckets.get(entry.buckets) == entry:
                    del self._by_buckets[entry.buckets]
                self._freed += [number] * (number in self._ids)
                yield Edit(entry, None)

    def _needs_entry(self, actions: tuple[Action, ...]) -> bool:
        outputs = [place for place, action in enumerate(actions) if isinstance(action, Output)]
        return len(outputs) > 1 and (self._every_copy or outputs[0] + len(outputs) < len(actions))


def _buckets(actions: Iterable[Action]) -> Buckets:
    """Each output, after the rewrites that are in force for it."""
    rewrites: dict[type, Action] = {}
    buckets = []
    for action in actions:
        if isinstance(action, Output):
            buckets.append((*rewrites.values(), action))
        else:
            rewrites[type(action)] = action
    return tuple(buckets)


def _actions(buckets: Buckets) -> tuple[Action, ...]:
    actions: list[Action] = []
    before: tuple[Action, ...] = ()
    for bucket in buckets:
        actions += [action for action in bucket[:-1] if action not in before] + [*bucket[-1:]]
        before = bucket
    return tuple(actions)


def _groups_of(rule: Rule | None) -> list[int]:
    return [action.id for action in rule.actions if isinstance(action, ToGroup)] if rule else []
