"""Plots traffic ratio against flow budget, for each encoding and for unicast.

    python benchmarks/budget_plot.py docs/budget.png

The panels have the same members and differ in who sends. `prefix` keeps a group's entries at its
senders' leaves, so it is at its best with one sender.

Each point is a whole plan, and its ratio comes from walking a packet of each group. Groups
that an encoding refuses are counted as unicast, which is what their senders would fall back on.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

from matplotlib.axes import Axes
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


class Panel(NamedTuple):
    workload: Workload
    curves: dict[str, list[Point]]
    """For each encoding, a point at each budget."""
    unicast: float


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


def measure_panel(workload: Workload, budgets: list[int]) -> Panel:
    """Prints its table as it goes."""
    unicast = prepare(workload)[2].audit(sample=workload.sample, seed=workload.seed).unicast_ratio
    print(f"\n{SENDING[workload.senders]}; unicast: {unicast:.2f}\n")
    print(f"| flow budget | {' | '.join(map(str, budgets))} |\n{'|---' * (len(budgets) + 1)}|")
    curves = {}
    with ProcessPoolExecutor() as pool:
        for encoding in STYLES:
            jobs = [pool.submit(measure, workload, encoding, budget) for budget in budgets]
            curves[encoding] = [job.result() for job in jobs]
            print(f"| {encoding} | {' | '.join(map(cell, curves[encoding]))} |", flush=True)
    return Panel(workload, curves, unicast)


def draw(panels: list[Panel], budgets: list[int]) -> Figure:
    figure = Figure(figsize=(2 + 4.5 * len(panels), 4.6), layout="constrained")
    scales = {"xscale": "log", "yscale": "log"}
    (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False, subplot_kw=scales)
    for axes, panel in zip(row, panels, strict=True):
        draw_panel(axes, panel, budgets)
    first, workload = row[0], panels[0].workload
    first.plot([], "o", color="#777777", markerfacecolor="white", label="some refused,\nas unicast")
    ticks = [tick for tick in (1, 1.5, 2, 3, 5, 10, 20, 50, 100) if tick < first.get_ylim()[1]]
    for axis, values in (first.yaxis, ticks), *((axes.xaxis, budgets) for axes in row):
        axis.set_ticks(values)
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    first.set_ylabel("traffic ratio (1 is the best trees)")
    figure.suptitle(f"{workload.groups:,} groups on {workload.fabric}")
    figure.legend(*first.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def draw_panel(axes: Axes, panel: Panel, budgets: list[int]) -> None:
    axes.axhline(panel.unicast, color="#777777", linestyle="--", label="unicast")
    for encoding, points in panel.curves.items():
        color, marker = STYLES[encoding]
        ratios = [point.ratio for point in points]
        whole = [i for i, point in enumerate(points) if not point.refused]
        axes.plot(budgets, ratios, f"{marker}-", color=color, markevery=whole, label=encoding)
        partial = [point.ratio if point.refused else math.nan for point in points]
        axes.plot(budgets, partial, marker, color=color, markerfacecolor="white")
    axes.set_xlabel("flow budget of each switch, all rules counted")
    axes.set_title(SENDING[panel.workload.senders])
    axes.grid(alpha=0.25)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("picture", help="a file such as budget.svg or budget.png")
    parser.add_argument("--fabric", default="fattree:k=12")
    parser.add_argument("--groups", type=int, default=2000)
    parser.add_argument("--placement", choices=PLACEMENTS, default="pod")
    parser.add_argument("--senders", choices=SENDING, nargs="+", default=["one", "members"])
    parser.add_argument("--budgets", type=int, nargs="+", default=[70, 100, 150, 250, 400])
    parser.add_argument("--sample", type=int, default=2000, help="groups to walk for each point")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    workload = Workload(*(getattr(settings, name) for name in Workload._fields))
    budgets = sorted(settings.budgets)
    panels = [measure_panel(workload._replace(senders=who), budgets) for who in settings.senders]
    draw(panels, budgets).savefig(settings.picture, dpi=130)


def cell(point: Point) -> str:
    if math.isnan(point.ratio):
        return "no fit"
    return f"{point.ratio:.2f}" + (f" ({point.refused:,} refused)" if point.refused else "")


if __name__ == "__main__":
    main()
