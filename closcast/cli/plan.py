"""`closcast plan`: rules for a fabric and its groups, offline, checked by the packet walk."""

from __future__ import annotations

import gc
from collections import Counter, defaultdict
from dataclasses import asdict
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.options import (
    ENCODING_HELP,
    damaged_fabric,
    down_options,
    json_option,
    planning_options,
    print_json,
    progress,
)
from closcast.cli.plan_sweep import PlanRow, document, draw, print_rows
from closcast.cli.results import ResultFiles, csv_option, plot_option, swept
from closcast.errors import ClosCastError, InputError
from closcast.rules.options import LEAST, Options

if TYPE_CHECKING:
    from closcast.rules.check.audit import Audit
    from closcast.rules.plan.offline import Plan

_REFUSALS_SHOWN = 5
_LARGE = 10_000


def _budget(text: str) -> int | str:
    if text != LEAST and not (text.isdecimal() and int(text)):
        raise click.BadParameter(f"{text!r} is neither a number from 1 up nor {LEAST}")
    return text if text == LEAST else int(text)


@click.command()
@click.argument("fabric")
@click.argument("groups")
@swept("--encoding", "encodings", str, "NAME", ENCODING_HELP)
@swept(
    "--flow-budget",
    "flow_budgets",
    _budget,
    "N",
    f"The most flow entries on any switch; {LEAST} finds the least at which every group fits.",
)
@partial(planning_options, without=("encoding", "flow_budget"))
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
@csv_option
@plot_option
@json_option
def plan(
    fabric: str,
    groups: str,
    encodings: list[str],
    flow_budgets: list[int | str | None],
    options: Options,
    down: str,
    seed: int,
    export: Path | None,
    report: Path | None,
    sample: int | None,
    csv_file: Path | None,
    plot_file: Path | None,
    as_json: bool,
) -> None:
    """Fit the GROUPS file into FABRIC's switches, offline, and check the rules.

    Exits with 1 if a group is refused. Several encodings or budgets make a sweep, with a row for
    each pair, in which a refusal is only a result.

    \b
    Example:
      closcast workload fattree:k=8 --groups 1000 > groups.json
      closcast plan fattree:k=8 groups.json --flow-budget 100 --export rules
    """
    from closcast.fabric import load_groups
    from closcast.report import check_report
    from closcast.rules.export import check_export
    from closcast.rules.plan import offline as planning

    pairs = product(encodings or [str(options.encoding)], flow_budgets or [None])
    cases = [asdict(options) | {"encoding": name, "flow_budget": budget} for name, budget in pairs]
    if len(cases) > 1 and (export or report):
        raise InputError("--export and --report take one encoding and one budget")
    # A plan is millions of objects and no garbage, which the collector would read again and again.
    if gc.isenabled():
        gc.disable()
        click.get_current_context().call_on_close(gc.enable)
    network, files = damaged_fabric(fabric, down, seed), ResultFiles(csv_file, plot_file)
    files.check(PlanRow)
    if report:
        check_report(report)
    if export:
        check_export(export, inputs=[groups])
    wanted, title = load_groups(groups, network), f"{Path(groups).name} on {Path(fabric).name}"

    def solve(case: dict[str, Any]) -> tuple[Plan, Audit]:
        with progress("planning", len(wanted)) as planned:
            made = planning.plan(network, wanted, progress=planned, **case)
        with progress("checking") as walked:
            return made, made.audit(sample=sample, seed=seed, progress=walked)

    if len(cases) > 1:
        rows = [_row(*solve(case)) for case in cases]
        show = partial(print_json, document(rows)) if as_json else partial(print_rows, rows)
        files.write(rows, partial(draw, rows, title), show)
        return
    result, audit = solve(cases[0])
    if export and audit.ok:
        result.export(export)
    if report:
        from closcast.report import write_report

        with progress("drawing") as drawn:
            write_report(report, result.planner, title, drawn)
    summary, rows = _summary(result, audit), [PlanRow.of(result, audit)]
    text = _text(summary, seed, is_least=LEAST in flow_budgets)
    show = partial(print_json, summary) if as_json else partial(click.echo, text)
    files.write(rows, partial(draw, rows, title), show)
    if len(wanted) > _LARGE:
        _abandon(result, wanted)
    _fail_if_unfit(result, audit)


def _abandon(*objects: object) -> None:
    """Leave these for the process's end to free, which spares it seconds of taking them apart."""
    cycle = list(objects)
    cycle.append(cycle)
    gc.freeze()


def _row(result: Plan, audit: Audit) -> PlanRow:
    gc.collect()  # The plan before this one.
    _fail_if_wrong(audit)
    return PlanRow.of(result, audit)


def _summary(result: Plan, audit: Audit) -> dict[str, Any]:
    encodings = Counter(map(result.planner.encoding, result.groups))
    return {
        "groups": len(result.groups) + len(result.refused),
        "refused": len(result.refused),
        "refusals": dict(result.refused),
        "encodings": dict(encodings.most_common()),
        "flow_budget": result.options.flow_budget,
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


def _text(summary: dict[str, Any], seed: int, *, is_least: bool) -> str:
    kinds = [*summary["encodings"].items(), ("refused", summary["refused"])]
    counts = ["missed", "duplicates", "strays", *(["unreachable"] * bool(summary["unreachable"]))]
    walked = f"a sample with seed {seed}" if summary["sampled"] else "one from each sender"
    budget = summary["flow_budget"]
    least = f"{budget:,}" if budget else "none would do: the switches' own limits are too tight"
    lines = [
        *[f"least budget   {least}"] * is_least,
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


def _fail_if_wrong(audit: Audit) -> None:
    if not audit.ok:
        raise ClosCastError("\n  ".join(["the rules are wrong:", *audit.faults]))


def _fail_if_unfit(result: Plan, audit: Audit) -> None:
    _fail_if_wrong(audit)
    if result.refused:
        reasons = list(islice(result.refused.values(), _REFUSALS_SHOWN))
        if len(result.refused) > _REFUSALS_SHOWN:
            reasons.append("... (--json lists them all)")
        total = len(result.groups) + len(result.refused)
        headline = f"refused {len(result.refused):,} of {total:,} groups:"
        raise ClosCastError("\n  ".join([headline, *reasons]))
