"""How much slower than the best algorithm `auto` is, in the simulator.

    python benchmarks/auto_choice.py [MATRIX ...]

A MATRIX is a file from `nvidia-smi topo -m`, on which jobs of 3 GPUs and of all are tried.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from statistics import mean
from typing import Any

from closcast import load_fabric
from closcast.collectives import COLLECTIVES
from closcast.sim.costs import NICS
from closcast.sim.sweep import Sweep

SIZES = [1 << 10, 1 << 15, 1 << 20, 1 << 25, 1 << 28]
FABRICS = {
    "fattree:k=4": {},
    "leafspine:spines=8,leaves=8,hosts=8": {
        "ranks": [48],
        "placement": "scattered",
        "costs": NICS["onload"],
    },
    "leafspine:spines=4,leaves=4,hosts=2": {"ranks_per_host": 8, "costs": NICS["offload"]},
    "mesh:rows=4,cols=6": {},
    "rail:spines=8,units=2,hosts=4,nics=8,inside=7200Gbit": {},
    "leafspine:spines=16,leaves=20,hosts=16": {},
    "dragonfly:p=4,a=8,h=4": {"ranks": [300]},
}


def ratios(source: str, settings: dict[str, Any]) -> Iterator[tuple[float, str]]:
    fabric = load_fabric(source)
    for collective in COLLECTIVES:
        cases = defaultdict(dict)
        tried = {"algorithms": ["auto", "all"], "sizes": [0] if collective == "barrier" else SIZES}
        for row in Sweep(fabric=fabric, collective=collective, **tried, **settings).run():
            cases[row.size, row.ranks][row.algorithm] = row
        for (size, count), rows in cases.items():
            # Agents cannot run a ring through GPUs outside the job, so `auto` never takes it.
            rows.pop("relay-ring-any", None)
            auto, best = rows["auto"], min(rows.values(), key=lambda row: row.seconds)
            case = f"{collective} of {size} on {count}: {auto.chosen}, not {best.chosen}"
            yield auto.seconds / best.seconds, case


if __name__ == "__main__":
    matrices = {name: {"ranks": [3, None]} for name in sys.argv[1:]}
    for source, settings in (matrices or FABRICS).items():
        found = sorted(ratios(source, settings), reverse=True)
        print(f"{source}: mean {mean(ratio for ratio, _ in found):.2f} of {len(found)} cases")
        for ratio, case in [found[0], *(each for each in found[1:] if each[0] > 1.25)]:
            print(f"  {ratio:.2f}  {case}", flush=True)
