"""`closcast plan`: rules for a fabric and its groups, offline, checked by the packet walk."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import count, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.options import (
    ENCODING_HELP,
    TREE_HELP,
    damaged_fabric,
    down_options,
    json_option,
    planning_options,
    print_json,
    progress,
)
from closcast.cli.plan_failures import FailureRanking, Series
from closcast.cli.plan_summary import describe, summarise
from closcast.cli.plan_sweep import PlanRow, document, draw, print_rows
from closcast.cli.results import ResultFiles, csv_option, plot_option, swept
from closcast.errors import ClosCastError, InputError
from closcast.rules.options import LEAST, Options

if TYPE_CHECKING:
    from closcast.fabric import Fabric, Group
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
@swept("--algorithm", "algorithms", str, "NAME", TREE_HELP)
@swept(
    "--flow-budget",
    "flow_budgets",
    _budget,
    "N",
    f"The most flow entries on any switch; {LEAST} finds the least at which every group fits.",
)
@partial(planning_options, without=("encoding", "algorithm", "flow_budget"))
@down_options
@click.option(
    "--fail-each",
    type=click.Choice(["link", "switch"]),
    multiple=True,
    help="Try each link between switches failed, or each switch above the leaves.",
)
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
    algorithms: list[str],
    flow_budgets: list[int | str | None],
    options: Options,
    down: str,
    seed: int,
    fail_each: tuple[str, ...],
    export: Path | None,
    report: Path | None,
    sample: int | None,
    csv_file: Path | None,
    plot_file: Path | None,
    as_json: bool,
) -> None:
    """Fit the GROUPS file into FABRIC's switches, offline, and check the rules.

    Exits with 1 if a group is refused. Several encodings, tree algorithms or budgets make a sweep,
    with a row for each case, in which a refusal is only a result. --fail-each makes a row for each
    single failure, the worst first, and exits with 1 if any of them refuses a group.

    \b
    Example:
      closcast workload fattree:k=8 --groups 1000 > groups.json
      closcast plan fattree:k=8 groups.json --flow-budget 100 --export rules
      closcast plan fattree:k=8 groups.json --flow-budget 100 --fail-each switch
    """
    from closcast.fabric import load_groups
    from closcast.fabric.failures import single_failures
    from closcast.report import check_report
    from closcast.rules.export import check_export
    from closcast.rules.plan import offline as planning

    cases = _cases(options, encoding=encodings, algorithm=algorithms, flow_budget=flow_budgets)
    if len(cases) > 1 and (export or report):
        raise InputError("--export and --report take one encoding, one algorithm and one budget")
    if fail_each and (export or report):
        raise InputError("--export and --report take one plan: use --down, not --fail-each")
    # A plan is millions of objects and no garbage, which the collector would read again and again.
    if gc.isenabled():
        gc.disable()
        click.get_current_context().call_on_close(gc.enable)
    network, files = damaged_fabric(fabric, down, seed), ResultFiles(csv_file, plot_file)
    failures = [each for kind in fail_each for each in single_failures(network, kind).items()]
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

    if failures:
        check = partial(planning.Plan.audit, sample=sample, seed=seed)
        outcome = _try_each(network, wanted, dict(failures), cases, check)
        show = partial(print_json, outcome.document()) if as_json else partial(outcome.print)
        files.write(outcome.rows, partial(outcome.draw, title), show)
        outcome.fail_if_refused()
        return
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
    summary, rows = summarise(result, audit), [PlanRow.of(result, audit)]
    text = describe(result, summary, seed, is_least=LEAST in flow_budgets)
    show = partial(print_json, summary) if as_json else partial(click.echo, text)
    files.write(rows, partial(draw, rows, title), show)
    if len(wanted) > _LARGE:
        _abandon(result, wanted)
    _fail_if_unfit(result, audit)


def _cases(options: Options, **values: Sequence[Any]) -> list[dict[str, Any]]:
    """The options with each combination of the given values. A slip in one waits for no plan."""
    from closcast.rules.route.encodings import find_encoding
    from closcast.trees import find_algorithm

    for name in values["encoding"]:
        find_encoding(name)
    for name in values["algorithm"]:
        find_algorithm(name)
    given = {field: some for field, some in values.items() if some}
    return [
        asdict(options) | dict(zip(given, each, strict=True)) for each in product(*given.values())
    ]


def _try_each(
    fabric: Fabric,
    groups: Sequence[Group],
    failures: Mapping[str, frozenset[int]],
    cases: Sequence[dict[str, Any]],
    check: Callable[[Plan], Audit],
) -> FailureRanking:
    """Plan afresh for each failure. No failure changes an address, so those are chosen first."""
    from closcast.rules.plan import offline as planning

    series, done = [], count(1)
    with progress("failures", len(cases) * len(failures)) as tried:
        for case in cases:
            made = planning.plan(fabric, groups, **case)
            addressed = [made.planner.groups.get(group.name, group) for group in groups]
            before, rows = _row(made, check(made)), []
            for name, links in failures.items():
                try:
                    made = planning.plan(fabric.with_down(fabric.down | links), addressed, **case)
                    rows.append(_row(made, check(made), name))
                except ClosCastError as error:
                    raise ClosCastError(f"with {name} down: {error}") from error
                tried(next(done))
            series.append(Series(before, rows, case["flow_budget"] == LEAST))
    return FailureRanking(series, fabric)


def _abandon(*objects: object) -> None:
    """Leave these for the process's end to free, which spares it seconds of taking them apart."""
    cycle = list(objects)
    cycle.append(cycle)
    gc.freeze()


def _row(result: Plan, audit: Audit, down: str = "") -> PlanRow:
    gc.collect()  # The plan before this one.
    _fail_if_wrong(audit)
    return PlanRow.of(result, audit, down)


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
