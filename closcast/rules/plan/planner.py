"""The planner: keeps rule tables for a fabric and its groups, and changes them incrementally.

It is pure, and for one thread. Each method that changes something returns the `Update` that takes
the switches there. One that raises has changed nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from closcast.errors import InputError, RefusedError
from closcast.fabric import Fabric, Group, check_group
from closcast.fabric.identifiers import number
from closcast.fabric.names import suggest
from closcast.rules.model.table import RuleTable
from closcast.rules.model.update import Update
from closcast.rules.options import Options
from closcast.rules.order.sequencer import Care
from closcast.rules.order.static_moves import cold_steps, set_flooding
from closcast.rules.plan import placing, reacting, saved
from closcast.rules.plan.batch import Progress, in_order, paced, plan_batch
from closcast.rules.plan.claims import register
from closcast.rules.plan.collector import growing
from closcast.rules.plan.ledger import Ledger
from closcast.rules.route.encodings import find_encoding
from closcast.rules.route.encodings.prefix import Labels, agent_labels
from closcast.rules.static.base import Base
from closcast.trees import find_algorithm

_DEFAULTS = Options()


@dataclass(frozen=True, slots=True)
class Placement:
    """How one group is carried."""

    encoding: str
    """`exact`, `bitmap`, `prefix`, `header`, `merge`, `shared` (the shared tree) or `none`."""
    cost: float
    """Link crossings for one packet from its first sender."""
    entries: int
    """Flow entries: its own, or those that it shares in a block."""
    switches: tuple[str, ...]
    """Where those entries are."""
    unreachable: tuple[str, ...]
    """The receivers that failures have cut off from a sender."""


class Planner:
    """Raises RefusedError if a flow budget cannot hold even unicast and the shared tree."""

    def __init__(self, fabric: Fabric, options: Options = _DEFAULTS) -> None:
        self._adopt(Ledger(_base(fabric, options, None), find_algorithm(options.algorithm)))

    @classmethod
    def load(
        cls,
        fabric: Fabric,
        groups: Iterable[Group],
        options: Options = _DEFAULTS,
        progress: Progress | None = None,
    ) -> Planner:
        """Plan many groups at once. Those that do not fit are in `refused`, and not in `groups`."""
        with growing(planner := cls.__new__(cls)):
            base, algorithm = _base(fabric, options, None), find_algorithm(options.algorithm)
            planner._adopt(plan_batch(base, algorithm, _checked(fabric, groups), progress))
        return planner

    @classmethod
    def restore(
        cls,
        fabric: Fabric,
        options: Options,
        base: Mapping[str, Any] | None,
        groups: Iterable[Mapping[str, Any]],
    ) -> Planner:
        """The planner that `save_base` and `save_group` describe, or the nearest that fits now."""
        with growing(planner := cls.__new__(cls)):
            ledger = Ledger(_base(fabric, options, base), find_algorithm(options.algorithm))
            saved.refill(ledger, base, groups)
            planner._adopt(ledger)
        return planner

    def _adopt(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._saved: tuple[Base, saved.Document] | None = None
        ledger.touched.clear()
        self.tables: dict[str, RuleTable] = ledger.tables()
        """Switch name -> everything that it should hold."""

    # What there is

    @property
    def fabric(self) -> Fabric:
        """The fabric, with its failed and drained links down."""
        return self._ledger.layout.fabric

    @property
    def options(self) -> Options:
        return self._ledger.layout.options

    @property
    def groups(self) -> Mapping[str, Group]:
        """The groups by name, each with its address."""
        return self._ledger.groups

    @property
    def refused(self) -> Mapping[str, str]:
        """The groups that nothing carries, each with the switch and the budget that would do."""
        return self._ledger.refused

    def flow_budget(self, switch: str) -> int | None:
        return self._ledger.layout.flow_budgets[self.fabric.index[switch]]

    def group_budget(self, switch: str) -> int | None:
        return self._ledger.layout.group_budgets[self.fabric.index[switch]]

    def placement(self, name: str) -> Placement:
        ledger, group = self._ledger, self._group(name)
        others = (host for host in group.receivers if (host,) != group.senders)
        unreachable = tuple(ledger.layout.unreachable(group.senders, others))
        route = ledger.routes.get(ledger.merged.get(name, name))
        if name in ledger.refused:
            return Placement("none", 0, 0, (), unreachable)
        if route is None:
            return Placement("shared", reacting.cost(ledger, name), 0, (), unreachable)
        block = (
            ledger.addresses.blocks.get(ledger.merged[name], ()) if name in ledger.merged else ()
        )
        return Placement(
            "merge" if len(block) > 1 else route.encoding,
            route.cost,
            sum(map(len, route.rules.values())),
            tuple(self.fabric.names[switch] for switch in route.rules),
            unreachable,
        )

    def labels(self, sender: str, receivers: Iterable[str]) -> Labels:
        """Under `prefix`, how an agent reaches these hosts with no group in any switch."""
        hosts = list(receivers)
        check_group(self.fabric, Group("labels", tuple(dict.fromkeys(hosts)), (sender,)))
        if self.options.encoding != "prefix":
            raise RefusedError(f"agents can write labels under prefix, not {self.options.encoding}")
        return agent_labels(self._ledger.layout, sender, hosts)

    def save_base(self) -> dict[str, Any]:
        base = self._ledger.base
        if self._saved is None or self._saved[0] is not base:
            self._saved = base, saved.base_document(base)
        return self._saved[1] | {"blocks": saved.blocks_document(self._ledger)}

    def save_group(self, name: str) -> dict[str, Any]:
        return saved.group_document(self._ledger, name)

    # Groups

    def put(self, group: Group) -> Update:
        """Add a group, or replace the one of that name. Its address never changes."""
        check_group(self.fabric, group)
        with self._change() as update:
            self._put(group)
        return update

    def put_many(self, groups: Iterable[Group], progress: Progress | None = None) -> Update:
        """Put each group that fits. The others are in the update's `refused`."""
        ledger, batch = self._ledger, [(group,) for group in _checked(self.fabric, groups)]
        refused = {}
        with self._change() as update:
            ledger.addresses.reserved = {number(g.address) for (g,) in batch if g.address}
            for (group,) in paced(ledger, in_order(batch), progress, last=False):
                mark = ledger.mark() if group.name in ledger.groups else None
                try:
                    self._put(group)
                except RefusedError as error:
                    refused[group.name] = str(error)
                    if mark is not None:
                        ledger.undo(mark)
        update.refused |= refused
        update.groups -= refused.keys()
        return update

    def remove(self, *names: str) -> Update:
        """Remove groups, and give their entries to a few of those that have none."""
        ledger = self._ledger
        with self._change() as update:
            for name in dict.fromkeys(names):
                placing.remove(ledger, self._group(name).name)
            ledger.cut()
            for key in list(islice(chain(ledger.refused, ledger.shared), 4 * len(names))):
                reacting.improve(ledger, key)
        return update

    def join(self, name: str, host: str) -> Update:
        group = self._group(name)
        if host in group.receivers:
            return Update()
        check_group(self.fabric, replace(group, receivers=(host,), senders=self._known(group)))
        return self._regroup(replace(group, receivers=(*group.receivers, host)))

    def leave(self, name: str, host: str) -> Update:
        group = self._group(name)
        if host not in group.receivers:
            check_group(self.fabric, Group(name, (host,)))
            return Update()
        return self._regroup(
            replace(group, receivers=tuple(h for h in group.receivers if h != host))
        )

    def reweigh(self, weights: Mapping[str, float]) -> Update:
        """Set weights, and let the groups that are now heavy take entries from light ones."""
        ledger = self._ledger
        groups = [replace(self._group(name), weight=weight) for name, weight in weights.items()]
        with self._change() as update:
            for group in groups:
                check_group(self.fabric, Group(group.name, (), weight=group.weight))
                register(ledger, group)
                route = ledger.release(group.name)
                ledger.keep(group.name, route and replace(route, weight=group.weight))
            for group in sorted(groups, key=lambda group: -group.weight):
                route = ledger.routes.get(group.name)
                if route is None or route.waste or group.name in ledger.refused:
                    reacting.promote(ledger, group.name)
        return update

    # The fabric

    def set_down(self, failed: Iterable[int], drained: Iterable[int] = ()) -> Update:
        """Say which links have failed, and which are alive but must carry nothing.

        Leaving newly drained links loses no packet, or else raises RefusedError.
        """
        ledger, was, drained = self._ledger, self.fabric.down, frozenset(drained)
        broken = frozenset(failed) | drained & was
        with self._change() as update:
            reacting.follow_links(ledger, broken)
            if not drained <= broken:
                base = ledger.base.on(self.fabric.with_down(broken | drained), recolour=True)
                reacting.check_drain(ledger.layout, base.layout)
                reacting.rebase(ledger, base, Care.LOSSLESS)
            if was - self.fabric.down:
                reacting.recover(ledger)
        return update

    def reconfigure(self, fabric: Fabric, options: Options) -> Update:
        """Follow a change of hosts, links, budgets, features or options, keeping what still holds.

        A change of encoding, or of what the static rules can do, replaces every multicast rule,
        and interrupts traffic meanwhile.
        """
        ledger, document = self._ledger, self.save_base()
        base = _base(fabric, options, document)
        if not ledger.base.is_like(base):
            groups = [self.save_group(name) for name in self.groups]
            tables, successor = self.tables, Planner.restore(fabric, options, document, groups)
            self._adopt(successor._ledger)
            steps = cold_steps(tables, self.tables)
            return Update(steps, set(self.groups), dict(self.refused), lossy=True)
        algorithm, before = find_algorithm(options.algorithm), ledger.base
        with self._change() as update:
            lost = len(fabric.down) > len(self.fabric.down)
            reacting.rebase(ledger, base, Care.URGENT if lost else Care.FORCED)
            ledger.algorithm = algorithm
            if (
                base.capacity != before.capacity
                or base.layout.fabric.ends != before.layout.fabric.ends
            ):
                reacting.recover(ledger)
            self.tables = {s.name: self.tables.get(s.name) or RuleTable() for s in fabric.switches}
        return update

    @contextmanager
    def _change(self) -> Iterator[Update]:
        ledger, update = self._ledger, Update()
        sequence, refused = ledger.begin(), dict(ledger.refused)
        try:
            yield update
            set_flooding(ledger, bool(ledger.shared))
        except BaseException:
            ledger.undo()
            raise
        finally:
            ledger.end()
        update.steps, update.groups, update.lossy = sequence.steps(), ledger.touched, sequence.lossy
        update.refused = {name: why for name, why in ledger.refused.items() if name not in refused}
        for step in update.steps:
            step.apply(self.tables)

    def _put(self, group: Group) -> None:
        ledger, known = self._ledger, self.groups.get(group.name)
        if known is None:
            placing.add(ledger, group)
            return
        if (
            group.address not in (None, known.address)
            or group.source_specific != known.source_specific
        ):
            raise InputError(
                f"group {group.name!r} has the address {known.address}, and a group's address "
                "never changes, nor whether it is source-specific; remove the group first"
            )
        if (group := group.at(known.address)) != known:
            register(ledger, group)
            placing.revise(ledger, group.name, Care.LOSSLESS, graft=group.senders == known.senders)

    def _regroup(self, group: Group) -> Update:
        with self._change() as update:
            register(self._ledger, group)
            care = Care.FORCED if group.name in self.refused else Care.LOSSLESS
            placing.revise(self._ledger, group.name, care, graft=True)
        return update

    def _known(self, group: Group) -> tuple[str, ...] | None:
        """A group's senders, unless the fabric has lost one since."""
        return group.senders if self.fabric.host_names.issuperset(group.senders or ()) else None

    def _group(self, name: str) -> Group:
        if name not in self.groups:
            raise InputError(
                f"there is no group {name!r}{suggest(name, islice(self.groups, 1000))}"
            )
        return self.groups[name]


def _base(fabric: Fabric, options: Options, document: Mapping[str, Any] | None) -> Base:
    encoding = find_encoding(options.encoding)
    if options.encoding == "header" and not all(s.programmable for s in fabric.switches):
        switches = (replace(switch, programmable=True) for switch in fabric.switches)
        fabric = Fabric(switches, fabric.hosts, fabric.links, fabric.shape).with_down(fabric.down)
    return Base(fabric, options, encoding, saved.memory_of(document, fabric, options))


def _checked(fabric: Fabric, groups: Iterable[Group]) -> list[Group]:
    checked: dict[str, Group] = {}
    for group in groups:
        check_group(fabric, group)
        if checked.setdefault(group.name, group) is not group:
            raise InputError(f"there are two groups named {group.name!r}")
    return list(checked.values())
