"""Collectives through reducers, beside the ring and Gloo in one job, and beside the simulator.

    python benchmarks/reducers.py [allreduce] [loss] [fsdp] [ddp] [--rate 10Mbit]

`fsdp` is an allgather and a reduce-scatter that are started together, and `ddp` one step of a model
with 2 MiB of gradients. A time is the slowest rank's, and the median of three rounds in which the
libraries take turns, after one that is not counted.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

FABRIC = "leafspine:spines=4,leaves={},hosts=4,rate={},reducers=true"
SIZE, ROUNDS = 2 << 20, 3
PARTS = {"allreduce": (4, 0), "loss": (4, 1), "fsdp": (4, 0), "ddp": (2, 0)}
"""The leaves, and the loss at each host in percent."""


def allreduces(world):
    import torch
    import torch.distributed as dist

    from closcast.bench.backends import Gloo

    def checked(call):
        array = np.full(SIZE // 4, world.rank, np.float32)
        call(array)
        assert (array == sum(range(world.size))).all()

    Gloo(world)
    return {
        "auto": partial(checked, world.allreduce),
        "ring": partial(checked, partial(world.allreduce, algorithm="ring")),
        "Gloo": partial(checked, lambda array: dist.all_reduce(torch.from_numpy(array))),
    }


def exchanges(world):
    """Through torch's calls, as FSDP makes them. The rings have a communicator each."""
    import torch
    import torch.distributed as dist

    from closcast.bench.backends import Gloo

    Gloo(world)
    ours, second = dist.new_group(backend="closcast"), world.subgroup(range(world.size))
    block = SIZE // 4 // world.size
    shard, gradients = torch.ones(block), torch.ones(block * world.size)

    def checked(start):
        weights, summed = torch.zeros_like(gradients), torch.zeros_like(shard)
        for wait in start(weights, summed):
            wait()
        assert (weights == 1).all() and (summed == world.size).all()

    def by_torch(group, weights, summed):
        gather = dist.all_gather_single(weights, shard, group=group, async_op=True)
        scatter = dist.reduce_scatter_single(summed, gradients, group=group, async_op=True)
        return gather.wait, scatter.wait

    def by_rings(weights, summed):
        gather = world.allgather(shard, weights, algorithm="ring", wait=False)
        scatter = second.reduce_scatter(gradients, summed, algorithm="ring", wait=False)
        return gather.result, scatter.result

    def alone(algorithm):
        world.reduce_scatter(gradients, shard.clone(), algorithm=algorithm)

    return {
        "auto": partial(checked, partial(by_torch, ours)),
        "ring": partial(checked, by_rings),
        "Gloo": partial(checked, partial(by_torch, None)),
        "a lone reduce-scatter, reducers": partial(alone, "reducers"),
        "a lone reduce-scatter, ring": partial(alone, "ring"),
    }


def steps(world):
    import torch
    import torch.distributed as dist

    from closcast.bench.backends import Gloo

    def step(model, optimiser):
        optimiser.zero_grad()
        model(torch.randn(8, 512)).square().mean().backward()
        optimiser.step()

    Gloo(world)
    torch.set_num_threads(1)
    calls = {}
    for name, group in ("auto", dist.new_group(backend="closcast")), ("Gloo", None):
        layers = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 512))
        model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group)
        calls[name] = partial(step, model, torch.optim.SGD(model.parameters(), 0.01))
    return calls


def rank(part: str) -> None:
    import closcast

    with closcast.init() as world:
        calls = {"fsdp": exchanges, "ddp": steps}.get(part, allreduces)(world)
        times = np.zeros((1 + ROUNDS, len(calls)))
        for row in times:
            for number, call in enumerate(calls.values()):
                world.barrier()
                started = time.perf_counter()
                call()
                row[number] = time.perf_counter() - started
        world.allreduce(times, "max")
        assert world.reducers
        if world.rank == 0:
            print(json.dumps(dict(zip(calls, times[1:].T.tolist(), strict=True))))


def simulated(fabric, part: str) -> float:
    """It is told the size of the packets' headers, and nothing that was measured."""
    from closcast.agent.settings import Settings
    from closcast.collectives import Call, Layout, schedule
    from closcast.sim import Costs, Simulator

    packet = Settings(job=0, rank=0, size=1)
    simulator = Simulator(fabric, costs=Costs(overhead=packet.frame / packet.segment - 1))
    call = Call("allreduce", Layout.of(fabric, fabric.rank_servers, multicast=True), SIZE)
    both = {"allgather": "auto", "reduce-scatter": "reducers"}
    names = both if part == "fsdp" else {"allreduce": "auto"}
    plans = [schedule(replace(call, collective=name), how) for name, how in names.items()]
    return max(each.seconds for each in simulator.run(*plans, pipelined=True))


def compare(part: str, rate: str) -> None:
    from closcast.mininet_topos import Lab

    leaves, loss = PARTS[part]
    with Lab(FABRIC.format(leaves, rate), poll=0) as lab:
        lab.loss(loss)
        output = lab.run_ranks([sys.executable, __file__, "--rank", part], timeout=600)[0]
    print(f"\n{part}: {4 * leaves} ranks on {FABRIC.format(leaves, rate)}, {loss}% loss")
    rows = json.loads(output)
    rows["the simulator, without loss"] = [simulated(lab.fabric, part)]
    ours = statistics.median(rows["auto"])
    for name, times in rows.items():
        seconds, spread = statistics.median(times), f"{min(times):.3f}-{max(times):.3f}"
        print(f"{name:<34}{seconds:7.3f} s  {spread:>13}  {seconds / ours:5.2f} of auto's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rate", default="10Mbit", help="lower it if the CPU is the limit")
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}")
    for part in options.parts or PARTS:
        rank(part) if options.rank else compare(part, options.rate)


if __name__ == "__main__":
    main()
