"""A link's toll counts each direction apart, and climbs steeply towards the fullest link's load."""

import pytest
from trees.samples import build

from closcast.fabric import load_fabric, parse_down
from closcast.trees import Load, default, graft
from closcast.trees.model import STEEPNESS

PAIR = build(("a", "b"), ("h1", "a"), ("h2", "b"))


def by_graft(fabric, root, terminals, load):
    return graft(fabric, {}, root, *terminals, load)


def loaded(fabric, fills, weight=0.001):
    """`fills` is by "sender-receiver", and the fullest link is at 1."""
    load = Load.empty(fabric)
    load.weight = weight
    for way, fill in fills.items():
        (link,) = parse_down(fabric, way)
        load.arcs[fabric.arc(link, fabric.node(way.split("-")[0]))] = fill
    return load


def test_a_small_group_pays_for_its_own_direction_alone():
    load = loaded(PAIR, {"a-b": 1}, weight=1e-6)
    there, back = (PAIR.arc(0, PAIR.node(name)) for name in "ab")
    assert load.toll([there]) == pytest.approx(STEEPNESS, rel=1e-3)
    assert load.toll([back]) == pytest.approx(0)
    assert load.toll([there], share=0.25) == pytest.approx(STEEPNESS / 4, rel=1e-3)


@pytest.mark.parametrize(("fill", "least", "most"), [(0.9, 0.45, 0.5), (0.5, 0, 0.01)])
def test_a_toll_falls_steeply_below_the_fullest_link(fill, least, most):
    assert least < loaded(PAIR, {"a-b": fill}).toll([0]) / STEEPNESS < most


def test_tolls_add_up_and_do_not_depend_on_the_unit_of_traffic():
    load = loaded(PAIR, {"a-b": 0.8, "b-a": 0.6}, weight=0.1)
    assert load.toll([0, 1]) == pytest.approx(load.toll([0]) + load.toll([1]))
    scaled = loaded(PAIR, {"a-b": 800, "b-a": 600}, weight=100)
    scaled.peak = 1000
    assert scaled.toll([0, 1]) == pytest.approx(load.toll([0, 1]))


def test_a_slow_link_and_a_heavy_group_pay_more_for_each_packet():
    usual, slow, heavy = (loaded(PAIR, {"a-b": 0.5}, weight) for weight in (0.001, 0.001, 0.5))
    slow.slowness[0] = 4
    assert slow.toll([0]) == pytest.approx(4 * usual.toll([0]), rel=0.05)
    assert heavy.toll([0]) > 10 * usual.toll([0])


SQUARES = [
    build(("a", "b"), ("b", "d"), ("a", "c"), ("c", "d"), ("d", "e", cost)) for cost in (1, 7)
]
LEAF_SPINE = load_fabric("leafspine:spines=2,leaves=2,hosts=1")
FAT_TREE = load_fabric("fattree:k=4")


@pytest.mark.parametrize("algorithm", [default, by_graft])
@pytest.mark.parametrize(
    ("fabric", "ends", "hops"),
    [
        pytest.param(LEAF_SPINE, "leaf1 leaf2", "leaf1-spine1 leaf1-spine2", id="up"),
        pytest.param(LEAF_SPINE, "leaf1 leaf2", "spine1-leaf2 spine2-leaf2", id="down"),
        pytest.param(FAT_TREE, "leaf1 leaf8", "leaf1-agg1 leaf1-agg2", id="plane"),
        pytest.param(SQUARES[0], "a d", "a-b a-c", id="graph"),
        pytest.param(SQUARES[1], "a d", "a-b a-c", id="graph with costs"),
    ],
)
def test_a_tree_takes_the_link_that_is_busy_only_the_other_way(algorithm, fabric, ends, hops):
    root, terminal = map(fabric.node, ends.split())
    for busy, free in hops.split(), reversed(hops.split()):
        load = loaded(fabric, {busy: 0.7, "-".join(reversed(free.split("-"))): 1})
        assert parse_down(fabric, free) <= {*algorithm(fabric, root, [terminal], load).values()}


@pytest.mark.parametrize("busy", [0, 1])
def test_a_host_with_two_links_takes_the_one_that_is_free_in_its_direction(busy):
    fabric = build(("h1", "a"), ("h1", "a"), ("h2", "a"))
    one, other = fabric.node("h1"), fabric.node("h2")
    load = Load.empty(fabric)
    load.arcs[fabric.arc(busy, one)] = load.arcs[fabric.arc(1 - busy, fabric.node("a"))] = 1
    assert 1 - busy in default(fabric, one, [other], load).values()
    assert busy in default(fabric, other, [one], load).values()


@pytest.mark.parametrize("algorithm", [default, by_graft])
def test_a_dear_entry_outweighs_a_small_toll_and_not_a_large_one(algorithm):
    dear = LEAF_SPINE.node("spine1")
    for fill, takes_it in (0.5, False), (1, True):
        load = loaded(LEAF_SPINE, {"leaf1-spine2": fill})
        load.price = lambda switch: 2 * (switch == dear)
        assert (dear in algorithm(LEAF_SPINE, 0, [1], load)) == takes_it
