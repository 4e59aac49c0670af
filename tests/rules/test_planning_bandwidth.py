"""What `closcast plan` says of links, rates, pairs and failures."""

import csv
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from closcast.cli.main import main
from closcast.fabric import Group, fabric_from_document, load_fabric, load_groups, write_groups
from closcast.fabric.failures import parse_down, single_failures
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan import offline

SPEC = "leafspine:spines=2,leaves=3,hosts=2,rate=10Gbit"
FABRIC = load_fabric(SPEC)
A = Group("a", ("h3",), ("h1",), rate="6Gbit")
B = Group("b", ("h4",), ("h2",), rate="3Gbit", apart_from="a")
HEAVY = replace(B, rate=6e9, apart_from=None)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(groups, *arguments, spec=SPEC):
        with open("groups.json", "w") as file:
            write_groups(groups, file)
        command = ["plan", spec, "groups.json", *arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return run


def test_a_plan_has_its_fullest_link_beside_the_bound(run):
    made = offline.plan(FABRIC, [A, B])
    assert (made.fullest.traffic, made.fullest.bound) == pytest.approx((6e9, 4.5e9))
    assert (made.most_reserved.reserved, made.sharing, made.cut_off) == (6e9, {}, {})
    assert "6Gbit, 60% of 10Gbit (lower bound: 4.5Gbit)" in run([A, B]).stdout
    document = json.loads(run([A, B], "--json").stdout)
    keys = "fullest_traffic", "fullest_bound", "fullest_rate", "reserved", "sharing", "cut_off"
    assert [document[key] for key in keys] == [6e9, 4.5e9, 1e10, 6e9, 0, 0]
    sender, receiver = document["fullest_link"].split("-")
    port = FABRIC.port(
        node := FABRIC.index[sender], dict(FABRIC.adjacent[node])[FABRIC.index[receiver]]
    )
    assert made.walk("h1", "a").copies[sender, port] == 1


def test_a_hosts_link_may_be_the_most_reserved(run):
    text = run([replace(A, receivers=("h2",)), Group("c", ("h2",), ("h3",), rate=1e9)]).stdout
    assert "most reserved  leaf1 to h2: 7Gbit, 70% of 10Gbit" in text
    assert "1Gbit, 10% of 10Gbit" in text


def test_the_fullest_link_is_sought_once(run, monkeypatch):
    calls, fullest = [], offline.Planner.fullest
    monkeypatch.setattr(offline.Planner, "fullest", lambda p: calls.append(p) or fullest(p))
    assert (run([A], "--csv=out.csv").exit_code, len(calls)) == (0, 1)


def test_a_sweep_has_the_fullest_link_in_its_rows_and_plot(run, tmp_path):
    result = run([A, B], "--encoding=auto,exact", "--json", "--plot=out.svg")
    rows = json.loads(result.stdout)["results"]
    assert [(row["fullest_traffic"], row["fullest_bound"]) for row in rows] == [(6e9, 4.5e9)] * 2
    assert "lower bound" in (tmp_path / "out.svg").read_text()


def test_a_pair_that_a_failure_brings_together_is_told(run):
    result = run([A, B], "--down=spine1")
    assert (result.exit_code, "a and b share spine2" in result.stdout) == (0, True)
    document = json.loads(run([A, B], "--down=spine1", "--json").stdout)
    assert document["sharing_pairs"] == [{"groups": ["a", "b"], "share": ["spine2"]}]


@pytest.mark.parametrize(
    "down", [["leaf2"], ["spine1,leaf2-spine2"], ["leaf2-spine1", "leaf2-spine2"]]
)
def test_every_down_counts_and_those_cut_off_are_named(run, down):
    result = run([A, B], *(f"--down={each}" for each in down))
    assert "no live path leads from a sender to h3, h4\n" in result.stdout
    assert "groups affected: a, b\n" in result.stdout
    assert result.exit_code == 0


def test_tree_and_sim_drop_no_down_either():
    downs = ["--down=spine1", "--down=leaf3-spine2", "--json"]
    tree = CliRunner().invoke(main, ["tree", SPEC, "--source=h1", "--receivers=h3", *downs])
    assert len(json.loads(tree.stdout)["down"]) == 4
    sim = CliRunner().invoke(main, ["sim", "broadcast", SPEC, *downs])
    assert [row["down"] for row in json.loads(sim.stdout)["results"]] == ["spine1", "leaf3-spine2"]


def test_each_link_fails_in_turn_and_the_worst_comes_first(run, tmp_path):
    result = run([A, HEAVY], "--fail-each=link", "--json", "--csv=out.csv", "--plot=out.svg")
    document = json.loads(result.stdout)
    rows = document["results"]
    assert [row["refused"] for row in rows] == [1, 1, 1, 1, 0, 0]
    assert [row["down"] for row in rows[4:]] == ["leaf3-spine1", "leaf3-spine2"]
    assert [(row["refused"], row["fullest_traffic"]) for row in document["before"]] == [(0, 6e9)]
    assert (result.exit_code, rows[0]["down"] in result.stderr) == (1, True)
    with open("out.csv") as file:
        assert [row["down"] for row in csv.DictReader(file)] == [row["down"] for row in rows]
    assert "leaf3-spine2" in (tmp_path / "out.svg").read_text()


def test_without_a_refusal_the_fullest_link_ranks_the_failures(run):
    groups = [replace(A, rate=1e9), Group("c", ("h4",), ("h5",), rate=2e9)]
    result = run(groups, "--fail-each=link", "--json")
    rows = json.loads(result.stdout)["results"]
    assert [row["fullest_traffic"] for row in rows] == [3e9] * 2 + [2e9] * 4
    assert (result.exit_code, rows[0]["down"][:5]) == (0, "leaf2")


def test_failures_come_on_top_of_down_and_their_harm_is_told(run):
    pair = [replace(group, receivers=(*group.receivers, "h5")) for group in (A, B)]
    result = run(pair, "--fail-each=switch", "--down=leaf2-spine2")
    first, second = result.stdout.splitlines()[1:3]
    assert (first.split()[0], second.split()[0]) == ("spine1", "spine2")
    assert first.endswith("cut off: h3, h4; sharing: a with b")
    assert second.endswith("sharing: a with b")
    assert result.exit_code == 0


def test_a_failure_changes_no_address(run, monkeypatch):
    plans, plan = [], offline.plan

    def record(fabric, groups, **options):
        plans.append((groups, plan(fabric, groups, **options)))
        return plans[-1][1]

    monkeypatch.setattr(offline, "plan", record)
    assert run(list(tenant_groups(FABRIC, 20)), "--fail-each=switch").exit_code == 0
    (_, first), *others = plans
    assert [{g.name: g for g in given} for given, _ in others] == [first.groups] * 2


def test_each_failure_gets_its_own_least_budget(run):
    result = run([A, B], "--fail-each=switch", "--flow-budget=least,60", "--json")
    budgets = [row["flow_budget"] for row in json.loads(result.stdout)["results"]]
    assert budgets[2:] == [60, 60] and 60 > budgets[0] >= budgets[1]


def test_a_long_table_shows_the_worst_and_counts_the_rest(run):
    lines = run([A], "--fail-each=link", spec="leafspine:spines=4,leaves=6,hosts=2").stdout
    assert lines.count("0 of 1") == 21
    assert "Cases: 24." in lines and "the worst 20" in lines


def test_every_failure_has_a_name_that_down_accepts():
    links = [["h1", "a"], ["h2", "b-1"], ["a", "top"], ["a", "top"], ["b-1", "top"]]
    switches = ["a", "b-1", "top"]
    fabric = fabric_from_document({"switches": switches, "hosts": ["h1", "h2"], "links": links})
    failures = single_failures(fabric, "link") | single_failures(fabric, "switch")
    assert list(failures.values()) == [{2}, {3}, {4}, {2, 3, 4}]
    assert {name: parse_down(fabric, name) for name in failures} == failures


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fail-each=link", "--export=rules"], "one plan"),
        (["--fail-each=switch", "--down=spine1,spine2"], "nothing to fail"),
        (["--down=10%", "--down=spine1"], "one percentage"),
        (["--down=10%", "--down=20%"], "one percentage"),
    ],
)
def test_wrong_failures_exit_with_2(run, arguments, message):
    result = run([A], *arguments)
    assert (result.exit_code, result.stdout, message in result.stderr) == (2, "", True)


def test_an_export_keeps_rates_and_opens_though_a_partner_was_refused(run):
    assert run([A, B], "--export=rules").exit_code == 0
    exported = load_groups("rules/groups.json", FABRIC)
    assert {replace(group, address=None) for group in exported} == {A, B}
    assert run([replace(A, rate=2e10), B], "--export=rules").exit_code == 1
    (alone,) = load_groups("rules/groups.json", FABRIC)
    assert (alone.name, alone.rate, alone.apart_from) == ("b", 3e9, None)
