"""The sending end of a stream, to one receiver or to a group.

Packets are kept until every receiver has them. New ones leave as the slowest receiver's buffer,
the smallest congestion window and the pacers allow. A packet that several receivers miss is
repaired by multicast, and different receivers' losses by parities. A lone loss, or one that a
receiver misses again, goes by unicast. A receiver that multicast has stopped reaching is *deaf*,
and gets copies of its own until it hears the group again. Silence is never taken for loss: the
sender polls, and repairs what is reported.
"""

from __future__ import annotations

import math
from collections import deque
from functools import partial

from closcast.agent import wire
from closcast.agent.bursts import burst_limit
from closcast.agent.congestion import LOSS_MEMORY, YIELD, OwnTraffic, Window
from closcast.agent.inbox import SPREAD
from closcast.agent.pacing import LONGEST_NAP, Pacer, burst_at
from closcast.agent.parity import BLOCK, PARITIES, Block, encode
from closcast.agent.receiver import Receiver
from closcast.agent.retained import Burst, Retained
from closcast.agent.settings import Settings
from closcast.agent.streams import ByteQueue, Turn

UNSENT_BYTES, LENT_BYTES = 512 << 10, 2 << 20
GATHER = 0.002
"""Seconds that a multicast's repair waits, in case others miss the packet too."""
SLACK, LOSSY_SLACK = 0.02, 0.008
"""Seconds allowed for a napping or busy receiver to answer. Fewer, if a loss is as likely."""
IDLE = 0.04
"""Seconds without anything to send, after which the sender asks whether all has arrived."""
LONGEST_WAIT, SLOWEST_FABRIC = 1.0, 5.0
GROUP_POLLS = 3
DEAF_AFTER = 3


