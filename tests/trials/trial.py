"""A trial puts the daemon's core through random events, and holds it to the invariants throughout.

Events come in bursts, with only a few of the switches' answers in between, so that their strands
interleave. After each burst the daemon comes to rest.
"""

import itertools
import random
from dataclasses import replace

from random_fabrics import KINDS, least_budget, parts, trunks, with_features, with_neighbours
from simulated_switches import World
from trials.asked import OUTSIDE, Asked, is_of_a_group
from trials.promises import MBIT, with_rates
from trials.rest import check_at_rest
from trials.watch import Watch
from trials.witness import fresh_plan

from closcast.controller.events import PacketOut, PortChanged
from closcast.controller.groups.declarations import Declaration
from closcast.controller.hosts.igmp import NOTHING, Filter, is_source_specific
from closcast.controller.hosts.reports import RecordType
from closcast.controller.http import views
from closcast.errors import RefusedError
from closcast.fabric import Fabric, Group, Link
from closcast.fabric.identifiers import ip_text, mac_text, number
from closcast.rules import Options, RuleTable

ROOMY = [None, 7, 12, 25, 25, 40, 60]
ANY = [*ROOMY, 0, 1, 3]
"""Flow entries beyond the least that a fabric needs."""
FOREVER = 30_000


class Trial:
    attention = 0.08
    """The share of edits after which packets are walked."""

    def __init__(self, seed, encoding, kind=None, options=None):
        self.rng = rng = random.Random(f"{seed} {encoding}")
        self.log, self.names = [], (f"g{n}" for n in itertools.count())
        self.whole = fabric = (kind or rng.choice(KINDS))(rng)
        self._promising = random.Random(f"{seed} promises")
        self.has_promises = options is None and seed % 5 == 3
        if self.has_promises:
            self.whole = with_rates(self.whole, self._promising)
        if options is None:
            self.whole = self.whole if encoding == "header" else with_neighbours(self.whole, rng)
            fabric = with_features(self.whole, rng, programmable=True)
            options = self._options(fabric, encoding)
            fabric = self._budgeted(fabric, options, ROOMY)
        flags = {name: getattr(options, name) for name in Options.__slots__}
        timers = {"poll": 0, "flap_hold": 0, "leave_time": 0.1, "query_interval": FOREVER}
        self.world = World(fabric, seed=str(seed), address_age=FOREVER, **timers, **flags).connect()
        self.first_table, self.hosts = options.first_table, [host.name for host in fabric.hosts]
        self.asked, self.filed, self.feeds = Asked(fabric, options), {}, 0
        self.changed, self.shrunk, self.at_rest = set(), False, True
        self.witnessed = self.served = 0
        self._former, self._reports, self.off, self._fresh = {}, {}, set(), None
        self.log.append(f"{options} {fabric.shape or fabric.links} {fabric.switches}")
        self._begin()

    @property
    def planner(self):
        return self.world.core.planner

    def run(self, bursts):
        kinds = [self.add] * 3 + [self.join, self.leave, self.report, self.report] * 2
        kinds += [self.fail, self.restore] * 3 + [self.add_many, self.replace, self.remove] * 2
        kinds += [self.drain, self.undrain, self.power_off, self.reweigh, self.expire]
        kinds += [self.rebudget, self.restart, self.add_feeds, self.refile, self.house, self.replug]
        try:
            self.burst(self.add_many)
            if self.rng.random() < 0.6:
                self.crowd()
            for _ in range(bursts):
                self.burst(*self.rng.choices(kinds, k=self.rng.choice([1, 1, 2, 4])))
            self.end()
        except Exception as error:
            error.add_note("\n".join(self.log))
            raise

    def burst(self, *events):
        for event in events:
            event()
            self.at_rest, self._fresh = False, None
            self.watch.notice()
            for _ in range(self.rng.choice([1, 3, 20, 60])):
                self.world.now += 0 if self.world.step() else 0.03
        self.world.run(11 if self.off else 1)
        if self._has_booted:
            self._repeat_reports()  # An empty switch drops them, and the daemon then asks.
            self.world.run(1)
        self.watch.check()
        self._fresh, self.asked.lingering = None, {}
        self.log.append(f"-- at rest: {sorted(self.unmet())} wait")
        check_at_rest(self, random.Random(len(self.log)))
        self.served = max(self.served, len(self.asked.addresses()) - len(self.unmet()))
        self._begin()

    def crowd(self):
        """Fill the tables, and then take groups out until a fresh plan only just fits."""
        attention, self.attention = self.attention, 0.005
        for _ in range(8):
            self.burst(lambda: self.put(self._groups(25)))
            if not self.fresh_plan():
                break
        kept = list(self.asked.declared.values())
        self.rng.shuffle(kept)
        while len(kept) > 8 and not self.fresh_plan(kept):
            del kept[-1 - len(kept) // 12 :]
        self.burst(
            lambda: self.withdraw([g for g in self.asked.declared.values() if g not in kept])
        )
        self.attention = attention

    def end(self):
        """With every link back and every group gone, the daemon is as a new one would be."""
        self.burst(lambda: self.restore(everything=True), lambda: self.undrain(everything=True))
        self.burst(self._remove_everything)
        self.burst(self._remove_everything)
        assert not self.planner.groups
        assert not self.world.saved.get("placed")
        for name, table in self.planner.tables.items():
            assert not any(map(is_of_a_group, table.rules.values())), f"rules are left on {name}"
        assert not any(self.planner.occupancy), "entries are still counted as taken"

    # What the checks ask

    def unmet(self):
        """The addresses for which the daemon says that it is not doing all that was asked."""
        declared, keys = self.asked.declared, views.refusals(self.world.core)
        return {declared[key].address if key in declared else key.split()[0] for key in keys}

    def former(self, address, unmet):
        """Those whom a change that waits for room has yet to take out of a group."""
        return self._former.get(address, set()) if address in unmet else set()

    def fresh_plan(self, groups=None, drained=()):
        world = self.world
        down = {*world.fabric.down, *drained}
        down |= self._drained() & self.planner.fabric.down
        if groups is None and not drained and self._fresh:
            return self._fresh[0]
        wanted = self.asked.groups(self.planner.fabric) if groups is None else groups
        fresh = fresh_plan(self.planner, wanted, down, self.asked.leased)
        assert fresh or self.has_promises or any(map(self.planner.flow_budget, world.switches)), (
            "no switch has a budget, yet even a fresh plan refuses a group"
        )
        self._fresh = (fresh,) if groups is None and not drained else self._fresh
        return fresh

    def is_too_small(self, switch):
        """It holds no group, and still has no room for two sets of unicast routes."""
        rules = self.world.switches[switch].table.rules.values()
        base, node = self.planner.base, self.planner.fabric.index[switch]
        both = base.size(node) + max(2, len(base.unicast[node]))
        return both > (self.planner.flow_budget(switch) or both) and not any(
            map(is_of_a_group, rules)
        )

    # Groups

    def add(self):
        self.put([self._group(next(self.names))], lease=self.rng.choice([None] * 4 + [FOREVER]))

    def add_many(self):
        self.put(self._groups(self.rng.choice([2, 8, 30])))

    def add_feeds(self):
        """Twins, at consecutive addresses or with none."""
        like, count = self._group(""), self.rng.choice([2, 5, 16, 40])
        self.feeds += 1
        first = self.rng.choice([None, self.rng.randint(1, 20)])
        form = "ff15::{}:{:x}" if ":" in str(like.address) else "239.8.{}.{}"
        addresses = [first and form.format(100 + self.feeds, first + n) for n in range(count)]
        like = replace(like, private=False, source_specific=False, job=False, source_address=None)
        groups = [replace(like, name=next(self.names), address=address) for address in addresses]
        self.put(groups, lease=self.rng.choice([None, None, FOREVER]))

    def replace(self):
        if old := self._some_group():
            new = self._group("")
            senders = old.senders if old.source_specific else self.rng.choice([old, new]).senders
            self.put([replace(old, receivers=new.receivers, senders=senders)])

    def reweigh(self):
        if group := self._some_group():
            self.put([replace(group, weight=self.rng.choice([0.01, 1, 1000]))])

    def put(self, groups, lease=None):
        self.log.append(f"put {groups} {lease=}")
        self._touch(group.address for group in groups if group.address)
        request = self.world.core.requests.add([Declaration(g, lease) for g in groups], self._now)
        self._mirror(group.name for group in groups)
        if request.refused:
            self._require_witness(request.refused, [g for g in groups if g.name in request.refused])
        return not request.refused

    def join(self):
        if group := self._some_group():
            host = self.rng.choice(self.hosts)
            wanted = replace(group, receivers=tuple(dict.fromkeys([*group.receivers, host])))
            self._ask(self.world.core.requests.join, group, host, wanted)

    def leave(self):
        if (group := self._some_group()) and group.receivers:
            host = self.rng.choice(group.receivers)
            wanted = replace(group, receivers=tuple(h for h in group.receivers if h != host))
            if self._ask(self.world.core.requests.leave, group, host, wanted):
                self.asked.joined.get(group.address, {}).pop(host, None)
                self._reports.pop((host, group.address), None)

    def remove(self):
        groups = [g for g in self.asked.declared.values() if g.name not in self.filed]
        self.withdraw(self.rng.sample(groups, min(len(groups), self.rng.choice([1, 1, 3, 20]))))

    def withdraw(self, going):
        self.log.append(f"remove {[group.name for group in going]}")
        self._touch(group.address for group in going)
        refused = self.world.core.requests.remove([g.name for g in going], self._now).refused
        self._mirror(group.name for group in going)
        if refused:
            self._require_witness(refused, [], without=refused)

    def expire(self):
        """A lease runs out, and then its group must stop, however full the tables are."""
        for name in self.rng.sample(sorted(self.asked.leased), min(5, len(self.asked.leased))):
            if self.put([self.asked.declared[name]], lease=0.01):
                self._forget(name)
        self.watch.notice()
        self.world.now += 0.1
        self.world.step()

    def refile(self):
        """The groups file is edited and reloaded. What does not fit there waits."""
        kept = [group for group in self.filed.values() if self.rng.random() < 0.7]
        kept[:1] = [replace(g, receivers=self._group("").receivers) for g in kept[:1]]
        new = self._groups(self.rng.choice([2, 8]))
        self.feeds += 1
        new = [replace(g, apart_from=None) for g in new]
        new = [g.at(g.address or f"239.7.{self.feeds}.{n}") for n, g in enumerate(new, 1)]
        self._file([*kept, *new])

    def report(self):
        """An IGMP or MLD report that gives one host's whole filter for an address."""
        rng, fabric = self.rng, self.world.fabric
        address = rng.choice([self._address(), *self.asked.addresses()[:20], "232.9.0.1"])
        named = frozenset(
            host.address(":" in address) for host in rng.sample(fabric.hosts, rng.choice([0, 0, 1]))
        )
        exclude = rng.random() < 0.6 and not is_source_specific(number(address))
        for host in rng.sample(self.hosts, rng.choice([1, 1, 2])):
            if fabric.adjacent[fabric.index[host]]:
                self._report(host, address, Filter(exclude, named))

    # The fabric

    def fail(self):
        self._set_down(self.world.fabric.down | self._some_links(range(len(self.whole.links))))

    def power_off(self):
        """A switch dies with all its links, and will come back empty."""
        switch = self.rng.choice(self.whole.switches).name
        if len(self.off) + 2 < len(self.whole.switches):
            self.log.append(f"power off {switch}")
            self.off.add(switch)
            self.world.disconnect(switch)
            self._set_down(self.world.fabric.down | self._links_of([switch]))

    def restore(self, everything=False):
        rng, world = self.rng, self.world
        back = [name for name in sorted(self.off) if everything or rng.random() < 0.7]
        self.off.difference_update(back)
        self._has_booted |= bool(back)
        kept = {link for link in sorted(world.fabric.down) if not everything and rng.random() < 0.3}
        self.log.append(f"power on {back}")
        for name in back:
            world.switches[name].table = RuleTable()
        self._set_down(kept | self._links_of(self.off))
        for name in back:
            world.connect(name, run=False)

    def drain(self):
        fabric, rng = self.world.fabric, self.rng
        upper = [s.name for s, tier in zip(fabric.switches, fabric.tiers, strict=False) if tier > 1]
        targets = rng.choice([upper, []]) or list(map(fabric.link_name, trunks(fabric)))
        if not targets or self.world.core.gathering:
            return
        self.log.append(f"drain {(target := rng.choice(targets))}")
        try:
            self.world.core.drain(target)
        except RefusedError as error:
            self.log.append(f"  refused: {error}")
            links = self.world.core.network.drained_links([target])
            without = fabric.with_down(fabric.down | links | self._drained())
            if self._is_judged() and parts(without) == parts(fabric):
                assert not self.fresh_plan(drained=links), f"a fresh plan allows it: {error}"

    def undrain(self, everything=False):
        drained = sorted(self.world.core.network.drained) * (not self.world.core.gathering)
        for target in drained if everything else self.rng.sample(drained, min(1, len(drained))):
            self.log.append(f"undrain {target}")
            self.world.core.undrain(target)

    def rebudget(self):
        """The fabric file gets other budgets, which a reload or a restart takes up."""
        old, fabric = self.world.told, self._budgeted(self.world.told, self.world.options)
        self.log.append(f"budgets {[switch.flow_budget for switch in fabric.switches]}")
        pairs = zip(old.switches, fabric.switches, strict=True)
        shrinks = any((a.flow_budget or 10**9) > (b.flow_budget or 10**9) for a, b in pairs)
        if self._rewire(fabric, by_restart=shrinks and self.rng.random() < 0.3):
            self.shrunk |= shrinks
            self.watch.forced |= shrinks
            self._fresh = None
            self.watch.squeezed |= shrinks and not self.fresh_plan()

    def replug(self):
        """A host is unplugged, turns up at another leaf, and the fabric file is corrected."""
        world, rng = self.world, self.rng
        old, host = world.told, rng.choice(self.hosts)
        ((_, link), *others) = old.ports[old.index[host]].items()
        leaf = rng.choice([min(ends) for ends in old.ends if not old.is_switch(max(ends))])
        if others or self.off:
            return
        self._set_down(world.fabric.down | {link})
        while any(isinstance(m, PacketOut) for s in world.switches.values() for m in s.inbox):
            world.step()
        world.step()
        links, port = list(old.links), max(old.ports[leaf], default=0) + 1
        links[link] = Link(host, 0, old.names[leaf], port)
        self.log.append(f"replug {links[link]}")
        self.watch.replugged.add(host)
        if self._rewire(Fabric(old.switches, old.hosts, links)):
            self.whole = Fabric(self.whole.switches, old.hosts, links)
            world.fabric = world.told.with_down(world.fabric.down - {link})
            world.core.handle(PortChanged(old.switches[leaf].dpid, port, True), self._now)

    def house(self):
        """Learned addresses come and move."""
        fabric, n = self.world.fabric, self.rng.randint(1, 5)
        host = self.rng.choice(self.hosts)
        if fabric.adjacent[fabric.index[host]]:
            self.log.append(f"100.64.0.{n} is at {host}")
            ip = f"100.64.0.{n}"
            self.world.arp(host, ip, ip=ip, mac=mac_text((6 << 40) + n))

    def restart(self):
        """As by `kill -9`. Hosts repeat their reports, since the new daemon asks."""
        world = self.world
        self.log.append("restart")
        live = parts(world.fabric)
        if any(host not in live or self.off for host, _ in self._reports):
            world.run(0.5)  # Such a host could not repeat its report.
            self._reports.clear()
        world.step()
        world.restart()
        world.core.filing.expect(list(self.filed.values()))
        world.connect(*(name for name in world.switches if name not in self.off), run=False)
        while world.core.installer.paused:
            world.now += 0 if world.step() else 0.5
        self._repeat_reports()

    # Helpers

    @property
    def _now(self):
        return self.world.now

    def _begin(self):
        unmet = self.unmet()
        self._former = {address: some for address, some in self._former.items() if address in unmet}
        self.changed, self.shrunk, self.at_rest, self._reports = set(), False, True, {}
        self._has_booted = False
        self.watch = Watch(self, random.Random(len(self.log)))
        self.world.after_edit = self.watch.after_edit

    def _touch(self, addresses):
        """These are about to change."""
        addresses = list(addresses)
        self.watch.follow(addresses[:3] * 2)
        self.changed.update(addresses)
        for address in addresses:
            groups = [g for g in self.asked.at(address) if g.name not in self.asked.leased]
            hosts = {*self.asked.joined.get(address, ()), *(h for g in groups for h in g.receivers)}
            self._former.setdefault(address, set()).update(hosts)

    def _mirror(self, names):
        """Take down what the daemon has accepted, with the addresses that it has chosen."""
        accepted = self.world.core.catalog.declared
        for name in names:
            if name in accepted:
                self.asked.declared[name] = accepted[name].group
                (self.asked.leased.add if accepted[name].lease else self.asked.leased.discard)(name)
                self.changed.add(accepted[name].group.address)
            elif name in self.asked.declared:
                self._forget(name)

    def _forget(self, name):
        group = self.asked.declared.pop(name)
        self.asked.leased.discard(name)
        if (group.private or group.job) and not group.source_specific:
            for host in self.asked.joined.pop(group.address, {}):
                self._reports.pop((host, group.address), None)

    def _ask(self, change, group, host, wanted):
        self.log.append(f"{change.__name__} {group.name} {host}")
        self._touch([group.address])
        try:
            change(group.name, [host], self._now)
        except RefusedError as error:
            self._require_witness(error, [wanted])
            return False
        self._mirror([group.name])
        return True

    def _require_witness(self, refusal, groups, without=()):
        self.log.append(f"  refused: {refusal}")
        if self._is_judged():
            asked = self.asked.declared
            kept = {name: group for name, group in asked.items() if name not in without}
            self.asked.declared = kept | {group.name: group for group in groups if group.address}
            wanted = [
                *self.asked.groups(self.planner.fabric),
                *(g for g in groups if not g.address),
            ]
            self.asked.declared = asked
            assert not self.fresh_plan(wanted), f"a fresh plan serves it: {refusal}"

    def _is_judged(self):
        return self.at_rest and all(switch.set_field for switch in self.world.told.switches)

    def _file(self, groups):
        self.log.append(f"file {groups}")
        self._touch(group.address for group in (*self.filed.values(), *groups))
        self.world.core.reload(None, groups, self._now)
        for name in self.filed.keys() - {group.name for group in groups}:
            self._forget(name)
        self.filed = {group.name: group for group in groups}
        self.asked.declared |= self.filed
        self.watch.notice()
        while self.world.core.filing.is_behind:
            self.world.now += 0 if self.world.step() else 0.03

    def _remove_everything(self):
        self._file([])
        for address, members in list(self.asked.joined.items()):
            for host in list(members):
                self._report(host, address, NOTHING)
        self._touch(self.asked.addresses())
        self.world.core.requests.remove(list(self.asked.declared), self._now)
        self._mirror(list(self.asked.declared))

    def _report(self, host, address, wish):
        self.log.append(f"{host} reports {address} {wish}")
        self._touch([address])
        members = self.asked.joined.setdefault(address, {})
        self.asked.lingering.setdefault(address, set()).add(host)
        members[host] = self._reports[host, address] = wish
        if wish == NOTHING:
            del members[host]
        self._send_report(host, address, wish)

    def _repeat_reports(self):
        for (host, address), wish in self._reports.items():
            if self.world.fabric.adjacent[self.world.fabric.index[host]]:
                self._send_report(host, address, wish)

    def _send_report(self, host, address, wish):
        kind = RecordType.TO_EXCLUDE if wish.exclude else RecordType.TO_INCLUDE
        self.world.report(host, kind, address, *map(ip_text, sorted(wish.sources)))

    def _rewire(self, fabric, by_restart=False):
        world, before = self.world, self.planner.base
        if by_restart:
            world.told = fabric
            self.watch.forced = self.shrunk = self.watch.restyled = True
            self.restart()
            self.watch.restyled = self._is_restyled(before)
        else:
            self.log.append("reload")
            try:
                world.core.reload(fabric, list(self.filed.values()), self._now)
            except RefusedError as error:
                self.log.append(f"  refused: {error}")
                return False
            world.told = fabric
            self.watch.restyled |= self._is_restyled(before)
        return True

    def _is_restyled(self, old):
        """Other static rules fit now, or a rewiring has changed what labels mean."""
        before, after = old.layout, self.planner.base.layout
        styles = [replace(layout.style, resolves=False, bridging=0) for layout in (before, after)]
        if styles[0] != styles[1] or before.fabric.links == after.fabric.links:
            return styles[0] != styles[1]
        leaves = [s for s, width in enumerate(before.widths) if width or after.widths[s]]
        regrouped = any(before.chunk(s) > 1 or after.chunk(s) != 1 for s in leaves)
        return (
            regrouped
            or before.programmable
            or before.options.encoding == "prefix"
            or before.widths != after.widths
        )

    def _set_down(self, links):
        self.log.append(f"down {sorted(map(self.world.fabric.link_name, links))}")
        self.watch.forced |= not links <= self.world.fabric.down
        self.world.set_down(frozenset(links))

    def _drained(self):
        network = self.world.core.network
        return network.drained_links(network.drained)

    def _links_of(self, switches):
        return {link for s in switches for link in self.whole.ports[self.whole.index[s]].values()}

    def _some_links(self, links):
        """One link, a few, or all those of one switch."""
        switch = self.rng.randrange(len(self.whole.switches))
        if self.rng.random() < 0.15:
            return {link for link in links if switch in self.whole.ends[link]}
        return set(self.rng.sample(links, min(len(links), self.rng.choice([1, 1, 3]))))

    def _some_group(self):
        groups = [g for g in self.asked.declared.values() if g.name not in self.filed]
        return self.rng.choice(groups) if groups else None

    def _address(self):
        ipv6 = self.whole.has_ipv6 and self.rng.random() < 0.4
        return f"{'ff15::9:' if ipv6 else '239.9.0.'}{self.rng.randint(1, 6)}"

    def _groups(self, count):
        groups = [self._group(next(self.names)) for _ in range(count)]
        return list({(g.address or g.name, g.source): g for g in groups}.values())

    def _group(self, name):
        rng, hosts = self.rng, self.hosts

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
        taken = (*self.asked.declared.values(), *self.world.core.catalog.declared.values())
        if any((g.address, g.source) == key for g in (getattr(t, "group", t) for t in taken)):
            address, specific, source = None, False, None
        private, exact = rng.random() < 0.15, rng.random() < 0.1
        weight = rng.choice([1, 1, 0.1, 50])
        group = Group(name, receivers, senders, address, weight, private, specific)
        group = replace(group, exact=exact, job=rng.random() < 0.05, source_address=source)
        return self._promised(group) if self.has_promises and name else group

    def _promised(self, group):
        """Only at an address of its own, where every packet that is sent is the group's."""
        rng, named = self._promising, [g.apart_from for g in self.asked.declared.values()]
        free = [
            g.name
            for g in self.asked.declared.values()
            if not (g.apart_from or g.name in named or g.name in self.filed or "9" in g.address[:6])
        ]
        if group.address or rng.random() < 0.6:
            return group
        rival = rng.choice(free) if free and rng.random() < 0.3 else None
        return replace(group, rate=rng.choice([None, MBIT, 2 * MBIT, 4 * MBIT]), apart_from=rival)

    def _options(self, fabric, encoding):
        rng = self.rng
        shifted = {"first_table": 2, "first_priority": 7, "first_group_id": 50}
        if any(switch.tables for switch in fabric.switches):
            del shifted["first_table"]
        return Options(
            encoding=encoding,
            group_budget=rng.choice([None, None, 0, 3]),
            multicast_only=rng.random() < 0.15,
            over_cover=encoding == "prefix" and rng.random() < 0.3,
            overflow="merge" if rng.random() < 0.15 else "refuse",
            **rng.choice([{}, {}, shifted]),
        )

    def _budgeted(self, fabric, options, spares=ANY):
        """Most switches get one budget, and now and then a few get a larger one."""
        spare, rng = self.rng.choice(spares), self.rng
        unlimited = [replace(switch, flow_budget=None) for switch in fabric.switches]
        fabric = Fabric(unlimited, fabric.hosts, fabric.links, fabric.shape)
        if spare is None:
            return fabric
        budget = least_budget(fabric, options) + spare + 4 * (spare > 3 and fabric.has_ipv6)
        more = rng.choice([[0], [0], [0, 0, 60]])
        switches = [replace(s, flow_budget=budget + rng.choice(more)) for s in fabric.switches]
        return Fabric(switches, fabric.hosts, fabric.links, fabric.shape)
