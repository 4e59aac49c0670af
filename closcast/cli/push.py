"""`closcast push`: copy a file or a folder to every host of a job."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from closcast.cli.options import json_option, print_json, progress
from closcast.errors import InputError
from closcast.fabric.units import format_size

if TYPE_CHECKING:
    from closcast.copying import PushReport


@click.command()
@click.argument("source")
@click.argument("dest")
@click.option("-L", "--follow-links", is_flag=True, help="Copy what links point to, not the links.")
@json_option
def push(source: str, dest: str, follow_links: bool, as_json: bool) -> None:
    """Copy rank 0's file or folder SOURCE to DEST on every host, by multicast.

    Start it as every rank of a job: with `closcast run`, torchrun, mpirun or srun. Only the blocks
    that some host lacks are sent, so a second run resumes or updates. DEST may hold {host} and
    {rank}. Nothing is deleted. Exits with 1 if any copy failed.

    \b
    Example:
      closcast run --lab leafspine:spines=2,leaves=2,hosts=2 -- \\
        closcast push README.md 'copies/{host}/'
    """
    from closcast.agent.world import join
    from closcast.copying.session import fill_in, push_among

    fill_in(dest, "host", 0)
    with join() as world, ExitStack() as bar:
        advance = None if world.rank else bar.enter_context(progress("bytes pushed"))

        def show(report: PushReport) -> None:
            bar.close()
            _show(report, as_json)

        try:
            report = push_among(world, source, dest, follow_links, advance, show)
        except InputError:
            if world.rank:  # Rank 0 says why.
                raise SystemExit(2) from None
            raise
    if report.problems:
        raise SystemExit(1)


def _show(report: PushReport, as_json: bool) -> None:
    for line in (*report.notes, *report.problems):
        click.echo(f"closcast: {line}", err=True)
    if as_json:
        print_json({"ok": not report.problems, **asdict(report)})
        return
    whole = sum(not copy.problem for copy in report.copies)
    hosts = whole if whole == len(report.copies) else f"{whole} of {len(report.copies)}"
    click.echo(
        f"{report.files:,} file{'s' * (report.files != 1)} of {format_size(report.bytes)} on "
        f"{hosts} host{'s' * (len(report.copies) != 1)}: sent {format_size(report.sent)} in "
        f"{report.seconds:.1f} s"
    )
