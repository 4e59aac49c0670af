"""`closcast push`: copy a file or a folder to every host of a job."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from closcast.cli.hosts import hosts_option, multicast_option
from closcast.cli.options import json_option, print_json, progress
from closcast.fabric.units import format_size

if TYPE_CHECKING:
    from closcast.copying import PushReport

STARTING = 30.0
"""Seconds that a rank may take to start, once ssh has reached its host."""


@click.command()
@click.argument("source")
@click.argument("dest")
@click.option("-L", "--follow-links", is_flag=True, help="Copy what links point to, not the links.")
@click.option("--keep", is_flag=True, help="Leave earlier pushes' files that SOURCE no longer has.")
@click.option("--base", metavar="OLD", help="The version that the hosts hold: send the difference.")
@hosts_option
@multicast_option
@json_option
def push(
    source: str,
    dest: str,
    follow_links: bool,
    keep: bool,
    base: str | None,
    hosts: str | None,
    multicast: bool,
    as_json: bool,
) -> None:
    """Copy rank 0's file or folder SOURCE to DEST on every host, sending it once.

    Start it as every rank of a job, with `closcast run`, torchrun, mpirun or srun; or once, here,
    with --hosts. Only what some host lacks is sent, so a second run resumes or updates. A folder
    changes at once, and loses the files of earlier pushes that SOURCE no longer has. DEST may hold
    {host} and {rank}. Exits with 1 if any copy failed.

    \b
    Example:
      closcast run --lab leafspine:spines=2,leaves=2,hosts=2 -- \\
        closcast push README.md 'copies/{host}/'
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would slow the start.
    with ExitStack() as stack:
        job = None
        if hosts is not None:  # First, so that ssh connects while the rest is imported.
            from closcast.remote import RemoteJob, parse_hosts

            job = stack.enter_context(RemoteJob(parse_hosts(hosts)))
        from closcast.agent.launch import read_launch
        from closcast.copying.meeting import meet_and_push
        from closcast.copying.order import PushOrder, begin_reading
        from closcast.copying.session import RefusalError

        order, opened = PushOrder(source, dest, follow_links, keep=keep, base=base), None
        env = {"CLOSCAST_GROUP": os.environ.get("CLOSCAST_GROUP") or "auto"} if multicast else {}
        if job:
            opened = begin_reading(order)
            env = job.start(["closcast", "push", "--", source, dest], env, with_caller=True)
            order = replace(order, hosts=job.ranks, unreachable=job.unreachable())
        launch = read_launch({**os.environ, **env})
        if job:
            launch = replace(launch, patience=min(launch.timeout, STARTING))
        bar = stack.enter_context(ExitStack())

        def show(report: PushReport) -> None:
            bar.close()
            _show(report, as_json)

        advance = None if launch.rank else bar.enter_context(progress("bytes pushed"))
        try:
            report = meet_and_push(launch, replace(order, progress=advance, on_report=show), opened)
        except RefusalError:
            if launch.rank:  # Rank 0 says why.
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
    total = sum(1 + len(copy.shared_with) for copy in report.copies)
    whole = sum(1 + len(copy.shared_with) for copy in report.copies if not copy.problem)
    removed = max((copy.removed for copy in report.copies), default=0)
    click.echo(
        f"{_count(report.files, 'file')} of {format_size(report.bytes)} on "
        f"{f'{whole} of ' * (whole < total)}{_count(total, 'host')}: "
        f"sent {format_size(report.sent)} by {'multicast' if report.multicast else 'unicast'} "
        f"in {report.seconds:.1f} s"
        + f", and removed {_count(removed, 'old file')}"
        * (removed > 0)
    )


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
