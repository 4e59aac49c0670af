"""The transport's core, on a simulated network and in simulated time."""

import math
import random

import pytest
from agent.simulated import JOB, STREAM, Network, Transfer
from hypothesis import given, settings
from hypothesis import strategies as st

from closcast.agent import parity, wire
from closcast.agent.outbox import UNSENT_BYTES
from closcast.agent.streams import Turn
from closcast.agent.wire import VERSION, Kind

MIB = 1 << 20


def line_time(size, rate=20e6):
    return size * 8 / rate


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    ranks=st.integers(2, 5),
    everyone_sends=st.booleans(),
    size=st.one_of(st.integers(1, 3000), st.integers(1, 150_000)),
    segment=st.sampled_from([948, 1448, 8948]),
    told=st.booleans(),
    queue=st.sampled_from([0.005, 0.1]),
    loss=st.sampled_from([0, 0.01, 0.1, 0.3]),
    duplication=st.sampled_from([0, 0.2]),
    jitter=st.sampled_from([0, 0.002, 0.05]),
    seed=st.integers(0, 1000),
)
def test_every_byte_arrives_once_and_in_order(ranks, everyone_sends, size, **network):
    Transfer(Network(ranks, **network), size, range(ranks if everyone_sends else 1)).finish()


def test_a_broadcast_fills_the_link_with_sparse_feedback():
    network = Network(16)
    assert line_time(MIB) / Transfer(network, MIB).finish() > 0.94
    assert network.sent[Kind.DATA, False] == 0
    assert network.sent[Kind.ACK, False] < 0.8 * network.sent[Kind.DATA, True]


def test_light_loss_at_every_receiver_is_not_taken_for_congestion():
    times = [Transfer(Network(16, loss=0.01, seed=seed), MIB).finish() for seed in range(3)]
    assert line_time(MIB) / max(times) > 0.88  # Repairs of single packets would allow 0.84.


def test_one_parity_mends_the_different_losses_of_several_receivers():
    network, losses = Network(5), [lose_once(20 + 3 * rank, [rank]) for rank in (1, 2, 3)]
    network.drops = lambda *packet: any(lose(*packet) for lose in losses)
    Transfer(network, 300 * 1448).finish()
    assert network.sent[Kind.PARITY, True] == 1
    assert (network.sent[Kind.DATA, True], network.sent[Kind.DATA, False]) == (300, 0)


def test_repairs_cost_what_the_worst_receiver_lacks():
    network = Network(32, loss=0.03, rate=1e9)
    transfer = Transfer(network, 320 * 1448)
    transfer.finish()
    assert transfer.outboxes[0].repairs < 0.12 * 320  # Someone misses 61% of the packets.


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, parity.BLOCK), st.sampled_from([908, 1447]), st.randoms(use_true_random=True))
def test_any_parities_rebuild_as_many_packets(count, segment, chance):
    data, lost = chance.randbytes(count * segment), chance.randint(1, min(count, parity.PARITIES))
    kept = chance.sample(range(count), count - lost)
    packets = {each: data[each * segment : (each + 1) * segment] for each in kept}
    parities = dict(chance.sample(sorted(parity.encode(data, segment).items()), lost))
    assert parity.decode(count, packets, parities) == data


@pytest.mark.parametrize("unicast_too", [True, False])
@pytest.mark.parametrize(("segment", "mtu", "loss"), [(8948, 1500, 0), (1448, 1450, 0.02)])
def test_a_path_that_narrows_is_measured_and_used_until_it_widens(segment, mtu, loss, unicast_too):
    network = Network(3, segment=segment, loss=loss)
    transfer, narrow = Transfer(network, MIB), network.endpoints[0].mtu.narrow
    network.run(lambda: len(transfer.got[2, 0]) > 50_000)
    network.mtu = lambda _, to, group: mtu if to == 2 and (group or unicast_too) else math.inf
    assert transfer.finish() < 3
    assert set(narrow.values()) == {mtu} and not transfer.outboxes[0].deaf
    network.mtu = lambda *_: math.inf
    network.loss, network.now = 0, network.now + 10
    transfer.outboxes[0].write(memoryview(bytes(20_000)), Turn())
    network.run(lambda: not narrow, limit=1)


@pytest.mark.parametrize("seed", range(2))
def test_heavy_loss_is_not_taken_for_a_narrow_path(seed):
    network = Network(3, loss=0.3, queue=0.005, seed=seed)
    Transfer(network, 200_000).finish()
    assert not network.sent[Kind.PIECE, False] + network.sent[Kind.PIECE, True]


