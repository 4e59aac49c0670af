"""The default tree algorithm and networkx's, on Steiner instances of the PACE 2018 challenge.

FOLDER holds the instances (`*.gr`), and `optima.csv` with the columns `file` and `optimum`.

    python benchmarks/tree_pace.py FOLDER
"""

import argparse
import csv
import time
from pathlib import Path
from statistics import mean, median

from closcast.fabric import Fabric, Link, Switch
from closcast.trees import ALGORITHMS, tree_cost

COMPARED = ["default", "networkx"]


def read_instance(path: Path) -> tuple[Fabric, list[int]]:
    """The graph as a fabric of switches, and its terminals."""
    lines = [line.split() for line in path.read_text().splitlines() if line.strip()]
    [count] = [int(words[1]) for words in lines if words[0] == "Nodes"]
    edges = [words[1:] for words in lines if words[0] == "E"]
    fabric = Fabric(
        [Switch(str(number), number) for number in range(1, count + 1)],
        [],
        [Link(a, port, b, port, cost=int(cost)) for port, (a, b, cost) in enumerate(edges, 1)],
    )
    return fabric, [fabric.index[words[1]] for words in lines if words[0] == "T"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    optima = list(csv.DictReader((folder / "optima.csv").read_text().splitlines()))
    print(f"Cost above the known optimum, on {len(optima)} instances.\n")
    print(f"| algorithm | mean | worst | optimal on | median time |\n{'|---' * 5}|")
    for name in COMPARED:
        excess, seconds = [], []
        for row in optima:
            fabric, (root, *terminals) = read_instance(folder / row["file"])
            start = time.process_time()
            tree = ALGORITHMS[name](fabric, root, terminals, None)
            seconds.append(time.process_time() - start)
            excess.append(tree_cost(fabric, tree) / int(row["optimum"]) - 1)
        print(
            f"| {name} | {mean(excess):.2%} | {max(excess):.1%} | {excess.count(0)} "
            f"| {median(seconds) * 1e3:.0f} ms |"
        )


if __name__ == "__main__":
    main()
