"""The receiving end of a stream: puts packets in order, and decides when to acknowledge.

Feedback is sparse, since a multicast multiplies it. A receiver speaks once in each *stride* of
packets, at a phase of its own; when a gap has lasted a while, unless a repair that another asked
for comes first; and when the sender asks.
"""

from __future__ import annotations

import math

from closcast.agent import wire
from closcast.agent.parity import BLOCK, PARITIES, Block, decode
from closcast.agent.retained import Burst, Retained
from closcast.agent.settings import Settings
from closcast.agent.streams import ByteQueue

REORDERING = 0.001
SPREAD = 50e-6
"""Seconds for each receiver, over which answers to one multicast are spread."""
_MENDED = wire.Header(wire.VERSION, wire.DATA, wire.MULTICAST, 0, 0, 0, 0, 0)
_GOLDEN = (math.sqrt(5) - 1) / 2


class Inbox:
    def __init__(
        self, settings: Settings, source: int, stream: int, due: set[Inbox], receivers: int = 1
    ) -> None:
        """It adds itself to `due` whenever it has a deadline."""
        self.source = source
        self.stream = stream
        self.received = 0
        self.available = 0
        self.deadline = math.inf
        self._settings = settings
        self._due = due
        self._spread = SPREAD * receivers if receivers > 16 else 0.0
        self._ready = ByteQueue()
        self._ends: list[int] = []
        """For each piece in `_ready`, the packet after it."""
        self._expected: memoryview | None = None
        self._early: dict[int, memoryview] = {}
        self._shared = receivers > 1
        self._recent = Retained(settings.segment)
        self._blocks: dict[int, Block] = {}
        """Those with too few parities so far, by their first packet."""
        self._gap_seen = -math.inf
        self._consumed = self._highest = self._landed = self._stride = 0
        self._told_consumed = 0
        self._repairs = 0
        self._urgent: list[int] = []
        self._arrived: float | None = None
        self._heard_group = False
        self._answer_at = self._gap_at = math.inf

    def read_into(self, target: memoryview) -> None:
        self._ready.take_into(target)  # What has landed is copied onto itself, which is free.
        if self._expected:
            self._expected = self._expected[len(target) :] or None
        self._was_read()

    def expect(self, target: memoryview | None) -> None:
        self._expected = target

    def landing(self, header: wire.Header, count: int) -> memoryview | None:
        """The reader's own memory for these full packets, if they are the next that it awaits."""
        if self._expected is None or header.kind != wire.DATA or header.sequence != self.received:
            return None
        place = self._expected[self._ready.size :]
        if self._early or len(place) < count * self._settings.segment or self._lossy:
            return None
        self._landed = self.received + count
        return place

    @property
    def waiting(self) -> int:
        """Bytes that have come, and wait behind a gap."""
        return len(self._early) * self._settings.segment

    def skip(self, expected: bytes) -> bool:
        if found := self._ready.skip(expected):
            self._was_read()
        return found

    def on_data(self, header: wire.Header, count: int, payload: memoryview, now: float) -> None:
        first, end = header.sequence, header.sequence + count
        if end > self._consumed + self._settings.capacity:
            return
        if header.flags & wire.MULTICAST:
            self._heard_group = True
        if first == self.received and not self._early:
            self._deliver(payload, end)
        elif end > self.received:
            self._reorder(first, count, payload)
        if end > self._highest:
            self._advance(first, end, header.stride or 1, now)
        elif (repairs := self._repairs + count) < header.stride:
            self._repairs = repairs
        else:
            self._answer_by(now)
        if header.flags & wire.URGENT and self._consumed <= first and first not in self._urgent:
            self._urgent.append(first)
            self._urgent.sort()
        if self._blocks:
            self._mend(range(first, end), now)

    def on_parity(self, header: wire.Header, payload: memoryview, now: float) -> None:
        (index, count), first, settings = (
            divmod(header.stride, 256),
            header.sequence,
            self._settings,
        )
        if count > BLOCK or index >= PARITIES or len(payload) != settings.segment:
            return
        packets = range(first, first + count)
        self._heard_group, self._gap_seen = True, max(self._gap_seen, self.received)
        if not count or not self.received < packets.stop <= self._consumed + settings.capacity:
            return
        if len(self._read_since(first)) < (self.received - first) * settings.segment:
            return  # They went straight to the reader's memory.
        block = self._blocks.setdefault(first, Block(packets))
        if block.packets == packets:
            block.parities[index] = payload
            self._mend(packets, now)

    def on_poll(self, sent: int, now: float) -> None:
        if sent <= self._consumed + self._settings.capacity:
            if sent > self._highest:
                self._highest, self._arrived = sent, None
            self._answer_by(now + self._jitter())

    def acknowledge(self, now: float) -> wire.Datagram | None:
        """Call at the deadline. None if the gap that set it has been filled since."""
        if self.received == self._highest:
            self._gap_at = math.inf
            if now < self._answer_at:
                self._schedule()
                return None
        delay = None if self._arrived is None else now - self._arrived
        ack = wire.Feedback(self.received, self._consumed, self._highest, delay, self._gaps())
        flags = wire.MULTICAST if self._heard_group else 0
        self._heard_group, self._repairs = False, 0
        self._told_consumed = self._consumed
        self._urgent = [packet for packet in self._urgent if packet >= self._consumed]
        self.deadline = self._answer_at = self._gap_at = math.inf
        self._due.discard(self)
        return self._settings.control(
            wire.Kind.ACK, self.source, self.stream, self.received, ack.body(), flags
        )

    def _was_read(self) -> None:
        self.available = self._ready.size
        if finished := len(self._ends) - len(self._ready.pieces):
            self._consumed = self._ends[finished - 1]
            del self._ends[:finished]
            opened = self._consumed - self._told_consumed >= self._settings.capacity // 4
            if opened or (self._urgent and self._consumed > self._urgent[0]):
                self._answer_by(0.0)

    @property
    def _lossy(self) -> bool:
        """Parity is likely, and needs copies that the reader cannot overwrite."""
        return self._shared and self.received < self._gap_seen + self._settings.capacity

    def _deliver(self, payload: memoryview, end: int) -> None:
        if end <= self._landed:
            self._recent.bursts.clear()
        elif self._shared:
            self._recent.bursts.append(Burst(self.received, payload))
            self._recent.forget_before(end - BLOCK)
        self._ready.put(payload)
        self.available = self._ready.size
        self._ends.append(end)
        self.received = end

    def _reorder(self, first: int, count: int, payload: memoryview) -> None:
        segment = self._settings.segment
        for index in range(max(0, self.received - first), count):
            self._early.setdefault(first + index, payload[index * segment : (index + 1) * segment])
        stalled = self._highest - self.received
        while self.received in self._early:
            self._deliver(self._early.pop(self.received), self.received + 1)
        # A sender that a long gap has held at the buffer's end must hear that it is closed.
        if stalled >= self._settings.capacity // 2 > self._highest - self.received:
            self._answer_by(0.0)

    def _missing(self, block: Block) -> list[int]:
        return [each for each in block.packets if each >= self.received and each not in self._early]

    def _mend(self, news: range, now: float) -> None:
        """Rebuild the blocks among these packets that now have enough parities."""
        for first, block in list(self._blocks.items()):
            touched = (
                first in self._blocks and first < news.stop and news.start < block.packets.stop
            )
            if touched and len(missing := self._missing(block)) <= len(block.parities):
                del self._blocks[first]
                if missing:
                    self._rebuild(block, missing, now)

    def _rebuild(self, block: Block, missing: list[int], now: float) -> None:
        first, segment = block.packets.start, self._settings.segment
        read = self._read_since(first)
        known = dict(enumerate(read[at : at + segment] for at in range(0, len(read), segment)))
        known |= {each - first: self._early[each] for each in block.packets if each in self._early}
        if len(known) + len(missing) < len(block.packets) or any(
            len(packet) != segment for packet in known.values()
        ):
            return  # Only a stray parity covers a short packet.
        data = decode(len(block.packets), known, block.parities)
        for packet in missing:
            at, header = (packet - first) * segment, _MENDED._replace(sequence=packet)
            mended = memoryview(bytes(data[at : at + segment]))
            self.on_data(header._replace(stride=self._stride), 1, mended, now)

    def _read_since(self, first: int) -> memoryview:
        """What it has kept of the packets from this one to the first gap."""
        pieces = self._recent.packets(first, self.received) if first < self.received else []
        return memoryview(b"".join(pieces))

    def _advance(self, first: int, end: int, stride: int, now: float) -> None:
        self._stride = stride
        if first > self._highest:
            self._gap_seen = first
            self._gap_at = min(self._gap_at, now + REORDERING + self._jitter())
            self._schedule()
        phase = self._settings.rank
        if (end + phase) // stride > (self._highest + phase) // stride:
            self._answer_by(now)
        self._highest, self._arrived = end, now

    def _gaps(self) -> list[range]:
        """What is still needed. Each parity in hand stands for one of its block's first losses."""
        gaps, start, had = [], self.received, list(self._early)
        for block in self._blocks.values():
            had += self._missing(block)[: len(block.parities)]
        for packet in (*sorted(packet for packet in had if packet < self._highest), self._highest):
            if packet > start:
                gaps.append(range(start, packet))
            start = packet + 1
        return gaps[: wire.MAX_GAPS]

    def _jitter(self) -> float:
        """A wait that differs between ranks and from gap to gap, with no random state."""
        return self._spread * ((self._settings.rank + self._highest) * _GOLDEN % 1)

    def _answer_by(self, when: float) -> None:
        self._answer_at = min(self._answer_at, when)
        self._schedule()

    def _schedule(self) -> None:
        self.deadline = min(self._answer_at, self._gap_at)
        if self.deadline < math.inf:
            self._due.add(self)
        else:
            self._due.discard(self)
