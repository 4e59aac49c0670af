"""A trial puts a planner through random changes, and holds it to the invariants throughout."""

import itertools
import json
import random
import re
from dataclasses import replace

from planner_replay import Replay
from planner_rest import check_at_rest
from random_fabrics import KINDS, trunks

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Group
from closcast.rules import Options
from closcast.rules.plan.planner import Planner


def with_features(fabric, rng, programmable=False):
    """The same fabric, with switches that lack something or have budgets of their own."""
    kinds = [{}, {"tables": 1}, {"tables": 3}, {"group_budget": 0}, {"set_field": False}]
    kinds += [{"flow_budget": 120}, *[{"programmable": True}] * programmable]
    some = rng.choice([[{}], [{}], [rng.choice(kinds)], kinds])
    switches = [replace(switch, **rng.choice(some)) for switch in fabric.switches]
    return Fabric(switches, fabric.hosts, fabric.links, fabric.shape).with_down(fabric.down)


def least_budget(fabric, options):
    """The flow budget that the planner asks for, for a fabric with no groups."""
    budget = 1
    while True:
        try:
            Planner(fabric, replace(options, flow_budget=budget))
        except RefusedError as error:
            asked = int(re.findall(r"\d+", str(error))[-1])
            assert asked > budget, error
            budget = asked
        else:
            return budget


