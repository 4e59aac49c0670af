"""What the commands that ask a daemon share: its address, and plain tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import click

from closcast.api import DEFAULT_ADDRESS
from closcast.cli.options import json_option

api_option = click.option(
    "--api",
    metavar="ADDRESS",
    envvar="CLOSCAST_API",
    default=DEFAULT_ADDRESS,
    show_default=True,
    help="The daemon's HOST:PORT or unix:PATH, or several with commas; or set CLOSCAST_API.",
)


def asks_daemon(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--api` and `--json`, and passes a `client`."""

    @api_option
    @json_option
    @wraps(command)
    def connected(api: str, **arguments: Any) -> None:
        from closcast.client import Client

        command(client=Client(api), **arguments)

    return connected


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut or wrapped, so that `grep` finds whole names."""
    from rich.cells import cell_len, set_cell_size

    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(set_cell_size, line, widths)).rstrip())
