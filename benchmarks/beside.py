"""Runs one of these benchmarks on an earlier revision and on the working tree, in turn.

    python benchmarks/beside.py 4ce6145 daemon_core.py --groups 20000

The benchmark is today's for both, and only the product differs. Each runs from a compiled copy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent
ROOT = BENCHMARKS.parent
SUBPACKAGES = ["controller", "mininet_topos", "p4"]


def checkout(revision: str | None, folder: Path) -> Path:
    """A folder from which `closcast` imports as that revision, or as the working tree."""
    source = ["git", "archive", revision] if revision else ["tar", "-c"]
    archive = subprocess.run([*source, "closcast", *SUBPACKAGES], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"cannot copy {revision or 'the working tree'}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    for name in SUBPACKAGES:
        (folder / name).rename(folder / "closcast" / name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("revision")
    parser.add_argument("benchmark", help="a file of this folder")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the benchmark's own")
    settings = parser.parse_args()
    if not (script := BENCHMARKS / Path(settings.benchmark).name).is_file():
        parser.error(f"there is no benchmark {settings.benchmark!r} in {BENCHMARKS}")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            settings.revision: checkout(settings.revision, Path(scratch, "then")),
            "the working tree": checkout(None, Path(scratch, "now")),
        }
        for name, folder in folders.items():
            print(f"\n{name}, at a load average of {os.getloadavg()[0]:.1f}\n", flush=True)
            # Child processes inherit this, and a safe path keeps the current folder out of theirs.
            paths = {"PYTHONPATH": f"{folder}{os.pathsep}{BENCHMARKS}", "PYTHONSAFEPATH": "1"}
            command = [sys.executable, script, *settings.arguments]
            failures += bool(subprocess.run(command, env=os.environ | paths).returncode)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
