"""The whole `closcast plan` command on 100,000 groups, for each kind, beside an earlier revision.

    python benchmarks/plan_command.py --beside 4ce6145

Each figure is the CPU time and peak memory of one process, which reads the file, plans, and checks
the rules. The revisions take turns, and each figure is the least of `--rounds`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from beside import checkout

CLOSCAST = [sys.executable, "-m", "closcast"]
SENDERS = ["one", "members", "any"]


def measure(folder: Path, *arguments: object) -> tuple[float, float]:
    command = [*CLOSCAST, "plan", *map(str, arguments)]
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    if status:
        sys.exit(f"this failed in {folder.name}: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--beside", metavar="REVISION", help="also run this")
    parser.add_argument("--senders", nargs="+", choices=SENDERS, default=SENDERS)
    parser.add_argument("--addresses", nargs="+", choices=["chosen", "given"], default=["chosen"])
    parser.add_argument("--fabric", default="fattree:k=48")
    parser.add_argument("--groups", default="100000")
    parser.add_argument("--placement", default="pod")
    parser.add_argument("--rounds", type=int, default=2)
    settings = parser.parse_args()
    print("| revision | senders | addresses | CPU time | memory |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        file, now = Path(scratch, "groups.json"), checkout(None, Path(scratch, "now"))
        beside = (
            [checkout(settings.beside, Path(scratch, settings.beside))] if settings.beside else []
        )
        for senders, addresses in product(settings.senders, settings.addresses):
            workload = [
                settings.fabric,
                "--groups",
                settings.groups,
                "--placement",
                settings.placement,
            ]
            workload += ["--senders", senders, "--addresses", addresses]
            with file.open("w") as output:
                subprocess.run(
                    [*CLOSCAST, "workload", *workload], cwd=now, stdout=output, check=True
                )
            runs = {folder: [] for folder in [*beside, now]}
            for _ in range(settings.rounds):
                for folder, figures in runs.items():
                    figures.append(measure(folder, settings.fabric, file, "--flow-budget=1000"))
            for folder, figures in runs.items():
                seconds, memory = map(min, zip(*figures, strict=True))
                cells = folder.name, senders, addresses, f"{seconds:.1f} s", f"{memory:.2f} GB"
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
