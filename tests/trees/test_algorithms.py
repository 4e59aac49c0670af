"""What every algorithm in the table must do, and how close each comes to the optimum."""

import gc
import weakref
from random import Random

import networkx as nx
import pytest
from trees.samples import (
    CLOS_SPECS,
    build,
    check_tree,
    least_cost,
    leaves,
    parents,
    random_fabric,
    random_graph,
    random_load,
)

from closcast.errors import InputError
from closcast.fabric import load_fabric, parse_down
from closcast.trees import ALGORITHMS, components, default, tree_cost
from closcast.trees.integer import solve

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)


def random_request(random, fabric):
    nodes = random.choice([leaves(fabric), range(len(fabric.names))])
    return random.choice(nodes), random.choices(nodes, k=random.randint(0, 6))


def can_reach(fabric, root, terminals):
    graph = nx.Graph([(s, s) for s in range(len(fabric.switches))])
    graph.add_edges_from((a, b) for a in list(graph) for b, _ in fabric.adjacent[a] if b in graph)
    ends = {root, *terminals}
    return len(ends) == 1 or any(
        all(n in part or any(s in part for s, _ in fabric.adjacent[n]) for n in ends)
        for part in nx.connected_components(graph)
    )


@pytest.mark.parametrize("name", ALGORITHMS)
def test_any_request_gets_the_same_valid_tree_twice_or_an_error(name):
    algorithm = ALGORITHMS[name]
    for seed in range({"default": 600, "optimal": 60}.get(name, 150)):
        random = Random(seed)
        fabric = random_fabric(random)
        root, terminals = random_request(random, fabric)
        load = random.choice([None, random_load(random, fabric)])
        if can_reach(fabric, root, terminals):
            tree = algorithm(fabric, root, terminals, load)
            check_tree(fabric, root, terminals, tree)
            assert algorithm(fabric.with_down(fabric.down), root, terminals[::-1], load) == tree
        else:
            with pytest.raises(InputError, match="cannot be reached"):
                algorithm(fabric, root, terminals, load)


def test_optimal_agrees_with_trying_everything_and_default_is_close():
    best_total = default_total = 0
    for seed in range(60):
        random = Random(seed)
        fabric = random_graph(random)
        root, terminals = random_request(random, fabric)
        best = least_cost(fabric, root, terminals)
        solution = solve(fabric, root, terminals)
        assert tree_cost(fabric, solution.tree) == pytest.approx(best)
        assert solution.bound == pytest.approx(best)
        best_total += best
        default_total += tree_cost(fabric, default(fabric, root, terminals))
    assert default_total <= best_total * 1.01


def test_the_integer_program_beats_a_poor_first_tree(monkeypatch):
    monkeypatch.setattr("closcast.trees.integer.default", ALGORITHMS["networkx"])
    improved = 0
    for seed in range(40):
        random = Random(seed)
        fabric = random_graph(random)
        root, *terminals = range(len(fabric.switches), len(fabric.names))
        tree = solve(fabric, root, terminals).tree
        check_tree(fabric, root, terminals, tree)
        assert tree_cost(fabric, tree) == pytest.approx(least_cost(fabric, root, terminals))
        first = ALGORITHMS["networkx"](fabric, root, terminals)
        improved += tree_cost(fabric, tree) < tree_cost(fabric, first)
    assert improved >= 5


def test_out_of_time_there_is_still_a_tree_and_a_true_bound():
    fabric = load_fabric("mesh:rows=7,cols=7")
    terminals = [6, 17, 24, 30, 42, 48]
    hurried, patient = solve(fabric, 0, terminals, time_limit=1e-9), solve(fabric, 0, terminals)
    check_tree(fabric, 0, terminals, hurried.tree)
    assert 0 < hurried.bound < patient.bound == len(patient.tree) <= len(hurried.tree)