class Outbox:
    def __init__(
        self, settings: Settings, stream: int, receivers: list[int], busy: dict[Outbox, None]
    ) -> None:
        """It adds itself to `busy`, an ordered set, whenever it has work."""
        self.stream = stream
        self.copies = 0
        """Addresses that a packet for the group goes to. 0 if there is no group."""
        self.deaf: set[int] = set()
        self.delivered_at = -math.inf
        """When the group last brought this rank data from another."""
        self.deadline = math.inf
        self.sent = 0
        self.repairs = 0
        self._settings = settings
        self._busy = busy
        self._receivers = {rank: Receiver(Window(len(receivers), settings)) for rank in receivers}
        self._pacer = Pacer(math.inf, settings.frame)
        self.unsent = ByteQueue()
        self._written = 0
        self._starting = False
        self._turns: deque[tuple[int, Turn]] = deque()
        """The turn of each unsent write, with the stream's length at its end."""
        self._kept = Retained(settings.segment)
        self._wanted: dict[int, set[int]] = {}
        self._wanted_since = 0.0
        self._blocks: list[Block] = []
        """Those that parity has been made for. No two overlap."""
        self._confirm_at = 0
        """The stream's length when word was last asked for."""
        self._confirm_up_to = 0
        self._crowd = self._rivals = 1.0
        self._others = 0.0
        self._active_at = self._served_at = 0.0
        self._polls = 0
        self._parting = False
        self._repaired_at = -math.inf
        """The packets that had been sent at the last repair."""
        self._survey()

    def write(self, data: memoryview, turn: Turn, *, lent: bool = False) -> int:
        room = LENT_BYTES if lent else UNSENT_BYTES
        size = min(len(data), room - self.unsent.size)
        if size < len(data):
            if size < room // 2:
                return 0
            size -= (self.unsent.size + size) % self._settings.segment  # Split no packet.
        self._starting |= not self.unsent.size
        self.unsent.put(data[:size] if lent else memoryview(bytes(data[:size])))
        self._written += size
        self._turns.append((self._written, turn))
        self._take_turn()
        self._wake()
        return size

    def confirm(self) -> None:
        if self.unsent.size:
            self._confirm_at = self._written
        else:
            self._confirm_up_to, self._stale = self.sent, True
            self.hurry()

    def hurry(self) -> None:
        """Poll now, rather than wait for acknowledgements that come in their own time."""
        self._active_at, self._polls = -math.inf, 0
        self._wake()

    def leave_room(self, senders: float) -> None:
        """Pace as if its crowd had so many more senders, which serve another call."""
        self._others, self._stale, self.deadline = senders, True, 0.0

    def part(self, rank: int) -> None:
        """A rank leaves. If it is of the group, the group may go too, and carry no more polls."""
        if rank == self._settings.rank or rank in self._receivers:
            self._parting, self.deadline = True, 0.0

    @property
    def done(self) -> bool:
        if self._stale:
            self._survey()
        return not self.unsent.size and self._consumed >= self._confirm_up_to

    def laggards(self) -> list[int]:
        needed = self._confirm_up_to
        if self.unsent.size:
            needed = max(needed, self.sent + 1 - self._settings.capacity)
        return [
            rank
            for rank, receiver in self._receivers.items()
            if receiver.received < self.sent or receiver.consumed < needed
        ]

    def is_stuck(self, rank: int) -> bool:
        """Whether the rank answers, but no repair reaches it."""
        return rank in self._receivers and self._receivers[rank].stuck

    def forget(self, rank: int) -> None:
        """Stop serving a rank that has left."""
        if self._receivers.pop(rank, None):
            self.deaf.discard(rank)
            self._stale, self.deadline = True, 0.0

    def on_ack(
        self, rank: int, ack: wire.Feedback, heard_group: bool, now: float, load: OwnTraffic
    ) -> None:
        receiver = self._receivers.get(rank)
        if receiver is None or ack.highest > self.sent or ack.received < receiver.received:
            return
        if ack.received > receiver.received or ack.consumed > receiver.consumed:
            self._active_at, self._polls = max(now, self._active_at), 0
        if ack.highest > receiver.highest and ack.delay is not None:
            burst = self._kept.holding(ack.highest - 1)
            rtt = max(1e-6, now - burst.sent_at - ack.delay)
            receiver.window.measured(rtt, burst.backlog, load)
        receiver.learn(ack, heard_group or not self.copies, self.sent, self._rivals)
        if receiver.unheard >= DEAF_AFTER:
            self.deaf.add(rank)
        else:
            self.deaf.discard(rank)
        for packet in receiver.repairs_due(ack.gaps, self._rivals, now):
            if not self._wanted:
                self._wanted_since = now
            self._wanted.setdefault(packet, set()).add(rank)
        self._stale = True
        self._wake()

    def repair(self, now: float, link: Pacer, out: list[wire.Datagram]) -> None:
        """At the deadline, call this, then `send`, then `rest`. Each adds packets to `out`."""
        if self._stale:
            self._survey()
        if self._blocks:
            self._blocks = [each for each in self._blocks if each.packets.stop > self._received]
        if self._wanted and now >= self._repair_at():
            self._repair(now, link, out)

    @property
    def urgency(self) -> tuple[float, float]:
        """Least first: the step of the oldest unsent bytes, and when it last had the link."""
        return (self._turns[0][1].step if self._turns else math.inf), self._served_at

    def send(self, now: float, link: Pacer, out: list[wire.Datagram]) -> bool:
        """Send one burst of new packets, if any may leave."""
        segment, frame = self._settings.segment, self._settings.frame
        if not self.unsent.size or self.sent >= self._edge:
            return False
        if self._starting and self._crowd > 1:
            # Senders that began with equal bursts would keep sending them at the same moments.
            first_burst = 1 + self._settings.rank % (self._pacer.burst // frame)
            self._pacer.restart(first_burst * frame + 1, now)
        self._starting = False
        allowed = min(link.allowance(now), self._pacer.allowance(now), 1 << 30)
        if allowed < frame:
            return False
        targets = [wire.GROUP, *self.deaf] if self.copies else list(self._receivers)
        affordable = max(1, int(allowed) // (frame * max(1, len(targets), self.copies)))
        count = min(affordable, self._edge - self.sent, self._settings.train)
        # Joining pieces copies them, so only one burst may span several.
        count = min(count, max(len(self.unsent.pieces[0]) // segment, burst_limit(segment)))
        size = min(self.unsent.size, count * segment)
        if 0 < (ahead := self._confirm_at - self._written + self.unsent.size) <= size:
            if ahead > segment:  # A burst has one set of flags, so the urgent packet goes alone.
                size = (ahead - 1) // segment * segment
            else:
                size, self._confirm_up_to = min(size, segment), self.sent + 1
        payload, count = self.unsent.take(size), -(-size // segment)
        self._emit(targets, self.sent, payload, link, out)
        self._kept.bursts.append(Burst(self.sent, payload, now, link.backlog))
        self._pacer.spend(size + count * (frame - segment))
        self.sent += count
        self._active_at, self._served_at = now + link.backlog, now
        if self.sent == self._confirm_up_to and self._lossy:
            self.hurry()  # The last packet may be lost too, and no later one would show that.
        while self._turns and self._turns[0][0] <= self._written - self.unsent.size:
            self._turns.popleft()
        self._take_turn()
        return True

    def rest(self, now: float, link: Pacer, out: list[wire.Datagram]) -> None:
        """Poll if it is time, and set the next deadline."""
        deadline = self._poll(now, link, out)
        if self._wanted:
            deadline = min(deadline, max(self._repair_at(), link.refilled()))
        if self.unsent.size and self.sent < self._edge:
            frames = -(-self.unsent.size // self._settings.segment) * self._settings.frame + 1
            deadline = min(deadline, max(link.refilled(frames), self._pacer.refilled(frames)))
        self.deadline = deadline
        if deadline == math.inf:
            del self._busy[self]

    @property
    def _lossy(self) -> bool:
        return self.sent < self._repaired_at + LOSS_MEMORY

    def _wake(self) -> None:
        self.deadline = 0.0
        self._busy[self] = None

    def _take_turn(self) -> None:
        if self._turns and self._turns[0][1].crowd != self._crowd:
            self._crowd = self._turns[0][1].crowd
            # Where the rate is known, pacing shares the link out, and the window need not.
            self._rivals = 1 if self._settings.rate else self._crowd
            self._survey()

    def _survey(self) -> None:
        """Sum up the receivers, once for a batch of acknowledgements."""
        settings, receivers = self._settings, self._receivers.values()
        received = consumed = edge = window = 1 << 64
        rtt = path = 0.0
        for receiver in receivers:
            own = receiver.window.share(self._rivals)
            window, edge = min(window, own), min(edge, receiver.highest + own - receiver.repairing)
            received, consumed = min(received, receiver.received), min(consumed, receiver.consumed)
            rtt, path = max(rtt, receiver.window.rtt), max(path, receiver.window.path)
        self._received, self._consumed, self._path = received, consumed, path
        self._congested = window < BLOCK // 2
        self._edge = min(edge, consumed + settings.capacity)
        self._stride = min(0xFFFF, max(window // 3, min(len(receivers), window // 2)))
        yields = self._crowd == 1 and any(receiver.window.contested for receiver in receivers)
        share = (
            (settings.rate or math.inf)
            / 8
            * (YIELD if yields else 1 / (self._crowd + self._others))
        )
        self._pacer.rate = min(share, 2 * window * settings.frame / max(rtt, 1e-6))
        self._pacer.burst = burst_at(share, settings.frame) * settings.frame
        if received >= self.sent:
            self._kept.bursts.clear()
        else:
            self._kept.forget_before(received)
        self._stale = False

    def _repair_at(self) -> float:
        gathered = self._wanted_since + (GATHER if self.copies else 0)
        return max(gathered, self._reported_at(min(self._wanted)))

    def _reported_at(self, packet: int) -> float:
        """When all the losses of this packet's block will be known, and can share parities."""
        if not 0 < self.copies < len(self._receivers) or self._congested or packet < self._received:
            return 0.0
        end = packet - packet % BLOCK + BLOCK
        if self.sent < min(end, self._edge) and self.unsent.size:
            return self._served_at + LONGEST_WAIT
        last = self._kept.holding(min(end, self.sent) - 1)
        naps = LONGEST_NAP if self._settings.rate and self.unsent.size else 0.0
        answers = self._path + naps + GATHER + SPREAD * len(self._receivers)
        return last.sent_at + last.backlog + answers

    def _repair(self, now: float, link: Pacer, out: list[wire.Datagram]) -> None:
        waiting, frame = deque(sorted(self._wanted)), self._settings.frame
        while waiting and now >= self._reported_at(waiting[0]) and link.allowance(now) >= frame:
            block = self._block_of(waiting[0]) if self.copies else None
            packets = [waiting.popleft()]
            while block and waiting and waiting[0] in block.packets:
                packets.append(waiting.popleft())
            needs = {packet: needy for packet in packets if (needy := self._take_wanted(packet))}
            mended = self._mend(block, needs, now, link, out) if block else set()
            for packet, needy in needs.items():
                if rest := {r: each for r, each in needy.items() if (r, packet) not in mended}:
                    self._resend(packet, rest, link, out)
                self._active_at, self._repaired_at = now + link.backlog, self.sent
                for receiver in needy.values():
                    receiver.repaired_at[packet] = now + link.backlog

    def _take_wanted(self, packet: int) -> dict[int, Receiver]:
        return {
            rank: receiver
            for rank in self._wanted.pop(packet)
            if (receiver := self._receivers.get(rank)) and packet in receiver.missing
        }

    def _block_of(self, packet: int) -> Block | None:
        """None for a packet that parity cannot cover: a short one, or one marked URGENT."""
        first, urgent = packet - packet % BLOCK, self._confirm_up_to - 1
        end = min(first + BLOCK, self.sent)
        if packet == urgent or packet < self._received:
            return None
        for block in (*self._blocks, Block(range(urgent, urgent + 1))):
            if packet in block.packets:
                return block
            if packet < block.packets.start:
                end = min(end, block.packets.start)
            else:
                first = max(first, block.packets.stop)
        packets = self._kept.full_run(packet, range(max(first, self._received), end))
        return Block(packets) if packets else None

    def _mend(
        self,
        block: Block,
        needs: dict[int, dict[int, Receiver]],
        now: float,
        link: Pacer,
        out: list[wire.Datagram],
    ) -> set[tuple[int, int]]:
        """Send the parities that several receivers need. Returns the losses that they mend."""
        losses: dict[int, list[int]] = {}
        for packet, needy in needs.items():
            for rank in (rank for rank, receiver in needy.items() if receiver.hears(packet)):
                losses.setdefault(rank, []).append(packet)
        coming = {rank: self._receivers[rank].parities_coming(block, now) for rank in losses}
        lacks = sorted((len(losses[rank]) - coming[rank] for rank in losses), reverse=True)
        # A parity that serves one receiver would cost every link what a unicast costs a few.
        count = max([0, *lacks[self.copies :]])
        if 2 * count > len(needs):
            count = 0  # The packets themselves are nearly as few, and each helps at once.
        count = min(count, PARITIES - len(block.sent))
        for _ in range(count):
            self._send_parity(block, now, link, out)
        return {
            (rank, packet)
            for rank, packets in losses.items()
            for packet in packets[: coming[rank] + count]
        }

    def _send_parity(self, block: Block, now: float, link: Pacer, out: list[wire.Datagram]) -> None:
        settings, packets, index = self._settings, block.packets, len(block.sent)
        if not index:
            data = b"".join(self._kept.packets(packets.start, packets.stop))
            block.parities = encode(data, settings.segment)
            self._blocks.append(block)
        place = (wire.GROUP, self.stream, packets.start)
        stride = index << 8 | len(packets)
        out.append(settings.control(wire.Kind.PARITY, *place, block.parities[index], stride=stride))
        link.spend(settings.frame * self.copies)
        block.sent.append((self.sent, now + link.backlog))
        self.repairs += 1

    def _resend(
        self, packet: int, needy: dict[int, Receiver], link: Pacer, out: list[wire.Datagram]
    ) -> None:
        hopeful = [rank for rank, receiver in needy.items() if receiver.hears(packet)]
        targets = list(needy)
        if 0 < self.copies < len(hopeful):
            targets = [wire.GROUP, *needy.keys() - hopeful]
        self._emit(targets, packet, self._kept.packets(packet, packet + 1)[0], link, out)
        self.repairs += len(targets)

    def _emit(
        self,
        targets: list[int],
        first: int,
        payload: memoryview,
        link: Pacer,
        out: list[wire.Datagram],
    ) -> None:
        settings = self._settings
        urgent = wire.URGENT if first + 1 == self._confirm_up_to else 0
        count = -(-len(payload) // settings.segment)
        framed = len(payload) + count * (settings.frame - settings.segment)
        for target in targets:
            flags = urgent | (wire.MULTICAST if target == wire.GROUP else 0)
            identity = (settings.rank, self._stride, settings.job, self.stream)
            header = wire.Header(wire.VERSION, wire.Kind.DATA, flags, *identity, first)
            out.append(wire.Datagram(target, self.stream, header, payload))
            link.spend(framed * (self.copies if target == wire.GROUP else 1))

    def _poll(self, now: float, link: Pacer, out: list[wire.Datagram]) -> float:
        """Ask the laggards for news if it is overdue. Says when to look again."""
        blocked = self.unsent.size and self.sent >= self._edge
        expecting = blocked or self._consumed < self._confirm_up_to
        if not expecting and (self.unsent.size or self._received >= self.sent):
            return math.inf
        # A poll follows the data, so an early one does no harm. In mid-transfer it only adds ACKs.
        slack = LOSSY_SLACK if self._lossy and not blocked else SLACK
        wait = (2 if blocked else 1) * self._path + slack + SPREAD * len(self._receivers)
        wait += 0 if expecting else IDLE
        if now >= self._next_poll(wait):
            out += self._polls_for(self.laggards())
            self._active_at, self._polls = now + link.backlog, min(self._polls + 1, 20)
        return self._next_poll(wait)

    def _next_poll(self, wait: float) -> float:
        if self._crowd == 1 or not self.copies or self._lossy or self._parting:
            return self._active_at + min(LONGEST_WAIT, wait * 1.5**self._polls)
        # A crowd's multicasts can queue for seconds in a slow switch, and polls would add to that.
        # If the others' data still came so long after ours left, ours may be as slow again.
        slowness = min(max(0.0, self.delivered_at - self._served_at), SLOWEST_FABRIC)
        since = max(self._active_at, self.delivered_at + slowness)
        return since + min(SLOWEST_FABRIC, wait * 10**self._polls)

    def _polls_for(self, ranks: list[int]) -> list[wire.Datagram]:
        """A poll follows the data through the group. Unicast is for when that seems broken."""
        poll = partial(
            self._settings.control, wire.Kind.POLL, stream=self.stream, sequence=self.sent
        )
        overdue = self._polls >= GROUP_POLLS
        to_rank = partial(poll, flags=wire.URGENT if overdue else 0)
        if not self.copies or not ranks:
            return [to_rank(rank) for rank in ranks]
        alone = ranks if overdue else self.deaf.intersection(ranks)
        to_group = poll(wire.GROUP, body=wire.asking(ranks), flags=wire.MULTICAST)
        return [to_group, *map(to_rank, alone)]
