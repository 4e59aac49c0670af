"""Switches that are slow to act, with packets that wait in their queues while the rules change."""

from collections import Counter, defaultdict

import pytest
from simulated_switches import World

from closcast.controller.install import backlog
from closcast.rules.model.table import CONTROLLER
from closcast.rules.walk import Walker

MEMBERS = ["h2", "h3", "h5"]
SLOW = ["leaf1", "spine", "leaf2"]


class Flight:
    """Numbered packets from h1. Each meets a switch's rules when that switch gets to it."""

    def __init__(self, world, address):
        self._world, self._address = world, address
        self._queues = defaultdict(list)
        self.sent, self.received = 0, Counter()

    def send(self):
        first = self._world.walk("h1", self._address).hops[0]
        self._queues[first.switch].append((self.sent, first.in_port, first.packet))
        self.sent += 1

    def forward(self):
        """Until only stalled switches have packets."""
        switches = self._world.switches
        while ready := [name for name in self._queues if not switches[name].stalled]:
            for name in ready:
                for queued in self._queues.pop(name):
                    self._pass(name, *queued)

    def _pass(self, name, number, in_port, packet):
        fabric, table = self._world.fabric, self._world.switches[name].table
        walker, node = Walker(fabric, {name: table}, frozen=True), fabric.index[name]
        for port, copy in walker.follow("h1", packet, enter=(name, in_port)).hops[0].outputs:
            if port != CONTROLLER:
                peer = fabric.peer(node, link := fabric.ports[node][port])
                if fabric.is_switch(peer):
                    self._queues[fabric.names[peer]].append((number, fabric.port(peer, link), copy))
                else:
                    self.received[fabric.names[peer], number] += 1


def deliveries(encoding, senders, slow):
    """How many copies the members get of each packet, while a drain moves their route."""
    world = World(encoding=encoding, poll=0).connect()
    address = world.add("g", " ".join(MEMBERS), senders)
    flight, spine = Flight(world, address), world.spine_of("h1", address)
    switch = world.switches[spine if slow == "spine" else slow]
    world.core.drain(spine)
    while not world.core.is_settled():
        switch.stalled = True
        for _ in range(25):
            flight.send()
            flight.forward()
            while world.step():
                pass
            world.now += backlog.SETTLE / 4
        # It takes what it has been told before the packets that have waited just as long.
        switch.stalled = False
        while world.step():
            pass
        flight.forward()
    assert world.spine_of("h1", address) != spine
    return {flight.received[host, n] for host in MEMBERS for n in range(flight.sent)}


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "auto"])
@pytest.mark.parametrize("senders", ["h1", None])
@pytest.mark.parametrize("slow", SLOW)
def test_a_slow_switch_neither_doubles_nor_loses_a_packet(encoding, senders, slow):
    assert deliveries(encoding, senders, slow) == {1}


def test_a_slow_switch_that_only_forwards_is_waited_for():
    """A private group's gate is on its sender's leaf, so the one on the summit closes."""
    world = World("fattree:k=4", encoding="bitmap", poll=0).connect()
    address = world.add("g", "h5 h9", address="239.1.1.1")
    flight, on_the_way_up = Flight(world, address), world.walk("h1", address).hops[1].switch
    world.switches[on_the_way_up].stalled = True
    flight.send()
    flight.forward()
    world.ask("g", "h5 h9", "h1", private=True)
    for _ in range(40):
        while world.step():
            pass
        world.now += backlog.SETTLE / 4
    world.switches[on_the_way_up].stalled = False
    flight.forward()
    assert flight.received == {("h5", 0): 1, ("h9", 0): 1}


def test_pauses_by_the_clock_alone_would_not_do(monkeypatch):
    monkeypatch.setattr(backlog, "BEATS", 0)
    assert set().union(*(deliveries("exact", None, slow) for slow in SLOW)) != {1}
