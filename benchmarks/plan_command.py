"""The whole `closcast plan` command on 100,000 groups, for each kind, beside an earlier revision.

    python benchmarks/plan_command.py --beside db6606a

Each figure is the CPU time and peak memory of one process, which reads the file, plans, and checks
the rules. The revisions take turns, and each figure is the least of `--rounds`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLOSCAST = [sys.executable, "-m", "closcast"]
KINDS = [("one", "chosen")] + [(s, a) for s in ("members", "any") for a in ("chosen", "given")]


def checkout(revision: str | None, folder: Path) -> Path:
    """A folder from which `python -m closcast` runs that revision, or the working tree."""
    folder.mkdir()
    source = ["git", "archive", revision] if revision else ["tar", "-c"]
    archive = subprocess.run([*source, "closcast"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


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
    parser.add_argument("--beside", metavar="REVISION", help="also run this, on one-sender groups")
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
        for senders, addresses in KINDS:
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
            runs = {folder: [] for folder in [*beside * (senders == "one"), now]}
            for _ in range(settings.rounds):
                for folder, figures in runs.items():
                    figures.append(measure(folder, settings.fabric, file, "--flow-budget=1000"))
            for folder, figures in runs.items():
                seconds, memory = map(min, zip(*figures, strict=True))
                cells = folder.name, senders, addresses, f"{seconds:.1f} s", f"{memory:.2f} GB"
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
