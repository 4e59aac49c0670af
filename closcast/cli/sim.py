"""`closcast sim`: time collectives on a model of a fabric."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.options import (
    PERCENT,
    RATE,
    SIZE,
    TIME,
    json_option,
    overflow_option,
    print_json,
    progress,
    seed_option,
)
from closcast.errors import InputError
from closcast.fabric import load_fabric, parse_hosts
from closcast.fabric.units import format_size, format_time

if TYPE_CHECKING:
    from closcast.sim.sweep import Row, Sweep

_COUNT = click.IntRange(min=1)
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_PICTURES = (".png", ".svg", ".pdf")


def _swept(flag: str, name: str, each: Any, metavar: str, text: str) -> Callable[..., Any]:
    """An option that takes several values: with commas between them, or by being repeated."""

    def split(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[Any]:
        items = (item.strip() for values in given for item in values.split(","))
        parse = click.types.convert_type(each)
        return list(dict.fromkeys(parse(item, option, context) for item in items))

    return click.option(
        flag, name, multiple=True, callback=split, metavar=f"{metavar},...", help=text
    )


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
@_swept(
    "--algorithm",
    "algorithms",
    str,
    "NAME",
    "auto (default), a name, file.py:name, or all.",
)
@_swept("--size", "sizes", SIZE, "BYTES", "The whole buffer, as in nccl-tests; 1M by default.")
@_swept("--ranks", "ranks", _COUNT, "N", "In each job; by default, enough to fill the hosts.")
@_swept("--encoding", "encodings", str, "NAME", "Of multicast: as for plan, or optimal.")
@click.option(
    "--down",
    "downs",
    multiple=True,
    metavar="LINKS",
    help="Failed links: A-B,C-D or 5%. Repeat it to sweep.",
)
@click.option("--hosts", metavar="HOSTS", help="Use only these, such as h1-h4,h9.")
@_count("--ranks-per-host", "Ranks that share each host and its memory.")
@_count("--jobs", "Jobs that run at once, on different hosts.", 1)
@_choice("--placement", "packed contiguous scattered every", "Which hosts a job gets.")
@_count("--trials", "Repeat with other failures and placements.", 1)
@click.option("--root", type=click.IntRange(min=0), default=0, metavar="RANK", help="0 by default.")
@click.option(
    "--slices",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Pieces in a pipeline; by default it goes by size.",
)
@_choice("--routing", "minimal valiant adaptive", "The last two are for a dragonfly.")
@_count("--flow-budget", "The most flow entries on any switch.")
@click.option("--over-cover", is_flag=True, help="Under prefix, fewer copies and some strays.")
@overflow_option
@_choice("--nic", "ideal onload offload", "Sets the next four, which can also be given.")
@click.option("--latency", type=TIME, help="Added to each message; 1us by default.")
@click.option("--core-cost", type=TIME, help="Of a rank's core, for each message.")
@click.option("--nic-cost", type=TIME, help="Of a host's NIC, for each message.")
@click.option("--copy-rate", type=RATE, help="Of a core that copies memory.")
@click.option("--overhead", type=PERCENT, default="0", help="Packet headers, on top of the data.")
@click.option("--pipelined", is_flag=True, help="As agents run: no barrier between steps.")
@click.option("--check", "checked", is_flag=True, help="First prove each schedule right.")
@click.option("--csv", "csv_file", type=_FILE, help="Write the results here.")
@click.option("--plot", "plot_file", type=_FILE, help="Draw them here: .png, .svg or .pdf.")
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
    """
    from closcast.sim.sweep import write_csv

    for file in filter(None, (csv_file, plot_file)):
        if not file.parent.is_dir():
            raise InputError(f"{file}: there is no folder {file.parent}")
    if plot_file and plot_file.suffix.lower() not in _PICTURES:
        raise InputError(f"{plot_file}: a plot's name must end in {', '.join(_PICTURES)}")
    sweep = _sweep(source, given)
    rows = _run(sweep)
    # The files come first, since `| head` cuts printing short. If they fail, it still prints.
    try:
        if csv_file:
            with _writing(csv_file):
                write_csv(csv_file, rows)
        if plot_file:
            from closcast.sim.plot import write_plot

            with _writing(plot_file):
                write_plot(plot_file, rows, f"{sweep.collective} on {source}")
    finally:
        (_print_json if as_json else _print_table)(rows, sweep)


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


def _run(sweep: Sweep) -> list[Row]:
    """A sweep counts its runs. A lone run, which can be long too, counts its steps."""
    runs = sweep.runs()
    counted, done = "runs" if runs > 1 else "steps", count(1)
    with progress(f"simulated {counted}", runs if runs > 1 else None) as report:
        return sweep.run(lambda what: report(next(done)) if what == counted else None)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


def _print_json(rows: list[Row], sweep: Sweep) -> None:
    results = [asdict(row) | {"pipelined": sweep.pipelined} for row in rows]
    print_json(results[0] if len(results) == 1 else {"results": results})


def _print_table(rows: list[Row], sweep: Sweep) -> None:
    several = rows[0].samples > 1
    columns: dict[str, Callable[[Row], str]] = {
        "down": lambda row: row.down,
        "ranks": lambda row: f"{row.ranks:,}",
        "hosts": lambda row: row.hosts,
        "size": lambda row: format_size(row.size),
        "algorithm": lambda row: f"auto: {row.chosen}" if row.algorithm == "auto" else row.chosen,
        "encoding": lambda row: row.encoding,
        "mean time" if several else "time": lambda row: format_time(row.seconds),
        "99th": lambda row: format_time(row.p99_seconds) if several else "",
        "lower bound": lambda row: format_time(row.lower_bound_seconds),
        "link bytes": lambda row: format_size(row.link_bytes),
        "steps": lambda row: f"{row.steps:,}",
    }
    cells = [[name, *map(cell, rows)] for name, cell in columns.items() if any(map(cell, rows))]
    widths = [max(map(len, column)) for column in cells]
    for line in zip(*cells, strict=True):
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
    if not sweep.pipelined:
        click.echo("Each step ends in a barrier; --pipelined takes them out.")
