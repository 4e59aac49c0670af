"""Repairs and joins pass other work, and however strands interleave, no member comes to harm."""

import math
import random
from contextlib import suppress

import pytest
from simulated_switches import World

from closcast.controller.groups.declarations import Declaration
from closcast.controller.hosts.reports import RecordType
from closcast.controller.install.backlog import LULL, Backlog
from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.rules.model.table import Match, Rule
from closcast.rules.model.update import Change, Strand, Update, UpdateStep


def ask_for(world, rng, numbers):
    hosts = [host.name for host in world.fabric.hosts]
    groups = []
    for n in numbers:
        # h2 sends to every group and h9 receives it, whoever else does.
        others = rng.sample(hosts[9:], 3)
        senders = [("h2",), ("h2", *others), None][n % 3]
        groups.append(Declaration(Group(f"g{n}", ("h9", *others), senders)))
    return world.core.requests.add(groups, world.now)


def test_a_repair_and_a_join_wait_for_no_pause_of_other_groups_moves():
    world, rng = World("fattree:k=4").connect(), random.Random(0)
    bystander = world.add("bystander", "h16", "h1", weight=9)
    ask_for(world, rng, range(200))
    world.run()
    requests = [ask_for(world, rng, range(start, start + 50)) for start in range(0, 200, 50)]
    started, hops = world.now, world.walk("h1", bystander).hops
    world.set_link(hops[1].switch, hops[2].switch, up=False)
    world.report("h5", RecordType.TO_EXCLUDE, "239.9.9.9")
    for _ in range(400):
        world.step()
    assert world.receivers("h1", "239.9.9.9") == "h5"
    while world.receivers("h1", bystander) != "h16":
        world.now += 0 if world.step() else 0.01
    assert world.now - started < 0.1
    assert not any(map(world.core.requests.is_done, requests))
    world.run()
    assert world.now - started < 2
    assert world.is_in_step()


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_updates_lose_double_and_overflow_nothing(seed):
    rng = random.Random(seed)
    encoding, budget = ["auto", "exact", "bitmap", "auto"][seed % 4], [60, 45][seed // 4]
    world = World("fattree:k=4", seed=seed, encoding=encoding, flow_budget=budget, poll=0).connect()
    ask_for(world, rng, range(30))
    world.run()
    addresses = {name: group.address for name, group in world.core.planner.groups.items()}
    assert len(addresses) > 5

    def check():
        assert all(len(switch.table.rules) <= budget for switch in world.switches.values())
        for address in rng.sample(list(addresses.values()), 3):
            received = world.walk("h2", address).received
            assert (received["h9"], max(received.values()), received["h1"]) == (1, 1, 0)

    world.after_write = check
    for _ in range(12):
        ask_for(world, rng, [int(name[1:]) for name in rng.sample(list(addresses), 5)])
        if rng.random() < 0.3:
            drained = list(world.core.network.drained)
            with suppress(RefusedError):
                world.core.undrain(*drained) if drained else world.core.drain("core1")
        if rng.random() < 0.1:
            world.step()
            world.restart()
            world.connect(run=False)
        for _ in range(rng.randint(1, 40)):
            world.now += 0 if world.step() else 0.03
    world.run()
    assert world.is_in_step()


@pytest.mark.parametrize("seconds", [0, 3])
def test_a_burst_of_leaves_only_deletes_what_their_blocks_held(seconds):
    world = World("fattree:k=4", flow_budget=200, poll=0).connect()
    empty = sum(len(switch.table.rules) for switch in world.switches.values())
    addresses = [f"239.7.{n // 250}.{n % 250 + 1}" for n in range(290)]
    for address in addresses:
        world.report("h5", RecordType.TO_EXCLUDE, address)
    world.run(1)
    assert world.status["encodings"]["block"] > 200
    held, edits = sum(len(switch.table.rules) for switch in world.switches.values()), world.edits
    for address in random.Random(0).sample(addresses, len(addresses)):
        world.report("h5", RecordType.TO_INCLUDE, address)
        world.step()
        world.now += seconds / len(addresses)
    world.run(3)
    assert (world.status["groups"], world.edits - edits) == (0, held - empty)


@pytest.mark.parametrize("ending", ["the last repair", "a lull", "a change that waits for it"])
def test_an_old_route_is_cleared_only_after_a_run_of_repairs(ending):
    rule = Rule(0, 1, Match())
    steps = [
        UpdateStep([Change("new", rule)]),
        UpdateStep([Change("old", rule, delete=True)], settle=True),
    ]
    backlog = Backlog(lambda switch: math.inf, lambda switch: math.inf)

    def sent(start):
        """The switches that are written to in a fifth of a lull."""
        times = (start + LULL * n / 100 for n in range(20))
        return [job.steps[0].changes[0].switch for now in times for job in backlog.due(now)]

    backlog.add(1, Update([Strand(steps, [7], {}, 0)], repairs_follow=True))
    assert sent(0) + sent(LULL / 2) == ["new"]
    if ending == "the last repair":
        backlog.add(2, Update())
    elif ending != "a lull":
        backlog.add(2, Update([Strand(steps[:1], [7], {}, 0)], repairs_follow=True))
    assert sent(LULL if ending == "a lull" else 0.7 * LULL)[:1] == ["old"]
