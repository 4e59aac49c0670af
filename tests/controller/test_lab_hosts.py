"""Hosts that know nothing of closcast, on Open vSwitch: their kernels speak the IGMP and ARP."""

import random
import socket
from functools import partial

import pytest
from scapy.layers.igmp import IGMP
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1Q, Ether
from scapy.packet import Raw

SMALL = "leafspine:spines=2,leaves=2,hosts=2"
QUICK = {"leave_time": 1, "query_interval": 2}
PORT = 5001
IP_ADD_SOURCE_MEMBERSHIP, IP_BLOCK_SOURCE = 39, 38

in_lab = pytest.mark.fabric(SMALL, target="ovs", **QUICK)


def arrivals(lab, source, address, expected):
    """The hosts whose links carry a packet, whether or not their kernels want it."""
    with lab.capture(address) as capture:
        lab[source].socket().sendto(b"who hears this?", (address, PORT))
        for host in expected:
            capture.wait(1, at=host)
    heard = (frame.target for frame in capture.frames if b"who hears" in frame.data)
    return sorted(name for name in heard if name in lab.fabric.host_names)


def igmp(host, kind, address, to=None):
    ether = Ether(src=host.mac, dst="01:00:5e:00:00:02")
    return ether / IP(src=host.ip, dst=to or address) / IGMP(type=kind, gaddr=address)


@in_lab
def test_each_version_of_igmp_joins_and_no_host_hears_anothers_report(lab, traffic):
    address = "239.5.0.1"
    for version, name in enumerate(["h2", "h3", "h4"], 1):
        setting = "/proc/sys/net/ipv4/conf/all/force_igmp_version"
        lab[name].run(f"echo {version % 3} > {setting}")
    try:
        with lab.capture() as capture:
            members = [lab[name].join(address, PORT) for name in ("h2", "h3", "h4")]
            traffic(lab).reaches("h1", address, *members)
            members[1].close()
            members[2].close()
            lab.wait_member(address, "h3", present=False)
            lab.wait_member(address, "h4", present=False)
        members[0].close()
    finally:
        for name in "h2", "h3":
            lab[name].run(f"echo 0 > {setting}")
    messages = [f for f in capture.frames if f.data[12:14] == b"\x08\x00" and f.data[23] == 2]
    assert {f.data[38] for f in messages} == {0x11, 0x12, 0x16, 0x17, 0x22}
    assert {f.data[38] for f in messages if f.source not in lab.fabric.host_names} == {0x11}


@in_lab
def test_a_member_stays_while_it_answers_and_a_dead_one_expires(lab, traffic):
    address = "239.5.0.2"
    member = lab["h3"].join(address, PORT)
    with traffic(lab).stream("h1", address, member):
        # No socket stands behind this report, so no query for it is ever answered.
        lab["h4"].send(igmp(lab["h4"], 0x16, address))
        lab.wait_member(address, "h4")
        # As if another machine behind h3's port had left.
        lab["h3"].send(igmp(lab["h3"], 0x17, address, to="224.0.0.2"))
        lab.wait_member(address, "h4", present=False)
    traffic(lab).reaches("h1", address, lab["h4"].join(address, PORT))


@in_lab
def test_source_filters_keep_packets_off_the_wire(lab):
    address = "239.5.0.3"

    def request(host):
        return b"".join(map(socket.inet_aton, [address, lab[host].ip, lab["h1"].ip]))

    lab["h3"].socket().setsockopt(socket.IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP, request("h3"))
    lab["h4"].join(address, PORT).setsockopt(socket.IPPROTO_IP, IP_BLOCK_SOURCE, request("h4"))

    def receivers(sender):
        return [v["host"] for v in lab.client.trace(address, sender)["hosts"] if v["copies"]]

    lab.wait_member(address, "h4")
    lab.wait_until(lambda: receivers("h1") == ["h3"], "the filters")
    lab.client.wait_ready()
    assert arrivals(lab, "h1", address, ["h3"]) == ["h3"]
    assert arrivals(lab, "h2", address, ["h4"]) == ["h4"]


