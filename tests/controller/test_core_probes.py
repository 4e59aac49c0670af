"""Links that carry nothing though their ports are up, and good links that only seem so."""

import pytest
from simulated_switches import World


@pytest.fixture
def world():
    world = World().connect()
    world.address = world.add("g", "h3", "h1")
    world.spine = world.spine_of("h1", world.address)
    return world


def let_pass(world, seconds):
    end = world.now + seconds
    while world.now < end:
        if not world.step():
            world.now += 0.01


@pytest.mark.parametrize("moment", [0, 0.25, 0.5, 0.75])
@pytest.mark.parametrize("upwards", [True, False])
def test_a_link_that_is_silent_one_way_is_planned_around_until_it_works(world, moment, upwards):
    let_pass(world, moment)
    world.silent = {("leaf1", world.spine) if upwards else (world.spine, "leaf1")}
    let_pass(world, 2)
    [link] = world.status["links"]
    assert link["state"] == "silent"
    assert link["link"] in world.status["problems"][0]
    assert world.spine_of("h1", world.address) != world.spine

    world.restart()
    edits = world.edits
    world.connect()
    assert (world.status["links"], world.edits) == ([link], edits)

    world.silent = set()
    let_pass(world, 1.2)
    assert (world.status["links"], world.status["problems"]) == ([], [])


def test_a_switch_that_loses_its_packet_ins_keeps_its_links(world):
    world.switches[world.spine].deaf = True
    let_pass(world, 10)
    assert world.status["links"] == []


@pytest.mark.parametrize("name", ["leaf1", "spine1"])
def test_a_switch_that_is_slow_keeps_its_links(world, name):
    world.switches[name].stalled = True
    let_pass(world, 8)
    assert world.switches[name].inbox
    world.switches[name].stalled = False
    let_pass(world, 0.1)
    assert world.status["links"] == []
    assert world.spine_of("h1", world.address) == world.spine


def test_a_daemon_that_was_starved_blames_no_link(world):
    for _ in range(20):
        world.step()
        world.now += 3
        assert world.status["links"] == []
