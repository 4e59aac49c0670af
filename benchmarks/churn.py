"""Packets lost by the members who stay, while others join and leave: k=4, 1,000 packets a second.

Half of the changes are API calls and half are sockets that join and close. Each is confirmed by
the switches before the next. Under `auto` and `merge`, other groups keep the tables full.

    python benchmarks/churn.py [--changes N] [ENCODING ...]
"""

import argparse
import random
import socket

from lab_stream import PORT, Stream

from closcast.mininet_topos import Lab

STAYING = ["h2", "h7", "h12"]
BUDGETS = {"exact": None, "bitmap": None, "prefix": None, "merge": 36, "auto": 36}
ROUND = 20
"""Changes between readings of the members' sockets, so that those never fill."""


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


def measure(encoding: str, changes: int) -> str:
    chance, sent, lost, doubled = random.Random(0), 0, 0, 0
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
        for _ in range(changes // ROUND):
            with Stream(lab["h1"], address) as stream:
                for _ in range(ROUND):
                    toggle(lab, address, chance.choice(others), joined)
            sent += stream.sent
            for missing, twice in map(stream.outcome, members):
                lost, doubled = lost + missing, doubled + twice
    return f"{encoding}: {changes} changes, {sent:,} packets sent, {lost} lost, {doubled} doubled"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encodings", nargs="*", default=list(BUDGETS))
    parser.add_argument("--changes", type=int, default=100)
    arguments = parser.parse_args()
    for encoding in arguments.encodings:
        print(measure(encoding, arguments.changes), flush=True)


if __name__ == "__main__":
    main()