@in_lab
def test_link_local_groups_reach_every_host_once_and_tagged_frames_none(lab):
    assert arrivals(lab, "h1", "224.0.0.251", ["h2", "h3", "h4"]) == ["h2", "h3", "h4"]
    packet = IP(src=lab["h1"].ip, dst="224.0.0.251") / UDP() / Raw(b"tagged")
    with lab.capture() as capture:
        lab["h1"].send(Ether(src=lab["h1"].mac, dst="01:00:5e:00:00:fb") / Dot1Q(vlan=7) / packet)
        capture.wait(1, at="leaf1")
    assert [frame.target for frame in capture.frames if b"tagged" in frame.data] == ["leaf1"]


@in_lab
def test_stock_iperf_receives(lab):
    server = lab["h3"].start("exec stdbuf -oL iperf -s -u -B 239.5.0.4")
    lab.wait_member("239.5.0.4", "h3")
    lab["h1"].run("iperf -c 239.5.0.4 -u -b 1M -t 0.3")
    server.wait_for("(0%)")


@in_lab
def test_a_host_that_floods_rubbish_is_throttled_and_others_are_served(lab, traffic):
    rng = random.Random(0)
    start = bytes(Ether(src=lab["h2"].mac, dst="01:00:5e:00:00:16"))[:12]
    header = bytes(IP(src=lab["h2"].ip, dst="224.0.0.22", proto=2, len=60))
    kinds = [b"\x08\x06", b"\x88\xcc", b"\x08\x00" + header]

    def dropped():
        lab["h2"].send([start + rng.choice(kinds) + rng.randbytes(46) for _ in range(300)])
        metrics = lab.run(["curl", "-s", "--unix-socket", lab.api, "localhost/metrics"]).stdout
        return "closcast_packets_dropped_total 0.0" not in metrics

    lab.wait_until(dropped, "the limit to apply")
    traffic(lab).reaches("h3", "239.5.0.5", lab["h1"].join("239.5.0.5", PORT))
    assert not lab.client.status()["problems"]


@pytest.mark.parametrize("encoding", ["exact", "prefix", "bitmap", "merge"])
def test_a_plain_socket_receives_from_any_sender(start_lab, traffic, encoding):
    lab = start_lab(SMALL, encoding=encoding)
    members = {name: lab[name].join("239.5.0.6", PORT) for name in ("h1", "h3")}
    for source in "h1", "h2", "h3", "h4":
        others = (member for name, member in members.items() if name != source)
        traffic(lab).reaches(source, "239.5.0.6", *others)
    lab.client.wait_ready()
    assert lab.client.differences() == []


@pytest.mark.fabric(SMALL, poll=0)
def test_an_igmpv2_host_joins_thousands_of_groups_at_once(lab):
    host, count = lab["h3"], 3000
    host.run("echo 2 > /proc/sys/net/ipv4/conf/all/force_igmp_version")
    handles = [host.socket() for _ in range(count // 20)]
    for n in range(count):
        request = bytes([239, 7, n // 250, n % 250 + 1]) + socket.inet_aton(host.ip)
        handles[n // 20].setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
    lab.wait_until(lambda: lab.client.status()["groups"] == count, "every group", 60)
    assert "dropping" not in lab.daemon.log


@pytest.mark.parametrize(
    (),
    [
        pytest.param(marks=pytest.mark.fabric(SMALL, encoding="bitmap", target=target), id=target)
        for target in ("ovs", "bmv2")
    ],
)
def test_a_source_that_only_sends_is_learned_and_never_hears_itself(lab):
    members, source = ["h1", "h2", "h3", "h4"], "10.0.7.7"
    address = lab.add_group("g", members)
    packet = Ether(src="06:00:00:00:00:01") / IP(src=source, dst=address) / UDP(dport=PORT)

    def is_learned_at(host):
        lab[host].send(packet / b"early")
        learned = [(each["host"], each["ip"]) for each in lab.client.status()["learned"]]
        return learned == [(host, source)] and lab.client.health()["settled"]

    for host in "h1", "h3":
        others = [member for member in members if member != host]
        with lab.capture(address) as capture:
            lab.wait_until(partial(is_learned_at, host), "the source to be learned")
            lab.wait_until(lambda: lab.client.differences() == [], "the switches to agree")
            lab[host].send(packet / b"later")
            for member in others:
                capture.wait(1, at=member)
        assert not capture.packets(host)
        later = [frame.target for frame in capture.frames if b"later" in frame.data]
        assert sorted(name for name in later if name in members) == others
