"""The `closcast` command: finds subcommands lazily, and turns errors into exit codes."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

import click

from closcast.errors import ClosCastError, InputError

COMMANDS = {
    "bench": "closcast.cli.bench:bench",
    "drain": "closcast.cli.operate:drain",
    "fabric": "closcast.cli.fabric:fabric",
    "group": "closcast.cli.group:group",
    "plan": "closcast.cli.plan:plan",
    "sim": "closcast.cli.sim:sim",
    "status": "closcast.cli.operate:status",
    "trace": "closcast.cli.operate:trace",
    "tree": "closcast.cli.tree:tree",
    "undrain": "closcast.cli.operate:undrain",
    "workload": "closcast.cli.workload:workload",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*COMMANDS, *entry_points(group="closcast.commands").names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = COMMANDS.get(cmd_name) or next(
            (point.value for point in entry_points(group="closcast.commands", name=cmd_name)), None
        )
        return resolve_name(target) if target else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing:
            from closcast.fabric.names import suggest

            ctx.fail(f"no command {args[0]!r}{suggest(args[0], known)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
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
