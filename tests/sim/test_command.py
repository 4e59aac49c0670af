"""`closcast sim`, as a user types it."""

import csv
import json
import shlex

import pytest
from click.testing import CliRunner

from closcast.cli.main import main


def sim(arguments):
    return CliRunner().invoke(main, ["sim", *shlex.split(arguments)])


def test_one_result_is_one_flat_document():
    result = json.loads(
        sim("broadcast fattree:k=4,rate=8Mbit --size 1MB --latency 0 --json").stdout
    )
    assert result["chosen"] == "multicast"
    assert result["seconds"] == result["lower_bound_seconds"] == pytest.approx(1)
    assert result["link_bytes"] == 28 * 10**6


def test_the_table_says_that_steps_end_in_barriers():
    assert "barrier" in sim("allreduce mesh:rows=2,cols=2 --algorithm all --check").stdout
    assert "barrier" not in sim("allreduce mesh:rows=2,cols=2 --pipelined").stdout


def test_a_sweep_is_repeatable_and_writes_its_files(tmp_path):
    arguments = (
        "broadcast fattree:k=4 --algorithm ring,multicast --encoding prefix,optimal --size 1M,8M "
        "--down 0% --down 10% --ranks 6 --jobs 2 --placement scattered --trials 3 --json"
    )
    first = sim(f"{arguments} --csv {tmp_path}/out.csv --plot {tmp_path}/out.svg")
    assert first.stdout == sim(arguments).stdout
    results = json.loads(first.stdout)["results"]
    assert len(results) == 2 * 2 * 3
    assert all(
        row["samples"] == 6 and row["p99_seconds"] >= row["seconds"] * 0.999 for row in results
    )
    with (tmp_path / "out.csv").open() as file:
        assert [float(row["seconds"]) for row in csv.DictReader(file)] == [
            r["seconds"] for r in results
        ]
    assert "multicast (prefix)" in (tmp_path / "out.svg").read_text()


def test_every_allocation_gets_a_row():
    result = sim("barrier mesh:rows=2,cols=2 --ranks 2 --placement every --json")
    hosts = [row["hosts"] for row in json.loads(result.stdout)["results"]]
    assert hosts == ["h1 h2", "h1 h3", "h1 h4", "h2 h3", "h2 h4", "h3 h4"]


def test_a_wrong_schedule_fails_its_check(tmp_path):
    (tmp_path / "lazy.py").write_text(
        "from closcast.collectives import *\n"
        "def lazy(call):\n    return Schedule(call, lambda view: [Step(0, 1)])\n"
    )
    result = sim(f"broadcast fattree:k=4 --algorithm {tmp_path}/lazy.py:lazy --check")
    assert (result.exit_code, "position 2 is empty" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--size big", "big"),
        ("--ranks 0", "--ranks"),
        ("--ranks 999999999", "the limit is"),
        ("--ranks 17 --ranks-per-host 1", "need 17 hosts"),
        ("--jobs 17", "17 jobs"),
        ("--root 16", "root 16"),
        ("--routing valiant", "needs a dragonfly"),
        ("--algorithm ring --encoding nope", "unknown encoding"),
        ("--placement every --ranks 8", "at most"),
        ("--hosts h99", "h99"),
        ("--plot out.bmp", "must end in"),
        ("--csv missing/out.csv", "no folder"),
    ],
)
def test_bad_input_is_a_message(arguments, message):
    result = sim(f"broadcast fattree:k=4 {arguments}")
    assert result.exit_code == 2
    assert message in result.stderr


def test_ranks_are_counted_before_they_are_made():
    assert sim("barrier fattree:k=4 --ranks 2 --ranks-per-host 999999999").exit_code == 0


def test_headers_are_a_percentage():
    result = sim("broadcast fattree:k=4,rate=8Mbit --size 1MB --latency 0 --overhead 5% --json")
    assert json.loads(result.stdout)["seconds"] == pytest.approx(1.05)
