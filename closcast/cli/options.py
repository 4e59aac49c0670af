"""What the commands share: their common options, JSON output, and progress on standard error."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from closcast.errors import InputError
from closcast.fabric import Fabric, load_fabric, parse_down, units
from closcast.rules.options import OVERFLOWS, Options

if TYPE_CHECKING:
    Command = Callable[..., Any]

_QUIET_SECONDS = 5


def _quantity(name: str, parse: Callable[[Any], float]) -> Callable[[Any], float]:
    """A Click type, whose name is what `--help` shows."""

    def convert(value: Any) -> float:
        try:
            return parse(value)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    convert.__name__ = name
    return convert


SIZE = _quantity("size", units.parse_size)
RATE = _quantity("rate", units.parse_rate)
PERCENT = _quantity("percent", units.parse_percent)
TIME = _quantity("time", units.parse_time)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
seed_option = click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    show_default=True,
    help="Seeds every random choice.",
)


def down_options(command: Command) -> Command:
    """Adds `down` and `seed`, for `damaged_fabric`."""
    text = "Failed links and switches, such as A-B,C; or a share of the links between switches: 5%."
    return failures_option("--down", text)(seed_option(command))


def failures_option(flag: str, text: str) -> Callable[[Command], Command]:
    """Repeating it is the same as a list with commas."""

    def join(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str:
        return ",".join(filter(None, given))

    return click.option(flag, metavar="LINKS", multiple=True, callback=join, help=text)


def damaged_fabric(source: str, down: str, seed: int) -> Fabric:
    fabric = load_fabric(source)
    return fabric.with_down(parse_down(fabric, down, seed))


def _planning_option(field: str, text: str, **settings: Any) -> Callable[[Command], Command]:
    default = getattr(Options(), field)
    flag = f"--{field.replace('_', '-')}"
    return click.option(flag, default=default, show_default=bool(default), help=text, **settings)


def _count(least: int, most: int | None = None) -> dict[str, Any]:
    return {"type": click.IntRange(least, most), "metavar": "N"}


ENCODING_HELP = "auto, exact, bitmap, prefix, merge, header, or file.py:name."
TREE_HELP = "default, peel, optimal, networkx, or file.py:name."
_PLANNING: dict[str, tuple[str, dict[str, Any]]] = {
    "encoding": (ENCODING_HELP, {"metavar": "NAME"}),
    "algorithm": (TREE_HELP, {"metavar": "NAME"}),
    "flow_budget": ("The most flow entries on any switch.", _count(1)),
    "group_budget": ("The most group entries on any switch.", _count(0)),
    "overflow": (
        "What becomes of a group that does not fit; merge allows strays.",
        {"type": click.Choice(OVERFLOWS)},
    ),
    "multicast_only": ("Share the switches: no unicast, ARP or catch-all rule.", {"is_flag": True}),
    "relay_arp": (
        "Flood no ARP; then hosts need the daemon to find each other.",
        {"is_flag": True},
    ),
    "first_table": ("The first OpenFlow table to use.", _count(0, 254)),
    "table_count": ("How many tables to use; all by default.", _count(1, 255)),
    "first_priority": ("The lowest priority to use.", _count(0, 2**16 - 1)),
    "first_group_id": ("The lowest OpenFlow group id to use.", _count(0, 2**32 - 256)),
    "address_pool": ("Where groups without an address get theirs.", {"metavar": "CIDR"}),
    "label_range": ("Under prefix, the addresses that are labels.", {"metavar": "CIDR"}),
    "over_cover": ("Under prefix, send fewer copies and allow strays.", {"is_flag": True}),
}

overflow_option = _planning_option("overflow", _PLANNING["overflow"][0], **_PLANNING["overflow"][1])
algorithm_option = _planning_option("algorithm", _PLANNING["algorithm"][0], metavar="NAME")


def planning_options(command: Command, without: Collection[str] = ()) -> Command:
    """Adds a flag for each field of `Options`, and passes them on as one argument, `options`."""
    flags = {field: flag for field, flag in _PLANNING.items() if field not in without}

    @wraps(command)
    def gathered(*args: Any, **kwargs: Any) -> Any:
        options = Options(**{field: kwargs.pop(field) for field in flags})
        return command(*args, options=options, **kwargs)

    decorated: Command = gathered
    for field, (text, settings) in reversed(flags.items()):
        decorated = _planning_option(field, text, **settings)(decorated)
    return decorated


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives `report(done)` or `report(done, total)`. A terminal gets a bar, a log a rare line."""
    if not sys.stderr.isatty():
        yield _progress_lines(label, total)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda done, total=total: bar.update(task, completed=done, total=total)


def _progress_lines(label: str, total: int | None) -> Callable[..., None]:
    last = time.monotonic()

    def report(done: int, total: int | None = total) -> None:
        nonlocal last
        if time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            click.echo(f"{label}: {done:,}" + (f" of {total:,}" if total else ""), err=True)

    return report
