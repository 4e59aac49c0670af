from math import inf
from random import Random

import networkx as nx
import pytest
from trees.samples import check_tree, random_fabric, random_load

from closcast.errors import InputError
from closcast.fabric import load_fabric, parse_down
from closcast.trees import graft, tree_cost


def distance(fabric, on_tree, terminal):
    senders = {node for node in on_tree if fabric.is_switch(node)} or on_tree
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(senders)
    for node in {*range(len(fabric.switches)), *senders}:
        for other, link in fabric.adjacent[node]:
            graph.add_edge(node, other, weight=fabric.links[link].cost)
    return nx.multi_source_dijkstra_path_length(graph, senders).get(terminal, inf)


def test_each_graft_is_a_shortest_branch():
    for seed in range(200):
        random = Random(seed)
        fabric = random_fabric(random)
        load = random_load(random, fabric)
        root, *joining = random.choices(range(len(fabric.names)), k=6)
        tree, members = {}, []
        for terminal in joining:
            on_tree = {root, *tree}
            least = 0 if terminal in on_tree else distance(fabric, on_tree, terminal)
            if least == inf:
                with pytest.raises(InputError, match=f"^{fabric.names[terminal]} cannot be"):
                    graft(fabric, tree, root, terminal, load)
                continue
            branch = graft(fabric, tree, root, terminal, random.choice([None, load]))
            assert tree_cost(fabric, branch) == pytest.approx(least)
            assert not branch.keys() & on_tree
            tree |= branch
            members.append(terminal)
            check_tree(fabric, root, members, tree)


def test_a_branch_hangs_on_a_leaf_only_if_it_must():
    whole = load_fabric("leafspine:spines=2,leaves=3,hosts=1")
    [to_spine], [to_leaf] = parse_down(whole, "leaf2-spine1"), parse_down(whole, "leaf1-spine1")
    tree = {whole.node("spine1"): to_spine, whole.node("leaf1"): to_leaf}
    for down, feeder in ("leaf3-spine1", "leaf2"), ("leaf3-spine1,leaf2-spine2", "leaf1"):
        fabric = whole.with_down(parse_down(whole, down))
        branch = graft(fabric, tree, fabric.node("leaf2"), fabric.node("leaf3"))
        assert fabric.names[fabric.peer(*next(iter(branch.items())))] == feeder
