"""Making room: loans are called in without loss, and a refusal says no more than is true."""

import re
from dataclasses import replace

import pytest
from random_fabrics import least_budget
from rules.rig import Rig, hosts

from closcast import Fabric, Group, Options, RefusedError, load_fabric, plan
from closcast.fabric import parse_down
from closcast.fabric.workload import tenant_groups

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
FAT_TREE = load_fabric("fattree:k=4")


def with_budgets(fabric, **budgets):
    switches = [replace(s, flow_budget=budgets.get(s.name)) for s in fabric.switches]
    return Fabric(switches, fabric.hosts, fabric.links, fabric.shape)


def private(count):
    """Each needs an entry on leaf1, where only its port tells its sender."""
    return [Group(f"p{n}", ("h2",), ("h1",), private=True) for n in range(count)]


def entries_on(rig, switch, names):
    return sum(switch in rig.planner.placement(name).switches for name in names)


def neighbours(count):
    """An entry on leaf1 only spares h2's copy a trip to a spine. No two can share a block."""
    return [Group(f"n{n}", ("h2", "h3"), ("h1",), f"239.1.{n}.{n}") for n in range(1, count + 1)]


def test_new_groups_get_every_entry_that_was_only_lent_and_give_it_back():
    fabric = with_budgets(SMALL, leaf1=60)
    fitting = 60 - len(Rig(fabric).put(*private(60)).refused)
    rig = Rig(fabric, lenders := neighbours(10))
    names, short = [group.name for group in lenders], rig.traffic()
    assert entries_on(rig, "leaf1", names) == 10
    for group in private(fitting):
        update = rig.put(group)
        assert not (update.refused or update.lossy)
    assert entries_on(rig, "leaf1", names) == 0
    rig.rest()
    rig.check_all_served()

    assert not rig.rest(rig.remove(*(group.name for group in private(fitting)))).lossy
    assert (entries_on(rig, "leaf1", names), rig.traffic()) == (10, short)
    rig.check_all_served()


def test_the_loan_that_saves_least_is_called_in_first():
    heavy, *light = neighbours(6)
    rig = Rig(with_budgets(SMALL, leaf1=60), [*light[:2], replace(heavy, weight=50), *light[2:]])
    groups = iter(private(60))
    while entries_on(rig, "leaf1", [group.name for group in light]):
        assert not rig.put(next(groups)).refused
    assert entries_on(rig, "leaf1", [heavy.name]) == 1


def test_a_group_that_turns_heavy_takes_entries_from_light_ones():
    rig = Rig(with_budgets(SMALL, leaf1=45), neighbours(24))
    planner, ideal = rig.planner, plan(SMALL, rig.wanted.values())
    name = max(rig.wanted, key=lambda name: planner.placement(name).cost)
    assert planner.placement(name).cost > ideal.placement(name).cost
    planner.measure({name: 100})
    assert not rig.rest().lossy
    assert planner.placement(name).cost == ideal.placement(name).cost
    rig.check_all_served()


@pytest.mark.parametrize("how", ["failed", "drained"])
def test_a_repair_or_a_drain_calls_in_the_loans_of_groups_that_it_does_not_touch(how):
    """Senders on two leaves need an entry on a spine between them. The others can do without."""
    rig = Rig(with_budgets(FAT_TREE, agg1=40, agg2=40))
    lenders = [Group(f"far{n}", ("h1", "h3"), ("h9",), f"239.1.{n}.{n}") for n in range(1, 25)]
    local = [Group(f"near{n}", ("h1", "h3"), ("h1", "h3"), private=True) for n in range(20)]
    assert not rig.put(*lenders, *local).refused
    lent = [group.name for group in lenders if entries_on(rig, "agg2", [group.name])]

    assert not rig.rest(rig.set_down(**{how: "leaf1-agg1"})).lossy
    assert entries_on(rig, "agg2", [group.name for group in local]) == len(local)
    assert entries_on(rig, "agg2", lent) < len(lent)
    rig.check_all_served()


