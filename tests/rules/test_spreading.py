"""Groups spread over each direction of each link, by their traffic and the links' rates."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from rules.rig import Rig, hosts
from trials.promises import copies

from closcast import Fabric, Group, load_fabric
from closcast.rules.walk import Walker

SMALL = load_fabric("leafspine:spines=2,leaves=2,hosts=4,rate=10Mbit")
WIDE = load_fabric("leafspine:spines=4,leaves=8,hosts=4")


def feed(sender, receiver, weight=1):
    return Group(f"{sender}-{receiver}", hosts(receiver), hosts(sender), weight=weight)


def loads(rig, weights=None):
    """What walking each one-sender group puts on each port between switches."""
    fabric, load = rig.planner.fabric, Counter()
    for group in rig.wanted.values():
        for (switch, port), count in copies(Walker(fabric, rig.installed), group).items():
            if fabric.is_switch(max(fabric.ends[fabric.ports[fabric.index[switch]][port]])):
                load[switch, port] += count * (weights or {}).get(group.name, group.weight)
    return load


def scattered(count, seed=0):
    rng, everyone = random.Random(seed), [host.name for host in WIDE.hosts]
    for n in range(count):
        sender, *receivers = rng.sample(everyone, 5)
        yield Group(f"g{n}", tuple(receivers), (sender,), weight=rng.randint(1, 10))


def test_each_direction_counts_by_itself():
    rig = Rig(SMALL)
    for pair in (1, 5), (5, 1), (2, 6), (6, 2):
        rig.put(feed(*pair))
    assert max(loads(rig).values()) == 1


def test_a_slow_spine_gets_its_share_and_no_more():
    links = [replace(x, rate=1e6 if "spine2" in (x.a, x.b) else x.rate) for x in SMALL.links]
    groups = [replace(feed(1, 5, 100), name=f"g{n}") for n in range(44)]
    load = loads(Rig(Fabric(SMALL.switches, SMALL.hosts, links), groups))
    assert 200 <= sum(n for (switch, _), n in load.items() if switch == "spine2") <= 400


@pytest.mark.parametrize("seed", range(3))
def test_the_fullest_link_is_near_its_bound_and_is_what_the_walk_finds(seed):
    rig = Rig(WIDE, list(scattered(200, seed)))
    fullest = rig.planner.fullest()
    assert fullest.traffic == pytest.approx(1000 * max(loads(rig).values()))
    assert fullest.bound <= fullest.traffic <= 1.03 * fullest.bound


def test_groups_spread_again_without_loss_after_every_spine_was_drained():
    rig = Rig(WIDE, list(scattered(80)))
    fresh = max(loads(rig).values())
    for spine in range(1, 5):
        rig.watched = spine == 4
        rig.rest(rig.set_down(drained=WIDE.ports[WIDE.node(f"spine{spine}")].values()))
        assert not rig.rest(rig.set_down()).lossy
    assert max(loads(rig).values()) <= 1.05 * fresh


def test_measured_rates_spread_groups_once_and_leave_their_weights_alone():
    rig = Rig(SMALL)
    for n in range(1, 5):
        rig.put(feed(n, n + 4))
    rig.rest()
    names = list(rig.wanted)
    alike = [n for n in names if rig.planner.route(n).links == rig.planner.route(names[0]).links]
    rates = dict.fromkeys(alike[:2], 6000)
    assert max(loads(rig, rates).values()) >= 12000
    rig.planner.measure(rates)
    assert rig.rest().changes
    assert max(loads(rig, rates).values()) < 6010
    rig.planner.measure(rates)
    assert not rig.rest().changes
    assert {group.weight for group in rig.planner.groups.values()} == {1}


def test_broadcasts_of_jobs_take_several_uplinks_to_keep_off_each_other():
    everyone = [host.name for host in WIDE.hosts]
    random.Random(1).shuffle(everyone)
    rig = Rig(WIDE)
    for n in range(8):
        root, *ranks = everyone[4 * n : 4 * n + 4]
        rig.put(Group(f"job{n}", tuple(ranks), (root,), job=True))
    rig.rest()
    assert max(loads(rig).values()) == 1


def test_no_tree_is_longer_for_the_sake_of_links_that_are_far_from_full():
    rig = Rig(WIDE, list(scattered(60)))
    alone = (Rig(WIDE, [group]).traffic() for group in rig.wanted.values())
    assert rig.traffic() == sum(alone)
