"""Our frames against scapy's, which is an independent reading of the same RFCs."""

import random
from ipaddress import IPv4Address

import pytest
from scapy.contrib.lldp import LLDPDU, LLDPDUChassisID, LLDPDUPortID
from scapy.layers import inet6
from scapy.layers.igmp import IGMP, IGMPv3_MQ, IGMPv3_MR, IGMPv3_MR_Group
from scapy.layers.inet import IP, IPOption_Router_Alert
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.utils import checksum

from closcast.controller.hosts import claims, packets, reports
from closcast.controller.hosts.claims import AddressClaim
from closcast.controller.hosts.frames import OUR_IPV6
from closcast.controller.hosts.packets import Beacon
from closcast.controller.hosts.reports import GroupRecord, Question, RecordType, Report
from closcast.fabric.identifiers import number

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
SIX, GROUP6 = number("fe80::1"), number("ff15::9")
OVER_IPV6 = ETHER / inet6.IPv6(src="fe80::1", dst="ff02::16") / inet6.IPv6ExtHdrHopByHop()
RECORDS6 = [
    inet6.ICMPv6MLDMultAddrRec(rtype=5, dst="ff15::9", sources=["fe80::1"]),
    inet6.ICMPv6MLDMultAddrRec(rtype=4, dst="::239.1.2.3"),
]
MLD_REPORT = bytes(OVER_IPV6 / inet6.ICMPv6MLReport2(records=RECORDS6))
SOLICITATION = bytes(
    ETHER
    / inet6.IPv6(src="fe80::1", dst="ff02::1:ff00:2")
    / inet6.ICMPv6ND_NS(tgt="fe80::2")
    / inet6.ICMPv6NDOptSrcLLAddr(lladdr="02:00:00:00:00:02")
)


def as_a_hosts(frame):
    return frame[:6] + MAC.to_bytes(6) + frame[12:]


def parse(frame):
    return packets.parse(bytes(frame), SECRET)


@pytest.mark.parametrize(
    ("kind", "version", "meaning"),
    [
        (0x12, 1, RecordType.IS_EXCLUDE),
        (0x16, 2, RecordType.IS_EXCLUDE),
        (0x17, 2, RecordType.TO_INCLUDE),
    ],
)
def test_older_igmp_is_put_in_version_3_terms(kind, version, meaning):
    frame = bytes(ETHER / HEADER / IGMP(type=kind, gaddr="239.1.2.3"))
    assert parse(frame.ljust(60, b"\xaa")) == Report(
        MAC, IP1, version, [GroupRecord(meaning, GROUP)]
    )


def test_a_version_3_report_keeps_the_records_of_known_types():
    assert parse(V3_REPORT).records == [
        GroupRecord(RecordType.TO_EXCLUDE, GROUP),
        GroupRecord(RecordType.ALLOW, GROUP, frozenset([IP1])),
    ]


def test_what_is_not_a_whole_untagged_report_is_ignored():
    report = IGMP(type=0x16, gaddr="239.1.2.3")
    assert parse(ETHER / HEADER / report)
    assert parse(ETHER / HEADER / IGMP(type=0x16, gaddr="239.1.2.3", chksum=1)) is None
    assert parse(ETHER / IP(src="10.0.0.1", proto=2, chksum=1) / report) is None
    assert parse(ETHER / IP(src="10.0.0.1", proto=2, flags="MF") / report) is None
    assert parse(ETHER / Dot1Q(vlan=5) / HEADER / report) is None
    assert parse(ETHER / HEADER / IGMP(type=0x13)) is None
    assert parse(ETHER / HEADER / IGMPv3_MR(numgrp=9, records=RECORDS)) is None


@pytest.mark.parametrize(("interval", "code"), [(125, 125), (128, 0x80), (1000, 0xAF), (1e6, 255)])
def test_a_query_is_what_rfc_3376_asks_for(interval, code):
    frame = Ether(reports.query(0, GROUP, [IP1], response=1, interval=interval))
    assert (frame.dst, frame[IP].dst, frame[IP].ttl) == ("01:00:5e:01:02:03", "239.1.2.3", 1)
    assert isinstance(frame[IP].options[0], IPOption_Router_Alert)
    assert checksum(bytes(frame[IP])[:24]) == checksum(bytes(frame[IP])[24:]) == 0
    query = IGMPv3_MQ(bytes(frame[IP])[24:])
    assert (query.mrcode, query.gaddr, query.qqic) == (10, "239.1.2.3", code)
    assert query.srcaddrs == ["10.0.0.1"]


