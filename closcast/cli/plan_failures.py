"""What `closcast plan --fail-each` found: a row for each single failure, the worst first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

import click

from closcast.cli.plan_sweep import BANDWIDTH_COLUMNS, PlanRow, fullest_measure
from closcast.cli.results import print_table
from closcast.errors import ClosCastError
from closcast.fabric import Fabric
from closcast.fabric.names import some

_ROWS_SHOWN = 20
_MOST_NAMED = 24
"""A plot of more failures than this numbers them."""


class Series(NamedTuple):
    """The rows of one encoding, one budget and one tree algorithm."""

    before: PlanRow
    """With only `--down` failed."""
    rows: list[PlanRow]
    is_least: bool
    """Whether each row has sought its own budget."""

    def name(self, with_algorithm: bool) -> str:
        budget = "least" if self.is_least else self.before.flow_budget
        parts = self.before.algorithm * with_algorithm, f"budget {budget}" if budget else ""
        return ", ".join([self.before.asked_encoding, *filter(None, parts)])


class FailureRanking:
    def __init__(self, series: Sequence[Series], fabric: Fabric) -> None:
        inner = (x for x in fabric.links if fabric.host_names.isdisjoint((x.a, x.b)))
        # As in the planner, a link without a rate counts as one of the commonest kind.
        usual_rate = max(multimode(link.rate for link in inner if link.rate), default=1)

        def harm(row: PlanRow, is_least: bool) -> tuple[float, ...]:
            fill = row.fullest_traffic / (row.fullest_rate or usual_rate)
            return row.refused, row.cut_off, row.sharing, is_least * (row.flow_budget or 0), fill

        ranked = [(harm(row, each.is_least), row) for each in series for row in each.rows]
        self.rows = [row for _, row in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
        self._series, self._before = series, [each.before for each in series]
        self._with_algorithm = len({row.algorithm for row in self._before}) > 1

    def document(self) -> dict[str, object]:
        return {"results": list(map(asdict, self.rows)), "before": list(map(asdict, self._before))}

    def print(self) -> None:
        rows, several = self.rows, len({row.asked_encoding for row in self._before}) > 1
        print_table(
            [*rows[:_ROWS_SHOWN], *self._before],
            {
                "down": lambda row: row.down or "(before)",
                "encoding": lambda row: row.asked_encoding * several,
                "algorithm": lambda row: row.algorithm * self._with_algorithm,
                "budget": lambda row: f"{row.flow_budget:,}" if row.flow_budget else "",
                "refused": lambda row: f"{row.refused:,} of {row.groups:,}",
                **BANDWIDTH_COLUMNS,
                "harm": lambda row: row.harm,
            },
        )
        click.echo(
            f"\nCases: {len(rows):,}. Groups are refused in {sum(r.refused > 0 for r in rows):,}, "
            f"receivers are cut off in {sum(r.cut_off > 0 for r in rows):,}, "
            f"and a pair shares in {sum(r.sharing > 0 for r in rows):,}."
        )
        if len(rows) > _ROWS_SHOWN:
            click.echo(f"These are the worst {_ROWS_SHOWN}; --json and --csv list them all.")

    def fail_if_refused(self) -> None:
        if failures := list(dict.fromkeys(row.down for row in self.rows if row.refused)):
            which = "any one of " * (len(failures) > 1) + some(failures)
            raise ClosCastError(f"groups are refused if {which} fails; --down says why")

    def draw(self, title: str, path: Path) -> None:
        from matplotlib.ticker import EngFormatter, MaxNLocator

        from closcast.outputs.figures import MARKERS, Measure, panels, split

        measures = [
            Measure("groups refused", "", lambda row: row.refused),
            Measure("receivers cut off", "", lambda row: row.cut_off),
            Measure("pairs that share", "", lambda row: row.sharing),
            fullest_measure(self.rows),
        ]
        if any(each.is_least for each in self._series):
            measures.append(Measure("flow budget", "", lambda row: row.flow_budget or 0))
        places = {down: at for at, down in enumerate(split(self.rows, lambda row: row.down), 1)}
        is_named = len(places) <= _MOST_NAMED
        with panels(path, title, [measure.name for measure in measures]) as all_axes:
            for axes, measure in zip(all_axes, measures, strict=True):
                for each, marker in zip(self._series, cycle(MARKERS)):
                    along = [places[row.down] for row in each.rows]
                    (dots,) = axes.plot(
                        along,
                        list(map(measure.of, each.rows)),
                        marker,
                        markersize=6 if is_named else 3,
                        fillstyle="none",
                        clip_on=False,
                        label=each.name(self._with_algorithm) if len(self._series) > 1 else None,
                    )
                    measure.draw_bounds(axes, along, each.rows, dots.get_color())
                top = 1.08 * max(map(measure.of, self.rows)) or 1
                axes.set(xlim=(0.5, len(places) + 0.5), ylim=(0, top))
                axes.set_xlabel("what fails, the worst first")
                if is_named:
                    axes.set_xticks(list(places.values()), places, rotation=90, fontsize=8)
                if measure.unit:
                    axes.yaxis.set_major_formatter(EngFormatter(measure.unit))
                elif not measure.bound:
                    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
                axes.grid(alpha=0.3)
