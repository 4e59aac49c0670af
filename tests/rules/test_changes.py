"""Changes that are easy to get wrong, each held to the invariants at every step."""

import random
from dataclasses import replace
from itertools import combinations

import pytest
from random_fabrics import graph, irregular_clos, leafspine, least_budget, parts, trunks
from rules.rig import Rig, copy_of

from closcast.fabric import Fabric, Group, load_fabric, parse_down
from closcast.fabric.workload import tenant_groups
from closcast.rules import Options
from closcast.rules.model.update import UpdateStep
from closcast.rules.plan.offline import plan
from closcast.rules.plan.planner import Planner
from closcast.rules.route.encodings import ENCODINGS
from closcast.rules.walk import Walker


@pytest.mark.parametrize("encoding", ["exact", "bitmap"])
def test_a_sender_that_is_being_replaced_stays_off_the_detour(encoding):
    fabric, rng = load_fabric("mesh:rows=3,cols=3"), random.Random(0)
    rig = Rig(fabric, encoding=encoding)
    for _ in range(30):
        sender, *receivers = rng.sample([host.name for host in fabric.hosts], 6)
        assert not rig.put(Group("g", tuple(receivers), (sender,))).refused
        assert rig.heard(sender, "g") == set(receivers)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_fabric_that_is_discovered_bit_by_bit(encoding, seed):
    rng = random.Random(f"{seed} {encoding}")
    whole = rng.choice([leafspine, irregular_clos, graph])(rng)
    hosts = rng.sample(whole.hosts, len(whole.hosts))
    cables = rng.sample(trunks(whole), len(trunks(whole)))

    def known(share):
        some = hosts[: max(2, round(share * len(hosts)))]
        found, names = set(cables[: round(share * len(cables))]), {host.name for host in some}
        links = [link for n, link in enumerate(whole.links) if n in found or link.a in names]
        return Fabric(whole.switches, sorted(some, key=lambda host: host.ip), links)

    budget = least_budget(whole, Options(encoding=encoding)) + 70 if seed else None
    rig = Rig(known(0), encoding=encoding, flow_budget=budget)
    for share in 0.2, 0.4, 0.6, 0.8, 1:
        rig.rest(rig.reconfigure(known(share)))
        rig.check_all_served()
        part = parts(rig.planner.fabric)
        names = [host for host in part if part[host] == part[hosts[0].name]]
        members = [tuple(rng.sample(names, rng.randint(1, len(names)))) for _ in range(4)]
        senders = [rng.choice([None, some[:1], some]) for some in members]
        groups = map(Group, (f"g{share}-{n}" for n in range(4)), members, senders)
        assert not rig.put(*groups).refused
        rig.check_all_served()


def test_a_hundred_flows_serve_a_damaged_fat_tree():
    fabric = load_fabric("fattree:k=8")
    fabric = fabric.with_down(parse_down(fabric, "10%"))
    result = plan(fabric, tenant_groups(fabric, 500), flow_budget=100)
    assert (result.refused, result.audit(sample=60).faults) == ({}, [])


def test_a_decoder_of_another_kind_never_ties_with_the_one_that_it_replaces():
    plain = load_fabric("leafspine:spines=2,leaves=2,hosts=3")
    switches = [replace(switch, programmable=True) for switch in plain.switches]
    programmable = Fabric(switches, plain.hosts, plain.links, plain.shape)
    options = Options(encoding="bitmap", group_budget=0)
    tables = Planner(programmable, options).tables
    for step in Planner(plain, options).catch_up(tables):
        step.apply(tables)
        for a, b in combinations(tables["leaf1"].rules, 2):
            assert a[:2] != b[:2] or a[2].eth_src is None or not a[2].overlaps(b[2])


def test_a_host_with_two_links_to_one_leaf_never_gets_its_own_packets():
    plain = load_fabric("leafspine:spines=2,leaves=2,hosts=3")
    first = plain.links[2]
    fabric = Fabric(plain.switches, plain.hosts, [*plain.links, replace(first, a_port=1, b_port=9)])
    everyone = tuple(host.name for host in fabric.hosts)
    for down in (), (2,):
        groups = [Group("g", everyone, everyone)]
        planner = Planner.load(
            fabric.with_down(down), groups, Options(encoding="bitmap", table_count=2)
        )
        walk = Walker(planner.fabric, planner.tables).walk(first.a, planner.groups["g"].address)
        assert not walk.errors
        assert sorted(walk.received.elements()) == sorted(set(everyone) - {first.a})


