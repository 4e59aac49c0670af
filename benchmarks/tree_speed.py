"""The time for one tree on a k=48 fat-tree: the default algorithm beside networkx's.

Both get the same tenant groups, from the sending host to the receiving hosts, and both have built
their graphs beforehand. networkx is spared the hosts: its graph has only the switches. The default
also spreads its trees by a load, which grows with each tree.

    python benchmarks/tree_speed.py [--groups 200]
"""

import argparse
import time

from closcast.fabric import Fabric, load_fabric, parse_down
from closcast.fabric.workload import tenant_groups
from closcast.trees import ALGORITHMS, Load


def measure(name: str, fabric: Fabric, groups: list[list[int]]) -> tuple[float, float, float]:
    """The seconds for a first tree, the mean seconds for the others, and their mean links."""
    algorithm, load = ALGORITHMS[name], Load.empty(fabric)
    seconds, links = [], 0
    for root, *terminals in [groups[0], *groups]:
        start = time.process_time()
        tree = algorithm(fabric, root, terminals, load)
        seconds.append(time.process_time() - start)
        links += len(tree) * (len(seconds) > 1)
        for node, link in tree.items():
            arc = fabric.arc(link, node) ^ 1
            load.arcs[arc] += 1
            load.peak = max(load.peak, load.arcs[arc])
            if fabric.is_switch(node):
                load.tables[node] += 1e-3
    return seconds[0], sum(seconds[1:]) / len(groups), links / len(groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--groups", type=int, default=200, help="for each row")
    parser.add_argument("--placement", nargs="+", default=["pod", "scattered"])
    arguments = parser.parse_args()
    print("| placement | down | default | networkx | times faster | first tree | links in a tree |")
    print("|---" * 7 + "|")
    for placement in arguments.placement:
        whole = load_fabric("fattree:k=48")
        groups = [
            [whole.index[host] for host in (*(group.senders or ()), *group.receivers)]
            for group in tenant_groups(whole, arguments.groups, placement)
        ]
        for failures in "0%", "5%":
            fabric = whole.with_down(parse_down(whole, failures))
            first, ours, our_links = measure("default", fabric, groups)
            _, theirs, their_links = measure("networkx", fabric, groups)
            print(
                f"| {placement} | {failures} | {ours * 1e6:.0f} µs | {theirs * 1e3:.0f} ms "
                f"| {theirs / ours:,.0f} | {first * 1e3:.0f} ms "
                f"| {our_links:.1f} (networkx {their_links:.1f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