@pytest.mark.parametrize(("rate", "queue"), [(20e6, 0.06), (5e6, 0.1)])
def test_senders_that_share_the_receivers_links_overflow_no_queue(rate, queue):
    network = Network(16, rate=rate, queue=queue)
    seconds = Transfer(network, 64 << 10, range(16)).finish()
    assert network.overflows == 0
    assert line_time(15 * 64 << 10, rate) / seconds > 0.85


@pytest.mark.parametrize(("slow", "silence"), [(300, 0), (1000, 0), (1000, 3), (10_000, 0)])
def test_data_that_slow_switches_only_delay_is_not_sent_again(slow, silence):
    """A unicast poll overtakes the multicasts that it asks about."""
    network = Network(16, rate=1e9, told=False, slow=slow)
    network.free["switch", True] = network.now + silence  # As when all must first pass a bounce.
    Transfer(network, 10 * 1448, range(16)).finish()
    assert network.sent[Kind.DATA, False] + network.sent[Kind.DATA, True] == 16 * 10
    assert network.carried < 1.15 * 16 * 15 * 10 * 1514


@pytest.mark.parametrize("leaving", ["the rank that holds the group", "every rank"])
def test_nobody_waits_long_for_a_group_that_has_been_given_back(leaving):
    network = Network(4)
    network.drops = lambda source, target, header: source and header.flags & wire.MULTICAST
    transfer = Transfer(network, 1448, range(4))
    if leaving == "every rank":
        for rank, outbox in enumerate(transfer.outboxes):
            outbox.part(rank)
    else:
        say = network.endpoints[0].settings.control
        network.watches[0].out += [say(Kind.BYE, rank, 0, 0) for rank in (1, 2, 3)]
    assert transfer.finish() < 2


@pytest.mark.parametrize("queue", [0.005, 0.02, 0.1])
def test_a_sender_finds_a_rate_that_it_was_not_told(queue):
    network = Network(3, told=False, queue=queue)
    assert line_time(2 * MIB) / Transfer(network, 2 * MIB).finish() > 0.75
    assert network.overflows < 0.25 * network.sent[Kind.DATA, True]


