"""Plots, fit for a paper."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from closcast.outputs.files import PLOT, write_output

R = TypeVar("R")
MARKERS = "os^vDPX"
# Names are the user's text, so a dollar sign must not start mathematics. Publishers refuse
# matplotlib's default Type 3 fonts, and 42 embeds TrueType.
_STYLE: Any = {"text.parse_math": False, "pdf.fonttype": 42}


class Measure(NamedTuple):
    name: str
    unit: str
    of: Callable[[Any], float]
    bound: Callable[[Any], float] | None = None
    """A lower bound on it, or 0 where none is known."""

    def draw_bounds(
        self, axes: Axes, along: Sequence[Any], rows: Sequence[Any], colour: Any
    ) -> None:
        """A dash for each row that has a bound, and one entry for the legend."""
        bounds = [self.bound(row) if self.bound and row else 0 for row in rows]
        if any(bounds):
            size = max(3, min(16, 250 / len(rows)))
            axes.plot(
                along, [b or float("nan") for b in bounds], "_", color=colour, markersize=size
            )
            axes.plot([], [], "_", color="black", markersize=16, label="lower bound")


@contextmanager
def panels(path: Path, title: str, headings: Sequence[str]) -> Iterator[list[Axes]]:
    """Axes to draw on. They are then given one legend, and written to `path`."""
    columns = min(len(headings), 2 if len(headings) == 4 else 3)
    lines = -(-len(headings) // columns)
    with rc_context(_STYLE):
        figure = Figure((3 + 4.5 * columns, 0.6 + 3.8 * lines), layout="constrained")
        figure.suptitle(textwrap.fill(title, 30 + 45 * columns))
        yield [figure.add_subplot(lines, columns, n, title=t) for n, t in enumerate(headings, 1)]
        legend = {
            label: handle
            for axes in figure.axes
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if legend:
            figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False)
        kind, picture = path.suffix.lower()[1:], io.BytesIO()
        figure.savefig(picture, format=kind, dpi=130, metadata={"Creator": PLOT})
    write_output(path, picture.getvalue(), PLOT)


def plot_measures(
    path: Path,
    title: str,
    rows: Sequence[R],
    measures: Sequence[Measure],
    settings: Mapping[str, Callable[[R], str]],
    named: Sequence[str],
) -> None:
    """A panel for each measure. The first setting runs along it, and the others make its lines.

    Settings that never change are left out, and a row without one lies level across it. Nothing
    lies between the values of the `named` settings, so if only those change, each row is a bar.
    """
    varying = [name for name, label in settings.items() if len({*map(label, rows)} - {""}) > 1]
    along, *others = varying or named[:1]

    def labelled(names: Sequence[str]) -> Callable[[R], str]:
        return lambda row: ", ".join(filter(None, (settings[name](row) for name in names)))

    ticks = [tick for tick in split(rows, settings[along]) if tick]
    series = split(rows, labelled(others))
    with panels(path, title, [measure.name for measure in measures]) as all_axes:
        for axes, measure in zip(all_axes, measures, strict=True):
            if along in named:
                _bars(axes, measure, rows, list(map(labelled([along, *others]), rows)))
                axes.set_xlabel(", ".join([along, *others]))
            else:
                for (name, some), marker in zip(series.items(), cycle(MARKERS)):
                    at = {settings[along](row): row for row in some}
                    shown = [at.get(tick, at.get("")) for tick in ticks]
                    heights = [float("nan") if row is None else measure.of(row) for row in shown]
                    (line,) = axes.plot(ticks, heights, marker=marker, fillstyle="none", label=name)
                    measure.draw_bounds(axes, ticks, shown, line.get_color())
                axes.set_xlabel(along)
            axes.set_ylim(0, 1.08 * max(map(measure.of, rows)) or 1)
            if measure.unit:
                axes.yaxis.set_major_formatter(EngFormatter(measure.unit))
            axes.set_axisbelow(True)
            axes.grid(alpha=0.3)


def _bars(axes: Axes, measure: Measure, rows: Sequence[Any], labels: list[str]) -> None:
    places = range(len(rows))
    axes.bar(places, list(map(measure.of, rows)))
    measure.draw_bounds(axes, places, rows, "black")
    crowded = sum(map(len, labels)) > 40
    axes.set_xticks(places, labels, rotation=30 * crowded, ha="right" if crowded else "center")


def split(rows: Sequence[R], label: Callable[[R], str]) -> dict[str, list[R]]:
    groups = defaultdict(list)
    for row in rows:
        groups[label(row)].append(row)
    return groups
