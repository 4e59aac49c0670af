"""`closcast group`: add, change and list a daemon's groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.daemon import asks_daemon, print_table
from closcast.cli.options import print_json
from closcast.fabric.names import some
from closcast.fabric.units import format_rate, format_rough_rate

if TYPE_CHECKING:
    from closcast.api import GroupInfo
    from closcast.client import Client


@click.group()
def group() -> None:
    """Manage a daemon's groups. A change returns once the switches have confirmed it.

    \b
    Example:
      closcast group add weights --senders h1 --receivers h2-h8
    """


@group.command()
@click.argument("name")
@click.option("--receivers", metavar="HOSTS", multiple=True, help="Such as h2,h5-h8.")
@click.option("--senders", metavar="HOSTS", multiple=True, help="By default, any host may send.")
@click.option("--address", metavar="IP", help="By default, the daemon picks one.")
@click.option("--weight", type=float, default=1, help="Heavier groups get scarce entries first.")
@click.option("--rate", metavar="RATE", help="Reserve this on every link, such as 9Gbit.")
@click.option("--apart-from", metavar="GROUP", help="Share no link or upper switch with it.")
@click.option("--private", is_flag=True, help="Allow no copy to a host outside the group.")
@click.option("--source-specific", is_flag=True, help="Carry only its one sender's packets.")
@click.option("--source-address", metavar="IP", help="Carry only this source, behind the senders.")
@click.option("--exact", is_flag=True, help="Under prefix, give it exact rules if they fit.")
@click.option("--lease", type=float, metavar="SECONDS", help="Remove it then, unless renewed.")
@asks_daemon
def add(client: Client, as_json: bool, senders: Sequence[str], **fields: Any) -> None:
    """Add the group NAME, or replace it.

    \b
    Example:
      closcast group add weights --senders h1 --receivers h2,h5-h8
    """
    _print_group(client.add_group(senders=senders or None, **fields), as_json)


@group.command()
@click.argument("name", metavar="GROUP")
@asks_daemon
def remove(client: Client, as_json: bool, name: str) -> None:
    """Remove a group, given by its name or address.

    \b
    Example:
      closcast group remove weights
    """
    client.remove_group(name)
    print_json({"removed": name}) if as_json else click.echo(f"{name} is removed.")


@group.command()
@click.argument("name", metavar="GROUP")
@click.argument("hosts", nargs=-1, required=True)
@asks_daemon
def join(client: Client, as_json: bool, name: str, hosts: Sequence[str]) -> None:
    """Add receivers to a group.

    \b
    Example:
      closcast group join weights h3 h9-h12
    """
    _print_group(client.join(name, *hosts), as_json)


@group.command()
@click.argument("name", metavar="GROUP")
@click.argument("hosts", nargs=-1, required=True)
@asks_daemon
def leave(client: Client, as_json: bool, name: str, hosts: Sequence[str]) -> None:
    """Take receivers out of a group.

    \b
    Example:
      closcast group leave weights h3
    """
    _print_group(client.leave(name, *hosts), as_json)


@group.command("list")
@asks_daemon
def list_groups(client: Client, as_json: bool) -> None:
    """List every group, with its encoding and cost.

    \b
    Example:
      closcast group list
    """
    groups = client.groups()
    print_json({"groups": groups}) if as_json else print_groups(groups)


@group.command()
@click.argument("name", metavar="GROUP")
@asks_daemon
def show(client: Client, as_json: bool, name: str) -> None:
    """Show one group, given by its name or address.

    \b
    Example:
      closcast group show weights
    """
    _print_group(client.group(name), as_json)


def print_groups(groups: Sequence[GroupInfo]) -> None:
    headings = "group", "address", "origin", "encoding", "cost", "entries", "receivers"
    if any(info.get("rate") or info.get("measured") for info in groups):
        rows = ((*_row(info), _rate(info) or "-", _measured(info) or "-") for info in groups)
        print_table((*headings, "rate", "measured"), rows)
    else:
        print_table(headings, map(_row, groups))


def _rate(info: GroupInfo) -> str | None:
    return format_rate(rate) if (rate := info.get("rate")) else None


def _measured(info: GroupInfo) -> str | None:
    if (measured := info.get("measured")) is None:
        return None
    return format_rough_rate(measured) + " (shared)" * info["shared"]


def _row(info: GroupInfo) -> Sequence[object]:
    placed = info["encoding"] or "refused", f"{info['cost']:g}", info["entries"]
    return info["name"], info["address"], info["origin"], *placed, some(info["receivers"])


def _print_group(info: GroupInfo, as_json: bool) -> None:
    if as_json:
        print_json(info)
        return
    facts = {
        "address": info["address"],
        "senders": "any host" if info["senders"] is None else ", ".join(info["senders"]),
        "receivers": ", ".join(info["receivers"]) or "none",
        "cut off": ", ".join(info["unreachable"]),
        "refused": info["refused"],
        "encoding": info["encoding"],
        "cost": f"{info['cost']:g} link crossings for a packet",
        "entries": str(info["entries"]),
        "weight": f"{info['weight']:g}",
        "rate": _rate(info),
        "measured": _measured(info),
        "apart from": info.get("apart_from"),
        "private": info["private"] and "yes",
        "source-specific": info["source_address"] or (info["source_specific"] and "yes"),
        "lease": info["lease"] and f"{info['lease']:g} s",
        "origin": info["origin"],
    }
    print_table(("group", info["name"]), (fact for fact in facts.items() if fact[1]))
