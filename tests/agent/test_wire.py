"""The packets' bytes, and the scapy layer that describes them."""

from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.packet import Raw

from closcast.agent import wire
from closcast.agent.layer import Ack, Closcast, Gap
from closcast.agent.settings import Settings

HEADER = wire.Header(wire.VERSION, wire.Kind.DATA, wire.MULTICAST, 3, 21, 0xA1B2C3D4, 0x11, 255)


def test_the_bytes_of_version_2_stay_as_they_are():
    header, payload = wire.pack(HEADER, memoryview(b"hi"), 1448)
    assert header.hex() == "c201000200030015a1b2c3d40000001100000000000000ff"
    assert payload == b"hi"


def sift(data, size, segment):
    """What the kernel does with the sieve's buffers."""
    sieve = wire.Sieve(segment)
    place, rest = memoryview(bytearray(sieve.room)), data
    for piece in sieve.pieces(place):
        piece[: len(rest)], rest = rest[: len(piece)], rest[len(piece) :]
    return sieve.burst(len(data), size), place


@settings(derandomize=True, deadline=None)
@given(st.binary(min_size=101, max_size=1000))
def test_a_burst_reads_the_same_whole_and_packet_by_packet(payload):
    data = b"".join(wire.pack(HEADER, memoryview(payload), 100))
    packets = wire.split(data, 124)
    assert wire.unpack(packets, 100) == [(HEADER, len(packets), payload)]
    burst, place = sift(data, 124, 100)
    assert burst == (HEADER, len(packets))
    assert place[: len(payload)] == payload


def test_packets_that_the_kernel_joined_across_a_gap_are_no_burst():
    pieces = wire.pack(HEADER, memoryview(bytes(300)), 100)
    assert sift(b"".join(pieces[:2] + pieces[4:]), 124, 100)[0] is None
    bursts = wire.unpack([b"".join(pieces[at : at + 2]) for at in (0, 4, 2)], 100)
    assert [(header.sequence, count) for header, count, _ in bursts] == [(255, 2), (257, 1)]


def test_scapy_reads_and_writes_what_agents_do():
    ack = wire.Ack(10, 8, 20, 0.001, [range(10, 12), range(15, 16)])
    sent = b"".join(Settings(9, 1, 2).control(wire.Kind.ACK, 0, 5, 10, ack.body()).pieces)
    built = Closcast(source=1, job=9, stream=5, sequence=10) / Ack(
        consumed=8, highest=20, delay=1000, gaps=[Gap(length=2), Gap(offset=5, length=1)]
    )
    assert bytes(built) == sent

    def dissect(payload):
        return IP(bytes(IP(dst="127.0.0.1") / UDP(sport=40000, dport=40001) / Raw(payload)))

    assert [gap.offset for gap in dissect(sent)[Ack].gaps] == [0, 5]
    data = dissect(b"".join(wire.pack(HEADER, memoryview(b"hi"), 1448)))
    assert (data[Closcast].flags, data[Raw].load) == ("MULTICAST", b"hi")
    assert "closcast DATA from rank 3" in data.summary()
    assert Closcast not in dissect(b"some other protocol's datagram")
