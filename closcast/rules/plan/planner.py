"""The planner: keeps rule tables for a fabric and its groups, and changes them incrementally.

It is pure, and for one thread. Each method that changes something returns the `Update` that takes
the switches there. One that raises has changed nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from closcast.errors import InputError, RefusedError
from closcast.fabric import Fabric, Group, Guest, check_group
from closcast.fabric.identifiers import number
from closcast.fabric.names import suggest
from closcast.rules.model.route import Route, nothing
from closcast.rules.model.table import RuleTable
from closcast.rules.model.update import Step, Update
from closcast.rules.options import Options
from closcast.rules.order.catch_up import catch_up
from closcast.rules.order.sequencer import Sequencer
from closcast.rules.plan import admission, batch, documents, reconfiguration, topology
from closcast.rules.plan.batch import Progress
from closcast.rules.plan.ledger import Ledger, Record, State
from closcast.rules.plan.placement import Placement, encoding_of, placement_of, unreachable_of
from closcast.rules.plan.reconfiguration import new_ledger
from closcast.rules.route.encodings.prefix import Labels, agent_labels
from closcast.rules.static.base import Base, Memory

_DEFAULTS = Options()
_LONG_SHOTS = 4
"""When room appears, this many waiting groups are tried that had found other switches short."""


class Planner:
    """Raises RefusedError if a flow budget cannot hold even unicast and broadcast."""

    def __init__(self, fabric: Fabric, options: Options = _DEFAULTS) -> None:
        self._adopt(new_ledger(fabric, options, Memory()))

    @classmethod
    def load(
        cls,
        fabric: Fabric,
        groups: Iterable[Group],
        options: Options = _DEFAULTS,
        progress: Progress | None = None,
    ) -> Planner:
        """Plan all the groups that there will be."""
        empty, wanted = new_ledger(fabric, options, Memory()), _checked(fabric, groups)
        ledger = batch.plan_all(empty, wanted, progress)
        return cls.__new__(cls)._adopt(ledger)

    @classmethod
    def restore(
        cls,
        fabric: Fabric,
        options: Options,
        base: Mapping[str, Any] | None,
        groups: Iterable[Mapping[str, Any]],
    ) -> Planner:
        """The planner that `save_base` and `save_group` describe, or the nearest that fits now."""
        fabric = reconfiguration.as_planned(fabric, options)
        ledger = new_ledger(fabric, options, documents.memory_of(base, fabric, options))
        documents.refill(ledger, base, groups)
        topology.repair(ledger, list(ledger.groups) if fabric.down else ())
        return cls.__new__(cls)._adopt(ledger)

    def _adopt(self, ledger: Ledger) -> Planner:
        ledger.commit()
        self._ledger = ledger
        self._saved: tuple[Base, documents.Document] | None = None
        self._broken: list[str] = []
        self._detoured: list[str] = []
        self.held: frozenset[int] = frozenset()
        """The links that are back, but stay down until there is room for their static rules."""
        self.tables: dict[str, RuleTable] = ledger.tables()
        """Switch name -> everything that it should hold."""
        return self

    # What there is

    @property
    def fabric(self) -> Fabric:
        """The fabric, with its failed, drained and held links down."""
        return self._ledger.layout.fabric

    @property
    def options(self) -> Options:
        return self._ledger.layout.options

    @property
    def groups(self) -> Mapping[str, Group]:
        """The groups by name, each with its address, whether served or waiting."""
        return self._ledger.groups

    @property
    def refused(self) -> Mapping[str, str]:
        """The groups that reach nobody, each with the switch and the budget that would do."""
        return self._ledger.refused

    @property
    def partial(self) -> dict[str, str]:
        """The groups that have no room yet for members who were cut off, each with the reason."""
        return {
            group.name: record.refusal.of(group.name)
            for queue in self._ledger.queues.values()
            for record in queue
            if record.refusal and record.state is State.PARTIAL
            for group in record.groups
        }

    @property
    def cramped(self) -> list[str]:
        """The switches that lack the room for some unicast routes around the present failures."""
        return [self.fabric.names[switch] for switch in self._ledger.base.cramped]

    @property
    def base(self) -> Base:
        """The rules of no group."""
        return self._ledger.base

    @property
    def resolves(self) -> bool:
        """Whether declared hosts can find each other without the daemon."""
        return any(self.base.resolution)

    def at(self, address: str) -> list[Group]:
        """The groups that have an address."""
        return [self.groups[name] for name in self._ledger.addresses.users.get(number(address), ())]

    def flow_budget(self, switch: str) -> int | None:
        return self._ledger.layout.flow_budgets[self.fabric.index[switch]]

    def group_budget(self, switch: str) -> int | None:
        return self._ledger.layout.group_budgets[self.fabric.index[switch]]

    def encoding(self, name: str) -> str:
        return encoding_of(self._record(name))

    def route(self, name: str) -> Route:
        return self._record(name).route or nothing()

    def refuser(self, name: str) -> int | None:
        """The switch at which a group found no room."""
        return refusal.switch if (refusal := self._record(name).refusal) else None

    def sharers(self, name: str) -> int:
        """How many groups share this one's rules, itself included."""
        return len(self._record(name).groups)

    def is_silenced(self, name: str) -> bool:
        """Whether failures have left a group that has room with nobody to reach."""
        record = self._record(name)
        idle = record.state is State.SERVED and record.route is not None and not record.route.cost
        return bool(idle and self.fabric.down and self.unreachable(name))

    def unreachable(self, name: str) -> list[str]:
        """The receivers that failures have cut off from a sender."""
        return unreachable_of(self._ledger, self._record(name), self.groups[name])

    def placement(self, name: str) -> Placement:
        return placement_of(self._ledger, self._record(name), self.groups[name])

    def labels(self, sender: str, receivers: Iterable[str], *, may_stray: bool = False) -> Labels:
        """Under `prefix`, how an agent reaches these hosts with no group in any switch."""
        hosts = list(receivers)
        check_group(self.fabric, Group("labels", tuple(dict.fromkeys(hosts)), (sender,)))
        if self.options.encoding != "prefix":
            raise RefusedError(f"agents can write labels under prefix, not {self.options.encoding}")
        generous = may_stray and self.options.over_cover
        return agent_labels(self._ledger.layout, sender, hosts, generous)

    def catch_up(self, held: Mapping[str, RuleTable]) -> list[Step]:
        """The steps to `tables`, from whatever the switches hold."""
        return catch_up(self._ledger.layout, held, self.tables)

    def save_base(self) -> dict[str, Any]:
        base = self._ledger.base
        if self._saved is None or self._saved[0] is not base:
            self._saved = base, documents.base_document(base)
        return self._saved[1]

    def save_group(self, name: str) -> dict[str, Any]:
        return documents.group_document(self._ledger, name)

    # Groups

    def put(
        self, group: Group, *, take_over: bool = False, greed: admission.Greed | None = None
    ) -> Update:
        """Serve a group, in place of the one of its name. Its address never changes.

        With `take_over`, it may replace a group of another name that has its address. If it finds
        no room, the groups with the most `greed` give way to it.
        """
        check_group(self.fabric, group)

        def put() -> None:
            for error in batch.put(self._ledger, [group], None, take_over, wait=False).values():
                raise error

        with self._change() as update:
            admission.make_way(self._ledger, put, greed)
        return update

    def put_many(
        self,
        groups: Iterable[Group],
        progress: Progress | None = None,
        *,
        take_over: bool = False,
        wait: bool = False,
    ) -> Update:
        """Put each group that fits. The others are in the update's `refused`.

        With `wait`, those of them that are not being served are kept until there is room.
        """
        wanted = _checked(self.fabric, groups)
        with self._change() as update:
            refused = batch.put(self._ledger, wanted, progress, take_over, wait=wait)
        update.refused |= {name: str(error) for name, error in refused.items()}
        return update

    def remove(self, *names: str) -> Update:
        """Remove groups. One that there is no room to take out of its block is in `refused`."""
        with self._change() as update:
            going = dict.fromkeys(self._group(name).name for name in names)
            refused = batch.change(self._ledger, going, wait=True)
        update.refused |= {name: str(error) for name, error in refused.items()}
        return update

    def join(self, name: str, host: str) -> Update:
        group = self._group(name)
        if host in group.receivers:
            return Update()
        senders = group.senders if self.fabric.host_names.issuperset(group.senders or ()) else None
        check_group(self.fabric, replace(group, receivers=(host,), senders=senders))
        return self._regroup(replace(group, receivers=(*group.receivers, host)))

    def leave(self, name: str, host: str) -> Update:
        group = self._group(name)
        if host not in group.receivers:
            check_group(self.fabric, Group(name, (host,)))
            return Update()
        staying = tuple(other for other in group.receivers if other != host)
        return self._regroup(replace(group, receivers=staying))

    def reweigh(self, weights: Mapping[str, float]) -> Update:
        """Set weights, and let the groups that are now heavy take entries from light ones."""
        ledger = self._ledger
        for name, weight in weights.items():
            check_group(self.fabric, Group(self._group(name).name, (), weight=weight))
        with self._change() as update:
            for record in ledger.current(weights):
                groups = [replace(g, weight=weights.get(g.name, g.weight)) for g in record.groups]
                batch.reweigh(ledger, record, groups)
            for record in ledger.current(sorted(weights, key=lambda name: -weights[name])):
                if record.route and record.route.waste:
                    admission.promote(ledger, record)
        return update

    def retry(self, count: int) -> Update:
        """Try this many waiting groups again, in turn, whichever switches they found short."""
        with self._change() as update:
            admission.serve_the_waiting(self._ledger, count)
        return update

    # The fabric

    def set_down(
        self, failed: Iterable[int], drained: Iterable[int] = (), *, at_once: bool = True
    ) -> Update:
        """Say which links have failed, and which are alive but must carry nothing.

        Leaving newly drained links loses no packet, or else raises RefusedError. Unless `at_once`,
        the groups that need a new route, or could have a better one, are left for `work`.
        """
        ledger, lost, spared = self._ledger, frozenset(failed), frozenset(drained)
        with self._change() as update:
            broken, detoured = topology.fail(ledger, lost) or self._broken, self._detoured
            if at_once or not broken or self.fabric.down != lost | spared:
                topology.repair(ledger, broken)
                broken = []
                detoured = topology.restore(ledger, self.fabric.down - lost - spared) or detoured
                topology.drain(ledger, spared)
            if at_once:
                admission.improve(ledger, ledger.current(detoured))
                detoured = []
            self._broken, self._detoured = broken, detoured
        self.held = self.fabric.down - lost - spared
        return update

    @property
    def work_left(self) -> tuple[int, int]:
        """How many groups `set_down` has left to be repaired, and how many to be improved."""
        return len(self._broken), len(self._detoured)

    def work(self, count: int) -> Update:
        """Repair this many groups, the heaviest first. If none is broken, improve as many."""
        names = self._broken or self._detoured
        with self._change() as update:
            if self._broken:
                topology.repair(self._ledger, names[:count])
            else:
                admission.improve(self._ledger, self._ledger.current(names[:count]))
            del names[:count]
        return update

    def set_guests(self, guests: Sequence[Guest]) -> Update:
        """Forward to these learned addresses, and no others. No group is pushed out for them."""
        with self._change() as update:
            topology.house(self._ledger, guests)
        return update

    def reconfigure(self, fabric: Fabric, options: Options) -> Update:
        """Follow a change of hosts, links, budgets, features or options, keeping what still holds.

        A change of encoding, or of what the static rules can do, replaces every multicast rule,
        and interrupts traffic meanwhile.
        """
        ledger, before = self._ledger, self.tables
        successor, cause = reconfiguration.successor(ledger, fabric, options)
        if cause is None:
            batch.add(successor, list(self.groups.values()), wait=True)
            steps = self._adopt(successor).catch_up(before)
            return Update(steps, set(self.groups), dict(self.refused), lossy=True)
        with self._change() as update:
            topology.repair(ledger, self._broken)
            self._ledger = topology.rewire(ledger, successor, cause)
            batch.fuse_all(self._ledger)
            self.tables = {s.name: before.get(s.name) or RuleTable() for s in fabric.switches}
        self.held, update.strands = frozenset(), []
        return update

    @contextmanager
    def _change(self) -> Iterator[Update]:
        first, update = self._ledger, Update()
        first.sequencer = sequencer = Sequencer()
        was_refused = first.refused.copy()
        try:
            yield update
            ledger = self._ledger
            if ledger.freed and ledger.base is first.base and not self._broken:
                self._release_held()
            if ledger.freed:
                admission.serve_the_waiting(ledger, _LONG_SHOTS)
        except BaseException:
            self._ledger = first
            first.undo()
            raise
        else:
            for each in {first, ledger}:
                each.commit()
                update.groups |= each.touched
        finally:
            for each in {first, self._ledger}:
                each.sequencer, each.touched, each.freed = None, set(), False
        update.steps, update.strands = sequencer.steps(), sequencer.strands()
        update.lossy = sequencer.lossy
        refused = ledger.refused
        update.refused = {
            n: refused[n] for n in update.groups & refused.keys() - was_refused.keys()
        }
        for step in update.steps:
            step.apply(self.tables)

    def _release_held(self) -> None:
        if held := self.held & self.fabric.down:
            admission.improve(
                self._ledger, self._ledger.current(topology.restore(self._ledger, held))
            )
            self.held &= self.fabric.down

    def _regroup(self, group: Group) -> Update:
        with self._change() as update:
            for error in batch.change(self._ledger, {group.name: group}, wait=True).values():
                raise error
        return update

    def _record(self, name: str) -> Record:
        return self._ledger.records[self._group(name).name]

    def _group(self, name: str) -> Group:
        if name not in self.groups:
            hint = suggest(name, islice(self.groups, 1000))
            raise InputError(f"there is no group {name!r}{hint}")
        return self.groups[name]


def _checked(fabric: Fabric, groups: Iterable[Group]) -> list[Group]:
    checked: dict[str, Group] = {}
    for group in groups:
        check_group(fabric, group)
        if checked.setdefault(group.name, group) is not group:
            raise InputError(f"there are two groups named {group.name!r}")
    return list(checked.values())
