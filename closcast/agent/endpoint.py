"""One rank's transport, without I/O: datagrams and the time go in, and datagrams come out.

It sorts packets to their streams and drops all that are not this job's or make no sense. The link
goes first to acknowledgements, then to repairs, then to new data in the order of its steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from heapq import heappop, heappush

from closcast.agent import wire
from closcast.agent.bursts import Train
from closcast.agent.congestion import OwnTraffic
from closcast.agent.inbox import Inbox
from closcast.agent.mtu import Path, PathMtu
from closcast.agent.outbox import Outbox
from closcast.agent.pacing import DEPTH, Pacer
from closcast.agent.settings import Settings

MAX_INBOXES = 1 << 18
OVERTAKING = 0.5
"""Seconds without any data from a group, after which what is missing is taken to be lost."""
DUPLEX = 0.1
"""Seconds after its last data for which a rank counts as receiving."""


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.members = settings.size
        """The ranks and the reducers."""
        self.inboxes: dict[tuple[int, int], Inbox] = {}
        """By stream and sender."""
        self.outboxes: dict[tuple[int, int], Outbox] = {}
        """By stream and receiver, or GROUP."""
        self.busy: dict[Outbox, None] = {}
        self.notices: list[tuple[wire.Header, bytes]] = []
        """Packets about the job rather than a stream, for the watch to take."""
        self.heard: dict[int, float] = {}
        """When each rank's last packet came."""
        self.greeted: set[int] = set()
        """The multicast streams on which a greeting has come."""
        self.mtu = PathMtu(settings)
        self.deadline = math.inf
        self._due: set[Inbox] = set()
        self._latest: Inbox | None = None
        self.queued: Callable[[], float] = lambda: 0
        """Tells the bytes that are still in the host's queue."""
        self._data_at = -math.inf
        self._backlogged = False
        self._link = Pacer((settings.rate or math.inf) / 8, settings.frame)

    def inbox(self, stream: int, source: int, receivers: int = 1) -> Inbox:
        if (stream, source) not in self.inboxes:
            inbox = Inbox(self.settings, source, stream, self._due, receivers)
            self.inboxes[stream, source] = inbox
        return self.inboxes[stream, source]

    def outbox(self, stream: int, receiver: int) -> Outbox:
        if (stream, receiver) not in self.outboxes:
            self.outboxes[stream, receiver] = Outbox(self.settings, stream, [receiver], self.busy)
        return self.outboxes[stream, receiver]

    def open_group(self, stream: int, others: list[int]) -> Outbox:
        """Start a stream to `others`, and accept their multicasts on streams of the same number."""
        for other in others:
            self.inbox(stream, other, len(others))
        return self.send_to_group(stream, others)

    def send_to_group(self, stream: int, receivers: list[int]) -> Outbox:
        outbox = Outbox(self.settings, stream, receivers, self.busy)
        self.outboxes[stream, wire.GROUP] = outbox
        return outbox

    def forget(self, member: int) -> None:
        """Send it nothing more."""
        for outbox in self.outboxes.values():
            outbox.forget(member)

    def receive(self, packets: Iterable[bytes], now: float) -> None:
        """Take a batch of packets."""
        for header, count, payload in wire.unpack(packets, self.settings.segment):
            self._accept(header, count, payload, now)

    def receive_train(self, train: Train, count: int, now: float) -> None:
        """Take full packets. Those that a reader awaits go straight to its memory."""
        for header, rows in train.runs(count):
            inbox, packets = (
                self.inboxes.get((header.stream, header.source)),
                rows.stop - rows.start,
            )
            place = inbox.landing(header, packets) if inbox and self._is_ours(header) else None
            self._accept(header, packets, train.payload(rows, place), now)

    def _is_ours(self, header: wire.Header) -> bool:
        settings = self.settings
        known = header.source < self.members and header.source != settings.rank
        return known and header.job == settings.job and header.version == wire.VERSION

    def _accept(self, header: wire.Header, count: int, payload: memoryview, now: float) -> None:
        if not self._is_ours(header):
            return
        _, kind, flags, source, _, _, stream, sequence = header
        self.heard[source] = now
        if kind == wire.DATA:
            inbox = self.inboxes.get((stream, source)) or self._new_inbox(header)
            if inbox and 0 < len(payload) <= count * self.settings.segment:
                inbox.on_data(header, count, payload, now)
                self._latest, self._data_at = inbox, now
                if flags & wire.MULTICAST and (group := self.outboxes.get((stream, wire.GROUP))):
                    group.delivered_at = now
        elif kind == wire.ACK:
            outbox = self._outbox_to(source, stream)
            if outbox and (ack := wire.Feedback.parse(sequence, payload)):
                load = OwnTraffic.of(self._link, receiving=now < self._data_at + DUPLEX)
                outbox.on_ack(source, ack, bool(flags & wire.MULTICAST), now, load)
                self.mtu.observe(Path(source, stream, 0), outbox.is_stuck(source), now)
                deaf = source == min(outbox.deaf, default=None)
                self.mtu.observe(Path(source, stream, wire.MULTICAST), deaf, now)
        elif kind == wire.POLL:
            self._answer_poll(header, payload, now)
        elif kind == wire.Kind.PARITY:
            if inbox := self.inboxes.get((stream, source)):
                inbox.on_parity(header, payload, now)
        elif kind == wire.Kind.PIECE:
            packet = self.mtu.on_piece(header, payload)
            if packet and packet[1:2] != bytes([kind]):
                self.receive([packet], now)
        elif kind == wire.Kind.TRIAL:
            self.mtu.on_trial(header, payload)
        elif kind == wire.Kind.FITS:
            self.mtu.on_fits(header, now)
            if (outbox := self._outbox_to(source, stream)) and outbox.is_stuck(source):
                outbox.hurry()  # Its polls have slowed down, and each brings the next trial.
        elif kind == wire.Kind.ALIVE and flags & wire.MULTICAST:
            if (stream, source) in self.inboxes:
                self.greeted.add(stream)
        else:
            self.notices.append((header, bytes(payload)))

    def _outbox_to(self, rank: int, stream: int) -> Outbox | None:
        return self.outboxes.get((stream, rank)) or self.outboxes.get((stream, wire.GROUP))

    def _answer_poll(self, poll: wire.Header, asked: memoryview, now: float) -> None:
        inbox = self.inboxes.get((poll.stream, poll.source)) or self._new_inbox(poll)
        if inbox is None or not wire.is_asked(asked, self.settings.rank):
            return
        group = self.outboxes.get((poll.stream, wire.GROUP))
        # A unicast takes another path than the group's data. While that delivers, what the poll
        # tells of may only have been overtaken, so it is no evidence of a loss.
        if poll.flags & wire.MULTICAST or not group or now > group.delivered_at + OVERTAKING:
            inbox.on_poll(poll.sequence, now)
        else:
            inbox.on_poll(0, now)

    @property
    def waiting(self) -> int:
        """Bytes of the latest stream that have come, and wait behind a gap."""
        return self._latest.waiting if self._latest else 0

    def transmit(self, now: float) -> list[wire.Datagram]:
        """What to send now. Sets `deadline`, the time to call again if nothing happens first."""
        out: list[wire.Datagram] = []
        if not self._due and not self.busy and not self.mtu.out:
            self.deadline = math.inf
            return out
        for inbox in [inbox for inbox in self._due if inbox.deadline <= now]:
            if ack := inbox.acknowledge(now):
                out.append(ack)
                self._link.spend(wire.FRAMING + wire.HEADER.size + len(ack.payload))
        if due := [outbox for outbox in self.busy if outbox.deadline <= now]:
            self._share_link(due, now, out)
        deadlines = [inbox.deadline for inbox in self._due] + [box.deadline for box in self.busy]
        self.deadline = min(deadlines, default=math.inf)
        if self.mtu.narrow:
            whole, out = len(out), self.mtu.fit(out, now)
            self._link.spend((len(out) - whole) * (wire.FRAMING + wire.HEADER.size))
        if self.mtu.out:
            out, self.mtu.out = self.mtu.out + out, []
        return out

    def _share_link(self, due: list[Outbox], now: float, out: list[wire.Datagram]) -> None:
        if self._link.backlog > DEPTH / 4:
            self._link.correct(self.queued(), now)
        for outbox in due:
            outbox.repair(now, self._link, out)
        queue = sorted([(box.urgency, number) for number, box in enumerate(due) if box.unsent.size])
        while queue:
            _, number = heappop(queue)
            if due[number].send(now, self._link, out) and due[number].unsent.size:
                heappush(queue, (due[number].urgency, number))
        for outbox in due:
            outbox.rest(now, self._link, out)
        if not self._backlogged:
            self._link.use = 1.0  # A new transfer is taken to have the link to itself.
        self._backlogged = any(outbox.unsent.size for outbox in self.busy)

    def _new_inbox(self, header: wire.Header) -> Inbox | None:
        # A multicast that nobody here awaits is a stray, meant for a subgroup of other ranks.
        if header.flags & wire.MULTICAST or len(self.inboxes) >= MAX_INBOXES:
            return None
        return self.inbox(header.stream, header.source)
