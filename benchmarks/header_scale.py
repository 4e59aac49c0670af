"""A million groups on programmable switches, beside the figures published for Elmo.

    python benchmarks/header_scale.py                                   # every row
    python benchmarks/header_scale.py --encoding auto --placement pod   # one row

Each row runs in a process of its own. Entries and headers are counted in the rule tables of all
switches. The ratios come from walking a seeded sample of the groups through those tables, which
also checks that every receiver gets each packet once.
"""

import argparse
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product

from closcast.cli.options import progress
from closcast.fabric import Fabric, load_fabric
from closcast.fabric.workload import tenant_groups
from closcast.rules.model import header
from closcast.rules.model.table import PushHeader
from closcast.rules.plan.offline import Plan, plan

ENCODINGS = ["header", "auto"]
PLACEMENTS = ["packed", "pod", "scattered"]
COLUMNS = [
    *("encoding", "placement", "refused", "groups with a header", "header, mean and largest"),
    *("most flows: leaf, above", "traffic ratio before headers", "with headers", "strays"),
    *("planning, CPU", "memory"),
]
ELMO = ["Elmo, as published", "its own", "0", "", "114 B, 325 B", "up to 10,000", "1.00 to 1.32"]


def programmable(fabric: Fabric) -> Fabric:
    switches = [replace(switch, programmable=True) for switch in fabric.switches]
    return Fabric(switches, fabric.hosts, fabric.links, fabric.shape)


def header_sizes(planned: Plan) -> list[int]:
    """Of each header as it leaves its leaf. Every group of this workload has one sender."""
    return [
        max(map(len, header.forward(action.header).values()), default=0)
        for table in planned.tables.values()
        for rule in table.rules.values()
        for action in rule.actions
        if isinstance(action, PushHeader)
    ]


def most_flows(planned: Plan) -> tuple[int, int]:
    """On a leaf, and on any switch above the leaves."""
    fabric, most = planned.fabric, {True: 0, False: 0}
    for name, table in planned.tables.items():
        is_leaf = fabric.tiers[fabric.index[name]] == 1
        most[is_leaf] = max(most[is_leaf], len(table.rules))
    return most[True], most[False]


def measure(encoding: str, placement: str, settings: argparse.Namespace) -> list[str]:
    fabric = programmable(load_fabric(settings.fabric))
    groups = list(tenant_groups(fabric, settings.groups, placement, settings.seed))
    start = time.process_time()
    with progress("planning", len(groups)) as report:
        planned = plan(
            fabric, groups, encoding=encoding, flow_budget=settings.flow_budget, progress=report
        )
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with progress("walking") as report:
        audit = planned.audit(sample=settings.sample, seed=settings.seed, progress=report)
    if not audit.ok:
        sys.exit("\n".join(audit.faults))
    sizes = header_sizes(planned)
    return [
        *(encoding, placement, f"{len(planned.refused):,}", f"{len(sizes) / len(groups):.1%}"),
        f"{statistics.fmean(sizes or [0]):.0f} B, {max(sizes, default=0)} B",
        "{:,}, {:,}".format(*most_flows(planned)),
        f"{audit.traffic_ratio - audit.header_ratio:.3f}",
        *(f"{audit.traffic_ratio:.3f}", f"{audit.strays:,}"),
        *(f"{seconds:.0f} s", f"{peak / 1e9:.1f} GB"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--encoding", nargs="+", choices=ENCODINGS, default=ENCODINGS)
    parser.add_argument("--placement", nargs="+", choices=PLACEMENTS, default=PLACEMENTS)
    parser.add_argument("--fabric", default="fattree:k=48")
    parser.add_argument("--groups", type=int, default=1_000_000)
    parser.add_argument("--flow-budget", type=int, default=10_000)
    parser.add_argument("--sample", type=int, default=3000, help="groups to walk")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for encoding, placement in product(settings.encoding, settings.placement):
        with ProcessPoolExecutor(1) as fresh:
            cells = fresh.submit(measure, encoding, placement, settings).result()
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| {' | '.join(ELMO)} |{' |' * (len(COLUMNS) - len(ELMO))}")


if __name__ == "__main__":
    main()
