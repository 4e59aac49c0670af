import json
from collections import Counter
from ipaddress import IPv4Address
from itertools import pairwise, product

import networkx
import pytest

from closcast.errors import InputError
from closcast.fabric import fabric_document, fabric_from_document, load_fabric, parse_down
from closcast.fabric.routing import has_routing, switch_path

SIZES = {
    "leafspine:spines=2,leaves=4,hosts=4": (6, 16, 24),
    "leafspine:spines=1,leaves=2,hosts=300,delay=1.23456us": (3, 600, 602),
    "fattree:k=4,rate=20Mbit,delay=1ms": (20, 16, 48),
    "fattree:k=6": (45, 54, 162),
    "dragonfly:p=2,a=4,h=2": (36, 72, 72 + 9 * 6 + 36),
    "dragonfly:p=1,a=3,h=2,g=3": (9, 9, 9 + 3 * 3 + 9),
    "mesh:rows=3,cols=5": (15, 15, 15 + 22),
    "mesh:rows=1,cols=1": (1, 1, 1),
}


def graph(fabric):
    return networkx.Graph([(n, m) for n, links in enumerate(fabric.adjacent) for m, _ in links])


def covering_block(addresses):
    bits = (min(addresses) ^ max(addresses)).bit_length()
    return range(min(addresses) >> bits << bits, (min(addresses) >> bits) + 1 << bits)


@pytest.mark.parametrize("spec", SIZES)
def test_sizes(spec):
    fabric = load_fabric(spec)
    assert (len(fabric.switches), len(fabric.hosts), len(fabric.links)) == SIZES[spec]
    assert sum(map(len, fabric.ports)) == 2 * len(fabric.links)
    assert networkx.is_connected(graph(fabric))


@pytest.mark.parametrize("spec", SIZES)
def test_one_prefix_covers_each_leaf_and_each_pod_and_nothing_else(spec):
    fabric = load_fabric(spec)
    leaves = {int(IPv4Address(h.ip)): fabric.leaf(fabric.index[h.name]) for h in fabric.hosts}
    assert len(leaves) == len(fabric.hosts) and [*map(str, fabric.subnets)] == ["10.0.0.0/8"]
    for places in (leaves, {address: fabric.pods[leaf] for address, leaf in leaves.items()}):
        for place in set(places.values()):
            block = covering_block([address for address in places if places[address] == place])
            assert {places[address] for address in places if address in block} == {place}


@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize("spec", SIZES)
def test_the_file_form_round_trips(spec, sort_keys):
    fabric = load_fabric(spec)
    text = json.dumps(fabric_document(fabric), sort_keys=sort_keys)
    again = fabric_from_document(json.loads(text))
    for part in ("switches", "hosts", "links", "shape"):
        assert getattr(again, part) == getattr(fabric, part)


def test_a_rewired_file_loses_its_shape_but_a_budget_keeps_it():
    document = fabric_document(load_fabric("mesh:rows=2,cols=2"))
    document["switches"]["s1"]["flow_budget"] = 10
    assert has_routing(fabric_from_document(document))
    document["links"].pop()
    assert not has_routing(fabric_from_document(document))


def test_a_fat_tree_has_its_tiers_and_pods():
    fabric = load_fabric("fattree:k=4")
    assert Counter(fabric.tiers) == {0: 16, 1: 8, 2: 8, 3: 4}
    assert fabric.pods == [0, 0, 1, 1, 2, 2, 3, 3] * 2 + [None] * 4
    assert fabric.with_down(fabric.ports[0].values()).pods == fabric.pods
    assert [host.ip for host in fabric.hosts[:3]] == ["10.0.0.1", "10.0.0.2", "10.0.1.1"]


def test_a_mesh_has_fast_host_links_and_routes_along_the_row_first():
    fabric = load_fabric("mesh:rows=3,cols=4,rate=10Mbit")
    assert {(link.a[0], link.rate) for link in fabric.links} == {("h", 40e6), ("s", 10e6)}
    assert switch_path(fabric, 1, 11) == [1, 2, 3, 7, 11]
    assert switch_path(fabric, 11, 1) == [11, 10, 9, 5, 1]


@pytest.mark.parametrize("groups", [2, 3, 5, 7])
def test_dragonfly_routes_cross_at_most_one_global_link(groups):
    fabric = load_fabric(f"dragonfly:p=1,a=3,h=2,g={groups}")
    assert max(map(len, fabric.ports)) <= 1 + 2 + 2
    wiring = graph(fabric)
    for here, there in product(range(len(fabric.switches)), repeat=2):
        hops = list(pairwise(switch_path(fabric, here, there)))
        assert len(hops) <= 3 and all(wiring.has_edge(*hop) for hop in hops)
        assert sum(a // 3 != b // 3 for a, b in hops) == (here // 3 != there // 3)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fattree:k=100000", "the limit is 1,000,000"),
        ("mesh:rows=99999999999,cols=2", "the limit is"),
        ("dragonfly:a=100,h=100", "the limit is"),
        ("fattree:k=5", "k must be even"),
        ("fattree:k=0", "from 1 up"),
        ("fattree:4", "'4' is not name=value"),
        ("fattree:k=4,k=6", "given twice"),
        ("fattree:k=4,delay=5", "under a second"),
        ("leafspine:spine=2", "did you mean 'spines'"),
        ("fat-tree:k=4", "did you mean 'fattree'"),
        ("dragonfly:a=2,h=1,g=4", "at most 3 groups"),
    ],
)
def test_wrong_specs(spec, message):
    with pytest.raises(InputError, match=message):
        load_fabric(spec)


@pytest.mark.parametrize("seed", range(5))
def test_random_failures_are_seeded_and_never_split_the_fabric(seed):
    fabric = load_fabric("fattree:k=4")
    down = parse_down(fabric, "40%", seed)
    assert len(down) == 13
    assert down == parse_down(fabric, "40 %", seed) != parse_down(fabric, "40%", seed + 1)
    assert parse_down(fabric, "10%", seed) < down
    survivors = graph(fabric.with_down(down))
    assert len(survivors) == len(fabric.names) and networkx.is_connected(survivors)


def test_named_failures_with_hyphens_and_parallel_links():
    fabric = fabric_from_document({"switches": ["a-1", "b"], "links": [["a-1", "b"]] * 2})
    assert parse_down(fabric, "b-a-1") == {0, 1}
    assert parse_down(fabric, "a-1:2 - b, h1-a-1") == {1, 2}
    assert parse_down(fabric, fabric.link_name(0)) == {0}
    assert parse_down(fabric, "") == parse_down(fabric, "0%") == set()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("leaf1-spien1", "did you mean 'spine1'"),
        ("leaf1-leaf2", "no link"),
        ("leaf1-leaf1", "no link"),
        ("leaf1:9-spine1", "no link"),
        ("uplink", "write A-B"),
        ("spien1", "neither a switch nor a link .*'spine1'"),
        ("h1", "is a host: .* such as h1:"),
        ("5%,spine1", "one percentage"),
        ("90%", "would split the fabric"),
        ("101%", "one percentage"),
        ("2,5%", "one percentage"),
    ],
)
def test_wrong_failures(text, message):
    with pytest.raises(InputError, match=message):
        parse_down(load_fabric("leafspine"), text)
