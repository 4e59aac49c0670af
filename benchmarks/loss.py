"""The bytes that repairs add to a broadcast, when each receiver loses packets of its own.

    python benchmarks/loss.py --receivers 31 --loss 3
    python benchmarks/loss.py --receivers 1000 --loss 1 --size 512K --simulated

It compares a broadcast with loss to one without, on links of 20 Mbit/s. A lab counts the bytes on
all links, in both directions. The simulated network is that of the transport's tests: one switch.
"""

import argparse
import json
import sys
from pathlib import Path

from closcast.fabric.units import parse_size

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))


def in_lab(receivers: int, losses: list[float], size: int) -> list[dict[str, float]]:
    from closcast.mininet_topos import Lab

    bench = [sys.executable, "-m", "closcast", "bench", "broadcast", "-b", str(size), "--json"]
    bench += ["-n", "2", "-w", "1", "--algorithm", "multicast"]
    rows = []
    with Lab(f"leafspine:spines=2,leaves={receivers // 8 + 1},hosts=8,rate=20Mbit") as lab:
        for loss in losses:
            lab.loss(loss)
            ranks = lab.launch(bench, receivers + 1)
            if failed := [rank.stderr for rank in ranks if rank.wait(600)]:
                sys.exit(failed[0])
            (row,) = json.loads(ranks[0].stdout)["rows"]
            rows.append({"bytes on all links": row["link_bytes"], "seconds": row["seconds"]})
    return rows


def simulated(receivers: int, losses: list[float], size: int) -> list[dict[str, float]]:
    from agent.simulated import STREAM, Network, Transfer

    class OneSender(Network):
        def open_group(self):
            """A stream from every rank to every other would fill the memory."""
            sender, *others = self.endpoints
            for endpoint in others:
                endpoint.inbox(STREAM, 0, receivers)
            outbox = sender.open_group(STREAM, list(range(1, receivers + 1)))
            outbox.copies = 1
            return [outbox]

    rows = []
    for loss in losses:
        network = OneSender(receivers + 1, loss=loss / 100)
        seconds = Transfer(network, size).finish()
        sent = {
            "bytes on all links": network.offered.total(),
            "bytes from the sender": network.offered["up", 0],
        }
        rows.append(sent | {"seconds": seconds})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--receivers", type=int, default=31)
    parser.add_argument("--loss", type=float, default=3, help="percent, at each host")
    parser.add_argument("--size", type=parse_size, default="2M")
    parser.add_argument("--simulated", action="store_true")
    options = parser.parse_args()
    measure = simulated if options.simulated else in_lab
    clean, lossy = measure(options.receivers, [0, options.loss], options.size)
    print(f"{'':<24}{'no loss':>16}{f'{options.loss:g}% loss':>16}{'added':>8}")
    for name, before in clean.items():
        after, digits = lossy[name], 2 * (name == "seconds")
        print(f"{name:<24}{before:16,.{digits}f}{after:16,.{digits}f}{after / before - 1:8.1%}")


if __name__ == "__main__":
    main()
