"""No link is promised more than it can carry, in either direction."""

from dataclasses import replace

import pytest
from rules.rig import Rig, hosts
from trials.promises import check_rates, copies

from closcast import Fabric, Group, RefusedError, load_fabric, plan
from closcast.fabric.identifiers import number
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.replica import Replica
from closcast.rules.walk import Walker

G = 1e9


def rated(spec, trunk=10 * G, host=100 * G):
    whole = load_fabric(spec)
    rates = (trunk if whole.is_switch(max(ends)) else host for ends in whole.ends)
    links = [replace(link, rate=rate) for link, rate in zip(whole.links, rates, strict=True)]
    return Fabric(whole.switches, whole.hosts, links)


TWO_BY_TWO = rated("leafspine:spines=2,leaves=2,hosts=4")


def feed(name, sender, receivers, gbit, **more):
    return Group(name, hosts(*receivers), hosts(sender), rate=gbit and gbit * G, **more)


def spines(rig, name):
    used = copies(Walker(rig.planner.fabric, rig.installed), rig.wanted[name])
    return {switch for switch, _ in used if switch.startswith("spine")}


def test_a_group_that_would_overload_every_way_is_refused_with_the_link_and_the_rates():
    rig = Rig(TWO_BY_TWO)
    assert not rig.put(feed("a", 1, [5], 9), feed("b", 2, [6], 9)).refused
    (reason,) = rig.put(feed("c", 3, [7], 2)).refused.values()
    assert "it needs 2Gbit from " in reason
    assert "that link has 9Gbit of its 10Gbit reserved" in reason
    assert not rig.put(feed("back", 5, [1], 10), feed("small", 3, [7], 1)).refused


def test_hosts_links_count_and_a_join_that_would_overload_one_is_refused():
    rig = Rig(rated("leafspine:spines=2,leaves=2,hosts=4", 100 * G, 10 * G))
    rig.put(feed("a", 1, [5], 6), feed("b", 2, [6], 6))
    assert "from leaf2 to h5" in rig.join("b", "h5").refused["b"]
    assert "from h1 to leaf1" in rig.put(feed("c", 1, [7], 6)).refused["c"]
    assert rig.heard("h2", "b") == {"h6"}


def test_other_groups_move_to_make_room_and_the_newcomer_waits_for_them():
    rig = Rig(TWO_BY_TWO)
    for n in 1, 2:
        rig.put(feed(f"small{n}", n, [5], 4))
    assert spines(rig, "small1") != spines(rig, "small2")
    update = rig.put(feed("large", 3, [6], 9))
    assert not update.refused
    assert spines(rig, "small1") == spines(rig, "small2") != spines(rig, "large")
    moved, added = update.strands
    assert added.subjects == {number(rig.wanted["large"].address)}
    assert set(added.after) >= set(moved.subjects)


def test_a_tree_takes_two_uplinks_where_no_one_spine_has_room():
    rig = Rig(rated("leafspine:spines=2,leaves=4,hosts=2"))
    rig.set_down("leaf3-spine2,leaf4-spine1")
    rig.put(feed("x", 5, [3], 8))
    assert not rig.put(feed("wide", 1, [3, 5], 5)).refused
    assert spines(rig, "wide") == {"spine1", "spine2"}


def test_after_a_failure_the_lightest_of_those_hit_wait_and_the_others_lose_nothing():
    rig = Rig(TWO_BY_TWO, watched=False)
    rig.set_down(drained="leaf1-spine1")
    rig.put(feed("spared", 1, [5], 4, weight=1))
    rig.set_down()
    rig.put(*(feed(f"w{weight}", 2, [6], 3, weight=weight) for weight in (2, 9, 5)))
    rig.rest()
    (dead,) = {"spine1", "spine2"} - spines(rig, "spared")
    hit = [name for name in ("w2", "w5", "w9") if dead in spines(rig, name)]
    update = rig.rest(rig.set_down(f"leaf1-{dead}"))
    assert list(rig.planner.refused) == hit[:1]
    assert "spared" not in update.groups
    rig.rest(rig.set_down())
    rig.check_all_served()


def test_a_group_that_waits_is_dropped_at_its_leaf_and_loads_no_link():
    rig = Rig(TWO_BY_TWO, watched=False)
    rig.put(feed("heavy", 1, [5], 9, weight=2), feed("light", 2, [6], 9))
    rig.put(feed("late", 3, [7], 9), wait=True)
    rig.rest(rig.set_down("leaf1-spine1"))
    assert len(rig.planner.refused) == 2
    assert not any(spines(rig, name) for name in rig.planner.refused)


