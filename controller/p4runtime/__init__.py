"""The P4Runtime shell: drives switches that run closcast's P4 program.

`copies` and `entries` turn a rule into the program's terms, and `mirror` keeps track of what one
switch holds. Those are pure. `session` owns one switch's connection, and `shell` all of them.
"""

from importlib.util import find_spec
from pathlib import Path

from closcast.errors import ClosCastError, InputError
from closcast.fabric import Fabric
from closcast.rules.options import Options

from ..events import Shell


def make_shell(fabric: Fabric, options: Options, path: Path) -> Shell:
    """A shell for the switches whose addresses are in the file at `path`."""
    if find_spec("finsy") is None:
        raise ClosCastError("P4Runtime needs finsy: pip install 'closcast[p4]'")
    if options.multicast_only or options.first_table:
        raise InputError(
            "closcast's P4 program is a switch's whole pipeline, so there is nothing to share: "
            "leave out --multicast-only and --first-table"
        )
    from .shell import P4RuntimeShell

    return P4RuntimeShell(fabric, path)
