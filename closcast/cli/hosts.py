"""`--hosts`: the options that put a command's job on real machines."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click
from click.core import ParameterSource

from closcast.errors import ClosCastError, InputError

hosts_option = click.option("--hosts", metavar="A,B,C", help="Start the ranks on these, by ssh.")
multicast_option = click.option(
    "--multicast", is_flag=True, help="Without a daemon: pick a group on this LAN, and try it."
)
_OF_ANY_JOB = ("hosts", "multicast", "env", "command", "ranks", "keep_going")


def or_on_hosts(in_lab: Callable[..., None]) -> Callable[..., None]:
    """Gives `closcast run` its other place to run."""

    @hosts_option
    @multicast_option
    @click.option("--env", multiple=True, metavar="NAME", help="Pass this variable to the hosts.")
    @wraps(in_lab)
    def run(hosts: str | None, multicast: bool, env: Sequence[str], **rest: Any) -> None:
        context = click.get_current_context()
        if hosts is None:
            if rest["fabric"] is None:
                context.fail("say where to run: --lab FABRIC or --hosts A,B,C")
            if multicast or env:
                context.fail("--multicast and --env go with --hosts")
            return in_lab(**rest)
        for option in context.command.params:
            given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
            if given and option.name not in _OF_ANY_JOB:
                context.fail(f"{option.opts[0]} is for a lab, and does not go with --hosts")
        if unset := [name for name in env if name not in os.environ]:
            raise InputError(
                f"--env takes a variable's name, and {unset[0].split('=')[0]} is unset"
            )
        variables = {name: os.environ[name] for name in env}
        variables |= {"CLOSCAST_GROUP": "auto"} if multicast else {}
        _run(hosts, rest["ranks"], rest["command"], variables, rest["keep_going"])

    return run


def _run(
    listed: str, count: int | None, command: Sequence[str], env: dict[str, str], keep_going: bool
) -> None:
    from closcast.remote import RemoteJob, parse_hosts

    hosts = parse_hosts(listed)
    count = count or len(hosts)
    with RemoteJob([hosts[rank * min(count, len(hosts)) // count] for rank in range(count)]) as job:
        if absent := job.unreachable():
            raise ClosCastError("\n".join(f"cannot reach {h}: {why}" for h, why in absent.items()))
        job.start(command, env)
        failures = job.wait(keep_going=keep_going)
    for rank, why in failures.items():
        raise ClosCastError(f"rank {rank} on {job.ranks[rank]}: {why}")