@pytest.mark.parametrize("encoding", ["auto", "bitmap"])
def test_what_is_sent_to_no_group_loads_no_link_unless_a_group_needs_the_way_up(encoding):
    def crossings():
        return Walker(rig.planner.fabric, rig.installed).walk("h3", "239.9.9.9").crossings

    rig = Rig(rated("leafspine:spines=2,leaves=3,hosts=2"), encoding=encoding)
    rig.put(feed("a", 1, [5], 9), feed("b", 2, [6], 9))
    assert rig.put(feed("refused", 3, [5], 9, address="239.9.9.9")).refused
    assert crossings() == 1
    rig.restart()
    for drained in "leaf2-spine1", "":
        rig.rest(rig.set_down(drained=drained))
        assert crossings() == 1
    assert not rig.reconfigure(rig.planner.fabric).changes
    rig.put(Group("anyone", hosts(1, 4, 6)))
    rig.check_all_served()
    assert (crossings() > 1) == bool(rig.planner.route("anyone").climb) == (encoding == "bitmap")
    rig.remove("anyone")
    assert crossings() == 1
    rig.remove("a", "b")
    assert crossings() > 1
    made = plan(rig.planner.fabric, [feed("a", 1, [5], 9)], encoding=encoding)
    assert made.walk("h3", "239.9.9.9").crossings == 1


def test_a_heavier_group_takes_the_reservation_of_a_lighter_one_that_is_broken_too():
    rig = Rig(rated("fattree:k=4"), watched=False)
    rig.put(*(feed(f"w{weight}", 1, [16], 5, weight=weight) for weight in (1, 2, 3, 4)))
    assert len(rig.wanted) == 4
    rig.rest(rig.set_down("agg1-core1,agg1-core2,agg2-core3"))
    served = rig.wanted.keys() - rig.planner.refused.keys()
    assert len(served) == 2
    assert "w4" in served


def test_a_drain_that_would_overload_a_link_is_refused_and_changes_nothing():
    rig = Rig(TWO_BY_TWO)
    rig.put(feed("a", 1, [5], 6), feed("b", 2, [6], 6))
    with pytest.raises(RefusedError, match="6Gbit of its 10Gbit reserved"):
        rig.set_down(drained="leaf1-spine1")
    rig.check_all_served()


def test_a_group_without_a_rate_is_never_refused_and_keeps_off_reserved_links():
    rig = Rig(TWO_BY_TWO)
    rig.put(*(feed(f"free{n}", n, [7], None, weight=5e6) for n in (3, 4)))
    rig.rest(rig.put(feed("a", 1, [5], 1)))
    assert spines(rig, "free3") == spines(rig, "free4") != spines(rig, "a")
    assert not rig.put(feed("b", 2, [6], 10), feed("huge", 3, [8], None, weight=1e9)).refused


def test_a_slower_link_in_the_fabric_file_keeps_the_heavier_group():
    rig = Rig(rated("leafspine:spines=1,leaves=2,hosts=4"), watched=False)
    rig.put(feed("light", 1, [5], 4), feed("heavy", 2, [6], 4, weight=2))
    rig.rest(rig.reconfigure(rated("leafspine:spines=1,leaves=2,hosts=4", 5 * G)))
    assert list(rig.planner.refused) == ["light"]


def test_reservations_outlast_a_restart():
    rig = Rig(TWO_BY_TWO)
    rig.put(feed("a", 1, [5, 6], 9), Group("all", hosts(1, 5), rate=G))
    before = dict(rig.planner.reserved)
    rig.restart()
    assert rig.planner.reserved == before
    rig.remove("a", "all")
    assert not rig.planner.reserved


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "merge", "header"])
@pytest.mark.parametrize("senders", [hosts(1), hosts(1, 6, 16), None])
def test_every_copy_that_any_sender_can_cause_is_reserved(encoding, senders):
    fabric = rated("fattree:k=4")
    groups = [Group(f"g{n}", hosts(2, 3, 6, 11, 12 + n % 4), senders, rate=3 * G) for n in range(9)]
    made = plan(fabric, groups, encoding=encoding, over_cover=encoding == "prefix")
    assert made.groups
    assert made.refused
    check_rates(Walker(made.fabric, made.tables), made.groups.values())


def test_a_group_that_waits_still_does_after_a_restart():
    rig = Rig(rated("leafspine:spines=1,leaves=2,hosts=4"), watched=False)
    rig.put(feed("a", 1, [5], 9, weight=2), feed("b", 2, [6], 9), wait=True)
    whole, placed = rig.planner.take_unsaved()
    fabric, options = rig.planner.fabric, rig.planner.options
    replica = Replica(fabric, options, whole | {"work": "REPAIR"})
    replica.follow(placed)
    planner, _ = Planner.restore(fabric, replica)
    while planner.pending:
        planner.work(10)
    assert list(planner.refused) == ["b"]
