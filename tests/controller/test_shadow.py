"""A shadow that has followed every change makes the same core as one that reads afresh."""

import random
from copy import deepcopy

import pytest
from simulated_switches import World
from trials.sweep import trial_of

from closcast.controller.core import Core
from closcast.controller.groups.declarations import Declaration
from closcast.controller.shadow import OutdatedError, Shadow
from closcast.controller.state.records import flattened
from closcast.fabric import Group


class Standby:
    """It reads now and then, and gets the changes in any order, a few at a time."""

    def __init__(self, world, seed):
        self.world, self.chance = world, random.Random(seed)
        self.followed = 0
        self.start_over()

    def start_over(self):
        world = self.world
        self.seen = flattened(world.saved)
        self.shadow = Shadow(world.told, world.options, world.settings)
        self.shadow.follow(deepcopy(self.seen))
        self.followed = 0

    def catch_up(self):
        now = flattened(self.world.saved)
        keys = [k for k in {**self.seen, **now} if now.get(k) is not self.seen.get(k)]
        self.chance.shuffle(keys)
        keys.sort(key=lambda key: key[0] != "daemon")
        singles, self.seen = sum(kind == "daemon" for kind, _ in keys), now
        pages = [keys[:singles], *(keys[n : n + 3] for n in range(singles, len(keys), 3))]
        try:
            for page in pages:
                self.shadow.follow({key: deepcopy(now.get(key)) for key in page})
            self.followed += len(keys)
        except OutdatedError:
            self.start_over()

    def take_over(self):
        """Returns how many changes the core that it has checked was made from."""
        self.catch_up()
        followed, warm = self.followed, self.summary(self.shadow)
        cold = self.summary(deepcopy(self.world.saved))
        assert all(ours == theirs for ours, theirs in zip(warm, cold, strict=False))
        self.start_over()
        return followed if min(len(warm), len(cold)) > 2 else 0

    def summary(self, saved):
        world = self.world
        core = Core(world.told, world.options, world.settings, saved=saved, secret=b"", now=0)
        planner = core.planner
        known = dict(core.catalog.declared), planner.groups.keys()
        if core.installer.mark:  # It has planned already, which depends on the order of reading.
            return known
        routes = planner.tables, list(planner.occupancy), +planner.reserved, planner.pending
        groups = dict(core.catalog.declared), planner.groups, planner.refused.keys()
        return *known, routes, groups, list(core.installer.moves()), set(core.querier.groups())


def test_following_ends_where_reading_afresh_does():
    checked = 0
    for seed in range(8):
        trial = trial_of(seed)
        trial.attention, standby, step = 0, Standby(trial.world, seed), trial.world.step

        def step_and_follow(standby=standby, step=step):
            nonlocal checked
            is_busy, draw = step(), standby.chance.random()
            if draw < 0.01:
                checked += standby.take_over()
            elif draw < 0.1:
                standby.catch_up()
            return is_busy

        trial.world.step = step_and_follow
        trial.run(4)
    assert checked > 500


def test_a_failure_is_followed_and_another_fabric_is_read_afresh():
    world = World().connect()
    world.core.requests.add([Declaration(Group("g", ("h3", "h5"), ("h1",)))], world.now)
    world.run()
    standby = Standby(world, 0)
    world.set_link("leaf1", "spine1", up=False)
    world.set_link("leaf2", "spine2", up=False)
    world.run(1)
    assert standby.take_over()
    other = World("leafspine:spines=3,leaves=3,hosts=2").connect()
    with pytest.raises(OutdatedError):
        standby.shadow.follow(flattened(other.saved))


def test_routes_without_their_plan_are_not_taken_for_an_empty_state():
    world = World().connect()
    world.core.requests.add([Declaration(Group("g", ("h3",)))], world.now)
    world.run()
    del world.saved["daemon"]["base"]
    with pytest.raises(OutdatedError, match="no plan"):
        world.restart()
