"""Unicast rules deliver, spread, stay few, and change without loops or loss."""

import itertools
import random
from collections import Counter

import pytest
from random_fabrics import KINDS, dragonfly, fattree, parts, trunks, wired

from closcast.fabric import load_fabric, parse_down
from closcast.fabric.model import Fabric
from closcast.fabric.routing import switch_path
from closcast.rules.model.table import Masked, RuleTable
from closcast.rules.model.update import UpdateStep
from closcast.rules.static.unicast import unicast_rules, unicast_steps
from closcast.rules.static.unicast.addresses import both
from closcast.rules.walk import Walker

CASES = [(kind, seed) for kind in KINDS for seed in range(4)]


def route(fabric, budget=None):
    return unicast_rules(fabric, [budget] * len(fabric.switches))


def walker_of(fabric, rules):
    tables = [RuleTable({rule.key: rule for rule in table}) for table in rules]
    return Walker(fabric, dict(zip(fabric.names, tables, strict=False)))


def some_pairs(fabric, rng, count):
    pairs = list(itertools.permutations(fabric.hosts, 2))
    return rng.sample(pairs, min(count, len(pairs)))


def damaged(fabric, rng):
    share = rng.choice([0, 0.05, 0.15, 0.4])
    return fabric.with_down(link for link in range(len(fabric.links)) if rng.random() < share)


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_every_host_reaches_just_those_it_is_joined_to(kind, seed):
    rng = random.Random(seed)
    whole = kind(rng)
    for fabric in whole, damaged(whole, rng), damaged(whole, rng):
        rules = route(fabric, rng.choice([None, 0, 8]))
        walker, part = walker_of(fabric, rules), parts(fabric)
        for source, target in some_pairs(fabric, rng, 100):
            walk = walker.walk(source.name, target.ip)
            joined = source.name in part and part[source.name] == part.get(target.name)
            assert walk.received == ({target.name: 1} if joined else {})
            assert not (walk.loops or walk.errors or walk.lost)
        for table in rules:
            assert len({rule.key for rule in table}) == len(table)
            for rule in table:
                assert 1 <= rule.priority <= 39
                assert not both(rule.match.ip_dst, Masked(0xE0000000, 0xF0000000))


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_an_address_that_no_host_has_is_dropped(kind, seed):
    rng = random.Random(seed)
    fabric = damaged(kind(rng), rng)
    walker = walker_of(fabric, route(fabric))
    for source, target in some_pairs(fabric, rng, 100):
        octets = target.ip.split(".")
        octets[rng.randint(1, 3)] = str(rng.randrange(rng.choice([8, 256])))
        if (address := ".".join(octets)) not in {host.ip for host in fabric.hosts}:
            walk = walker.walk(source.name, address)
            assert not (walk.received or walk.loops or walk.errors)


def assert_full_bisection(fabric):
    walker, hosts = walker_of(fabric, route(fabric)), fabric.hosts
    for shift in range(1, len(hosts)):
        load = Counter()
        for source, target in zip(hosts, hosts[shift:] + hosts[:shift], strict=True):
            load += walker.walk(source.name, target.ip).copies
        assert max(load.values()) == 1


@pytest.mark.parametrize(
    "spec",
    [
        "fattree:k=4",
        "fattree:k=6",
        "leafspine:spines=4,leaves=4,hosts=4",
        "leafspine:spines=8,leaves=8,hosts=2",
        "leafspine:spines=3,leaves=5,hosts=3",
        "leafspine:spines=4,leaves=6,hosts=3",
    ],
)
def test_no_two_flows_of_a_shift_share_a_link(spec):
    assert_full_bisection(load_fabric(spec))


def test_parallel_links_give_full_bisection_too():
    single = load_fabric("leafspine:spines=2,leaves=3,hosts=4")
    twins = [
        type(link)(link.a, link.a_port + 20, link.b, link.b_port + 20)
        for link in map(single.links.__getitem__, trunks(single))
    ]
    assert_full_bisection(Fabric(single.switches, single.hosts, [*single.links, *twins]))


