"""What each encoding promises beyond the invariants: where its entries go, and what it costs."""

import random
from dataclasses import replace

import pytest
from rules.rig import Rig, hosts

from closcast import Fabric, Group, InputError, Options, RefusedError, load_fabric, plan, walk
from closcast.fabric import parse_down
from closcast.fabric.workload import tenant_groups
from closcast.rules.model import labels
from closcast.rules.plan.planner import Planner

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
WEIGHTS = Group("weights", ("h2", "h3", "h6"), ("h1",), "239.1.0.2")


def with_switches(fabric, **features):
    switches = [replace(switch, **features) for switch in fabric.switches]
    return Fabric(switches, fabric.hosts, fabric.links)


@pytest.mark.parametrize(
    ("encoding", "switches", "crossings"),
    [
        ("exact", {"leaf1", "leaf2", "leaf3", "spine"}, 7),
        ("bitmap", {"spine"}, 8),
        ("prefix", {"leaf1"}, 8),
        ("auto", {"leaf1", "spine"}, 7),
    ],
)
def test_the_worked_example(encoding, switches, crossings):
    result = plan(SMALL, [WEIGHTS], encoding=encoding)
    used = result.placement("weights").switches
    assert sorted("spine" if "spine" in name else name for name in used) == sorted(switches)
    assert result.placement("weights").cost == result.walk("h1", "weights").crossings == crossings


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "prefix", "auto"])
@pytest.mark.parametrize("budget", [None, 70])
def test_a_placement_costs_what_the_walk_counts(encoding, budget):
    fabric = load_fabric("fattree:k=6")
    groups = tenant_groups(fabric, 120, "scattered", 1)
    result = plan(fabric, groups, encoding=encoding, flow_budget=budget)
    own = list(result.groups.values())
    assert len(own) > 20
    for group in own:
        walked = result.walk(group.senders[0], group.name).crossings
        assert result.placement(group.name).cost == walked


@pytest.mark.parametrize("senders", [hosts(1), hosts(1, 2, 9, 16), None])
def test_bitmap_puts_nothing_on_the_leaves_of_a_whole_clos(senders):
    fabric, rng = load_fabric("fattree:k=4"), random.Random(0)
    groups = [Group(f"g{i}", hosts(*rng.sample(range(1, 17), 6)), senders) for i in range(40)]
    result = plan(fabric, groups, encoding="bitmap")
    assert result.audit().ok
    assert not [s for g in groups for s in result.placement(g.name).switches if "leaf" in s]


@pytest.mark.parametrize(("tables", "copies"), [(None, 2), (4, 4), (2, 1)])
def test_a_wide_leaf_takes_one_copy_for_each_page(tables, copies):
    """With two tables a label would hold 4 of its 40 hosts, too few, so it gets an entry."""
    fabric = with_switches(load_fabric("leafspine:spines=1,leaves=3,hosts=40"), tables=tables)
    result = plan(fabric, [Group("g", hosts(*range(41, 81)), hosts(1))], encoding="bitmap")
    assert result.audit().ok
    assert result.walk("h1", "g").crossings == 2 + copies + 40


@pytest.mark.parametrize(("group_budget", "wiped"), [(2, True), (1, False)])
def test_a_leaf_with_group_entries_to_spare_wipes_the_label(group_budget, wiped):
    result = plan(SMALL, [WEIGHTS], encoding="bitmap", group_budget=group_budget)
    (packet,) = result.walk("h1", "weights").delivered["h3"]
    assert (packet.eth_src == labels.PLAIN) == wiped
    assert result.max_group_entries <= group_budget


def test_labels_move_out_of_the_way_of_a_hosts_own_mac():
    odd = [replace(SMALL.hosts[0], mac="ce:c0:00:00:00:01"), *SMALL.hosts[1:]]
    result = plan(Fabric(SMALL.switches, odd, SMALL.links), [WEIGHTS], encoding="bitmap")
    assert set(result.walk("h1", "weights").received) == set(WEIGHTS.receivers)


def test_a_switch_with_p_children_holds_2p_minus_1_blocks():
    fabric = load_fabric("leafspine:spines=1,leaves=8,hosts=1")
    rules = plan(fabric, [], encoding="prefix").tables["spine1"].rules.values()
    assert sum(rule.match.eth_src is not None for rule in rules) == 15


@pytest.mark.parametrize(
    ("over_cover", "private", "copies", "strays"),
    [(False, False, 3, set()), (True, False, 1, {"h16"}), (True, True, 3, set())],
)
def test_over_covering_trades_copies_for_strays(over_cover, private, copies, strays):
    fabric = load_fabric("leafspine:spines=1,leaves=2,hosts=8")
    group = Group("g", hosts(*range(9, 16)), hosts(1), private=private)
    walked = plan(fabric, [group], encoding="prefix", over_cover=over_cover).walk("h1", "g")
    assert walked.copies["leaf1", 9] == copies
    assert set(walked.received) - set(group.receivers) == strays


