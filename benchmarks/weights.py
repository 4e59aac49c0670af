"""One training step to 15 replicas, beside a broadcast of the whole model: ours, and Gloo's.

    python benchmarks/weights.py [--size MIB] [--replicas N] [--loss PERCENT] [--no-gloo]

In a step, 0.5% of the 16-bit elements get random bits, which compress least. Its time runs from
the call of `publish` until the last replica's `update` has returned. Bytes are those that the
publisher's link carried, with every header. Each replica's copy is compared with the trainer's.
"""

import argparse
import json
import signal
import statistics
import sys
import time
import zlib

import numpy as np

import closcast

FABRIC = "leafspine:spines=4,leaves=4,hosts=4,rate=20Mbit"
ROUNDS = 5
PATIENCE = 600


def say(version: int, moment: float, weights: np.ndarray) -> None:
    print(f"{moment} {zlib.crc32(weights)} version {version}.", flush=True)


def trainer(size: int) -> None:
    """Each line of input is the share of the elements that the next version changes."""
    random, weights = np.random.default_rng(0), np.zeros(size // 2, np.uint16)
    with closcast.Publisher("benchmark") as publisher:
        for line in sys.stdin:
            places = random.random(len(weights)) < float(line)
            weights[places] ^= random.integers(1, 1 << 16, places.sum(), np.uint16)
            start = time.monotonic()
            say(publisher.publish({"weights": weights}), start, weights)


def replica(size: int) -> None:
    weights = np.ones(size // 2, np.uint16)
    with closcast.Subscriber("benchmark") as subscriber:
        while version := subscriber.update({"weights": weights}):
            say(version, time.monotonic(), weights)


def peers(size: int, gloo: bool) -> None:
    """One rank of the job that broadcasts. A small broadcast warms each library up."""
    with closcast.init(timeout=PATIENCE) as world:
        calls = {"closcast": world.broadcast}
        if gloo:
            import torch
            from torch import distributed

            distributed.init_process_group("gloo")
            calls["Gloo"] = lambda array: distributed.broadcast(torch.from_numpy(array), 0)
        for name, broadcast in calls.items():
            data = np.full(size, world.rank == 0, np.uint8)
            broadcast(data[:1024])
            world.barrier()
            start = time.monotonic()
            broadcast(data)
            world.allreduce(end := np.array([time.monotonic()]), op="max")
            assert data.all()
            if world.rank == 0:
                print(json.dumps([name, end[0] - start]), flush=True)


def main(options: argparse.Namespace) -> None:
    from closcast.mininet_topos import Lab

    size, version = options.size << 20, 0

    def command(role: str) -> list[str]:
        return [sys.executable, __file__, *sys.argv[1:], "--role", role]

    def report(process) -> tuple[float, str]:
        process.wait_for(f"version {version}.", PATIENCE)
        [line] = [line for line in process.stdout.splitlines() if f"version {version}." in line]
        return float(line.split()[0]), line.split()[1]

    def sent() -> int:
        return sum(count for (source, _), count in lab.link_bytes().items() if source == "h1")

    def arrival(replicas: list) -> tuple[float, float]:
        """When the version was published, and when the last of these had it."""
        (start, checksum), ends = report(source), [report(each) for each in replicas]
        assert {their for _, their in ends} == {checksum}
        return start, max(end for end, _ in ends)

    def publish(share: float, replicas: list) -> tuple[float, int]:
        nonlocal version
        version, before = version + 1, sent()
        source.write(f"{share}\n")
        start, end = arrival(replicas)
        return end - start, sent() - before

    def show(name: str, *runs: tuple[float, int]) -> None:
        times, counts = zip(*runs, strict=True)
        middle, span = statistics.median(times), f"{min(times):.2f}-{max(times):.2f}"
        share = statistics.median(counts) / size
        print(f"{name:<46}{middle:8.2f}{span:>13}{middle / whole:10.3f}{share:9.2%}", flush=True)

    with Lab(FABRIC, daemon_args=["--poll", "0"]) as lab:
        lab.loss(options.loss)
        hosts = lab.hosts[1 : options.replicas + 1]
        output = lab.run_ranks(command("peers"), len(hosts) + 1, timeout=PATIENCE)[0]
        times = dict(map(json.loads, output.splitlines()))
        print(f"{options.size} MiB to {len(hosts)} replicas on {FABRIC}, {options.loss:g}% loss")
        print(f"{'':<46}{'s':>8}{'range':>13}{'of ours':>10}{'bytes':>9}")
        whole = times["closcast"]
        for name, seconds in times.items():
            print(f"{f'a broadcast by {name}':<46}{seconds:8.2f}{seconds / whole:23.3f}")

        source = lab["h1"].start(command("trainer"))
        replicas = [host.start(command("replica")) for host in hosts]
        publish(0, replicas)
        show("a version in which everything changes", publish(1, replicas))
        show("a step", *(publish(0.005, replicas) for _ in range(ROUNDS)))
        late = hosts[-(len(hosts) // 3) :]
        for each in replicas[-len(late) :]:
            each.kill()
        del replicas[-len(late) :]
        show(f"a step after {len(late)} have died", publish(0.005, replicas))
        replicas.pop().send_signal(signal.SIGSTOP)
        show("the first step after one has frozen", publish(0.005, replicas))
        show("the next", publish(0.005, replicas))
        start, before = time.monotonic(), sent()
        newcomers = [host.start(command("replica")) for host in late]
        lab.wait_until(lambda: sent() > before + size / 4, "them to be catching up", PATIENCE)
        show(f"a step while {len(late)} catch up", publish(0.005, replicas))
        show("their start, and catching up", (arrival(newcomers)[1] - start, sent() - before))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=32, metavar="MIB")
    parser.add_argument("--replicas", type=int, default=15, choices=range(3, 16), metavar="N")
    parser.add_argument("--loss", type=float, default=0, metavar="PERCENT")
    parser.add_argument("--no-gloo", action="store_true")
    parser.add_argument("--role", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role == "peers":
        peers(options.size << 20, not options.no_gloo)
    elif options.role:
        {"trainer": trainer, "replica": replica}[options.role](options.size << 20)
    else:
        main(options)
