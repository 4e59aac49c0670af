"""`closcast plan` with several budgets, encodings or tree algorithms: a row for each case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from closcast.cli.plan_summary import bandwidth, cut_off_hosts, share_of
from closcast.cli.results import counted, print_table
from closcast.fabric.names import some
from closcast.fabric.plugins import name_of
from closcast.fabric.units import format_rough_rate

if TYPE_CHECKING:
    from closcast.outputs.figures import Measure
    from closcast.rules.check.audit import Audit
    from closcast.rules.plan.offline import Plan


@dataclass(frozen=True, slots=True)
class PlanRow:
    asked_encoding: str
    flow_budget: int | None
    groups: int
    refused: int
    encodings: dict[str, int]
    """How many groups each one really carries."""
    traffic_ratio: float
    max_flows: int
    max_group_entries: int
    strays: int
    seconds: float
    fullest_link: str | None
    fullest_traffic: float
    fullest_bound: float
    fullest_rate: float | None
    reserved_link: str | None
    reserved: float
    reserved_rate: float | None
    cut_off: int
    sharing: int
    harm: str
    """Who is refused, who is cut off and who shares, in words."""
    down: str
    """Under `--fail-each`, what has failed on top of `--down`."""
    algorithm: str
    """The tree algorithm."""

    @classmethod
    def of(cls, plan: Plan, audit: Audit, down: str = "") -> PlanRow:
        return cls(
            asked_encoding=name_of(plan.options.encoding),
            flow_budget=plan.options.flow_budget,
            groups=len(plan.groups) + len(plan.refused),
            refused=len(plan.refused),
            encodings=dict(Counter(map(plan.planner.encoding, plan.groups)).most_common()),
            traffic_ratio=audit.traffic_ratio,
            max_flows=plan.max_flows,
            max_group_entries=plan.max_group_entries,
            strays=audit.strays,
            seconds=plan.seconds,
            **bandwidth(plan),
            harm=_harm(plan),
            down=down,
            algorithm=name_of(plan.options.algorithm),
        )


def _harm(plan: Plan) -> str:
    pairs = [f"{one} with {other}" for one, other in plan.sharing]
    kinds = {"refused": list(plan.refused), "cut off": cut_off_hosts(plan), "sharing": pairs}
    return "; ".join(f"{kind}: {some(names, 3)}" for kind, names in kinds.items() if names)


def _traffic(row: PlanRow) -> str:
    share = share_of(row.fullest_traffic, row.fullest_rate)
    return format_rough_rate(row.fullest_traffic) + (share and f" ({share})")


BANDWIDTH_COLUMNS: dict[str, Callable[[PlanRow], str]] = {
    "fullest link": lambda row: row.fullest_link or "",
    "carries": lambda row: _traffic(row) if row.fullest_link else "",
    "lower bound": lambda row: format_rough_rate(row.fullest_bound) if row.fullest_bound else "",
}


def document(rows: Sequence[PlanRow]) -> dict[str, object]:
    return {"results": list(map(asdict, rows))}


def print_rows(rows: Sequence[PlanRow]) -> None:
    with_algorithm = len({row.algorithm for row in rows}) > 1
    print_table(
        rows,
        {
            "encoding": lambda row: row.asked_encoding,
            "algorithm": lambda row: row.algorithm * with_algorithm,
            "budget": lambda row: f"{row.flow_budget:,}" if row.flow_budget else "",
            "refused": lambda row: f"{row.refused:,} of {row.groups:,}",
            "traffic ratio": lambda row: f"{row.traffic_ratio:.3f}",
            "most flows": lambda row: f"{row.max_flows:,}",
            **BANDWIDTH_COLUMNS,
            "cut off": lambda row: f"{row.cut_off:,}" if row.cut_off else "",
            "pairs that share": lambda row: f"{row.sharing:,}" if row.sharing else "",
            "carried by": lambda row: counted(row.encodings),
        },
    )


def fullest_measure(rows: Sequence[PlanRow]) -> Measure:
    """Links of unlike rates compare only by how full they are."""
    from closcast.outputs.figures import Measure

    rates = {row.fullest_rate for row in rows if row.fullest_link}
    if len(rates) < 2 or None in rates:
        return Measure(
            "the fullest link", "bit/s", lambda r: r.fullest_traffic, lambda r: r.fullest_bound
        )
    return Measure(
        "the fullest link, in % of its rate",
        "",
        lambda row: 100 * row.fullest_traffic / (row.fullest_rate or 1),
        lambda row: 100 * row.fullest_bound / (row.fullest_rate or 1),
    )


def draw(rows: Sequence[PlanRow], title: str, path: Path) -> None:
    from closcast.outputs.figures import Measure, plot_measures

    measures = [
        Measure("groups that fit", "", lambda row: row.groups - row.refused),
        Measure("their traffic, over that of exact trees", "", lambda row: row.traffic_ratio),
        Measure("flows on the fullest switch", "", lambda row: row.max_flows),
        fullest_measure(rows),
    ]
    plot_measures(
        path,
        title,
        rows,
        measures,
        {
            "flow budget": lambda row: str(row.flow_budget or ""),
            "encoding": lambda row: row.asked_encoding,
            "algorithm": lambda row: row.algorithm,
        },
        named=("encoding", "algorithm"),
    )
