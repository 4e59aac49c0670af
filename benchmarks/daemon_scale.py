"""The daemon on 320 switches (k=16, Open vSwitch's dummy datapath), under `bitmap`.

It installs 20,000 groups of 5 random members in one request, while another client asks for its
status. Then clients make 100,000 joins and leaves, and the daemon's resident memory is read.

    python benchmarks/daemon_scale.py [--k K] [--groups N] [--changes N]
"""

import argparse
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from closcast.mininet_topos import Lab

CLIENTS = 96
READINGS = 10


def resident_mib(lab: Lab) -> float:
    status = Path(f"/proc/{lab.daemon.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def idle_load(lab: Lab) -> float:
    """The share of one core that the daemon takes for its probes and polls."""

    def ticks() -> int:
        fields = Path(f"/proc/{lab.daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    before = ticks()
    time.sleep(10)
    return (ticks() - before) / os.sysconf("SC_CLK_TCK") / 10


def connections(lab: Lab) -> int:
    """How often a switch has connected, by the switches' own log."""
    [log] = lab.directory.glob("*ovsvswitchd.err")
    return log.read_text().count("<->tcp:127.0.0.1:6653: connected")


def install(lab: Lab, members: dict[str, list[str]]) -> None:
    groups = [
        {"name": n, "senders": five[:1], "receivers": five[1:]} for n, five in members.items()
    ]
    start, waits = time.perf_counter(), []
    with ThreadPoolExecutor() as pool:
        request = pool.submit(lambda: (lab.client.add_groups(groups), time.perf_counter()))
        while not request.done():
            asked = time.perf_counter()
            lab.client.status()
            waits.append(time.perf_counter() - asked)
            time.sleep(0.25)
    added, end = request.result()
    flows = sum(len(lab.flows(switch.name)) for switch in lab.fabric.switches)
    print(
        f"{len(added['addresses']):,} groups installed in {end - start:.1f} s; the switches hold "
        f"{flows:,} flows; the slowest of {len(waits)} status calls took {max(waits):.2f} s",
        flush=True,
    )


def churn(lab: Lab, members: dict[str, list[str]], changes: int) -> None:
    chance, names = random.Random(1), list(members)
    hosts = [host.name for host in lab.fabric.hosts]

    def visit(name: str, host: str) -> None:
        lab.client.join(name, host)
        lab.client.leave(name, host)

    def outsider(name: str) -> str:
        return next(host for host in chance.sample(hosts, 6) if host not in members[name])

    start = time.perf_counter()
    print(f"before any change: {resident_mib(lab):.0f} MiB resident", flush=True)
    with ThreadPoolExecutor(CLIENTS) as pool:
        for reading in range(1, READINGS + 1):
            visited = chance.choices(names, k=changes // 2 // READINGS)
            list(pool.map(visit, visited, map(outsider, visited)))
            print(
                f"after {2 * reading * len(visited):,} joins and leaves, in "
                f"{time.perf_counter() - start:.0f} s: {resident_mib(lab):.0f} MiB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k", type=int, default=16)
    parser.add_argument("--groups", type=int, default=20_000)
    parser.add_argument("--changes", type=int, default=100_000)
    arguments = parser.parse_args()
    chance, start = random.Random(0), time.perf_counter()
    with Lab(f"fattree:k={arguments.k}", target="dummy", encoding="bitmap") as lab:
        switches, hosts = lab.fabric.switches, [host.name for host in lab.fabric.hosts]
        print(f"{len(switches)} switches ready in {time.perf_counter() - start:.1f} s", flush=True)
        print(f"idle, the daemon takes {idle_load(lab):.0%} of a core", flush=True)
        members = {f"g{number}": chance.sample(hosts, 5) for number in range(arguments.groups)}
        install(lab, members)
        if arguments.changes:
            churn(lab, members, arguments.changes)
        print(
            f"connections dropped: {connections(lab) - len(switches)}; "
            f"links taken down: {lab.daemon.log.count('links down')}; "
            f"switches that differ from the desired rules: {len(lab.client.differences())}"
        )


if __name__ == "__main__":
    main()
