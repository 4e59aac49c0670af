"""`closcast bench`: time a collective, as nccl-tests does."""

from __future__ import annotations

import os
from typing import Any

import click

from closcast.cli.options import SIZE, json_option, print_json
from closcast.errors import ClosCastError, InputError

LARGEST = 1 << 36


def _names(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",")))


@click.command(context_settings={"show_default": True})
@click.argument("collective")
@click.option("-b", "--minbytes", "smallest", type=SIZE, help="The first size.  [default: 1M]")
@click.option("-e", "--maxbytes", "largest", type=SIZE, help="The last size.  [default: the first]")
@click.option(
    "-f",
    "--stepfactor",
    "factor",
    type=click.IntRange(2),
    default=2,
    metavar="N",
    help="From one size to the next.",
)
@click.option(
    "-n",
    "--iterations",
    type=click.IntRange(1),
    default=20,
    metavar="N",
    help="Timed calls at each size.",
)
@click.option(
    "-w", "--warmup", type=click.IntRange(0), default=5, metavar="N", help="Calls before those."
)
@click.option(
    "-d",
    "--dtype",
    type=click.Choice(["int8", "uint8", "int32", "int64", "float16", "float32", "float64"]),
    default="float32",
    metavar="TYPE",
    help="int8, uint8, int32, int64, float16, float32 or float64.",
)
@click.option(
    "-o",
    "--op",
    type=click.Choice(["sum", "product", "min", "max"]),
    default="sum",
    help="The reduction.",
)
@click.option(
    "-r", "--root", type=click.IntRange(0), default=0, metavar="RANK", help="Where there is one."
)
@click.option(
    "--algorithm",
    "algorithms",
    multiple=True,
    default=["auto"],
    callback=_names,
    metavar="A,B",
    help="closcast's algorithms: auto, names, or file.py:name.",
)
@click.option(
    "--backend",
    "backends",
    multiple=True,
    default=["closcast"],
    callback=_names,
    metavar="A,B",
    help="Any of closcast, gloo and mpi.",
)
@json_option
def bench(
    smallest: int | None,
    largest: int | None,
    factor: int,
    algorithms: list[str],
    backends: list[str],
    as_json: bool,
    **how: Any,
) -> None:
    """Time COLLECTIVE over a range of sizes, and check its results.

    Start it as every rank of a job: with `closcast run`, torchrun, mpirun or srun. COLLECTIVE is
    broadcast, reduce, allreduce, allgather, reduce-scatter, alltoall, gather, scatter or barrier.
    A size is the whole buffer's.

    \b
    Example:
      closcast run --lab leafspine:spines=2,leaves=2,hosts=2,rate=20Mbit -- \\
        closcast bench broadcast -b 16K -e 256K -f 4 -n 3 -w 1 --backend closcast,gloo
    """
    from closcast.agent.launch import read_launch
    from closcast.agent.world import World
    from closcast.bench.measure import Trial
    from closcast.bench.sweep import HEADING, line, sweep
    from closcast.collectives import Call, Layout

    trial = Trial(**{**how, "collective": how["collective"].replace("_", "-")})
    Call(trial.collective, Layout.flat(1))  # Refuses a wrong name before any rank is awaited.
    if unknown := set(backends) - {"closcast", "gloo", "mpi"}:
        raise InputError(f"unknown backend {min(unknown)!r}: choose from closcast, gloo, mpi")
    sizes = [0] if trial.collective == "barrier" else _sizes(smallest, largest, factor)
    with World(read_launch(os.environ)) as world:
        if trial.root >= world.size:
            raise InputError(f"root {trial.root} is not one of the ranks 0 to {world.size - 1}")
        speaks, rows = world.rank == 0, []
        if speaks:
            click.echo(f"# {trial.collective} on {world.size} ranks\n{HEADING}", err=as_json)
        for row in sweep(world, trial, sizes, backends, algorithms):
            rows.append(row)
            if speaks:
                click.echo(line(row), err=as_json)
    if speaks and as_json:
        print_json({"collective": trial.collective, "ranks": world.size, "rows": rows})
    if speaks and any(row["wrong"] for row in rows):
        raise ClosCastError("some results were wrong")


def _sizes(smallest: int | None, largest: int | None, factor: int) -> list[int]:
    first = min(1 << 20, LARGEST if largest is None else largest) if smallest is None else smallest
    last = first if largest is None else largest
    if not first <= last <= LARGEST:
        raise InputError(f"sizes must rise from -b to -e, up to 64G, unlike {first} to {last}")
    sizes = [first]
    while (following := sizes[-1] * factor or 1) <= last:
        sizes.append(following)
    return sizes