class Trial:
    def __init__(self, seed, encoding, kind=None):
        self.rng = rng = random.Random(f"{seed} {encoding}")
        self.log = []
        self.names = (f"g{number}" for number in itertools.count())
        self.failed, self.drained = set(), set()
        self.whole = (kind or rng.choice(KINDS))(rng)
        fabric = with_features(self.whole, rng, programmable=True)
        options = Options(
            encoding=encoding,
            group_budget=rng.choice([None, None, 0, 3]),
            multicast_only=rng.random() < 0.15,
            over_cover=rng.random() < 0.3,
            **rng.choice([{}, {}, {"first_table": 2, "first_priority": 7, "first_group_id": 50}]),
        )
        if any(switch.tables for switch in fabric.switches):
            options = replace(options, first_table=0)
        self.planner = Planner(fabric, self._budgeted(fabric, options))
        self.installed = {name: table.copy() for name, table in self.planner.tables.items()}
        self.log.append(f"{self.planner.options} {fabric.shape or fabric.links} {fabric.switches}")

    def run(self, changes):
        kinds = [self.put] * 4 + [self.join, self.leave] * 3 + [self.fail, self.restore] * 2
        kinds += [self.put_many, self.replace, self.remove, self.drain, self.reweigh]
        kinds += [self.reconfigure, self.restart]
        try:
            check_at_rest(self.planner, random.Random(len(self.log)))
            self.put_many()
            for _ in range(changes):
                self.rng.choice(kinds if self.planner.groups else [self.put])()
        except Exception as error:
            error.add_note("\n".join(self.log))
            raise

    # The changes

    def put(self):
        self.change("put", self._group(next(self.names)))

    def put_many(self):
        self.change("put_many", self._groups(self.rng.choice([2, 8, 30])))

    def load(self, count):
        """Start again from a plan made offline, on a fabric that is damaged already."""
        self.failed = self._some_links(range(len(self.whole.links)))
        fabric, groups = self.planner.fabric.with_down(self.failed), self._groups(count)
        self.log.append(f"load{self.failed, groups}")
        self.planner = Planner.load(fabric, groups, self._budgeted(fabric, self.planner.options))
        self.installed = {name: table.copy() for name, table in self.planner.tables.items()}

    def replace(self):
        old, new = self._some_group(), self._group("")
        senders = old.senders if old.source_specific else self.rng.choice([old, new]).senders
        self.change("put", replace(old, receivers=new.receivers, senders=senders))

    def remove(self):
        self.change("remove", self._some_group().name)

    def join(self):
        self.change("join", self._some_group().name, self.rng.choice(self._hosts()))

    def leave(self):
        group = self._some_group()
        self.change("leave", group.name, self.rng.choice(group.receivers or self._hosts()))

    def reweigh(self):
        weights = {self._some_group().name: self.rng.choice([0.01, 1, 1000]) for _ in range(3)}
        self.change("reweigh", weights)

    def fail(self):
        self._set_down(self.failed | self._some_links(range(len(self.whole.links))), self.drained)

    def drain(self):
        self._set_down(self.failed, self.drained | self._some_links(trunks(self.whole)))

    def restore(self):
        kept = {link for link in self.failed | self.drained if self.rng.random() < 0.3}
        self._set_down(self.failed & kept, self.drained & kept)

    def reconfigure(self):
        fabric, options = self.planner.fabric.with_down(self.failed), self.planner.options
        if self.drained:
            return
        if self.rng.random() < 0.5 and not options.first_table:
            fabric = with_features(self.whole.with_down(self.failed), self.rng)
        self.change("reconfigure", fabric, self._budgeted(fabric, options))

    def restart(self):
        self.log.append("restart")
        old = self.planner
        saved = json.loads(json.dumps([old.save_base(), [*map(old.save_group, old.groups)]]))
        self.planner = Planner.restore(old.fabric, old.options, *saved)
        assert self.planner.groups == old.groups
        assert self.planner.tables == old.tables

    def _set_down(self, failed, drained):
        if self.change("set_down", failed, drained, failed=failed):
            self.failed, self.drained = failed, drained

    def _some_links(self, links):
        """One link, a few, or all those of one switch."""
        switch = self.rng.randrange(len(self.whole.switches))
        if self.rng.random() < 0.15:
            return {link for link in links if switch in self.whole.ends[link]}
        return set(self.rng.sample(links, min(len(links), self.rng.choice([1, 1, 3]))))

    def _hosts(self):
        return [host.name for host in self.whole.hosts]

    def _some_group(self):
        return self.rng.choice(list(self.planner.groups.values()))

    def _groups(self, count):
        groups = [self._group(next(self.names)) for _ in range(count)]
        distinct = {(g.address or g.name, g.source_specific and g.senders): g for g in groups}
        return list(distinct.values())

    def _group(self, name):
        rng, hosts = self.rng, self._hosts()

        def some(*counts):
            return tuple(rng.sample(hosts, min(len(hosts), rng.choice(counts))))

        receivers = some(1, 2, 3, 5, 8, 40)
        senders = rng.choice([some(1), some(1), some(2, 4), receivers, None])
        specific = rng.random() < 0.1
        senders = some(1) if specific else senders
        address = f"239.9.0.{rng.randint(1, 6)}" if specific or rng.random() < 0.15 else None
        for other in self.planner.groups.values():
            clash = not specific or other.senders == senders
            if other.address == address and other.source_specific == specific and clash:
                address, specific = None, False
        private, exact = rng.random() < 0.15, rng.random() < 0.1
        weight = rng.choice([1, 1, 0.1, 50])
        group = Group(name, receivers, senders, address, weight, private, specific)
        return replace(group, exact=exact)

    def _budgeted(self, fabric, options):
        spare = self.rng.choice([None, 0, 1, 3, 6, 12, 25, 60])
        budget = None if spare is None else least_budget(fabric, options) + spare
        return replace(options, flow_budget=budget)

    # The checks

    def change(self, method, *arguments, failed=None):
        """Make one change and check all of it. Returns whether the planner took it."""
        planner = self.planner
        self.log.append(f"{method}{arguments}")
        groups, was_down = dict(planner.groups), planner.fabric.down
        replay = Replay(planner, self.installed, self.failed, random.Random(len(self.log)))
        saved = {name: planner.save_group(name) for name in groups}
        try:
            update = getattr(planner, method)(*arguments)
        except RefusedError as error:
            self.log.append(f"  refused: {error}")
            assert (planner.tables, planner.groups) == (self.installed, groups), "refusal changed"
            return False
        for name in groups.keys() & planner.groups.keys():
            assert groups[name].address in (None, planner.groups[name].address), "address changed"
            assert name in update.groups or planner.save_group(name) == saved[name], "unreported"
        failed = self.failed if failed is None else failed
        returned = was_down - planner.fabric.down
        if method != "reconfigure" and failed == self.failed and not returned:
            assert not replay.before.keys() & planner.refused.keys(), "a group was pushed out"
        assert not update.lossy or method in ("set_down", "reconfigure", "remove"), "lossy"
        # Where there is room, even a failure costs nothing to the trees that it does not touch.
        roomy = method == "set_down" and not any(map(planner.flow_budget, planner.tables))
        roomy &= all(switch.set_field for switch in planner.fabric.switches)
        replay.run(update, failed, lossless=roomy or not update.lossy)
        check_at_rest(self.planner, random.Random(len(self.log)))
        return True
