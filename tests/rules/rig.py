"""A planner and switches that follow it. Groups go by name, and packets are walked at each step."""

import json
from dataclasses import replace
from itertools import islice

from closcast import Options
from closcast.fabric import parse_down
from closcast.fabric.identifiers import number
from closcast.rules import Rule
from closcast.rules.check.audit import audit
from closcast.rules.model.update import Update, UpdateStep
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.record import Wish
from closcast.rules.plan.replica import Replica
from closcast.rules.walk import Walker

ENDLESS = 200
"""No test has the work for so many calls of `Planner.work`."""


def hosts(*numbers):
    return tuple(f"h{number}" for number in numbers)


def copy_of(tables):
    return {name: table.copy() for name, table in tables.items()}


class Rig:
    """With `watched`, no step may loop, double or overflow, or cost a member who stays a packet."""

    def __init__(self, fabric, groups=(), *, watched=True, **options):
        given = Options(**options)
        self.planner = Planner.load(fabric, groups, given) if groups else Planner(fabric, given)
        self.installed, self.watched = copy_of(self.planner.tables), watched
        self.wanted, self.failed = dict(self.planner.groups), fabric.down
        self._saved = {}, {}

    # Changes

    def put(self, *groups, wait=False):
        """Add or replace groups. Unless they may `wait`, those without room are refused."""
        groups = [self._placed(group) for group in groups]
        return self._want({group.name: group for group in groups}, wait)

    def join(self, name, host):
        group = self.wanted[name]
        return self.put(replace(group, receivers=(*group.receivers, host)))

    def leave(self, name, host):
        group = self.wanted[name]
        return self.put(replace(group, receivers=tuple(h for h in group.receivers if h != host)))

    def remove(self, *names):
        return self._want(dict.fromkeys(names), wait=False)

    def set_down(self, failed="", drained=""):
        """Links go by their names, or by their numbers."""
        lost, spared = (
            parse_down(self.planner.fabric, links) if isinstance(links, str) else links
            for links in (failed, drained)
        )
        self.failed = frozenset(lost)
        return self.follow(self.planner.set_down(lost, spared))

    def reconfigure(self, fabric, **options):
        options = replace(self.planner.options, **options)
        update, self.failed = self.planner.reconfigure(fabric, options), fabric.down
        return self.follow(update, may_lose=update.lossy)

    def rest(self, *before, count=50):
        """Do all the work that is left. Returns it as one update, with those `before` it."""
        updates = list(before)
        while self.planner.pending:
            assert len(updates) < ENDLESS, "the work does not end"
            updates.append(self.follow(self.planner.work(count)))
        return Update(
            [strand for update in updates for strand in update.strands],
            {name for update in updates for name in update.groups},
            lossy=any(update.lossy for update in updates),
        )

    def restart(self):
        old = self.planner
        for saved, changed in zip(self._saved, old.take_unsaved(), strict=True):
            saved.update(json.loads(json.dumps(changed)))
        whole, placed = self._saved[0], {k: v for k, v in self._saved[1].items() if v}
        replica = Replica(old.fabric.intact, old.options, whole)
        replica.follow(placed)
        self.planner, update = Planner.restore(old.fabric.intact, replica)
        assert not update.changes
        assert self.planner.tables == old.tables
        self._want(dict(self.wanted), wait=True)

    def _placed(self, group):
        known = self.wanted.get(group.name)
        return group.at(known.address) if known and not group.address else group

    def _want(self, changes, wait):
        required = frozenset(() if wait else changes)
        wishes, at = [], {}
        for name, group in changes.items():
            if address := (group or self.wanted[name]).address:
                at.setdefault(address, [])
            else:
                wishes.append(Wish(None, (group,), required=required & {name}))
        for group in filter(None, (self.wanted | changes).values()):
            at.get(group.address, []).append(group)
        for address, groups in at.items():
            olds = (name for name, group in self.wanted.items() if group.address == address)
            names = required & {*olds, *(group.name for group in groups)}
            wishes.append(Wish(number(address), tuple(groups), required=names))
        update = self.planner.want(wishes)
        before = list(self.wanted.values())
        for name, group in changes.items():
            if name in update.refused:
                continue
            if group:
                self.wanted[name] = group.at(self.planner.groups[name].address)
            else:
                del self.wanted[name]
        return self.follow(update, former=before)

    # What the switches do

    def heard(self, sender, to):
        """Who gets a host's packet to a group, which goes by its name or by its address."""
        address = self.wanted[to].address if to in self.wanted else to
        return set(self._walker(self.installed).walk(sender, address).received)

    def traffic(self):
        return sum(g.weight * self.planner.placement(g.name).cost for g in self.wanted.values())

    def check_all_served(self):
        planner = self.planner
        assert (planner.refused, planner.partial, planner.groups) == ({}, {}, self.wanted)
        groups = self.wanted.values()
        result = audit(
            planner.fabric,
            self.installed,
            groups,
            planner.options,
            ratios=False,
            together=planner.together,
        )
        assert result.ok, result.faults

    def follow(self, update, former=(), may_lose=False):
        if self.watched and update.steps:
            self._watch(update.steps, [*former, *self.wanted.values()], may_lose)
        else:
            for step in update.steps:
                step.apply(self.installed)
        assert self.installed == self.planner.tables
        return update

    def _walker(self, tables):
        return Walker(self.planner.fabric.with_down(self.failed), tables)

    def _watch(self, steps, groups, may_lose):
        everyone = [host.name for host in self.planner.fabric.hosts]
        packets = dict.fromkeys(
            (sender, group.address)
            for group in groups
            for sender in islice(group.senders or (*group.receivers[:1], everyone[-1]), 2)
        )
        concerned = [[p for p in packets if _concerns(step, p[1])] for step in steps]
        now, later = self._walker(self.installed), self._walker(self.planner.tables)
        staying = {
            packet: now.walk(*packet).received.keys() & later.walk(*packet).received.keys()
            for packet in set().union(*concerned)
        }
        for step, some in zip(steps, concerned, strict=True):
            for switch in dict.fromkeys(change.switch for change in step.changes):
                self._apply([change for change in step.changes if change.switch == switch])
                for sender, address in some:
                    walk, what = now.walk(sender, address), f"{sender} to {address}"
                    assert not (walk.loops or walk.errors), what
                    assert sender not in walk.received, what
                    assert max(walk.received.values(), default=1) == 1, what
                    assert may_lose or staying[sender, address] <= walk.received.keys(), what

    def _apply(self, changes):
        """A table may be over a budget that has just shrunk, but may not grow there."""
        switch = changes[0].switch
        table, budget = self.installed[switch], self.planner.flow_budget(switch)
        most = budget and max(budget, len(table.rules))
        for change in changes:
            UpdateStep([change]).apply(self.installed)
            assert not most or len(table.rules) <= most, f"overflow by {change}"


def _concerns(step, address):
    """A rule for some addresses concerns those. Any other change may concern all."""
    for change in step.changes:
        to = change.entry.match.ip_dst if isinstance(change.entry, Rule) else None
        if not to or number(address) & to.mask == to.value:
            return True
    return False