def test_agents_labels_need_no_entry_and_avoid_failed_links():
    fabric = load_fabric("fattree:k=4")
    planner = Planner(fabric, Options(encoding="prefix"))
    planner.set_down([fabric.ports[fabric.node("leaf3")][3]])
    before = {name: table.copy() for name, table in planner.tables.items()}
    found = planner.labels("h1", hosts(1, 2, 3, 5, 6, 16))
    walks = [walk(planner.fabric, planner.tables, "h1", address) for address in found.addresses]
    assert sorted(h for w in walks for h in w.received.elements()) == sorted(hosts(2, 3, 5, 6, 16))
    assert planner.tables == before


def test_the_label_range_is_no_place_for_a_group():
    with pytest.raises(InputError, match="reserved for labels"):
        plan(SMALL, [replace(WEIGHTS, address="238.1.0.2")], encoding="prefix")


def test_the_heaviest_groups_get_the_scarce_entries():
    fabric = load_fabric("fattree:k=4")
    groups = list(tenant_groups(fabric, 400, "scattered", 0))
    groups[200:205] = [replace(group, weight=1000) for group in groups[200:205]]
    result = plan(fabric, groups, flow_budget=30)
    assert result.refused
    assert result.refused.keys().isdisjoint(group.name for group in groups[200:205])


@pytest.mark.parametrize("senders", ["one", "members", "any"])
@pytest.mark.parametrize("addresses", ["chosen", "given"])
def test_every_kind_of_group_fits_where_exact_rules_do_not(senders, addresses):
    fabric = load_fabric("fattree:k=8")
    groups = list(tenant_groups(fabric, 600, "scattered", senders=senders, addresses=addresses))
    assert len(plan(fabric, groups, encoding="exact", flow_budget=80).refused) > 250
    tight, roomy = (plan(fabric, groups, flow_budget=budget) for budget in (80, None))
    audits = [result.audit(sample=150) for result in (tight, roomy)]
    assert (tight.refused, audits[0].faults, audits[1].faults) == ({}, [], [])
    assert 1.3 > audits[0].traffic_ratio >= audits[1].traffic_ratio == pytest.approx(1)


@pytest.mark.parametrize(
    ("spec", "entries", "extra"),
    [("leafspine:spines=2,leaves=3,hosts=2", 1, 3), ("fattree:k=4", 2, 3)],
)
def test_many_senders_meet_at_one_summit(spec, entries, extra):
    """On a leaf-spine by a bounce, and in a fat-tree's pod by a branch under the core."""
    fabric, members = load_fabric(spec), hosts(1, 2, 3, 4)
    result = plan(fabric, [Group("g", members, members)], encoding="bitmap")
    assert result.placement("g").entries == entries
    for sender in members:
        walked = result.walk(sender, "g")
        assert walked.received == dict.fromkeys(set(members) - {sender}, 1)
        assert walked.crossings == 6 + extra == result.placement("g").cost


def test_a_broken_way_up_is_mended_once_and_not_for_each_group():
    fabric = load_fabric("fattree:k=4")
    groups = [Group(f"g{n}", hosts(9, 13 + n % 4), address=f"239.1.0.{n}") for n in range(64)]
    rig = Rig(fabric, groups, encoding="bitmap", watched=False)
    planner = rig.planner
    assert not rig.rest(rig.set_down("leaf1-agg1,agg2-core3")).groups
    for group in groups:
        walked = walk(planner.fabric, planner.tables, "h1", group.address)
        assert walked.received == dict.fromkeys(group.receivers, 1)


def test_a_lost_summits_groups_are_shared_out_and_come_home():
    fabric = load_fabric("leafspine:spines=4,leaves=16,hosts=1")
    groups = list(tenant_groups(fabric, 400, "scattered", senders="any", addresses="given"))
    rig = Rig(fabric, groups, encoding="bitmap", flow_budget=300, watched=False)
    planner = rig.planner
    before = {name: planner.placement(name).switches for name in planner.groups}
    moved = rig.rest(rig.set_down(fabric.ports[fabric.node("spine1")].values())).groups
    assert (len(moved), planner.refused) == (100, {})
    assert len({planner.placement(name).switches for name in moved}) > 1
    rig.rest(rig.set_down())
    assert {name: planner.placement(name).switches for name in planner.groups} == before


def test_a_budget_too_small_for_unicast_names_the_one_that_would_do():
    with pytest.raises(RefusedError, match=r"switch \w+ has a flow budget of 3, but .* need \d+"):
        plan(SMALL, [], flow_budget=3)


def test_a_longer_tree_is_taken_when_the_shortest_is_full():
    whole = load_fabric("leafspine:spines=3,leaves=3,hosts=1")
    switches = [replace(s, flow_budget=12) if s.name == "spine1" else s for s in whole.switches]
    fabric = Fabric(switches, whole.hosts, whole.links)
    fabric = fabric.with_down(parse_down(fabric, "leaf1-spine3,leaf3-spine2"))
    groups = [Group(f"g{number}", hosts(3), hosts(1)) for number in range(20)]
    result = plan(fabric, groups, encoding="exact")
    assert result.audit().ok
    assert {result.placement(group.name).cost for group in groups} == {4, 6}
