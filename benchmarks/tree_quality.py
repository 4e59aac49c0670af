"""How far each tree algorithm is above the optimum, on Clos fabrics with links down.

Each case has its own failures, and a group of 4 to 32 random leaves. Host links, which every tree
has, are left out. Where HiGHS runs out of time, its lower bound stands in for the optimum.

    python benchmarks/tree_quality.py [--cases 25]
"""

import argparse
from random import Random
from statistics import mean

from closcast.fabric import Fabric, load_fabric, parse_down
from closcast.trees import ALGORITHMS, tree_cost
from closcast.trees.integer import solve

FABRICS = ["fattree:k=8", "leafspine:spines=16,leaves=32,hosts=2"]
FAILURES = ["1%", "5%", "10%", "25%"]
COMPARED = ["default", "peel", "networkx"]


def table_row(whole: Fabric, failures: str, cases: int) -> str:
    leaves = [switch for switch in range(len(whole.switches)) if whole.tiers[switch] == 1]
    excess: dict[str, list[float]] = {name: [] for name in COMPARED}
    proved = 0
    for seed in range(cases):
        random = Random(seed)
        fabric = whole.with_down(parse_down(whole, failures, seed))
        root, *terminals = random.sample(leaves, random.randint(4, len(leaves)))
        best = solve(fabric, root, terminals, time_limit=120)
        proved += best.bound == tree_cost(fabric, best.tree)
        for name in COMPARED:
            cost = tree_cost(fabric, ALGORITHMS[name](fabric, root, terminals, None))
            excess[name].append(cost / best.bound - 1)
    cells = [f"{mean(own):.2%} ({max(own):.1%})" for own in excess.values()]
    return f"| `{whole.shape}` | {failures} | {' | '.join(cells)} | {proved} of {cases} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=25, help="for each row")
    cases = parser.parse_args().cases
    print("Cost above the optimum: mean (worst).\n")
    print(f"| fabric | down | {' | '.join(COMPARED)} | optimum proved |\n{'|---' * 6}|")
    for spec in FABRICS:
        for failures in FAILURES:
            print(table_row(load_fabric(spec), failures, cases), flush=True)


if __name__ == "__main__":
    main()
