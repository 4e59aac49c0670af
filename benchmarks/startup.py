"""How long closcast takes to get going: its help, its pytest plugin, and reading large inputs.

Usage: python benchmarks/startup.py [GROUPS]
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, Popen

CLOSCAST = Path(sys.executable).with_name("closcast")
PYTEST = [sys.executable, "-m", "pytest"]
FABRIC = "fattree:k=48"
LOAD = f"""
import sys
from closcast.fabric import load_fabric, load_groups
load_groups(sys.argv[1], load_fabric({FABRIC!r}))
"""


def measure(label, command, repeats=1, output=os.devnull):
    """Prints the whole process's median wall time, and its peak memory."""
    times = []
    for _ in range(repeats):
        with open(output, "w") as file:
            start = time.perf_counter()
            process = Popen(command, stdout=file, stderr=DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            times.append(time.perf_counter() - start)
        assert status == 0, command
    print(f"| {label} | {median(times):.2f} s | {usage.ru_maxrss >> 10:,} MiB |", flush=True)


def as_yaml(source, target):
    with open(source) as lines, open(target, "w") as file:
        file.write("groups:\n")
        for line in lines:
            if "name" in json.loads(line):
                file.write("  - " + line.replace('"', ""))


def main(groups):
    print("| what | time | memory |\n|---|---|---|")
    measure("Python alone", [sys.executable, "-c", ""], 15)
    measure("`closcast --help`", [CLOSCAST, "--help"], 15)
    Path("test_other.py").write_text("def test_other(): pass")
    measure("an unrelated pytest run, with the plugin", PYTEST, 7)
    measure("the same without it", [*PYTEST, "-p", "no:closcast"], 7)
    measure(f"`closcast fabric {FABRIC}`", [CLOSCAST, "fabric", FABRIC], 5)
    workload = [CLOSCAST, "workload", FABRIC, "--groups", str(groups), "--jsonl"]
    measure(f"`closcast workload`, {groups:,} groups", workload, output="groups.jsonl")
    measure("loading them from JSON Lines", [sys.executable, "-c", LOAD, "groups.jsonl"])
    if groups <= 100_000:
        as_yaml("groups.jsonl", "groups.yaml")
        measure("loading them from YAML", [sys.executable, "-c", LOAD, "groups.yaml"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
