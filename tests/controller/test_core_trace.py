"""`trace` on what is no served group, and joins that are not heeded."""

import logging

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from simulated_switches import World

from closcast.controller.events import PacketIn
from closcast.controller.groups import filing
from closcast.controller.hosts.reports import RecordType
from closcast.controller.hosts.throttle import Throttle
from closcast.controller.http.trace import trace, unserved
from closcast.controller.settings import DaemonSettings
from closcast.errors import InputError
from closcast.fabric import Group

CHANNEL = "232.1.1.1"


def verdicts(world, key, sender="h1"):
    result = trace(world.core, key, sender)
    return result["note"], {one["host"]: (one["copies"], one["why"]) for one in result["hosts"]}


def test_trace_explains_unicast_and_addresses_that_nobody_has():
    world = World().connect()
    for key in "h5", world.host("h5").ip:
        note, hosts = verdicts(world, key)
        assert note == "unicast to h5"
        assert [host for host, (copies, _) in hosts.items() if copies] == ["h5"]
    for key, said in ("239.8.8.8", "no group has"), ("10.9.9.9", "no host has"):
        note, hosts = verdicts(world, key)
        assert said in note
        assert not any(copies for copies, _ in hosts.values())
    assert sum(copies for copies, _ in verdicts(world, "224.0.0.251")[1].values()) == 5
    world.set_link("h5", "leaf3", up=False)
    world.run()
    assert "cut off" in verdicts(world, "h5")[1]["h5"][1]
    with pytest.raises(InputError, match="there is no group 'wieghts'"):
        trace(world.core, "wieghts", "h1")


def test_a_join_past_a_ports_limit_is_logged_and_traced(caplog):
    world = World(groups_per_port=1).connect()
    for address in "239.1.1.1", "239.1.1.2":
        world.report("h3", RecordType.TO_EXCLUDE, address)
    world.run()
    assert "its port has the most groups" in verdicts(world, "239.1.1.2")[1]["h3"][1]
    assert "ignoring a report of h3 for 239.1.1.2" in caplog.text


def test_in_232_a_host_hears_only_the_sources_that_it_names():
    world = World().connect()
    world.report("h3", RecordType.TO_EXCLUDE, CHANNEL)
    world.report("h5", RecordType.ALLOW, CHANNEL, "h1")
    world.run()
    assert [world.receivers(sender, CHANNEL) for sender in ("h1", "h2")] == ["h5", ""]
    assert "must name its sources" in verdicts(world, CHANNEL)[1]["h3"][1]


def test_a_channel_without_room_waits_and_is_never_opened_to_all_sources():
    world = World(encoding="exact", flow_budget=14).connect()
    channels = [f"232.{n}.{3 * n}.1" for n in range(1, 20)]
    for channel in channels:
        world.report("h5", RecordType.ALLOW, channel, "h1")
    world.run(6)
    assert world.status["refused"]
    assert {world.receivers("h1", channel) for channel in channels} == {"h5", ""}
    assert {world.receivers("h6", channel) for channel in channels} == {""}


def test_queries_come_from_a_free_address_beside_the_hosts_own():
    world = World().connect()
    world.run(1)
    sources = {Ether(frame)[IP].src for frame in world.frames["h3"] if IP in Ether(frame)}
    assert sources == {world.host("h3").ip.rpartition(".")[0] + ".254"}


def test_a_port_may_report_all_its_groups_at_once_and_a_flood_is_logged(caplog):
    caplog.set_level(logging.WARNING)
    throttle, report = Throttle(DaemonSettings()), PacketIn(1, 1, bytes(Ether() / IP(proto=2)))
    # Joins and their repeats, a greeting's answers, and then a query's every interval.
    moments = [0, 5, 6, *range(31, 2000, 125)]
    assert all(throttle.allows(report, now) for now in moments for _ in range(4096))
    assert not caplog.text
    assert not all(throttle.allows(report, 2000) for _ in range(20_000))
    assert caplog.text.count("dropping IGMP and MLD from port 1 of dpid 1") == 1


def test_the_groups_file_obeys_the_limit_on_groups(monkeypatch):
    monkeypatch.setattr(filing, "MAX_GROUPS", 2)
    world = World().connect()
    world.add("asked", "h2")
    with pytest.raises(InputError, match="at most 2 groups, not 3"):
        world.core.reload(None, [Group("a", ("h1",)), Group("b", ("h1",))], world.now)


def test_a_declared_receiver_that_waits_for_room_is_not_called_an_outsider():
    world = World(encoding="exact", flow_budget=16).connect()
    world.core.reload(None, [Group("g", ("h2",), ("h1",), "239.1.1.1")], world.now)
    world.run()
    for n in range(9):
        world.ask(f"f{n}", "h3", "h4")
    world.core.reload(None, [Group("g", ("h2", "h3"), ("h1",), "239.1.1.1")], world.now)
    world.run()
    reason = f"waiting for room: {world.status['refused']['g']}"
    said = trace(world.core, "g", "h1", hosts=["h3"])["hosts"]
    assert said == [{"host": "h3", "copies": 0, "why": reason}]
    assert (unserved(world.core, "h3"), unserved(world.core, "h2")) == ({"239.1.1.1": reason}, {})
