"""An application that only listens to the topology's events knows what one that asks does."""

import random
from dataclasses import dataclass

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto.ofproto_v1_3_parser import OFPPort

from closcast.controller.openflow.topology import TopologyView, changes, ends
from closcast.fabric import load_fabric
from closcast.fabric.identifiers import mac_number, number
from closcast.fabric.model import LearnedAddress

FABRIC = load_fabric("leafspine:spines=2,leaves=2,hosts=2")


@dataclass(eq=False)
class Datapath:
    id: int
    ofproto = ofp


def port(number, state=0):
    return OFPPort(number, "02:00:00:00:00:01", b"eth", 0, state, *[0] * 6)


def end(port):
    return port.dpid, port.port_no


class Listener:
    def __init__(self):
        self.switches, self.ports, self.links, self.hosts = {}, {}, set(), {}

    def hear(self, change):
        match type(change).__name__.removeprefix("Event"):
            case "SwitchEnter":
                assert change.switch.dp.id not in self.switches
                self.switches[change.switch.dp.id] = change.switch.dp
                self.ports |= {end(each): each.is_live() for each in change.switch.ports}
            case "SwitchReconnected":
                assert self.switches[change.switch.dp.id] is not change.switch.dp
                self.switches[change.switch.dp.id] = change.switch.dp
            case "SwitchLeave":
                del self.switches[change.switch.dp.id]
                for each in change.switch.ports:
                    del self.ports[end(each)]
            case "PortAdd" | "PortModify" as kind:
                assert (end(change.port) in self.ports) == (kind == "PortModify")
                self.ports[end(change.port)] = change.port.is_live()
            case "PortDelete":
                del self.ports[end(change.port)]
            case "LinkAdd":
                self.links ^= {(end(change.link.src), end(change.link.dst))}
            case "LinkDelete":
                self.links.remove((end(change.link.src), end(change.link.dst)))
            case "HostAdd":
                assert change.host.mac not in self.hosts
                self.hosts[change.host.mac] = end(change.host.port)
            case "HostMove":
                assert self.hosts[change.src.mac] == end(change.src.port)
                self.hosts[change.dst.mac] = end(change.dst.port)
            case "HostDelete":
                del self.hosts[change.host.mac]
        assert {each for link in self.links for each in link} <= self.ports.keys()


def test_the_events_add_up_to_each_view():
    rng, listener, old, kinds = random.Random(0), Listener(), TopologyView(), set()
    choices = [[Datapath(s.dpid), Datapath(s.dpid)] for s in FABRIC.switches]
    for _ in range(200):
        described = {
            rng.choice(pair): tuple(port(n, rng.randrange(2)) for n in ports if rng.random() < 0.9)
            for pair, ports in zip(choices, FABRIC.ports, strict=False)
            if rng.random() < 0.9
        }
        learned = LearnedAddress(rng.choice(FABRIC.hosts).name, 0x0200000000FF, 0)
        failed = frozenset(ends(FABRIC, rng.randrange(len(FABRIC.links))))
        view = TopologyView(described, FABRIC.with_learned_addresses([learned]), failed)
        for change in changes(old, view):
            listener.hear(change)
            kinds.add(type(change))
        assert listener.switches == {each.id: each for each in described}
        assert listener.ports == {key: each.is_live() for key, each in view.ports.items()}
        assert listener.links == view.links.keys()
        assert listener.hosts == {mac: end(host.port) for mac, host in view.hosts.items()}
        assert not failed & {*listener.hosts.values(), *(a for a, _ in listener.links)}
        old = view
    assert len(kinds) == 11


def test_a_host_has_its_learned_addresses_too():
    host = FABRIC.hosts[0]
    learned_addresses = [
        LearnedAddress("h1", mac_number(host.mac), number(ip)) for ip in ("10.9.9.9", "fd00::9")
    ]
    switch = Datapath(FABRIC.switches[0].dpid)
    [shown] = TopologyView(
        {switch: (port(1),)}, FABRIC.with_learned_addresses(learned_addresses)
    ).hosts.values()
    assert (shown.mac, shown.ipv4, shown.ipv6) == (host.mac, [host.ip, "10.9.9.9"], ["fd00::9"])