def test_a_sender_yields_to_a_flow_that_keeps_little_in_the_queue():
    """The rival keeps 10 packets on their way to the same receiver, much as BBR would."""
    network = Network(3)
    transfer, sender = Transfer(network, 3 * MIB), network.endpoints[1]
    rival, data = sender.outbox(STREAM + 1, 2), memoryview(bytes(MIB // 4))
    window = rival._receivers[2].window
    window.limit = window.size = 10
    sender._link.rate = math.inf
    inbox, works = network.endpoints[2].inbox(STREAM + 1, 1), list(network.programs)
    network.programs[1] = lambda: (rival.write(data, Turn()), works[1]())[1]
    network.programs[2] = lambda: (
        inbox.read_into(memoryview(bytearray(inbox.available))),
        works[2](),
    )[1]
    seconds = transfer.finish()
    assert line_time(3 * MIB) / seconds > 0.25
    assert line_time(inbox.received * 1448) / seconds > 0.15  # It gets 6% if nobody yields.


def test_feedback_does_not_implode_when_all_lose_the_same_packets():
    network = Network(80, rate=1e9, segment=948)
    network.drops = lose_once(200, range(80))
    transfer = Transfer(network, 400 * 948)
    transfer.finish()
    assert network.sent[Kind.ACK, False] < 2 * 400
    assert transfer.outboxes[0].repairs < 10


def lose_once(packet, ranks):
    waiting = set(ranks)

    def drops(source, target, header):
        hit = header.kind == Kind.DATA and header.sequence == packet and target in waiting
        waiting.difference_update([target] if hit else [])
        return hit

    return drops


@pytest.mark.parametrize(("losers", "unicast", "multicast"), [([3], 1, 0), ([1, 2, 4], 0, 1)])
@pytest.mark.parametrize("packet", [4, 9])
def test_repair_is_by_unicast_for_one_and_by_multicast_for_several(
    packet, losers, unicast, multicast
):
    network = Network(5)
    network.drops = lose_once(packet, losers)
    Transfer(network, 10 * 1448).finish()
    assert network.sent[Kind.DATA, False] == unicast
    assert network.sent[Kind.DATA, True] == 10 + multicast


def test_a_slow_receiver_holds_the_sender_back_and_memory_stays_bounded():
    network = Network(3, rate=1e9, segment=8948)
    transfer = Transfer(network, 6 * MIB)
    transfer.asleep.add(2)
    network.run(lambda: network.now > 103)
    window = network.endpoints[0].settings.capacity * 8948
    assert len(transfer.got[1, 0]) <= window
    assert 6 * MIB - len(transfer.unwritten[0]) <= window + UNSENT_BYTES
    assert transfer.outboxes[0].laggards() == [2]
    transfer.asleep.clear()
    assert transfer.finish() < 0.1


def test_a_receiver_that_multicast_stops_reaching_gets_unicast_until_it_does_again():
    network = Network(4)
    transfer, cut = Transfer(network, 2 * MIB), {2}
    network.drops = lambda _, target, header: target in cut and header.flags & wire.MULTICAST
    network.run(lambda: len(transfer.got[2, 0]) > MIB // 2, limit=2)
    assert transfer.outboxes[0].deaf == {2}
    cut.clear()
    transfer.finish()
    assert transfer.outboxes[0].deaf == set()


def test_an_outage_in_mid_transfer_only_delays_it():
    network = Network(4)
    network.drops = lambda *_: 100.1 < network.now < 101.1
    assert Transfer(network, MIB).finish() < 1 + line_time(MIB) + 1


def test_stray_and_malformed_packets_change_nothing():
    network, chance = Network(3), random.Random(1)
    transfer = Transfer(network, 200_000)
    far = 1 << 62
    full = wire.Feedback(0, 0, far, 0.0, [range(1 << 31)]).body()
    packets = [
        *(chance.randbytes(size) for size in range(60)),
        *(
            wire.HEADER.pack(version, kind, flags, source, 0, job, stream, sequence) + body
            for version, kind, flags, source, job, stream, sequence, body in [
                (VERSION + 1, Kind.DATA, 0, 0, JOB, STREAM, 100, b"newer"),
                (VERSION, Kind.DATA, 0, 0, JOB + 1, STREAM, 100, b"another job"),
                (VERSION, Kind.DATA, 0, 9, JOB, STREAM, 100, b"no such rank"),
                (VERSION, Kind.DATA, wire.MULTICAST, 0, JOB, STREAM + 2, 0, b"another subgroup"),
                (VERSION, Kind.DATA, 0, 0, JOB, STREAM, far, b"far ahead"),
                (VERSION, Kind.DATA, 0, 0, JOB, STREAM, 100, b""),
                (VERSION, Kind.DATA, 0, 0, JOB, STREAM, 100, bytes(3000)),
                (VERSION, Kind.POLL, 0, 0, JOB, STREAM, far, b""),
                (VERSION, Kind.PARITY, 0, 0, JOB, STREAM, far, bytes(1448)),
                (VERSION, Kind.PARITY, 0, 0, JOB, STREAM, 100, b""),
                (VERSION, Kind.ACK, 0, 1, JOB, STREAM, 0, full),
                (VERSION, Kind.ACK, 0, 1, JOB, STREAM, far, bytes(20)),
                (VERSION, Kind.ACK, 0, 1, JOB, STREAM, 0, b"short"),
                (VERSION, Kind.PIECE, 0, 0, JOB, STREAM, 1, b"of no packet"),
                (VERSION, Kind.FITS, 0, 1, JOB, STREAM, 600, b""),
                (VERSION, 99, 0, 1, JOB, STREAM, 0, b"no such kind"),
            ]
        ),
    ]
    network.run(lambda: network.now > 100.01)
    for endpoint in network.endpoints:
        endpoint.receive(packets, network.now)
    transfer.finish()
    assert [len(endpoint.inboxes) for endpoint in network.endpoints] == [2, 2, 2]
    assert [watch.failure for watch in network.watches] == [None] * 3


def test_a_sender_may_ask_for_word_of_the_start_alone():
    network = Network(3)
    transfer = Transfer(network, 0)
    outbox, inboxes = transfer.outboxes[0], [network.endpoints[r].inbox(STREAM, 0) for r in (1, 2)]
    transfer.asleep |= {1, 2}
    outbox.write(memoryview(bytes(100)), Turn())
    outbox.confirm()
    outbox.write(memoryview(bytes(20_000)), Turn())
    network.run(lambda: all(inbox.available == 20_100 for inbox in inboxes))
    for inbox in inboxes:
        assert not outbox.done
        inbox.read_into(memoryview(bytearray(network.endpoints[0].settings.segment)))
        until = network.now + 0.3
        network.run(lambda until=until: network.now > until or outbox.done)
    assert outbox.done
