"""After failures the planner comes to rest where a fresh plan would, and does no needless work."""

import random
from collections import Counter

import pytest
from rules.rig import Rig, copy_of, hosts

from closcast import Group, load_fabric, plan, walk
from closcast.fabric.workload import tenant_groups
from closcast.rules.model.update import UpdateStep
from closcast.rules.plan.planner import PlannerWork
from closcast.rules.plan.record import Holding

FABRIC = load_fabric("leafspine:spines=3,leaves=4,hosts=3")
BUDGET = 44


def mixed(count):
    rng, everyone = random.Random(0), [host.name for host in FABRIC.hosts]
    for n in range(count):
        members = tuple(rng.sample(everyone, 4))
        yield Group(f"g{n}", members[1:], members[:1]) if n % 2 else Group(f"g{n}", members)


def links_of(switch):
    return FABRIC.ports[FABRIC.node(switch)].values()


def test_every_group_comes_back_after_the_spines_are_power_cycled_in_turn():
    rig = Rig(FABRIC, flow_budget=BUDGET, watched=False)
    for group in mixed(90):
        assert not rig.put(group).refused
    fresh = plan(FABRIC, rig.wanted.values(), flow_budget=BUDGET)
    for spine in "spine1", "spine2", "spine3":
        rig.rest(rig.set_down(links_of(spine)))
        assert rig.planner.refused, "two spines cannot hold them all"
        assert not rig.rest(rig.set_down()).lossy
        rig.check_all_served()
    assert rig.traffic() <= 1.05 * sum(fresh.placement(name).cost for name in rig.wanted)


def test_routes_shorten_without_loss_when_other_groups_go():
    rig = Rig(FABRIC, flow_budget=BUDGET, watched=False)
    assert not rig.put(*mixed(72)).refused
    rig.rest()
    rig.remove(*list(rig.wanted)[:60])
    roomy = plan(FABRIC, rig.wanted.values())
    shortest = sum(roomy.placement(name).cost for name in rig.wanted)
    assert rig.traffic() > 1.05 * shortest
    rig.watched = True
    assert rig.planner.pending is PlannerWork.IMPROVE
    assert not rig.rest().lossy
    assert rig.traffic() == shortest


def test_improvement_only_ever_gains_and_ends():
    rig = Rig(FABRIC, flow_budget=BUDGET, watched=False)
    for group in mixed(60):
        rig.put(group)
    rig.remove(*list(rig.wanted)[::3])
    traffic = [rig.traffic()]
    while rig.planner.pending:
        assert len(traffic) < 100, "it does not end"
        update = rig.follow(rig.planner.work(5))
        traffic.append(rig.traffic())
        assert update.is_optional and not update.lossy
        assert traffic[-1] < traffic[-2] if update.changes else traffic[-1] == traffic[-2]
    assert traffic[-1] < traffic[0]
    assert not rig.planner.work(100).changes


def test_a_repair_comes_before_any_improvement_and_the_heaviest_first():
    groups = [Group(f"g{n}", hosts(4), hosts(1), weight=1 + n) for n in range(12)]
    rig = Rig(FABRIC, groups, encoding="exact")
    broken = [g.name for g in groups if "spine1" in rig.planner.placement(g.name).switches]
    assert len(broken) > 1
    rig.set_down("leaf1-spine1")
    for name in reversed(broken):
        assert (rig.planner.pending, rig.heard("h1", name)) == (PlannerWork.REPAIR, set())
        assert rig.follow(rig.planner.work(1)).groups == {name}
        assert rig.heard("h1", name) == {"h4"}
    assert rig.planner.pending is not PlannerWork.REPAIR


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap"])
@pytest.mark.parametrize("link", ["leaf4-spine1", "h12-leaf4"])
def test_a_failure_that_touches_no_group_looks_at_none(encoding, link, monkeypatch):
    groups = [Group(f"g{n}", hosts(4 + n % 6), hosts(1 + n % 3)) for n in range(30)]
    rig, looks = Rig(FABRIC, encoding=encoding, watched=False), Counter()
    rig.rest(rig.put(*groups))

    def look(holding, name):
        looks[name] += 1
        return object.__getattribute__(holding, name)

    monkeypatch.setattr(Holding, "__getattribute__", look)
    assert not rig.rest(rig.set_down(link)).groups
    assert not looks
    assert rig.rest(rig.set_down(f"{link},leaf1-spine1")).groups
    assert looks


@pytest.mark.parametrize("senders", ["any", "members"])
def test_no_frame_returns_to_its_port_under_an_unknown_source(senders):
    result = plan(
        FABRIC, tenant_groups(FABRIC, 30, "scattered", senders=senders), flow_budget=BUDGET
    )
    assert not result.refused
    for name, group in result.groups.items():
        for member in group.receivers:
            assert member not in result.walk(member, name, source="10.9.9.9").received


def test_unicast_within_a_full_leaf_goes_on_as_other_links_go_and_return():
    rig = Rig(FABRIC, encoding="exact", flow_budget=30, watched=False)
    assert rig.put(*mixed(40)).refused
    held = copy_of(rig.installed)
    pairs = [(FABRIC.hosts[n].name, FABRIC.hosts[n + 1]) for n in range(0, 12, 3)]
    for links in "leaf1-spine2", "leaf1-spine2,leaf2-spine1", "leaf2-spine1", "":
        steps = rig.rest(rig.set_down(links)).steps
        for change in (change for step in steps for change in step.changes):
            UpdateStep([change]).apply(held)
            for sender, to in pairs:
                assert walk(FABRIC, held, sender, to.ip).received == {to.name: 1}
