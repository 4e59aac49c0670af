"""Addresses that the fabric file does not give: how the core learns, moves and forgets them."""

from dataclasses import replace

import pytest
from scapy.layers.inet6 import ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Ether
from simulated_switches import World

from closcast.controller import events
from closcast.controller.hosts.reports import RecordType
from closcast.fabric import Fabric

VIP, MAC = "10.0.9.9", "06:00:00:00:00:01"


def announce(world, host, ip=VIP, mac=None):
    world.arp(host, ip, ip=ip, mac=mac)
    world.run(0.1)


def learned(world):
    return {(each["host"], each["ip"]) for each in world.status["learned"]}


@pytest.mark.parametrize("mac", [None, MAC])
def test_an_address_is_announced_only_once_its_rules_are_in_place(mac):
    world = World().connect()
    world.heard(ARP)
    world.arp("h1", VIP, ip=VIP, mac=mac)
    while not any(world.frames.values()):
        world.now += 0 if world.step() else 0.01
    assert world.receivers("h5", VIP) == "h1"
    world.run()
    assert {host: len(some) for host, some in world.heard(ARP).items()} == dict.fromkeys(
        ["h2", "h3", "h4", "h5", "h6"], 1
    )
    announce(world, "h3", mac=mac)
    assert (learned(world), world.receivers("h5", VIP)) == ({("h3", VIP)}, "h3")


def test_nobody_is_answered_for_and_a_request_goes_to_its_declared_target_alone():
    world = World().connect()
    world.set_link("h5", "leaf3", False)
    world.run()
    world.heard(ARP)
    for target in "h3", "h5":
        world.arp("h1", world.host(target).ip)
    world.run()
    assert list(world.heard(ARP)) == ["h3"]


@pytest.mark.parametrize("field", ["ip", "mac"])
def test_a_declared_address_cannot_be_taken_even_while_its_host_is_away(field):
    world = World(address_age=30).connect()
    world.set_link("h5", "leaf3", False)
    world.run()
    world.heard(ARP)
    address = getattr(world.host("h5"), field)
    announce(world, "h1", **{field: address})
    assert (learned(world), world.heard(ARP)) == (set(), {})
    assert world.status["problems"] == [f"h1 claimed {address}, which is h5's"]
    world.run(35)
    assert not world.status["problems"]


def test_an_address_is_kept_while_it_answers_and_across_a_restart():
    world = World(address_age=30).connect()
    bare = world.switches["spine1"].table.copy()
    announce(world, "h1", mac=MAC)
    world.heard(ARP)
    world.run(27)
    assert {(host, p.pdst) for host, some in world.heard(ARP).items() for p in some} == {
        ("h1", VIP)
    }
    world.send("h1", Ether(src=MAC, dst="02:63:6c:6f:73:00") / ARP(op=2, hwsrc=MAC, psrc=VIP))
    world.run(20)
    edits = world.edits
    world.restart()
    assert (learned(world.connect()), world.edits) == ({("h1", VIP)}, edits)
    world.run(35)
    assert (learned(world), world.switches["spine1"].table) == (set(), bare)


def test_a_port_has_a_limit_and_cannot_take_the_room_of_others():
    world = World(addresses_per_port=5).connect()
    for n in range(9):
        world.arp("h1", "10.0.0.1", ip=f"10.9.0.{n + 1}")
    world.run()
    assert len(learned(world)) == 5
    assert world.status["problems"] == ["h1 has reached its limit of 5 addresses"]
    world = World(flow_budget=40, encoding="exact").connect()
    for n in range(40):
        announce(world, "h1", f"10.9.0.{n + 1}", f"06:00:00:00:01:{n:02x}")
    announce(world, "h3", mac=MAC)
    assert world.receivers("h5", VIP) == "h3"
    assert "is not learned" in world.status["problems"][0]
    assert world.receivers("h1", world.add("g", "h3 h5", "h1")) == "h3 h5"


def test_a_learned_source_is_filtered_and_never_gets_its_own_packets():
    world = World(encoding="bitmap").connect()
    for host in "h1", "h3", "h5":
        world.report(host, RecordType.TO_EXCLUDE, "239.9.9.9")
    world.report("h4", RecordType.ALLOW, "232.9.9.9", VIP)
    world.run()
    assert [packet.pdst for packet in world.heard(ARP)["h1"]] == [VIP]
    for host, others in ("h1", "h3 h5"), ("h5", "h1 h3"):
        announce(world, host)
        assert world.receivers(host, "239.9.9.9", VIP) == others
        assert world.receivers(host, "232.9.9.9", VIP) == "h4"
    assert world.receivers("h1", "232.9.9.9", VIP) == world.receivers("h5", "232.9.9.9") == ""


def test_a_check_for_duplicates_reaches_the_owner_and_takes_nothing_from_it():
    world = World("leafspine:spines=1,leaves=2,hosts=2,ipv6=true").connect()
    for host in "h1", "h3":
        world.heard(ICMPv6ND_NS)
        ether = Ether(src=world.host(host).mac, dst="33:33:ff:00:00:99")
        world.send(
            host, ether / IPv6(src="::", dst="ff02::1:ff00:99") / ICMPv6ND_NS(tgt="fd00::99")
        )
        world.run()
    assert "h1" in world.heard(ICMPv6ND_NS)
    assert learned(world) == {("h1", "fd00::99")}


def replug(world, host, switch, port):
    fabric = world.fabric
    (link,) = fabric.ports[fabric.index[host]].values()
    world.set_link(host, fabric.links[link].b, False)
    links = list(fabric.links)
    links[link] = replace(links[link], b=switch, b_port=port)
    world.fabric = Fabric(fabric.switches, fabric.hosts, links)
    world.core.handle(events.PortChanged(world.switches[switch].dpid, port, True), world.now)
    world.run(0.3)
    # A probe from 0.0.0.0 would tell a host that checks its address that another wants it.
    asked = {(packet.psrc, packet.pdst) for packet in world.heard(ARP)[host]}
    assert {source for source, target in asked if target == world.host(host).ip} == {"10.0.0.254"}
    world.arp(host, "0.0.0.0", op=2)
    world.run(0.3)


def test_a_host_that_changes_port_is_followed_until_the_file_or_the_host_says_otherwise():
    world = World().connect()
    address = world.add("g", "h1 h3", "h4")
    announce(world, "h1", mac=MAC)
    replug(world, "h1", "leaf3", 9)
    world.restart()
    world.connect()
    assert [world.receivers("h4", to) for to in (address, VIP, "10.0.0.1")] == ["h1 h3", "h1", "h1"]
    assert world.status["problems"] == [
        "h1 has moved to leaf3:9, but the fabric file has h1:0-leaf1:1"
    ]
    replug(world, "h1", "leaf1", 1)
    assert (world.receivers("h4", address), world.status["problems"]) == ("h1 h3", [])
    replug(world, "h1", "leaf2", 9)
    world.core.reload(world.fabric, [], world.now)
    world.run()
    assert (world.receivers("h4", address), world.status["problems"]) == ("h1 h3", [])


def test_a_spare_port_cannot_take_a_host_that_is_plugged_in():
    world = World().connect()
    dpid, victim = world.switches["leaf3"].dpid, world.host("h1")
    world.core.handle(events.PortChanged(dpid, 9, True), world.now)
    frame = Ether(src=victim.mac, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=victim.mac, psrc=victim.ip)
    world.core.handle(events.PacketIn(dpid, 9, bytes(frame)), world.now)
    world.core.advance(world.now)
    assert world.core.network.fabric.links == world.fabric.links
