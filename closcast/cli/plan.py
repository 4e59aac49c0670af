"""`closcast plan`: rules for a fabric and its groups, offline, checked by the packet walk."""

from __future__ import annotations

import gc
from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.options import (
    damaged_fabric,
    down_options,
    json_option,
    planning_options,
    print_json,
    progress,
)
from closcast.errors import ClosCastError, InputError
from closcast.rules import Options

if TYPE_CHECKING:
    from closcast.rules.check.audit import Audit
    from closcast.rules.plan.offline import Plan

_REFUSALS_SHOWN = 5
_LARGE = 10_000


@click.command()
@click.argument("fabric")
@click.argument("groups")
@planning_options
@down_options
@click.option(
    "--export",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each switch's files for ovs-ofctl, and groups.json with every address.",
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an HTML report.",
)
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Check at most N packets; by default, what takes seconds.",
)
@json_option
def plan(
    fabric: str,
    groups: str,
    options: Options,
    down: str,
    seed: int,
    export: Path | None,
    report: Path | None,
    sample: int | None,
    as_json: bool,
) -> None:
    """Fit the GROUPS file into FABRIC's switches, offline, and check the rules.

    Exits with 1 if a group is refused.

    \b
    Example:
      closcast workload fattree:k=8 --groups 1000 > groups.json
      closcast plan fattree:k=8 groups.json --flow-budget 100 --export rules
    """
    from closcast.fabric import load_groups
    from closcast.rules.plan import offline as planning

    # A plan is millions of objects and no garbage, which the collector would read again and again.
    if gc.isenabled():
        gc.disable()
        click.get_current_context().call_on_close(gc.enable)
    network = damaged_fabric(fabric, down, seed)
    _spare_inputs([fabric, groups], [report, export and export / "groups.json"])
    wanted = load_groups(groups, network)
    with progress("planning", len(wanted)) as planned:
        result = planning.plan(network, wanted, progress=planned, **asdict(options))
    with progress("checking") as walked:
        audit = result.audit(sample=sample, seed=seed, progress=walked)
    if export and audit.ok:
        result.export(export)
    if report:
        from closcast.report import write_report

        with progress("drawing") as drawn:
            title = f"{Path(groups).name} on {Path(fabric).name}"
            write_report(report, result.planner, title, drawn)
    summary = _summary(result, audit)
    if as_json:
        print_json(summary)
    else:
        click.echo(_text(summary, seed))
    if len(wanted) > _LARGE:
        _abandon(result, wanted)
    _fail_if_unfit(result, audit)


def _abandon(*objects: object) -> None:
    """Leave these for the process's end to free, which spares it seconds of taking them apart."""
    cycle = list(objects)
    cycle.append(cycle)
    gc.freeze()


def _spare_inputs(inputs: list[str], outputs: list[Path | None]) -> None:
    for output in outputs:
        if output and output.resolve() in {Path(name).resolve() for name in inputs}:
            raise InputError(f"{output} is an input, and would be overwritten: write elsewhere")


def _summary(result: Plan, audit: Audit) -> dict[str, Any]:
    encodings = Counter(map(result.planner.encoding, result.groups))
    return {
        "groups": len(result.groups) + len(result.refused),
        "refused": len(result.refused),
        "refusals": dict(result.refused),
        "encodings": dict(encodings.most_common()),
        "max_flows": result.max_flows,
        "max_group_entries": result.max_group_entries,
        "tiers": _tiers(result),
        **asdict(audit),
        "seconds": result.seconds,
    }


def _tiers(result: Plan) -> list[dict[str, Any]]:
    members = defaultdict(list)
    for switch, tier in zip(result.fabric.switches, result.fabric.tiers, strict=False):
        members[tier].append(result.tables[switch.name])
    return [
        {
            "tier": tier,
            "switches": len(tables),
            "mean_flows": sum(len(table.rules) for table in tables) / len(tables),
            "max_flows": max(len(table.rules) for table in tables),
            "max_group_entries": max(len(table.groups) for table in tables),
        }
        for tier, tables in sorted(members.items())
    ]


def _text(summary: dict[str, Any], seed: int) -> str:
    kinds = [*summary["encodings"].items(), ("refused", summary["refused"])]
    counts = ["missed", "duplicates", "strays", *(["unreachable"] * bool(summary["unreachable"]))]
    walked = f"a sample with seed {seed}" if summary["sampled"] else "one from each sender"
    lines = [
        f"groups         {summary['groups']:,}: " + ", ".join(f"{n:,} {k}" for k, n in kinds),
        f"traffic ratio  {summary['traffic_ratio']:.3f} (unicast: {summary['unicast_ratio']:.3f})",
        f"packets        {summary['packets']:,} walked, {walked}",
        "delivery       " + ", ".join(f"{summary[count]:,} {count}" for count in counts),
        f"planned in     {summary['seconds']:.2f} s",
        "",
        "tier  switches  mean flows  most flows  most group entries",
    ]
    lines += [
        "{tier:>4}  {switches:>8,}  {mean_flows:>10,.0f}  {max_flows:>10,}  "
        "{max_group_entries:>18,}".format(**tier)
        for tier in summary["tiers"]
    ]
    return "\n".join(lines)


def _fail_if_unfit(result: Plan, audit: Audit) -> None:
    if not audit.ok:
        raise ClosCastError("\n  ".join(["the rules are wrong:", *audit.faults]))
    if result.refused:
        reasons = list(islice(result.refused.values(), _REFUSALS_SHOWN))
        if len(result.refused) > _REFUSALS_SHOWN:
            reasons.append("... (--json lists them all)")
        total = len(result.groups) + len(result.refused)
        headline = f"refused {len(result.refused):,} of {total:,} groups:"
        raise ClosCastError("\n  ".join([headline, *reasons]))
