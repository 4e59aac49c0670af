"""Watches packets while the switches change, from one rest to the next.

A host that has had a packet, and still should, must go on getting it. The excuses for a loss are
all in `_is_excused`, and each is found from the switches' tables and the trial's own events, never
from what the planner says of a change.
"""

import math
from dataclasses import dataclass, field

from random_fabrics import parts
from trials.asked import OUTSIDE, Packet, flooded, is_of_a_group, sources, unknown
from trials.promises import check_rates

from closcast.fabric.identifiers import BROADCAST_MAC, ip_text, is_multicast, mac_number, number
from closcast.rules import Rule, ToGroup
from closcast.rules.model.priority import WIDEST
from closcast.rules.model.table import ARP
from closcast.rules.walk import Packet as Frame
from closcast.rules.walk import Walker

GROUP_PACKETS, UNICAST_PACKETS = 12, 4
LEAST_SHARE = 8


@dataclass
class Probe:
    must: set
    """Who has been meant to get it all along."""
    may: set
    owed: set = field(default_factory=set)
    """Those of `must` whom it has reached."""
    members: set = field(default_factory=set)


def unicast_targets(fabric):
    """Addresses, each with the host whose port they are behind."""
    found = [(ip_text(address), host) for address, host in fabric.owners.items()]
    found += [
        (ip_text(learned.ip), learned.host) for learned in fabric.learned_addresses if learned.ip
    ] * 4
    gateway = [name for name in fabric.routers if fabric.adjacent[fabric.index[name]]][:1]
    return found + [(a, name) for name in gateway for a in OUTSIDE[: 2 + 2 * fabric.has_ipv6]]


