"""Plug in a tree algorithm of your own, and compare it with closcast's on a damaged fat-tree.

    python examples/own_tree.py

The commands take it too: --algorithm examples/own_tree.py:nearest_first
"""

import closcast
from closcast.fabric import parse_down
from closcast.fabric.workload import tenant_groups


def nearest_first(fabric, root, terminals, load):
    """Join whichever terminal is nearest to the tree, until none is left."""
    tree = {}  # node -> the link towards the root, parents first
    missing = set(terminals) - {root}
    while missing:
        branches = {node: {} for node in [root, *tree]}
        queue = [node for node in branches if node == root or fabric.is_switch(node)]
        for node in queue:
            if node in missing:
                break
            for neighbour, link in fabric.adjacent[node]:
                usable = fabric.is_switch(neighbour) or neighbour in missing
                if usable and neighbour not in branches:
                    branches[neighbour] = branches[node] | {neighbour: link}
                    queue.append(neighbour)
        tree |= branches[node]
        missing.remove(node)
    return tree


if __name__ == "__main__":
    fabric = closcast.load_fabric("fattree:k=8")
    fabric = fabric.with_down(parse_down(fabric, "15%", seed=1))
    groups = list(tenant_groups(fabric, 100, "scattered"))
    print(f"{'algorithm':14} traffic ratio  most flows")
    for algorithm in nearest_first, "peel", "networkx", "default":
        plan = closcast.plan(fabric, groups, algorithm=algorithm, encoding="exact")
        audit = plan.audit()
        assert audit.ok, audit.faults
        name = getattr(algorithm, "__name__", algorithm)
        print(f"{name:14} {audit.traffic_ratio:13.3f} {plan.max_flows:11}")
