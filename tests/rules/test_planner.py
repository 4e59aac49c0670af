"""Incremental planning: how little a change touches, and what it refuses."""

from dataclasses import replace

import pytest

from closcast import Group, InputError, Options, RefusedError, load_fabric, walk
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan.planner import Planner

FABRIC = load_fabric("fattree:k=4")


def snapshot(planner):
    return {name: table.copy() for name, table in planner.tables.items()}


def receivers(planner, name, sender):
    address = planner.groups[name].address
    return set(walk(planner.fabric, planner.tables, sender, address).received)


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "prefix", "auto", "header"])
@pytest.mark.parametrize("senders", [("h1",), None])
def test_a_join_and_its_leave_restore_the_tables(encoding, senders):
    planner = Planner(FABRIC, Options(encoding=encoding))
    empty = snapshot(planner)
    planner.put(Group("g", ("h3", "h9"), senders))
    before = snapshot(planner)
    for host in ("h2", "h4", "h10", "h16"):
        joined = planner.join("g", host)
        assert receivers(planner, "g", "h1") == {"h3", "h9", host}
        assert not any(step.settle for step in joined.steps)
        assert senders is None or len(joined.changes) <= 3
        planner.leave("g", host)
        assert planner.tables == before
    planner.remove("g")
    assert planner.tables == empty


def test_a_failure_touches_only_the_groups_on_its_link():
    planner = Planner.load(FABRIC, tenant_groups(FABRIC, 60, "scattered", 0))
    leaf, port = "leaf3", 3
    link = FABRIC.ports[FABRIC.node(leaf)][port]
    agg = FABRIC.peer(FABRIC.node(leaf), link)
    ends = {(leaf, port), (FABRIC.names[agg], FABRIC.port(agg, link))}
    crossing = {
        name
        for name, group in planner.groups.items()
        if ends & walk(FABRIC, planner.tables, group.senders[0], group.address).copies.keys()
    }
    assert 0 < len(crossing) < 60
    assert planner.set_down([link]).groups == crossing
    assert not planner.set_down([link]).steps


def test_a_returning_link_shortens_the_trees_again():
    planner = Planner(FABRIC)
    planner.put(Group("g", ("h3",), ("h1",)))
    planner.set_down([FABRIC.ports[FABRIC.node("leaf1")][3], FABRIC.ports[FABRIC.node("leaf2")][4]])
    assert planner.placement("g").cost > 4
    assert not planner.set_down([]).lossy
    assert planner.placement("g").cost == 4


def test_a_drain_that_would_cut_hosts_off_names_them_and_changes_nothing():
    planner = Planner(FABRIC)
    before = snapshot(planner)
    uplinks = [FABRIC.ports[FABRIC.node("leaf2")][port] for port in (3, 4)]
    with pytest.raises(RefusedError, match=r"cut off h3, h4$"):
        planner.set_down([], drained=uplinks)
    assert (planner.tables, planner.fabric.down) == (before, frozenset())


def test_a_group_that_turns_heavy_takes_entries_from_light_ones():
    planner = Planner(FABRIC, Options(flow_budget=40))
    planner.put_many(tenant_groups(FABRIC, 90, "scattered"))
    ideal = Planner.load(FABRIC, planner.groups.values())
    name = max(planner.groups, key=lambda n: planner.placement(n).cost - ideal.placement(n).cost)
    assert planner.placement(name).cost > ideal.placement(name).cost
    assert not planner.reweigh({name: 100}).lossy
    assert (planner.placement(name).cost, planner.refused) == (ideal.placement(name).cost, {})


def test_a_source_specific_group_wins_for_its_sender_alone():
    planner = Planner(FABRIC)
    planner.put(Group("any", ("h5",), None, "239.1.0.1"))
    specific = Group("one", ("h5", "h9"), ("h1",), "239.1.0.1", source_specific=True)
    assert not planner.put(specific).lossy
    assert receivers(planner, "any", "h1") == {"h5", "h9"}
    assert receivers(planner, "any", "h2") == {"h5"}
    with pytest.raises(InputError, match=r"'one' already has 239\.1\.0\.1"):
        planner.put(replace(specific, name="two"))


def test_addresses_stay_put_and_never_share_a_mac_with_link_local_groups():
    planner = Planner(FABRIC, Options(encoding="merge"))
    planner.put_many(
        Group(f"g{number}", ("h2",), ("h1",), private=number % 2) for number in range(9)
    )
    assert all(
        g.address.split(".")[1:3] not in (["0", "0"], ["128", "0"]) for g in planner.groups.values()
    )
    with pytest.raises(InputError, match="never changes"):
        planner.put(Group("g0", ("h2",), ("h1",), "239.9.9.9"))


def test_a_used_up_pool_is_a_refusal():
    planner = Planner(FABRIC, Options(address_pool="239.1.1.0/28"))
    update = planner.put_many(Group(f"g{number}", ("h2",), ("h1",)) for number in range(17))
    assert len(planner.groups) == 16
    assert "used up" in update.refused["g16"]


def test_a_plan_saved_by_a_newer_release_is_refused():
    planner = Planner(FABRIC)
    with pytest.raises(InputError, match="version 3"):
        Planner.restore(FABRIC, planner.options, planner.save_base() | {"version": 3}, [])
