"""The `closcast` command: finds subcommands lazily, and turns errors into exit codes."""

import os
import sys
from functools import cache
from pkgutil import resolve_name
from typing import Any

import click

from closcast.errors import ClosCastError, InputError
from closcast.fabric.names import suggest

COMMANDS = {
    "bench": "closcast.cli.bench:bench",
    "drain": "closcast.cli.operate:drain",
    "fabric": "closcast.cli.fabric:fabric",
    "group": "closcast.cli.group:group",
    "plan": "closcast.cli.plan:plan",
    "push": "closcast.cli.push:push",
    "reducer": "closcast.cli.reducer:reducer",
    "sim": "closcast.cli.sim:sim",
    "status": "closcast.cli.operate:status",
    "trace": "closcast.cli.operate:trace",
    "tree": "closcast.cli.tree:tree",
    "undrain": "closcast.cli.operate:undrain",
    "workload": "closcast.cli.workload:workload",
}


@cache
def _all_commands() -> dict[str, str]:
    """The daemon's and the lab's come as entry points, since the library imports neither."""
    # Reading these is slow, so a command of the library's own does without.
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group="closcast.commands")} | COMMANDS


def _flush() -> None:
    """Meet a full disk here, and not as Python exits, which would say so in its own words."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_all_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = COMMANDS.get(cmd_name) or _all_commands().get(cmd_name)
        if not target and not ctx.resilient_parsing:
            ctx.fail(f"no command {cmd_name!r}{suggest(cmd_name, _all_commands())}")
        return resolve_name(target) if target else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush()
        except ClosCastError as error:
            click.echo(f"closcast: {error}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except BrokenPipeError:
            raise  # Click ends quietly, as befits `closcast ... | head`.
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(f"closcast: {place}{error.strerror or error}", err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="closcast", message="%(package)s %(version)s")
def main() -> None:
    """Multicast that fits a datacenter fabric's switches, and collectives that use it.

    \b
    Example:
      closcast demo
    """
