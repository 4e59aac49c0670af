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
FORMATS = (
    "a fabric file in YAML or JSON, a containerlab topology, Graphviz, GML, GraphML, "
    "a Mininet topology in Python, or the output of `nvidia-smi topo -m`"
)
_PREAMBLE = r"(?:\s|(?:#|//|Creator\b|Version\b)[^\n]*\n|/\*[^*]*\*+(?:[^/*][^*]*\*+)*/)*"
_LONGEST_PREAMBLE = 1 << 16
_GRAPH = re.compile(
    rf"\s*(?P<graphml><)|{_PREAMBLE}"
    r"(?:(?P<gml>graph\s*\[)|(?P<dot>(?i:(?:strict\s+)?(?:di)?graph)\b[^{:]*\{))"
)
_OUR_WORDS = re.compile(r"(?i)(switches|topology|groups)[\"']?\s*:|\b(di)?graph(ml)?\b")
"""A file without any is in no format of ours."""


def load_fabric(source: str | os.PathLike[str] | Fabric) -> Fabric:
    """The fabric that a spec such as `fattree:k=4` describes, or that a file holds.

    The file may be in any of the `FORMATS`. `file.py:Class,arg=value` builds a Mininet `Topo`. A
    `Fabric` stands for itself.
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
    opening = _GRAPH.match(text, 0, _LONGEST_PREAMBLE)
    try:
        if opening:
            from closcast.fabric import graphs

            return graphs.READERS[str(opening.lastgroup)](name, text)
        document = parse_document(name, text)
        is_lab = "topology" in document.mapping()
        return read_containerlab(document) if is_lab else read_fabric(document)
    except InputError as error:
        if _OUR_WORDS.search(text):
            raise
        raise InputError(f"{error}\nThe formats that closcast reads are {FORMATS}.") from None
