"""No command's output destroys another file."""

import csv
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from closcast.cli.main import main

FABRIC = "leafspine:spines=1,leaves=2,hosts=1"
WRITERS = [
    f"tree {FABRIC} --source h1 --receivers h2 --svg",
    f"sim broadcast {FABRIC} --csv",
    f"sim broadcast {FABRIC} --plot",
    f"plan {FABRIC} groups.yaml --csv",
    f"plan {FABRIC} groups.yaml --report",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("groups.yaml").write_text("groups: [{name: a, receivers: [h1, h2]}]")


def run(line):
    return CliRunner().invoke(main, line.split())


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_replaces_only_its_own_kind(writer):
    assert [run(f"{writer} out.svg").exit_code for _ in range(2)] == [0, 0]
    written = Path("out.svg").read_bytes()
    os.symlink("groups.yaml", "link.svg")
    attempts = [f"{other} out.svg" for other in WRITERS if other != writer]
    for attempt in [*attempts, f"{writer} link.svg"]:
        assert "would be overwritten" in run(attempt).stderr
    assert Path("out.svg").read_bytes() == written
    assert Path("groups.yaml").read_text().startswith("groups:")


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_a_plan_sweeps_budgets_into_a_plot_that_can_be_drawn_again(suffix):
    line = f"plan {FABRIC} groups.yaml --flow-budget 30,40 --json --plot out.{suffix}"
    for _ in range(2):
        assert [row["flow_budget"] for row in json.loads(run(line).stdout)["results"]] == [30, 40]


def test_an_export_removes_its_stale_files_and_spares_the_users():
    assert run("plan fattree:k=4 groups.yaml --export .").exit_code == 0
    assert run(f"plan {FABRIC} groups.yaml --export .").exit_code == 0
    assert sorted(map(str, Path().glob("*.flows"))) == [
        "leaf1.flows",
        "leaf2.flows",
        "spine1.flows",
    ]
    assert "is an input" in run(f"plan {FABRIC} groups.json --export .").stderr
    for name in ("groups.json", "leaf1.flows", "mine.flows"):
        Path(name).write_text("mine")
        assert (
            f"{name} is not as an export left it"
            in run(f"plan {FABRIC} groups.yaml --export .").stderr
        )
        assert Path(name).read_text() == "mine"
        os.unlink(name)


def test_every_legal_switch_name_is_exported_and_stays_text_in_a_table():
    names = [".", "..", "=1+1", "語" * 199 + "a", "語" * 199 + "b"]
    links = [
        ["h1", names[0]],
        ["h2", names[1]],
        *([names[2], other] for other in names if other != names[2]),
    ]
    Path("f.json").write_text(
        json.dumps({"switches": names, "hosts": ["h1", "h2"], "links": links})
    )
    assert run("plan f.json groups.yaml --export rules").exit_code == 0
    assert sum(name.endswith(".flows") for name in os.listdir("rules")) == 5
    assert run(f"sim broadcast f.json --down =1+1-{names[3]} --csv out.csv").exit_code == 0
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert row["down"].startswith("'=1+1")


def test_an_error_counts_the_hosts_of_all_jobs():
    assert "need 16,000 hosts" in run("sim broadcast fattree:k=4 --jobs 2000 --ranks 8").stderr
