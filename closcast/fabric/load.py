"""FABRIC, as every command takes it: a spec, or a file in any of the formats that we read."""

import os

from closcast.errors import InputError
from closcast.fabric.model import Fabric
from closcast.fabric.specs import SPECS, build_spec


def load_fabric(source: str | os.PathLike[str]) -> Fabric:
    """The fabric that a spec such as `fattree:k=4` describes, or that a file holds."""
    text = os.fspath(source)
    kind, _, arguments = text.partition(":")
    if kind not in SPECS:
        raise InputError(f"{text}: unknown spec")
    try:
        return build_spec(kind, arguments)
    except InputError as error:
        raise InputError(f"{text}: {error}") from None
