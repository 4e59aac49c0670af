"""A failure and a join while the daemon is busy: k=4, 5,000 groups, of which 1,000 are replaced.

Each trial gives 1,000 groups new members. A third of a second in, a link of a bystander's tree
fails under 1,000 packets a second, or a host joins by IGMP. The daemon repairs the heaviest groups
first, so one bystander is the heaviest group of all and one the lightest. Last, one host leaves
290 groups at once, and another joins just as they are pruned.

    python benchmarks/busy_daemon.py [--encoding E] [--trials N]
"""

import argparse
import random
import socket
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait

from join_latency import join_seconds
from lab_stream import PORT, RATE, Stream

from closcast.mininet_topos import Lab

GROUPS, REPLACED, LEFT = 5000, 1000, 290
BYSTANDERS = {"heaviest": 1000, "lightest": 0.001}


def declare(lab: Lab, count: int, chance: random.Random) -> float:
    hosts = [host.name for host in lab.hosts]
    fives = [chance.sample(hosts, 5) for _ in range(count)]
    start = time.perf_counter()
    added = lab.client.add_groups(
        {"name": f"g{n}", "senders": five[:1], "receivers": five[1:]}
        for n, five in enumerate(fives)
    )
    if added["refused"]:
        raise SystemExit(f"refused: {added['refused']}")
    return time.perf_counter() - start


def darkness(lab: Lab, group: str, chance: random.Random) -> float:
    address, hops = lab.client.group(group)["address"], lab.client.trace(group, "h1")["hops"]
    link = chance.choice([(h["switch"], to) for h in hops for to in h["to"] if to[0] != "h"])
    member = lab["h16"].join(address, PORT)
    with ThreadPoolExecutor() as pool, Stream(lab["h1"], address) as stream:
        replacing = pool.submit(declare, lab, REPLACED, chance)
        time.sleep(0.3)
        lab.fail_link(*link)
        ready = pool.submit(lambda: (replacing.result(), lab.client.wait_ready(120)))
        # On a slow machine this takes longer than the member's socket can hold.
        while wait([ready], timeout=0.5).not_done:
            stream.read(member)
        ready.result()
    lost, doubled = stream.outcome(member)
    member.close()
    if doubled:
        raise SystemExit(f"{doubled} packets came twice")
    lab.restore_link(*link)
    lab.wait_until(lambda: not lab.client.status()["links"], "the link to return")
    lab.client.wait_ready(120)
    return lost / RATE


def join_while_busy(lab: Lab, address: str, chance: random.Random) -> tuple[float, float]:
    with ThreadPoolExecutor() as pool, Stream(lab["h1"], address):
        replacing = pool.submit(declare, lab, REPLACED, chance)
        time.sleep(0.3)
        times = join_seconds(lab["h8"], address), replacing.result()
    lab.wait_member(address, "h8", present=False)
    return times


def join_after_leaves(lab: Lab, address: str) -> tuple[float, int]:
    host, addresses = lab["h5"], [f"239.200.{n // 250}.{n % 250}" for n in range(LEFT)]
    members = [host.socket() for _ in addresses]
    for member, joined in zip(members, addresses, strict=True):
        request = socket.inet_aton(joined) + socket.inet_aton(host.ip)
        member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
    for joined in addresses:
        lab.wait_member(joined, "h5")
    before = lab.client.status()["changes_sent"]
    with Stream(lab["h1"], address):
        for member in members:
            member.close()
        time.sleep(2.05)
        seconds = join_seconds(lab["h8"], address)
    lab.wait_member(address, "h8", present=False)
    return seconds, lab.client.status()["changes_sent"] - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoding", default="auto")
    parser.add_argument("--trials", type=int, default=5)
    arguments = parser.parse_args()
    chance, times = random.Random(0), defaultdict(list)
    with Lab("fattree:k=4", encoding=arguments.encoding, flap_hold=0) as lab:
        declare(lab, GROUPS, chance)
        for name, weight in BYSTANDERS.items():
            lab.add_group(name, ["h16"], ["h1"], weight=weight)
        address = lab.add_group("joined", ["h2"], ["h1"])
        for _ in range(arguments.trials):
            for name in BYSTANDERS:
                times[f"the {name} bystander is dark"].append(darkness(lab, name, chance))
            join, replacement = join_while_busy(lab, address, chance)
            times["an IGMP join"].append(join)
            times["the replacement"].append(replacement)
        seconds, changes = join_after_leaves(lab, address)
    for what, some in times.items():
        least, median, most = (1000 * f(some) for f in (min, statistics.median, max))
        print(f"{what}: median {median:,.0f} ms, least {least:,.0f}, most {most:,.0f}")
    print(f"{LEFT} leaves: {changes:,} rule changes, and a join takes {1000 * seconds:.0f} ms")


if __name__ == "__main__":
    main()
