"""The daemon's core, joined in memory to switches that answer in a seeded, shuffled order."""

import json
import math
import random
from collections import Counter, defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address

from scapy.layers.igmp import IGMPv3_MR, IGMPv3_MR_Group
from scapy.layers.inet import IP
from scapy.layers.inet6 import ICMPv6MLDMultAddrRec, ICMPv6MLReport2, IPv6, IPv6ExtHdrHopByHop
from scapy.layers.l2 import ARP, Ether

from closcast.controller import events
from closcast.controller.core import Core
from closcast.controller.groups.declarations import Declaration
from closcast.controller.http import bandwidth, views
from closcast.controller.http.metrics import exposition
from closcast.controller.settings import DaemonSettings
from closcast.fabric import Group, load_fabric
from closcast.fabric.identifiers import DAEMON_MAC, ip_text, link_local_address, mac_number
from closcast.rules.model.table import GroupEntry, Rule, RuleTable
from closcast.rules.options import Options
from closcast.rules.walk import Walker


@dataclass
class FakeSwitch:
    name: str
    dpid: int
    table: RuleTable = field(default_factory=RuleTable)
    features: events.Features = field(default_factory=events.Features)
    connected: bool = False
    inbox: deque = field(default_factory=deque)
    byte_counts: dict = field(default_factory=dict)
    lately: deque = field(default_factory=lambda: deque(maxlen=2000))
    """When which rule counted how much."""
    port_bytes: dict = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    """Received, and sent."""
    size: int = 10**9
    """The rules that it really takes."""
    hung: bool = False
    stalled: bool = False
    """Its messages wait."""
    deaf: bool = False
    """Its packet-ins are lost."""
    received: Counter = field(default_factory=Counter)
    sent: Counter = field(default_factory=Counter)
    dropped: dict = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    """Frames for which a port had no room: received, and to be sent."""
    objection: object = None
    """Gives the reason and the lack for an entry that it refuses, or None."""

    def write(self, message, after_edit):
        errors = []
        for edit in message.edits:
            errors += filter(None, [self._edit(edit)])
            after_edit(self, edit.new or edit.old)
        if errors:
            return events.Rejected(self.dpid, message.batch, *errors[0])
        return events.Confirmed(self.dpid, message.batch)

    def _edit(self, edit):
        old, new = edit
        rules, groups = self.table.rules, self.table.groups
        if new is None:
            rules.pop(old.key, None) if isinstance(old, Rule) else groups.pop(old.id, None)
            self.byte_counts.pop(getattr(old, "key", None), None)
        elif self.objection and (error := self.objection(new)):
            return error
        elif isinstance(new, GroupEntry) and (new.id in groups) != (old is not None):
            return "GROUP_EXISTS or UNKNOWN_GROUP", None
        elif isinstance(new, Rule) and new.key not in rules and len(rules) >= self.size:
            return "TABLE_FULL", "flows"
        else:
            self.table.put(new)
        return None


