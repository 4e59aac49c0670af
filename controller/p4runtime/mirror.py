"""What one switch holds, and the writes that change it without losing a packet.

A rule points to a *fanout*, which is a multicast group or a clone session, and each replica of a
fanout points to a treatment. Equal fanouts and equal treatments are shared, and neither is ever
modified. A change writes the new ones first, and then turns the rule to them in one atomic write.
Packets in the switch's queues may still need the old ones, so those go in a later sweep.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, groupby
from typing import Generic, Literal, NamedTuple, TypeVar, cast

from finsy import P4CloneSessionEntry, P4MulticastGroupEntry, P4TableEntry
from finsy.p4entity import P4Replica

from closcast.rules.model.header import MAX_PORT
from closcast.rules.model.table import IN_PORT, Output, Rule, RuleKey

from ..events import UNREADABLE, Edit
from . import entries
from .copies import PLAIN, Copy, Treatment, UnsupportedError, effect_of
from .entries import ALL_PORTS, RULE_TABLES, TREATMENTS, Wire

Entity = P4TableEntry | P4MulticastGroupEntry | P4CloneSessionEntry
Replicas = frozenset[tuple[int, int]]
"""Pairs of a port and a treatment's id."""
Verb = Literal["insert", "modify", "delete"]
T = TypeVar("T")


class WriteBatch(NamedTuple):
    """One P4Runtime write. A switch may carry out its entities in any order."""

    verb: Verb
    entities: list[Entity]


class Fanout(NamedTuple):
    cloned: bool
    id: int

    def entry(self, replicas: Replicas = frozenset()) -> Entity:
        kind = P4CloneSessionEntry if self.cloned else P4MulticastGroupEntry
        return kind(self.id, replicas=sorted(replicas))


class _Pool(Generic[T]):
    """Immutable things that a switch holds under small ids."""

    def __init__(self, first_id: int) -> None:
        self.contents: dict[int, T] = {}
        self.ids: dict[T, int] = {}
        self._first_id = self._lowest_free = first_id

    def put(self, number: int, content: T) -> None:
        self.contents[number] = content
        self.ids[content] = number

    def add(self, content: T) -> int:
        number = next(n for n in count(self._lowest_free) if n not in self.contents)
        self._lowest_free = number + 1
        self.put(number, content)
        return number

    def pop(self, number: int) -> T:
        content = self.contents.pop(number)
        if self.ids.get(content) == number:
            del self.ids[content]
        self._lowest_free = self._first_id
        return content


