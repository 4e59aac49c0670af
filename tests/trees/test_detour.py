"""A tree that goes round some links and switches."""

from random import Random

import networkx as nx
from trees.samples import check_tree, leaves, parents, random_fabric

from closcast.fabric import load_fabric, parse_down
from closcast.trees import components, default, detoured

LEAF_SPINE = load_fabric("leafspine:spines=3,leaves=3,hosts=1")
LEAF1, LEAF2, LEAF3, SPINE1, SPINE2, SPINE3 = range(6)


def link(name):
    (number,) = parse_down(LEAF_SPINE, name)
    return number


TREE = {SPINE1: link("leaf1-spine1"), LEAF2: link("leaf2-spine1"), LEAF3: link("leaf3-spine1")}


def free(_):
    return 0


def around(links=(), switches=(), toll=free, price=free):
    tree = detoured(LEAF_SPINE, TREE, LEAF1, [LEAF2, LEAF3], (links, switches), toll, price)
    check_tree(LEAF_SPINE, LEAF1, [LEAF2, LEAF3], tree)
    return parents(LEAF_SPINE, tree)


def test_only_what_hangs_below_an_avoided_link_moves_and_no_leaf_carries_it():
    found = around([link("leaf3-spine1")])
    assert (found[LEAF2], found[found[LEAF3]], len(found)) == (SPINE1, LEAF1, 4)


def test_the_terminals_below_an_avoided_switch_share_their_new_way():
    assert around(switches=[SPINE1, SPINE2]) == {SPINE3: LEAF1, LEAF2: SPINE3, LEAF3: SPINE3}


def test_prices_and_tolls_choose_the_way_and_a_toll_has_a_direction():
    for dear, cheap in (SPINE2, SPINE3), (SPINE3, SPINE2):
        up, down = (link(f"leaf1-{LEAF_SPINE.names[spine]}") for spine in (dear, cheap))
        tolls = {LEAF_SPINE.arc(up, LEAF1): 1, LEAF_SPINE.arc(down, cheap): 9}
        assert cheap in around(switches=[SPINE1], price=lambda s, dear=dear: s == dear)
        assert cheap in around(switches=[SPINE1], toll=lambda a, tolls=tolls: tolls.get(a, 0))


def test_a_tree_with_no_other_way_stays():
    assert around(switches=[SPINE1, SPINE2, SPINE3]) == parents(LEAF_SPINE, TREE)


def test_any_detour_is_a_tree_and_goes_round_wherever_it_can():
    moved = 0
    for seed in range(150):
        random = Random(seed)
        fabric = random_fabric(random)
        root, *others = random.choices(leaves(fabric), k=4)
        part = components(fabric)
        terminals = {other for other in others if part[other] == part[root]} - {root}
        if not (tree := default(fabric, root, terminals, None)):
            continue
        links = {random.choice(list(tree.values()))}
        switches = {random.choice(list(tree))} - terminals
        found = detoured(fabric, tree, root, terminals, (links, switches), free, free)
        check_tree(fabric, root, terminals, found)
        graph = nx.Graph()
        graph.add_node(root)
        for number, ends in enumerate(fabric.ends):
            if number not in fabric.down | links and fabric.is_switch(max(ends)):
                graph.add_edges_from([ends] * switches.isdisjoint(ends))
        if terminals <= nx.node_connected_component(graph, root):
            moved += 1
            assert links.isdisjoint(found.values()) and switches.isdisjoint(found)
    assert moved > 30
