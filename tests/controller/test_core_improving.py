"""Routes that shorten by themselves once there is room: last of all work, and not for ever."""

import math
import random

import pytest
from simulated_switches import World

from closcast.controller.hosts.reports import RecordType
from closcast.rules.plan.planner import Planner, PlannerWork

ADDRESS = "239.9.9.9"


@pytest.fixture
def world():
    """Groups that took long ways for want of room, which has just appeared."""
    world, rng = World("fattree:k=4", flow_budget=250, poll=0).connect(), random.Random(0)
    hosts = [host.name for host in world.fabric.hosts][1:]
    fillers = [f"f{n}" for n in range(230)]
    fillers = [n for n in fillers if not world.ask(n, "h2", "h1", private=True).refused]
    for n in range(150):
        world.ask(f"g{n}", " ".join(rng.sample(hosts, 3)), "h1")
    world.run()
    world.core.requests.remove(fillers, world.now)
    return world


def addresses(world):
    return [group.address for group in world.core.planner.groups.values()]


def crossings(world):
    return sum(world.walk("h1", address).crossings for address in addresses(world))


def until(world, condition):
    """Returns the seconds that it took."""
    start = world.now
    while not condition():
        world.now += 0 if world.step() else 0.005
        assert world.now < start + 10
    return world.now - start


def test_it_shortens_routes_without_loss_and_then_stops(world):
    before, rng = crossings(world), random.Random(0)
    groups = list(world.core.planner.groups.values())

    def check():
        for group in rng.sample(groups, 3):
            received = world.walk("h1", group.address).received
            assert [received[host] for host in group.receivers] == [1, 1, 1]

    world.after_write = check
    world.run()
    fresh = Planner.load(world.fabric, groups, world.options)
    assert crossings(world) < before
    assert crossings(world) <= 1.05 * sum(fresh.placement(group.name).cost for group in groups)
    assert (world.core.planner.pending, world.core.agenda.deadline) == (None, math.inf)
    assert world.status["settled"]
    edits = world.edits
    world.run(60)
    world.restart()
    world.connect().run(10)
    assert world.edits == edits


def test_a_join_is_served_in_the_midst_of_it(world):
    until(world, lambda: world.core.installer.is_improving)
    world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
    request = world.ask("late", "h9", "h13")
    is_done = world.core.requests.is_done
    assert until(world, lambda: is_done(request) and world.receivers("h16", ADDRESS) == "h5") == 0
    assert world.core.installer.is_improving
    assert world.core.planner.pending is PlannerWork.IMPROVE


def test_a_repair_goes_before_the_rest_of_it(world):
    request = world.ask("bystander", "h16", "h9", weight=9)
    until(world, lambda: world.core.requests.is_done(request) and world.core.installer.is_improving)
    address = world.core.planner.groups["bystander"].address
    hops = world.walk("h9", address).hops
    world.set_link(hops[1].switch, hops[2].switch, up=False)
    assert world.receivers("h9", address) == ""
    assert until(world, lambda: world.receivers("h9", address) == "h16") < 0.1
    assert world.core.planner.pending is not None
    world.run()
    assert world.is_in_step()
    assert world.status["settled"]
