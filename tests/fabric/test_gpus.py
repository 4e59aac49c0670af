import json
import re
from itertools import permutations

import networkx
import pytest

from closcast.errors import InputError
from closcast.fabric import fabric_document, fabric_from_document, load_fabric
from closcast.fabric.routing import switch_path

LINE = """\
\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV2\tSYS\tPIX\t0-19,40-59\t0\tN/A
GPU1\tNV2\t X \tNV1\tSYS\t0-19,40-59\t0\tN/A
GPU2\tSYS\tNV1\t X \tSYS\t20-39\t1\tN/A
NIC0\tPIX\tSYS\tSYS\t X

Legend:

  X    = Self
  SYS  = Connection across NUMA nodes
  NV#  = A bonded set of # NVLinks

NIC Legend:

  NIC0: mlx5_0
"""
PASTES = {
    "spaces": LINE.expandtabs(),
    "windows": "\ufeff" + LINE.replace("\n", "\r\n"),
    "colours": LINE.replace("\tGPU0", "\t\x1b[4mGPU0").replace("NUMA ID", "NUMA ID\x1b[0m"),
    "colours without their escape": LINE.replace("GPU0", "[4mGPU0[0m"),
    "old labels": LINE.replace("SYS", "SOC").replace("NIC0", "mlx5_0"),
    "prompt and fence": f"```\nme@gpu7:~$ nvidia-smi topo -m\n{LINE}```",
    "no header": LINE.partition("\n")[2],
    "broken header": LINE.replace("\tGPU0\tGPU1\t", "GPU0GPU1\n", 1),
    "one line": " ".join(LINE.split()),
    "quoted": re.sub("(?m)^", "> ", LINE),
    "markdown table": LINE.replace("\t", " | ").replace("\n", " |\n| "),
    "non-breaking spaces": LINE.replace("\t", "\xa0\xa0"),
}


def all_to_all(gpus, cell):
    rows = ([f"GPU{a}", *("X" if a == b else cell for b in range(gpus))] for a in range(gpus))
    return "\n".join(map(" ".join, rows))


def rates(fabric):
    return {(link.a, link.b): link.rate / 8e9 for link in fabric.links}


def test_nvlinks_and_pcie(saved):
    assert rates(load_fabric(saved(LINE, "topo.txt"))) == {
        ("nv0", "nv1"): 40,
        ("nv1", "nv2"): 20,
        **{(f"nv{n}", "pcie"): 12 for n in range(3)},
        **{(f"gpu{n}", f"nv{n}"): total for n, total in enumerate([52, 72, 32])},
    }


@pytest.mark.parametrize("paste", PASTES)
def test_matrices_as_people_paste_them(saved, paste):
    expected = fabric_document(load_fabric(saved(LINE)))
    assert fabric_document(load_fabric(saved(PASTES[paste]))) == expected


@pytest.mark.parametrize(
    ("gpus", "cell", "arguments", "link", "rate"),
    [
        (8, "NV12", "", ("nv0", "nvswitch"), 240),
        (4, "NV18", "", ("nv0", "nvswitch"), 360),
        (4, "NV6", "", ("nv0", "nv1"), 120),
        (4, "NV6", ",nvswitch=yes,nvlink=1GB/s", ("nv0", "nvswitch"), 6),
        (1, "SYS", ",pcie=8Gbit", ("nv0", "pcie"), 1),
    ],
)
def test_more_links_than_a_gpu_has_mean_an_nvswitch(saved, gpus, cell, arguments, link, rate):
    assert rates(load_fabric(saved(all_to_all(gpus, cell)) + arguments))[link] == rate


@pytest.mark.parametrize("text", [LINE, all_to_all(12, "NV18")], ids=["line", "nvswitch"])
def test_routes_are_the_cheapest_paths_and_pass_no_third_gpu(saved, text):
    original = load_fabric(saved(text))
    fabric = fabric_from_document(json.loads(json.dumps(fabric_document(original), sort_keys=True)))
    assert (fabric.shape, fabric.names) == (original.shape, original.names)
    graph = networkx.Graph()
    for ends, link in zip(fabric.ends, fabric.links, strict=True):
        graph.add_edge(*ends, weight=link.cost)
    for a, b in permutations(range(len(fabric.hosts)), 2):
        path = switch_path(fabric, a, b)
        assert [path] == list(networkx.all_shortest_paths(graph, a, b, "weight"))
        assert all(node >= len(fabric.hosts) for node in path[1:-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINE[: LINE.index("\nGPU2")], ": the row of GPU2 is missing"),
        (LINE.replace("GPU1\tNV2", "GPU1\tNV3"), ":3: GPU1: it shows NV3 to GPU0"),
        (LINE.replace("GPU1\tNV2", "GPU1"), ":3: GPU1: its one X should be in column 2"),
        (LINE.replace("X \tNV1", "X \tNVX"), ":3: GPU1: cannot read the cell for GPU2"),
        (LINE + LINE, ":17: GPU0: a second row"),
        (LINE.partition("\n")[0], ": the row of GPU0 is missing"),
        ("GPU0 GPU1 GPU2\nGPU0 X NV1 NV1\nGPU1 NV1 X NV1", ": the row of GPU2 is missing"),
        ("GPU9999 X", ": 10000 GPUs, and the limit is"),
    ],
    ids=range(8),
)
def test_damaged_matrices(saved, text, message):
    with pytest.raises(InputError, match=f"^topo.txt{message}"):
        load_fabric(saved(text, "topo.txt"))


def test_a_fabric_file_may_use_the_matrixs_words(saved):
    text = "switches: [X]\nhosts: [GPU0]\nlinks: [[GPU0, X]]"
    assert load_fabric(saved(text)).names == ["X", "GPU0"]


def test_gpus_reach_each_other_in_a_lab_by_their_route(saved, start_lab):
    lab = start_lab(load_fabric(saved(LINE) + ",nvlink=20Mbit,pcie=12Mbit"))
    with lab.capture() as capture:
        for peer in ("gpu1", "gpu2"):
            lab["gpu0"].run(["ping", "-c1", "-W20", lab[peer].ip])
    used = {(frame.source, frame.target) for frame in capture.frames if "ICMP" in frame.packet}
    assert {("nv0", "nv1"), ("nv0", "pcie"), ("pcie", "nv2")} <= used
    assert ("nv1", "nv2") not in used
