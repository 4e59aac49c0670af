"""The operator's commands: `status`, `trace`, `drain` and `undrain`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from closcast.cli.daemon import asks_daemon, print_table
from closcast.cli.group import print_groups
from closcast.cli.options import print_json
from closcast.fabric.names import some
from closcast.fabric.units import format_rough_rate

if TYPE_CHECKING:
    from closcast.api import Direction, GroupInfo, Status, SwitchStatus, Trace
    from closcast.client import Client

_ROWS_SHOWN = 40


@click.command()
@click.option("--fabric", is_flag=True, help="Print the fabric, given or discovered, as a file.")
@click.option("--links", is_flag=True, help="Print each direction's reserved and measured rate.")
@asks_daemon
def status(client: Client, as_json: bool, fabric: bool, links: bool) -> None:
    """Show each switch's occupancy, each group's encoding and cost, and what is wrong.

    \b
    Example:
      closcast status --api unix:/run/closcast/api.sock
    """
    if fabric and links:
        raise click.UsageError("give --fabric or --links, not both")
    if links:
        print_json({"links": client.links()}) if as_json else _print_links(client.links())
        return
    if fabric:
        print_json(client.fabric())
        return
    state = client.status()
    # The list would wait for a daemon that is loading or planning.
    groups = client.groups() if state["encoding"] and not state.get("age") else []
    if as_json:
        print_json({**state, "group_list": groups})
        return
    click.echo(_headline(state) + "\n")
    print_table(("switch", "state", "flows", "group entries"), map(_switch_row, state["switches"]))
    if groups:
        click.echo()
        print_groups(sorted(groups, key=_traffic, reverse=True)[:_ROWS_SHOWN])
    if len(groups) > _ROWS_SHOWN:
        click.echo(f"and {len(groups) - _ROWS_SHOWN:,} more: see `closcast group list`")
    if state["learned"]:
        click.echo()
        print_table(("host", "learned addresses"), _learned(state))
    if warnings := _warnings(state):
        click.echo("\n" + "\n".join(warnings))


@click.command()
@click.argument("group")
@click.option("--from", "sender", metavar="HOST", required=True, help="The host that sends.")
@click.option("--source", metavar="IP", help="An address behind that host, in place of its own.")
@asks_daemon
def trace(client: Client, as_json: bool, group: str, sender: str, source: str | None) -> None:
    """Follow a packet to GROUP rule by rule, and say why each host does or does not get it.

    GROUP may also be any other address, or a host.

    \b
    Example:
      closcast trace weights --from h1
    """
    result = client.trace(group, sender, source)
    print_json(result) if as_json else _print_trace(result)


@click.command()
@click.argument("target")
@asks_daemon
def drain(client: Client, as_json: bool, target: str) -> None:
    """Move all traffic off a switch or a link (A-B) without loss, or say who would be cut off.

    \b
    Example:
      closcast drain spine1
    """
    client.drain(target)
    print_json({"drained": target}) if as_json else click.echo(f"{target} carries no traffic.")


@click.command()
@click.argument("target")
@asks_daemon
def undrain(client: Client, as_json: bool, target: str) -> None:
    """Let a drained switch or link carry traffic again.

    \b
    Example:
      closcast undrain spine1
    """
    client.undrain(target)
    print_json({"undrained": target}) if as_json else click.echo(f"{target} is back in use.")


def _traffic(group: GroupInfo) -> float:
    return group.get("rate") or group.get("measured") or 1000 * group["weight"]


def _print_links(directions: list[Direction]) -> None:
    def row(one: Direction) -> tuple[str, ...]:
        rates = one["rate"], one["reserved"], one["measured"]
        texts = ("-" if rate is None else format_rough_rate(rate) for rate in rates)
        return one["link"], one["sender"], one["receiver"], *texts

    print_table(("link", "from", "to", "rate", "reserved", "measured"), map(row, directions))


def _headline(state: Status) -> str:
    switches = state["switches"]
    connected = sum(switch["state"] != "absent" for switch in switches)
    encodings = ", ".join(f"{count:,} {name}" for name, count in state["encodings"].items())
    return (
        f"{'ready' if state['ready'] else 'not ready'}: {connected} of {len(switches)} switches "
        f"connected; hosts: {state['hosts']:,}; groups: {encodings or 'none'}"
    )


def _switch_row(switch: SwitchStatus) -> tuple[str, ...]:
    flows = _share(switch["flows"], switch["flow_budget"])
    entries = _share(switch["group_entries"], switch["group_budget"])
    return switch["name"], switch["state"], flows, entries


def _learned(state: Status) -> list[tuple[str, str]]:
    behind: dict[str, list[str]] = {}
    for learned in state["learned"]:
        behind.setdefault(learned["host"], []).append(learned["ip"] or learned["mac"])
    rows = [(host, some(addresses)) for host, addresses in behind.items()]
    rest = [(f"and {len(rows) - _ROWS_SHOWN:,} more", "see `closcast status --json`")]
    return rows[:_ROWS_SHOWN] + rest * (len(rows) > _ROWS_SHOWN)


def _share(used: int, budget: int | None) -> str:
    return f"{used:,}" if budget is None else f"{used:,} of {budget:,}"


def _warnings(state: Status) -> list[str]:
    unused: dict[str, list[str]] = {}
    for link in state["links"]:
        unused.setdefault(link["state"], []).append(link["link"])
    unused["drained"] = state["drained"]
    lacking: dict[str, list[str]] = {}
    for switch in state["switches"]:
        for lack in switch["lacks"]:
            lacking.setdefault(lack, []).append(switch["name"])
    return [
        *(f"{kind}: {some(names)}" for kind, names in unused.items() if names),
        *(f"no {lack}: {some(names)}" for lack, names in lacking.items()),
        *(f"cut off from {name}: {some(hosts)}" for name, hosts in state["unreachable"].items()),
        *(f"refused: {name}: {reason}" for name, reason in state["refused"].items()),
        *["ARP is relayed, so hosts need the daemon to find each other"]
        * state["arp_needs_daemon"],
        *[f"the daemon is busy planning: this is how things stood {state.get('age')} s ago"]
        * bool(state.get("age")),
        *(f"problem: {problem}" for problem in state["problems"]),
    ]


def _print_trace(result: Trace) -> None:
    sender, what = f"{result['sender']} ({result['source']})", result["note"] or result["group"]
    click.echo(f"{sender} sends to {result['address']} ({what})\n")
    for hop in result["hops"]:
        onward = ", ".join(hop["to"]) or "dropped"
        click.echo(f"{hop['switch']}, in at port {hop['in_port']} -> {onward}")
        for rule in hop["rules"]:
            click.echo(f"    {rule}")
    alike: dict[tuple[int, str], list[str]] = {}
    for verdict in sorted(result["hosts"], key=lambda verdict: -verdict["copies"]):
        alike.setdefault((verdict["copies"], verdict["why"]), []).append(verdict["host"])
    click.echo()
    print_table(("hosts", "copies", "why"), ((some(h), *key) for key, h in alike.items()))