class Mirror:
    """Each method returns requests, and takes it that they succeed. If one fails, read anew."""

    def __init__(self, ports: Collection[int], installed: Sequence[Entity]) -> None:
        self.rules: dict[RuleKey, Rule] = {}
        self.byte_counts: dict[RuleKey, int] = {}
        """As they were read."""
        self.tidy = False
        """Whether a sweep would find nothing to do."""
        self._ports = ports
        self._wires: set[Wire] = set()
        self._all_ports: Replicas | None = None
        self._treatments = _Pool[Treatment](1)
        self._fanouts = {False: _Pool[Replicas](ALL_PORTS + 1), True: _Pool[Replicas](1)}
        self._in_use: dict[RuleKey, Fanout] = {}
        self._idle: set[Fanout] = set()
        for entity in sorted(installed, key=_is_rule):
            self._adopt(entity)

    @property
    def treatment_count(self) -> int:
        return len(self._treatments.contents)

    @property
    def fanout_count(self) -> int:
        return sum(len(pool.contents) for pool in self._fanouts.values())

    def wire(self, wires: set[Wire]) -> list[WriteBatch]:
        """Tell the switch what is plugged into its ports."""
        had, self._ports = {wire.key[0] for wire in self._wires}, {wire.key[0] for wire in wires}
        every = frozenset((port, 0) for port in self._ports if port <= MAX_PORT)
        requests = [
            WriteBatch("delete", [wire.entry() for wire in self._wires - wires]),
            WriteBatch("insert", [wire.entry() for wire in wires - self._wires]),
        ]
        if every != self._all_ports:
            verb: Verb = "insert" if self._all_ports is None else "modify"
            requests.append(WriteBatch(verb, [Fanout(False, ALL_PORTS).entry(every)]))
        if had != self._ports:  # An output to the ingress port has a replica for every port.
            reflecting = [rule for rule in self.rules.values() if Output(IN_PORT) in rule.actions]
            requests += self.write([Edit(rule, rule) for rule in reflecting])
        self._wires, self._all_ports = wires, every
        return requests

    def write(self, edits: Iterable[Edit]) -> list[WriteBatch]:
        treatments, fanouts = WriteBatch("insert", []), WriteBatch("insert", [])
        changes = [change for edit in edits if (change := self._change(edit, treatments, fanouts))]
        self.tidy = False
        return [treatments, fanouts, *_in_order(changes)]

    def sweep(self) -> list[WriteBatch]:
        """Delete what no rule has used since the sweep before."""
        fanouts = WriteBatch("delete", [fanout.entry() for fanout in self._idle])
        for cloned, number in self._idle:
            self._fanouts[cloned].pop(number)
        left = {
            Fanout(cloned, number): replicas
            for cloned, pool in self._fanouts.items()
            for number, replicas in pool.contents.items()
        }
        self._idle = left.keys() - self._in_use.values()
        self.tidy = not self._idle
        needed = {replica for replicas in left.values() for _, replica in replicas}
        spare = self._treatments.contents.keys() - needed
        treatments = [entries.treatment_entry(n, self._treatments.pop(n)) for n in spare]
        return [fanouts, WriteBatch("delete", list(treatments))]

    def _change(self, edit: Edit, treatments: WriteBatch, fanouts: WriteBatch) -> _Change | None:
        """What the rule needs and the switch lacks is added to `treatments` and `fanouts`."""
        rule = edit.new or edit.old
        if not isinstance(rule, Rule):
            raise UnsupportedError("the P4 program has no group entries")
        self._in_use.pop(rule.key, None)
        known = self.rules.pop(rule.key, None)
        if edit.new is None:
            return _Change("delete", rule, entries.rule_entry(rule)) if known else None
        self.rules[rule.key] = rule
        effect = effect_of(rule, self._ports)
        number = 0
        if entries.needs_fanout(rule, effect):
            replicas = frozenset(self._replica(copy, treatments) for copy in effect.copies)
            fanout = self._fanout(rule.goto is not None, replicas, fanouts)
            self._in_use[rule.key], number = fanout, fanout.id
            self._idle.discard(fanout)
        entry = entries.rule_entry(rule, entries.rule_action(rule, effect, number))
        return _Change("modify" if known else "insert", rule, entry)

    def _replica(self, copy: Copy, new: WriteBatch) -> tuple[int, int]:
        port, treatment = copy
        if treatment == PLAIN:
            return port, 0
        if treatment not in self._treatments.ids:
            new.entities.append(entries.treatment_entry(self._treatments.add(treatment), treatment))
        return port, self._treatments.ids[treatment]

    def _fanout(self, cloned: bool, replicas: Replicas, new: WriteBatch) -> Fanout:
        pool = self._fanouts[cloned]
        if replicas not in pool.ids:
            new.entities.append(Fanout(cloned, pool.add(replicas)).entry(replicas))
        return Fanout(cloned, pool.ids[replicas])

    def _adopt(self, entity: Entity) -> None:
        if isinstance(entity, P4CloneSessionEntry):
            self._fanouts[True].put(entity.session_id, _replicas(entity.replicas))
        elif isinstance(entity, P4MulticastGroupEntry):
            if entity.multicast_group_id == ALL_PORTS:
                self._all_ports = _replicas(entity.replicas)
            else:
                self._fanouts[False].put(entity.multicast_group_id, _replicas(entity.replicas))
        elif entity.table_id == TREATMENTS:
            self._treatments.put(entity["replica"], entries.read_treatment(entity))
        elif entity.table_id in RULE_TABLES:
            self._adopt_rule(entity)
        else:
            self._wires.add(Wire.read(entity))

    def _adopt_rule(self, entry: P4TableEntry) -> None:
        """An entry's record of its rule is believed only if the switch really does that."""
        fanout = Fanout(entries.action_of(entry).name == "go_on", entries.fanout_of(entry))
        rule = entries.recorded_rule(entry)
        if rule is None or not self._runs(rule, entry, fanout):
            rule = Rule(*(rule.key if rule else entries.rule_key(entry)), UNREADABLE)
        self.rules[rule.key] = rule
        self._in_use[rule.key] = fanout
        if entry.counter_data:
            self.byte_counts[rule.key] = entry.counter_data.byte_count

    def _runs(self, rule: Rule, entry: P4TableEntry, fanout: Fanout) -> bool:
        effect = effect_of(rule, self._ports)
        if not entries.needs_fanout(rule, effect):
            return entry.action == entries.rule_action(rule, effect, 0)
        replicas = self._fanouts[fanout.cloned].contents.get(fanout.id, ())
        treatments = self._treatments.contents
        copies = Counter(Copy(port, treatments.get(n, PLAIN)) for port, n in replicas)
        right_action = entry.action == entries.rule_action(rule, effect, fanout.id)
        return right_action and copies == Counter(effect.copies)


class _Change(NamedTuple):
    verb: Verb
    rule: Rule
    entry: P4TableEntry


def _in_order(changes: list[_Change]) -> Iterator[WriteBatch]:
    """Put changes in one request only where their order cannot matter.

    No packet matches two rules of one table and priority, so such rules are independent.
    """
    for (verb, *_), run in groupby(changes, lambda c: (c.verb, c.rule.table, c.rule.priority)):
        last_for_key = {change.rule.key: change.entry for change in run}
        yield WriteBatch(verb, list(last_for_key.values()))


def _is_rule(entity: Entity) -> bool:
    return isinstance(entity, P4TableEntry) and entity.table_id in RULE_TABLES


def _replicas(replicas: Iterable[int | tuple[int, int] | P4Replica]) -> Replicas:
    """finsy reads a replica of id 0 as a bare port."""
    whole = (r if isinstance(r, P4Replica) else P4Replica(cast(int, r)) for r in replicas)
    return frozenset((replica.port, replica.instance) for replica in whole)
