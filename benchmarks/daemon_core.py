"""What a join, a leave and a link's failure cost the daemon's core, among 100,000 groups at k=48.

    python benchmarks/daemon_core.py [--senders one members any] [--groups N]

Each figure is CPU time. A join or a leave lasts until the switches have confirmed it, and what a
run of them leaves for the core to do when idle is added to their mean. A failure or a return lasts
until the core has nothing left to do. One pod is left without members, and the links that fail are
its leaves', so no group crosses them.
"""

from __future__ import annotations

import argparse
import gc
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from core_rig import Rig

from closcast.controller.groups import requests
from closcast.fabric import Fabric, Group, load_fabric
from closcast.fabric.workload import SENDERS, tenant_groups
from closcast.rules import Options

FAILURES = 5


class Cost(NamedTuple):
    milliseconds: float
    edits: int


def cost(rig: Rig, change: Callable[[], object]) -> Cost:
    edits, start = rig.edits, time.process_time()
    change()
    return Cost(1000 * (time.process_time() - start), rig.edits - edits)


def ask(rig: Rig, call: Callable[..., requests.GroupRequest], name: str, host: str) -> None:
    rig.wait_for(call(name, [host], rig.now))


def turn(rig: Rig, down: list[int]) -> None:
    rig.set_down(down)
    rig.settle()


def cells(costs: list[Cost], afterwards: Cost) -> list[str]:
    times = [each.milliseconds for each in costs]
    mean, edits = (sum(column) / len(costs) for column in zip(*costs, afterwards, strict=True))
    return [*(f"{t:,.2f} ms" for t in (mean, statistics.median(times), max(times))), f"{edits:.2f}"]


def outside(groups: list[Group], hosts: set[str]) -> list[Group]:
    def others(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in hosts)

    kept = (
        replace(g, receivers=others(g.receivers), senders=g.senders and others(g.senders))
        for g in groups
    )
    return [group for group in kept if len(group.receivers) > 1 and group.senders != ()]


def first_pod(fabric: Fabric) -> tuple[set[str], list[int]]:
    """Its hosts, and the links up from its leaves."""
    hosts = range(len(fabric.switches), len(fabric.names))
    own = [
        host
        for host in hosts
        if fabric.pods[fabric.leaf(host)] == fabric.pods[fabric.leaf(hosts[0])]
    ]
    leaves = sorted({fabric.leaf(host) for host in own})
    links = [x for leaf in leaves for peer, x in fabric.adjacent[leaf] if fabric.is_switch(peer)]
    return {fabric.names[host] for host in own}, links


def measure(senders: str, settings: argparse.Namespace) -> list[str]:
    gc.disable()
    fabric, chance = load_fabric(settings.fabric), random.Random(0)
    hosts, uplinks = first_pod(fabric)
    drawn = list(tenant_groups(fabric, 2 * settings.groups, senders=senders))
    groups = outside(drawn, hosts)[: settings.groups]
    rig = Rig(fabric, Options(flow_budget=settings.flow_budget), groups)
    # The collector, as the daemon sets it.
    gc.freeze()
    gc.set_threshold(20_000, 10, 100)
    gc.enable()
    rig.rest(5)
    asked, members = rig.core.requests, chance.sample(groups, settings.changes)
    pairs, rows = [(group.name, chance.choice(group.receivers)) for group in members], {}
    for what, call in ("a leave", asked.leave), ("a join", asked.join):
        costs = [cost(rig, partial(ask, rig, call, *pair)) for pair in pairs]
        rows[what] = cells(costs, cost(rig, rig.settle))
    links = chance.sample(uplinks, FAILURES)
    turns = [cost(rig, partial(turn, rig, down)) for link in links for down in ([link], [])]
    rows["a link fails"] = cells(turns[::2], Cost(0, 0))
    rows["it returns"] = cells(turns[1::2], Cost(0, 0))
    rig.audit(sample=200)
    served = f"{len(groups) - len(rig.core.planner.refused):,}"
    return [f"| {' | '.join([served, senders, what, *row])} |" for what, row in rows.items()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--fabric", default="fattree:k=48")
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--flow-budget", type=int, default=1000)
    parser.add_argument("--senders", nargs="+", choices=SENDERS, default=["one"])
    parser.add_argument("--changes", type=int, default=1000, help="members that leave and rejoin")
    settings = parser.parse_args()
    print("| groups | senders | what | mean | median | most | rules changed |\n" + "|---" * 7 + "|")
    for senders in settings.senders:
        with ProcessPoolExecutor(1) as fresh:
            print("\n".join(fresh.submit(measure, senders, settings).result()), flush=True)


if __name__ == "__main__":
    main()
