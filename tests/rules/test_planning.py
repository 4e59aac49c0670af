"""`closcast.plan` and `closcast plan`, as a user meets them."""

import json
import re

import pytest
from click.testing import CliRunner

from closcast.cli.main import main
from closcast.errors import InputError
from closcast.fabric import Group, load_fabric, load_groups, write_groups
from closcast.fabric.workload import tenant_groups
from closcast.rules.plan.offline import plan

SPEC = "leafspine:spines=2,leaves=4,hosts=4"
FABRIC = load_fabric(SPEC)
WEIGHTS = Group("weights", ("h2", "h5", "h16"), ("h1",))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(groups, *arguments):
        with open("groups.json", "w") as file:
            write_groups(groups, file)
        command = ["plan", SPEC, "groups.json", *arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return run


def test_a_plan_walks_groups_by_name_and_hosts_by_address():
    result = plan(FABRIC, [WEIGHTS], encoding="exact", first_table=3)
    assert result.walk("h1", "weights").received == {"h2": 1, "h5": 1, "h16": 1}
    assert result.walk("h1", result.groups["weights"].address).crossings == 7
    assert result.placement("weights").cost == 7
    assert result.walk("h1", "10.0.3.1").received == {"h13": 1}
    with pytest.raises(InputError, match="did you mean 'weights'"):
        result.walk("h1", "weight")


def test_the_json_has_the_promised_keys(run):
    result = run([WEIGHTS], "--json")
    document = json.loads(result.stdout)
    expected = {"groups": 1, "refused": 0, "missed": 0, "duplicates": 0, "strays": 0}
    expected |= {"traffic_ratio": 1, "unicast_ratio": pytest.approx(10 / 7), "sampled": False}
    assert (result.exit_code, {key: document[key] for key in expected}) == (0, expected)
    assert document.keys() >= {"max_flows", "max_group_entries", "seconds"}


def test_no_groups_is_a_plan_too(run):
    result = run([])
    assert result.exit_code == 0
    assert re.search(r"groups +0", result.stdout)


def test_the_same_input_exports_the_same_files(run, tmp_path):
    groups = list(tenant_groups(FABRIC, 80))
    for folder in "ab":
        assert run(groups, "--flow-budget=60", "--down=10%", "--export", folder).exit_code == 0
    a, b = ({f.name: f.read_text() for f in (tmp_path / folder).iterdir()} for folder in "ab")
    assert a == b
    rules = {f"{switch.name}.{kind}" for switch in FABRIC.switches for kind in ("flows", "groups")}
    assert a.keys() == {*rules, "groups.json", ".closcast-export.json"}
    assert max(text.count("\n") for name, text in a.items() if name.endswith(".flows")) <= 60
    assert len({group.address for group in load_groups("a/groups.json", FABRIC)} - {None}) == 80


def test_a_refusal_exits_with_1_and_still_reports(run):
    groups = [Group(f"g{n}", ("h5",), ("h1",), private=True) for n in range(60)]
    result = run(groups, "--encoding=exact", "--flow-budget=40", "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["groups"], document["missed"]) == (1, 60, 0)
    assert document["refused"] == len(document["refusals"]) > 20
    assert re.search(r"refused \d+ of 60 groups:\n.*g\d+.*leaf[12]", result.stderr)


def test_a_receiver_that_is_cut_off_is_reported(run):
    result = run([WEIGHTS], "--down=leaf4-spine1,leaf4-spine2")
    assert "0 missed, 0 duplicates, 0 strays, 1 unreachable" in result.stdout


def test_a_sample_is_stated(run):
    result = run(list(tenant_groups(FABRIC, 9)), "--sample=4", "--seed=7")
    assert "4 walked, a sample with seed 7" in result.stdout


def test_the_report_is_written(run, tmp_path):
    assert run([WEIGHTS], "--report=plan.html").exit_code == 0
    assert (tmp_path / "plan.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--export=."], "would be overwritten"),
        (["--report=groups.json"], "would be overwritten"),
        (["--encoding=header", "--export=rules"], "programmable"),
        (["--encoding=bitmp"], "did you mean 'bitmap'"),
        (["--algorithm=pel"], "did you mean 'peel'"),
        (["--address-pool=10.0.0.0/8"], "224.0.0.0/4"),
    ],
)
def test_bad_arguments_exit_with_2_and_write_nothing(run, tmp_path, arguments, message):
    result = run([WEIGHTS], *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["groups.json"]
    assert load_groups("groups.json", FABRIC) == [WEIGHTS]
