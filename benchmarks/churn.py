"""Packets lost by the members who stay, while others join and leave: k=4, 1,000 packets a second.

Half of the changes are API calls and half are sockets that join and close. Each is confirmed by
the switches before the next. Under `auto` and `merge`, other groups keep the tables full.

    python benchmarks/churn.py [--changes N] [--starve] [ENCODING ...]

--starve stops the lab's switches again and again, for up to two seconds each time.
"""

import argparse
import random
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from lab_stream import PORT, Stream

from closcast.mininet_topos import Lab

STAYING = ["h2", "h7", "h12"]
BUDGETS = {"exact": None, "bitmap": None, "prefix": None, "merge": 36, "auto": 36}


def toggle(lab: Lab, address: str, host: str, joined: dict[str, socket.socket | None]) -> None:
    by_igmp = int(host[1:]) % 2
    if host not in joined:
        joined[host] = lab[host].join(address, PORT) if by_igmp else None
        if not by_igmp:
            lab.client.join(address, host)
    elif member := joined.pop(host):
        member.close()
    else:
        lab.client.leave(address, host)
    lab.wait_member(address, host, present=host in joined)


@contextmanager
def starving(lab: Lab) -> Iterator[None]:
    switches, chance = int((lab.directory / "ovs-vswitchd.pid").read_text()), random.Random(0)
    done = threading.Event()

    def stall() -> None:
        while not done.wait(0.2 * chance.random()):
            seconds = 2 * chance.random() ** 3
            lab.run(f"kill -STOP {switches}; sleep {seconds:.2f}; kill -CONT {switches}")

    (thread := threading.Thread(target=stall)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure(encoding: str, changes: int, *, starve: bool) -> str:
    chance = random.Random(0)
    with Lab(
        "fattree:k=4", encoding=encoding, flow_budget=BUDGETS[encoding], leave_time=0.2
    ) as lab:
        hosts = [host.name for host in lab.hosts]
        lab.client.add_groups(
            {
                "name": f"g{n}",
                "receivers": chance.sample(hosts, 5),
                "senders": chance.sample(hosts, 1),
            }
            for n in range(60)
        )
        address = lab.add_group("stream", STAYING, ["h1"])
        members = [lab[host].join(address, PORT) for host in STAYING]
        others, joined = [host for host in hosts[1:] if host not in STAYING], {}
        with Stream(lab["h1"], address) as stream, starving(lab) if starve else nullcontext():
            for _ in range(changes):
                toggle(lab, address, chance.choice(others), joined)
                for member in members:
                    stream.read(member)
        lost, doubled = map(sum, zip(*map(stream.outcome, members), strict=True))
    counts = f"{stream.sent:,} packets sent, {lost:,} lost, {doubled} doubled"
    return f"{encoding}: {changes} changes, {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encodings", nargs="*", default=list(BUDGETS))
    parser.add_argument("--changes", type=int, default=100)
    parser.add_argument("--starve", action="store_true")
    arguments = parser.parse_args()
    for encoding in arguments.encodings:
        print(measure(encoding, arguments.changes, starve=arguments.starve), flush=True)


if __name__ == "__main__":
    main()
