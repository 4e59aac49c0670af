import json
from dataclasses import fields

import click
import pytest
from click.testing import CliRunner

from closcast.cli import options
from closcast.cli.main import main
from closcast.fabric import load_fabric, load_groups
from closcast.fabric.workload import tenant_groups
from closcast.rules.options import Options


def closcast(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_fabric_sums_up():
    assert closcast("fabric", "mesh:rows=2,cols=2,rate=1G").stdout.splitlines() == [
        "shape     mesh:rows=2,cols=2,hosts=1",
        "switches  4 (4 in tier 1)",
        "pods      2",
        "hosts     4 in 10.0.0.0/8",
        "links     8 at 1Gbit to 4Gbit",
    ]


def test_fabric_prints_a_file_that_prints_the_same(saved):
    printed = closcast("fabric", "fattree:k=4,rate=20Mbit", "--json").stdout
    assert [len(json.loads(printed)[key]) for key in ("switches", "hosts", "links")] == [20, 16, 48]
    assert closcast("fabric", saved(printed), "--json").stdout == printed


@pytest.mark.parametrize("form", ["--json", "--jsonl"])
def test_workload_prints_the_generators_groups(saved, form):
    printed = closcast("workload", "fattree", "--groups=9", "--placement=packed", "--seed=3", form)
    fabric = load_fabric("fattree")
    assert load_groups(saved(printed.stdout), fabric) == list(tenant_groups(fabric, 9, "packed", 3))


def test_bad_input_is_one_line_and_exit_2():
    result = closcast("fabric", "fattree:k=3", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == "closcast: fattree:k=3: k must be even, such as 4\n"


def test_planning_options_cover_every_field_and_sizes_explain_themselves():
    @click.command()
    @click.option("--size", type=options.SIZE, default="2M")
    @options.planning_options
    def command(size, options):
        return size, options

    assert {p.name for p in command.params} == {"size", *(f.name for f in fields(Options))}
    assert command([], standalone_mode=False) == (2**21, Options())
    given = command(["--group-budget=0", "--over-cover"], standalone_mode=False)
    assert given[1] == Options(group_budget=0, over_cover=True)
    assert "is not a size" in CliRunner().invoke(command, ["--size=big"]).stderr
