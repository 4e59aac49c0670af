"""Packets lost when a link of the tree fails, at k=4 under 1,000 packets a second to 15 hosts.

Each trial fails a random link between two switches of the tree, and counts at the member that
lost most. Then the link returns, which should lose nothing.

    python benchmarks/failover.py [--encoding E] [--trials N]
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable

from lab_stream import PORT, Stream

from closcast.mininet_topos import Lab


def trial(lab: Lab, address: str, change: Callable[[], None], down: int) -> tuple[int, int]:
    members = [host.join(address, PORT) for host in lab.hosts[1:]]
    with Stream(lab["h1"], address) as stream:
        time.sleep(0.2)
        change()
        time.sleep(0.5)
        lab.wait_until(lambda: len(lab.client.status()["links"]) == down, "the daemon to notice")
        lab.client.wait_ready()
        time.sleep(0.1)
    lost, doubled = zip(*map(stream.outcome, members), strict=True)
    for member in members:
        member.close()
    return max(lost), sum(doubled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoding", default="auto")
    parser.add_argument("--trials", type=int, default=21)
    arguments = parser.parse_args()
    chance, failures, returns = random.Random(0), [], []
    with Lab("fattree:k=4", encoding=arguments.encoding, flap_hold=0) as lab:
        switches = {switch.name for switch in lab.fabric.switches}
        address = lab.add_group("stream", [host.name for host in lab.hosts[1:]], ["h1"])
        for _ in range(arguments.trials):
            hops = lab.client.trace(address, "h1")["hops"]
            link = chance.choice(
                [(h["switch"], to) for h in hops for to in h["to"] if to in switches]
            )
            failures.append(trial(lab, address, lambda link=link: lab.fail_link(*link), 1))
            returns.append(trial(lab, address, lambda link=link: lab.restore_link(*link), 0))
    for event, results in ("a link fails", failures), ("it returns", returns):
        lost, doubled = zip(*results, strict=True)
        print(
            f"{event}: lost median {statistics.median(lost):g}, least {min(lost)}, "
            f"most {max(lost)}; doubled {sum(doubled)}; {len(lost)} trials"
        )


if __name__ == "__main__":
    main()
