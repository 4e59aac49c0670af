"""Router ports in the pure core: what a router hears, what it brings in, and its querier."""

import pytest
from scapy.layers.igmp import IGMP, IGMPv3_MQ
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from simulated_switches import World, with_routers

from closcast.controller.hosts import packets
from closcast.controller.hosts.reports import Question, RecordType, Report
from closcast.controller.http.trace import trace
from closcast.fabric.identifiers import ip_text

SPEC = "leafspine:spines=2,leaves=3,hosts=2,ipv6=true"
IPV4 = "239.9.9.9", "232.9.9.9", "198.51.100.1", "198.51.100.2"
IPV6 = "ff15::9", "ff35::9", "2001:db8::1", "2001:db8::2"
GROUP = IPV4[0]
in_each_family = pytest.mark.parametrize(("group", "specific", "feed", "other"), [IPV4, IPV6])


def started(**flags):
    world = World(with_routers(SPEC, "h1", "h6"), **flags).connect()
    world.run(1)
    said(world, "h1", Report)
    return world


def said(world, host, kind):
    """What the daemon has sent to a host since the last call."""
    frames, world.frames[host] = world.frames[host], []
    parsed = (packets.parse(frame[:6] + bytes(6) + frame[12:], b"") for frame in frames)
    return [packet for packet in parsed if isinstance(packet, kind)]


def told(world, router="h1", seconds=3):
    world.run(seconds)
    records = (record for report in said(world, router, Report) for record in report.records)
    return [(kind, ip_text(group), *map(ip_text, sorted(some))) for kind, group, some in records]


def ask(world, query, source="10.0.0.1"):
    ether = Ether(src=world.host("h1").mac, dst="01:00:5e:00:00:01")
    world.send("h1", ether / IP(src=source, dst="224.0.0.1", proto=2) / query)


def test_reports_come_from_an_address_in_any_subnet_that_a_router_shares_with_hosts():
    world = started()
    world.report("h3", RecordType.TO_EXCLUDE, GROUP)
    world.run(1)
    sources = {r: {ip_text(report.ip) for report in said(world, r, Report)} for r in ("h1", "h6")}
    assert sources == {"h1": {"10.0.0.2"}, "h6": {"10.0.2.1"}}


@in_each_family
def test_a_router_hears_the_first_join_and_the_last_leave_twice(group, specific, feed, other):
    world = started()
    world.report("h3", RecordType.ALLOW, group, feed)
    assert told(world) == [(RecordType.ALLOW, group, feed)] * 2
    world.report("h4", RecordType.TO_EXCLUDE, group, feed, other)
    assert told(world) == [(RecordType.TO_EXCLUDE, group, other)] * 2
    world.report("h5", RecordType.ALLOW, group, feed)
    world.report("h3", RecordType.BLOCK, group, feed)
    assert told(world) == []
    world.report("h4", RecordType.TO_INCLUDE, group)
    world.report("h5", RecordType.BLOCK, group, feed)
    assert told(world, seconds=5)[-1] in [
        (RecordType.TO_INCLUDE, group),
        (RecordType.BLOCK, group, feed),
    ]


@in_each_family
@pytest.mark.parametrize("encoding", ["exact", "bitmap", "auto"])
def test_outside_sources_are_filtered_and_never_return(encoding, group, specific, feed, other):
    world = started(encoding=encoding)
    for host in "h1", "h2", "h5":
        world.report(host, RecordType.TO_EXCLUDE, group)
    world.report("h3", RecordType.TO_EXCLUDE, group, other)
    world.report("h4", RecordType.ALLOW, specific, feed)
    world.run()
    assert world.receivers("h1", group, feed) == "h2 h3 h5"
    assert world.receivers("h1", group, other) == "h2 h5"
    assert world.receivers("h6", group, other) == "h1 h2 h5"
    assert world.receivers("h4", group) == "h1 h2 h3 h5"
    assert [world.receivers(r, specific, feed) for r in ("h1", "h6", "h2")] == ["h4", "h4", ""]
    assert world.receivers("h1", specific, other) == ""
    why = {each["host"]: each["why"] for each in trace(world.core, group, "h1", other)["hosts"]}
    assert why["h3"].endswith(f"filter leaves out {other}")


def test_a_closed_group_neither_reaches_a_router_nor_is_named_to_it():
    world = started()
    world.add("g", "h3", "h2", address=GROUP, private=True)
    for host in "h1", "h3":
        world.report(host, RecordType.TO_EXCLUDE, GROUP)
    assert (told(world), world.receivers("h2", GROUP)) == ([], "h3")


def test_a_declared_group_is_pulled_through_the_routers_that_it_names():
    world = started()
    world.add("g", "h3", "h1", address=GROUP, source_address=IPV4[2])
    assert (set(told(world)), told(world, "h6")) == ({(RecordType.ALLOW, GROUP, IPV4[2])}, [])
    assert world.receivers("h1", GROUP, IPV4[2]) == "h3"
    world.restart()
    world.connect()
    assert (RecordType.IS_INCLUDE, GROUP, IPV4[2]) in told(world)


def test_an_older_querier_is_answered_in_its_version_and_hosts_keep_theirs():
    world = started()
    world.report("h3", RecordType.TO_EXCLUDE, GROUP)
    told(world), said(world, "h3", Question)
    ask(world, IGMP(type=0x11, mrcode=100))
    world.run()
    assert [report.version for report in said(world, "h1", Report)] == [2]
    assert [(q.version, ip_text(q.ip)) for q in said(world, "h3", Question)] == [(3, "10.0.0.1")]
    assert said(world, "h6", Question)[-1].version == 2


def test_the_daemon_is_silent_while_a_router_asks_and_members_outlast_its_interval():
    world = started(query_interval=4)
    ask(world, IGMPv3_MQ(qqic=30))
    world.run()
    world.report("h3", RecordType.TO_EXCLUDE, GROUP)
    said(world, "h3", Question)
    world.run(55)
    assert {question.ipv6 for question in said(world, "h3", Question)} == {True}
    assert world.receivers("h2", GROUP) == "h3"
    world.run(6)
    assert {question.ipv6 for question in said(world, "h3", Question)} == {True, False}


def test_only_a_router_can_be_the_querier():
    world = started(query_interval=4)
    ether = Ether(src=world.host("h2").mac, dst="01:00:5e:00:00:01")
    world.send("h2", ether / IP(src="10.0.0.2", dst="224.0.0.1", proto=2) / IGMPv3_MQ(qqic=30))
    said(world, "h3", Question)
    world.run(10)
    assert {ip_text(q.ip) for q in said(world, "h3", Question) if not q.ipv6} == {"10.0.1.254"}