@pytest.mark.parametrize("spec", ["mesh:rows=3,cols=5", "dragonfly:p=1,a=3,h=2"])
def test_meshes_and_dragonflies_keep_their_own_routing(spec):
    fabric = load_fabric(spec)
    walker = walker_of(fabric, route(fabric))
    for source, target in itertools.permutations(fabric.hosts, 2):
        ends = (fabric.leaf(fabric.index[host.name]) for host in (source, target))
        hops = walker.walk(source.name, target.ip).hops
        assert [fabric.index[hop.switch] for hop in hops] == switch_path(fabric, *ends)


def test_a_costly_link_is_avoided():
    rng = random.Random(0)
    cheap = wired(rng, 3, [(0, 1), (1, 2)], [[0], [1], [2]])
    dear = type(cheap.links[0])("s0", 99, "s2", 99, cost=2.5)
    fabric = Fabric(cheap.switches, cheap.hosts, [*cheap.links, dear])
    assert walker_of(fabric, route(fabric)).walk("h1", fabric.hosts[2].ip).cost == 4


@pytest.mark.parametrize(("budget", "size"), [(None, 11), (11, 11), (10, 7), (5, 5), (0, 4)])
def test_a_leaf_gives_up_uplinks_to_meet_its_budget(budget, size):
    assert len(route(load_fabric("leafspine:spines=8,leaves=8,hosts=2"), budget)[0]) == size


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_fat_tree_needs_few_rules(seed):
    fabric = load_fabric("fattree:k=8")
    assert max(map(len, route(fabric.with_down(parse_down(fabric, "10%", seed))))) <= 16


def test_one_failure_changes_few_rules():
    fabric = load_fabric("fattree:k=8")
    for link in trunks(fabric)[::16]:
        after = fabric.with_down([link])
        steps = unicast_steps(fabric, route(fabric), after, route(after))
        assert 0 < sum(len(step.changes) for step in steps) <= 6


def check_steps(old, new, budgets, rng):
    """In any partial state, on the links that really work, a pair that worked and will does."""
    old_rules, new_rules = route(old, budgets[0]), route(new, budgets[1])
    really = new.with_down(link for link in new.down if link in old.down or rng.random() < 0.2)
    walker = walker_of(really, [*old_rules])
    pairs = some_pairs(new, rng, 40)
    part = parts(new)

    def working():
        walks = {pair: walker.walk(pair[0].name, pair[1].ip) for pair in pairs}
        assert not any(walk.loops or walk.errors for walk in walks.values())
        return {pair for pair, walk in walks.items() if walk.received == {pair[1].name: 1}}

    def stays(source, target):
        node = new.index[source.name]
        same_link = new.adjacent[node][:1] == really.adjacent[node][:1]
        return same_link and part.get(source.name, -1) == part.get(target.name)

    must = {pair for pair in working() if stays(*pair)}
    for step in unicast_steps(old, old_rules, new, new_rules):
        queues = {}
        for change in step.changes:
            queues.setdefault(change.switch, []).append(change)
        for switch in rng.sample([change.switch for change in step.changes], len(step.changes)):
            UpdateStep([queues[switch].pop(0)]).apply(walker.tables)
            if rng.random() < 4 / len(step.changes):
                assert working() >= must
    assert walker.tables == walker_of(new, new_rules).tables


@pytest.mark.parametrize(("kind", "seed"), [*CASES, (fattree, 45), (dragonfly, 39)])
def test_steps_neither_loop_nor_lose(kind, seed):
    rng = random.Random(seed)
    fabric = kind(rng)
    for _ in range(2):
        budgets = rng.choices([None, None, 0, 8], k=2)
        check_steps(damaged(fabric, rng), damaged(fabric, rng), budgets, rng)


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_hosts_come_and_go_without_loss_to_the_others(kind, seed):
    rng = random.Random(seed)
    whole = kind(rng)

    def with_some_hosts():
        hosts = rng.sample(whole.hosts, rng.randint(0, len(whole.hosts)))
        names = {node.name for node in (*hosts, *whole.switches)}
        return Fabric(whole.switches, hosts, [link for link in whole.links if link.a in names])

    check_steps(with_some_hosts(), with_some_hosts(), [None, None], rng)
