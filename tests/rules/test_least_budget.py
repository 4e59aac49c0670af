"""`--flow-budget least`: the figure fits, and no smaller one does."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

import closcast
from closcast.cli.main import main
from closcast.fabric import Fabric, fabric_document, load_fabric, write_groups
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan.planner import Planner

SPEC = "fattree:k=4"
FABRIC = load_fabric(SPEC)


def workload(count, senders="members"):
    return list(tenant_groups(FABRIC, count, "scattered", senders=senders)) if count else []


def fits(groups, budget, **options):
    try:
        return not closcast.plan(FABRIC, groups, flow_budget=budget, **options).refused
    except closcast.RefusedError:
        return False


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(groups, *arguments, fabric=SPEC):
        with open("groups.json", "w") as file:
            write_groups(groups, file)
        command = ["plan", fabric, "groups.json", *arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    ("count", "senders", "encoding"),
    [(0, "one", "auto"), (8, "members", "auto"), (12, "one", "exact"), (12, "one", "bitmap")],
)
def test_it_is_the_least_of_all_budgets(count, senders, encoding):
    groups = workload(count, senders)
    found = closcast.plan(FABRIC, groups, flow_budget="least", encoding=encoding)
    least = found.options.flow_budget
    assert not found.refused
    assert found.audit().ok
    assert [n for n in range(1, least + 1) if fits(groups, n, encoding=encoding)] == [least]


def test_it_looks_past_budgets_that_do_not_fit_to_a_poorer_style(monkeypatch):
    """The groups are made to need more entries than the way up leaves, up to a budget of 40."""
    load, groups = Planner.load, workload(3)

    def stingy(fabric, groups, options, progress):
        planner = load(fabric, groups, options, progress)
        if planner.base.layout.style.way_up and (options.flow_budget or 40) < 40:
            planner.refused["any"] = "does not fit"
        return planner

    least = next(budget for budget in range(1, 40) if fits(groups, budget))
    monkeypatch.setattr(Planner, "load", stingy)
    assert closcast.plan(FABRIC, groups, flow_budget="least").options.flow_budget == least


def test_it_takes_few_plans(monkeypatch):
    load, budgets = Planner.load, []

    def counted(fabric, groups, options, progress):
        budgets.append(options.flow_budget)
        return load(fabric, groups, options, progress)

    monkeypatch.setattr(Planner, "load", counted)
    found = closcast.plan(FABRIC, workload(150, "one"), flow_budget="least", encoding="exact")
    assert found.options.flow_budget > 64
    assert len(set(budgets)) == len(budgets) <= 16


def test_the_command_names_it_and_exports_that_plan(run, tmp_path):
    groups = workload(8)
    least = json.loads(run(groups, "--flow-budget", "least", "--json").stdout)["flow_budget"]
    text = run(groups, "--flow-budget", "least", "--export", "rules")
    assert (text.exit_code, text.stdout.splitlines()[0]) == (0, f"least budget   {least}")
    assert (tmp_path / "rules" / "groups.json").exists()
    given = run(groups, "--flow-budget", str(least))
    assert (given.exit_code, "least" in given.stdout) == (0, False)
    assert run(groups, "--flow-budget", str(least - 1)).exit_code == 1


def test_a_sweep_finds_it_for_each_encoding(run):
    groups, flags = workload(8), ("--flow-budget", "least,90", "--encoding", "exact,bitmap")
    rows = json.loads(run(groups, *flags, "--json").stdout)["results"]
    assert [row["flow_budget"] for row in rows[1::2]] == [90, 90]
    for row, encoding in zip(rows[::2], ("exact", "bitmap"), strict=True):
        assert row["refused"] == 0
        assert not fits(groups, row["flow_budget"] - 1, encoding=encoding)


def test_it_names_none_if_a_switch_of_its_own_is_too_small(run, tmp_path):
    switches = [replace(switch, flow_budget=14) for switch in FABRIC.switches]
    small = Fabric(switches, FABRIC.hosts, FABRIC.links, FABRIC.shape)
    (tmp_path / "small.json").write_text(json.dumps(fabric_document(small)))
    result = run(workload(12), "--flow-budget", "least", fabric="small.json")
    assert (result.exit_code, "least budget   none would do" in result.stdout) == (1, True)
    assert "has a flow budget of 14" in result.stderr


@pytest.mark.parametrize("budget", ["lest", "0", "-3", "1.5"])
def test_another_word_is_refused(run, budget):
    result = run([], "--flow-budget", budget)
    assert (result.exit_code, "nor least" in result.stderr) == (2, True)
    with pytest.raises(closcast.InputError, match="a flow budget is a number"):
        closcast.plan(FABRIC, [], flow_budget=budget)
