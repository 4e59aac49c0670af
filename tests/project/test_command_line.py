"""What every command has in common."""

import subprocess
import sys
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner
from project.manual import ROOT, commands, invocations, mistakes

from closcast.cli.main import main

COMMANDS = [" ".join(("closcast", *path)) for path in commands()]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_uses_the_command_and_only_real_flags(name):
    words = name.split()[1:]
    result = CliRunner().invoke(main, [*words, "--help"], catch_exceptions=False)
    example = result.stdout.partition("Example:")[2].partition("Options:")[0]
    found = invocations(example)
    assert any(arguments[: len(words)] == words for arguments in found)
    assert not any(map(mistakes, found))


def test_the_reference_lists_every_command():
    page = (ROOT / "docs" / "cli.md").read_text()
    assert not [name for name in main.list_commands(click.Context(main)) if f"`{name}" not in page]


def test_version():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"closcast {version('closcast')}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [("closcast wor", "workload"), ("closcast workload x --placement sc", "scattered")],
)
def test_completion_in_bash(line, offered):
    script = f"""
    PATH=$(dirname "$0"):$PATH
    eval "$(_CLOSCAST_COMPLETE=bash_source closcast)"
    COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}
    _closcast_completion closcast; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script, sys.executable], text=True).split() == [
        offered
    ]


def test_a_misspelt_command_gets_a_suggestion():
    result = CliRunner().invoke(main, ["wrokload"])
    assert result.exit_code == 2 and "did you mean 'workload'" in result.stderr


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("--groups 1 >/dev/full", 1, "closcast: No space left on device\n"),
        ("--groups 9999 >/dev/full", 1, "closcast: No space left on device\n"),
        ("--groups 9999 | true", 0, ""),
    ],
)
def test_output_that_cannot_be_written_gives_no_traceback(ending, status, message):
    script = f'PYTHONUNBUFFERED= "$0" -m closcast workload fattree {ending}'
    done = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, message)
