"""`closcast serve`, whose flags become a `Config`, and `closcast copy-state`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.api import DEFAULT_ADDRESS
from closcast.cli.options import json_option, planning_options, print_json

from .settings import DaemonSettings

if TYPE_CHECKING:
    from closcast.api import Difference

FIRST_GROUP_ID = 32_768
"""Group entries have no cookie, so ours are known by their ids. People number theirs from 1."""

_FILE = click.Path(dir_okay=False, path_type=Path)
_ANY_SECONDS = {"type": click.FloatRange(0, 86_400), "metavar": "SECONDS"}
_SECONDS = {"type": click.FloatRange(0.1, 30_000), "metavar": "SECONDS"}
_COUNT = {"type": click.IntRange(min=1), "metavar": "N"}


def _setting(name: str, text: str, kind: dict[str, Any]) -> Callable[[Any], Any]:
    default = getattr(DaemonSettings(), name)
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, default=default, show_default=True, help=text, **kind)


@click.command(context_settings={"default_map": {"first_group_id": FIRST_GROUP_ID}})
@click.argument("fabric", required=False)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:6653",
    show_default=True,
    help="Where OpenFlow switches connect.",
)
@click.option(
    "--api",
    metavar="ADDRESS",
    multiple=True,
    default=[DEFAULT_ADDRESS],
    show_default=True,
    help="HOST:PORT, unix:PATH, or fd:N for an inherited socket. May be repeated.",
)
@click.option(
    "--state",
    metavar="FILE|URL",
    help="Keep groups in this SQLite file, at postgresql://... to share them with a standby, or "
    "`none` to forget them. By default, in a file under ~/.local/state/closcast.",
)
@click.option("--groups", type=_FILE, help="A groups file. SIGHUP reloads it, and FABRIC.")
@click.option("--dry-run", is_flag=True, help="Print what would change, write nothing, and exit.")
@planning_options
@_setting("group_id_count", "How many group ids are ours, from the first.", _COUNT)
@click.option("--app", "apps", metavar="FILE", multiple=True, help="An os-ken application to run.")
@click.option("--token-file", type=_FILE, help="Holds the API's token; or set CLOSCAST_TOKEN.")
@click.option("--tls-key", type=_FILE, help="Our private key, for TLS with the switches.")
@click.option("--tls-cert", type=_FILE, help="Our certificate.")
@click.option("--tls-ca", type=_FILE, help="The authority that signs the switches' certificates.")
@click.option(
    "--target",
    type=click.Choice(["openflow", "p4runtime"]),
    default="openflow",
    show_default=True,
    help="What the switches speak.",
)
@click.option("--p4runtime", type=_FILE, help="Names each P4Runtime switch's address.")
@_setting("switch_timeout", "How long to wait for a switch that is not connected.", _ANY_SECONDS)
@_setting("flap_hold", "The longest that a flapping link is held down.", _ANY_SECONDS)
@_setting("poll", "How often to read tables back; 0 for never, and no probes.", _ANY_SECONDS)
@_setting("query_interval", "The time between IGMP general queries.", _SECONDS)
@_setting("leave_time", "The time from an IGMP leave to pruning.", _SECONDS)
@_setting(
    "querier_address",
    "The source of IGMP queries; by default, one near each host.",
    {"type": IPv4Address, "metavar": "IP"},
)
@_setting("groups_per_port", "The most groups that one port may join by IGMP and MLD.", _COUNT)
@_setting("addresses_per_port", "The most addresses that are learned behind one port.", _COUNT)
@_setting("address_age", "Forget a learned address that is silent for so long.", _SECONDS)
@_setting("packet_rate", "The most trapped frames of a kind a second from one port.", _COUNT)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    help="At debug, every IGMP change is logged too.",
)
@json_option
def serve(log_level: str, as_json: bool, state: str | None, **given: Any) -> None:
    """Run the daemon for the switches of FABRIC, or discover them if there is none.

    Once it listens, it prints its addresses as one line of JSON. It logs to standard error.

    \b
    Example:
      closcast serve fabric.yaml --flow-budget 1000
    """
    import asyncio
    import gc
    import logging

    # Most of what is imported and loaded lasts, so collections would find little.
    gc.set_threshold(20_000, 10, 100)

    from .config import Config

    settings = DaemonSettings(
        **{field.name: given.pop(field.name) for field in fields(DaemonSettings)}
    )
    config = Config(settings=settings, state=None if state == "none" else state, **given)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=log_level.upper())
    for library in "uvicorn", "os_ken", "asyncio":
        logging.getLogger(library).setLevel("DEBUG" if log_level == "debug" else "WARNING")
    if not state:
        config = config.with_default_state()
        logging.getLogger("closcast").info("the state file is %s", config.state)

    from . import daemon

    if not settings.dry_run:
        asyncio.run(daemon.serve(config))
    elif as_json:
        print_json({"differences": asyncio.run(daemon.dry_run(config))})
    else:
        _print_differences(asyncio.run(daemon.dry_run(config)))


@click.command("copy-state")
@click.argument("source")
@click.argument("target")
@json_option
def copy_state(source: str, target: str, as_json: bool) -> None:
    """Copy a daemon's state between a file and PostgreSQL. TARGET must be empty.

    Stop the daemon first, or what it does afterwards is not in the copy.

    \b
    Example:
      closcast copy-state closcast.db postgresql://closcast@db/closcast
    """
    from .state import store

    name, groups = store.copy_state(source, target)
    if as_json:
        print_json({"groups": groups})
    else:
        click.echo(f"Copied {groups:,} group{'s' * (groups != 1)} to {name}.")


def _print_differences(differences: list[Difference]) -> None:
    for difference in differences:
        click.echo(f"{difference['switch']}:")
        for line in difference["extra"]:
            click.echo(f"- {line}")
        for line in difference["missing"]:
            click.echo(f"+ {line}")
    if not differences:
        click.echo("Nothing would change.")
