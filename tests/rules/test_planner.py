"""Incremental planning: how little a change touches, and what it refuses."""

from dataclasses import replace

import pytest
from rules.rig import Rig, copy_of

from closcast import Group, InputError, RefusedError, load_fabric, plan, walk
from closcast.fabric import parse_down
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.replica import Replica

FABRIC = load_fabric("fattree:k=4")


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "prefix", "auto", "header"])
@pytest.mark.parametrize("senders", [("h1",), None])
def test_a_join_and_its_leave_restore_the_tables(encoding, senders):
    rig = Rig(FABRIC, encoding=encoding)
    empty = copy_of(rig.installed)
    rig.put(Group("g", ("h3", "h9"), senders))
    before = copy_of(rig.installed)
    for host in ("h2", "h4", "h10", "h16"):
        joined = rig.join("g", host)
        assert rig.heard("h1", "g") == {"h3", "h9", host}
        assert not any(step.settle for step in joined.steps)
        assert senders is None or len(joined.changes) <= 3
        rig.leave("g", host)
        assert rig.installed == before
    rig.remove("g")
    assert rig.installed == empty


def test_a_wish_that_is_known_changes_nothing():
    rig = Rig(FABRIC, [Group("g", ("h3", "h9"), ("h1",))])
    update = rig.put(rig.wanted["g"], wait=True)
    assert (update.steps, update.groups, rig.planner.pending) == ([], set(), None)


def test_a_failure_touches_only_the_groups_on_its_link():
    rig = Rig(FABRIC, tenant_groups(FABRIC, 60, "scattered", 0), watched=False)
    leaf, port = "leaf3", 3
    link = FABRIC.ports[FABRIC.node(leaf)][port]
    agg = FABRIC.peer(FABRIC.node(leaf), link)
    ends = {(leaf, port), (FABRIC.names[agg], FABRIC.port(agg, link))}
    crossing = {
        name
        for name, group in rig.wanted.items()
        if ends & walk(FABRIC, rig.installed, group.senders[0], group.address).copies.keys()
    }
    assert 0 < len(crossing) < 60
    assert rig.rest(rig.set_down([link])).groups == crossing
    assert not rig.set_down([link]).steps


def test_a_returning_link_shortens_the_trees_again():
    rig = Rig(FABRIC, [Group("g", ("h3",), ("h1",))])
    rig.rest(rig.set_down("leaf1-agg1,leaf2-agg2"))
    assert rig.planner.placement("g").cost > 4
    assert not rig.rest(rig.set_down()).lossy
    assert rig.planner.placement("g").cost == 4


def test_a_drain_that_would_cut_hosts_off_names_them_and_changes_nothing():
    planner = Planner(FABRIC)
    before = copy_of(planner.tables)
    with pytest.raises(RefusedError, match=r"cut off h3, h4$"):
        planner.set_down([], drained=parse_down(FABRIC, "leaf2-agg1,leaf2-agg2"))
    assert (planner.tables, planner.fabric.down) == (before, frozenset())


def test_a_source_specific_group_wins_for_its_sender_alone():
    rig = Rig(FABRIC, [Group("any", ("h5",), None, "239.1.0.1")])
    specific = Group("one", ("h5", "h9"), ("h1",), "239.1.0.1", source_specific=True)
    assert not rig.put(specific).lossy
    assert (rig.heard("h1", "any"), rig.heard("h2", "any")) == ({"h5", "h9"}, {"h5"})
    with pytest.raises(InputError, match=r"'one' already has 239\.1\.0\.1"):
        plan(FABRIC, [specific, replace(specific, name="two")])


def test_chosen_addresses_never_share_a_mac_with_link_local_groups():
    rig = Rig(FABRIC, encoding="merge")
    rig.put(*(Group(f"g{n}", ("h2",), ("h1",), private=bool(n % 2)) for n in range(9)))
    middles = [group.address.split(".")[1:3] for group in rig.planner.groups.values()]
    assert len(middles) == 9
    assert not [middle for middle in middles if middle in (["0", "0"], ["128", "0"])]


def test_a_used_up_pool_is_a_refusal():
    rig = Rig(FABRIC, address_pool="239.1.1.0/28")
    update = rig.put(*(Group(f"g{number}", ("h2",), ("h1",)) for number in range(17)))
    assert len(rig.planner.groups) == 16
    assert "used up" in update.refused["g16"]


def test_a_plan_saved_by_a_newer_release_is_refused():
    planner = Planner(FABRIC)
    saved, _ = planner.take_unsaved()
    saved["base"]["version"] += 1
    with pytest.raises(InputError, match=f"version {saved['base']['version']}"):
        Replica(FABRIC, planner.options, saved)
