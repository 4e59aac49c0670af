"""One direction of one link, behind switches and control channels that misbehave by a seed."""

import math
import random
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest

from closcast.controller.events import PortCounts, PortsRead
from closcast.controller.settings import DaemonSettings
from closcast.controller.topology.losses import Losses
from closcast.controller.topology.network import LiveLinks
from closcast.fabric import load_fabric

FABRIC = load_fabric("leafspine:spines=1,leaves=2,hosts=1")
STEP = 0.01


@dataclass
class Link:
    """Rates are frames a second, and the `_every` are mean seconds."""

    seed: int
    loss: float = 0
    rate: float = 5000
    poll: float = 10
    capacity: float = math.inf
    burst_every: float = math.inf
    delay: float = 0
    """The longest that a message takes between the daemon and a switch."""
    stall_every: float = math.inf
    caches: tuple = (0, 0)
    """How often the sender and the receiver bring their counters up to date."""
    counts_early: bool = False
    """The sender counts frames before its queue, those that it drops included."""
    overflow: float = 0
    clear_every: float = math.inf
    flap_every: float = math.inf
    modulus: int = 2**64
    tells_drops: bool = True

    def __post_init__(self):
        self.chance, self.numbers = random.Random(self.seed), np.random.default_rng(self.seed)
        self.network = LiveLinks(FABRIC, DaemonSettings(poll=self.poll))
        self.ends = self.network.trunks[0]
        for dpid, port in self.ends:
            self.network.connected(dpid, {port: True})
        self.losses = Losses(self.network, self._probe, self._ask)
        self.clock = self.now = self.stalled_until = self.down_until = 0.0
        self.counters, self.cached = [[0, 0], [0, 0]], [(0, (0, 0)), (0, (0, 0))]
        self.down, self.up = [deque(), deque()], [deque(), deque()]
        self.queue, self.queued, self.offered = deque(), 0, self.rate
        self.asked, self.polls = set(), [self.chance.uniform(0, self.poll) for _ in self.ends]
        self.probes = 0

    @property
    def share(self):
        return self.network.lossy.get(self.ends[0])

    def run(self, seconds, until=lambda: False):
        """Returns the seconds that it took."""
        began = self.clock
        while self.clock < began + seconds and not until():
            self.clock += STEP
            self._carry()
            for side in 0, 1:
                self._deliver(self.down[side])
            if self._happens(self.stall_every):
                self.stalled_until = self.clock + self.chance.uniform(0, 12)
            if self.clock >= self.stalled_until:
                self._listen()
        return self.clock - began

    def _happens(self, every):
        return self.chance.random() < STEP / every

    def _post(self, channel, action):
        channel.append((self.clock + self.delay * self.chance.random() ** 4, action))

    def _deliver(self, channel):
        while channel and channel[0][0] <= self.clock:
            channel.popleft()[1]()

    def _listen(self):
        self.now += STEP
        for side, (dpid, _) in enumerate(self.ends):
            self._deliver(self.up[side])
            if self.now >= self.polls[side]:
                self.polls[side] += self.poll
                self._ask(dpid, self.now)
        self.losses.tick(self.now, self.network.ports)

    def _ask(self, dpid, now):
        side = [end[0] for end in self.ends].index(dpid)

        def answer():
            frames, dropped = (count % self.modulus for count in self.cached[side][1])
            drops = ((dropped, 0) if side else (0, dropped)) if self.tells_drops else None
            counts = PortCounts(*((frames, 0) if side else (0, frames)), 0, 0, drops)
            self._post(self.up[side], lambda: take({self.ends[side][1]: counts}))

        def take(counts):
            self.asked.remove(dpid)
            self.losses.ports_read(PortsRead(dpid, {}, counts, self.clock), self.now)

        if is_new := dpid not in self.asked:
            self.asked.add(dpid)
            self._post(self.down[side], answer)
        return is_new

    def _probe(self, origin, now, serial):
        assert origin == self.ends[0]
        self.probes += 1
        self._post(self.down[0], lambda: self._enqueue(1, serial))

    def _enqueue(self, count, serial=0):
        """The queue holds two seconds' worth."""
        taken = int(min(count, 2 * self.capacity - self.queued))
        self.queue.append([taken, serial])
        self.queued += taken
        self.counters[0][0] += count * self.counts_early
        self.counters[0][1] += count - taken

    def _carry(self):
        if self._happens(self.burst_every):
            self.offered = self.rate * self.chance.choice([0, 0.1, 1, 3])
        if self._happens(self.flap_every) and self.clock >= self.down_until:
            self.down_until, side = self.clock + self.chance.uniform(0.01, 1), self.seed % 2
            for is_up in False, True:
                change = self.ends[side], is_up, self.now
                self._post(self.up[side], lambda c=change: self.network.port_changed(*c))
            self.up[side][-1] = max(self.up[side][-1][0], self.down_until), self.up[side][-1][1]
        if self._happens(self.clear_every):
            self.counters[self.chance.randrange(2)] = [0, 0]
        self._enqueue(self.numbers.poisson(self.offered * STEP))
        room = self.capacity * STEP
        while self.queue and room >= 1:
            count = int(min(self.queue[0][0], room))
            self._cross(count, self.queue[0][1])
            self.queue[0][0], self.queued, room = (
                self.queue[0][0] - count,
                self.queued - count,
                room - count,
            )
            if not self.queue[0][0]:
                self.queue.popleft()
        for side, every in enumerate(self.caches):
            if self.clock >= self.cached[side][0]:
                self.cached[side] = self.clock + every, tuple(self.counters[side])

    def _cross(self, count, serial):
        self.counters[0][0] += count * (not self.counts_early)
        came = self.numbers.binomial(count, (1 - self.loss) * (self.clock >= self.down_until))
        kept = self.numbers.binomial(came, 1 - self.overflow)
        self.counters[1][0] += kept
        self.counters[1][1] += came - kept
        if kept and serial:
            self._post(self.up[1], lambda: self.losses.heard(*self.ends, serial, self.now))


