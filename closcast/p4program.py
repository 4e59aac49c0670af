"""Where the compiled P4 program lies in the package, for the daemon and the lab."""

from importlib.resources import files
from pathlib import Path

_FOLDER = Path(str(files("closcast.p4")))
P4INFO = _FOLDER / "closcast.p4info.txt"
BMV2_JSON = _FOLDER / "closcast.json"

CPU_PORT = 510
"""The port that the program uses for the controller. Every other port has a lower number."""
