"""`closcast push` beside uftp and udpcast: one file to 7 hosts, as whole commands.

    python benchmarks/push.py [--size MIB] [--loss 0,1]

The peers' receivers already run when the clock starts. Ours are timed both so, and with all ranks
started on the clock. Each peer is tried at several settings. Both are Debian packages.
"""

import argparse
import filecmp
import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from closcast.mininet_topos import Lab

FABRIC = "leafspine:spines=2,leaves=2,hosts=4,rate=50Mbit"
UFTP = ["-R 48000 -b 1400", "-R 49500 -b 1400"]
UDPCAST = ["--max-bitrate 48m", "--max-bitrate 50m"]
PATIENCE = 90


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


def main(size: int, losses: list[float], scratch: Path) -> None:
    source, folder, chance = scratch / "weights", scratch / "copies", random.Random(0)
    source.write_bytes(chance.randbytes(size))

    def show(name: str, seconds: float) -> None:
        copies = [folder / host.name / source.name for host in lab.hosts[1:]]
        right = sum(copy.exists() and filecmp.cmp(source, copy, shallow=False) for copy in copies)
        print(f"{name:<52}{seconds:6.1f} s  {right} of {len(copies)} right", flush=True)

    def empty() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for host in lab.hosts:
            (folder / host.name).mkdir(parents=True)

    with Lab(FABRIC, daemon_args=["--poll", "0"]) as lab:
        for loss in losses:
            lab.loss(loss)
            for peer, settings in [*((uftp, s) for s in UFTP), *((udpcast, s) for s in UDPCAST)]:
                empty()
                seconds = peer(lab, source, folder, settings)
                show(f"{loss:g}% loss: {peer.__name__} {settings}", seconds)
            empty()
            seconds = push_to_waiting_ranks(lab, source, folder)
            show(f"{loss:g}% loss: closcast push, receivers waiting", seconds)
            empty()
            show(f"{loss:g}% loss: closcast push, all ranks started", push(lab, source, folder)[0])
        lab.loss(0)
        for name, piece in ("in one stretch", size // 100), ("in pieces of 4 KiB", 4096):
            with source.open("r+b") as file:
                for _ in range(size // 100 // piece):
                    file.seek(chance.randrange(size - piece))
                    file.write(chance.randbytes(piece))
            seconds, report = push(lab, source, folder)
            show(f"1% changed {name}: {report['sent'] / size:.1%} sent", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=48, metavar="MIB")
    parser.add_argument("--loss", default="0,1")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        main(options.size << 20, list(map(float, options.loss.split(","))), Path(directory))