TROUBLES = {
    "bursts": {"burst_every": 0.3},
    "slow answers": {"delay": 3, "burst_every": 2},
    "stalls": {"stall_every": 5, "burst_every": 1},
    "cached counters": {"caches": (1, 1.1), "burst_every": 5},
    "a stale receiver": {"caches": (0, 5)},
    "a full queue": {"capacity": 4000, "burst_every": 3},
    "counting before the queue": {"capacity": 4000, "counts_early": True, "burst_every": 3},
    "a receiver that overflows": {"overflow": 0.2, "burst_every": 1},
    "drops that are not told": {"overflow": 0.2, "tells_drops": False},
    "cleared counters": {"clear_every": 1, "burst_every": 1},
    "counters that wrap": {"modulus": 2**13, "burst_every": 1},
    "flaps": {"flap_every": 3, "burst_every": 1},
    "few frames": {"rate": 5, "loss": 0.009, "burst_every": 5},
    "loss within the limit": {"loss": 0.009, "burst_every": 1},
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_no_other_trouble_condemns_a_link(trouble):
    for seed in range(3):
        link = Link(seed, poll=1, **TROUBLES[trouble])
        link.run(60, until=lambda link=link: link.share)
        assert link.share is None, seed


@pytest.mark.parametrize("seed", range(20))
def test_nor_do_several_at_once(seed):
    chosen = random.Random(seed).sample(list(TROUBLES.values()), 3)
    link = Link(seed, poll=1, **{key: value for one in chosen for key, value in one.items()})
    link.run(60, until=lambda: link.share)
    assert link.share is None


@pytest.mark.parametrize("loss", [0.02, 0.05, 0.5])
@pytest.mark.parametrize("seed", range(4))
def test_loss_on_a_busy_link_is_found_within_two_polls_and_an_inquiry(seed, loss):
    link = Link(seed)
    link.run(20 + 3 * seed)
    link.loss = loss
    link.run(25, until=lambda: link.share)
    assert link.share == pytest.approx(loss, rel=0.3)


@pytest.mark.parametrize(
    "trouble", ["bursts", "slow answers", "stalls", "cached counters", "a receiver that overflows"]
)
def test_other_trouble_only_delays_the_verdict(trouble):
    link = Link(0, loss=0.05, **TROUBLES[trouble])
    link.run(900, until=lambda: link.share)
    assert link.share


@pytest.mark.parametrize("rate", [0, 1])
def test_a_sound_quiet_link_is_left_alone(rate):
    link = Link(0, rate=rate, poll=1)
    link.run(60)
    assert link.probes == 0


def test_loss_on_a_quiet_link_is_found_in_the_end():
    link = Link(0, loss=0.05, rate=20)
    link.run(300, until=lambda: link.share)
    assert link.share


def test_a_link_stays_lossy_until_probes_pass_and_rests_longer_after_each_relapse():
    link, waits = Link(0, loss=0.02), []
    link.run(60, until=lambda: link.share)
    link.run(120, until=lambda: not link.share)
    assert link.share
    for _ in range(4):
        link.loss = 0
        waits.append(link.run(200, until=lambda: not link.share))
        link.loss = 0.05
        link.run(60, until=lambda: link.share)
    assert waits[0] < 21
    assert waits[1:] == pytest.approx([20 + 10, 40 + 10, 80 + 10], abs=1)
