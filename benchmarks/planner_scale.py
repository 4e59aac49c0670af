"""The planner at datacenter scale: traffic, time and memory.

    python benchmarks/planner_scale.py                              # every row, of every kind
    python benchmarks/planner_scale.py pod k16 --senders any        # some of them

Each runs in a process of its own. Time is the CPU time of `closcast.plan`, with static and unicast
rules, and without Python's cycle collector, as in `closcast plan`. Memory is the process's peak up
to then, with the fabric and the groups. The ratios come from walking a seeded sample of the groups
through the rules, which also finds any stray.
"""

import argparse
import gc
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from closcast import plan
from closcast.cli.options import progress
from closcast.fabric import Fabric, load_fabric, parse_down
from closcast.fabric.identifiers import mac_text
from closcast.fabric.workload import ADDRESSES, SENDERS, tenant_groups


class Row(NamedTuple):
    groups: int
    placement: str
    down: str = ""
    fabric: str = "fattree:k=48"
    flows: int = 1000
    senders: tuple[str, ...] = SENDERS
    random_macs: bool = False


ROWS = {
    "pod": Row(100_000, "pod"),
    "random-macs": Row(100_000, "pod", random_macs=True),
    "scattered": Row(100_000, "scattered"),
    "damaged": Row(100_000, "pod", "2%"),
    "k16": Row(8000, "scattered", fabric="fattree:k=16", flows=300),
    "leafspine": Row(10_000, "scattered", fabric="leafspine:spines=16,leaves=32,hosts=16"),
    "million": Row(1_000_000, "pod", senders=("one",)),
}
COLUMNS = [
    *("row", "senders", "addresses", "refused", "most flows", "traffic ratio"),
    *("unicast ratio", "planning", "memory"),
]


def with_random_macs(fabric: Fabric, seed: int) -> Fabric:
    """As Linux makes them up: 46 random bits, locally administered."""
    chance = random.Random(seed)
    macs = (mac_text(chance.getrandbits(48) & ~(1 << 40) | 2 << 40) for _ in fabric.hosts)
    hosts = [replace(host, mac=next(macs)) for host in fabric.hosts]
    return Fabric(fabric.switches, hosts, fabric.links, fabric.shape)


def measure(row: Row, senders: str, addresses: str, settings: argparse.Namespace) -> list[str]:
    gc.disable()
    fabric = load_fabric(row.fabric)
    fabric = with_random_macs(fabric, settings.seed) if row.random_macs else fabric
    fabric = fabric.with_down(parse_down(fabric, row.down, settings.seed))
    count, kind = settings.groups or row.groups, {"senders": senders, "addresses": addresses}
    groups = list(tenant_groups(fabric, count, row.placement, settings.seed, **kind))
    with progress("planning", count) as report:
        start = time.process_time()
        planned = plan(fabric, groups, flow_budget=row.flows, progress=report)
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with progress("walking") as report:
        result = planned.audit(sample=settings.sample, seed=settings.seed, progress=report)
    if not result.ok:
        sys.exit("\n".join(result.faults))
    return [
        *(senders, addresses, f"{len(planned.refused):,}", f"{planned.max_flows:,}"),
        *(f"{result.traffic_ratio:.3f}", f"{result.unicast_ratio:.2f}"),
        *(f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--senders", nargs="+", choices=SENDERS, default=SENDERS)
    parser.add_argument("--addresses", nargs="+", choices=ADDRESSES, default=ADDRESSES)
    parser.add_argument("--groups", type=int, help="in place of each row's own number")
    parser.add_argument("--sample", type=int, default=1000, help="groups to walk")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    if unknown := set(settings.rows) - set(ROWS):
        parser.error(f"no row {min(unknown)!r}: choose from {', '.join(ROWS)}")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for name in settings.rows or ROWS:
        senders = [each for each in ROWS[name].senders if each in settings.senders]
        for kind in product(senders, settings.addresses):
            with ProcessPoolExecutor(1) as fresh:
                cells = fresh.submit(measure, ROWS[name], *kind, settings).result()
            print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
