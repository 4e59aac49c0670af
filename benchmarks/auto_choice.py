"""How much slower than the best algorithm `auto` is, in the simulator.

    python benchmarks/auto_choice.py [MATRIX ...]

A MATRIX is a file from `nvidia-smi topo -m`. Each line gives a fabric's worst case.
"""

import sys
from collections import defaultdict

from closcast import load_fabric
from closcast.sim.sweep import Sweep

COLLECTIVES = "broadcast reduce allreduce allgather reduce-scatter alltoall gather"
SIZES = [1 << 12, 1 << 20, 1 << 28]
FABRICS = {
    "leafspine:spines=16,leaves=20,hosts=16": [320],
    "rail:spines=8,units=2,hosts=4,nics=8,inside=7200Gbit": [64],
}


def ratios(source: str, ranks: list[int | None]) -> list[tuple[float, str]]:
    fabric, found = load_fabric(source), []
    for collective in COLLECTIVES.split():
        cases = defaultdict(dict)
        settings = {"algorithms": ["auto", "all"], "sizes": SIZES, "ranks": ranks}
        for row in Sweep(fabric=fabric, collective=collective, **settings).run():
            cases[row.size, row.ranks][row.algorithm] = row
        for (size, count), rows in cases.items():
            # Agents cannot run a ring through GPUs outside the job, so `auto` never takes it.
            rows.pop("relay-ring-any", None)
            auto, best = rows["auto"], min(rows.values(), key=lambda row: row.seconds)
            case = f"{collective} of {size} on {count}: {auto.chosen}, not {best.chosen}"
            found.append((auto.seconds / best.seconds, case))
    return sorted(found, reverse=True)


if __name__ == "__main__":
    for source, ranks in ({name: [3, None] for name in sys.argv[1:]} or FABRICS).items():
        found = ratios(source, ranks)
        print(f"{source}: {sum(ratio > 1.25 for ratio, _ in found)} of {len(found)} above 1.25")
        for ratio, case in [found[0], *(each for each in found[1:] if each[0] > 1.25)]:
            print(f"  {ratio:.2f}  {case}", flush=True)
