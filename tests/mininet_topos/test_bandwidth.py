"""Spreading, rates and pairs with real packets: scapy sends, and every link is watched."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from closcast.mininet_topos.probe import PORT, probe

FRAME, HEADERS = 1000, 42


def fabric(spines, rate="20Mbit", poll=0, **more):
    spec = f"leafspine:spines={spines},leaves=3,hosts=2,rate={rate}"
    return pytest.mark.fabric(spec, poll=poll, flap_hold=0, **more)


def checked(lab, sends):
    probes = probe(lab, sends)
    assert [one.link_bytes for one in probes] == [one.predicted.link_bytes for one in probes]
    return probes


def trunks(one):
    """The links between switches that a probe was seen on, whichever way."""
    ends = ({frame.source, frame.target} for frame in one.frames)
    return {tuple(sorted(both)) for both in ends if not any(name[0] == "h" for name in both)}


def fail(lab, *link):
    lab.fail_link(*link)
    lab.wait_until(lambda: lab.client.status()["links"], "the failure")


@contextmanager
def sending(lab, feeds):
    """Bits a second on the wire, by (sender, address)."""
    handles, sent, stop = {f: lab[f[0]].socket() for f in feeds}, Counter(), threading.Event()

    def send():
        began = time.monotonic()
        while not stop.wait(0.005):
            for feed, rate in feeds.items():
                while sent[feed] * FRAME * 8 < (time.monotonic() - began) * rate:
                    handles[feed].sendto(bytes(FRAME - HEADERS), (feed[1], PORT))
                    sent[feed] += 1

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@fabric(2)
def test_a_balanced_plan_puts_equal_bytes_on_every_link_between_switches(lab):
    sends = []
    for sender in range(6):
        others = [f"h{n + 1}" for n in range(6) if n // 2 != sender // 2]
        for copy in range(2):
            name = f"h{sender + 1}"
            sends.append((name, lab.add_group(f"{name}-{copy}", others, [name], weight=1000)))
    up, down = Counter(), Counter()
    for frame in (frame for one in checked(lab, sends) for frame in one.frames):
        if "spine" in frame.source + frame.target:
            (up if "spine" in frame.target else down)[frame.source, frame.target] += len(frame.data)
    assert (list(up.values()), list(down.values())) == ([2 * 200] * 6, [4 * 200] * 6)


@fabric(3)
def test_a_pair_shares_no_link_before_or_after_a_failure(lab):
    sends = [
        ("h1", lab.add_group("a", ["h3", "h5"], ["h1"])),
        ("h2", lab.add_group("b", ["h3", "h5"], ["h2"], apart_from="a")),
    ]

    def links_of_a():
        a, b = probes = checked(lab, sends)
        assert [one.received for one in probes] == [{"h3": 1, "h5": 1}] * 2
        assert {spine for _, spine in trunks(a)}.isdisjoint(spine for _, spine in trunks(b))
        return trunks(a)

    fail(lab, *(lost := min(links_of_a())))
    assert lost not in links_of_a()
    assert lab.client.status()["problems"] == []


@fabric(2)
def test_a_group_that_waits_after_a_failure_loads_no_surviving_link(lab):
    sends = [
        ("h1", lab.add_group("kept", ["h3"], ["h1"], rate="12Mbit", weight=2)),
        ("h2", lab.add_group("waits", ["h4"], ["h2"], rate="12Mbit")),
    ]
    _, hit = checked(lab, sends)
    fail(lab, *(lost := min(trunks(hit))))
    kept, waits = checked(lab, sends)
    assert kept.received == {"h3": 1}
    assert [(frame.source, frame.target) for frame in waits.frames] == [("h2", "leaf1")]
    assert "12Mbit" in lab.client.status()["refused"]["waits"]
    lab.restore_link(*lost)
    lab.wait_until(lambda: not lab.client.status()["refused"], "room")
    assert [one.received for one in checked(lab, sends)] == [{"h3": 1}, {"h4": 1}]


def measuring(target, encoding, poll, unit):
    marks = fabric(2, poll=poll, target=target, encoding=encoding)
    return pytest.param(poll, unit, marks=marks, id=target)


# BMv2 forwards few packets a second, so it needs longer polls for as many in each.
@pytest.mark.parametrize(
    ("poll", "unit"), [measuring("ovs", "bitmap", 2, 100e3), measuring("bmv2", "header", 8, 16e3)]
)
def test_measured_rates_are_within_a_tenth_after_two_polls(lab, poll, unit):
    one = lab.add_group("one", ["h3", "h5"], ["h1"], rate="1Mbit")
    many = lab.add_group("many", ["h2", "h4", "h6"], ["h2", "h4"])
    lab.add_group("idle", ["h3"], ["h1"], weight=7)
    groups = {"one": 4 * unit, "many": 5 * unit, "idle": 0}
    links = {("h1", "leaf1"): 4 * unit, ("leaf3", "h6"): 5 * unit, ("leaf1", "h2"): 3 * unit}
    with sending(lab, {("h1", one): 4 * unit, ("h2", many): 2 * unit, ("h4", many): 3 * unit}):
        time.sleep(1.75 * poll)
        for _ in range(2):
            time.sleep(poll / 2)
            found = {group["name"]: group["measured"] for group in lab.client.groups()}
            assert found == pytest.approx(groups, rel=0.1)
            found = {(d["sender"], d["receiver"]): d["measured"] for d in lab.client.links()}
            assert {way: found[way] for way in links} == pytest.approx(links, rel=0.1)
    assert (lab.client.group("idle")["weight"], lab.client.status()["problems"]) == (7, [])


@fabric(2)
def test_a_feed_that_is_no_group_stays_off_the_reserved_links(lab):
    address = lab.add_group("kept", ["h3"], ["h1"], rate=1e6)
    kept, stray = checked(lab, [("h1", address), ("h2", "239.9.9.9")])
    assert trunks(kept)
    assert not trunks(stray)
