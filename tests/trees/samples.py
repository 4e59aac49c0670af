"""Small random fabrics, and the checks that every tree must pass."""

from itertools import combinations, product

import networkx as nx

from closcast.fabric import Fabric, Host, Link, Switch, load_fabric
from closcast.trees import Load

CLOS_SPECS = ["fattree:k=4", "fattree:k=6", "leafspine:spines=3,leaves=6,hosts=1"]


def build(*links):
    """A fabric from (a, b) or (a, b, cost). Names that start with "h" are hosts."""
    names = list(dict.fromkeys(name for link in links for name in link[:2]))
    return Fabric(
        [Switch(name, i + 1) for i, name in enumerate(names) if name[0] != "h"],
        [
            Host(name, f"10.0.0.{i + 1}", f"02:00:00:00:00:{i + 1:02x}")
            for i, name in enumerate(names)
            if name[0] == "h"
        ],
        [
            Link(a, i + 1, b, i + 1, cost=cost[0] if cost else 1)
            for i, (a, b, *cost) in enumerate(links)
        ],
    )


def random_graph(random):
    """Any connected graph, with costs, parallel links and multi-homed hosts."""
    count = random.randint(2, 7)
    costs = random.choice([[1], [1, 2, 5], [0.5, 1.25, 3]])
    pairs = [(i, random.randrange(i)) for i in range(1, count)]
    pairs += [random.sample(range(count), 2) for _ in range(count)]
    links = [(f"s{a}", f"s{b}", random.choice(costs)) for a, b in pairs]
    for host in range(5):
        for _ in range(random.choice([1, 1, 2])):
            links.append((f"h{host}", f"s{random.randrange(count)}", random.choice(costs)))
    return build(*links)


def random_clos(random):
    """Tiers wired at random: uneven pods, cores with several spines in a pod, parallel links."""
    links = []
    for pod in range(random.randint(1, 3)):
        spines = [f"a{pod}{i}" for i in range(random.randint(1, 3))]
        for leaf in range(random.randint(1, 3)):
            links.append((f"h{pod}{leaf}", f"l{pod}{leaf}"))
            links += [(f"l{pod}{leaf}", spine) for spine in random.choices(spines, k=3)]
        links += [(random.choice(spines), f"c{random.randrange(3)}") for _ in range(4)]
    return build(*links)


def random_fabric(random):
    kind = random.choice([random_graph, random_clos, None])
    fabric = kind(random) if kind else load_fabric(random.choice(CLOS_SPECS[::2]))
    share = random.choice([0, 0.1, 0.25])
    return fabric.with_down(n for n in range(len(fabric.links)) if random.random() < share)


def random_load(random, fabric):
    arcs = range(2 * len(fabric.links))
    return Load(
        tables=[random.choice([0, 0.5, 1]) for _ in fabric.switches],
        arcs=[random.random() for _ in arcs],
        slowness=[random.choice([1, 1, 4]) for _ in arcs],
        prefer=random.sample(range(len(fabric.links)), 2),
    )


def leaves(fabric):
    return [s for s in range(len(fabric.switches)) if fabric.tiers[s] == 1]


def parents(fabric, tree):
    return {node: fabric.peer(node, link) for node, link in tree.items()}


def check_tree(fabric, root, terminals, tree):
    seen = {root}
    for node, link in tree.items():
        assert link not in fabric.down
        assert node in fabric.ends[link]
        assert node not in seen
        parent = fabric.peer(node, link)
        assert parent in seen, "parents come first"
        assert fabric.is_switch(parent) or parent == root, "hosts never forward"
        seen.add(node)
    assert set(terminals) <= seen
    above = list(parents(fabric, tree).values())
    assert set(tree) - set(above) <= set(terminals), "every twig ends in a terminal"
    assert fabric.is_switch(root) or above.count(root) <= 1, "a host sends one copy"


def least_cost(fabric, root, terminals):
    """By trying every set of switches and every link of each host; None if there is no tree."""
    ends = {root, *terminals}
    if len(ends) == 1:
        return 0
    graph = nx.MultiGraph()
    graph.add_nodes_from(range(len(fabric.switches)))
    for number, (a, b) in enumerate(fabric.ends):
        if number not in fabric.down and fabric.is_switch(max(a, b)):
            graph.add_edge(a, b, weight=fabric.links[number].cost)
    hosts = [node for node in ends if not fabric.is_switch(node)]
    needed = ends - set(hosts)
    spare = sorted(set(graph) - needed)
    costs = []
    for extra in (own for n in range(len(spare) + 1) for own in combinations(spare, n)):
        nodes = needed | set(extra)
        ways = [[fabric.links[n].cost for s, n in fabric.adjacent[h] if s in nodes] for h in hosts]
        if nodes and all(ways) and nx.is_connected(part := graph.subgraph(nodes)):
            spanning = nx.minimum_spanning_tree(part).size("weight")
            costs.append(spanning + min(map(sum, product(*ways))))
    return min(costs, default=None)
