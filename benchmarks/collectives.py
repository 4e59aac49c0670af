"""The agents' collectives in the lab, beside Gloo and Open MPI.

    python benchmarks/collectives.py [broadcast] [allgather] [allreduce] [loss] [mpi] [multicore]

Each part starts one lab and one job, in which the libraries take turns.
"""

import argparse
import json
import statistics
import sys

CLOS = "leafspine:spines=4,leaves=4,hosts=4,rate=20Mbit"
FEW = "leafspine:spines=2,leaves=2,hosts=2,rate=20Mbit"
MULTICORE = "leafspine:spines=2,leaves=4,hosts=1"
RATE = 20e6
KIB, MIB = 1 << 10, 1 << 20
ROUNDS = 3

# Each part: the fabric, the ranks, the loss in percent, the peer, and its cases.
# Each case: the collective, the size, the timed calls in a round, and closcast's algorithms.
PARTS = {
    "broadcast": (
        CLOS,
        16,
        0,
        "gloo",
        [
            ("broadcast", 2 * MIB, 1, "auto chain"),
            ("broadcast", 64 * KIB, 10, "auto chain binary-tree"),
            ("broadcast", 64 * KIB, 1, "auto chain"),
        ],
    ),
    "allgather": (
        CLOS,
        16,
        0,
        "gloo",
        [("allgather", 2 * MIB, 2, "auto ring"), ("allgather", 16 * KIB, 20, "auto")],
    ),
    "allreduce": (
        CLOS,
        16,
        0,
        "gloo",
        [("allreduce", 2 * MIB, 1, "auto ring"), ("allreduce", 16 * KIB, 20, "auto")],
    ),
    "loss": (CLOS, 16, 1, "gloo", [("broadcast", 2 * MIB, 3, "auto")]),
    "mpi": (
        FEW,
        4,
        0,
        "mpi",
        [
            (collective, size, calls, "auto")
            for size, calls in ((2 * MIB, 1), (16 * KIB, 20), (16, 200))
            for collective in ("broadcast", "allgather", "allreduce")
        ],
    ),
    "multicore": (
        MULTICORE,
        16,
        0,
        "gloo",
        [("alltoall", 16 * 512, 100, "direct pairwise leader send-side receive-side auto")],
    ),
}


def rank(part: str) -> None:
    """One rank of a part's job. Rank 0 prints each row, with the median of its rounds."""
    import closcast
    from closcast.bench.backends import Agents, Gloo, Mpi
    from closcast.bench.measure import Trial, measure

    *_, peer, cases = PARTS[part]
    with closcast.init() as world:
        other = Mpi() if peer == "mpi" else Gloo(world)
        for collective, size, calls, algorithms in cases:
            backends = [*(Agents(world, name) for name in algorithms.split()), other]
            # The checked call that each measurement starts with is its warm-up.
            trial = Trial(collective=collective, iterations=calls, warmup=0)
            rounds = [
                [measure(world, each, trial, size) for each in backends] for _ in range(ROUNDS)
            ]
            for rows in zip(*rounds, strict=True) if world.rank == 0 else ():
                times = [row["seconds"] for row in rows]
                middle = rows[times.index(statistics.median_low(times))]
                extra = {"wrong": sum(row["wrong"] for row in rows), "times": times, "calls": calls}
                print(json.dumps({**middle, **extra, "collective": collective}), flush=True)


def run(part: str) -> None:
    from closcast.mininet_topos import Lab

    fabric, ranks, loss, peer, _ = PARTS[part]
    command = [sys.executable, __file__, "--rank", part]
    with Lab(fabric, daemon_args=["--poll", "0"]) as lab:
        lab.loss(loss)
        if peer == "mpi":
            hosts = ",".join(host.name for host in lab.hosts)
            output = lab["h1"].run(["mpirun", "--host", hosts, *command], timeout=900).stdout
        else:
            output = lab.run_ranks(command, ranks, timeout=900)[0]
    print(f"\n{part}: {ranks} ranks on {fabric}, {loss}% loss")
    print(f"{'':<52}{'ms':>9}{'range':>18}{'of line':>9}{'link bytes':>12}{'wrong':>6}")
    for row in map(json.loads, output.splitlines()):
        name = (
            f"{row['collective']} {row['size']} x{row['calls']} {row['backend']} {row['algorithm']}"
        )
        spread = f"{min(row['times']) * 1e3:.1f}-{max(row['times']) * 1e3:.1f}"
        share = f"{row['busbw'] * 8 / RATE:.1%}" if "rate" in fabric else ""
        figures = f"{spread:>18}{share:>9}{row['link_bytes']:>12}{row['wrong']:>6}"
        print(f"{name:<52}{row['seconds'] * 1e3:>9.1f}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for part in options.parts or PARTS:
        if part not in PARTS:
            parser.error(f"no part {part!r}")
        (rank if options.rank else run)(part)


if __name__ == "__main__":
    main()
