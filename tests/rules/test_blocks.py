"""Groups that share rules: twins always may, and others only if the user agrees to strays."""

from dataclasses import replace

import pytest
from rules.rig import Rig

from closcast import Group, Options, load_fabric, plan
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan.planner import Planner

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
FEEDS = [
    Group(f"g{n}", (f"h{3 + n // 100}",), None, f"233.54.{12 + n // 200}.{1 + n % 200}")
    for n in range(300)
]


@pytest.mark.parametrize("encoding", ["auto", "merge"])
@pytest.mark.parametrize("given", [True, False])
def test_twins_share_rules_that_cover_exactly_their_addresses(encoding, given):
    result = plan(
        SMALL, [g if given else g.at(None) for g in FEEDS], encoding=encoding, flow_budget=64
    )
    audit = result.audit()
    assert (len(result.groups), audit.strays, audit.faults) == (300, 0, [])
    for unused in "233.54.12.0", "233.54.12.201", "233.54.13.0", "233.54.13.101":
        assert not result.walk("h1", unused).received


def test_twins_stay_apart_while_there_is_room():
    assert {
        plan(SMALL, FEEDS[:20], flow_budget=100).placement(f"g{n}").entries for n in range(20)
    } == {4}


def test_a_twin_that_changes_or_goes_leaves_its_block_and_can_return():
    rig = Rig(SMALL, FEEDS, flow_budget=64)
    address = rig.wanted["g40"].address
    assert rig.planner.sharers("g40") == 32
    assert not rig.join("g40", "h6").lossy
    assert (rig.heard("h1", address), rig.heard("h1", "g39")) == ({"h3", "h6"}, {"h3"})
    rig.leave("g40", "h6")
    assert rig.planner.sharers("g40") == 32
    assert not rig.remove("g40").refused
    assert (rig.heard("h1", address), rig.heard("h1", "g39")) == (set(), {"h3"})


def test_a_full_table_keeps_the_room_to_take_a_group_out_of_a_block():
    twins = [replace(group, receivers=("h3",)) for group in FEEDS[63:127]]
    rig = Rig(SMALL, twins, flow_budget=56, watched=False)
    assert rig.put(*(Group(f"f{n}", ("h3",), ("h1",), private=True) for n in range(60))).refused
    # The spines fill too, or its groups could move there one by one.
    assert rig.put(*(Group(f"s{n}", ("h3",), None, f"239.1.{n}.{n}") for n in range(1, 99))).refused
    assert rig.planner.sharers("g70") == 64
    assert not rig.remove("g70").refused
    refused = rig.remove(*(f"g{n}" for n in range(63, 127, 2))).refused
    assert "shares its rules" in next(iter(refused.values()))
    assert all(rig.heard("h1", name) == {"h3"} for name in refused)
    assert not rig.remove(*(name for name in rig.wanted if name[0] == "g")).refused


def test_a_small_block_parts_to_give_its_leaves_entries_to_a_group_that_needs_them():
    rig = Rig(SMALL, FEEDS[63:71], flow_budget=44)
    fillers = [Group(f"f{n}", ("h3",), ("h1",), private=True) for n in range(20)]
    assert rig.planner.sharers("g63") == 8
    assert not rig.put(*fillers).lossy
    assert "leaf1" not in rig.planner.placement("g63").switches
    rig.check_all_served()


def test_a_group_that_must_be_alone_joins_no_block():
    planner = Planner.load(SMALL, FEEDS, Options(flow_budget=64), alone=["g40"])
    assert planner.refused == {}
    assert [planner.sharers(name) for name in ("g40", "g50")] == [1, 16]


@pytest.mark.parametrize("senders", ["one", "members", "any"])
@pytest.mark.parametrize("consent", [{"overflow": "merge"}, {"encoding": "merge"}])
def test_what_does_not_fit_is_refused_unless_strays_are_allowed(senders, consent):
    fabric = load_fabric("fattree:k=4")
    groups = list(tenant_groups(fabric, 400, "scattered", senders=senders))
    strict, merged = (plan(fabric, groups, flow_budget=60, **more) for more in ({}, consent))
    assert (bool(strict.refused), strict.audit().strays) == (True, 0)
    assert (merged.refused, merged.audit().faults, merged.audit().strays > 0) == ({}, [], True)


def test_nothing_is_merged_offline_if_all_fits():
    groups = list(tenant_groups(SMALL, 50, "scattered"))
    assert plan(SMALL, groups, flow_budget=44, overflow="merge").audit().strays == 0


@pytest.mark.parametrize("closed", ["private", "job", "source_specific"])
@pytest.mark.parametrize("wait", [False, True])
def test_a_merged_block_never_covers_a_group_that_must_not_stray(closed, wait):
    rig = Rig(SMALL, flow_budget=30, overflow="merge", watched=False)
    groups = [
        Group(f"g{n}", (f"h{2 + n % 5}", f"h{2 + n % 3}"), ("h1",), f"239.1.0.{2 * n}")
        for n in range(100)
    ]
    assert not rig.put(*groups).refused
    hole = next(f"239.1.0.{n}" for n in range(199, 0, -2) if rig.heard("h1", f"239.1.0.{n}"))
    secret = replace(Group("secret", ("h6",), ("h1",), hole), **{closed: True})
    if rig.put(secret, wait=wait).refused:
        assert not wait
        rig.check_all_served()
    else:
        assert rig.heard("h1", hole) == (set() if "secret" in rig.planner.refused else {"h6"})
