"""5,000 broadcasts that arrive over time on 1,024 GPUs while links fail, under each encoding.

python benchmarks/arrivals.py results
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

COMMAND = (
    "sim broadcast leafspine:spines=16,leaves=64,hosts=2,nics=8,inside=7200Gbit "
    "--load 20% --jobs 5000 --ranks 64 --size 8M --failing 1% --flow-budget 330 "
    "--encoding unicast,exact,auto,prefix"
)

if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "results")
    folder.mkdir(parents=True, exist_ok=True)
    files = ["--csv", folder / "arrivals.csv", "--plot", folder / "arrivals.pdf"]
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "closcast", *COMMAND.split(), *files], check=True)
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    print(f"{time.monotonic() - start:.0f} s; the largest process took {largest} MiB")
