"""A trial puts a planner through random changes, and holds it to the invariants throughout."""

import itertools
import json
import math
import random
import re
from contextlib import suppress
from dataclasses import replace

from planner_oracle import OUTSIDE
from planner_replay import Replay
from planner_rest import check_at_rest
from random_fabrics import KINDS, parts, trunks, with_neighbours

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Group, Guest, Link
from closcast.fabric.identifiers import mac_number, number
from closcast.rules import Options
from closcast.rules.plan.planner import Planner

ROOMY = [None, 7, 9, 12, 25, 60]
ANY = [*ROOMY, 0, 1, 3]
"""Flow entries beyond the least that a fabric needs."""


def with_features(fabric, rng, programmable=False):
    """The same fabric, with switches that lack something or have budgets of their own."""
    kinds = [{}, {"tables": 1}, {"tables": 3}, {"group_budget": 0}, {"set_field": False}]
    kinds += [{"flow_budget": 120}, *[{"programmable": True}] * (programmable > fabric.has_ipv6)]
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
        self.names = (f"g{n}" for n in itertools.count())
        self.failed, self.drained, self.feeds = set(), set(), 0
        self.whole = (kind or rng.choice(KINDS))(rng)
        if encoding != "header":
            self.whole = with_neighbours(self.whole, rng)
        fabric = with_features(self.whole, rng, programmable=True)
        options = Options(
            encoding=encoding,
            group_budget=rng.choice([None, None, 0, 3]),
            multicast_only=rng.random() < 0.15,
            over_cover=encoding == "prefix" and rng.random() < 0.3,
            overflow="merge" if rng.random() < 0.15 else "refuse",
            **rng.choice([{}, {}, {"first_table": 2, "first_priority": 7, "first_group_id": 50}]),
        )
        if any(switch.tables for switch in fabric.switches):
            options = replace(options, first_table=0)
        self.planner = Planner(fabric, self._budgeted(fabric, options, ROOMY))
        self.installed = {name: table.copy() for name, table in self.planner.tables.items()}
        self.log.append(f"{self.planner.options} {fabric.shape or fabric.links} {fabric.switches}")

    def run(self, changes):
        kinds = [self.put] * 4 + [self.join, self.leave] * 3 + [self.fail, self.restore] * 2
        kinds += [self.put_many, self.replace, self.remove, self.drain, self.reweigh]
        kinds += [self.reconfigure, self.restart, self.put_feeds, self.put_waiting, self.catch_up]
        kinds += [self.house, self.house, self.replug]
        try:
            check_at_rest(self.planner, random.Random(len(self.log)))
            self.put_many()
            self._require_groups()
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

    def put_waiting(self):
        self.change("put_many", self._groups(self.rng.choice([2, 8])), wait=True)

    def put_feeds(self):
        """Twins, at consecutive addresses or with none."""
        like, count = self._group(""), self.rng.choice([2, 5, 16, 40])
        self.feeds += 1
        first = self.rng.choice([None, self.rng.randint(1, 20)])
        form = "ff15::{}:{:x}" if ":" in str(like.address) else "239.8.{}.{}"
        addresses = [first and form.format(self.feeds, first + n) for n in range(count)]
        like = replace(like, private=False, source_specific=False, job=False, source_address=None)
        groups = [replace(like, name=next(self.names), address=address) for address in addresses]
        self.change("put_many", groups, wait=self.rng.random() < 0.5)

    def catch_up(self):
        """Changes whose updates never reach the switches, as while a daemon is paused."""
        replay = Replay(self.planner, self.installed, self.failed, random.Random(len(self.log)))
        touched = set()
        for _ in range(self.rng.choice([1, 1, 4])):
            group, host = self._some_group(), self.rng.choice(self._hosts())
            call = self.rng.choice(
                [
                    ("join", group.name, host),
                    ("leave", group.name, self.rng.choice(group.receivers or [host])),
                    ("put", replace(group, receivers=self._group("").receivers)),
                    ("put", self._group(next(self.names))),
                    ("remove", group.name) if len(self.planner.groups) > 1 else ("retry", 1),
                ]
            )
            self.log.append(f"unsent {call}")
            with suppress(RefusedError):
                touched |= getattr(self.planner, call[0])(*call[1:]).groups
        # With no steps to follow, the groups that changed may be interrupted, and no others.
        changed = {
            group.address for group in replay.before.groups.values() if group.name in touched
        }
        changed |= {
            group.address for group in self.planner.groups.values() if group.name in touched
        }
        replay.run(self.planner.catch_up(self.installed), touched, self.failed, interrupted=changed)

    def _require_groups(self):
        """A trial in which nothing is delivered would prove nothing."""
        part = parts(self.planner.fabric)
        pairs = [(a, b) for a in part for b in part if a != b and part[a] == part[b]]
        for sender, receiver in self.rng.sample(pairs, min(20, len(pairs))):
            served = self.planner.groups.keys() - self.planner.refused.keys()
            if any(self.planner.placement(name).entries for name in served):
                return
            self.change("put", Group(next(self.names), (receiver,), (sender,)))
        assert not pairs, "the trial places no group"

    def load(self, count):
        """Start again from a plan made offline, on a fabric that is damaged already."""
        self.failed = self._some_links(range(len(self.whole.links)))
        fabric, groups = self.planner.fabric.with_down(self.failed), self._groups(count)
        self.log.append(f"load{self.failed, groups}")
        self.planner = Planner.load(
            fabric, groups, self._budgeted(fabric, self.planner.options, ROOMY)
        )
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

    def house(self):
        """Learned addresses come, go and move."""
        rng, fabric = self.rng, self.planner.fabric
        kept = [guest for guest in fabric.guests if rng.random() < 0.7]
        for n in rng.sample(range(1, 9), 3):
            host = rng.choice(fabric.hosts)
            mac = rng.choice([mac_number(host.mac), 0x06_00_00_00_00_00 + n])
            ip = rng.choice([f"100.64.0.{n}", f"fd64::{n}"][: 1 + fabric.has_ipv6])
            kept = [guest for guest in kept if n not in (guest.ip & 15, guest.mac - (6 << 40))]
            kept.append(Guest(host.name, mac, number(ip)))
        self.change("set_guests", kept)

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

    def replug(self):
        """A host is unplugged, and turns up at another leaf."""
        whole, rng = self.whole, self.rng
        ((_, link), *others) = whole.ports[whole.index[host := rng.choice(self._hosts())]].items()
        if others or self.drained:
            return
        self._set_down(self.failed | {link}, set())
        fabric, links = self.planner.fabric, list(whole.links)
        leaf = rng.choice([min(ends) for ends in whole.ends if not whole.is_switch(max(ends))])
        links[link] = Link(host, 0, whole.names[leaf], max(whole.ports[leaf], default=0) + 1)
        moved, failed = Fabric(fabric.switches, fabric.hosts, links), self.failed - {link}
        if self.change("reconfigure", moved.with_down(failed), self.planner.options, failed=failed):
            self.whole, self.failed = Fabric(whole.switches, whole.hosts, links), failed

    def restart(self):
        self.log.append("restart")
        old = self.planner
        saved = json.loads(json.dumps([old.save_base(), [*map(old.save_group, old.groups)]]))
        self.planner = Planner.restore(old.fabric, old.options, *saved)
        assert self.planner.groups == old.groups
        assert (self.planner.refused, self.planner.partial) == (old.refused, old.partial)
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
        distinct = {(g.address or g.name, g.source): g for g in groups}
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
        ipv6, routers, source = self.whole.has_ipv6 and rng.random() < 0.4, self.whole.routers, None
        if ipv6:
            address = f"ff15::9:{rng.randint(1, 6 if specific else 40)}"
        if routers and rng.random() < 0.2:
            senders = tuple(rng.sample(routers, 1 if specific else rng.randint(1, len(routers))))
            source = address and rng.choice([None, *OUTSIDE[2 * ipv6 :][:2]])
        elif routers and rng.random() < 0.3:
            receivers = tuple(dict.fromkeys([*receivers, rng.choice(routers)]))
        key = address, source or (senders[0] if specific else None)
        if any((other.address, other.source) == key for other in self.planner.groups.values()):
            address, specific, source = None, False, None
        private, exact = rng.random() < 0.15, rng.random() < 0.1
        weight = rng.choice([1, 1, 0.1, 50])
        group = Group(name, receivers, senders, address, weight, private, specific)
        return replace(group, exact=exact, job=rng.random() < 0.05, source_address=source)

    def _budgeted(self, fabric, options, spares=ANY):
        spare = self.rng.choice(spares)
        budget = None if spare is None else least_budget(fabric, options) + spare
        if budget and spare > 3 and fabric.has_ipv6:
            budget += 4  # Its unicast routes take more of what is spare.
        return replace(options, flow_budget=budget)

    # The checks

    def change(self, method, *arguments, failed=None, **keywords):
        """Make one change and check all of it. Returns whether the planner took it."""
        planner = self.planner
        self.log.append(f"{method}{arguments} {keywords or ''}")
        groups, limits = dict(planner.groups), _limits(planner)
        replay = Replay(planner, self.installed, self.failed, random.Random(len(self.log)))
        saved = {name: planner.save_group(name) for name in groups}
        try:
            update = getattr(planner, method)(*arguments, **keywords)
        except RefusedError as error:
            self.log.append(f"  refused: {error}")
            assert (planner.tables, planner.groups) == (self.installed, groups), "refusal changed"
            assert saved == {name: planner.save_group(name) for name in groups}, "refusal changed"
            return False
        for name in groups.keys() & planner.groups.keys():
            assert groups[name].address == planner.groups[name].address, "address changed"
            assert name in update.groups or planner.save_group(name) == saved[name], "unreported"
        failed = self.failed if failed is None else failed
        shrunk = any(_is_less(limits[name], now) for name, now in _limits(planner).items())
        # Rewiring may change what labels mean, and then every multicast rule is replaced.
        if planner.fabric.links != replay.planned.links:
            shrunk |= update.lossy and update.groups == planner.groups.keys()
        if failed <= self.failed and not shrunk:
            pushed = replay.before.served.keys() & planner.refused.keys()
            # To keep a closed group's address out of a merged block, that block must give way.
            assert not pushed or (planner.options.merges and keywords), f"pushed out: {pushed}"
        replay.run(update.steps, update.groups, failed, shrunk=shrunk)
        check_at_rest(self.planner, random.Random(len(self.log)))
        return True


def _limits(planner):
    return {
        s.name: (planner.flow_budget(s.name) or math.inf, (s.tables, s.set_field, s.group_budget))
        for s in planner.fabric.switches
    } | {s.name + " P4": (0, s.programmable) for s in planner.fabric.switches}


def _is_less(before, after):
    """A smaller budget, or other features."""
    return after[0] < before[0] or after[1] != before[1]
