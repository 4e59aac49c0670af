"""`closcast sim`: time collectives on a model of a fabric."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.options import (
    PERCENT,
    RATE,
    SIZE,
    TIME,
    TREE_HELP,
    failures_option,
    json_option,
    overflow_option,
    print_json,
    progress,
    seed_option,
)
from closcast.cli.results import (
    ResultFiles,
    budgets_option,
    counted,
    csv_option,
    plot_option,
    print_table,
    swept,
)
from closcast.errors import InputError
from closcast.fabric import load_fabric, parse_hosts
from closcast.fabric.units import format_size, format_time

if TYPE_CHECKING:
    from closcast.sim.sweep import Sweep, SweepRow
    from closcast.sim.timeline import TimelineRow

_COUNT = click.IntRange(min=1)
_ARRIVALS = ("loads", "trace", "failing", "controller_delay")
_NOT_GIVEN: tuple[object, ...] = (None, [], "")


def _count(flag: str, text: str, default: int | None = None) -> Callable[..., Any]:
    return click.option(flag, type=_COUNT, metavar="N", default=default, help=text)


def _choice(flag: str, choices: str, text: str) -> Callable[..., Any]:
    names = choices.split()
    return click.option(
        flag, type=click.Choice(names), default=names[0], show_default=True, help=text
    )


@click.command()
@click.argument("collective")
@click.argument("source", metavar="FABRIC")
@swept(
    "--algorithm",
    "algorithms",
    str,
    "NAME",
    "auto (default), a name, file.py:name, or all.",
)
@swept("--size", "sizes", SIZE, "BYTES", "The whole buffer, as in nccl-tests; 1M by default.")
@swept("--ranks", "ranks", _COUNT, "N", "In each job; by default, enough to fill the hosts.")
@swept("--encoding", "encodings", str, "NAME", "As for plan, optimal, or over time unicast.")
@swept("--tree", "trees", str, "NAME", TREE_HELP)
@click.option(
    "--down",
    "downs",
    multiple=True,
    metavar="LINKS",
    help="Failed links and switches: A-B,C or 5%. Repeat it to sweep.",
)
@click.option("--hosts", metavar="HOSTS", help="Use only these, such as h1-h4,h9.")
@_count("--ranks-per-host", "Ranks that share each host and its memory.")
@_count("--jobs", "Jobs that run at once, on different hosts; or that arrive under --load.")
@click.option(
    "--placement",
    type=click.Choice(["packed", "contiguous", "scattered", "every"]),
    help="Which hosts a job gets; packed by default, and contiguous over time.",
)
@swept("--load", "loads", PERCENT, "PERCENT", "Jobs arrive over time, and offer the NICs so much.")
@click.option("--trace", metavar="FILE", help="Jobs arrive over time, as this CSV file lists them.")
@failures_option("--failing", "Links that fail while jobs arrive: A-B or 2%.")
@click.option(
    "--controller-delay", type=TIME, help="Until a group's rules are in; 200us by default."
)
@_count("--trials", "Repeat with other failures and placements.", 1)
@click.option("--root", type=click.IntRange(min=0), default=0, metavar="RANK", help="0 by default.")
@click.option(
    "--slices",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Pieces in a pipeline; by default it goes by size.",
)
@_choice("--routing", "minimal valiant adaptive", "The last two are for a dragonfly.")
@budgets_option
@click.option("--over-cover", is_flag=True, help="Under prefix, fewer copies and some strays.")
@overflow_option
@_choice("--nic", "ideal onload offload", "Sets the next four, which can also be given.")
@click.option("--latency", type=TIME, help="Added to each message; 1us by default.")
@click.option("--core-cost", type=TIME, help="Of a rank's core, for each message.")
@click.option("--nic-cost", type=TIME, help="Of a host's NIC, for each message.")
@click.option("--copy-rate", type=RATE, help="Of a core that copies memory.")
@click.option("--overhead", type=PERCENT, default="0", help="Packet headers, on top of the data.")
@click.option("--pipelined", is_flag=True, help="As agents run: no barrier between steps.")
@_count("--pieces", "Pipelined, pass each message on in so many; 8 by default.")
@click.option("--check", "checked", is_flag=True, help="First prove each schedule right.")
@csv_option
@plot_option
@seed_option
@json_option
def sim(
    source: str, csv_file: Path | None, plot_file: Path | None, as_json: bool, **given: Any
) -> None:
    """Simulate a collective, beside a time that no algorithm can beat.

    COLLECTIVE is broadcast, reduce, allreduce, allgather, reduce-scatter, alltoall, gather, scatter
    or barrier. Several values for an option make a sweep. Links with no rate run at 100Gbit.

    \b
    Example:
      closcast sim allreduce mesh:rows=8,cols=8 --algorithm tidalmesh --size 1G
      closcast sim broadcast fattree:k=8 --algorithm all --size 64K,8M --plot out.png
      closcast sim broadcast rail:units=4,hosts=4 --load 20% --jobs 100 --encoding auto,unicast
    """
    arrivals = {name: value for name in _ARRIVALS if (value := given.pop(name)) not in _NOT_GIVEN}
    over_time = bool(arrivals.keys() & {"loads", "trace"})
    if arrivals and not over_time:
        raise InputError("--failing and --controller-delay need --load or --trace")
    if given["pieces"] and not given["pipelined"]:
        raise InputError("--pieces needs --pipelined")
    given["placement"] = given["placement"] or ("contiguous" if over_time else "packed")
    sweep, files = _sweep(source, given), ResultFiles(csv_file, plot_file)
    title = f"{sweep.collective} on {source}"
    if over_time:
        _over_time(sweep, arrivals, files, title, as_json)
    else:
        _at_once(sweep, files, title, as_json)


def _at_once(sweep: Sweep, files: ResultFiles, title: str, as_json: bool) -> None:
    from closcast.sim.sweep import SweepRow

    def draw(path: Path) -> None:
        from closcast.sim.plot import write_plot

        write_plot(path, rows, title)

    files.check(SweepRow)
    rows = _run(sweep)
    files.write(rows, draw, partial(_print_json if as_json else _print_table, rows, sweep))


def _over_time(
    sweep: Sweep, arrivals: dict[str, Any], files: ResultFiles, title: str, as_json: bool
) -> None:
    from closcast.sim.timeline import Timeline, TimelineRow

    def draw(path: Path) -> None:
        from closcast.sim.plot import write_timeline_plot

        write_timeline_plot(path, rows, f"{rows[0].jobs:,} jobs: {title}")

    files.check(TimelineRow)
    loads = [percent / 100 for percent in arrivals.pop("loads", ())]
    with progress("simulated jobs") as report:
        rows = Timeline(sweep=sweep, loads=loads, **arrivals).run(report)
    results = {"results": list(map(asdict, rows))}
    files.write(rows, draw, partial(print_json, results) if as_json else partial(_print_jobs, rows))


def _sweep(source: str, given: dict[str, Any]) -> Sweep:
    from closcast.sim.costs import NICS
    from closcast.sim.sweep import Sweep

    fabric = load_fabric(source)
    flags = {"latency": "latency", "core": "core_cost", "nic": "nic_cost", "copy_rate": "copy_rate"}
    costs = {cost: value for cost, flag in flags.items() if (value := given.pop(flag)) is not None}
    given["costs"] = replace(NICS[given.pop("nic")], overhead=given.pop("overhead") / 100, **costs)
    given["collective"] = given["collective"].replace("_", "-")
    given["hosts"] = given["hosts"] and parse_hosts(fabric, given["hosts"])
    given["sizes"] = [0] if given["collective"] == "barrier" else given["sizes"] or [2**20]
    return Sweep(fabric=fabric, **{name: value for name, value in given.items() if value})


def _run(sweep: Sweep) -> list[SweepRow]:
    """A sweep counts its runs. A lone run, which can be long too, counts its steps."""
    runs = sweep.runs()
    unit, done = "runs" if runs > 1 else "steps", count(1)
    with progress(f"simulated {unit}", runs if runs > 1 else None) as report:
        return sweep.run(lambda what: report(next(done)) if what == unit else None)


def _print_json(rows: list[SweepRow], sweep: Sweep) -> None:
    results = [asdict(row) | {"pipelined": sweep.pipelined} for row in rows]
    print_json(results[0] if len(results) == 1 else {"results": results})


def _print_table(rows: list[SweepRow], sweep: Sweep) -> None:
    from closcast.sim.sweep import trees_differ

    several, with_tree = rows[0].samples > 1, trees_differ(rows)
    columns: dict[str, Callable[[SweepRow], str]] = {
        "down": lambda row: row.down,
        "ranks": lambda row: f"{row.ranks:,}",
        "hosts": lambda row: row.hosts,
        "size": lambda row: format_size(row.size),
        "algorithm": lambda row: f"auto: {row.chosen}" if row.algorithm == "auto" else row.chosen,
        "encoding": lambda row: ": ".join(dict.fromkeys([row.asked_encoding, row.encoding])),
        "tree": lambda row: row.tree * with_tree,
        "budget": lambda row: f"{row.flow_budget:,}" if row.flow_budget else "",
        "mean time" if several else "time": lambda row: format_time(row.seconds),
        "99th": lambda row: format_time(row.p99_seconds) if several else "",
        "lower bound": lambda row: format_time(row.lower_bound_seconds),
        "link bytes": lambda row: format_size(row.link_bytes),
        "steps": lambda row: f"{row.steps:,}",
    }
    print_table(rows, columns)
    if not sweep.pipelined:
        click.echo("Each step ends in a barrier; --pipelined takes them out.")


def _print_jobs(rows: list[TimelineRow]) -> None:
    from closcast.sim.sweep import trees_differ

    with_tree = trees_differ(rows)
    print_table(
        rows,
        {
            "load": lambda row: f"{row.load * 100:g}%" if row.load else "",
            "down": lambda row: row.down,
            "algorithm": lambda row: "" if row.algorithm == "auto" else row.algorithm,
            "encoding": lambda row: row.asked_encoding,
            "tree": lambda row: row.tree * with_tree,
            "budget": lambda row: f"{row.flow_budget:,}" if row.flow_budget else "",
            "mean time": lambda row: format_time(row.seconds),
            "99th": lambda row: format_time(row.p99_seconds),
            "link bytes": lambda row: format_size(row.link_bytes),
            "peak flows": lambda row: f"{row.peak_flows:,}" if row.peak_flows else "",
            "refused": lambda row: f"{row.refused:,}",
            "jobs carried by": lambda row: counted(row.carried),
        },
    )
