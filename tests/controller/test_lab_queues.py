"""A group that moves while its packets wait in long queues."""

import threading
from contextlib import suppress

from closcast.fabric import fabric_from_document
from closcast.mininet_topos import Lab

PORT = 5000
IN_FLIGHT = 30
"""So many frames of 1,400 bytes are a third of a second on a trunk."""
SLOW_TRUNKS = {
    "switches": ["leaf1", "leaf2", "spine1", "spine2"],
    "hosts": ["h1", "h2"],
    "links": [
        ["h1", "leaf1"],
        ["h2", "leaf2"],
        {"endpoints": ["leaf1-leaf2", "spine1-spine2"], "rate": "1Mbit"},
    ],
}


def test_a_move_waits_for_the_packets_in_a_standing_queue():
    with Lab(fabric_from_document(SLOW_TRUNKS), encoding="exact") as lab:
        address = lab.add_group("g", ["h2"], ["h1"])
        member, sender = lab["h2"].join(address, PORT), lab["h1"].socket()
        member.settimeout(2)
        sent, received, stop = [], [], threading.Event()

        def keep_the_queue_standing():
            with suppress(TimeoutError):
                while True:
                    while len(sent) - len(received) < IN_FLIGHT and not stop.is_set():
                        sender.sendto(len(sent).to_bytes(1400), (address, PORT))
                        sent.append(len(sent))
                    received.append(int.from_bytes(member.recv(1400)))

        def wait_for(count):
            goal = len(received) + count
            lab.wait_until(lambda: len(received) >= goal, f"{count} more packets")

        (thread := threading.Thread(target=keep_the_queue_standing)).start()
        try:
            for spine in ("spine1", "spine2"):
                wait_for(300)
                lab.client.drain(spine)
                lab.client.undrain(spine)
        finally:
            stop.set()
            thread.join()
    assert sorted(received) == sent
