"""A restart and a takeover with many groups, at k=6 on Open vSwitch's dummy datapath.

Each group has one sender and four receivers, and is added through the API. A restart is timed by
the daemon's CPU until it is ready. A takeover is timed from the kill until a change has been
acknowledged, while another client asks for the status.

    python benchmarks/takeover.py restart|takeover [--groups N]
"""

import argparse
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from closcast import Client, ClosCastError
from closcast.mininet_topos import Lab
from closcast.mininet_topos.daemon import Daemon

FABRIC, PATIENCE = "fattree:k=6", 600


def cpu_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_gb(daemon: Daemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9


def fill(lab: Lab, count: int) -> None:
    chance, hosts = random.Random(0), [host.name for host in lab.fabric.hosts]
    start = time.perf_counter()
    for first in range(0, count, 5000):
        fives = {n: chance.sample(hosts, 5) for n in range(first, min(first + 5000, count))}
        lab.client.add_groups(
            {"name": f"g{n}", "senders": five[:1], "receivers": five[1:]}
            for n, five in fives.items()
        )
    lab.client.wait_ready(PATIENCE)
    flows = sum(switch["flows"] for switch in lab.client.status()["switches"])
    seconds = time.perf_counter() - start
    print(f"{count:,} groups in {flows:,} flows, added in {seconds:.0f} s", flush=True)


def restart(count: int) -> None:
    with Lab(FABRIC, target="dummy") as lab:
        fill(lab, count)
        for _ in range(3):
            lab.daemon.stop()
            lab.daemon.start()
            print(
                f"a restart takes {cpu_seconds(lab.daemon):.1f} s of CPU and "
                f"{peak_gb(lab.daemon):.2f} GB; {lab.client.status()['changes_sent']} rule changes",
                flush=True,
            )


def takeover(count: int) -> None:
    def change() -> float:
        # An earlier release's client gives up before its takeover has ended.
        while time.perf_counter() < start + PATIENCE:
            with suppress(ClosCastError):
                lab.client.add_group("after", ["h2"], senders=["h1"])
                break
            print("the call failed, and is made again", flush=True)
        return time.perf_counter() - start

    with Lab(FABRIC, target="dummy", daemons=2) as lab, ThreadPoolExecutor() as pool:
        fill(lab, count)
        old, new = sorted(lab.daemons, key=Daemon.term, reverse=True)
        old_peak, start, waits = peak_gb(old), time.perf_counter(), []
        old.kill()
        call = pool.submit(change)
        while not call.done():
            asked = time.perf_counter()
            with suppress(ClosCastError):
                Client(new.api).status()
            waits.append(time.perf_counter() - asked)
            time.sleep(0.5)
        lab.client.wait_ready(PATIENCE)
        rewritten = lab.client.status()["changes_sent"] - lab.client.group("after")["entries"]
        print(
            f"acknowledged {call.result():.1f} s after the kill; {rewritten} rules rewritten; "
            f"{new.log.count('links down')} times links down; the slowest status took "
            f"{max(waits):.1f} s; at most {old_peak:.2f} GB and {peak_gb(new):.2f} GB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["restart", "takeover"])
    parser.add_argument("--groups", type=int, help="20,000 for a restart, else 100,000")
    arguments = parser.parse_args()
    if arguments.what == "restart":
        restart(arguments.groups or 20_000)
    else:
        takeover(arguments.groups or 100_000)


if __name__ == "__main__":
    main()
