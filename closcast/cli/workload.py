"""`closcast workload`: writes a groups file of tenants' groups."""

import sys
from collections.abc import Callable, Iterable, Iterator

import click

from closcast.cli.options import progress, seed_option
from closcast.fabric import Group, load_fabric, write_groups
from closcast.fabric.workload import ADDRESSES, PLACEMENTS, SENDERS, tenant_groups

MAX_GROUPS = 3_000_000
"""About as many as a groups file of the largest size holds."""


@click.command()
@click.argument("source", metavar="FABRIC")
@click.option(
    "--groups",
    "count",
    type=click.IntRange(0, MAX_GROUPS),
    metavar="N",
    default=1000,
    show_default=True,
    help="How many groups.",
)
@click.option(
    "--placement",
    type=click.Choice(PLACEMENTS),
    default="pod",
    show_default=True,
    help="A tenant fills whole leaves, or random hosts of a pod, or random hosts anywhere.",
)
@click.option(
    "--senders",
    type=click.Choice(SENDERS),
    default="one",
    show_default=True,
    help="One member sends, or every member as in a job, or any host as after IGMP joins.",
)
@click.option(
    "--addresses",
    type=click.Choice(ADDRESSES),
    default="chosen",
    show_default=True,
    help="The planner chooses the addresses, or the file gives consecutive ones.",
)
@seed_option
@click.option(
    "--json/--jsonl",
    "as_json",
    default=True,
    help="One JSON document (the default), or JSON Lines.",
)
def workload(
    source: str, count: int, placement: str, senders: str, addresses: str, seed: int, as_json: bool
) -> None:
    """Print a groups file for a cloud of 3,000 tenants.

    Tenants and their groups have the sizes of the Elmo workload.

    \b
    Example:
      closcast workload fattree:k=8 --groups 1000 --placement pod --seed 1 > groups.json
    """
    fabric = load_fabric(source)
    groups = tenant_groups(fabric, count, placement, seed, senders=senders, addresses=addresses)
    with progress("writing groups", count) as report:
        write_groups(_reporting(groups, report), sys.stdout, lines=not as_json, version=1)
    sys.stdout.flush()  # So that a full disk is our error, and not the interpreter's as it exits.


def _reporting(groups: Iterable[Group], report: Callable[[int], None]) -> Iterator[Group]:
    for done, group in enumerate(groups):
        if done % 1000 == 0:
            report(done)
        yield group
