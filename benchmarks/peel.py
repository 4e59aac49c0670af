"""PEEL's evaluation in the simulator: a broadcast to 64 ranks, on servers with a NIC for each GPU.

    python benchmarks/peel.py results [--sweeps]

It prints our times beside those of the sample in the authors' artifact (foundational-networks/PEEL,
c26da60), and draws them. --sweeps adds the other sizes, the failed links and the fat-tree. A job is
on a run of 8 servers from a random start. Chunks are passed on whole, as in the artifact.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from matplotlib.ticker import EngFormatter

from closcast.outputs.figures import panels

SERVERS = "nics=8,inside=7200Gbit"
LEAFSPINE, FATTREE = f"leafspine:spines=16,leaves=32,hosts=2,{SERVERS}", f"fattree:k=8,{SERVERS}"
COMMON = "--ranks 64 --placement contiguous --pipelined --pieces 1"
ROWS = {
    "optimal": ("--algorithm multicast --encoding optimal", 0.17e-3),
    "prefix": ("--algorithm multicast --encoding prefix", 0.27e-3),
    "ring": ("--algorithm ring --slices 8", 1.40e-3),
    "binary tree": ("--algorithm binary-tree --slices 8", 4.76e-3),
    "striped ring": ("--algorithm striped-ring", None),
    "auto": ("--algorithm auto --encoding auto", None),
}
"""Each with its flags, and the artifact's seconds."""
ALL = "--slices 8 --algorithm ring,binary-tree,striped-ring,multicast --encoding prefix,auto"
SIZES = f"{ALL} --size 2M,8M,32M,128M,512M"
FAILURES = f"{ALL} --size 8M --down 0% --down 1% --down 2% --down 5% --down 10%"
SWEEPS = {
    "leafspine-sizes": f"{LEAFSPINE} {SIZES}",
    "leafspine-failures": f"{LEAFSPINE} {FAILURES}",
    "fattree-sizes": f"{FATTREE} {SIZES}",
    "fattree-failures": f"{FATTREE} {FAILURES}",
}


def sim(arguments: str, *more: object) -> str:
    command = [sys.executable, "-m", "closcast", "sim", "broadcast", *arguments.split(), *more]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sample(folder: Path, common: str) -> None:
    ours = {}
    print("| | ours, ms | 99th percentile | the artifact's, ms |\n|---|---|---|---|")
    for name, (flags, theirs) in ROWS.items():
        row = json.loads(sim(f"{LEAFSPINE} {common} --size 8M {flags} --json"))
        ours[name], times = row["seconds"], (row["seconds"], row["p99_seconds"], theirs)
        print(f"| {name} |", " | ".join(f"{t * 1e3:.2f}" if t else "" for t in times), "|")
    theirs = {name: seconds for name, (_, seconds) in ROWS.items() if seconds}
    title = "An 8 MiB broadcast to 64 ranks on 8 servers, at 100 Gbit/s"
    with panels(folder / "peel.pdf", title, [""]) as (axes,):
        for label, times, shift in ("closcast", ours, -0.2), ("PEEL's artifact", theirs, 0.2):
            places = [number + shift for number in range(len(times))]
            bars = axes.barh(places, list(times.values()), 0.4, label=label)
            axes.bar_label(bars, [f"{time * 1e3:.2f}" for time in times.values()], padding=3)
        axes.set_yticks(range(len(ours)), list(ours))
        axes.xaxis.set_major_formatter(EngFormatter("s"))
        axes.margins(x=0.12)
        axes.invert_yaxis()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", default="10")
    parser.add_argument("--sweeps", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    sample(options.folder, common := f"{COMMON} --trials {options.trials}")
    for name, arguments in SWEEPS.items() if options.sweeps else ():
        files = ["--csv", options.folder / f"{name}.csv", "--plot", options.folder / f"{name}.pdf"]
        print(f"\n{name}\n{sim(f'{arguments} {common}', *files)}", flush=True)


if __name__ == "__main__":
    main()
