"""The packets' bytes, and the scapy layer that describes them."""

from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.packet import Raw

from closcast.agent import wire
from closcast.agent.bursts import Train
from closcast.agent.layer import Ack, Closcast, Gap
from closcast.agent.settings import Settings

HEADER = wire.Header(wire.VERSION, wire.Kind.DATA, wire.MULTICAST, 3, 21, 0xA1B2C3D4, 0x11, 255)


def test_the_bytes_of_version_3_stay_as_they_are():
    assert pack(b"hi")[0].hex() == "c301000200030015a1b2c3d40000001100000000000000ff" + b"hi".hex()


def pack(payload, header=HEADER):
    return [bytes(packet) for packet in Train(100).pack(header, payload, 1)]


def runs(packets):
    train, data = Train(100), b"".join(packets)
    train.memory[: len(data)] = data
    found = train.runs(len(packets))
    return [(header, rows.stop - rows.start, train.payload(rows, None)) for header, rows in found]


@settings(derandomize=True, deadline=None)
@given(st.binary(min_size=101, max_size=1000))
def test_a_burst_reads_the_same_whole_and_packet_by_packet(payload):
    packets, full = pack(payload), len(payload) // 100
    assert b"".join(map(bytes, Train(100).pack(HEADER, payload, 3))) == b"".join(packets)
    assert wire.unpack(packets, 100) == [(HEADER, len(packets), payload)]
    assert runs(packets[:full]) == [(HEADER, full, payload[: full * 100])]


def test_a_run_ends_at_a_gap_another_stream_or_a_packet_that_is_no_data():
    first, second, third = pack(bytes(300))
    other = pack(bytes(100), HEADER._replace(stream=1, sequence=257))
    parities = pack(bytes(200), HEADER._replace(kind=wire.Kind.PARITY))
    found = runs([first, third, first, second, *other, *parities])
    wanted = [(255, 1), (257, 1), (255, 2), (257, 1), (255, 1), (256, 1)]
    assert [(header.sequence, count) for header, count, _ in found] == wanted
    bursts = wire.unpack([first, third, second], 100)
    assert [(header.sequence, count) for header, count, _ in bursts] == [(255, 2), (257, 1)]


def test_scapy_reads_and_writes_what_agents_do():
    ack = wire.Feedback(10, 8, 20, 0.001, [range(10, 12), range(15, 16)])
    *_, header, body = Settings(9, 1, 2).control(wire.Kind.ACK, 0, 5, 10, ack.body())
    (sent,) = pack(body, header)
    built = Closcast(source=1, job=9, stream=5, sequence=10) / Ack(
        consumed=8, highest=20, delay=1000, gaps=[Gap(length=2), Gap(offset=5, length=1)]
    )
    assert bytes(built) == sent

    def dissect(payload):
        return IP(bytes(IP(dst="127.0.0.1") / UDP(sport=40000, dport=40001) / Raw(payload)))

    assert [gap.offset for gap in dissect(sent)[Ack].gaps] == [0, 5]
    data = dissect(pack(b"hi")[0])
    assert (data[Closcast].flags, data[Raw].load) == ("MULTICAST", b"hi")
    assert "closcast DATA from rank 3" in data.summary()
    assert Closcast not in dissect(b"some other protocol's datagram")
