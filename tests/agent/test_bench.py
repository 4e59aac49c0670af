"""`closcast bench`, away from a lab."""

import json

import pytest
from agent.threaded import succeed
from click.testing import CliRunner

from closcast.bench.backends import Agents
from closcast.bench.measure import Trial, measure
from closcast.cli.main import main
from closcast.collectives import COLLECTIVES

ALONE = {"RANK": "0", "WORLD_SIZE": "1", "CLOSCAST_API": None}


class Idle(Agents):
    def bind(self, case):
        return lambda: None


def test_the_check_passes_every_collective_and_fails_one_that_does_nothing():
    def program(comm):
        trials = [Trial(collective=name, iterations=1, warmup=0, root=1) for name in COLLECTIVES]
        return [
            {trial.collective for trial in trials if measure(comm, backend, trial, 999)["wrong"]}
            for backend in (Agents(comm, "auto"), Idle(comm, "auto"))
        ]

    assert succeed(3, program)[0] == [set(), set(COLLECTIVES) - {"barrier"}]


def test_sizes_rise_by_the_factor():
    arguments = ["bench", "allreduce", "-b", "8", "-e", "1K", "-f", "8", "-d", "int64", "--json"]
    result = CliRunner().invoke(main, arguments, env=ALONE)
    rows = json.loads(result.stdout)["rows"]
    assert [(row["size"], row["count"]) for row in rows] == [(8, 1), (64, 8), (512, 64)]


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        ("everything", ALONE, "unknown collective"),
        ("broadcast", {"RANK": None}, "start it with `closcast run`"),
        ("broadcast -b 2M -e 1M", ALONE, "sizes must rise"),
        ("broadcast -r 1", ALONE, "root 1 is not one of the ranks"),
        ("broadcast --backend nccl", ALONE, "unknown backend 'nccl'"),
        ("broadcast --algorithm pairwise", ALONE, "pairwise cannot run this broadcast"),
    ],
)
def test_bad_input_is_explained(arguments, environment, words):
    result = CliRunner().invoke(main, ["bench", *arguments.split()], env=environment)
    assert result.exit_code == 2
    assert words in result.stderr