def test_a_refused_drain_changes_nothing():
    rig = Rig(with_budgets(SMALL, spine1=25, spine2=25), encoding="exact")
    assert rig.put(*(Group(f"g{n}", ("h3",), ("h1",), private=True) for n in range(50))).refused
    with pytest.raises(RefusedError, match=r"switch spine\d has a flow budget of 25"):
        rig.set_down(drained="leaf1-spine1")
    assert (rig.planner.tables, rig.planner.fabric.down) == (rig.installed, frozenset())
    assert not rig.rest().steps
    rig.check_all_served()


def test_a_refusal_names_no_budget_but_the_present_one():
    groups = list(tenant_groups(SMALL, 60, "scattered", senders="members"))
    reasons = plan(SMALL, groups, flow_budget=26).refused
    assert reasons
    for name, reason in reasons.items():
        assert re.fullmatch(
            rf"group '{name}' does not fit: switch \w+ has a flow budget of 26, which is full"
            r"( but for \d+ for [a-z ]+( and \d+ for [a-z ]+)*)?",
            reason,
        )


@pytest.mark.parametrize("encoding", ["auto", "exact"])
@pytest.mark.parametrize("down", ["", "h2-leaf1"])
def test_a_full_switch_accounts_for_every_entry_that_it_leaves_unused(encoding, down):
    rig = Rig(SMALL, encoding=encoding, flow_budget=60, watched=False)
    rig.rest(rig.set_down(down))
    groups = [replace(group, receivers=("h3",)) for group in private(60)]
    reason = rig.put(*groups).refused["p59"]
    switch, kept = re.search(
        r"switch (\w+) has a flow budget of 60, which is full(.*)", reason
    ).groups()
    unused = 60 - len(rig.installed[switch].rules)
    assert unused == sum(map(int, re.findall(r"\d+", kept)))
    assert ("2 for moving groups without loss" in kept) == (encoding == "auto")


@pytest.mark.parametrize("encoding", ["auto", "exact", "prefix", "header"])
@pytest.mark.parametrize(
    ("spec", "down"),
    [
        ("leafspine:spines=4,leaves=6,hosts=3", ""),
        ("fattree:k=4", ""),
        ("fattree:k=4", "leaf1-agg1,agg2-core3"),
        ("mesh:rows=3,cols=3", ""),
    ],
)
def test_the_budget_that_the_static_rules_ask_for_does(spec, down, encoding):
    fabric = load_fabric(spec)
    fabric = fabric.with_down(parse_down(fabric, down))
    for budget in 1, least_budget(fabric, Options(encoding=encoding)) // 2:
        with pytest.raises(RefusedError, match=r"need \d+$") as refusal:
            plan(fabric, [], encoding=encoding, flow_budget=budget)
        asked = int(str(refusal.value).split()[-1])
        assert plan(fabric, [], encoding=encoding, flow_budget=asked).max_flows <= asked
    with pytest.raises(RefusedError):
        plan(fabric, [], encoding=encoding, flow_budget=asked - 1)


def test_a_root_s_own_tree_gives_way_to_another_job_without_loss():
    def job(number):
        return Group(f"job{number}", hosts(1, 3), hosts(1, 3), f"239.5.0.{number}", job=True)

    def jobs_held(with_trees):
        rig = Rig(load_fabric("leafspine:spines=2,leaves=2,hosts=2"), flow_budget=40)
        for number in range(1, 100):
            if rig.put(job(number)).refused:
                return number
            tree = replace(
                job(number), name=f"root{number}", senders=hosts(1), source_specific=True
            )
            rig.put(*[tree] * with_trees)
            assert all(rig.heard("h1", f"job{n}") == {"h3"} for n in range(1, number + 1))
        return None

    assert jobs_held(True) >= jobs_held(False) - 2 > 8
