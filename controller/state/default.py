"""The state file of a daemon that is given none.

The same command finds the same file again, and daemons that could run side by side get one each.
"""

from __future__ import annotations

import hashlib
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from closcast.api import parse_address
from closcast.errors import InputError
from closcast.fabric.identifiers import number
from closcast.fabric.specs import SPECS

from ..listeners import describe, is_inherited
from ..succession import Predecessor
from .file import peek

_ADVICE = "give --state a file, or --state none to forget every group at a restart"


def default_file(
    fabric: str | None, listen: str, api: Sequence[str], p4runtime: Path | None
) -> Path:
    source = _source(fabric) if fabric else "discovery"
    places = [os.path.abspath(p4runtime) if p4runtime else _place(listen)]
    if places[0].endswith(":0"):  # Any number of daemons can listen there.
        places += sorted(map(_place, api))
    digest = hashlib.sha256(os.fsencode("\0".join([source, *places]))).hexdigest()
    label = "-".join(re.findall(r"[A-Za-z0-9]+", os.path.basename(source)))
    return _folder() / f"{label[:40] or 'fabric'}-{digest[:12]}.db"


def predecessors(own: Path) -> Iterator[Predecessor]:
    """The other default states that have groups of the API's, the latest first."""
    for file in sorted({*own.parent.glob("*.db")} - {own}, key=_last_written, reverse=True):
        with suppress(InputError, LookupError, TypeError):  # No daemon could run on it either.
            saved = peek(file)
            declared = (one["group"] for one in saved["declared"].values() if not one["as_filed"])
            dpids = frozenset(switch["dpid"] for switch in saved["daemon"]["setting"]["switches"])
            if addresses := frozenset(number(group["address"]) for group in declared):
                yield Predecessor(str(file), dpids, addresses)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder} ({error.strerror}): {_ADVICE}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {folder}: {_ADVICE}")


def _last_written(file: Path) -> float:
    times = [0.0]
    for part in file, Path(f"{file}-wal"):
        with suppress(OSError):
            times.append(part.stat().st_mtime)
    return max(times)


def _folder() -> Path:
    """By the XDG Base Directory Specification, in which a relative path counts as none."""
    for base in os.environ.get("XDG_STATE_HOME", ""), os.path.expanduser("~/.local/state"):
        if os.path.isabs(base):
            return Path(base, "closcast")
    raise InputError(f"this user has no home folder: {_ADVICE}")


def _source(fabric: str) -> str:
    kind, _, arguments = "".join(fabric.lower().split()).partition(":")
    if kind in SPECS and not os.path.isfile(fabric):
        return f"{kind}:{','.join(sorted(arguments.split(',')))}"
    # A link is not followed, for it may lead to a new edition of the file tomorrow.
    return os.path.abspath(fabric)


def _place(address: str) -> str:
    if not is_inherited(address):
        target = parse_address(address)
        return os.path.abspath(target) if isinstance(target, str) else f"{target[0]}:{target[1]}"
    with suppress(OSError):  # Listening will say what is wrong with it.
        inherited = socket.socket(fileno=int(address[3:]))
        address = describe(inherited)
        inherited.detach()
        return _place(address)
    return address
