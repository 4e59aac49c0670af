"""The four topology-aware families in the simulator.

    python benchmarks/collective_families.py dgx1.txt

The argument is what `nvidia-smi topo -m` prints on a DGX-1 with V100s.
"""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, product
from statistics import mean

from closcast.collectives import Call, schedule
from closcast.collectives.algorithms.relay import best_ring, gpus_of
from closcast.fabric import load_fabric, parse_hosts
from closcast.fabric.units import format_size
from closcast.sim import Costs, Simulator
from closcast.sim.costs import NICS
from closcast.sim.sweep import Sweep

FREE = Costs(latency=0)
RATE = 100e9 / 8


def table(heading: str, rows: Iterable[Iterable[object]]) -> None:
    print(f"\n| {heading} |\n" + "|---" * (heading.count("|") + 1) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def dragonfly() -> Iterable[list[object]]:
    """Times are in blocks: how many of them one link could carry meanwhile."""
    fabric = load_fabric("dragonfly:p=4,a=8,h=4")
    for collective, algorithms, ranks, jobs, placement in (
        ("alltoall", ("pairwise", "random-pairwise"), 1024, 1, "packed"),
        ("allgather", ("recursive-doubling", "reversed-doubling"), 1024, 1, "packed"),
        ("allgather", ("bruck", "reordered-bruck"), 1000, 1, "packed"),
        ("allreduce", ("rabenseifner", "matched-rabenseifner"), 512, 1, "scattered"),
        ("allgather", ("ring", "tree-shuffle"), 128, 8, "scattered"),
    ):
        sweep = Sweep(
            fabric=fabric,
            collective=collective,
            algorithms=algorithms,
            sizes=[1000 * ranks],
            ranks=[ranks],
            jobs=jobs,
            placement=placement,
            trials=5 if (placement, jobs) == ("scattered", 1) else 1,
            costs=FREE,
        )
        cells = []
        for routing in ("minimal", "valiant", "adaptive"):
            old, new = (row.seconds * RATE / 1000 for row in replace(sweep, routing=routing).run())
            cells.append(f"{old:,.0f} to {new:,.0f} ({old / new:.2f}x)")
        yield [collective, " to ".join(algorithms), f"{jobs} x {ranks} {placement}", *cells]


def mesh() -> Iterable[list[object]]:
    """Times are in units of size / rate, for 1 GiB with 1 us for each message."""
    fabric = load_fabric("mesh:rows=8,cols=8")
    simulator = Simulator(fabric)
    everyone = [(name, None, None) for name in ("bidirectional-ring", "ring-2d", "tto")]
    for algorithm, slices, hosts in (
        *everyone,
        ("tto", None, parse_hosts(fabric, "h1-h56,h58-h64")),
        ("tidalmesh-dense", None, None),
        *(("tidalmesh", slices, None) for slices in (1, 4, 8, 32, None)),
    ):
        call = Call("allreduce", simulator.layout(hosts), 2**30, slices=slices)
        [timing] = simulator.run(schedule(call, algorithm))
        over = timing.seconds / timing.lower_bound_seconds - 1
        units = timing.seconds * RATE / call.size
        yield [algorithm, call.ranks, slices or "by size", f"{units:.3f}", f"{over:.1%}"]


SCHEMES = ("direct", "leader", "send-side", "receive-side")


def multicore() -> Iterable[list[object]]:
    """Microseconds, on 8 hosts of 8 ranks."""
    fabric = load_fabric("leafspine:spines=4,leaves=2,hosts=4")
    for nic, block in product(("onload", "offload"), (8, 512, 32768)):
        rows = Sweep(
            fabric=fabric,
            collective="alltoall",
            algorithms=SCHEMES,
            sizes=[64 * block],
            ranks_per_host=8,
            costs=NICS[nic],
        ).run()
        best = min(rows, key=lambda row: row.seconds).algorithm
        yield [nic, format_size(block), *(f"{row.seconds * 1e6:,.0f}" for row in rows), best]


def gpus(topology: str) -> Iterable[list[object]]:
    """For each number of GPUs: the allocations left on PCIe, and what relays save an allreduce."""
    simulator = Simulator(load_fabric(topology))
    names = [host.name for host in simulator.fabric.hosts]
    for count in range(2, len(names) + 1):
        layouts = [simulator.layout(chosen) for chosen in combinations(names, count)]
        poor = [layout for layout in layouts if best_ring(layout, ()).rate == layout.rate]
        inside = sum(best_ring(layout, gpus_of(layout)).rate == layout.rate for layout in poor)
        every = tuple(range(len(names)))
        anywhere = sum(best_ring(layout, every).rate == layout.rate for layout in poor)
        cells = []
        for algorithm in ("relay-ring", "relay-ring-any"):
            calls = [Call("allreduce", layout, 2**28) for layout in poor]
            saved = [
                1 - seconds(simulator, call, algorithm) / seconds(simulator, call, "nvlink-ring")
                for call in calls
            ]
            cells.append(f"{mean(saved):.0%}, up to {max(saved):.0%}" if saved else "")
        yield [count, len(layouts), len(poor), inside, anywhere, *cells]


def seconds(simulator: Simulator, call: Call, algorithm: str) -> float:
    return simulator.run(schedule(call, algorithm))[0].seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("topology")
    topology = parser.parse_args().topology
    table("algorithm | ranks | slices | time | above the bound", mesh())
    table(f"NIC | block | {' | '.join(SCHEMES)} | best", multicore())
    relays = "on PCIe | with relays inside | with any | saved inside | saved with any"
    table(f"GPUs | allocations | {relays}", gpus(topology))
    table("collective | algorithms | ranks | minimal | valiant | adaptive", dragonfly())


if __name__ == "__main__":
    main()
