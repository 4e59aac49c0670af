"""Among trees of equal cost, the load decides."""

from collections import Counter
from random import Random

import pytest
from trees.samples import build, check_tree, leaves, parents

from closcast.fabric import load_fabric, parse_down
from closcast.trees import Load, default, graft

FAT_TREE = load_fabric("fattree:k=4")
LEAF_SPINE = load_fabric("leafspine:spines=3,leaves=4,hosts=1")


def by_graft(fabric, root, terminals, load):
    return graft(fabric, {}, root, *terminals, load)


both = pytest.mark.parametrize("algorithm", [default, by_graft])


def relays(algorithm, fabric, ends, tables=(), busy="", prefer=""):
    load = Load.empty(fabric)
    for name, fullness in dict(tables).items():
        load.tables[fabric.node(name)] = fullness
    for link in parse_down(fabric, busy):
        load.arcs[2 * link] = load.arcs[2 * link + 1] = 1
    load.prefer = sorted(parse_down(fabric, prefer))
    root, *terminals = map(fabric.node, ends.split())
    tree = algorithm(fabric, root, terminals, load)
    check_tree(fabric, root, terminals, tree)
    return {fabric.names[node] for node in tree} - set(ends.split())


@both
def test_the_emptiest_table_wins(algorithm):
    tables = {"spine1": 0.3, "spine2": 0.2, "spine3": 0.4}
    assert relays(algorithm, LEAF_SPINE, "leaf1 leaf2", tables) == {"spine2"}


def test_the_fullest_table_of_a_tree_counts_wherever_it_is():
    tables = {"agg2": 0.4, "agg8": 0.4, "core3": 0.1}
    for fullest in {"agg7": 0.5}, {"core1": 0.5, "core2": 0.6}:
        found = relays(default, FAT_TREE, "leaf1 leaf8", tables | fullest)
        assert found == {"agg2", "core4", "agg8"}


@both
@pytest.mark.parametrize("busy", ["leaf1-spine{}", "leaf2-spine{}"])
@pytest.mark.parametrize("idle", [1, 2, 3])
def test_links_decide_between_equal_tables(algorithm, busy, idle):
    links = ",".join(busy.format(spine) for spine in {1, 2, 3} - {idle})
    assert relays(algorithm, LEAF_SPINE, "leaf1 leaf2", busy=links) == {f"spine{idle}"}


@both
def test_preferred_links_are_taken_however_full_their_tables(algorithm):
    """The planner, which knows what another way up costs, asks again without the preference."""
    for tables in {"agg2": 0.9, "core3": 0.9}, {"core3": 1}:
        found = relays(algorithm, FAT_TREE, "leaf1 leaf8", tables, prefer="leaf1-agg2,agg2-core3")
        assert found == {"agg2", "core3", "agg8"}


@both
def test_a_full_table_is_avoided(algorithm):
    def found(*full):
        return relays(algorithm, FAT_TREE, "leaf1 leaf8", dict.fromkeys(full, 1))

    assert found("agg1", "core3") == {"agg2", "core4", "agg8"}
    assert "agg1" in found("agg8")
    assert "agg1" in found("core3", "core4")


@both
def test_a_full_table_is_used_before_cost_is_added(algorithm):
    full = {f"spine{n}": 1 for n in (1, 2, 3)}
    assert len(relays(algorithm, LEAF_SPINE, "leaf1 leaf2", full)) == 1


@both
@pytest.mark.parametrize("cost", [1, 7])
def test_load_counts_on_any_graph(algorithm, cost):
    square = build(("a", "b"), ("b", "d"), ("a", "c"), ("c", "d"), ("d", "e", cost))
    for one, other in "bc", "cb":
        assert relays(algorithm, square, "a d", {one: 0.5}) == {other}
        assert relays(algorithm, square, "a d", busy=f"a-{one}") == {other}
        assert relays(algorithm, square, "a d", {one: 0.9}, prefer=f"a-{one}") == {one}


@both
def test_parallel_links_share_the_load(algorithm):
    fabric = build(("a", "s"), ("a", "s"), ("s", "b"), ("h1", "a"), ("h2", "b"))
    for busy in 0, 1:
        load = Load.empty(fabric)
        load.arcs[fabric.arc(busy, 0)] = 0.5
        load.arcs[fabric.arc(1 - busy, 1)] = 1  # The other way, which costs this tree nothing.
        assert algorithm(fabric, 0, [2], load) == {1: 1 - busy, 2: 2}


@pytest.mark.parametrize("with_load, spread", [(True, 1.25), (False, 1.6)])
def test_many_trees_spread_over_the_equivalent_switches(with_load, spread):
    fabric, random = load_fabric("fattree:k=8"), Random(1)
    load, used = Load.empty(fabric), Counter()
    for _ in range(2000):
        root, *terminals = random.sample(leaves(fabric), 4)
        for node in default(fabric, root, terminals, load if with_load else None):
            used[node] += 1
            load.tables[node] += 1e-4
    for tier in 2, 3:
        counts = [used[s] for s in range(len(fabric.switches)) if fabric.tiers[s] == tier]
        assert max(counts) <= spread * min(counts)


def test_no_leaf_is_used_for_transit_when_an_equal_tree_needs_none():
    # Any two spines will do, but spine3 can be reached only through another leaf.
    down = "leaf1-spine3,leaf2-spine1,leaf3-spine2"
    fabric = LEAF_SPINE.with_down(parse_down(LEAF_SPINE, down))
    load = Load.empty(fabric)
    load.tables[fabric.node("spine2")] = 0.5
    tree = default(fabric, 0, [1, 2, 3], load)
    assert {fabric.names[p] for p in parents(fabric, tree).values()} == {
        "leaf1",
        "spine1",
        "spine2",
    }


def test_a_repair_avoids_a_full_table():
    whole = load_fabric("leafspine:spines=4,leaves=3,hosts=1")
    fabric = whole.with_down(
        parse_down(whole, "leaf2-spine1,leaf2-spine2,leaf3-spine3,leaf3-spine4")
    )
    found = relays(default, fabric, "leaf1 leaf2 leaf3", {"spine1": 1, "spine4": 1})
    assert found == {"spine2", "spine3"}


@pytest.mark.parametrize("idle", ["leaf1", "leaf2", "leaf3"])
def test_a_tree_from_above_passes_through_the_emptiest_leaf(idle):
    fabric = LEAF_SPINE.with_down(parse_down(LEAF_SPINE, "leaf4-spine1"))
    load, leaves = Load.empty(fabric), [fabric.node(f"leaf{n}") for n in range(1, 5)]
    for leaf in leaves:
        load.tables[leaf] = 0.5 * (fabric.names[leaf] != idle)
    tree = default(fabric, fabric.node("spine1"), leaves, load)
    check_tree(fabric, fabric.node("spine1"), leaves, tree)
    relay = fabric.peer(leaves[3], tree[leaves[3]])
    assert (len(tree), fabric.names[fabric.peer(relay, tree[relay])]) == (5, idle)