@pytest.mark.parametrize("spec", CLOS_SPECS)
@pytest.mark.parametrize("name", ["default", "peel", "optimal"])
def test_on_a_whole_clos_a_tree_climbs_once(name, spec):
    fabric = load_fabric(spec)
    for size in range(2, len(leaves(fabric)) + 1):
        root, *terminals = chosen = Random(size).sample(leaves(fabric), size)
        pods = len({fabric.pods[leaf] for leaf in chosen})
        tree = ALGORITHMS[name](fabric, root, terminals, None)
        assert len(tree) == len(terminals) + pods + (pods > 1)


def test_on_a_damaged_fat_tree_default_is_near_optimal_and_beats_peeling():
    whole = load_fabric("fattree:k=6")
    totals = dict.fromkeys(ALGORITHMS, 0)
    for seed in range(12):
        fabric = whole.with_down(parse_down(whole, "25%", seed))
        root, *terminals = Random(seed).sample(leaves(fabric), 9)
        for name, algorithm in ALGORITHMS.items():
            totals[name] += len(algorithm(fabric, root, terminals, None))
    assert totals["optimal"] <= totals["default"] <= totals["optimal"] * 1.01
    assert totals["default"] * 1.03 < min(totals["peel"], totals["networkx"])


def test_peeling_takes_the_switch_next_to_the_most_orphans():
    fabric = build(
        *[("root", spine) for spine in "abc"],
        *[("a", leaf) for leaf in "wx"],
        *[("b", leaf) for leaf in "xyz"],
        ("c", "z"),
    )
    tree = ALGORITHMS["peel"](fabric, 0, [fabric.index[leaf] for leaf in "wxyz"], None)
    named = {fabric.names[a]: fabric.names[b] for a, b in parents(fabric, tree).items()}
    assert named == {"a": "root", "b": "root", "w": "a", "x": "b", "y": "b", "z": "b"}


def test_default_finds_a_fork_that_lies_on_no_shortest_path():
    sides = [("a", "b", 5), ("b", "c", 5), ("c", "a", 5)]
    fabric = build(*sides, *[("fork", corner, 3) for corner in "abc"])
    assert tree_cost(fabric, default(fabric, 0, [1, 2])) == 9


@every_algorithm
def test_the_cheapest_live_parallel_link_is_used(algorithm):
    fabric = build(("a", "b", 3), ("a", "b", 1), ("a", "b", 2))
    assert algorithm(fabric, 0, [1], None) == {1: 1}
    assert algorithm(fabric.with_down([1]), 0, [1], None) == {1: 2}


@every_algorithm
def test_a_host_is_no_short_cut(algorithm):
    fabric = build(("a", "b", 9), ("h1", "a"), ("h1", "b"), ("h2", "a"), ("h3", "b"))
    h1, h2, h3 = map(fabric.index.get, ["h1", "h2", "h3"])
    assert tree_cost(fabric, algorithm(fabric, h2, [h1, h3], None)) == 12
    assert tree_cost(fabric, algorithm(fabric, h1, [h2, h3], None)) == 12


@every_algorithm
def test_an_unreachable_terminal_is_named(algorithm):
    whole = load_fabric("fattree:k=4")
    fabric = whole.with_down(parse_down(whole, "leaf3-agg3,leaf3-agg4"))
    with pytest.raises(InputError, match="leaf3 cannot be reached from leaf1"):
        algorithm(fabric, 0, [1, 2, 3], None)
    with pytest.raises(InputError, match="h5 cannot be reached from h1"):
        algorithm(fabric, fabric.node("h1"), [fabric.node("h3"), fabric.node("h5")], None)


def test_components_follow_failures():
    fabric = build(("a", "b"), ("b", "c"), ("h1", "a"), ("h1", "c"))
    assert components(fabric) == [0, 0, 0]
    assert components(fabric.with_down([1])) == [0, 0, 2]
    assert components(fabric.with_down([1]).with_down([0])) == [0, 1, 1]


def test_caches_let_a_fabric_go():
    fabric = load_fabric("fattree:k=4").with_down([20])
    for algorithm in ALGORITHMS.values():
        algorithm(fabric, 0, [3, 5], None)
    remains = weakref.ref(fabric), weakref.ref(fabric.intact)
    del fabric
    gc.collect()
    assert [ref() for ref in remains] == [None, None]
