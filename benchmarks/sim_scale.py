"""The simulator at scale: the time and peak memory of whole `closcast sim` commands.

python benchmarks/sim_scale.py
"""

import json
import os
import subprocess
import sys
import time

LARGE = "dragonfly:p=8,a=32,h=8,g=128"
MEDIUM = "dragonfly:p=4,a=16,h=4"
CASES = [
    f"allgather {LARGE} --algorithm recursive-doubling",
    f"allgather {LARGE} --algorithm reversed-doubling",
    f"allgather {LARGE} --algorithm reordered-bruck --ranks 32000",
    f"allgather {LARGE} --algorithm reversed-doubling --ranks 30000",
    f"allgather {LARGE} --algorithm ring",
    f"allgather {LARGE} --algorithm reversed-doubling --routing adaptive",
    f"alltoall {MEDIUM} --ranks 4096 --algorithm pairwise",
    f"alltoall {MEDIUM} --ranks 4096 --algorithm random-pairwise",
    f"alltoall {MEDIUM} --ranks 4096 --algorithm bruck",
    f"alltoall {LARGE} --ranks 4096 --algorithm random-pairwise --placement scattered",
    "alltoall fattree:k=26 --ranks 4096 --algorithm pairwise",
]


def measure(arguments: str) -> str:
    command = [sys.executable, "-m", "closcast", "sim", *arguments.split(), "--size=1G", "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        result = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    took = time.perf_counter() - began
    return (
        f"| `{arguments}` | {result['ranks']:,} | {result['steps']:,} | {took:.1f} | {peak:,.0f} |"
    )


if __name__ == "__main__":
    print("| closcast sim | ranks | steps | seconds | MiB |\n|---|---|---|---|---|")
    for case in CASES:
        print(measure(case), flush=True)
