"""`sim` and `plan` sweep tree algorithms as they do encodings."""

import json

import pytest
from click.testing import CliRunner
from sim.test_command import sim

from closcast.cli.main import main

RING = "switches: [s1-s5]\nlinks: [[s1, s2], [s2, s3], [s3, s4], [s4, s5], [s5, s1]]"
LONG_WAY = '''
from closcast.trees import find_algorithm


def around(fabric, root, terminals, load):
    """Never by the link between s1 and s2, which is the first."""
    return find_algorithm("default")(fabric.with_down({0}), root, terminals, load)
'''
TREES = ["default", "long.py:around"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ring.yaml").write_text(RING)
    (tmp_path / "long.py").write_text(LONG_WAY)
    (tmp_path / "groups.yaml").write_text("groups: [{name: g, senders: h1, receivers: h2}]")
    (tmp_path / "trace.csv").write_text("time,size,hosts\n0,1MB,h1 h2\n")


def plan(arguments):
    command = f"plan ring.yaml groups.yaml --algorithm {','.join(TREES)} {arguments}"
    return CliRunner().invoke(main, command.split())


def test_plan_has_a_row_for_each(tmp_path):
    rows = json.loads(plan("--encoding exact,auto --json --plot out.svg").stdout)["results"]
    assert [row["algorithm"] for row in rows] == TREES * 2
    assert [row["traffic_ratio"] for row in rows] == [1, 2] * 2
    assert "auto, long.py:around" in (tmp_path / "out.svg").read_text()
    assert "long.py:around" in plan("").stdout


@pytest.mark.parametrize("flags", ["--hosts h1,h2 --size 1MB", "--trace trace.csv"])
def test_sim_has_a_row_for_each_unless_the_encoding_brings_its_own(flags):
    command = f"broadcast ring.yaml {flags} --algorithm multicast --tree {','.join(TREES)}"
    rows = json.loads(sim(f"{command} --encoding exact,optimal --json").stdout)["results"]
    assert [row["tree"] for row in rows] == [*TREES, "optimal"]
    assert [row["link_bytes"] for row in rows] == [3e6, 6e6, 3e6]
    assert "long.py:around" in sim(command).stdout


def test_a_slip_in_the_last_name_waits_for_no_plan(monkeypatch):
    monkeypatch.delattr("closcast.rules.plan.offline.plan")
    assert "did you mean 'peel'" in plan("--algorithm pel").stderr
    assert "did you mean 'peel'" in sim("broadcast ring.yaml --tree default,pel").stderr
    assert "one algorithm" in plan("--export rules").stderr
