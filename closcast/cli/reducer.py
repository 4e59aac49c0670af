"""`closcast reducer`."""

import logging
import signal
import sys

import click

from closcast.cli.daemon import api_option
from closcast.errors import InputError
from closcast.fabric.units import parse_size

LEAST_MEMORY = 16 << 20


@click.command()
@api_option
@click.option(
    "--interface",
    metavar="NAME",
    envvar="CLOSCAST_INTERFACE",
    help="The interface on the fabric. By default, the one that has a reducer's address.",
)
@click.option(
    "--memory",
    metavar="SIZE",
    default="2GiB",
    show_default=True,
    help="The most for all jobs' buffers together. A job that would need more goes without.",
)
def reducer(api: str, interface: str | None, memory: str) -> None:
    """Add for the jobs that the daemon gives this host.

    Run it on each host that has `reducer: true` in the fabric file. Jobs then use it by themselves.

    \b
    Example:
      closcast reducer --api 10.0.0.250:8653
    """
    if (size := parse_size(memory)) < LEAST_MEMORY:
        raise InputError(f"--memory {memory} serves no job: give it at least 16MiB")
    from closcast.agent.reducers.service import Reducer
    from closcast.client import Client

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Reducer(Client(api, timeout=10), interface, size).run()
