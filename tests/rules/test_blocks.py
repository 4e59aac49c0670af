"""Groups that share rules: twins always may, and others only if the user agrees to strays."""

from dataclasses import replace

import pytest

from closcast import Group, Options, RefusedError, load_fabric, plan, walk
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan.planner import Planner

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
FEEDS = [
    Group(f"g{n}", (f"h{3 + n // 100}",), None, f"233.54.{12 + n // 200}.{1 + n % 200}")
    for n in range(300)
]


def heard(planner, sender, address):
    return set(walk(planner.fabric, planner.tables, sender, address).received)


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
    planner = Planner.load(SMALL, FEEDS, Options(flow_budget=64))
    size, address = planner.sharers("g40"), planner.groups["g40"].address
    assert size == 32
    assert not planner.join("g40", "h6").lossy
    assert (heard(planner, "h1", address), heard(planner, "h1", "233.54.12.40")) == (
        {"h3", "h6"},
        {"h3"},
    )
    planner.leave("g40", "h6")
    assert planner.sharers("g40") == size
    assert not planner.remove("g40").refused
    assert (heard(planner, "h1", address), heard(planner, "h1", "233.54.12.40")) == (set(), {"h3"})


def test_a_full_table_keeps_the_room_to_take_a_group_out_of_a_block():
    planner = Planner.load(SMALL, FEEDS[63:95], Options(flow_budget=48))
    fillers = (Group(f"f{n}", ("h3",), ("h1",), private=True) for n in range(60))
    assert planner.put_many(fillers).refused
    assert not planner.remove("g70").refused
    refused = planner.remove(*(f"g{n}" for n in range(63, 95, 2))).refused
    assert "shares its rules" in next(iter(refused.values()))
    assert all(heard(planner, "h1", planner.groups[name].address) == {"h3"} for name in refused)
    assert not planner.remove(*(name for name in planner.groups if name[0] == "g")).refused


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
    planner = Planner(SMALL, Options(flow_budget=30, overflow="merge"))
    groups = [
        Group(f"g{n}", (f"h{2 + n % 5}", f"h{2 + n % 3}"), ("h1",), f"239.1.0.{2 * n}")
        for n in range(100)
    ]
    assert not planner.put_many(groups).refused
    hole = next(f"239.1.0.{n}" for n in range(199, 0, -2) if heard(planner, "h1", f"239.1.0.{n}"))
    secret = replace(Group("secret", ("h6",), ("h1",), hole), **{closed: True})
    planner.put_many([secret], wait=wait)
    if wait or "secret" in planner.groups:
        assert heard(planner, "h1", hole) == (set() if "secret" in planner.refused else {"h6"})
    else:
        with pytest.raises(RefusedError):
            planner.put(secret)
