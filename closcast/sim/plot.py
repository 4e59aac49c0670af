"""A sweep as a picture: time against what was swept, a line for each algorithm."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from closcast.fabric.units import format_size
from closcast.outputs.figures import MARKERS, Measure, panels, plot_measures, split
from closcast.sim.sweep import SweepRow, trees_differ
from closcast.sim.timeline import TimelineRow

_Label = Callable[[SweepRow], str]
_SETTINGS: dict[str, _Label] = {
    "allocation": lambda row: row.hosts,
    "size": lambda row: format_size(row.size),
    "links down": lambda row: row.down or "none",
    "ranks": lambda row: str(row.ranks),
    "flow budget": lambda row: str(row.flow_budget or ""),
}
_MOST_TICKS = 12
_MOST_PANELS = 24


def write_plot(path: Path, rows: Sequence[SweepRow], title: str) -> None:
    """The first setting that varies runs along each panel, and the others make the panels."""
    # A budget means nothing to unicast, whose rows stand beside each one.
    budgets = list(dict.fromkeys(row.flow_budget for row in rows if row.encoding)) or [None]
    rows = [
        replace(row, flow_budget=budget)
        for row in rows
        for budget in ([row.flow_budget] if row.encoding else budgets)
    ]
    series = partial(_series, with_tree=trees_differ(rows))
    varying = [name for name, label in _SETTINGS.items() if len(set(map(label, rows))) > 1]
    groups = split(rows, lambda row: ", ".join(f"{n}: {_SETTINGS[n](row)}" for n in varying[1:]))
    shown = dict(list(groups.items())[:_MOST_PANELS])
    if len(shown) < len(groups):
        title += f" (the first {len(shown)} of {len(groups)} panels)"
    with panels(path, title, list(shown)) as all_axes:
        for axes, some in zip(all_axes, shown.values(), strict=True):
            if varying:
                _lines(axes, some, varying[0], series, list(split(rows, series)))
            else:
                _bars(axes, some, series)


def write_timeline_plot(path: Path, rows: Sequence[TimelineRow], title: str) -> None:
    with_tree = trees_differ(rows)
    measures = [
        Measure("mean completion time", "s", lambda row: row.seconds),
        Measure("99th percentile", "s", lambda row: row.p99_seconds),
        Measure("bytes on links", "B", lambda row: row.link_bytes),
        Measure("peak flows on a switch", "", lambda row: row.peak_flows),
        Measure("jobs refused", "", lambda row: row.refused),
    ]
    settings: dict[str, Callable[[TimelineRow], str]] = {
        "load": lambda row: f"{row.load * 100:g}%" if row.load else "",
        "flow budget": lambda row: str(row.flow_budget or ""),
        "links down": lambda row: row.down or "none",
        "algorithm": lambda row: row.algorithm,
        "encoding": lambda row: row.asked_encoding,
        "tree": lambda row: row.tree if with_tree else "",
    }
    plot_measures(path, title, rows, measures, settings, named=("encoding", "tree"))


def _lines(
    axes: Axes, rows: list[SweepRow], setting: str, name_of: _Label, names: list[str]
) -> None:
    label = _SETTINGS[setting]
    ticks, series = split(rows, label), split(rows, name_of)
    place = {tick: number for number, tick in enumerate(ticks)}
    for number, (name, marker) in enumerate(zip(names, cycle(MARKERS))):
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


def _bars(axes: Axes, rows: list[SweepRow], name_of: _Label) -> None:
    axes.barh([name_of(row) for row in rows], [row.seconds for row in rows], label="time")
    axes.axvline(rows[0].lower_bound_seconds, linestyle="--", color="black", label="lower bound")
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.locator_params("x", nbins=5)
    axes.invert_yaxis()


def _series(row: SweepRow, with_tree: bool) -> str:
    """`auto` stays one line, whatever it takes. Other encodings say when another stood in."""
    asked, tree = row.asked_encoding, f", {row.tree} tree" if with_tree and row.tree else ""
    if not asked or row.algorithm == asked == "auto":
        return row.algorithm + tree
    stood_in = asked not in ("auto", "optimal") and row.encoding not in ("", asked)
    return f"{row.algorithm} ({asked}{f', really {row.encoding}' * stood_in}){tree}"
