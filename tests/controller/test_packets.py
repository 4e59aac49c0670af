"""Our frames against scapy's, which is an independent reading of the same RFCs."""

import random
from ipaddress import IPv4Address

import pytest
from scapy.contrib.lldp import LLDPDU, LLDPDUChassisID, LLDPDUPortID
from scapy.layers.igmp import IGMP, IGMPv3_MQ, IGMPv3_MR, IGMPv3_MR_Group
from scapy.layers.inet import IP, IPOption_Router_Alert
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.utils import checksum

from closcast.controller.hosts import packets
from closcast.controller.hosts.packets import Arp, Beacon, Kind, Record, Report

SECRET = b"secret"
MAC, IP1, GROUP = 0x020000000001, int(IPv4Address("10.0.0.1")), int(IPv4Address("239.1.2.3"))
ETHER = Ether(src="02:00:00:00:00:01", dst="01:00:5e:00:00:16")
HEADER = IP(src="10.0.0.1", dst="224.0.0.22", ttl=1, proto=2, options=[IPOption_Router_Alert()])
RECORDS = [
    IGMPv3_MR_Group(rtype=4, maddr="239.1.2.3"),
    IGMPv3_MR_Group(rtype=9, maddr="239.1.2.4"),
    IGMPv3_MR_Group(rtype=5, maddr="239.1.2.3", srcaddrs=["10.0.0.1"]),
]
V3_REPORT = bytes(ETHER / HEADER / IGMPv3_MR(records=RECORDS))
WHO_HAS = bytes(ETHER / ARP(hwsrc=ETHER.src, psrc="10.0.0.1", pdst="10.0.0.2"))


def parse(frame):
    return packets.parse(bytes(frame), SECRET)


@pytest.mark.parametrize(
    ("kind", "version", "meaning"),
    [(0x12, 1, Kind.IS_EXCLUDE), (0x16, 2, Kind.IS_EXCLUDE), (0x17, 2, Kind.TO_INCLUDE)],
)
def test_older_igmp_is_put_in_version_3_terms(kind, version, meaning):
    frame = bytes(ETHER / HEADER / IGMP(type=kind, gaddr="239.1.2.3"))
    assert parse(frame.ljust(60, b"\xaa")) == Report(MAC, IP1, version, [Record(meaning, GROUP)])


def test_a_version_3_report_keeps_the_records_of_known_types():
    assert parse(V3_REPORT).records == [
        Record(Kind.TO_EXCLUDE, GROUP),
        Record(Kind.ALLOW, GROUP, frozenset([IP1])),
    ]


def test_what_is_not_a_whole_untagged_report_is_ignored():
    report = IGMP(type=0x16, gaddr="239.1.2.3")
    assert parse(ETHER / HEADER / report)
    assert parse(ETHER / HEADER / IGMP(type=0x16, gaddr="239.1.2.3", chksum=1)) is None
    assert parse(ETHER / IP(src="10.0.0.1", proto=2, chksum=1) / report) is None
    assert parse(ETHER / IP(src="10.0.0.1", proto=2, flags="MF") / report) is None
    assert parse(ETHER / Dot1Q(vlan=5) / HEADER / report) is None
    assert parse(ETHER / HEADER / IGMP(type=0x11)) is None
    assert parse(ETHER / HEADER / IGMPv3_MR(numgrp=9, records=RECORDS)) is None


@pytest.mark.parametrize(("interval", "code"), [(125, 125), (128, 0x80), (1000, 0xAF), (1e6, 255)])
def test_a_query_is_what_rfc_3376_asks_for(interval, code):
    frame = Ether(packets.query(0, GROUP, [IP1], response=1, interval=interval))
    assert (frame.dst, frame[IP].dst, frame[IP].ttl) == ("01:00:5e:01:02:03", "239.1.2.3", 1)
    assert isinstance(frame[IP].options[0], IPOption_Router_Alert)
    assert checksum(bytes(frame[IP])[:24]) == checksum(bytes(frame[IP])[24:]) == 0
    query = IGMPv3_MQ(bytes(frame[IP])[24:])
    assert (query.mrcode, query.gaddr, query.qqic) == (10, "239.1.2.3", code)
    assert query.srcaddrs == ["10.0.0.1"]


def test_arp_is_answered_in_the_name_of_the_target():
    request = parse(WHO_HAS)
    assert request == Arp(MAC, IP1, IP1 + 1, is_request=True)
    reply = Ether(packets.arp_reply(request, MAC + 1))
    assert (reply.op, reply.hwsrc, reply.psrc) == (2, "02:00:00:00:00:02", "10.0.0.2")
    assert (reply.dst, reply.hwdst, reply.pdst) == (ETHER.src, ETHER.src, "10.0.0.1")


def test_a_beacon_is_ordinary_lldp_that_cannot_be_forged():
    frame = packets.beacon(Beacon(26, 3, 1000), SECRET)
    lldp = LLDPDU(frame[14:])
    assert (lldp[LLDPDUChassisID].id, lldp[LLDPDUPortID].id) == (b"dpid:000000000000001a", b"3")
    assert parse(frame) == Beacon(26, 3, 1000)
    assert parse(packets.beacon(Beacon(26, 3, 1000), b"a guess")) is None
    assert parse(frame.replace((26).to_bytes(8), (27).to_bytes(8))) is None


def test_no_damage_makes_the_parser_raise():
    rng = random.Random(0)
    for frame in V3_REPORT, WHO_HAS, packets.beacon(Beacon(1, 1, 1), SECRET):
        assert all(parse(frame[:length]) is None for length in range(42))
        for _ in range(3000):
            damaged = bytearray(frame)
            for _ in range(rng.randint(1, 4)):
                damaged[rng.randrange(12, len(frame))] = rng.choice([0, 255, rng.randrange(256)])
            assert isinstance(parse(damaged), Arp | Report | Beacon | None)
