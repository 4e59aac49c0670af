"""How fast one reducer adds: four ranks allreduce 64 MiB through it, over a Linux bridge.

    python benchmarks/reducer_rate.py

The five share this machine's cores, so the figure that carries over to a host of its own is the
bits taken in for each second of the reducer's CPU. That counts the multicast of the sums too.
The daemon's switches are dummies: the bridge carries the packets.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from bridge import Bridge, isolate

RANKS, SIZE, CALLS = 4, 64 << 20, 8
FABRIC = f"leafspine:spines=1,leaves=1,hosts={RANKS},reducers=true"


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def rank(reducer: int) -> None:
    import closcast
    from closcast.agent.arrays import BFLOAT16

    with closcast.init() as world:
        for name, dtype in ("float32", np.float32), ("float16", np.float16), ("bfloat16", BFLOAT16):
            array = np.zeros(SIZE, np.uint8).view(dtype)
            world.allreduce(array, algorithm="reducers")
            started, cpu = time.perf_counter(), cpu_seconds(reducer)
            for _ in range(CALLS):
                world.allreduce(array, algorithm="reducers")
            wall, cpu = time.perf_counter() - started, cpu_seconds(reducer) - cpu
            assert world.reducers
            gigabits = 8 * RANKS * SIZE * CALLS / 1e9
            print(f"{name:<9}{gigabits / cpu:5.1f} Gbit for each second of its CPU;", end=" ")
            print(f"{gigabits / wall:4.1f} Gbit/s by the clock")


def main() -> None:
    from closcast.mininet_topos import Lab

    isolate()
    with Lab(FABRIC, target="dummy") as lab, Bridge(RANKS + 1, 100_000) as bridge:
        bridge.env = {"CLOSCAST_API": lab.api, "CLOSCAST_JOB": "rate"}
        command = [sys.executable, "-m", "closcast", "reducer"]
        reducer = bridge.hosts.pop().start(command, **bridge.env)
        lab.wait_until(lambda: lab.client.reducers()[0]["running"], "the reducer")
        print(bridge.run_ranks([sys.executable, __file__, reducer.pid])[0], end="")
        reducer.terminate()


if __name__ == "__main__":
    rank(int(sys.argv[1])) if sys.argv[1:] else main()
