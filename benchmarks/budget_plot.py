"""Plots traffic ratio against flow budget, for each encoding and for unicast, on one workload.

    python benchmarks/budget_plot.py docs/budget.png

Each point is a whole plan, and its ratio comes from walking a seeded sample of the groups. Groups
that an encoding refuses are counted as unicast, which is what their senders would fall back on.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Group, load_fabric
from closcast.fabric.workload import PLACEMENTS, tenant_groups
from closcast.rules.check.audit import audit
from closcast.rules.plan.offline import Plan, plan

STYLES = {
    "exact": ("#0072b2", "s"),
    "prefix": ("#e69f00", "^"),
    "merge": ("#cc79a7", "v"),
    "bitmap": ("#009e73", "D"),
    "auto": ("#000000", "o"),
}
SENDING = {"one": "one member sends", "members": "every member sends", "any": "any host may send"}


class Workload(NamedTuple):
    fabric: str
    groups: int
    placement: str
    senders: str
    seed: int
    sample: int


class Point(NamedTuple):
    ratio: float
    refused: int


@cache
def prepare(workload: Workload) -> tuple[Fabric, list[Group], Plan]:
    """The fabric, the groups, and their plan without a budget."""
    fabric = load_fabric(workload.fabric)
    drawn = workload.groups, workload.placement, workload.seed
    groups = list(tenant_groups(fabric, *drawn, senders=workload.senders))
    return fabric, groups, plan(fabric, groups, encoding="exact")


def measure(workload: Workload, encoding: str, budget: int) -> Point:
    fabric, groups, ideal = prepare(workload)
    try:
        result = plan(fabric, groups, encoding=encoding, flow_budget=budget)
    except RefusedError:  # Not even its static rules fit.
        return Point(math.nan, len(groups))
    checked = result.audit(sample=workload.sample, seed=workload.seed)
    if not checked.ok:
        raise SystemExit("\n".join(checked.faults))
    refused = [ideal.groups[name] for name in result.refused]
    fallback = audit(fabric, ideal.tables, refused, sample=workload.sample, seed=workload.seed)
    costs = {name: ideal.placement(name).cost for name in ideal.groups}
    share = sum(costs[name] for name in result.refused) / sum(costs.values())
    return Point((1 - share) * checked.traffic_ratio + share * fallback.unicast_ratio, len(refused))


def draw(
    workload: Workload, budgets: list[int], curves: dict[str, list[Point]], unicast: float
) -> Figure:
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log"})
    axes.axhline(unicast, color="#777777", linestyle="--", label="unicast")
    for encoding, points in curves.items():
        color, marker = STYLES[encoding]
        ratios = [point.ratio for point in points]
        whole = [i for i, point in enumerate(points) if not point.refused]
        axes.plot(budgets, ratios, marker, color=color, markerfacecolor="white")
        axes.plot(budgets, ratios, f"{marker}-", color=color, markevery=whole, label=encoding)
    axes.plot([], "o", color="#777777", markerfacecolor="white", label="refused groups\nas unicast")
    top = axes.get_ylim()[1]
    ticks = [tick for tick in (1, 1.5, 2, 3, 5, 10, 20, 50, 100) if tick < top]
    for axis, values in (axes.xaxis, budgets), (axes.yaxis, ticks):
        axis.set_ticks(values)
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    axes.set_xlabel("flow budget of each switch, all rules counted")
    axes.set_ylabel("traffic ratio (1 is the best trees)")
    axes.set_title(
        f"{workload.groups:,} groups in which {SENDING[workload.senders]}, on {workload.fabric}"
    )
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("picture", help="a file such as budget.svg or budget.png")
    parser.add_argument("--fabric", default="fattree:k=12")
    parser.add_argument("--groups", type=int, default=2000)
    parser.add_argument("--placement", choices=PLACEMENTS, default="pod")
    parser.add_argument("--senders", choices=SENDING, default="members")
    parser.add_argument("--budgets", type=int, nargs="+", default=[70, 100, 150, 250, 400])
    parser.add_argument("--sample", type=int, default=300, help="groups to walk for each point")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    workload = Workload(*(getattr(settings, name) for name in Workload._fields))
    budgets = sorted(settings.budgets)
    unicast = prepare(workload)[2].audit(sample=workload.sample, seed=workload.seed).unicast_ratio
    print(f"| flow budget | {' | '.join(map(str, budgets))} |\n{'|---' * (len(budgets) + 1)}|")
    curves = {}
    with ProcessPoolExecutor() as pool:
        for encoding in STYLES:
            jobs = [pool.submit(measure, workload, encoding, budget) for budget in budgets]
            curves[encoding] = [job.result() for job in jobs]
            print(f"| {encoding} | {' | '.join(map(cell, curves[encoding]))} |", flush=True)
    print(f"\nunicast: {unicast:.2f}")
    draw(workload, budgets, curves, unicast).savefig(settings.picture, dpi=130)


def cell(point: Point) -> str:
    if math.isnan(point.ratio):
        return "no fit"
    return f"{point.ratio:.2f}" + (f" ({point.refused:,} refused)" if point.refused else "")


if __name__ == "__main__":
    main()