def test_mld_is_put_in_the_terms_of_igmp_and_cannot_name_its_groups():
    assert parse(MLD_REPORT) == Report(
        MAC, SIX, 3, [GroupRecord(RecordType.ALLOW, GROUP6, frozenset([SIX]))]
    )
    for message, kind in (
        (inet6.ICMPv6MLReport, RecordType.IS_EXCLUDE),
        (inet6.ICMPv6MLDone, RecordType.TO_INCLUDE),
    ):
        assert parse(OVER_IPV6 / message(mladdr="ff15::9")) == Report(
            MAC, SIX, 2, [GroupRecord(kind, GROUP6)]
        )
    assert parse(OVER_IPV6 / inet6.ICMPv6MLReport(mladdr="ff15::9", cksum=1)) is None


def test_an_mld_query_is_what_rfc_3810_asks_for():
    frame = Ether(reports.query(OUR_IPV6, GROUP6, [SIX], response=1.5, interval=125))
    assert (frame.dst, frame[inet6.IPv6].dst, frame.hlim) == ("33:33:00:00:00:09", "ff15::9", 1)
    assert frame.haslayer(inet6.RouterAlert)
    query = frame[inet6.ICMPv6MLQuery2]
    assert (query.mrd, query.mladdr, query.QQIC, query.sources) == (
        1500,
        "ff15::9",
        125,
        ["fe80::1"],
    )
    assert inet6.in6_chksum(58, frame[inet6.IPv6], bytes(query)) == 0


def test_another_queriers_version_and_interval_are_read():
    assert parse(ETHER / HEADER / IGMP(type=0x11, mrcode=0)).version == 1
    assert parse(ETHER / HEADER / IGMP(type=0x11, mrcode=100)).version == 2
    assert parse(OVER_IPV6 / inet6.ICMPv6MLQuery()).version == 2
    asked = parse(as_a_hosts(reports.query(IP1, GROUP, [IP1], 1, 992)))
    assert asked == Question(IP1, False, 3, GROUP, frozenset([IP1]), 992)


@pytest.mark.parametrize(("source", "group"), [(IP1, GROUP), (SIX, GROUP6)])
def test_any_number_of_records_and_sources_is_reported_in_frames_that_fit(source, group):
    wanted = {(group + n, source + k) for n in range(150) for k in range(n + 1)}
    records = [
        GroupRecord(RecordType.ALLOW, group + n, frozenset(range(source, source + n + 1)))
        for n in range(150)
    ]
    frames = list(reports.reports(source, 3, records))
    assert max(map(len, frames)) <= 1294
    told = (record for frame in frames for record in parse(as_a_hosts(frame)).records)
    assert {(record.group, each) for record in told for each in record.sources} == wanted


def test_arp_and_neighbour_discovery_are_claims():
    to = 0x01005E000016
    assert parse(WHO_HAS) == AddressClaim(MAC, IP1, IP1 + 1, to)
    assert parse(SOLICITATION) == AddressClaim(MAC + 1, SIX, SIX + 1, to)
    advert = inet6.IPv6(src="fe80::7", dst="ff02::1") / inet6.ICMPv6ND_NA(tgt="fe80::1")
    assert parse(ETHER / advert) == AddressClaim(MAC, SIX, 0, to)
    assert Ether(claims.probe(IP1))[ARP].psrc == "0.0.0.0"
    assert Ether(claims.probe(SIX))[inet6.ICMPv6ND_NS].tgt == "fe80::1"


def test_a_beacon_is_ordinary_lldp_that_cannot_be_forged():
    frame = packets.beacon(Beacon(26, 3, 1000), SECRET)
    lldp = LLDPDU(frame[14:])
    assert (lldp[LLDPDUChassisID].id, lldp[LLDPDUPortID].id) == (b"dpid:000000000000001a", b"3")
    assert parse(frame) == Beacon(26, 3, 1000)
    assert parse(packets.beacon(Beacon(26, 3, 1000), b"a guess")) is None
    assert parse(frame.replace((26).to_bytes(8), (27).to_bytes(8))) is None


def test_no_damage_makes_the_parser_raise():
    rng = random.Random(0)
    for frame in (
        V3_REPORT,
        WHO_HAS,
        MLD_REPORT,
        SOLICITATION,
        packets.beacon(Beacon(1, 1, 1), SECRET),
    ):
        assert all(parse(frame[:length]) is None for length in range(42))
        for _ in range(3000):
            damaged = bytearray(frame)
            for _ in range(rng.randint(1, 4)):
                damaged[rng.randrange(12, len(frame))] = rng.choice([0, 255, rng.randrange(256)])
            assert isinstance(parse(damaged), packets.Packet | None)
