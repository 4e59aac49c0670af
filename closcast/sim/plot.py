"""A sweep as a picture: time against what was swept, a line for each algorithm."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from closcast.fabric.units import format_size
from closcast.sim.sweep import Row

_Label = Callable[[Row], str]
_SETTINGS: dict[str, _Label] = {
    "allocation": lambda row: row.hosts,
    "size": lambda row: format_size(row.size),
    "links down": lambda row: row.down or "none",
    "ranks": lambda row: str(row.ranks),
}
_MOST_TICKS = 12
_MOST_PANELS = 24


def write_plot(path: Path, rows: Sequence[Row], title: str) -> None:
    """The first setting that varies runs along each panel, and the others make the panels."""
    varying = [name for name, label in _SETTINGS.items() if len(set(map(label, rows))) > 1]
    panels = _split(rows, lambda row: ", ".join(f"{n}: {_SETTINGS[n](row)}" for n in varying[1:]))
    shown = list(panels.items())[:_MOST_PANELS]
    if len(shown) < len(panels):
        title += f" (the first {len(shown)} of {len(panels)} panels)"
    columns = min(len(shown), 2 if len(shown) == 4 else 3)
    lines = -(-len(shown) // columns)
    # Names are the user's text, so a dollar sign must not start mathematics.
    with rc_context({"text.parse_math": False}):
        figure = Figure((3 + 4.5 * columns, 0.6 + 3.8 * lines), layout="constrained")
        figure.suptitle(textwrap.fill(title, 30 + 45 * columns))
        for number, (heading, some) in enumerate(shown, start=1):
            axes = figure.add_subplot(lines, columns, number, title=heading)
            if varying:
                _lines(axes, some, varying[0], list(_split(rows, _series)))
            else:
                _bars(axes, some)
        legend = {
            label: handle
            for axes in figure.axes
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False)
        figure.savefig(path, dpi=130)


def _lines(axes: Axes, rows: list[Row], setting: str, names: list[str]) -> None:
    label = _SETTINGS[setting]
    ticks, series = _split(rows, label), _split(rows, _series)
    place = {tick: number for number, tick in enumerate(ticks)}
    for number, (name, marker) in enumerate(zip(names, cycle("os^vDPX"))):
        some, colour = series.get(name, []), f"C{number}"
        x = [place[label(row)] for row in some]
        means = [row.seconds for row in some]
        # Hollow markers of different shapes stay visible where lines coincide.
        line = "none" if setting == "allocation" else "solid"
        axes.plot(x, means, ls=line, color=colour, marker=marker, fillstyle="none", label=name)
        if any(row.samples > 1 for row in some):
            axes.fill_between(x, means, [row.p99_seconds for row in some], color=colour, alpha=0.15)
    bounds = [min(row.lower_bound_seconds for row in some) for some in ticks.values()]
    axes.plot(bounds, "--", color="black", linewidth=1, label="lower bound")
    if any(row.samples > 1 for row in rows):
        axes.fill_between([], [], color="grey", alpha=0.3, label="mean to 99th percentile")
    every = -(-len(ticks) // _MOST_TICKS)
    axes.set_xticks(range(0, len(ticks), every), list(ticks)[::every], rotation=30, ha="right")
    axes.set(xlabel=setting, ylabel="time")
    if min(row.seconds for row in rows) > 0:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(EngFormatter("s"))
    axes.grid(alpha=0.3)


def _bars(axes: Axes, rows: list[Row]) -> None:
    axes.barh([_series(row) for row in rows], [row.seconds for row in rows], label="time")
    axes.axvline(rows[0].lower_bound_seconds, linestyle="--", color="black", label="lower bound")
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.locator_params("x", nbins=5)
    axes.invert_yaxis()


def _series(row: Row) -> str:
    """`auto` stays one line, whether or not it multicasts."""
    plain = not row.encoding or row.algorithm == row.encoding == "auto"
    return row.algorithm if plain else f"{row.algorithm} ({row.encoding})"


def _split(rows: Sequence[Row], label: _Label) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[label(row)].append(row)
    return groups
