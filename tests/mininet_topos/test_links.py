"""Links that lose some frames, links that are only full, and BFD, all with real counters."""

import threading
from contextlib import contextmanager, suppress

import pytest

from closcast.errors import InputError
from closcast.mininet_topos import Lab

FABRIC = "leafspine:spines=2,leaves=2,hosts=2"
PORT = 5001


def links(lab):
    return {link["link"]: link["state"] for link in lab.client.status()["links"]}


def spine_of(lab):
    [spine] = {h["switch"] for h in lab.client.trace("g", "h1")["hops"] if "spine" in h["switch"]}
    return spine


@contextmanager
def sending(host, address, size=100):
    """Up to 1,000 datagrams a second."""
    stop, handle = threading.Event(), host.socket()

    def send():
        while not stop.wait(0.01):
            for _ in range(10):
                with suppress(OSError):
                    handle.sendto(bytes(size), (address, PORT))

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.fabric(FABRIC, lossy_links=True, poll=0.5, packet_rate=2000)
def test_a_lossy_link_is_left_and_used_again(lab):
    address, spine = lab.add_group("g", ["h3"], ["h1"]), spine_of(lab)
    with sending(lab["h1"], address):
        lab.degrade_link("leaf1", spine, 10, one_way=True)
        lab.wait_until(lambda: "lossy" in links(lab).values(), "the daemon to notice", 90)
    lab.wait_until(lambda: lab.client.health()["settled"], "the move")
    [problem] = lab.client.status()["problems"]
    assert problem.endswith(f"of its frames from leaf1 to {spine}")
    assert spine_of(lab) != spine
    lab.restore_link("leaf1", spine)
    lab.wait_until(lambda: not links(lab), "the link to be used again", 90)


@pytest.mark.fabric("leafspine:spines=1,leaves=2,hosts=2,rate=2Mbit", target="ovs", poll=0.5)
def test_what_a_full_queue_drops_is_held_against_no_link(lab):
    address = lab.add_group("g", ["h3"], ["h1", "h2"])

    def has_long_overflowed():
        queue = lab.run("tc -s qdisc show dev leaf1-eth3 root").stdout
        return int(queue.partition("dropped ")[2].partition(",")[0]) > 1200

    with sending(lab["h1"], address, 500), sending(lab["h2"], address, 500):
        lab.wait_until(has_long_overflowed, "the uplink to overflow", 90)
    assert "of its frames" not in lab.daemon.log
    with pytest.raises(InputError, match="--lossy-links"):
        lab.degrade_link("leaf1", "spine1", 5)


@pytest.mark.fabric(FABRIC, target="ovs", bfd=True, poll=0, flap_hold=0)
def test_bfd_finds_a_silent_link_without_probes_and_stays_out_of_captures(lab):
    """A starved switch may take other links down for a moment, so each step waits its turn."""

    def all_are_up():
        return not links(lab)

    lab.wait_until(all_are_up, "every link")
    address = lab.add_group("g", ["h3"], ["h1"])
    lab.silence_link("leaf1", "spine1", one_way=True)
    lab.wait_until(lambda: links(lab) == {"leaf1:3-spine1:1": "down"}, "BFD to notice")
    with lab.capture(address) as capture, sending(lab["h1"], address):
        capture.wait(at="h3")
    lab.restore_link("leaf1", "spine1")
    lab.wait_until(all_are_up, "the link to be used again")
    with lab.capture() as capture, lab.capture("169.254.0.0/16") as hellos:
        hellos.wait(20)
    assert not {frame.data for frame in hellos.frames} & {frame.data for frame in capture.frames}


@pytest.mark.parametrize(
    ("settings", "error"),
    [({"bfd": True}, "has no BFD"), ({"lossy_links": True}, "no frames to drop")],
)
def test_a_target_says_what_it_cannot_do(settings, error):
    with pytest.raises(InputError, match=error):
        Lab(FABRIC, target="dummy", **settings)
