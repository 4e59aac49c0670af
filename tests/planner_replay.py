"""Plays the switches for one update, and holds each state on the way to the invariants.

Changes are applied in any order that their step allows, and packets are walked in between.
"""

from collections import defaultdict
from typing import NamedTuple

from random_fabrics import parts

from closcast.rules import Rule, ToGroup
from closcast.rules.model.update import Step
from closcast.rules.walk import Walker

LINK_LOCAL = "224.0.0.251"
GROUP_PACKETS, UNICAST_PACKETS = 12, 4


class Probe(NamedTuple):
    sender: str
    address: str
    must: set
    """Who receives it in every state."""
    may: set


class Replay:
    """Made before a change of the planner, and run with its update."""

    def __init__(self, planner, installed, failed, rng):
        self.planner, self.installed, self.rng = planner, installed, rng
        self.before, self.was = served(planner), planner.fabric.with_down(failed)
        self.hosts = [host.name for host in planner.fabric.hosts]
        self.sizes = {name: (len(t.rules), len(t.groups)) for name, t in installed.items()}
        self.was_full = has_full_table(planner)
        self.sharing = {LINK_LOCAL} | {
            group.address
            for name, group in self.before.items()
            if planner.placement(name).encoding in ("merge", "shared")
        }

    def run(self, update, failed, lossless=True):
        # Drained links still carry packets, so only the failed ones are down here.
        fabric, first_table = (
            self.planner.fabric.with_down(failed),
            self.planner.options.first_table,
        )
        self.walker = Walker(fabric, self.installed, first_table=first_table)
        self.part = parts(self.planner.fabric)
        nodes = map(fabric.index.get, self.hosts)
        self.rehomed = {
            fabric.names[n] for n in nodes if fabric.adjacent[n][:1] != self.was.adjacent[n][:1]
        }
        probes = [
            probe._replace(must=self._owed(probe) if lossless else set())
            for probe in (*self._group_probes(update), *self._static_probes())
        ]
        for number, step in enumerate(update.steps, 1):
            for left in self._apply_in_any_order(step):
                if not left or self.rng.random() < 3 / len(step.changes):
                    for probe in probes:
                        self._check(probe, f"in step {number}, with {left} changes to go")
        assert self.installed == self.planner.tables, "the steps do not lead to the tables"

    def _apply_in_any_order(self, step):
        queues = defaultdict(list)
        for change in step.changes:
            queues[change.switch].append(change)
        turns = self.rng.sample([change.switch for change in step.changes], len(step.changes))
        while turns:
            self._apply(queues[turns.pop()].pop(0))
            yield len(turns)

    def _apply(self, change):
        switch, table, planner = change.switch, self.installed[change.switch], self.planner
        Step([change]).apply(self.installed)
        # A table may be over a budget that has just shrunk, but may not grow there.
        budgets = planner.flow_budget(switch), planner.group_budget(switch)
        entries = table.rules, table.groups
        for size, now, budget in zip(self.sizes[switch], entries, budgets, strict=True):
            assert budget is None or len(now) <= max(size, budget), f"overflow by {change}"
        rules = [change.entry] if isinstance(change.entry, Rule) else table.rules.values()
        used = {act.id for rule in rules for act in rule.actions if isinstance(act, ToGroup)}
        assert used <= table.groups.keys(), f"a rule lacks its group entry after {change}"

    def _group_probes(self, update):
        rng, after = self.rng, served(self.planner)
        names = sorted(self.before.keys() | after.keys())
        touched = [name for name in names if name in update.groups] or names
        for _ in range(min(GROUP_PACKETS, 3 * len(names))):
            name = rng.choice(rng.choice([touched, names]))
            group = rng.choice([known[name] for known in (self.before, after) if name in known])
            sender = rng.choice(group.senders or self.hosts)
            old, new = (_carrier(known, group.address, sender) for known in (self.before, after))
            if not (old and new) and self.planner._ledger.base.catches_all:
                continue  # The shared tree takes up a non-sender's packets, and may double them.
            stay = set(old.receivers) & set(new.receivers) if old and new else set()
            private = old and new and old.private and new.private
            may = {*old.receivers, *new.receivers} if private else set(self.hosts)
            yield Probe(sender, group.address, stay, may)

    def _static_probes(self):
        planner, everyone = self.planner, set(self.hosts)
        if planner.options.multicast_only:
            return
        # A table that is quite full swaps this one rule for the shared tree's catch-all.
        owed = set() if has_full_table(planner) or self.was_full else everyone
        yield Probe(self.rng.choice(self.hosts), LINK_LOCAL, owed, everyone)
        for _ in range(UNICAST_PACKETS):
            source, target = self.rng.sample(planner.fabric.hosts, 2)
            yield Probe(source.name, target.ip, {target.name}, {target.name})

    def _owed(self, probe):
        """Those of its stayers whom no failure excuses."""
        sender, address, stay, _ = probe
        if self.walker.fabric.down - self.was.down and address.startswith(("224.", "239.")):
            walks = (self.walker.walk(host, address) for host in self.hosts)
            if address in self.sharing or any(walk.lost for walk in walks):
                return set()
        reached = self.walker.walk(sender, address).received.keys() & stay - self.rehomed
        return {host for host in reached if self.part.get(host) == self.part.get(sender, -1)}

    def _check(self, probe, when):
        sender, address, must, may = probe
        walk = self.walker.walk(sender, address)
        received, what = walk.received, f"{sender} to {address} {when}"
        assert not walk.loops, f"loop: {what}"
        assert not walk.errors, f"ambiguous: {what}: {walk.errors}"
        if sender in self.rehomed:
            return  # It sends on its new link before any rule can know.
        assert sender not in received, f"own copy: {what}"
        assert max(received.values(), default=1) == 1, f"duplicate: {what}: {received}"
        assert must <= received.keys(), f"loss: {what}: {must - received.keys()}"
        assert may >= received.keys(), f"stray: {what}: {received.keys() - may}"


def served(planner):
    return {name: group for name, group in planner.groups.items() if name not in planner.refused}


def has_full_table(planner):
    return any(len(t.rules) == planner.flow_budget(name) for name, t in planner.tables.items())


def _carrier(groups, address, sender):
    """The group that a packet belongs to."""
    fitting = [
        group
        for group in groups.values()
        if group.address == address and sender in (group.senders or [sender])
    ]
    return max(fitting, key=lambda group: group.source_specific, default=None)
