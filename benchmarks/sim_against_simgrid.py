"""The simulator beside SimGrid, on the same steps: do the times agree, and who is quicker?

    sudo apt-get install python3-simgrid
    python benchmarks/sim_against_simgrid.py

SimGrid runs model CM02, with cross-traffic and TCP gamma off. Its routes come from the packet walk
over the unicast rules, not from the simulator. Its run time leaves out building its platform and
its routes. The simulator is timed twice: cold, with all of that, and warm, when like SimGrid it has
its next hops already. Both runs make the schedule afresh.
"""

import argparse
import json
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from closcast.collectives import Call, Schedule, schedule
from closcast.fabric import Fabric, load_fabric, parse_down
from closcast.rules.model.table import RuleTable
from closcast.rules.static.unicast import unicast_rules
from closcast.rules.walk import Walker
from closcast.sim import Costs, Simulator
from closcast.sim.placement import Placer


class Case(NamedTuple):
    collective: str
    algorithm: str
    fabric: str
    ranks: int
    placement: str = "packed"
    jobs: int = 1
    down: str = ""


SIZE = 2**26
DRAGONFLY = "dragonfly:p=4,a=8,h=4,rate=100Gbit"
LARGE = "dragonfly:p=6,a=12,h=6,rate=100Gbit"
FATTREE = "fattree:k=8,rate=100Gbit"
CASES = [
    Case("allgather", "recursive-doubling", DRAGONFLY, 1024),
    Case("allgather", "reordered-bruck", DRAGONFLY, 1000),
    Case("allgather", "ring", DRAGONFLY, 128),
    Case("alltoall", "random-pairwise", DRAGONFLY, 256, "scattered"),
    Case("allgather", "reversed-doubling", DRAGONFLY, 700, "scattered"),
    Case("allreduce", "rabenseifner", DRAGONFLY, 100, "scattered", jobs=8),
    Case("allgather", "reversed-doubling", LARGE, 1024, "scattered", jobs=4),
    Case("allreduce", "tidalmesh", "mesh:rows=8,cols=6,rate=100Gbit", 48),
    Case("alltoall", "direct", FATTREE, 128, down="5%"),
    Case("broadcast", "binary-tree", FATTREE, 64, "scattered"),
    Case("alltoall", "pairwise", FATTREE, 32, "scattered", jobs=4, down="5%"),
    Case("allreduce", "rabenseifner", f"{FATTREE},delay=1us", 100, "scattered"),
    Case("allgather", "bruck", f"{DRAGONFLY},delay=1us", 1000),
]


def steps_of(plan: Schedule) -> list[list[tuple[int, int, int]]]:
    """Each step's (host, host, bytes)."""
    host = [plan.call.layout.places[rank][-1] for rank in plan.order]
    steps = []
    for step in plan.steps():
        chunks: Counter[tuple[int, int]] = Counter()
        for transfer in step.transfers():
            chunks[host[transfer.src], host[transfer.dst]] += transfer.chunks
        each = plan.call.size / plan.chunks
        steps.append([(a, b, round(count * each)) for (a, b), count in chunks.items() if a != b])
    return steps


def platform(fabric: Fabric, pairs: set[tuple[int, int]]) -> dict[str, Any]:
    rules = unicast_rules(fabric, [None] * len(fabric.switches))
    tables = {
        switch.name: RuleTable({rule.key: rule for rule in own})
        for switch, own in zip(fabric.switches, rules, strict=True)
    }
    walker, links, routes = Walker(fabric, tables, frozen=True), {}, []
    for src, dst in sorted(pairs):
        path = walker.walk(fabric.hosts[src].name, fabric.hosts[dst].ip).copies
        for name, port in path:
            link = fabric.links[fabric.ports[fabric.index[name]][port]]
            links[f"{name}:{port}"] = (link.rate or 0) / 8, link.delay
        routes.append((src, dst, [f"{name}:{port}" for name, port in path]))
    hosts = sorted({host for pair in pairs for host in pair})
    return {"hosts": hosts, "links": links, "routes": routes}


def compare(case: Case, python: str) -> str:
    fabric = load_fabric(case.fabric)
    fabric = fabric.with_down(parse_down(fabric, case.down, 0))
    [jobs] = Placer(fabric, (), case.placement, 1, seed=0).allocations(case.jobs, case.ranks)

    began = time.perf_counter()
    simulator = Simulator(fabric, costs=Costs(latency=0))
    calls = [Call(case.collective, simulator.layout(hosts), SIZE, slices=8) for hosts in jobs]
    plans = [schedule(call, case.algorithm) for call in calls]
    ours = [timing.seconds for timing in simulator.run(*plans)]
    cold = time.perf_counter() - began
    simulator.run(*plans)
    warm = time.perf_counter() - began - cold

    steps = [steps_of(plan) for plan in plans]
    pairs = {(a, b) for job in steps for step in job for a, b, _ in step}
    command = [python, str(Path(__file__).with_name("simgrid_peer.py"))]
    question = json.dumps(platform(fabric, pairs) | {"jobs": steps})
    peer = json.loads(subprocess.check_output(command, input=question, text=True))
    apart = max(abs(mine / theirs - 1) for mine, theirs in zip(ours, peer["seconds"], strict=True))
    return (
        f"| {case.collective} `{case.algorithm}` | {case.fabric} {case.down} "
        f"| {case.jobs} x {case.ranks} {case.placement} | {max(ours) * 1e3:.3f} "
        f"| {max(peer['seconds']) * 1e3:.3f} | {apart:.3%} | {peer['took']:.2f} "
        f"| {peer['took'] / cold:.1f} | {peer['took'] / warm:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default="/usr/bin/python3", help="one that imports simgrid")
    python = parser.parse_args().python
    speed = "SimGrid's run, s | speed-up, cold | warm"
    print(f"| work | fabric | ranks | ours, ms | SimGrid, ms | apart | {speed} |")
    print("|---" * 9 + "|")
    for case in CASES:
        print(compare(case, python), flush=True)


if __name__ == "__main__":
    main()
