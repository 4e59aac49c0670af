"""Scattered jobs that broadcast at once: against the lower bound, and in a lab against the model.

    python benchmarks/beside.py 4ce6145 jobs_at_once.py sim
    python benchmarks/jobs_at_once.py lab

The bound is that of a job alone on the fabric. Where more jobs enter a leaf than it has live links,
no trees can reach it. In the lab every job makes two broadcasts, and its root's tree comes during
the first. The simulator is told the size of the agents' headers, and nothing that was measured.
Run it on a quiet machine: an agent that has met a rival slows down until its round trips are even.
"""

import argparse
import os
import sys
import time
from statistics import mean

import numpy as np

import closcast
from closcast.agent.settings import Settings
from closcast.collectives import Call, schedule
from closcast.fabric import load_fabric
from closcast.sim import Costs, Simulator
from closcast.sim.arrivals import Arrival
from closcast.sim.cluster import Cluster
from closcast.sim.multicast import planning_options
from closcast.sim.placement import Placer

JOBS, RANKS, SIZE = 16, 8, 64 << 20
SIMULATED = [
    ("leafspine:spines=8,leaves=16,hosts=8", 0, "random"),
    ("leafspine:spines=8,leaves=16,hosts=8", 0, "first"),
    ("leafspine:spines=8,leaves=16,hosts=4", 0, "first"),
    ("leafspine:spines=8,leaves=16,hosts=8", 6, "random"),
    ("fattree:k=8", 0, "random"),
]
"""Each with the links that are down, and which host of a job is its root. `closcast sim` takes the
first, which crowds the roots onto a few leaves. On 64 hosts, two ranks share each."""

LAB_SIZE = 3 << 19
SCATTERED = "leafspine:spines=3,leaves=4,hosts=3,rate=3Mbit"
TRIANGLE = "leafspine:spines=2,leaves=3,hosts=3,rate=3Mbit"
TRIANGLE_JOBS = [["h1", "h4", "h7"], ["h5", "h8", "h2"], ["h9", "h3", "h6"]]
"""Every two enter the same leaf, so on two spines some job must use both."""
APART_JOBS = [["h1", "h2", "h3"], ["h4", "h5", "h6"], ["h7", "h8", "h9"]]


def scattered(fabric, jobs: int, ranks: int, seed: int, root: str = "random") -> list[list[str]]:
    """Each job's hosts, from its root on."""
    placer = Placer(fabric, [], "scattered", None, seed)
    placed, roots = placer.allocations(jobs, ranks)[0], placer.random.integers(ranks, size=jobs)
    if root == "first":
        return placed
    return [hosts[at:] + hosts[:at] for hosts, at in zip(placed, roots, strict=True)]


def broadcasts(simulator: Simulator, jobs: list[list[str]], size: int) -> list:
    calls = (Call("broadcast", simulator.layout(hosts), size) for hosts in jobs)
    return simulator.run(*(schedule(call, "multicast") for call in calls))


def simulate(seeds: int) -> None:
    print("| fabric | links down | roots | mean job / bound | worst seed | slowest job | ", end="")
    print("mean, asking one by one | link bytes / size |\n" + "|---" * 8 + "|")
    for spec, down, root in SIMULATED:
        whole, ratios, in_turn, crossings = load_fabric(spec), [], [], []
        inner = [link for link, ends in enumerate(whole.ends) if whole.is_switch(max(ends))]
        for seed in range(seeds):
            failed = np.random.default_rng(seed).choice(inner, down, replace=False)
            simulator = Simulator(whole.with_down(failed.tolist()))
            jobs = scattered(whole, JOBS, RANKS, seed, root)
            timings = broadcasts(simulator, jobs, SIZE)
            ratios.append([each.seconds / each.lower_bound_seconds for each in timings])
            crossings += [each.link_bytes / SIZE for each in timings]
            options = planning_options("auto", None, False, "refuse")
            arrivals = [Arrival(0, "broadcast", SIZE, hosts) for hosts in jobs]
            outcome = Cluster(simulator, options, "multicast", 0).run(arrivals, [], lambda: None)
            in_turn.append(outcome.seconds / mean(each.lower_bound_seconds for each in timings))
        means = list(map(mean, ratios))
        cells = mean(means), max(means), max(map(max, ratios)), mean(in_turn), mean(crossings)
        figures = " | ".join(f"{cell:.2f}" for cell in cells)
        print(f"| `{spec}` | {down} | {root} | {figures} |", flush=True)


def rank() -> None:
    """For each line that the root reads, it prints the time of a broadcast."""
    wanted = np.random.default_rng(0).integers(0, 256, LAB_SIZE, np.uint8)
    with closcast.init() as world:
        for call in 1, 2:
            data = wanted * (world.rank == 0)
            world.barrier()
            if world.rank == 0:
                print(f"ready {call}", flush=True)
                input()
            began = time.monotonic()
            world.broadcast(data, algorithm="multicast")
            if world.rank == 0:
                print(f"took {time.monotonic() - began}", flush=True)
            assert np.array_equal(data, wanted)


def in_lab(lab, name: str, jobs: list[list[str]]) -> None:
    launched = [lab.launch([sys.executable, __file__, "rank"], hosts=hosts) for hosts in jobs]
    roots = [ranks[0] for ranks in launched]
    for call in 1, 2:
        for root in roots:
            root.wait_for(f"ready {call}", timeout=120)
        for root in roots:
            root.write("\n")
    for process in (process for ranks in launched for process in ranks):
        if process.wait(120):
            sys.exit(process.failure())
    lines = [root.stdout.splitlines() for root in roots]
    times = np.array([[float(x.split()[1]) for x in own if x.startswith("took")] for own in lines])
    packet = Settings(job=0, rank=0, size=1)
    simulator = Simulator(lab.fabric, costs=Costs(overhead=packet.frame / packet.segment - 1))
    model = np.array([each.seconds for each in broadcasts(simulator, jobs, LAB_SIZE)])
    cells = [
        f"{call.mean():.2f} ({call.mean() / model.mean() - 1:+.1%}) | {call.max():.2f}"
        for call in times.T
    ]
    load = os.getloadavg()[0]
    print(f"| {name} | {model.mean():.2f} | {' | '.join(cells)} | {load:.1f} |", flush=True)


def measure(seeds: int) -> None:
    from closcast.mininet_topos import Lab

    print("| jobs | simulated, s | first call, s | slowest | second call, s | slowest | load |")
    print("|---" * 7 + "|")
    with Lab(SCATTERED) as lab:
        for seed in range(seeds):
            in_lab(lab, f"4 of 3 ranks, seed {seed}", scattered(lab.fabric, 4, 3, seed))
    with Lab(TRIANGLE) as lab:
        in_lab(lab, "3 that share no link", APART_JOBS)
        in_lab(lab, "3 that all meet, on 2 spines", TRIANGLE_JOBS)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["sim", "lab", "rank"], metavar="sim|lab")
    parser.add_argument("--seeds", type=int, help="placements of each case: 10, or in the lab 3")
    options = parser.parse_args()
    if options.seeds is not None and options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.part == "sim":
        simulate(options.seeds or 10)
    elif options.part == "lab":
        measure(options.seeds or 3)
    else:
        rank()


if __name__ == "__main__":
    main()