class World:
    """`fabric` is what is really cabled. `told` is what the daemon is given, None to discover."""

    def __init__(self, spec="leafspine:spines=2,leaves=3,hosts=2", *, seed=0, told=..., **flags):
        self.fabric = load_fabric(spec) if isinstance(spec, str) else spec
        self.told = self.fabric if told is ... else told
        own = {
            key: flags.pop(key) for key in flags.keys() & DaemonSettings.__dataclass_fields__.keys()
        }
        self.options, self.settings = Options(**flags), DaemonSettings(**own)
        self.switches = {s.name: FakeSwitch(s.name, s.dpid) for s in self.fabric.switches}
        self._by_dpid = {switch.dpid: switch for switch in self.switches.values()}
        self._rng = random.Random(seed)
        self.now = 1000.0
        self.unheard = 0.0
        """Real seconds for which the core's time has stood still."""
        self.saved = {}
        self.frames = {host.name: [] for host in self.fabric.hosts}
        """What the daemon has sent to each host."""
        self.silent = set()
        """The (from, to) pairs between which nothing arrives."""
        self.loss = {}
        """For (from, to) pairs, the share of frames that their ports count as sent only."""
        self.passed_over = set()
        """The links that bonds leave unused. They take their first live link among the rest."""
        self.edits = 0
        self.lag = 0
        """The most seconds by which flow counters are out of date."""
        self.after_write = lambda: None
        self.after_edit = lambda switch, entry: None
        self.restart()

    def restart(self):
        """As after `kill -9`: what was not saved, and what was on its way, is gone."""
        for switch in self.switches.values():
            switch.connected = False
            switch.inbox.clear()
        saved, secret = deepcopy(self.saved), self._rng.randbytes(8)
        self.core = Core(
            self.told, self.options, self.settings, saved=saved, secret=secret, now=self.now
        )

    def connect(self, *names, run=True):
        for name in names or self.switches:
            switch, links = self.switches[name], self.fabric.ports[self.fabric.index[name]]
            ports = {port: link not in self.fabric.down for port, link in links.items()}
            switch.connected = True
            self.core.handle(events.Connected(switch.dpid, switch.features, ports), self.now)
        if run:
            self.run()
        return self

    def disconnect(self, name):
        switch = self.switches[name]
        switch.connected = False
        switch.inbox.clear()
        self.core.handle(events.Disconnected(switch.dpid), self.now)

    def set_link(self, a, b, up):
        [link] = [n for n, one in enumerate(self.fabric.links) if {one.a, one.b} == {a, b}]
        self.set_down(self.fabric.down - {link} if up else self.fabric.down | {link})

    def set_down(self, links):
        """Exactly these links are down from now on."""
        changed, self.fabric = self.fabric.down ^ links, self.fabric.with_down(links)
        for link, fabric in ((link, self.fabric) for link in sorted(changed)):
            for node in filter(fabric.is_switch, fabric.ends[link]):
                port = fabric.switches[node].dpid, fabric.port(node, link)
                self._tell(events.PortChanged(*port, link not in links))

    def step(self):
        """Let the core act, and one switch handle one message. False if none had any."""
        effects = self.core.advance(self.now)
        for (kind, key), value in effects.records.items():
            self.saved.setdefault(kind, {})[key] = json.loads(json.dumps(value))
            if value is None:
                del self.saved[kind][key]
        for message in effects.messages:
            if (switch := self._by_dpid.get(message.dpid)) and switch.connected:
                switch.inbox.append(message)
        if busy := [
            switch for switch in self.switches.values() if switch.inbox and not switch.stalled
        ]:
            switch = self._rng.choice(busy)
            self._answer(switch, switch.inbox.popleft())
        return bool(busy)

    def run(self, seconds=0):
        """Until that time has passed, and no update is unfinished."""
        end = self.now + seconds
        for _ in range(10**6):
            if not self.step():
                busy = self.core.installer.backlog or self.core.agenda.deadline < math.inf
                if self.now >= end and not (busy or self.core.filing.is_behind):
                    return
                self.now = max(self.now + 1e-3, min(self.core.installer.deadline, self.now + 0.25))
        raise AssertionError("the daemon never comes to rest")

    def carry(self, feeds, seconds, step=0.05, listening=True):
        """Let time pass under traffic: bits a second by (sender, address)."""
        walks, edits = {}, None
        for _ in range(round(seconds / step)):
            self.now += step * listening
            self.unheard += step * (not listening)
            if edits != self.edits:
                walks, edits = {feed: self.walk(*feed) for feed in feeds}, self.edits
            for feed, rate in feeds.items():
                for hop in walks[feed].hops:
                    self._count(hop, round(rate * step / 8))
            while listening and self.step():
                pass

    def loses(self, sender, receiver):
        share = self.loss.get((sender, receiver))
        return bool(share) and self._rng.random() < share

    def _count(self, hop, count):
        switch = self.switches[hop.switch]
        node, frames = self.fabric.index[hop.switch], count // 1000
        sender = self.fabric.names[self.fabric.peer(node, self.fabric.ports[node][hop.in_port])]
        lost = sum(self.loses(sender, hop.switch) for _ in range(frames if self.loss else 0))
        switch.received[hop.in_port] += frames - lost
        switch.port_bytes[hop.in_port][0] += count
        for port, _ in hop.outputs:
            switch.sent[port] += frames
            switch.port_bytes[port][1] += count
        for rule in hop.rules:
            switch.byte_counts[rule.key] = switch.byte_counts.get(rule.key, 0) + count
            switch.lately.append((self.now, rule.key, count))

    def ask(self, name, receivers, senders=None, lease=None, **more):
        group = Group(name, tuple(receivers.split()), senders and tuple(senders.split()), **more)
        return self.core.requests.add([Declaration(group, lease)], self.now)

    def add(self, name, *members, **more):
        request = self.ask(name, *members, **more)
        self.run()
        assert self.core.requests.is_done(request)
        assert not request.refused
        return self.core.planner.groups[name].address

    def send(self, host, frame):
        node = self.fabric.index[host]
        self._arrive(node, self._link_of(node), bytes(frame))

    def _link_of(self, host):
        return next((n for _, n in self.fabric.adjacent[host] if n not in self.passed_over), None)

    def report(self, host, kind, address, *senders):
        """A sender is a host's name, or an address."""
        sources = [self.host(s).ip if s in self.frames else s for s in senders]
        if ":" in address:
            ip = IPv6(src=ip_text(link_local_address(mac_number(self.host(host).mac))), hlim=1)
            record = ICMPv6MLDMultAddrRec(rtype=kind, dst=address, sources=sources)
            ether = Ether(src=self.host(host).mac, dst="33:33:00:00:00:16")
            self.send(host, ether / ip / IPv6ExtHdrHopByHop() / ICMPv6MLReport2(records=[record]))
            return
        record = IGMPv3_MR_Group(rtype=kind, maddr=address, srcaddrs=sources)
        ether = Ether(src=self.host(host).mac, dst="01:00:5e:00:00:16")
        ip = IP(src=self.host(host).ip, dst="224.0.0.22")
        self.send(host, ether / ip / IGMPv3_MR(records=[record]))

    def arp(self, host, target, op=1, *, ip=None, mac=None):
        ip, mac = ip or self.host(host).ip, mac or self.host(host).mac
        ether = Ether(src=mac, dst="ff:ff:ff:ff:ff:ff")
        self.send(host, ether / ARP(op=op, hwsrc=mac, psrc=ip, pdst=target))

    def heard(self, layer):
        """The packets with this layer that each host has had since the last call."""
        found = {host: [Ether(f) for f in frames] for host, frames in self.frames.items()}
        self.frames = {host: [] for host in self.frames}
        found = {host: [p for p in some if p.haslayer(layer)] for host, some in found.items()}
        return {host: some for host, some in found.items() if some}

    def host(self, name):
        return self.fabric.host(self.fabric.index[name])

    def walk(self, sender, address, source=None):
        """Through what the switches hold, on the links that really work."""
        held = {name: switch.table for name, switch in self.switches.items()}
        fabric = self.fabric.with_learned_addresses(
            self.core.planner.fabric.learned_addresses if self.told else ()
        )
        fabric = fabric.with_down(fabric.down | self.passed_over) if self.passed_over else fabric
        return Walker(fabric, held, frozen=True).walk(sender, address, source=source)

    def receivers(self, sender, address, source=None):
        result = self.walk(sender, address, source)
        assert not result.loops
        return " ".join(sorted(result.received.elements()))

    def spine_of(self, sender, address):
        [spine] = {h.switch for h in self.walk(sender, address).hops if "spine" in h.switch}
        return spine

    def is_in_step(self):
        names = {switch.dpid: switch.name for switch in self.core.planner.fabric.switches}
        wanted = self.core.planner.tables
        return all(s.table == wanted[names[s.dpid]] for s in self.switches.values() if s.connected)

    @property
    def clock(self):
        return self.now + self.unheard

    @property
    def status(self):
        self.core.catalog.census.count(10**9)
        return views.status(self.core)

    @property
    def metrics(self):
        core = self.core
        core.catalog.census.count(10**9)
        return exposition(bandwidth.busy(core.planner.groups, core), core, {}).decode()

    def _tell(self, event):
        if self._by_dpid[event.dpid].connected:
            self.core.handle(event, self.now)

    def _answer(self, switch, message):
        match message:
            case events.Write() | events.Read() | events.ReadPorts() if switch.hung:
                pass
            case events.Write():
                self.edits += len(message.edits)
                self._tell(switch.write(message, self.after_edit))
                self.after_write()
            case events.Read():
                counts = dict(switch.byte_counts)
                since = self.now - self._rng.uniform(0, self.lag) if self.lag else self.now
                for at, key, count in switch.lately:
                    if at > since and key in counts:
                        counts[key] = max(0, counts[key] - count)
                table = switch.table.copy()
                self._tell(events.TableRead(switch.dpid, table, counts, self.lag, self.clock))
            case events.ReadPorts():
                links = self.fabric.ports[self.fabric.index[switch.name]]
                ports = {port: link not in self.fabric.down for port, link in links.items()}
                counts = {
                    p: events.PortCounts(
                        switch.received[p],
                        switch.sent[p],
                        *switch.port_bytes[p],
                        (*switch.dropped[p],),
                    )
                    for p in ports
                }
                self._tell(events.PortsRead(switch.dpid, ports, counts, self.clock))
            case events.PacketOut(_, port, frame):
                node = self.fabric.index[switch.name]
                switch.sent[port] += 1
                self._arrive(node, self.fabric.ports[node][port], frame)
            case events.Disconnect():
                self.disconnect(switch.name)

    def _is_for_a_bond(self, node, frame):
        """Whether the daemon asks a host with several links for its own address."""
        if self.fabric.is_switch(node) or len(self.fabric.ports[node]) < 2:
            return False
        own = IPv4Address(self.fabric.host(node).ip).packed
        return frame[6:14] == DAEMON_MAC.to_bytes(6) + b"\x08\x06" and frame[38:42] == own

    def _is_query_for_a_bond(self, node, frame):
        """On shared switches only IGMP shows where a bond is. Ours listen to mDNS, and say so."""
        is_bond = self.options.multicast_only and len(self.fabric.ports[node]) > 1
        return is_bond and frame.startswith(bytes.fromhex("01005e000001"))

    def _bond_hears(self, node, link, question):
        if link == self._link_of(node):
            self._arrive(node, link, self._answer_of(node, question))

    def _answer_of(self, node, question):
        mac = mac_number(self.fabric.host(node).mac).to_bytes(6)
        reply = question[12:20] + b"\0\2" + mac + question[38:42] + question[22:32]
        return question[6:12] + mac + reply

    def _arrive(self, sender, link, frame):
        node = self.fabric.peer(sender, link)
        if self._is_for_a_bond(node, frame):
            self._bond_hears(node, link, frame)
        elif not self.fabric.is_switch(node):
            self.frames[self.fabric.names[node]].append(frame)
            if self._is_query_for_a_bond(node, frame) and link == self._link_of(node):
                self.report(self.fabric.names[node], 2, "224.0.0.251")
        elif (
            link not in self.fabric.down
            and (self.fabric.names[sender], self.fabric.names[node]) not in self.silent
            and not self.loses(self.fabric.names[sender], self.fabric.names[node])
        ):
            switch, port = self.switches[self.fabric.names[node]], self.fabric.port(node, link)
            switch.received[port] += 1
            if switch.table.rules and not switch.deaf:
                self._tell(events.PacketIn(switch.dpid, port, frame))


def with_routers(spec, *names):
    fabric = load_fabric(spec)
    hosts = [replace(host, router=host.name in names) for host in fabric.hosts]
    return type(fabric)(fabric.switches, hosts, fabric.links, fabric.shape)


def recabled(fabric, first, second):
    """The fabric with the far ends of two cables swapped."""
    links = list(fabric.links)
    one, other = (
        next(n for n, k in enumerate(links) if {k.a, k.b} == {*ends}) for ends in (first, second)
    )
    links[one], links[other] = (
        replace(links[one], b=links[other].b, b_port=links[other].b_port),
        replace(links[other], b=links[one].b, b_port=links[one].b_port),
    )
    return type(fabric)(fabric.switches, fabric.hosts, links)
