"""`closcast plan` with several budgets or encodings: a row for each pair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from closcast.cli.results import counted, print_table
from closcast.fabric.plugins import name_of

if TYPE_CHECKING:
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

    @classmethod
    def of(cls, plan: Plan, audit: Audit) -> PlanRow:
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
        )


def document(rows: Sequence[PlanRow]) -> dict[str, object]:
    return {"results": list(map(asdict, rows))}


def print_rows(rows: Sequence[PlanRow]) -> None:
    print_table(
        rows,
        {
            "encoding": lambda row: row.asked_encoding,
            "budget": lambda row: f"{row.flow_budget:,}" if row.flow_budget else "",
            "refused": lambda row: f"{row.refused:,} of {row.groups:,}",
            "traffic ratio": lambda row: f"{row.traffic_ratio:.3f}",
            "most flows": lambda row: f"{row.max_flows:,}",
            "carried by": lambda row: counted(row.encodings),
        },
    )


def draw(rows: Sequence[PlanRow], title: str, path: Path) -> None:
    from closcast.outputs.figures import Measure, plot_measures

    measures = [
        Measure("groups that fit", "", lambda row: row.groups - row.refused),
        Measure("their traffic, over that of exact trees", "", lambda row: row.traffic_ratio),
        Measure("flows on the fullest switch", "", lambda row: row.max_flows),
    ]
    plot_measures(
        path,
        title,
        rows,
        measures,
        {
            "flow budget": lambda row: str(row.flow_budget or ""),
            "encoding": lambda row: row.asked_encoding,
        },
    )
