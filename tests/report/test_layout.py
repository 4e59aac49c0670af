from itertools import combinations
from random import Random

import pytest
from trees.samples import build, random_clos, random_graph

from closcast.fabric import Fabric, load_fabric
from closcast.report.layout import lay_out

SPECS = [
    "fattree:k=2",
    "fattree:k=8",
    "leafspine:spines=1,leaves=1,hosts=48",
    "leafspine:spines=40,leaves=70,hosts=3",
    "mesh:rows=1,cols=1",
    "mesh:rows=7,cols=8",
    "dragonfly:p=1,a=1,h=1",
    "dragonfly:p=2,a=4,h=2",
]


def check(fabric):
    layout = lay_out(fabric)
    assert sorted(layout.places) == list(range(len(fabric.names)))
    for place in layout.places.values():
        assert 0 < place.real < layout.width
        assert 0 < place.imag < layout.height
    for a, b in combinations(range(len(fabric.switches)), 2):
        apart = layout.places[a] - layout.places[b]
        assert abs(apart.real) >= layout.box or abs(apart.imag) >= 30, "boxes overlap"
    assert len({*layout.places.values()}) == len(fabric.names)
    return layout


@pytest.mark.parametrize("spec", SPECS)
def test_everything_has_a_place_of_its_own(spec):
    check(load_fabric(spec))


def test_so_it_has_in_odd_fabrics():
    for seed in range(40):
        check(Random(seed).choice([random_graph, random_clos])(Random(seed)))
    check(Fabric([], [], []))
    check(build(("a", "b"), ("c", "d"), *[(f"h{s}", s) for s in "abcd"]))
    check(build(*[(f"s{n}", f"s{(n + 1) % 320}") for n in range(320)]))


def test_a_fat_tree_has_planes_above_pods_and_failures_move_nothing():
    fabric = load_fabric("fattree:k=4")
    layout = check(fabric)
    names = [section.name for section in layout.sections]
    assert names == ["core1 to core2", "core3 to core4", "pod 1", "pod 2", "pod 3", "pod 4"]
    heights = [layout.places[fabric.node(name)].imag for name in ("core1", "agg1", "leaf1", "h1")]
    assert heights == sorted(set(heights))
    assert lay_out(fabric.with_down(range(20))) == layout
