"""FABRIC, as every command takes it: a spec, or a file in any of the formats that we read."""

import os
import re

from closcast.errors import InputError
from closcast.fabric.containerlab import read_containerlab
from closcast.fabric.document import read_fabric
from closcast.fabric.gpus import is_gpu_matrix, read_gpus
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.reading import parse_document, read_text
from closcast.fabric.specs import SPECS, build_spec

MAX_BYTES = 256 << 20


def load_fabric(source: str | os.PathLike[str] | Fabric) -> Fabric:
    """The fabric that a spec such as `fattree:k=4` describes, or that a file holds.

    The file may be a fabric file, a containerlab topology, GraphML or the output of
    `nvidia-smi topo -m`. `file.py:Class,arg=value` builds a Mininet `Topo`. A `Fabric` stands for
    itself.
    """
    if isinstance(source, Fabric):
        return source
    name = os.fspath(source)
    kind, _, arguments = name.partition(":")
    kind = kind.strip().lower()
    if kind in SPECS and not os.path.isfile(name):
        try:
            return build_spec(kind, arguments)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if topo := re.fullmatch(r"(.+?\.py)(?::(.*))?", name):
        from closcast.fabric.topo import read_topo

        return read_topo(topo[1], topo[2] or "")
    if os.path.exists(name):
        return _read_file(name, "")
    if (split := re.fullmatch(r"(.+?),(\s*\w+=.*)", name)) and os.path.exists(split[1]):
        return _read_file(split[1], split[2])
    raise InputError(
        f"{name!r} is neither a file nor a spec{suggest(kind, SPECS)}; "
        f"a spec is like fattree:k=4, and the kinds are {', '.join(SPECS)}"
    )


def _read_file(name: str, arguments: str) -> Fabric:
    """The content tells the format, since pipes and pasted text have no telling suffix."""
    text = read_text(name, MAX_BYTES)
    if is_gpu_matrix(text):
        return read_gpus(name, text, arguments)
    if arguments:
        raise InputError(f"{name}: only a GPU matrix takes arguments such as {arguments!r}")
    if re.match(r"\s*<", text):
        from closcast.fabric.graphml import read_graphml

        return read_graphml(name, text)
    document = parse_document(name, text)
    return (
        read_containerlab(document) if "topology" in document.mapping() else read_fabric(document)
    )
