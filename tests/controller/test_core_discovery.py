"""Finding a fabric, and checking a given one, by LLDP, ARP and IGMP, in the pure core."""

import pytest
from scapy.layers.l2 import ARP, Ether
from simulated_switches import World, recabled

from closcast.controller.hosts import packets
from closcast.controller.hosts.reports import RecordType
from closcast.fabric import fabric_document, fabric_from_document, load_fabric

ADDRESS = "239.9.9.9"


def cables(fabric):
    def end(name, port):
        node = fabric.index[name]
        return (
            (fabric.switches[node].dpid, port) if fabric.is_switch(node) else fabric.host(node).ip
        )

    return {frozenset([end(k.a, k.a_port), end(k.b, k.b_port)]) for k in fabric.links}


def beacon_at(world, host):
    return next(frame for frame in world.frames[host] if frame[12:14] == b"\x88\xcc")


def found(spec="leafspine:spines=2,leaves=3,hosts=2", **flags):
    world = World(spec, told=None, **flags)
    for name in world.switches:
        world.connect(name)
    for host in world.frames:
        world.report(host, RecordType.TO_EXCLUDE, ADDRESS)
        world.run()
    return world


@pytest.mark.parametrize("spec", ["fattree:k=4", "mesh:rows=2,cols=3"])
def test_what_is_found_is_a_fabric_file_and_is_served(spec):
    world = found(spec)
    printed = fabric_from_document(fabric_document(world.core.network.fabric))
    assert cables(printed) == cables(world.fabric)
    assert world.receivers("h1", ADDRESS) == " ".join(sorted(world.frames.keys() - {"h1"}))
    assert world.receivers("h1", world.host("h6").ip) == "h6"
    edits = world.edits
    world.restart()
    assert world.connect().edits == edits


def test_a_silent_host_is_looked_for_when_someone_asks():
    world = World(told=None).connect()
    world.run(2)
    target = world.host("h5")
    world.arp("h1", target.ip)
    world.run()
    assert Ether(world.frames["h5"][-1])[ARP].pdst == target.ip
    world.arp("h5", "0.0.0.0", op=2)
    world.run()
    assert world.host("h1").ip in [request.psrc for request in world.heard(ARP)["h5"]]
    assert world.receivers("h1", target.ip) == "h5"


@pytest.mark.parametrize("discover", [True, False])
def test_what_a_host_forges_or_relays_is_ignored(discover):
    world = found() if discover else World().connect()
    edits = world.edits
    world.send("h1", packets.beacon(packets.Beacon(4, 1, int(world.now)), b"a guess"))
    world.send("h1", beacon_at(world, "h1"))
    world.send("h1", beacon_at(world, "h5"))
    victim = world.host("h5")
    world.send("h1", Ether(src=victim.mac, dst=victim.mac) / ARP(hwsrc=victim.mac, psrc=victim.ip))
    world.run(1)
    assert cables(world.core.network.fabric) == cables(world.fabric)
    assert world.edits == edits
    (problem,) = world.status["problems"]
    assert f"claimed {victim.ip}" in problem


def test_miswired_links_are_reported_and_not_used():
    told = load_fabric("leafspine:spines=3,leaves=3,hosts=2")
    world = World(recabled(told, ("leaf1", "spine1"), ("leaf2", "spine2")), told=told).connect()
    problem = "leaf1:3 is cabled to spine2:2, but the fabric has leaf1:3-spine1:1"
    assert problem in world.status["problems"]
    assert [link["state"] for link in world.status["links"]] == ["miswired"] * 2
    assert world.receivers("h1", world.add("g", "h3 h5", "h1")) == "h3 h5"
    world.fabric = told
    world.run(15)
    assert not world.status["problems"]
    assert not world.status["links"]
