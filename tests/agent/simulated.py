"""Endpoints joined by a simulated network that loses, doubles, delays and queues packets."""

import heapq
import itertools
import math
import random
from collections import Counter

from closcast.agent import wire
from closcast.agent.bursts import Train
from closcast.agent.endpoint import Endpoint
from closcast.agent.settings import Settings
from closcast.agent.streams import Turn
from closcast.agent.watch import Watch

JOB, STREAM = 7, 11


class Network:
    """One switch. Each rank's link carries `rate` each way, and queues `queue` seconds."""

    def __init__(self, size, *, rate=20e6, told=True, queue=0.1, seed=0, timeout=10, **faults):
        self.rate, self.queue, self.random = rate, queue, random.Random(seed)
        self.loss = faults.pop("loss", 0)
        self.duplication = faults.pop("duplication", 0)
        self.jitter = faults.pop("jitter", 0)
        self.slow = faults.pop("slow", None)
        """Copies a second, of a software switch. Trees pass through one, and unicast another."""
        self.carried = 0
        """Bytes that reached a rank."""
        self.offered = Counter()
        """Bytes put on each link, those that were then lost included."""
        self.mtu = lambda source, target, to_group: math.inf
        self.drops = lambda source, target, header: False
        """Further losses, at the test's choice."""
        self.endpoints = [
            Endpoint(Settings(JOB, rank, size, rate=rate if told else None, **faults))
            for rank in range(size)
        ]
        hosts = [f"h{rank}" for rank in range(size)]
        self.watches = [Watch(endpoint, timeout, hosts) for endpoint in self.endpoints]
        self.programs = [lambda: math.inf] * size
        """Each rank's own work, which says when it next needs a turn."""
        self.now = 100.0
        self.sent = Counter()
        """Packets by kind, and by whether they went to the group."""
        self.overflows = 0
        self._train = Train(self.endpoints[0].settings.segment)
        self.free = Counter()
        self._events, self._order = [], itertools.count()
        self._alarms = [math.inf] * size

    def open_group(self):
        ranks = range(len(self.endpoints))
        outboxes = [
            endpoint.open_group(STREAM, [other for other in ranks if other != rank])
            for rank, endpoint in enumerate(self.endpoints)
        ]
        for outbox in outboxes:
            outbox.copies = 1
        return outboxes

    def run(self, until, limit=60):
        """The simulated seconds that it took for `until()` to hold."""
        started = self.now
        for rank in range(len(self.endpoints)):
            self._turn(rank)
        while not until():
            assert self._events, "everything is asleep"
            self.now, _, rank, packet = heapq.heappop(self._events)
            assert self.now - started < limit, "it takes too long"
            if packet is not None:
                self.endpoints[rank].receive([packet], self.now)
            elif self.now == self._alarms[rank]:
                self._alarms[rank] = math.inf
            else:
                continue
            self._turn(rank)
        return self.now - started

    def _turn(self, rank):
        endpoint, watch = self.endpoints[rank], self.watches[rank]
        watch.take_notices()
        self.programs[rank]()
        datagrams = endpoint.transmit(self.now)
        wanted = self.programs[rank]()
        datagrams += endpoint.transmit(self.now) + watch.out
        watch.out = []
        for destination, _, header, payload in datagrams:
            packets = (
                self._train.pack(header, payload, 1) if payload else [wire.HEADER.pack(*header)]
            )
            for packet in packets:
                self._carry(rank, destination, bytes(packet))
        alarm = max(min(endpoint.deadline, wanted), self.now + 1e-4)
        if alarm < self._alarms[rank]:
            self._alarms[rank] = alarm
            heapq.heappush(self._events, (alarm, next(self._order), rank, None))

    def _carry(self, source, destination, packet):
        header = wire.Header._make(wire.HEADER.unpack_from(packet))
        to_group = destination == wire.GROUP
        self.sent[wire.Kind(header.kind), to_group] += 1
        at_switch = self._cross(("up", source), self.now, packet)
        self.offered["up", source] += len(packet) + wire.FRAMING
        targets = set(range(len(self.endpoints))) - {source} if to_group else {destination}
        for target in targets if at_switch else ():
            if len(packet) + 28 > self.mtu(source, target, to_group):
                continue
            self.offered["down", target] += len(packet) + wire.FRAMING
            if self.random.random() < self.loss or self.drops(source, target, header):
                continue
            if self.slow:
                turn = max(at_switch, self.free["switch", to_group]) + 1 / self.slow
                at_switch = self.free["switch", to_group] = turn
            if arrival := self._cross(("down", target, self.slow and to_group), at_switch, packet):
                self.carried += len(packet) + wire.FRAMING
                for _ in range(1 + (self.random.random() < self.duplication)):
                    when = arrival + self.random.random() * self.jitter
                    heapq.heappush(self._events, (when, next(self._order), target, packet))

    def _cross(self, link, now, packet):
        start = max(now, self.free[link])
        if start - now > self.queue:
            self.overflows += 1
            return None
        self.free[link] = start + (len(packet) + wire.FRAMING) * 8 / self.rate
        return self.free[link] + 50e-6


class Transfer:
    """Each of `senders` multicasts `size` bytes of its own, and every other rank reads them."""

    def __init__(self, network, size, senders=(0,)):
        self.network, self.outboxes = network, network.open_group()
        self.data = {sender: random.Random(sender).randbytes(size) for sender in senders}
        self.unwritten = {sender: memoryview(data) for sender, data in self.data.items()}
        ranks = range(len(network.endpoints))
        self.got = {(r, s): bytearray() for r in ranks for s in senders if r != s}
        self.asleep = set()
        self._turn = Turn(0, max(1, len(senders) - 1))
        network.programs = [lambda rank=rank: self._work(rank) for rank in ranks]

    def finish(self, limit=60):
        outboxes = [self.outboxes[sender] for sender in self.data]
        seconds = self.network.run(
            lambda: not any(self.unwritten.values()) and all(box.done for box in outboxes), limit
        )
        assert all(got == self.data[sender] for (_, sender), got in self.got.items())
        return seconds

    def _work(self, rank):
        if rest := self.unwritten.get(rank):
            self.unwritten[rank] = rest = rest[self.outboxes[rank].write(rest, self._turn) :]
            if not rest:
                self.outboxes[rank].confirm()
        for sender in self.data if rank not in self.asleep else ():
            if sender != rank and (inbox := self.network.endpoints[rank].inbox(STREAM, sender)):
                inbox.read_into(memoryview(piece := bytearray(inbox.available)))
                self.got[rank, sender] += piece
        return math.inf
