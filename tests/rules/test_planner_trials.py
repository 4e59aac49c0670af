"""Every encoding keeps the invariants, on every kind of fabric, through random changes."""

import random
from dataclasses import replace
from itertools import combinations

import pytest
from planner_rest import check_at_rest
from planner_trial import Trial
from random_fabrics import KINDS, graph, irregular_clos, leafspine, parts, trunks

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Group, load_fabric, parse_down
from closcast.fabric.workload import tenant_groups
from closcast.rules import Options
from closcast.rules.model.update import Step
from closcast.rules.plan.offline import plan
from closcast.rules.plan.planner import Planner
from closcast.rules.route.encodings import ENCODINGS
from closcast.rules.walk import Walker


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_random_changes(encoding, kind):
    Trial(KINDS.index(kind), encoding, kind).run(15)


@pytest.mark.parametrize("encoding", ["exact", "bitmap"])
def test_a_sender_that_is_being_replaced_stays_off_the_detour(encoding):
    trial = Trial(0, encoding, lambda rng: load_fabric("mesh:rows=3,cols=3"))
    trial.planner = Planner(trial.whole, Options(encoding=encoding))
    trial.installed = {name: table.copy() for name, table in trial.planner.tables.items()}
    for _ in range(30):
        sender, *receivers = trial.rng.sample([host.name for host in trial.whole.hosts], 6)
        assert trial.change("put", Group("g", tuple(receivers), (sender,)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_random_changes_to_a_plan_made_offline(encoding, seed):
    trial = Trial(f"offline {seed}", encoding)
    trial.load(60)
    trial.run(5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_fabric_that_is_discovered_bit_by_bit(encoding, seed):
    rng = random.Random(f"{seed} {encoding}")
    trial = Trial(seed, encoding, rng.choice([leafspine, irregular_clos, graph]))
    whole, options = trial.planner.fabric, trial.planner.options
    hosts = rng.sample(whole.hosts, len(whole.hosts))
    cables = rng.sample(trunks(whole), len(trunks(whole)))

    def known(share):
        some = hosts[: max(2, round(share * len(hosts)))]
        found, names = set(cables[: round(share * len(cables))]), {host.name for host in some}
        links = [link for n, link in enumerate(whole.links) if n in found or link.a in names]
        return Fabric(whole.switches, sorted(some, key=lambda host: host.ip), links)

    options = replace(options, flow_budget=options.flow_budget and options.flow_budget + 10)
    planner = Planner(known(0), options)
    installed = {name: table.copy() for name, table in planner.tables.items()}

    def follow(update):
        walker = Walker(planner.fabric, installed, first_table=options.first_table)
        for step in update.steps:
            step.apply(installed)
            for group in planner.groups.values():
                walk = walker.walk(rng.choice(group.senders or group.receivers), group.address)
                assert not walk.loops
                assert max(walk.received.values(), default=1) == 1
        assert installed == planner.tables
        check_at_rest(planner, rng)

    for share in 0.2, 0.4, 0.6, 0.8, 1:
        try:
            follow(planner.reconfigure(known(share), options))
        except RefusedError:  # New hosts never take the entries of groups that are being served.
            follow(planner.remove(*planner.groups))
            follow(planner.reconfigure(known(share), options))
        part = parts(planner.fabric)
        names = [host for host in part if part[host] == part[hosts[0].name]]
        members = [tuple(rng.sample(names, rng.randint(1, len(names)))) for _ in range(4)]
        senders = [rng.choice([None, some[:1], some]) for some in members]
        groups = map(Group, (f"g{share}-{n}" for n in range(4)), members, senders)
        follow(planner.put_many(groups))


def test_a_hundred_flows_serve_a_damaged_fat_tree():
    fabric = load_fabric("fattree:k=8")
    fabric = fabric.with_down(parse_down(fabric, "10%"))
    result = plan(fabric, tenant_groups(fabric, 500), flow_budget=100)
    assert (result.refused, result.audit(sample=60).faults) == ({}, [])


def test_the_budget_that_a_refusal_names_would_do():
    fabric = load_fabric("fattree:k=4")
    with pytest.raises(RefusedError, match=r"need \d+$") as refusal:
        plan(fabric, [], flow_budget=1)
    budget = int(str(refusal.value).split()[-1])
    assert plan(fabric, [], flow_budget=budget).max_flows == budget
    group = Group("g", ("h5", "h9"), None)
    while refusal := plan(fabric, [group], flow_budget=budget).refused.get("g"):
        budget, tried = int(refusal.split()[-1]), budget
        assert tried < budget < tried + 10
    assert plan(fabric, [group], flow_budget=budget - 1).refused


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


def test_catching_up_with_a_source_specific_group_spares_the_group_beneath():
    planner = Planner(load_fabric("fattree:k=4"), Options(encoding="bitmap"))
    planner.put(Group("beneath", ("h5", "h9"), address="239.1.1.1"))
    held = {name: table.copy() for name, table in planner.tables.items()}
    planner.put(Group("above", ("h7",), ("h1",), "239.1.1.1", source_specific=True))
    steps = planner.catch_up(held)
    assert steps
    for step in steps:
        step.apply(held)
        assert Walker(planner.fabric, held).walk("h2", "239.1.1.1").received.keys() == {"h5", "h9"}


@pytest.mark.parametrize(
    ("spec", "links"),
    [
        ("fattree:k=4", "agg7-leaf7,agg7-leaf8,agg7-core1,agg7-core2"),
        ("leafspine:spines=3,leaves=4,hosts=2", "spine1-leaf1,spine1-leaf2,spine1-leaf3"),
    ],
)
def test_the_way_up_turns_without_loss_whichever_switch_goes_first(spec, links):
    fabric = load_fabric(spec)
    planner, hosts = Planner(fabric, Options(encoding="bitmap")), [h.name for h in fabric.hosts]
    planner.put_many([Group(f"g{n}", tuple(hosts[n % 3 :]), None) for n in range(12)])
    held = {name: table.copy() for name, table in planner.tables.items()}
    for drained in parse_down(fabric, links), ():
        for step in planner.set_down((), drained).steps:
            for switch in {change.switch for change in step.changes}:
                ahead = held | {switch: held[switch].copy()}
                Step([change for change in step.changes if change.switch == switch]).apply(ahead)
                for group in planner.groups.values():
                    walk = Walker(fabric, ahead).walk(hosts[-1], group.address)
                    assert sorted(walk.received.elements()) == sorted(group.receivers[:-1])
            step.apply(held)


@pytest.mark.parametrize("at_once", [True, False])
def test_members_whom_a_failure_spares_lose_nothing_as_the_way_up_closes(at_once):
    fabric = load_fabric("leafspine:spines=1,leaves=3,hosts=3")
    planner = Planner(fabric, Options(encoding="bitmap"))
    planner.put(Group("g", ("h1", "h4", "h8"), ("h7",), "239.1.1.1"))
    held = {name: table.copy() for name, table in planner.tables.items()}
    down = parse_down(fabric, "leaf1-spine1,leaf2-spine1")
    steps = planner.set_down(down, at_once=at_once).steps + planner.work(10).steps
    assert steps
    for step in steps:
        step.apply(held)
        assert Walker(fabric.with_down(down), held).walk("h7", "239.1.1.1").received == {"h8": 1}
