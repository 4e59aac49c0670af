"""`closcast push` beside uftp and udpcast, as whole commands, and the bytes of an update.

    python benchmarks/push.py [--size MIB] [--loss 0,1]     # 7 hosts in a lab, at 50 Mbit/s
    python benchmarks/push.py --size 512 --bridge 1000      # 3 hosts on a Linux bridge, at 1 Gbit/s

The peers' receivers already run when the clock starts. Ours are timed both so, and with all ranks
started on the clock. Each peer is tried at several settings. Both are Debian packages.
"""

import argparse
import compileall
import filecmp
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from bridge import Bridge, isolate

import closcast
from closcast.mininet_topos import Lab

MEGABITS = 50
FABRIC = f"leafspine:spines=2,leaves=2,hosts=4,rate={MEGABITS}Mbit"
PATIENCE = 300


def command(source: Path, folder: Path) -> list:
    return [sys.executable, "-m", "closcast", "push", "--json", source, f"{folder}/{{host}}/"]


def push(lab: Lab, source: Path, folder: Path) -> tuple[float, dict]:
    start = time.monotonic()
    report = json.loads(lab.run_ranks(command(source, folder))[0])
    return time.monotonic() - start, report


def push_to_waiting_ranks(lab: Lab, source: Path, folder: Path) -> float:
    hold_the_sender = ["sh", "-c", 'test "$RANK" != 0 || read -r go; exec "$@"', "sh"]
    ranks = lab.launch(hold_the_sender + command(source, folder))
    time.sleep(5)
    start = time.monotonic()
    ranks[0].write("\n")
    for rank in ranks:
        rank.wait(PATIENCE)
    return time.monotonic() - start


def uftp(lab: Lab, source: Path, folder: Path, settings: str) -> float:
    sender, *hosts = lab.hosts
    daemons = [
        host.start(f"uftpd -d -B 4194304 -I {host.ip} -D {folder / host.name}") for host in hosts
    ]
    time.sleep(1)
    # Naming the receivers ends the announcements as soon as all have answered.
    named = ",".join("0x" + bytes(map(int, host.ip.split("."))).hex() for host in hosts)
    start = time.monotonic()
    flags = f"-Y none -I {sender.ip} -r 0.05 -H {named} {settings}"
    sender.run(f"uftp {flags} {source}", timeout=PATIENCE)
    seconds = time.monotonic() - start
    for daemon in daemons:
        daemon.kill()
    return seconds


def udpcast(lab: Lab, source: Path, folder: Path, settings: str) -> float:
    sender, *hosts = lab.hosts
    receivers = [
        host.start(
            f"udp-receiver --interface {host.interface} -k -f {folder / host.name / source.name}"
        )
        for host in hosts
    ]
    time.sleep(1)
    start = time.monotonic()
    flags = f"--nokbd --full-duplex --interface {sender.interface} --min-receivers {len(hosts)}"
    flags += " --rexmit-hello-interval 100"  # Or a receiver that misses the hello never joins.
    sender.run(f"udp-sender {flags} {settings} -f {source}", timeout=PATIENCE)
    for receiver in receivers:
        receiver.wait(PATIENCE)
    return time.monotonic() - start


def first_copies(lab: Lab, source: Path, folder: Path, peers: list[str], rate: int) -> Iterator:
    """Each contender's name, and what times it."""
    if "uftp" in peers:
        for share in (960, 990):
            settings = f"-R {rate * share} -b 1400"
            yield f"uftp {settings}", partial(uftp, lab, source, folder, settings)
    if "udpcast" in peers:
        for share in (0.96, 1):
            settings = f"--max-bitrate {rate * share:.0f}m"
            yield f"udpcast {settings}", partial(udpcast, lab, source, folder, settings)
    yield "closcast push, receivers waiting", partial(push_to_waiting_ranks, lab, source, folder)
    yield "closcast push, all ranks started", lambda: push(lab, source, folder)[0]


def main(options: argparse.Namespace, scratch: Path) -> None:
    source, folder, chance = scratch / "weights", scratch / "copies", np.random.default_rng(0)
    source.write_bytes(chance.bytes(size := options.size << 20))

    def show(name: str, seconds: float) -> None:
        copies = [folder / host.name / source.name for host in lab.hosts[1:]]
        right = sum(copy.exists() and filecmp.cmp(source, copy, shallow=False) for copy in copies)
        verdict = f"{right} of {len(copies)} right, load {os.getloadavg()[0]:.1f}"
        print(f"{name:<56}{seconds:6.2f} s  {verdict}", flush=True)

    def empty() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for host in lab.hosts:
            (folder / host.name).mkdir(parents=True)
        with source.open("rb") as file:
            os.fsync(file)

    def update(name: str, places: np.ndarray) -> None:
        weights = np.memmap(source, np.uint16)
        weights[places] ^= chance.integers(1, 1 << 16, len(places), np.uint16)
        weights.flush()
        seconds, report = push(lab, source, folder)
        show(f"{name}: {report['sent'] / size:.2%} sent", seconds)

    rate, peers = options.bridge or MEGABITS, options.peers.split(",")
    with Bridge(4, rate) if options.bridge else Lab(FABRIC, daemon_args=["--poll", "0"]) as lab:
        for loss in [0] if options.bridge else map(float, options.loss.split(",")):
            if loss:
                lab.loss(loss)
            for name, timed in first_copies(lab, source, folder, peers, rate):
                empty()
                show(f"{loss:g}% loss: {name}", timed())
            if loss:
                lab.loss(0)
        elements = size // 2
        update("1% changed, in one stretch", np.arange(elements // 100))
        update(
            "0.5% of the 16-bit elements changed", chance.choice(elements, elements // 200, False)
        )
        if options.bridge:
            empty()
            lab.env = {}
            seconds, report = push(lab, source, folder)
            show(f"a first copy without multicast: {report['sent'] / size:.2%} sent", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=48, metavar="MIB")
    parser.add_argument("--loss", default="0,1")
    parser.add_argument("--bridge", type=int, metavar="MBIT")
    parser.add_argument("--peers", default="uftp,udpcast")
    options = parser.parse_args()
    if options.bridge:
        isolate()
    compileall.compile_dir(Path(closcast.__file__).parent, quiet=1)  # As an installation does.
    with tempfile.TemporaryDirectory() as directory:
        main(options, Path(directory))
