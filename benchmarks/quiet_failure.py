"""The whole daemon's CPU for a failure that touches no group, and for a join, among 100,000 groups.

    python benchmarks/quiet_failure.py [--groups N] [--trials N]

It runs on `fattree:k=6`, with Open vSwitch's dummy datapath, under `bitmap`. Each group has three
members, none of them in the pod whose link fails. The time is that of all the daemon's threads, and
includes its answers to the benchmark's questions.
"""

import argparse
import random
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from closcast.mininet_topos import Lab

LINK, POD_HOSTS = ("leaf1", "agg1"), 9
REQUEST, JOINS = 5000, 200


def cpu_seconds(lab: Lab) -> float:
    threads = Path(f"/proc/{lab.daemon.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def cost(lab: Lab, change: Callable[[], object]) -> float:
    start = cpu_seconds(lab)
    change()
    return 1000 * (cpu_seconds(lab) - start)


def turn_link(lab: Lab, turn: Callable[[str, str], None], logged: str) -> None:
    seen = lab.daemon.log.count(logged)
    turn(*LINK)
    lab.wait_until(lambda: lab.daemon.log.count(logged) > seen, f"'{logged}' in the log", 120)
    lab.wait_until(lambda: lab.client.health()["settled"], "the daemon to settle", 120)


def show(groups: int, what: str, times: list[float]) -> None:
    cells = f"{groups:,}", what, f"{statistics.median(times):,.1f} ms", f"{max(times):,.1f} ms"
    print(f"| {' | '.join(cells)} |", flush=True)


def flap(lab: Lab, groups: int, trials: int) -> None:
    fail = partial(turn_link, lab, lab.fail_link, "links down")
    restore = partial(turn_link, lab, lab.restore_link, "links up again")
    failures, returns = zip(
        *[(cost(lab, fail), cost(lab, restore)) for _ in range(trials)], strict=True
    )
    show(groups, "a link fails", list(failures))
    show(groups, "it returns", list(returns))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--trials", type=int, default=7)
    settings = parser.parse_args()
    chance = random.Random(0)
    print("| groups | what | median | most |\n|---|---|---|---|")
    with Lab("fattree:k=6", target="dummy", encoding="bitmap", flap_hold=0, poll=0) as lab:
        hosts = [host.name for host in lab.fabric.hosts[POD_HOSTS:]]
        fours = [(f"g{number}", chance.sample(hosts, 4)) for number in range(settings.groups)]
        flap(lab, 0, settings.trials)
        for first in range(0, len(fours), REQUEST):
            added = lab.client.add_groups(
                {"name": name, "senders": four[:1], "receivers": four[1:3]}
                for name, four in fours[first : first + REQUEST]
            )
            if added["refused"]:
                raise SystemExit(f"refused: {added['refused']}")
        lab.wait_until(lambda: lab.client.health()["settled"], "the daemon to settle", 600)
        flap(lab, len(fours), settings.trials)
        joins = [
            partial(lab.client.join, name, four[3]) for name, four in chance.sample(fours, JOINS)
        ]
        show(len(fours), "a join over HTTP", [cost(lab, join) for join in joins])


if __name__ == "__main__":
    main()
