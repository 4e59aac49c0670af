"""The simulator beside the lab: agents run each schedule on shaped links, and the times compare.

    python benchmarks/sim_against_lab.py [clos] [mesh] [dragonfly] [rail] [fattree]

The rates are low enough for the links, and not the processor, to be the limit. Both sides take the
same schedule, routes and rules. The simulator is told the size of the agents' packet headers, and
nothing that was measured in the lab.
"""

import argparse
import sys

import closcast
from closcast.agent.settings import Settings
from closcast.collectives import Call, Layout, schedule

SIZE = 3 * 2**19
PARTS = {
    "clos": (
        "leafspine:spines=2,leaves=4,hosts=4,rate=5Mbit",
        "broadcast:multicast broadcast:chain allgather:multicast allgather:ring "
        "allgather:recursive-doubling allreduce:multicast alltoall:pairwise",
    ),
    "mesh": (
        "mesh:rows=4,cols=4,rate=2Mbit",
        "broadcast:multicast allreduce:tidalmesh allreduce:tidalmesh-dense "
        "allreduce:bidirectional-ring allreduce:ring-2d allreduce:rabenseifner",
    ),
    "rail": (
        "rail:spines=2,units=2,hosts=2,nics=2,rate=5Mbit",
        "broadcast:multicast broadcast:striped-ring allgather:multicast allgather:striped-ring "
        "allreduce:multicast allreduce:striped-ring",
    ),
    "fattree": (
        "fattree:k=4,rate=8Mbit",
        "reduce:chain reduce-scatter:ring scatter:binomial allreduce:multicast-halving",
    ),
    "dragonfly": (
        "dragonfly:p=2,a=2,h=2,g=4,rate=5Mbit",
        "broadcast:multicast allgather:recursive-doubling allgather:reversed-doubling "
        "allgather:ring allreduce:matched-rabenseifner alltoall:pairwise",
    ),
}


def cases(part: str) -> list[list[str]]:
    return [case.split(":") for case in PARTS[part][1].split()]


def rank(part: str) -> None:
    """One rank of a part's job. Rank 0 prints each case's time, that of the second call."""
    from closcast.bench.backends import Agents
    from closcast.bench.measure import Trial, measure

    with closcast.init() as world:
        for collective, algorithm in cases(part):
            trial = Trial(collective=collective, iterations=1, warmup=0)
            row = measure(world, Agents(world, algorithm), trial, SIZE)
            assert not row["wrong"]
            if world.rank == 0:
                print(row["seconds"], flush=True)


def run(part: str) -> None:
    from closcast.mininet_topos import Lab
    from closcast.sim import Costs, Simulator

    with Lab(PARTS[part][0]) as lab:
        measured = lab.run_ranks([sys.executable, __file__, "--rank", part], timeout=600)[0].split()
    packet = Settings(job=0, rank=0, size=1)
    simulator = Simulator(lab.fabric, costs=Costs(overhead=packet.frame / packet.segment - 1))
    layout = Layout.of(lab.fabric, [host.name for host in lab.fabric.hosts], multicast=True)
    for (collective, algorithm), seconds in zip(cases(part), map(float, measured), strict=True):
        plan = schedule(Call(collective, layout, SIZE), algorithm)
        times = [simulator.run(plan, pipelined=mode)[0].seconds for mode in (False, True)]
        cells = " | ".join(f"{time:.3f} ({time / seconds - 1:+.1%})" for time in times)
        print(f"| {part} | {collective} `{algorithm}` | {seconds:.3f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}")
    if not options.rank:
        print("| fabric | work | lab, s | stepped, s | pipelined, s |\n|---|---|---|---|---|")
    for part in options.parts or PARTS:
        (rank if options.rank else run)(part)


if __name__ == "__main__":
    main()
