"""From an IGMP join to the first packet, at k=4 with 5,000 groups of 5 members installed.

The clock starts before the socket joins, so it includes the kernel's wait before its report, and
stops when the socket has read a packet of a stream of 1,000 a second.

    python benchmarks/join_latency.py [--encoding E] [--groups N] [--trials N]
"""

import argparse
import random
import socket
import statistics
import time

from lab_stream import PORT, Stream

from closcast.mininet_topos import Host, Lab


def join_seconds(host: Host, address: str) -> float:
    with host.socket() as member:
        member.settimeout(30)
        member.bind((address, PORT))
        request = socket.inet_aton(address) + socket.inet_aton(host.ip)
        start = time.perf_counter()
        member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
        member.recv(200)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoding", default="auto")
    parser.add_argument("--groups", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=51)
    arguments = parser.parse_args()
    chance, times = random.Random(0), []
    with Lab("fattree:k=4", encoding=arguments.encoding) as lab:
        hosts = [host.name for host in lab.hosts]
        members = {f"g{number}": chance.sample(hosts, 5) for number in range(arguments.groups)}
        addresses = lab.client.add_groups(
            {"name": name, "senders": five[:1], "receivers": five[1:]}
            for name, five in members.items()
        )["addresses"]
        for name in chance.sample(list(addresses), arguments.trials):
            newcomer = chance.choice([host for host in hosts if host not in members[name]])
            with Stream(lab[members[name][0]], addresses[name]):
                time.sleep(0.1)
                times.append(1000 * join_seconds(lab[newcomer], addresses[name]))
    print(
        f"{len(addresses):,} groups, {len(times)} joins: median {statistics.median(times):.1f} ms, "
        f"least {min(times):.1f}, 90th percentile {statistics.quantiles(times, n=10)[-1]:.1f}, "
        f"most {max(times):.1f}"
    )


if __name__ == "__main__":
    main()
