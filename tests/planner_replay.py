"""Plays the switches for one update, and holds each state on the way to the invariants.

Changes are applied in any order that their step allows, and packets are walked in between. What a
change may cost is judged by those walks, and never by what the planner says of it.
"""

from collections import defaultdict
from typing import NamedTuple

from planner_oracle import OUTSIDE, Oracle, flooded, own_arp, sources, unknown
from planner_rest import unicast_targets
from random_fabrics import parts

from closcast.fabric.identifiers import is_multicast, number
from closcast.rules import Rule, ToGroup
from closcast.rules.model.update import Step
from closcast.rules.walk import Walker

GROUP_PACKETS, UNICAST_PACKETS = 14, 4


class Probe(NamedTuple):
    sender: str
    address: str
    must: set
    """Who receives it in every state."""
    may: set
    source: str | None = None


class Replay:
    """Made before a change of the planner, and run with its steps."""

    def __init__(self, planner, installed, failed, rng):
        self.planner, self.installed, self.rng = planner, installed, rng
        self.before, self.was = Oracle(planner), planner.fabric.with_down(failed)
        self.planned = planner.fabric
        self.hosts = sorted(self.before.hosts)
        self.sizes = {name: (len(t.rules), len(t.groups)) for name, t in installed.items()}

    def run(self, steps, touched, failed, shrunk=False, interrupted=()):
        """`shrunk` says that some switch has just come to hold less, or has other features."""
        # Drained links still carry packets, so only the failed ones are down here.
        planner, self.after = self.planner, Oracle(self.planner)
        fabric = planner.fabric.with_down(failed)
        self.walker = Walker(fabric, self.installed, first_table=planner.options.first_table)
        self.part = parts(planner.fabric)
        # A host that changes its link is cut off for a moment: it sends before any rule can know.
        views = fabric, self.was, planner.fabric, self.planned
        self.rehomed = {
            host for host in self.hosts if len({_first_link(view, host) for view in views}) > 1
        }
        self.repairs = bool(fabric.down - self.was.down)
        self.crowded, asker = self._crowded(steps), self.rng.choice(self.hosts)
        probes = [*self._group_probes(touched), *self._static_probes()]
        probes = [
            probe._replace(must=set() if shrunk or probe[1] in interrupted else self._owed(probe))
            for probe in probes
        ]
        for count, step in enumerate(steps, 1):
            for left in self._apply_in_any_order(step):
                if not left or self.rng.random() < 3 / len(step.changes):
                    for probe in probes:
                        self._check(probe, f"in step {count}, with {left} changes to go")
                    arp = self.walker.follow(asker, own_arp(fabric, asker))
                    assert not (arp.loops or arp.errors), f"ARP loops in step {count}"
        assert self.installed == planner.tables, "the steps do not lead to the tables"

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

    def _group_probes(self, touched):
        rng, known = self.rng, (self.before.groups, self.after.groups)
        names = sorted(known[0].keys() | known[1].keys())
        touched = [name for name in names if name in touched] or names
        packets = [(rng.choice(self.hosts), rng.choice(unknown(self.planned)))]
        fabrics = self.planned, self.planner.fabric
        odd = [*self.planned.routers, *(guest.host for guest in self.planned.guests)]
        for _ in range(min(GROUP_PACKETS, 4 * len(names))):
            name = rng.choice(rng.choice([touched, touched, names]))
            group = rng.choice([groups[name] for groups in known if name in groups])
            anyone = group.senders is None or rng.random() < 0.2
            senders = rng.choice([self.hosts, odd or self.hosts]) if anyone else group.senders
            packets.append((rng.choice(senders), group.address))
        for sender, address in packets:
            was, now = (sources(fabric, sender, address) for fabric in fabrics)
            source = rng.choice([source for source in was if source in now])
            old, new = (o.audience(sender, address, source) for o in (self.before, self.after))
            stay = old.must & new.must if old.group in self.after.groups else set()
            # While senders and receivers both change, a sender that goes may reach one that comes.
            both = old.group == new.group and (old.admitted or new.admitted)
            may = old.may | new.may | (old.receivers | new.receivers if both else set())
            yield Probe(sender, address, stay, may, source)

    def _static_probes(self):
        planner, everyone = self.planner, set(self.hosts)
        if planner.options.multicast_only:
            return
        for address in flooded(planner.fabric):
            yield Probe(self.rng.choice(self.hosts), address, everyone, everyone)
        was, now = unicast_targets(self.planned), unicast_targets(planner.fabric)
        for address, target in self.rng.choices(now, k=UNICAST_PACKETS):
            sender = self.rng.choice(sorted(everyone - {target}))
            if address in OUTSIDE:
                yield Probe(sender, address, set(), set(planner.fabric.routers))
            elif (address, target) in was:
                yield Probe(sender, address, {target}, {target})
            else:
                yield Probe(sender, address, set(), everyone)

    def _crowded(self, steps):
        """The switches that cannot hold all that they have along with all that the steps put."""
        keys = {name: set(table.rules) for name, table in self.installed.items()}
        for change in (change for step in steps for change in step.changes):
            if isinstance(change.entry, Rule):
                keys[change.switch].add(change.entry.key)
        budgets = {name: self.planner.flow_budget(name) for name in keys}
        return {name for name, most in budgets.items() if most and len(keys[name]) + 3 > most}

    def _owed(self, probe):
        """Those of its stayers whom the packet still reaches, and who are not cut off."""
        sender, address, stay, _, source = probe
        walk = self.walker.walk(sender, address, source=source)
        is_unicast = not is_multicast(number(address)) and address not in flooded(self.planned)
        if self.planner.fabric.down != self.planned.down and is_unicast:
            if self.crowded and (self.repairs or self.planned.down - self.planner.fabric.down):
                return set()  # A full table breaks its unicast routes before it makes new ones.
        elif self.repairs and self._is_hit(address, source):
            return set()
        reached = walk.received.keys() & stay - self.rehomed
        return {host for host in reached if self.part.get(host) == self.part.get(sender, -1)}

    def _is_hit(self, address, source):
        """Whether a failure may interrupt a group: it must move, and cannot do so smoothly."""
        marks = all(switch.set_field for switch in self.planner.fabric.switches)
        if marks and not any(map(self.planner.flow_budget, self.installed)):
            return False
        walks = [self.walker.walk(host, address, source=source) for host in self.hosts]
        passed = {hop.switch for each in walks for hop in each.hops}
        return any(each.lost for each in walks) or bool(self.rehomed or passed & self.crowded)

    def _check(self, probe, when):
        sender, address, must, may, source = probe
        walk = self.walker.walk(sender, address, source=source)
        received, what = walk.received, f"{sender} as {source} to {address} {when}"
        assert not walk.loops, f"loop: {what}"
        assert not walk.errors, f"ambiguous: {what}: {walk.errors}"
        assert may | {sender} >= received.keys(), f"stray: {what}: {received.keys() - may}"
        first = walk.hops[0] if walk.hops else None
        for hop in walk.hops:
            ports = [port for port, _ in hop.outputs]
            assert hop.switch != first.switch or first.in_port not in ports, f"returned: {what}"
        if sender not in self.rehomed:
            assert sender not in received, f"own copy: {what}"
            assert max(received.values(), default=1) == 1, f"duplicate: {what}: {received}"
            assert must <= received.keys(), f"loss: {what}: {must - received.keys()}"


def _first_link(fabric, host):
    return tuple(fabric.adjacent[fabric.index[host]][:1])
