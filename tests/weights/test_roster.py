"""The roster and the parcels, joined in memory: what is sent, to whom, and what it makes."""

import random
from collections import Counter

import numpy as np
import pytest

from closcast.weights import parcel
from closcast.weights.parcel import END, FRAME, Assembly, DamagedError, Parcel, runs, succeed
from closcast.weights.roster import FRONT, OLD_WHOLES, STEPS, TRACKS, WHOLE, Roster, RosterEntry

PIECES, PIECE = 12, 1024
SIZE = PIECES * PIECE - 100


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(parcel, "PIECE", PIECE)


class Stream:
    """Gives its bytes a few at a time."""

    def __init__(self, data):
        self.rest = bytes(data)

    @property
    def available(self):
        return min(len(self.rest), 400)

    def read_into(self, target):
        target[:], self.rest = self.rest[: len(target)], self.rest[len(target) :]

    def pour(self, assembly):
        while self.rest:
            assembly.read(self)


class Replica(RosterEntry):
    version = assembly = None


class World:
    """In each tick, every track that has something to send sends one piece."""

    def __init__(self, seed=0):
        self.random, self.roster = np.random.default_rng(seed), Roster()
        self.image = self.random.integers(256, size=SIZE, dtype=np.uint8)
        self.published, self.rest, self.sent, self.frozen = {}, {}, Counter(), set()

    def publish(self, share):
        self.image = self.image + (self.random.random(SIZE) < share) * self.noise()
        self.roster.publish(*succeed(self.roster.latest, self.image))
        self.published[self.roster.number] = self.image

    def noise(self):
        return self.random.integers(256, size=SIZE, dtype=np.uint8)

    def join(self):
        self.roster.hear(replica := Replica())
        return replica

    def report(self, replica):
        assembly = replica.assembly
        replica.partial = assembly and assembly.label
        replica.missing = tuple(range(*run) for run in runs(assembly.missing)) if assembly else ()
        self.roster.hear(replica)

    def tick(self):
        roster = self.roster
        for replica in roster.members.keys() - self.frozen:
            if replica.owes_report and replica.track is None:
                self.report(replica)
            if replica.is_idle and roster.has_latest_bytes(replica):
                replica.number = roster.number
        for track in reversed(TRACKS):
            if track not in roster.running and (order := roster.next_order(track)):
                roster.start(track, order)
                self.rest[track] = list(order.indices()), roster.number_of(order.parcel)
                for each in order.members:
                    assert order.parcel.label.base in ("", each.digest)
                    if not each.assembly or each.assembly.label != order.parcel.label:
                        each.assembly = Assembly(order.parcel.label, each.version)
        for track, order in list(roster.running.items()):
            self.send(track, order)

    def send(self, track, order):
        (indices, number), roster = self.rest[track], self.roster
        frame = b"".join(order.parcel.frame(indices.pop(0)))
        self.sent[track] += len(frame)
        members = [m for m in order.members if m in roster.members and m.track == track]
        for each in (each for each in members if each.owes_report):
            if each in self.frozen:
                each.track = None
                continue
            Stream(frame).pour(each.assembly)
            if not each.assembly.missing:
                assert number > each.number
                each.version, each.number, each.assembly = each.assembly.version(), number, None
                each.digest = each.version.digest
                assert np.array_equal(each.version.image, self.published[number])
                self.report(each)
        if not indices or roster.has_newcomers(track):
            roster.finish(track)

    def settle(self):
        """The ticks until all who are awake hold the newest version."""
        for ticks in range(3000):
            if all(map(self.roster.holds_latest, self.roster.members.keys() - self.frozen)):
                return ticks
            self.tick()
        raise AssertionError("some replica never caught up")


@pytest.mark.parametrize("seed", range(20))
def test_whoever_is_awake_ends_with_the_newest_version(seed):
    world, chance = World(seed), random.Random(seed)
    world.publish(0)
    for _ in range(300):
        members, roll = list(world.roster.members), chance.random()
        if roll < 0.08:
            world.publish(chance.choice([0, 0.005, 0.005, 0.005, 0.2, 1]))
        elif roll < 0.13 or not members:
            world.join()
        elif roll < 0.16:
            world.roster.drop(chance.choice(members))
        elif roll < 0.22:
            world.frozen ^= {chance.choice(members)}
        world.tick()
        assert sum(step.cost for step in world.roster._steps.values()) <= 1.01 * SIZE
        assert len(world.roster._begun) <= OLD_WHOLES
    world.settle()
    world.frozen.clear()
    world.settle()


def test_a_version_travels_once_and_never_costs_more_than_the_whole():
    world, whole = World(), SIZE + PIECES * FRAME.size
    for _ in range(5):
        world.join()
    for share, most in (0, whole), (0.005, whole / 10), (0, 0), (0.6, whole), (1, whole):
        world.sent.clear()
        world.publish(share)
        world.settle()
        assert world.sent.total() == world.sent[FRONT] <= most


def test_latecomers_cut_in_and_the_front_goes_on_meanwhile():
    world = World()
    early = world.join()
    world.publish(0)
    world.settle()
    world.join()
    for _ in range(3):
        world.tick()
    late = [world.join(), world.join()]
    world.tick()
    world.publish(0.005)
    for _ in range(PIECES):
        world.tick()
    assert early.number == 2 and [each.number for each in late] == [1, 1]
    world.settle()
    assert world.sent[WHOLE] <= (PIECES + 4) * (PIECE + FRAME.size)
    assert 0 < world.sent[STEPS] < SIZE / 5


@pytest.mark.parametrize("share", [0.005, 1])
def test_a_latecomer_catches_up_with_a_trainer_that_keeps_the_front_busy(share):
    world = World()
    world.join()
    for tick in range(20 * PIECES):
        if tick % PIECES == 0:
            world.publish(share)
        if tick == 3 * PIECES + 5:
            late = world.join()
        world.tick()
    assert late.number >= (17 if share < 1 else 19)


def test_numbers_go_on_from_the_highest_that_a_subscriber_holds():
    world = World()
    world.roster.hear(Replica(number=7, digest="old"))
    world.publish(0)
    assert world.roster.number == 8
    world.roster.hear(Replica(number=8, digest="another publisher's"))
    world.published[9] = world.image
    world.settle()
    assert [each.number for each in world.roster.members] == [9, 9]


def test_no_damage_to_a_stream_goes_unnoticed():
    world = World()
    world.publish(0)
    base = world.roster.latest
    image = world.image.copy()
    image[:PIECE], image[PIECE::50] = 1, 2
    version, pieces = succeed(base, image)
    step = Parcel(2, Parcel.whole(2, version).label._replace(base=base.digest), pieces)
    good = b"".join(part for index in range(PIECES) for part in step.frame(index)) + END
    made = 0
    for place in [None, *range(FRAME.size), *range(PIECE, len(good), 3)]:
        bad, assembly = bytearray(good), Assembly(step.label, base)
        if place is not None:
            bad[place] ^= 1 << place % 8
        try:
            Stream(bad).pour(assembly)
            assert assembly.missing or np.array_equal(assembly.version().image, image)
            made += not assembly.missing
        except DamagedError:
            assert place is not None
    assert 0 < made < 50 and np.array_equal(base.image, world.image)
