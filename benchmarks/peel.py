"""PEEL's evaluation in the simulator: broadcasts to 64 ranks, by size and by failed links.

    python benchmarks/peel.py results

It writes a CSV file and a plot for each sweep into that folder. A job's 64 ranks are on a run of
hosts from a random start. The leaf-spine has the paper's 2 servers of 8 GPUs under each leaf; the
last two sweeps give each GPU a host and a link of its own instead.
"""

import argparse
import subprocess
import sys
from pathlib import Path

SERVERS = "leafspine:spines=16,leaves=32,hosts=2 --ranks-per-host 8"
GPUS = "leafspine:spines=16,leaves=32,hosts=16"
FATTREE = "fattree:k=8"
COMMON = (
    "--ranks 64 --placement contiguous --algorithm ring,binary-tree,multicast "
    "--encoding prefix,auto,optimal"
)
SIZES = "--size 2M,8M,32M,128M,512M"
FAILURES = "--size 8M --down 0% --down 1% --down 2% --down 5% --down 10%"
SWEEPS = {
    "leafspine-sizes": f"{SERVERS} {SIZES}",
    "leafspine-failures": f"{SERVERS} {FAILURES}",
    "fattree-sizes": f"{FATTREE} {SIZES}",
    "fattree-failures": f"{FATTREE} {FAILURES}",
    "gpus": f"{GPUS} --size 8M",
    "gpus-over-cover": f"{GPUS} --size 8M --over-cover",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", default="10")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, arguments in SWEEPS.items():
        print(f"\n{name}", flush=True)
        command = f"sim broadcast {arguments} {COMMON} --trials {options.trials}".split()
        files = ["--csv", options.folder / f"{name}.csv", "--plot", options.folder / f"{name}.svg"]
        subprocess.run([sys.executable, "-m", "closcast", *command, *files], check=True)


if __name__ == "__main__":
    main()
