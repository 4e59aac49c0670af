"""Each topology-aware family gives the figures that link-load calculations give for it."""

from itertools import combinations

import pytest

from closcast.collectives import Call, choose, schedule
from closcast.collectives.algorithms.relay import best_ring, gpus_of
from closcast.fabric import load_fabric
from closcast.sim import Costs, Simulator
from closcast.sim.costs import NICS
from closcast.sim.sweep import Sweep

FREE = Costs(latency=0)
DRAGONFLY = load_fabric("dragonfly:p=4,a=8,h=4,rate=8bit")


def blocks(collective, algorithms, ranks, **more):
    """Each algorithm's time on the dragonfly, in units of one block on one link."""
    settings = {"algorithms": algorithms.split(), "sizes": [ranks], "ranks": [ranks], **more}
    sweep = Sweep(fabric=DRAGONFLY, collective=collective, costs=FREE, slices=1, **settings)
    return [row.seconds for row in sweep.run()]


@pytest.mark.parametrize(
    ("collective", "algorithms", "ranks", "expected"),
    [
        ("alltoall", "pairwise random-pairwise", 1024, [24_096, 5_486]),
        ("allgather", "recursive-doubling reversed-doubling", 1024, [31_859, 2_656]),
        ("allgather", "bruck reordered-bruck", 1000, [31_338, 4_984]),
    ],
)
def test_dragonfly(collective, algorithms, ranks, expected):
    standard, better = blocks(collective, algorithms, ranks)
    assert standard == pytest.approx(expected[0])
    assert better == pytest.approx(expected[1], rel=0.02 if "random" in algorithms else 1e-6)


def test_matching_helps_a_scattered_allreduce():
    names = "rabenseifner matched-rabenseifner"
    standard, matched = blocks("allreduce", names, 512, placement="scattered", trials=3)
    assert 0.10 < 1 - matched / standard < 0.24


def test_shuffled_rings_of_concurrent_jobs_keep_apart():
    plain, shuffled = blocks("allgather", "ring tree-shuffle", 128, jobs=8, placement="scattered")
    assert plain / 127 == pytest.approx(8)
    assert shuffled / 127 <= 4


def test_detours_relieve_the_one_link_between_two_groups():
    [minimal], [valiant], [adaptive] = (
        blocks("allgather", "recursive-doubling", 256, routing=routing)
        for routing in ("minimal", "valiant", "adaptive")
    )
    assert 255 < adaptive < valiant < minimal / 5


@pytest.mark.parametrize(
    ("algorithm", "slices", "expected"),
    [
        ("tidalmesh-dense", None, 0.984),
        ("tidalmesh", 1, 0.984),
        ("tidalmesh", 4, 0.762),
        ("tidalmesh", 8, 0.662),
        ("tidalmesh", 32, 0.587),
        ("bidirectional-ring", None, 0.984),
        ("ring-2d", None, 0.984),
    ],
)
def test_mesh(algorithm, slices, expected):
    model = Simulator(load_fabric("mesh:rows=8,cols=8,rate=8bit"), costs=FREE)
    [timing] = model.run(schedule(Call("allreduce", model.layout(), 1, slices=slices), algorithm))
    assert timing.seconds == pytest.approx(expected, abs=5e-4)
    assert timing.lower_bound_seconds == pytest.approx(9 / 16)


def test_the_three_trees_share_no_link():
    model = Simulator(load_fabric("mesh:rows=8,cols=8,rate=8bit"), costs=FREE)
    layout = model.layout(f"h{number}" for number in range(1, 65) if number != 57)
    [timing] = model.run(schedule(Call("allreduce", layout, 1, slices=100), "tto"))
    assert timing.seconds == pytest.approx(2 / 3 * (100 + 13) / 100)


def multicore(nic):
    fabric = load_fabric("leafspine:spines=4,leaves=2,hosts=4")
    schemes = ["direct", "leader", "send-side", "receive-side"]
    settings = {"algorithms": schemes, "sizes": [64 * 512], "ranks_per_host": 8}
    rows = Sweep(fabric=fabric, collective="alltoall", costs=NICS[nic], **settings).run()
    return [row.messages // 8 for row in rows], min(rows, key=lambda row: row.seconds).algorithm


def test_aggregation_sends_fewer_messages_and_pays_only_when_the_nic_does_the_work():
    messages, best = multicore("onload")
    assert messages == [8 * 8 * 7, 7, 8 * 7, 8 * 7]
    assert best == "direct"
    assert multicore("offload")[1] in ("send-side", "receive-side")


@pytest.fixture
def dgx1(tmp_path):
    """The hybrid cube mesh: two quads of GPUs, each GPU also joined to its twin in the other."""

    def links(a, b):
        if a // 4 != b // 4:
            return (2, 2, 1, 1)[a % 4] * (a % 4 == b % 4)
        return 2 if a ^ b == 3 or {a % 4, b % 4} == {2, 3} else 1

    def cell(a, b):
        return "X" if a == b else f"NV{links(a, b)}" if links(a, b) else "SYS"

    lines = [["", *(f"GPU{b}" for b in range(8))]]
    lines += [[f"GPU{a}", *(cell(a, b) for b in range(8))] for a in range(8)]
    (tmp_path / "topo.txt").write_text("\n".join(map("\t".join, lines)))
    return Simulator(load_fabric(tmp_path / "topo.txt"), costs=FREE)


@pytest.mark.parametrize(
    ("count", "expected"), [(2, [12, 12, 0]), (3, [48, 24, 0]), (4, [62, 14, 0]), (5, [32, 0, 0])]
)
def test_relays_keep_gpu_allocations_off_pcie(dgx1, count, expected):
    layouts = [dgx1.layout(f"gpu{n}" for n in gpus) for gpus in combinations(range(8), count)]
    choices = (lambda _: (), gpus_of, lambda _: tuple(range(8)))
    on_pcie = [
        sum(best_ring(layout, relays(layout)).rate == layout.rate for layout in layouts)
        for relays in choices
    ]
    assert on_pcie == expected


@pytest.mark.parametrize("collective", ["broadcast", "reduce", "allreduce", "alltoall"])
def test_auto_is_near_the_best_on_gpus(dgx1, collective):
    settings = {"algorithms": ["auto", "all"], "sizes": [1 << 20], "ranks": [3, 8]}
    rows = Sweep(fabric=dgx1.fabric, collective=collective, **settings).run()
    for auto in (row for row in rows if row.algorithm == "auto"):
        rivals = [row for row in rows if row.ranks == auto.ranks and "any" not in row.algorithm]
        assert auto.seconds <= 1.25 * min(row.seconds for row in rivals)


def test_auto_sends_a_small_buffer_directly_to_many_ranks():
    layout = Simulator(load_fabric("leafspine:spines=2,leaves=20,hosts=16")).layout()
    assert choose(Call("gather", layout, 4096)) == "direct"


def test_a_relayed_ring_runs_at_the_rate_of_its_nvlinks(dgx1):
    call = Call("allreduce", dgx1.layout(["gpu0", "gpu1", "gpu4"]), 3 * 10**9, slices=50)
    pcie, relayed = (dgx1.run(schedule(call, name))[0] for name in ("nvlink-ring", "relay-ring"))
    assert pcie.seconds == pytest.approx(4 / 12)
    assert relayed.seconds == pytest.approx(4 / 20, rel=0.01)
    assert dgx1.run(schedule(call, choose(call)))[0].seconds <= relayed.seconds
