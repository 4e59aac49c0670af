"""An algorithm of your own: a broadcast that scatters the buffer, and then passes it round a ring.

    python examples/own_collective.py                                   # check it, and simulate it
    closcast run --lab fattree:k=4 -- python examples/own_collective.py  # run it on real bytes

Wherever an algorithm is named, this one is `examples/own_collective.py:scatter_ring`.
"""

import os
from collections.abc import Iterator

import numpy as np

import closcast
from closcast.collectives import Call, Layout, Schedule, Step, View, check, schedule


def scatter_ring(call: Call) -> Schedule:
    """The root is position 0, and neighbouring positions are near each other in the fabric."""

    def steps(view: View) -> Iterator[Step]:
        others = view.everyone[1:]
        yield Step(src=0, dst=others, chunk=others)
        # Chunk numbers wrap around. Nobody sends to the root, which has everything already.
        for hop in range(call.ranks - 1):
            yield Step(src=others - 1, dst=others, chunk=others - 1 - hop)

    return Schedule(call, steps, chunks=call.ranks)


def study() -> None:
    from closcast.sim import Simulator

    for ranks in range(1, 10):
        check(scatter_ring(Call("broadcast", Layout.flat(ranks), root=ranks // 2)))
    print("right for 1 to 9 ranks")

    simulator = Simulator(closcast.load_fabric("fattree:k=4,rate=100Gbit"))
    call = Call("broadcast", simulator.layout(), size=2**23)
    rivals = {name: schedule(call, name) for name in ("binomial", "multicast")}
    for name, candidate in {"scatter_ring": scatter_ring(call), **rivals}.items():
        [timing] = simulator.run(candidate)
        print(f"{name}: {timing.seconds / timing.lower_bound_seconds:.2f} times the lower bound")


def run() -> None:
    with closcast.init() as comm:
        wanted = np.arange(10_000)
        array = wanted.copy() if comm.rank == 0 else np.zeros_like(wanted)
        comm.broadcast(array, root=0, algorithm=f"{__file__}:scatter_ring")
        np.testing.assert_array_equal(array, wanted)
        print(f"rank {comm.rank} has it all")


if __name__ == "__main__":
    if "RANK" in os.environ:
        run()
    else:
        study()
