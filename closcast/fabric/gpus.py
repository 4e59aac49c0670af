"""A server's GPUs, from the matrix that `nvidia-smi topo -m` prints.

Hosts never forward, so each GPU is a host behind a switch of its own, which stands for its ports.
NVLinks join these switches directly or through one `nvswitch`, and all reach one `pcie` switch.

Pasted matrices lose their tabs, line ends and headers. Only the rows are trusted: a GPU's name,
then its cells, of which the first are the GPUs in order.
"""

import re
from itertools import combinations
from typing import Any

from closcast.errors import InputError
from closcast.fabric.draft import FabricDraft
from closcast.fabric.model import Fabric, Shape
from closcast.fabric.specs import parse_arguments
from closcast.fabric.units import parse_rate
from closcast.fabric.value import Origin, Value, truth

MAX_GPUS = 256
_ARGUMENTS: dict[str, Any] = {"nvlink": parse_rate, "pcie": parse_rate, "nvswitch": truth}
_MOST_NVLINKS = 18
"""The most that one GPU has. A row that adds up to more repeats its links to an NVSwitch."""

# These make the cheapest path the hardware's: direct, else NVSwitch, else PCIe, never a third GPU.
_NVLINK_COST, _NVSWITCH_COST, _PCIE_COST = 4, 2, 3

_COLOUR = re.compile(r"(?:\x1b|\^\[|\\e|\\033|\\x1b|\\u001b|\ufffd|␛|ESC)?\[[0-9;]{0,9}m")
_GAP = r"[\s|,;>*\"]+"
_CELL = r"(?:X|NV\d{1,2}|PIX|PXB|PHB|NODE|SYS|SOC)\b"
_ROW = re.compile(rf"GPU ?(\d{{1,4}})((?:{_GAP}{_CELL})+)")
_HEADER = re.compile(rf"GPU\d{{1,4}}(?:{_GAP}GPU\d{{1,4}})+")
_OTHER_FORMAT = re.compile(r'\b(links|switches)"?:|<graphml')
"""A link such as [GPU0, NV1] in another kind of file would pass for a row."""


def is_gpu_matrix(text: str) -> bool:
    if "GPU" not in text or _OTHER_FORMAT.search(text):
        return False
    return any(part.search(_COLOUR.sub("", text)) for part in (_ROW, _HEADER))


def read_gpus(name: str, text: str, arguments: str) -> Fabric:
    """`arguments` may set the rates `nvlink` (of one link) and `pcie`, and `nvswitch`."""
    whole = Value(arguments, Origin(name))
    written = whole.read(lambda data: parse_arguments(data, _ARGUMENTS))
    given = Value(written, whole.origin).given(**_ARGUMENTS)
    counts = _nvlink_counts(name, _COLOUR.sub("", text))
    widths = {counts[a][b] for a, b in combinations(range(len(counts)), 2)}
    uniform = len(widths) == 1 and 0 not in widths
    switched = given.get("nvswitch", uniform and sum(counts[0]) > _MOST_NVLINKS)
    if switched and not uniform:
        raise whole.error("behind an NVSwitch, every pair of GPUs shows the same NV number")
    # NCCL's figures for a V100 or A100 link, and for PCIe 3 x16.
    nvlink, pcie = given.get("nvlink", 8 * 20e9), given.get("pcie", 8 * 12e9)
    fabric = _server(whole, counts, switched, nvlink, pcie)
    return Fabric(fabric.switches, fabric.hosts, fabric.links, server_shape(fabric))


def server_shape(fabric: Fabric) -> Shape | None:
    """The shape `gpus`, if the n-th host has the n-th switch and the last switch joins those."""
    gpus, hub = list(range(len(fabric.hosts))), len(fabric.switches) - 1
    leaves = [fabric.leaf(hub + 1 + gpu) for gpu in gpus]
    if leaves == gpus == sorted(node for node, _ in fabric.adjacent[hub]):
        return Shape("gpus", {"gpus": len(gpus)})
    return None


def between_gpus(fabric: Fabric, here: int, there: int) -> int:
    """The direct link, or else the first hub: the NVSwitch if there is one, then PCIe."""
    neighbours = [node for node, _ in fabric.intact.adjacent[here] if fabric.is_switch(node)]
    if there in neighbours:
        return there
    hubs = [node for node in neighbours if node >= len(fabric.hosts)]
    return min(hubs or neighbours)


def _nvlink_counts(name: str, text: str) -> list[list[int]]:
    """How many NVLinks the matrix shows between each two GPUs."""
    rows = list(_ROW.finditer(text))
    # The header serves only to notice that the last rows were cut off.
    columns = re.findall(r"\d+", " ".join(_HEADER.findall(text)))
    size = 1 + max(map(int, [*columns, *(row[1] for row in rows)]))
    if size > MAX_GPUS:
        raise InputError(f"{name}: {size} GPUs, and the limit is {MAX_GPUS}")
    cells: dict[int, list[str]] = {}
    for row in rows:
        gpu, found = int(row[1]), re.findall(_CELL, row[2])[:size]
        if cause := _fault(gpu, found, size, cells):
            line = text.count("\n", 0, row.start()) + 1
            raise InputError(f"{name}:{line}: GPU{gpu}: {cause}")
        cells[gpu] = found
    if missing := [gpu for gpu in range(size) if gpu not in cells]:
        raise InputError(f"{name}: the row of GPU{missing[0]} is missing; paste the whole matrix")
    return [[_nvlinks(cell) for cell in cells[gpu]] for gpu in range(size)]


def _fault(gpu: int, row: list[str], size: int, earlier: dict[int, list[str]]) -> str | None:
    if gpu in earlier:
        return "a second row; keep one matrix to a file"
    if len(row) < size:
        return f"cannot read the cell for GPU{len(row)}; expected X, NV2, PIX, SYS or the like"
    if [column for column, cell in enumerate(row) if cell == "X"] != [gpu]:
        return f"its one X should be in column {gpu + 1}; is a cell missing?"
    for other, cells in earlier.items():
        if _nvlinks(cells[gpu]) != _nvlinks(row[other]):
            return f"it shows {row[other]} to GPU{other}, whose row shows {cells[gpu]}"
    return None


def _nvlinks(cell: str) -> int:
    return int(cell[2:]) if cell.startswith("NV") else 0


def _server(
    at: Value, counts: list[list[int]], switched: bool, nvlink: float, pcie: float
) -> Fabric:
    draft = FabricDraft()
    ports = [f"nv{gpu}" for gpu in range(len(counts))]
    for switch in [*ports, *(["nvswitch"] if switched else []), "pcie"]:
        draft.switch(at, switch)

    def join(a: str, b: str, rate: float, cost: int) -> None:
        draft.link(at, (a, None), (b, None), rate=rate, cost=cost)

    for gpu, row in enumerate(counts):
        draft.host(at, f"gpu{gpu}")
        # As fast as all of the GPU's ports together, so that it is never the limit.
        join(f"gpu{gpu}", ports[gpu], (max(row) if switched else sum(row)) * nvlink + pcie, 1)
    for gpu, row in enumerate(counts):
        if switched:
            join(ports[gpu], "nvswitch", max(row) * nvlink, _NVSWITCH_COST)
        for other in range(gpu + 1, len(row)):
            if row[other] and not switched:
                join(ports[gpu], ports[other], row[other] * nvlink, _NVLINK_COST)
        join(ports[gpu], "pcie", pcie, _PCIE_COST)
    return draft.finish(at)