class Watch:
    def __init__(self, trial, rng):
        self.trial, self.world, self.rng = trial, trial.world, rng
        self.probes, self.unicast = {}, {}
        self.unmet = trial.unmet()
        """Addresses whose rules have yet to follow what was asked before the last rest."""
        self.forced = False
        """A link has failed, or a budget has shrunk."""
        self.squeezed = False
        """A budget has shrunk so far that no fresh plan fitted, though it may have grown again."""
        self.restyled = False
        """The static rules have changed their meaning, which interrupts all multicast."""
        self._sources = {(g.address, g.source) for g in trial.asked.declared.values()}
        groups = trial.planner.groups.values()
        self._rated = [group for group in groups if group.rate and len(group.senders or ()) == 1]
        self.rehomed, self.hit, self.full = set(), set(), set()
        self.replugged = set()
        """Those of the rehomed that have been moved to a port which the fabric did not have."""
        self._budgets = dict.fromkeys(self._tables(), 0)
        """The largest that each switch has had, since moves may be under way when it shrinks."""
        self._history = [{name: table.copy() for name, table in self._tables().items()}]
        self._walker = Walker(self.world.fabric, self._tables(), first_table=trial.first_table)
        self._links, self._learned_addresses = (
            self._first_links(),
            trial.planner.fabric.learned_addresses,
        )
        fabric, hosts = trial.planner.fabric, trial.hosts
        self._add(Packet(rng.choice(hosts), rng.choice(unknown(fabric))))
        addresses = trial.asked.addresses()
        self.follow(rng.choices(addresses, k=GROUP_PACKETS) if addresses else ())
        if not trial.world.options.multicast_only:
            for address in flooded(fabric):
                self.unicast[Packet(rng.choice(hosts), address)] = Probe({*hosts}, {*hosts})
            known = [pair for pair in unicast_targets(fabric) if pair[0] not in OUTSIDE]
            for address, target in rng.choices(known, k=UNICAST_PACKETS):
                sender = rng.choice([host for host in hosts if host != target])
                self.unicast[Packet(sender, address)] = Probe({target}, {target})
        self.check()

    def follow(self, addresses):
        """Watch these too. Call it before their groups change, if they have any."""
        rng, fabric = self.rng, self.trial.planner.fabric
        odd = [
            *fabric.routers,
            *(learned.host for learned in fabric.learned_addresses),
        ] or self.trial.hosts
        for address in addresses:
            declared = [h for group in self.trial.asked.at(address) for h in group.senders or ()]
            anyone = not declared or rng.random() < 0.2
            sender = rng.choice(rng.choice([self.trial.hosts, odd]) if anyone else declared)
            self._add(Packet(sender, address, rng.choice(sources(fabric, sender, address))))

    def notice(self):
        """Something has been asked for, or has happened."""
        for packet, probe in self.probes.items():
            must, may, members = self.trial.asked.audience(packet)
            probe.must &= must
            probe.owed &= must
            probe.members |= members
            # While senders and receivers both change, a sender that goes may reach one that comes.
            probe.may |= may | (probe.members if may or probe.may else set())
        links = self._first_links()
        self.rehomed |= {host for host, link in links.items() if link != self._links[host]}
        self.check()

    def after_edit(self, switch, entry):
        """Budgets hold at every edit. Packets are walked at some."""
        table, budget = switch.table, self.trial.planner.flow_budget(switch.name) or math.inf
        assert len(table.rules) <= max(self._budgets[switch.name], budget), (
            f"{switch.name} overflows"
        )
        rules = [entry] if isinstance(entry, Rule) else table.rules.values()
        used = {act.id for rule in rules for act in rule.actions if isinstance(act, ToGroup)}
        assert used <= table.groups.keys(), f"a rule on {switch.name} lacks its group entry"
        if self.rng.random() < self.trial.attention:
            self.check()

    def check(self):
        fabric = self.world.fabric.with_learned_addresses(
            self.trial.planner.fabric.learned_addresses
        )
        if moved := {
            ip_text(learned.ip)
            for learned in {*fabric.learned_addresses} ^ {*self._learned_addresses}
        }:
            for probes in self.probes, self.unicast:
                for packet in [p for p in probes if p.address in moved or p.source in moved]:
                    del probes[packet]
        self._walker.fabric, self._walker.tables = fabric, self._tables()
        for name, table in self._walker.tables.items():
            budget = self.trial.planner.flow_budget(name) or math.inf
            self._budgets[name] = max(self._budgets[name], budget)
            if len(table.rules) + 2 > budget:
                self.full.add(name)
        for packet, probe in (*self.probes.items(), *self.unicast.items()):
            self._check(packet, probe)
        asker = fabric.hosts[len(self.trial.log) % len(fabric.hosts)]
        mac, ip = mac_number(asker.mac), number(asker.ip)
        arp = self._walker.follow(asker.name, Frame(mac, ip, 0, ARP, 0, eth_dst=BROADCAST_MAC))
        assert not (arp.loops or arp.errors), f"ARP from {asker.name} loops"
        if self._rated and not self.forced and self.rng.random() < 0.2:
            check_rates(
                self._walker, (g for g in self._rated if g.name in self.trial.asked.declared)
            )
        if self.trial.planner.base.layout.style.way_up and not self.restyled:
            self._check_slow_switches(fabric)

    def _add(self, packet):
        if packet.address not in self.trial.changed and packet not in self.probes:
            must, may, members = map(set, self.trial.asked.audience(packet))
            self.probes[packet] = Probe(must, may, members=members)

    def _check(self, packet, probe):
        sender, address, source = packet
        walk = self._walker.walk(sender, address, source=source)
        received, what = walk.received, f"{sender} as {source} to {address}"
        assert not walk.loops, f"loop: {what}"
        assert not walk.errors, f"ambiguous: {what}: {walk.errors}"
        strays = received.keys() - probe.may - {sender} - self.trial.former(address, self.unmet)
        if sender in self.replugged:
            # Until the daemon knows its new port, it is any host to the group for any source.
            strays -= {h for g in self.trial.asked.at(address) if not g.source for h in g.receivers}
        assert not strays, f"stray: {what}: {strays}"
        for hop in walk.hops:
            is_home = hop.switch == walk.hops[0].switch
            assert not is_home or walk.hops[0].in_port not in dict(hop.outputs), f"return: {what}"
        assert sender in self.rehomed or sender not in received, f"own copy: {what}"
        if sender not in self.replugged:
            # A host whose link flaps has both for a moment, and takes copies from only one.
            doubled = {host for host, count in received.items() if count > 1} - self.rehomed
            assert not doubled, f"duplicate: {what}: {doubled}"
        if walk.lost:
            self.hit.add(address)
        for host in sorted(probe.owed - received.keys()):
            assert self._is_excused(packet, host), f"loss: {what}: {host}"
            probe.must.discard(host)
        probe.owed = probe.must & received.keys()

    def _check_slow_switches(self, fabric):
        """Each switch acts on any table that it has held since the last rest, and none doubles."""
        latest = self._history[-1]
        now = {n: latest[n] if t == latest[n] else t.copy() for n, t in self._tables().items()}
        self._history.append(now)
        mixed = {name: self.rng.choice(self._history)[name] for name in now}
        walker = Walker(fabric.intact, mixed, first_table=self.trial.first_table, frozen=True)
        for sender, address, source in self.rng.sample([*self.probes], min(4, len(self.probes))):
            walk = walker.walk(sender, address, source=source)
            doubled = {host for host, count in walk.received.items() if count > 1}
            assert doubled <= self.rehomed, f"slow switches double {sender} to {address}"

    def _is_excused(self, packet, host):
        trial, fabric = self.trial, self._walker.fabric
        part = parts(fabric)
        if {packet.sender, host} & self.rehomed or part.get(host) != part.get(packet.sender, -1):
            return True
        if fabric.down and self._meets_dead_link(packet, host):
            return True
        if not is_multicast(number(packet.address)) and packet.address not in flooded(fabric):
            walk = self._walker.walk(*packet[:2])
            last = walk.hops[-1].switch
            return bool(walk.lost) or trial.is_too_small(last) or self._cannot_turn(last)
        if self.restyled or self.squeezed or (self.forced and self._must_swap(packet)):
            return True
        if self._changes_group_unmarked(packet):
            return True
        # A group is pushed out only by a failure, a smaller budget, a fair share, or a leak.
        is_due = self.forced or self._is_greedy(packet.address) or self._would_leak(packet.address)
        return is_due and not trial.fresh_plan()

    def _cannot_turn(self, switch):
        """After a reload, it cannot hold its old and new static rules and the pins between them."""
        planner = self.trial.planner
        tables = self._history[0][switch], planner.tables[switch]
        static = {key for t in tables for key, rule in t.rules.items() if not is_of_a_group(rule)}
        pins = len(planner.base.unicast[planner.fabric.index[switch]])
        is_rewired = self.trial.shrunk or bool(self.replugged)
        return is_rewired and len(static) + pins > (planner.flow_budget(switch) or math.inf)

    def _meets_dead_link(self, packet, host):
        whole = Walker(
            self._walker.fabric.intact, self._tables(), first_table=self.trial.first_table
        )
        fabric, walk = self._walker.fabric, self._walker.walk(*packet[:2], source=packet.source)
        ends = ((fabric.index[switch], port) for switch, port in walk.lost)
        peers = (fabric.peer(s, fabric.ports[s][p]) for s, p in ends if p in fabric.ports[s])
        if any(fabric.names[peer] in self.trial.off for peer in peers):
            return True  # A dead switch takes no changes, so its table tells nothing.
        enter = walk.hops[0].switch, walk.hops[0].in_port
        return host in whole.walk(*packet[:2], source=packet.source, enter=enter).received

    def _must_swap(self, packet):
        """It had to move, and a switch of its way had no room for two routes, or cannot mark."""
        address, passed, is_hit = packet.address, set(), packet.address in self.hit
        for tables in self._history[0], self._tables():
            walker = Walker(self._walker.fabric, tables, first_table=self.trial.first_table)
            for sender in self.trial.hosts:
                walk = walker.walk(sender, address, source=packet.source)
                passed |= {hop.switch for hop in walk.hops}
                is_hit |= bool(walk.lost)
        marks = all(switch.set_field for switch in self.world.fabric.switches)
        must_move = is_hit or self.rehomed or self.trial.shrunk
        is_short = passed & self.full or any(g.rate for g in self.trial.asked.at(address))
        return bool(must_move and (is_short or not marks)) or not (marks or not self.full)

    def _changes_group_unmarked(self, packet):
        """Its source comes to have a declared group of its own, or ceases to, with no set-field."""
        source = packet.source or packet.sender
        now = {group.source for group in self.trial.asked.at(packet.address)}
        marks = all(switch.set_field for switch in self.world.fabric.switches)
        return not marks and (source in now) != ((packet.address, source) in self._sources)

    def _would_leak(self, address):
        """A new source-specific group lies at its address, or within reach of its merged block."""
        wild = WIDEST * self.world.options.merges
        return any(
            number(group.address) >> wild == number(address) >> wild
            for group in self.trial.filed.values()
            if group.source and (group.address, group.source) not in self._sources
        )

    def _is_greedy(self, address):
        joined = self.trial.asked.joined
        counts = [sum(host in some for some in joined.values()) for host in joined.get(address, ())]
        return not self.trial.asked.at(address) and min(counts, default=0) > LEAST_SHARE

    def _tables(self):
        return {name: switch.table for name, switch in self.world.switches.items()}

    def _first_links(self):
        fabric = self.world.fabric
        firsts = {host: fabric.adjacent[fabric.index[host]][:1] for host in self.trial.hosts}
        return {host: [fabric.link_name(link) for _, link in some] for host, some in firsts.items()}
