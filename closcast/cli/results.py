"""What the commands that sweep share: options of several values, tables, CSV files and plots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from closcast.errors import InputError
from closcast.outputs.files import PLOT, check_output
from closcast.outputs.tables import csv_mark, write_csv

R = TypeVar("R")
FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_PICTURES = (".png", ".svg", ".pdf")

csv_option = click.option("--csv", "csv_file", type=FILE, help="Write the results here.")
plot_option = click.option(
    "--plot", "plot_file", type=FILE, help="Draw them here: .png, .svg or .pdf."
)


def swept(flag: str, name: str, each: Any, metavar: str, text: str) -> Callable[..., Any]:
    """An option that takes several values: with commas between them, or by being repeated."""

    def split(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[Any]:
        items = (item.strip() for values in given for item in values.split(","))
        parse = click.types.convert_type(each)
        return list(dict.fromkeys(parse(item, option, context) for item in items))

    return click.option(
        flag, name, multiple=True, callback=split, metavar=f"{metavar},...", help=text
    )


budgets_option = swept(
    "--flow-budget", "flow_budgets", click.IntRange(1), "N", "The most flow entries on any switch."
)


class ResultFiles(NamedTuple):
    csv: Path | None
    plot: Path | None

    def check(self, row_type: type) -> None:
        if self.csv:
            check_output(self.csv, csv_mark(row_type))
        if self.plot and self.plot.suffix.lower() not in _PICTURES:
            raise InputError(f"{self.plot}: a plot's name must end in {', '.join(_PICTURES)}")
        if self.plot:
            check_output(self.plot, PLOT)

    def write(
        self, rows: Sequence[Any], draw: Callable[[Path], None], show: Callable[[], None]
    ) -> None:
        """Files come first, since `| head` cuts printing short. If they fail, it still prints."""
        try:
            if self.csv:
                write_csv(self.csv, rows)
            if self.plot:
                draw(self.plot)
        finally:
            show()


def print_table(rows: Sequence[R], columns: Mapping[str, Callable[[R], str]]) -> None:
    """A column that is empty in every row is left out."""
    cells = [[name, *map(cell, rows)] for name, cell in columns.items() if any(map(cell, rows))]
    widths = [max(map(len, column)) for column in cells]
    for line in zip(*cells, strict=True):
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