def test_catching_up_cuts_only_the_address_that_differs_and_never_lets_it_stray():
    groups = [Group(f"g{n}", ("h5", "h9"), address=f"239.1.1.{n}") for n in (1, 2)]
    rig = Rig(load_fabric("fattree:k=4"), groups, encoding="bitmap")
    held = copy_of(rig.installed)
    rig.put(Group("above", ("h7",), ("h1",), "239.1.1.1", source_specific=True))
    walker = Walker(rig.planner.fabric, held)
    for step in rig.planner.catch_up(held):
        step.apply(held)
        assert walker.walk("h2", "239.1.1.2").received == {"h5": 1, "h9": 1}
        assert walker.walk("h2", "239.1.1.1").received in ({}, {"h5": 1, "h9": 1})
        assert walker.walk("h1", "239.1.1.1").received in ({}, {"h7": 1})
    assert held == rig.installed


@pytest.mark.parametrize("start", ["offline", "anew"])
def test_the_first_move_of_a_route_that_was_planned_whole_loses_nothing(start):
    fabric = load_fabric("fattree:k=4")
    group = Group("g", tuple(host.name for host in fabric.hosts), None)
    rig = Rig(fabric, [group], encoding="bitmap" if start == "offline" else "exact")
    if start == "anew":
        rig.rest(rig.reconfigure(fabric, encoding="bitmap"))
    agg = next(name for name in rig.planner.placement("g").switches if name.startswith("agg"))
    assert rig.set_down(drained=fabric.ports[fabric.node(agg)].values()).groups == {"g"}
    rig.check_all_served()


@pytest.mark.parametrize(
    ("spec", "links"),
    [
        ("fattree:k=4", "agg7-leaf7,agg7-leaf8,agg7-core1,agg7-core2"),
        ("leafspine:spines=3,leaves=4,hosts=2", "spine1-leaf1,spine1-leaf2,spine1-leaf3"),
    ],
)
def test_the_way_up_turns_without_loss_whichever_switch_goes_first(spec, links):
    fabric = load_fabric(spec)
    hosts = [host.name for host in fabric.hosts]
    groups = [Group(f"g{n}", tuple(hosts[n % 3 :]), None) for n in range(12)]
    rig = Rig(fabric, groups, encoding="bitmap", watched=False)
    planner, held = rig.planner, copy_of(rig.installed)
    for drained in links, "":
        steps = rig.rest(rig.set_down(drained=drained)).steps
        assert steps
        for step in steps:
            for switch in {change.switch for change in step.changes}:
                ahead = held | {switch: held[switch].copy()}
                UpdateStep([change for change in step.changes if change.switch == switch]).apply(
                    ahead
                )
                for group in planner.groups.values():
                    walk = Walker(fabric, ahead).walk(hosts[-1], group.address)
                    assert sorted(walk.received.elements()) == sorted(group.receivers[:-1])
            step.apply(held)


def test_members_whom_a_failure_spares_lose_nothing_as_the_way_up_closes():
    fabric = load_fabric("leafspine:spines=1,leaves=3,hosts=3")
    rig = Rig(fabric, [Group("g", ("h1", "h4", "h8"), ("h7",), "239.1.1.1")], encoding="bitmap")
    held, down = copy_of(rig.installed), parse_down(fabric, "leaf1-spine1,leaf2-spine1")
    steps = rig.rest(rig.set_down(down)).steps
    assert steps
    for step in steps:
        step.apply(held)
        assert Walker(fabric.with_down(down), held).walk("h7", "239.1.1.1").received == {"h8": 1}


def test_a_budget_that_shrinks_brings_no_richer_static_rules_and_costs_no_packet():
    fabric = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
    rig = Rig(fabric, flow_budget=22)
    rig.put(Group("g", ("h3", "h5"), ("h1",)))
    assert not rig.planner.base.layout.style.way_up
    for budget in 200, 150:
        assert not rig.rest(rig.reconfigure(fabric, flow_budget=budget)).lossy
        rig.check_all_served()
