"""Layouts, parts and the catalogue, as a rank uses them."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from closcast.collectives import DATA, Call, Layout, Span, choose, part, schedule
from closcast.errors import InputError
from closcast.fabric import load_fabric


def test_a_rank_imports_no_heavy_library():
    program = "import sys, closcast.collectives; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"networkx", "scipy", "pydantic", "yaml"} & set(modules)


def test_layout_survives_json_and_orders_ranks_by_topology():
    layout = Layout.of(load_fabric("fattree:k=4,rate=1Gbit"), ["h9", "h1", "h5", "h2", "h9"])
    assert Layout(**json.loads(json.dumps(asdict(layout)))) == layout
    assert layout.order.tolist() == [1, 3, 2, 0, 4]
    assert (layout.rate, layout.ranks_per_host) == (1e9, None)
    assert layout.subset([4, 0]).ranks_per_host == 2


@pytest.mark.parametrize("algorithm", ["ring", "reversed-doubling", "bruck", "tree-shuffle"])
def test_one_of_32768_ranks_makes_its_part_alone(algorithm):
    plan = schedule(Call("allgather", Layout.flat(32768)), algorithm)
    assert len(next(iter(plan.steps(777))).transfers()) <= 2


def test_part_names_real_ranks_and_waits_only_for_its_data():
    call = Call("broadcast", Layout.flat(3), root=1, slices=2)
    operations = part(schedule(call, "chain"), 2, length=5).operations
    assert [(op.kind, op.peer, op.reads + op.writes, op.after) for op in operations] == [
        ("receive", 1, (Span(DATA, 0, 2),), ()),
        ("send", 0, (Span(DATA, 0, 2),), (0,)),
        ("receive", 1, (Span(DATA, 2, 5),), ()),
        ("send", 0, (Span(DATA, 2, 5),), (2,)),
    ]


@pytest.mark.parametrize(
    ("collective", "spec", "size", "expected"),
    [
        ("broadcast", "fattree:k=4", 2**21, "multicast"),
        ("allgather", "fattree:k=4", 2**21, "multicast"),
        ("allreduce", "fattree:k=4", 2**21, "multicast"),
        ("allreduce", "mesh:rows=4,cols=4", 2**21, "tidalmesh"),
        ("alltoall", "dragonfly:p=4,a=8,h=4", 2**30, "random-pairwise"),
    ],
)
def test_auto_goes_by_the_fabric(collective, spec, size, expected):
    fabric = load_fabric(f"{spec},rate=20Mbit")
    layout = Layout.of(fabric, [host.name for host in fabric.hosts], multicast=True)
    assert choose(Call(collective, layout, size)) == expected


@pytest.mark.parametrize(
    ("collective", "algorithm", "message"),
    [
        ("allgather", "rnig", "did you mean 'ring'"),
        ("alltoall", "ring", "it is for broadcast.*choose from auto, direct"),
        ("broadcast", "multicast", "needs multicast"),
        ("allreduce", "tidalmesh", "needs a mesh"),
        ("allreduce", "relay-ring", "needs a server's GPUs"),
        ("allsum", "ring", "unknown collective"),
    ],
)
def test_an_algorithm_that_does_not_apply_says_why(collective, algorithm, message):
    with pytest.raises(InputError, match=message):
        schedule(Call(collective, Layout.flat(4)), algorithm)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"mine.py:3: ZeroDivisionError"),
        ("return None", "must return a Schedule"),
        ("return Schedule(call, lambda view: (1 / 0 for _ in 'x'))", r"mine.py:3: ZeroDiv"),
        ("return Schedule(call, lambda view: [(0, 1)])", "must be a Step"),
        ("return Schedule(call, lambda view: [Step([0, 0], [1, 2, 3])])", "shape mismatch"),
    ],
)
def test_a_fault_in_a_users_algorithm_is_a_message(tmp_path, body, message):
    file = tmp_path / "mine.py"
    file.write_text(f"from closcast.collectives import *\ndef mine(call):\n    {body}\n")
    with pytest.raises(InputError, match=message):
        part(schedule(Call("broadcast", Layout.flat(4)), f"{file}:mine"), 0, 8)
