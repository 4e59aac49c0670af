"""Frames that switches hand to the daemon on their way to a MAC, and what it learns from them."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.packet import Raw
from simulated_switches import World

from closcast.controller import events
from closcast.controller.hosts import packets
from closcast.controller.hosts.frames import addressing
from closcast.fabric import fabric_document, fabric_from_document, load_fabric
from closcast.rules.walk import Packet, Walker

SPEC = "leafspine:spines=2,leaves=3,hosts=2"
OTHER_MAC, VM = "06:00:00:00:00:03", "10.0.9.9"
EVERYONE = "h2 h3 h4 h5 h6"
by_daemon_or_tree = pytest.mark.parametrize("budget", [50, None])


def carried(world, sender, frame):
    """Who gets a frame from the switches, and who from the daemon."""
    data = bytes(frame)
    to, tables = addressing(data), {name: one.table for name, one in world.switches.items()}
    walk = Walker(world.fabric, tables).follow(
        sender, Packet(to.source, 1, to.ip, to.kind, eth_dst=to.mac)
    )
    world.heard(Raw)
    for switch, port in walk.punts:
        world.core.handle(events.PacketIn(world.switches[switch].dpid, port, data), world.now)
    world.run()
    passed = [host for host, frames in world.frames.items() for one in frames if one == data]
    return " ".join(sorted(walk.received.elements())), " ".join(sorted(passed))


def frame(world, mac, ip=None, sender="h1"):
    ether = Ether(src=world.host(sender).mac, dst=world.host(mac).mac if ":" not in mac else mac)
    if ip:
        return ether / IP(src=world.host(sender).ip, dst=ip) / UDP() / Raw(b"x")
    ether.type = 0x0842
    return ether / Raw(bytes(50))


@by_daemon_or_tree
@pytest.mark.parametrize("ip", [None, "198.51.100.1", "10.0.2.1", "10.0.2.99"])
def test_each_frame_arrives_once_and_steady_traffic_gets_a_route_that_ages(budget, ip):
    world = World(flow_budget=budget, address_age=30).connect()
    bare = world.switches["spine2"].table.copy()
    fates = [carried(world, "h1", frame(world, "h3", ip)) for _ in range(4)]
    by_tree = budget is None and not (ip or "").startswith("10.")
    assert fates == [("h3", "") if by_tree else ("", "h3")] * 3 + [("h3", "")]
    assert world.status["learned"] == [{"host": "h3", "mac": world.host("h3").mac, "ip": None}]
    world.carry({("h1", "10.0.1.1"): 8000}, 40, step=0.5)
    assert world.status["learned"]
    world.run(45)
    assert (world.switches["spine2"].table, world.status["problems"]) == (bare, [])


@by_daemon_or_tree
def test_other_multicast_reaches_every_host_once_but_for_what_keeps_to_one_link(budget):
    world = World(flow_budget=budget).connect()
    assert sorted(carried(world, "h1", frame(world, "01:1b:19:00:00:00"))) == ["", EVERYONE]
    assert sorted(carried(world, "h1", frame(world, "03:bf:00:00:00:01", "10.0.2.9"))) == [
        "",
        EVERYONE,
    ]
    for mac in "01:80:c2:00:00:00", "01:80:c2:00:00:0f":
        assert carried(world, "h1", frame(world, mac)) == ("", "")


@by_daemon_or_tree
def test_an_unknown_mac_is_flooded_until_it_answers(budget):
    world = World(flow_budget=budget).connect()
    assert carried(world, "h1", frame(world, OTHER_MAC)) == ("", EVERYONE)
    answer = frame(world, "h1")
    answer.src = OTHER_MAC
    assert sorted(carried(world, "h5", answer)) == ["", "h1"]
    assert carried(world, "h1", frame(world, OTHER_MAC)) == ("h5", "")


def test_next_hops_leave_room_for_learned_addresses_and_are_reached_without_any():
    world = World("leafspine:spines=2,leaves=8,hosts=2", flow_budget=30, encoding="exact").connect()
    for host in (f"h{n}" for n in range(3, 17) for _ in range(3)):
        assert sorted(carried(world, "h1", frame(world, host, "198.51.100.1"))) == ["", host]
    assert "reach h16 slowly, through the daemon" in world.status["problems"][-1]
    world.arp("h3", VM, ip=VM, mac=OTHER_MAC)
    world.run()
    assert world.receivers("h1", VM) == "h3"


def test_a_wrong_mac_is_named_and_served_until_the_file_is_corrected():
    world = World().connect()
    packet = frame(world, OTHER_MAC, "10.0.1.1")
    assert carried(world, "h1", packet) == ("", "h3")
    assert [asked.pdst for asked in world.heard(ARP)["h3"]] == ["10.0.1.1"]
    world.arp("h3", "0.0.0.0", op=2, mac=OTHER_MAC)
    world.run()
    world.restart()
    [problem] = world.connect().status["problems"]
    assert problem.startswith(f"h3 uses the MAC {OTHER_MAC}, but the fabric gives it 02:00:")
    assert carried(world, "h1", packet) == ("h3", "")
    document = fabric_document(world.fabric)
    document["hosts"]["h3"]["mac"] = OTHER_MAC
    world.core.reload(fabric_from_document(document), [], world.now)
    world.run()
    assert carried(world, "h1", packet) == ("h3", "")
    assert (world.status["problems"], world.status["learned"]) == ([], [])


def test_a_mac_that_the_file_leaves_out_is_learned_from_a_copy_and_cannot_be_taken():
    document = fabric_document(load_fabric(SPEC))
    del document["hosts"]["h3"]["mac"]
    world = World(fabric_from_document(document)).connect()
    spine = world.switches["spine1"].table.copy()
    world.heard(ARP)
    world.arp("h3", "10.0.0.1", mac=OTHER_MAC)
    world.run()
    assert (world.heard(ARP), world.status["problems"]) == ({}, [])
    assert world.switches["spine1"].table == spine
    world.arp("h5", VM, ip=VM, mac=OTHER_MAC)
    world.run()
    assert world.status["problems"] == [f"h5 claimed {OTHER_MAC}, which is h3's"]
    assert carried(world, "h1", frame(world, OTHER_MAC)) == ("h3", "")


def test_rarp_moves_a_machine_with_its_address_in_under_a_second():
    world = World().connect()
    world.arp("h1", VM, ip=VM, mac=OTHER_MAC)
    world.run()
    start = world.now
    rarp = ARP(op=3, hwsrc=OTHER_MAC, hwdst=OTHER_MAC, psrc="0.0.0.0", pdst="0.0.0.0")
    world.send("h5", Ether(src=OTHER_MAC, dst="ff:ff:ff:ff:ff:ff", type=0x8035) / rarp)
    world.run()
    assert (world.receivers("h3", VM), world.now - start < 1) == ("h5", True)
    assert [each["ip"] for each in world.status["learned"]] == [VM]


def test_tagged_frames_are_counted_for_their_port_and_a_priority_tag_is_none():
    world = World(address_age=30).connect()
    ether, claim = Ether(src=OTHER_MAC, dst="ff:ff:ff:ff:ff:ff"), ARP(hwsrc=OTHER_MAC, psrc=VM)
    for vlan in 5, 7, 0:
        world.send("h3", ether / Dot1Q(vlan=vlan, prio=4) / claim)
    world.run()
    [problem] = world.status["problems"]
    assert problem.startswith("leaf2:1 (h3) has had 2 tagged frames dropped, the latest of VLAN 7")
    assert world.receivers("h1", VM) == "h3"
    world.run(35)
    assert not world.status["problems"]


def test_a_beacon_that_could_have_crossed_a_switch_proves_nothing():
    beacon = packets.beacon(packets.Beacon(1, 1, 1000), b"")
    assert packets.parse(beacon, b"")
    assert packets.parse(b"\xff" * 6 + beacon[6:], b"") is None
