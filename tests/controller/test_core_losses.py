"""What the core does about links that lose some of their frames."""

from dataclasses import replace

import pytest
from simulated_switches import World

from closcast.errors import RefusedError


@pytest.fixture
def world():
    world = World("leafspine:spines=3,leaves=3,hosts=1", poll=1, packet_rate=2000).connect()
    world.feed = "h1", world.add("g", "h2", "h1")
    return world


def carry_until(world, condition):
    for _ in range(30):
        world.carry({world.feed: 2e7}, 0.5)
        if condition():
            return world.run()
    pytest.fail(f"it never came to that: {world.status['problems']}")


def degrade(world, share):
    """The feed's uplink, until the daemon has found out. Returns its spine."""
    spine, known = world.spine_of(*world.feed), len(world.core.network.lossy)
    world.loss["leaf1", spine] = share
    carry_until(world, lambda: len(world.core.network.lossy) > known)
    return spine


def metric(world, name):
    text = world.metrics
    return next(
        float(row.split()[1]) for row in text.splitlines() if row.split()[0] == f"closcast_{name}"
    )


def unused(world):
    fabric = world.core.planner.fabric
    return {
        name for link in fabric.down for name in (fabric.links[link].a, fabric.links[link].b)
    } - {"leaf1"}


def test_traffic_leaves_a_lossy_link_without_a_gap_and_stays_off_it_until_it_is_mended(world):
    reached = []
    world.after_edit = lambda *_: reached.append(world.receivers(*world.feed))
    spine = degrade(world, 0.05)
    assert set(reached) == {"h2"}
    assert world.spine_of(*world.feed) != spine
    [link], [problem] = world.status["links"], world.status["problems"]
    before, share, after = problem.partition(f"{max(world.core.network.lossy.values()):.1%}")
    assert float(share[:-1]) == pytest.approx(5, abs=1.5)
    assert (before, after) == (
        f"the link {link['link']} loses ",
        f" of its frames from leaf1 to {spine}",
    )
    assert link["state"] == "lossy"
    assert metric(world, "links_lossy") == metric(world, 'links_unused{state="lossy"}') == 1

    world.restart()
    edits = world.edits
    world.connect().run(10)
    assert (world.status["links"], world.status["problems"], world.edits) == (
        [link],
        [problem],
        edits,
    )

    world.loss.clear()
    carry_until(world, lambda: not world.status["links"])
    assert (world.status["problems"], unused(world)) == ([], set())


def test_the_mildest_of_a_leafs_lossy_uplinks_stays_in_use(world):
    worst, mildest = degrade(world, 0.4), degrade(world, 0.05)
    assert unused(world) == {worst, mildest}
    last = degrade(world, 0.2)
    assert unused(world) == {worst, last}
    assert world.spine_of(*world.feed) == mildest
    [kept] = [problem for problem in world.status["problems"] if "stays in use" in problem]
    assert mildest in kept
    assert (metric(world, "links_lossy"), metric(world, 'links_unused{state="lossy"}')) == (3, 2)


def test_drains_and_failures_come_before_a_lossy_link(world):
    lossy = degrade(world, 0.1)
    one, other = sorted({"spine1", "spine2", "spine3"} - {lossy})
    world.core.drain(f"leaf1-{one}")
    world.core.drain(f"leaf1-{other}")
    world.run()
    assert unused(world) == {one, other}
    with pytest.raises(RefusedError, match="cut off"):
        world.core.drain(f"leaf1-{lossy}")
    world.core.undrain(f"leaf1-{other}")
    world.run()
    assert unused(world) == {one, lossy}
    world.set_link("leaf1", other, up=False)
    world.run()
    assert (unused(world), world.receivers(*world.feed)) == ({one, other}, "h2")


def test_a_link_that_goes_silent_is_not_called_lossy(world):
    world.carry({world.feed: 2e7}, 3)
    spine = world.spine_of(*world.feed)
    world.loss["leaf1", spine] = 1
    carry_until(world, lambda: world.status["links"])
    assert [link["state"] for link in world.status["links"]] == ["silent"]
    world.loss.clear()
    world.carry({world.feed: 2e7}, 5)
    assert world.status["links"] == []


def test_a_daemon_that_sends_no_probes_forgets_lossy_links(world):
    degrade(world, 0.1)
    world.settings = replace(world.settings, poll=0)
    world.restart()
    assert world.connect().status["links"] == []
